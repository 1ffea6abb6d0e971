//! The records in the internal topics of groups, transactions, share groups and tiering.
//!
//! An input's parts are keys and values in turn. A coordinator loads them, and then all its timeouts pass.

use std::sync::Arc;
use std::time::Duration;

use broker::coordinator::groups::Groups;
use broker::coordinator::share_states::ShareStates;
use broker::coordinator::transactions::Transactions;
use broker::coordinator::{Machine, WriteBatch};
use broker::tiering::Catalog;
use bytes::Bytes;
use cluster::config::{NodeConfig, Sources};
use wire::batch::batches;
use wire::platform;

use crate::rig::fixture::DATA;
use crate::rig::machine::NOW;
use crate::rig::{Target, choose, chosen, join, parts};

type Load = fn(&NodeConfig, &[u8]) -> bool;

const MACHINES: [(&str, Load); 4] = [
    (Groups::TOPIC, load::<Groups>),
    (Transactions::TOPIC, load::<Transactions>),
    (ShareStates::TOPIC, load::<ShareStates>),
    (Catalog::TOPIC, load::<Catalog>),
];

fn load<M: Machine>(config: &NodeConfig, input: &[u8]) -> bool {
    let (mut machine, mut parts) = (M::new(config), parts(input).map(Bytes::copy_from_slice));
    let mut is_readable = true;
    while let Some(key) = parts.next() {
        is_readable &= machine.replay(key, parts.next().filter(|value| !value.is_empty())).is_ok();
    }
    let began = platform::now();
    let after = |time: Duration| {
        WriteBatch::new(began + time, NOW + time.as_millis() as i64, Arc::default(), true, Default::default())
    };
    machine.begin(&mut after(Duration::ZERO));
    for hours in [0, 1, 1_000_000] {
        machine.wake(&mut after(Duration::from_hours(hours)));
        _ = (machine.next_alarm(), machine.take_effects());
    }
    is_readable
}

/// The fixture's keys and values.
fn stored(topic: &str) -> Vec<Vec<u8>> {
    let mut parts = Vec::new();
    for (_, file) in DATA.iter().filter(|(name, _)| name.starts_with(topic) && name.ends_with(".log")) {
        for batch in batches(file).flatten() {
            let keep = |part: Option<&[u8]>| part.unwrap_or_default().to_vec();
            batch
                .visit_records(usize::MAX, |record| parts.extend([record.key, record.value].map(keep)))
                .unwrap();
        }
    }
    assert!(!parts.is_empty(), "the fixture has no {topic}");
    parts
}

pub fn target() -> Target {
    let mut seeds = Vec::new();
    for (choice, (topic, _)) in (0..).zip(MACHINES) {
        let parts = stored(topic);
        seeds.extend(parts.chunks(2).chain(parts.chunks(8)).map(|records| chosen(choice, join(records))));
    }
    let (config, _) = NodeConfig::load(&Sources::default()).unwrap();
    let parse = move |input: &[u8]| {
        let (choice, records) = choose(input, MACHINES.len() as u8);
        MACHINES[usize::from(choice)].1(&config, records)
    };
    Target { seeds, memory: 8 << 20, words: &[], parse: Box::new(parse) }
}
