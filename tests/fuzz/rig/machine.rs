//! A machine in memory, which does the same at every run.

use std::io::{self, IoSlice};
use std::path::Path;
use std::sync::Arc;

use log::sim::SimDisk;
use parking_lot::Mutex;
use rand::rngs::StdRng;
use rand::{RngCore, SeedableRng};
use tokio::runtime::Handle;
use wire::platform::{Bucket, Disk, Host, Network, Platform};

use super::bucket::MemoryBucket;
use super::fixture::Files;

pub const NOW: i64 = 1_700_000_000_000;
pub const DATA_DIR: &str = "/data";
pub const BUCKET_URL: &str = "file:///bucket";

pub struct FixedHost {
    random: Mutex<StdRng>,
    /// What every file that a setting names holds.
    file: Vec<u8>,
    bucket: Arc<MemoryBucket>,
}

impl FixedHost {
    pub fn new(file: &[u8], bucket: Files) -> Arc<Self> {
        let bucket = Arc::new(MemoryBucket(bucket.into()));
        Arc::new(Self { random: StdRng::seed_from_u64(0).into(), file: file.into(), bucket })
    }

    pub fn with_file(file: &[u8]) -> Arc<Self> {
        Self::new(file, Files::new())
    }
}

impl Host for FixedHost {
    fn wall_clock_ms(&self) -> i64 {
        NOW
    }

    fn fill_random(&self, bytes: &mut [u8]) {
        self.random.lock().fill_bytes(bytes);
    }

    fn name(&self) -> String {
        "fuzz".into()
    }

    fn read_file(&self, _: &Path) -> io::Result<Vec<u8>> {
        Ok(self.file.clone())
    }

    fn bucket(&self, url: &str) -> Option<Arc<dyn Bucket>> {
        (url == BUCKET_URL).then(|| self.bucket.clone() as _)
    }
}

/// `files` go into `DATA_DIR`.
pub async fn disk_with(files: &Files) -> Arc<dyn Disk> {
    let disk = SimDisk::new(0).mount();
    for (name, bytes) in files {
        let path = Path::new(DATA_DIR).join(name);
        disk.create_dir_all(path.parent().unwrap()).await.unwrap();
        disk.create(&path).await.unwrap().write_at(0, &[IoSlice::new(bytes)]).await.unwrap();
    }
    disk
}

pub async fn platform(network: Arc<dyn Network>, data: &Files, bucket: Files) -> Platform {
    let (control, sentry, background) = (Handle::current(), Handle::current(), Handle::current());
    Platform {
        network,
        disk: disk_with(data).await,
        host: FixedHost::new(&[], bucket),
        control,
        sentry,
        background,
    }
}
