//! A bucket, with a deadline on every call and a checksum on everything that is read.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use bytes::Bytes;
use futures_util::{StreamExt, TryStreamExt, stream};
use log::{Envelope, Unreadable};
use tokio::sync::Semaphore;
use tokio::time::timeout;
use wire::Wire;
use wire::platform::{Bucket, LISTED_AT_ONCE};
use wire::tiering::{ArchiveId, Extent, Manifest, PointId, RestorePoint};

use super::Fault;
use super::names::{self, Version};

const MANIFEST: Envelope = Envelope { magic: *b"HWMF", version: 1 };
const POINT: Envelope = Envelope { magic: *b"HWRP", version: 1 };
const CONCURRENT_CALLS: usize = 128;
const CONCURRENT_DELETES: usize = 8;
/// What a call may take for each MiB, on top of its deadline.
const TIME_FOR_A_MIB: Duration = Duration::from_secs(1);

pub struct Store {
    pub url: String,
    bucket: Arc<dyn Bucket>,
    deadline: Duration,
    calls: Semaphore,
    pub uploaded_bytes: AtomicU64,
    pub downloaded_bytes: AtomicU64,
}

impl Store {
    pub fn new(url: String, bucket: Arc<dyn Bucket>, deadline: Duration) -> Self {
        let (uploaded_bytes, downloaded_bytes) = Default::default();
        Self {
            url,
            bucket,
            deadline,
            calls: Semaphore::new(CONCURRENT_CALLS),
            uploaded_bytes,
            downloaded_bytes,
        }
    }

    async fn call<T>(
        &self,
        name: &str,
        bytes: usize,
        call: impl Future<Output = io::Result<T>>,
    ) -> Result<T, Fault> {
        let limit = self.deadline + TIME_FOR_A_MIB * (bytes >> 20) as u32;
        let in_turn = async {
            let _turn = self.calls.acquire().await;
            call.await
        };
        match timeout(limit, in_turn).await {
            Ok(Ok(answer)) => Ok(answer),
            Ok(Err(error)) if error.kind() == io::ErrorKind::NotFound => Err(Fault::Missing(name.into())),
            Ok(Err(error)) => Err(Fault::Bucket(error.to_string())),
            Err(_) => {
                Err(Fault::Bucket("it does not answer within remote.storage.request.timeout.ms".into()))
            }
        }
    }

    pub async fn put(&self, name: &str, parts: Vec<Bytes>) -> Result<(), Fault> {
        let bytes = parts.iter().map(Bytes::len).sum();
        self.call(name, bytes, self.bucket.put(name, parts)).await?;
        self.uploaded_bytes.fetch_add(bytes as u64, Ordering::Relaxed);
        Ok(())
    }

    pub async fn read(&self, name: &str, Extent { position, length, crc }: Extent) -> Result<Bytes, Fault> {
        let range = position..position.saturating_add(length.into());
        let bytes = self.call(name, length as usize, self.bucket.get(name, Some(range))).await?;
        self.downloaded_bytes.fetch_add(bytes.len() as u64, Ordering::Relaxed);
        if crc32c::crc32c(&bytes) == crc { Ok(bytes) } else { Err(Fault::Damaged(name.into())) }
    }

    pub async fn delete(&self, name: &str) -> Result<(), Fault> {
        self.call(name, 0, self.bucket.delete(name)).await
    }

    pub async fn delete_all(&self, names: Vec<String>) -> Result<(), Fault> {
        let delete = |name: String| async move { self.delete(&name).await };
        stream::iter(names).map(Ok).try_for_each_concurrent(CONCURRENT_DELETES, delete).await
    }

    /// The next names above `after`, and whether more may follow.
    pub async fn list(&self, folder: &str, after: &str) -> Result<(Vec<String>, bool), Fault> {
        let names = self.call(folder, 0, self.bucket.list(folder, after)).await?;
        if !names.is_sorted() || names.first().is_some_and(|first| first.as_str() <= after) {
            return Err(Fault::Bucket("it does not list its objects in order".into()));
        }
        let has_more = names.len() >= LISTED_AT_ONCE;
        Ok((names, has_more))
    }

    /// Shows `take` every name in a folder, in order.
    pub async fn each_name(&self, folder: &str, mut take: impl FnMut(&str)) -> Result<(), Fault> {
        let mut after = String::new();
        loop {
            let (mut names, has_more) = self.list(folder, &after).await?;
            names.iter().for_each(|name| take(name));
            match names.pop().filter(|_| has_more) {
                Some(last) => after = last,
                None => return Ok(()),
            }
        }
    }

    async fn open<T: Wire>(&self, name: String, envelope: &Envelope) -> Result<T, Fault> {
        match envelope.open(&self.call(&name, 0, self.bucket.get(&name, None)).await?) {
            Ok(value) => Ok(value),
            Err(Unreadable::Corrupt) => Err(Fault::Damaged(name)),
            Err(Unreadable::Newer(_)) => Err(Fault::Newer(name)),
        }
    }

    /// Only a manifest that the catalog has committed may be published.
    pub async fn publish(&self, archive: ArchiveId, manifest: &Manifest) -> Result<(), Fault> {
        let version = Version { branch: manifest.branch, sequence: manifest.sequence };
        self.put(&names::manifest(archive, version), vec![MANIFEST.seal(manifest).into()]).await
    }

    pub async fn manifest(&self, archive: ArchiveId, version: Version) -> Result<Manifest, Fault> {
        self.open(names::manifest(archive, version), &MANIFEST).await
    }

    /// The published manifests of an archive, in order.
    pub async fn versions(&self, archive: ArchiveId) -> Result<Vec<Version>, Fault> {
        let mut versions = Vec::new();
        let take = |name: &str| versions.extend(names::parse_manifest(name).map(|(_, version)| version));
        self.each_name(&names::folder(names::MANIFESTS, archive), take).await?;
        Ok(versions)
    }

    pub async fn put_point(&self, id: PointId, point: &RestorePoint) -> Result<(), Fault> {
        self.put(&names::point(id), vec![POINT.seal(point).into()]).await
    }

    pub async fn point(&self, id: PointId) -> Result<RestorePoint, Fault> {
        self.open(names::point(id), &POINT).await
    }

    /// The oldest first.
    pub async fn points(&self) -> Result<Vec<PointId>, Fault> {
        let mut points = Vec::new();
        self.each_name(names::POINTS, |name| points.extend(names::parse_point(name))).await?;
        Ok(points)
    }
}

/// The version that counts in each branch.
pub fn newest_by_branch(versions: &[Version]) -> BTreeMap<u32, Version> {
    versions.iter().map(|&version| (version.branch, version)).collect()
}
