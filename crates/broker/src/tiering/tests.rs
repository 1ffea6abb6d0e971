//! Archives too large for the simulator, in a bucket that never fails.

use std::collections::BTreeMap;
use std::io;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use bytes::Bytes;
use log::Retention;
use parking_lot::Mutex;
use tokio::time::{sleep, timeout};
use wire::batch::{self, BatchBuilder, Codec, Inline};
use wire::platform::{Bucket, LISTED_AT_ONCE};
use wire::tiering::{ArchiveId, Entry, Manifest, ObjectName};
use wire::{LeaderEpoch, Offset, to_bytes};

use super::retention::{expired_up_to, raise_start};
use super::{Cache, Fault, Reader, Store, garbage, names, tree};

#[derive(Default)]
struct Memory {
    objects: Mutex<BTreeMap<String, Bytes>>,
    reads: AtomicUsize,
}

#[async_trait::async_trait]
impl Bucket for Memory {
    async fn put(&self, name: &str, parts: Vec<Bytes>) -> io::Result<()> {
        self.objects.lock().insert(name.into(), parts.concat().into());
        Ok(())
    }

    async fn get(&self, name: &str, range: Option<Range<u64>>) -> io::Result<Bytes> {
        self.reads.fetch_add(1, Ordering::Relaxed);
        let whole = self.objects.lock().get(name).cloned().ok_or(io::ErrorKind::NotFound)?;
        Ok(range.map_or(whole.clone(), |range| whole.slice(range.start as usize..range.end as usize)))
    }

    async fn list(&self, folder: &str, after: &str) -> io::Result<Vec<String>> {
        let is_listed = |name: &&String| name.starts_with(&format!("{folder}/")) && name.as_str() > after;
        Ok(self.objects.lock().keys().filter(is_listed).take(LISTED_AT_ONCE).cloned().collect())
    }

    async fn delete(&self, name: &str) -> io::Result<()> {
        self.objects.lock().remove(name);
        Ok(())
    }
}

struct Rig {
    bucket: Arc<Memory>,
    reader: Reader,
    id: ArchiveId,
    manifest: Manifest,
}

/// Timestamps rise, except for one early record that is the latest of all.
fn timestamp_of(offset: i64) -> i64 {
    if offset == 21 { 1_000_000 } else { offset * 10 }
}

impl Rig {
    /// Each object has one batch of two records.
    async fn new(objects: i64, value_bytes: usize, cache_bytes: usize) -> Self {
        let bucket = Arc::<Memory>::default();
        let store = Arc::new(Store::new(String::new(), bucket.clone(), Duration::from_secs(1)));
        let (id, mut manifest) = (ArchiveId::default(), Manifest::default());
        for start in (0..objects).map(|number| Offset(number * 2)) {
            let mut builder = BatchBuilder::new(Codec::None);
            (0..2).for_each(|delta| {
                _ = builder.push(timestamp_of(start.0 + delta), None, Some(&vec![7; value_bytes]), &[])
            });
            let mut bytes = builder.build().to_vec();
            batch::place(&mut bytes, start, LeaderEpoch(3));
            let object = ObjectName { start, base: manifest.sequence, salt: 0 };
            let (max_timestamp, extent) = (timestamp_of(start.0 + 1), tree::extent(0, &bytes));
            let chunk = Entry {
                object,
                extent,
                start,
                end: start + 2,
                bytes: 100,
                max_timestamp,
                ..Entry::default()
            };
            let (entry, list) =
                tree::parent(&[Entry { newest_ms: start.0, ..chunk }], object, bytes.len() as u64);
            store.put(&names::object(id, object), vec![bytes.into(), list]).await.unwrap();
            manifest.sealed.push(entry);
            while let Some(first) = tree::full_page(&manifest.sealed) {
                let children = manifest.sealed.split_off(first);
                let name = ObjectName { start: children[0].start, salt: children[0].level as u64, ..object };
                let (page, list) = tree::parent(&children, name, 0);
                store.put(&names::object(id, name), vec![list]).await.unwrap();
                manifest.sealed.push(page);
            }
            manifest.sequence += 1;
        }
        Self { bucket, reader: Reader::new(Cache::new(store, cache_bytes)), id, manifest }
    }

    async fn chunk(&self, offset: i64) -> Result<super::Chunk, Fault> {
        let offsets = Offset(offset)..Offset(offset + 1);
        Ok(self.reader.chunk(self.id, &self.manifest, offsets).await?.expect("the archive has the offset"))
    }

    async fn expired(&self, ms: Option<i64>, bytes: Option<u64>, later_bytes: u64) -> i64 {
        let (archive, retention) = ((self.id, &self.manifest), Retention { ms, bytes });
        expired_up_to(&self.reader.cache, archive, &self.manifest.sealed, later_bytes, retention, 10_000)
            .await
            .unwrap()
            .0
    }
}

#[tokio::test]
async fn a_small_root_and_a_few_reads_find_any_of_thousands_of_objects() {
    let rig = Rig::new(4095, 1, 16 << 20).await;
    assert!(to_bytes(&rig.manifest, 0).len() < 4 << 10);
    assert_eq!(rig.chunk(5001).await.unwrap().entry.start, Offset(5000));
    assert_eq!(rig.bucket.reads.load(Ordering::Relaxed), 4, "two pages, an index and a chunk");
    for offset in (0..8190).step_by(37) {
        let (_, end) = rig.chunk(offset).await.unwrap().batches(Offset(offset)..Offset(9000), 0, true);
        assert_eq!(end, Offset(offset / 2 * 2 + 2));
    }
}

#[tokio::test]
async fn retention_is_exact_inside_pages_and_counts_no_byte_twice() {
    let mut rig = Rig::new(600, 1, 16 << 20).await;
    assert_eq!(rig.expired(None, None, 0).await, 0);
    assert_eq!(rig.expired(Some(9900), None, 0).await, 100);
    assert_eq!(rig.expired(None, Some(50_050), 0).await, 198);
    assert_eq!(rig.expired(None, Some(50_050), 1000).await, 218);
    // The page at the front still counts the objects that have gone.
    raise_start(&mut rig.manifest, Offset(198));
    assert_eq!(rig.expired(None, Some(50_050), 0).await, 198);
}

#[tokio::test]
async fn a_collection_keeps_what_is_listed_or_may_yet_be_and_what_is_not_ours() {
    let mut rig = Rig::new(1100, 1, 16 << 20).await;
    raise_start(&mut rig.manifest, Offset(1001));
    let (cache, orphan) = (&rig.reader.cache, |base| ObjectName { start: Offset(1500), base, salt: 9 });
    cache.store.publish(rig.id, &rig.manifest).await.unwrap();
    let [failed, pending] = [1099, 1100].map(|base| names::object(rig.id, orphan(base)));
    let stranger = format!("{failed}.bak");
    for name in [&failed, &pending, &stranger] {
        cache.store.put(name, Vec::new()).await.unwrap();
    }
    garbage::collect(cache, rig.id, garbage::EVERYWHERE, false).await.unwrap();

    let left = rig.bucket.objects.lock().clone();
    assert_eq!([failed, pending, stranger].map(|name| left.contains_key(&name)), [false, true, true]);
    let objects = left.keys().filter_map(|name| names::parse_object(name)).filter(|name| name.salt == 0);
    assert!(objects.map(|name| name.start.0).eq((1000..2200).step_by(2)));
    let cold = Rig { reader: Reader::new(Cache::new(cache.store.clone(), 16 << 20)), ..rig };
    for offset in 1001..2200 {
        cold.chunk(offset).await.unwrap();
    }
}

#[tokio::test]
async fn searches_by_time_leave_out_the_records_below_the_start() {
    let rig = Rig::new(300, 1, 16 << 20).await;
    let archive = (rig.id, &rig.manifest);
    let find = async |start, timestamp| {
        let found = rig.reader.offset_for_time(archive, Offset(start)..Offset(600), timestamp, &Inline).await;
        found.unwrap().map(|found| found.offset.0)
    };
    assert_eq!(
        [find(0, 55).await, find(0, 5000).await, find(22, 5000).await],
        [Some(6), Some(21), Some(500)]
    );
    assert_eq!([find(23, 0).await, find(22, 6000).await], [Some(23), None]);
    let greatest =
        async |start, end| rig.reader.max_timestamp(archive, Offset(start)..Offset(end), &Inline).await;
    assert_eq!([greatest(21, 600).await, greatest(22, 400).await], [Ok(1_000_000), Ok(3990)]);
}

#[tokio::test(start_paused = true)]
async fn chunks_that_consumers_hold_count_against_the_cache() {
    let rig = Rig::new(8, 100 << 10, 700 << 10).await;
    let mut held = Vec::new();
    for offset in [0, 2, 4] {
        held.push(rig.chunk(offset).await.unwrap());
    }
    assert!(timeout(Duration::from_secs(60), rig.chunk(6)).await.is_err());
    held.pop();
    assert_eq!(rig.chunk(6).await.unwrap().entry.start, Offset(6));
}

#[tokio::test(start_paused = true)]
async fn a_damaged_chunk_is_refused_and_read_again_later() {
    let rig = Rig::new(1, 1, 16 << 20).await;
    let (name, whole) = rig.bucket.objects.lock().pop_first().unwrap();
    // No batch's own checksum covers its base offset.
    let mut damaged = whole.to_vec();
    damaged[7] ^= 1;
    rig.bucket.objects.lock().insert(name.clone(), damaged.into());
    assert_eq!(rig.chunk(0).await.err(), Some(Fault::Damaged(name.clone())));
    rig.bucket.objects.lock().insert(name, whole);
    sleep(Duration::from_secs(1)).await;
    assert!(rig.chunk(0).await.is_ok());
}
