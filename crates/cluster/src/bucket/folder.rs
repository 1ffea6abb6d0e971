//! A folder as a bucket. It stays apart from `platform.disk`, so that a mount that hangs neither takes the
//! threads of a log directory nor looks like a failed disk.

use std::io;
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use async_trait::async_trait;
use bytes::Bytes;
use parking_lot::Mutex;
use tokio::sync::Semaphore;
use wire::platform::{self, Bucket, Platform};

use super::files::Files;
use super::limits;

const THREADS: usize = 16;
const SWEEP_INTERVAL: Duration = Duration::from_secs(600);

pub struct Folder {
    platform: Platform,
    files: Arc<Files>,
    threads: Arc<Semaphore>,
    swept_at: Mutex<Option<Instant>>,
}

impl Folder {
    pub fn new(platform: &Platform, root: &Path) -> Self {
        Self {
            platform: platform.clone(),
            files: Arc::new(Files { root: root.into() }),
            threads: Arc::new(Semaphore::new(THREADS)),
            swept_at: Mutex::default(),
        }
    }

    async fn run<T: Send + 'static>(
        &self,
        call: impl FnOnce(&Files) -> io::Result<T> + Send + 'static,
    ) -> io::Result<T> {
        let thread = self.threads.clone().acquire_owned().await.expect("it is never closed");
        let files = self.files.clone();
        // The call goes on if its caller gives up, so the call itself holds the permit.
        let call = move || {
            let _thread = thread;
            let outcome = call(&files);
            // Afterwards, so that a root that vanished during the call does not pass for an empty one.
            files.check_root()?;
            outcome.map_err(|error| io::Error::other(format!("in {}: {error}", files.root.display())))
        };
        self.platform.compute(call).await
    }

    fn is_sweep_due(&self) -> bool {
        let (now, mut swept_at) = (platform::now(), self.swept_at.lock());
        let is_due = swept_at.is_none_or(|it| now - it >= SWEEP_INTERVAL);
        if is_due {
            *swept_at = Some(now);
        }
        is_due
    }
}

#[async_trait]
impl Bucket for Folder {
    async fn put(&self, name: &str, parts: Vec<Bytes>) -> io::Result<()> {
        limits::check_name(name)?;
        limits::check_parts(&parts)?;
        let (name, mut unique) = (name.to_owned(), [0; 16]);
        self.platform.host.fill_random(&mut unique);
        // Only a writer sweeps, because a mirror must change nothing in the bucket that it reads.
        let sweep_at = self.is_sweep_due().then(|| self.platform.host.wall_clock_ms());
        self.run(move |files| {
            if let Some(now_ms) = sweep_at {
                files.remove_old_drafts(now_ms);
            }
            files.put(&name, &parts, u128::from_le_bytes(unique))
        })
        .await
    }

    async fn get(&self, name: &str, range: Option<Range<u64>>) -> io::Result<Bytes> {
        limits::check_name(name)?;
        if range.as_ref().map(limits::length).transpose()? == Some(0) {
            return Ok(Bytes::new());
        }
        let owned = name.to_owned();
        self.run(move |files| files.get(&owned, range)).await?.ok_or_else(|| limits::missing(name))
    }

    async fn list(&self, folder: &str, after: &str) -> io::Result<Vec<String>> {
        let (start, after) = (limits::start_of_names(folder)?, after.to_owned());
        self.run(move |files| {
            let mut names = Vec::new();
            files.list(&start, &after, &mut names).map(|()| names)
        })
        .await
    }

    async fn delete(&self, name: &str) -> io::Result<()> {
        limits::check_name(name)?;
        let name = name.to_owned();
        self.run(move |files| files.delete(&name)).await
    }
}
