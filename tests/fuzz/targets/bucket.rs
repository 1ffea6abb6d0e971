//! What a bucket sends: restore points, manifests, pages, chunks, the names in a listing, and a store's HTTP answers.

use std::sync::Arc;
use std::time::Duration;

use broker::tiering::{Cache, Reader, Store, names};
use bytes::Bytes;
use cluster::config::{BucketConfig, Settings};
use tokio::time::timeout;
use wire::batch::Inline;
use wire::mirror::{MirrorPlan, MirrorSettings};
use wire::tiering::{ArchiveId, Entry, Extent, Manifest, ObjectName};
use wire::{Offset, from_bytes, to_bytes};

use super::batches::{marker, samples};
use crate::rig::bucket::MemoryBucket;
use crate::rig::checksums::{mend_batches, mend_envelope};
use crate::rig::fixture::{BUCKET, Files};
use crate::rig::machine::{BUCKET_URL, NOW, platform};
use crate::rig::network::MemoryNetwork;
use crate::rig::node::Node;
use crate::rig::{Target, choose, chosen, join, parts, runtime};

const STORE_PORT: u16 = 9000;
const PATIENCE: Duration = Duration::from_secs(10);
const ANSWERS: [&str; 6] = [
    "HTTP/1.1 200 OK\r\netag: \"1\"\r\nlast-modified: Tue, 14 Nov 2023 22:13:20 GMT\r\ncontent-length: 3\r\n\r\nabc",
    "HTTP/1.1 206 Partial\r\netag: \"1\"\r\ncontent-range: bytes 1-2/3\r\ncontent-length: 2\r\n\r\nbc",
    "HTTP/1.1 404 No\r\ntransfer-encoding: chunked\r\n\r\n16\r\n<Code>NoSuchKey</Code>\r\n0\r\n\r\n",
    "HTTP/1.1 503 Busy\r\nx-ms-error-code: ServerBusy\r\n\r\n",
    "HTTP/1.1 200 OK\r\n\r\n<ListBucketResult><Contents><Key>a/points/1</Key><Size>1</Size>\
     <LastModified>2023-11-14T22:13:20Z</LastModified></Contents>\
     <NextContinuationToken></NextContinuationToken></ListBucketResult>",
    "HTTP/1.1 200 OK\r\n\r\n<EnumerationResults><Blobs><Blob><Name>a/points/1</Name><Properties>\
     <Last-Modified>Tue, 14 Nov 2023 22:13:20 GMT</Last-Modified><Content-Length>1</Content-Length>\
     <Content-Type>a</Content-Type></Properties></Blob></Blobs><NextMarker/></EnumerationResults>",
];

async fn parse(input: &[u8], plan: &MirrorPlan) -> bool {
    match choose(input, 6) {
        (0, object) => restore(names::POINTS, object, plan).await,
        (1, object) => restore(names::MANIFESTS, object, plan).await,
        (2, archive) => read(archive).await,
        (3, answer) => ask("s3://bucket/a", answer).await,
        (4, answer) => ask("az://bucket/a", answer).await,
        (_, name) => {
            let name = String::from_utf8_lossy(name);
            names::parse_manifest(&name).is_some()
                | names::parse_object(&name).is_some()
                | names::parse_point(&name).is_some()
        }
    }
}

fn settings() -> MirrorSettings {
    MirrorSettings { bucket: BUCKET_URL.into(), ..MirrorSettings::default() }
}

fn newest_in(folder: &str) -> (&String, &Bytes) {
    BUCKET.iter().rfind(|(name, _)| name.starts_with(folder)).unwrap()
}

/// A blank node restores the fixture's bucket, in which `object` replaces the newest of its folder.
async fn restore(folder: &str, object: &[u8], plan: &MirrorPlan) -> bool {
    let (mut bucket, mut object) = (BUCKET.clone(), object.to_vec());
    mend_envelope(&mut object);
    bucket.insert(newest_in(folder).0.clone(), object.into());
    Node::blank(bucket).await.mirror(&settings(), plan).await.is_ok()
}

/// The parts are a list of entries, then the list that each of those has below it, and so on. The last part is batches.
async fn read(input: &[u8]) -> bool {
    let (id, mut objects, mut root) = (ArchiveId::default(), Files::new(), Entry::default());
    for (salt, part) in (0..).zip(Vec::from_iter(parts(input).take(4)).into_iter().rev()) {
        let mut bytes = part.to_vec();
        match from_bytes::<Vec<Entry>>(Bytes::copy_from_slice(part), 0) {
            Ok(mut list) if salt > 0 => {
                list.iter_mut().for_each(|entry| (entry.object, entry.extent) = (root.object, root.extent));
                bytes = to_bytes(&list, 0).into();
            }
            _ => mend_batches(&mut bytes),
        }
        let extent = Extent { position: 0, length: bytes.len() as u32, crc: crc32c::crc32c(&bytes) };
        root = Entry { object: ObjectName { salt, ..Default::default() }, extent, ..entry(salt as i8) };
        objects.insert(names::object(id, root.object), bytes.into());
    }
    let store = Store::new(BUCKET_URL.into(), Arc::new(MemoryBucket(objects.into())), PATIENCE);
    let reader = Reader::new(Cache::new(Arc::new(store), 1 << 20));
    let (manifest, offsets) = (Manifest { sealed: vec![root], ..Manifest::default() }, Offset(1)..Offset(4));
    _ = reader.offset_for_time((id, &manifest), offsets.clone(), NOW + 1, &Inline).await;
    _ = reader.max_timestamp((id, &manifest), offsets.clone(), &Inline).await;
    let Ok(Some(chunk)) = reader.chunk(id, &manifest, offsets.clone()).await else { return false };
    _ = (chunk.skip_empty(offsets.start), chunk.aborted(offsets.clone()));
    !chunk.batches(offsets, 200, true).0.is_empty()
}

fn entry(level: i8) -> Entry {
    Entry {
        level,
        end: Offset(4),
        max_timestamp: NOW + 5,
        aborts: vec![Default::default()],
        ..Entry::default()
    }
}

/// The store gives the same answer to every call.
async fn ask(url: &str, answer: &[u8]) -> bool {
    let (network, _server) = MemoryNetwork::with_server(STORE_PORT, answer).await;
    let endpoint = format!("http://127.0.0.1:{STORE_PORT}");
    let given =
        [("url", url), ("endpoint", &endpoint), ("access.key.id", "id"), ("secret.access.key", "a2V5")];
    let given = Settings::from(given.map(|(name, value)| (format!("remote.storage.{name}"), value.into())));
    let config = BucketConfig::for_mirror(&given, None).unwrap();
    let bucket =
        cluster::bucket::open(&platform(network, &Files::new(), Files::new()).await, &config).unwrap();
    let calls = async {
        _ = (bucket.put("b", Vec::new()).await, bucket.delete("b").await);
        let part = bucket.get("b", Some(1..3)).await.inspect(|part| assert_eq!(part.len(), 2));
        part.is_ok() | bucket.get("b", None).await.is_ok() | bucket.list("points", "").await.is_ok()
    };
    timeout(PATIENCE, calls).await.unwrap_or_default()
}

pub fn target() -> Target {
    let plan = runtime().block_on(async {
        let node = Node::blank(BUCKET.clone()).await;
        let plan = node.plan_mirror(&settings()).await;
        node.mirror(&settings(), &plan).await.expect("the undamaged bucket is restored");
        plan
    });
    let mut seeds = vec![chosen(0, newest_in(names::POINTS).1), chosen(1, newest_in(names::MANIFESTS).1)];
    for sample in samples().into_iter().skip(2).step_by(6) {
        let list = |level| to_bytes(&vec![entry(level); 2], 0).to_vec();
        seeds.push(chosen(2, join([list(1), list(0), [sample, marker(3)].concat()])));
    }
    seeds.extend([3, 4].into_iter().flat_map(|choice| ANSWERS.map(|answer| chosen(choice, answer))));
    seeds.extend([names::POINTS, names::MANIFESTS, names::OBJECTS].map(|it| chosen(5, newest_in(it).0)));
    let parse = move |input: &[u8]| runtime().block_on(parse(input, &plan));
    Target { seeds, memory: 768 << 20, words: &["-1", "18446744073709551615"], parse: Box::new(parse) }
}
