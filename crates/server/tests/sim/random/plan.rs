//! What a seed draws before its run begins.

use std::collections::BTreeSet;

use rand::Rng;
use rand::rngs::StdRng;
use rand::seq::{IndexedRandom, SliceRandom};
use wire::NodeId;

use super::fault::{FAULTS, Fault};
use crate::world::{Layout, Millis};

pub struct Plan {
    pub layout: Layout,
    pub topics: Vec<PlannedTopic>,
    /// With their weights.
    pub faults: Vec<(Fault, u32)>,
    /// The one node whose disk flips bits. Then no disk loses data in any other way, so that a good copy exists.
    pub rotten: Option<NodeId>,
    /// Whether faults may go beyond the budget, and topics allow unclean elections. Otherwise faults stop at its edge.
    pub is_reckless: bool,
    pub session: Millis,
    pub write_interval: Millis,
    pub max_backoff: Millis,
}

pub struct PlannedTopic {
    pub name: &'static str,
    pub replicas: Vec<NodeId>,
    pub settings: Vec<(&'static str, String)>,
}

pub fn pick<T: Copy>(random: &mut StdRng, choices: &[T]) -> T {
    *choices.choose(random).expect("there is a choice")
}

impl Plan {
    /// For one of two clusters. Its nodes' ids are higher by `shift`, and it has no topics.
    pub fn draw_small(random: &mut StdRng, shift: i32) -> Self {
        let is_small = |plan: &Self| plan.layout.brokers.len() <= 3 && plan.layout.controllers.len() <= 3;
        let mut plan = std::iter::repeat_with(|| Self::draw(random))
            .find(is_small)
            .expect("it is drawn again and again");
        let Self { layout, rotten, .. } = &mut plan;
        layout.brokers.iter_mut().chain(&mut layout.controllers).chain(rotten).for_each(|id| id.0 += shift);
        Self { topics: Vec::new(), ..plan }
    }

    /// A flipped bit needs a second copy to be repaired from, and an unclean election leaves only one.
    pub fn allows_unclean_elections(&self) -> bool {
        self.is_reckless && self.rotten.is_none()
    }

    pub fn draw(random: &mut StdRng) -> Self {
        let session = pick(random, &[600, 1000, 2000]);
        let layout = layout(random, session);
        let rotten = random.random_ratio(1, 8).then(|| pick(random, &layout.brokers));
        let is_reckless = random.random_ratio(1, 4);
        let names = &["orders", "refunds", "audit"][..pick(random, &[1, 1, 1, 2, 2, 3])];
        // Leaving kinds out lets the rest pile up in ways that an even mix would seldom reach.
        let is_drawn = |&(fault, _): &(Fault, u32)| match fault {
            Fault::Kill => true,
            Fault::FlipBit | Fault::SpoilSector => rotten.is_some(),
            _ => random.random_bool(0.5) && !(rotten.is_some() && fault.loses_data()),
        };
        let mut plan = Self {
            faults: FAULTS.into_iter().filter(is_drawn).collect(),
            write_interval: pick(random, &[300, 1000]) * names.len() as Millis,
            max_backoff: pick(random, &[20, 200, 1500]),
            layout,
            topics: Vec::new(),
            rotten,
            is_reckless,
            session,
        };
        let may_lose = plan.allows_unclean_elections();
        plan.topics = names.iter().map(|name| topic(random, name, &plan.layout, may_lose)).collect();
        plan
    }
}

fn layout(random: &mut StdRng, session: Millis) -> Layout {
    let brokers = pick(random, &[1, 2, 2, 3, 3, 3, 3, 3, 3, 3, 4, 4, 5]);
    let controllers = match pick(random, &[1, 1, 1, 3, 3, 3, 3, 5]) {
        count if random.random() => 1..=count.min(brokers),
        count => 101..=100 + count.min(7 - brokers),
    };
    let lag = pick(random, &[600, 1500, 4000]);
    let settings = [
        ("broker.session.timeout.ms", session),
        ("broker.heartbeat.interval.ms", (session / 4).min(250)),
        ("controller.quorum.election.timeout.ms", pick(random, &[500, 1000])),
        ("replica.lag.time.max.ms", lag),
        // With one batch in a fetch, followers stand at many different places.
        ("replica.fetch.max.bytes", pick(random, &[1, 300, 1 << 20])),
        ("replica.high.watermark.checkpoint.interval.ms", pick(random, &[300, 5000])),
        ("metadata.log.max.batches.between.snapshots", pick(random, &[3, 15, 1000])),
        // The simulator has one thread, but a broker has a replication shard for each worker.
        ("num.worker.threads", pick(random, &[1, 1, 3])),
        ("leader.imbalance.check.interval.seconds", pick(random, &[2, 300])),
    ];
    // The two timeouts above turn the quick rules off, unless this is set too.
    let stall = pick(random, &[None, Some(100), Some(200), Some(200)])
        .map(|limit| ("replica.stall.time.max.ms", limit));
    let dirs = ("log.dirs", pick(random, &["/data", "/data", "/first,/second"]).into());
    Layout {
        brokers: (1..=brokers).map(NodeId).collect(),
        controllers: controllers.map(NodeId).collect(),
        racks: pick(random, &[0, 2, 3, 3]),
        settings: settings
            .into_iter()
            .chain(stall)
            .map(|(name, value)| (name, value.to_string()))
            .chain([dirs])
            .chain(super::groups::node_settings())
            .chain(super::cleaning::node_settings(random))
            .collect(),
    }
}

pub fn topic(random: &mut StdRng, name: &'static str, layout: &Layout, may_lose: bool) -> PlannedTopic {
    let mut replicas = layout.brokers.clone();
    replicas.shuffle(random);
    replicas.truncate(pick(random, &[1, 2, 3, 3, 3, 3, 3, 3, 4, 5]));
    let racks = BTreeSet::from_iter(replicas.iter().map(|&id| layout.rack_of(id))).len();
    let choices: [(_, &[_]); 8] = [
        (
            "min.insync.racks",
            &[None, None, None, None, (racks >= 2).then_some("2"), (racks >= 3).then_some("3")],
        ),
        ("min.insync.replicas", &[None, None, Some("1"), Some("2"), Some("2"), Some("3")]),
        ("internal.segment.bytes", &[None, Some("1"), Some("500"), Some("2000")]),
        ("index.interval.bytes", &[None, Some("0"), Some("300")]),
        ("write.caching", &[None, None, None, Some("true")]),
        ("flush.messages", &[None, None, None, None, None, Some("1"), Some("4")]),
        ("message.timestamp.type", &[None, None, Some("LogAppendTime")]),
        ("unclean.leader.election.enable", &[None, None, may_lose.then_some("true")]),
    ];
    let settings =
        choices.into_iter().filter_map(|(name, values)| Some((name, pick(random, values)?.into())));
    PlannedTopic { name, settings: settings.collect(), replicas }
}
