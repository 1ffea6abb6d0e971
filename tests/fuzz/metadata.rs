//! Batches of metadata records.

use std::sync::Arc;

use bytes::Bytes;
use cluster::metadata::{
    AccessRecord, Batch, Broker, Cluster, Event, FORMAT, Loss, MaintenanceState, Partition, Record, Topic,
};
use wire::kafka::Acl;
use wire::platform::Address;
use wire::{NodeId, PartitionId, ProducerId, TopicId};

use crate::engine::{Target, Verdict};

fn parse(input: &[u8]) -> Verdict {
    match Batch::decode(Bytes::copy_from_slice(input)) {
        Ok(batch) => {
            let is_of_later_release = batch.records.iter().any(|it| it.format() > FORMAT);
            if !is_of_later_release {
                let once = batch.encode();
                assert_eq!(Batch::decode(once.clone()).unwrap().encode(), once);
            }
            let first = batch.records.first().map(std::mem::discriminant);
            Verdict::new(true, (first, batch.records.len().min(20), batch.encode().len() / 8))
        }
        Err(error) => Verdict::new(false, error.to_string()),
    }
}

pub fn target() -> Target {
    let settings = || [("retention.ms".to_owned(), "1".to_owned())].into();
    let (nodes, listeners) = (vec![NodeId(1), NodeId(2)], [("A".into(), Address::new("a", 1))].into());
    let partition = Partition { replicas: nodes.clone(), isr: nodes.clone(), ..Default::default() };
    let records = vec![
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
    ];
    let batches = records.iter().map(|it| vec![it.clone()]).chain([records.clone()]);
    let seeds = batches.map(|records| Batch { version: 1, records }.encode().to_vec()).collect();
    Target { seeds, memory: 2 << 20, words: &[], parse: Box::new(parse) }
}
