//! The metadata's records and the image that they build, and the quorum's `journal`, `snapshot` and backups.

use std::path::Path;
use std::sync::Arc;

use bytes::Bytes;
use cluster::metadata::{
    AccessRecord, Batch, Broker, Cluster, Event, FORMAT, Image, Loss, MaintenanceState, Partition, Record,
    Topic,
};
use control::quorum::recovery::{SurvivingMetadata, backup_file};
use wire::kafka::Acl;
use wire::platform::Address;
use wire::{NodeId, PartitionId, ProducerId, TopicId};

use crate::rig::fixture::{DATA, Files};
use crate::rig::machine::{DATA_DIR, platform};
use crate::rig::network::MemoryNetwork;
use crate::rig::{Target, choose, chosen, join, parts, runtime};

const FRAME_HEADER: usize = 12;

async fn parse(input: &[u8], image: &Image) -> bool {
    match choose(input, 5) {
        (0, batch) => replay(batch, image.clone()),
        (1, bodies) => open([("journal".into(), framed(bodies))].into()).await.is_some(),
        (2, bodies) => open([("snapshot".into(), framed(bodies))].into()).await.is_some(),
        (3, bodies) => SurvivingMetadata::of_backup(&framed(bodies), Path::new("backup")).is_ok(),
        (_, file) => open([("journal".into(), Bytes::copy_from_slice(file))].into()).await.is_some(),
    }
}

fn replay(input: &[u8], mut image: Image) -> bool {
    let Ok(batch) = Batch::decode(Bytes::copy_from_slice(input)) else { return false };
    let is_of_later_release = batch.records.iter().any(|it| it.format() > FORMAT);
    if !is_of_later_release {
        let once = batch.encode();
        assert_eq!(Batch::decode(once.clone()).unwrap().encode(), once);
    }
    assert!(image.replay(Batch { version: image.version + 1, ..batch }));
    Image::from_snapshot(image.snapshot());
    true
}

async fn open(files: Files) -> Option<Image> {
    let platform = platform(Arc::<MemoryNetwork>::default(), &files, Files::new()).await;
    Some(SurvivingMetadata::of_voter(&platform, Path::new(DATA_DIR)).await.ok()??.image)
}

/// A file with a sound frame for each part.
fn framed(bodies: &[u8]) -> Bytes {
    let mut file = Vec::new();
    for body in parts(bodies) {
        let length = (body.len() as u32).to_be_bytes();
        let header = crc32c::crc32c(&[&(file.len() as u64).to_be_bytes()[..], &length].concat());
        file.extend([&length[..], &header.to_be_bytes(), &crc32c::crc32c(body).to_be_bytes(), body].concat());
    }
    file.into()
}

fn bodies(mut file: &[u8]) -> Vec<&[u8]> {
    let next = || {
        let length = u32::from_be_bytes(*file.first_chunk()?) as usize;
        Some(&file.split_off(..FRAME_HEADER + length)?[FRAME_HEADER..])
    };
    std::iter::from_fn(next).collect()
}

/// Among them are the kinds that the fixture lacks.
fn records() -> Vec<Record> {
    let settings = || [("retention.ms".to_owned(), "1".to_owned())].into();
    let (nodes, listeners) = (vec![NodeId(1), NodeId(2)], [("A".into(), Address::new("a", 1))].into());
    let partition = Partition { replicas: nodes.clone(), isr: nodes.clone(), ..Default::default() };
    vec![
        Record::Cluster(Cluster { generation: 2, ..Default::default() }),
        Record::Broker(Arc::new(Broker { listeners, rack: Some("a".into()), ..Default::default() })),
        Record::Topic(Arc::new(Topic { name: "orders".into(), settings: settings(), ..Default::default() })),
        Record::RemoveTopic(TopicId::ZERO),
        Record::Partition((PartitionId::default(), Arc::new(partition))),
        Record::Settings((None, settings())),
        Record::NextProducerId(ProducerId(1000)),
        Record::RemoveBroker(NodeId(1)),
        Record::GroupSettings(("billing".into(), settings())),
        Record::Event(Arc::new(Event::of_node(Event::BROKER, NodeId(1), "down".into()))),
        Record::Loss(Arc::new(Loss { set_aside_on: nodes, ..Default::default() })),
        Record::RemoveLoss(Default::default()),
        Record::MaintenanceState((NodeId(1), MaintenanceState::Drained)),
        Record::Recovery(Default::default()),
        Record::Access(AccessRecord::Acl(Arc::new(Acl { principal: "User:a".into(), ..Default::default() }))),
        Record::Access(AccessRecord::Credential(Default::default())),
        Record::Access(AccessRecord::Quota(Default::default())),
    ]
}

pub fn target() -> Target {
    let runtime = runtime();
    let stored = Files::from(
        ["journal", "snapshot"].map(|name| (name.into(), DATA[&format!("metadata/{name}")].clone())),
    );
    let image = runtime.block_on(open(stored.clone())).unwrap();

    let encode = |records| Batch { version: 1, records }.encode();
    let singles = records().into_iter().chain(image.snapshot().records).map(|record| encode(vec![record]));
    let mut seeds = Vec::from_iter(singles.map(|batch| chosen(0, batch)));
    let journal = bodies(&stored["journal"]);
    seeds.extend(journal.iter().map(|change| chosen(1, join([journal[0], change]))));
    seeds.extend([
        chosen(2, join(bodies(&stored["snapshot"]))),
        chosen(3, join(bodies(&backup_file(vec![NodeId(1)], encode(records()))))),
        chosen(4, &stored["journal"]),
    ]);
    let parse = move |input: &[u8]| runtime.block_on(parse(input, &image));
    Target { seeds, memory: 8 << 20, words: &[], parse: Box::new(parse) }
}
