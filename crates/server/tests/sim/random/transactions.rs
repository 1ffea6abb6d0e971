//! A relay from a seed's first topic into two others, in one protocol or in both by turns.

use cluster::metadata::{OFFSETS_TOPIC, TRANSACTIONS_TOPIC};
use rand::Rng;
use tokio::sync::watch;

use super::plan::{Plan, pick};
use crate::clients::Pace;
use crate::clients::relay::Relay;
use crate::clients::transactor::Protocol::{TransactionV1, TransactionV2};
use crate::clients::transactor::{Reading, Transactor};
use crate::world::{Cluster, Pending, Topic, trace};

pub const MUST_REACH: [&str; 8] = [
    "transaction committed: TransactionV1",
    "transaction committed: TransactionV2",
    "transaction aborted: TransactionV1",
    "transaction aborted: TransactionV2",
    "transaction abandoned",
    "producer fenced",
    "reader held back by a transaction",
    "transactions audited",
];

/// Longer than any transaction's timeout, and than a scrub and a repair, in seconds.
const ATTEMPTS: usize = 90;

pub struct Run {
    pub relay: Relay,
    /// Those that it has created.
    pub topics: Vec<Topic>,
    pub instances: Vec<Pending<()>>,
}

/// Half of the seeds have one. Its topics lie where the first topic does, with leaders of their own.
pub fn start(
    cluster: &mut Cluster,
    plan: &Plan,
    (source, offsets): (Topic, Option<Topic>),
    pace: &watch::Sender<Pace>,
) -> Option<Run> {
    cluster.random.random_bool(0.5).then_some(())?;
    let mut topics = Vec::new();
    let mut create = |name, is_compacted: bool| {
        let (mut replicas, mut settings) = (plan.topics[0].replicas.clone(), plan.topics[0].settings.clone());
        let turn = cluster.random.random_range(0..replicas.len());
        replicas.rotate_left(turn);
        settings.retain(|(name, _)| *name != "unclean.leader.election.enable");
        let compaction = [
            ("cleanup.policy", "compact"),
            ("segment.ms", "1000"),
            ("min.cleanable.dirty.ratio", "0"),
            ("delete.retention.ms", "1000"),
        ];
        settings.extend(
            compaction.into_iter().filter(|_| is_compacted).map(|(name, value)| (name, value.into())),
        );
        topics.push(cluster.create_topic(name, &replicas, &settings));
        *topics.last().unwrap()
    };
    let outputs = [create("entries", false), create("balances", true)];
    let coordinators =
        (create(TRANSACTIONS_TOPIC, true), offsets.unwrap_or_else(|| create(OFFSETS_TOPIC, true)));
    let relay =
        Relay { client: cluster.client.clone(), source, outputs, coordinators, book: Default::default() };
    let protocols =
        pick(&mut cluster.random, &[&[TransactionV1][..], &[TransactionV2], &[TransactionV1, TransactionV2]]);
    let instances =
        [1500, 15_000].map(|rest| cluster.spawn(relay.clone().run(protocols.into(), rest, pace.subscribe())));
    outputs.into_iter().for_each(|topic| _ = cluster.spawn(relay.clone().watch(topic)));
    Some(Run { relay, topics, instances: instances.into() })
}

impl Run {
    /// Both instances must commit again, nothing may stay open, and all replicas must show the same chain.
    pub fn audit(self, cluster: &mut Cluster) {
        let Self { relay, instances, .. } = self;
        let (own, reader) =
            (relay.clone(), Transactor::new(&relay.client, TransactionV1, relay.coordinators));
        if !cluster.run_at_most(60_000, |_| instances.iter().all(Pending::is_done)) && relay.is_excused() {
            cluster
                .perform("an offset that hangs is reset", reader.clone().reset_offset(relay.source))
                .unwrap();
        }
        instances.into_iter().for_each(|it| cluster.finish("the relay has committed again", it));
        let readings = relay.outputs.map(|topic| await_stable(cluster, &relay, topic));
        let link = cluster.perform("the offset is stable", async move { own.position(reader).await });
        if relay.is_excused() {
            return;
        }
        let book = relay.book.lock();
        let chain = book.chain(link.expect("an offset hangs"));
        for (topic, readings) in relay.outputs.iter().zip(readings) {
            readings
                .iter()
                .for_each(|it| book.audit(&chain, topic.name, &it.records, topic.name == "balances"));
        }
        trace::reach("transactions audited");
    }
}

/// What each replica shows, once no transaction is open on any.
fn await_stable(cluster: &mut Cluster, relay: &Relay, topic: Topic) -> Vec<Reading> {
    let mut readings = Vec::new();
    for _ in 0..ATTEMPTS {
        cluster.converge();
        let (state, client) = (cluster.state(topic), cluster.client.clone());
        let read = |&node| cluster.perform("the log is read", client.clone().read_all_committed(topic, node));
        readings = state.replicas.iter().map(read).collect();
        if readings.iter().all(|it| it.as_ref().is_some_and(|it| it.last_stable == it.high_watermark)) {
            return readings.into_iter().flatten().collect();
        }
        cluster.run_for(1000);
        let by_hand = client.abort_by_hand(topic, state.leader.unwrap());
        if relay.is_excused() && cluster.perform("the operator is done", by_hand).is_some() {
            trace::reach("hanging transaction aborted by hand");
        }
    }
    panic!("{}: a transaction hangs, or a log cannot be read: {readings:?}", topic.name)
}
