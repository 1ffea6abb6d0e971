//! The cluster that restores from the bucket, under faults of its own.

use cluster::metadata::{CATALOG_TOPIC, OFFSETS_TOPIC};
use rand::Rng;
use rand::rngs::StdRng;
use wire::mirror::MirrorOrder;

use super::watch::Restored;
use super::{Run, TOPICS, URL, create_internal_topics, draw_plan, has_lost, node_settings, read, topic};
use crate::check::archives::Archives;
use crate::check::copies::Source;
use crate::clients::transactor::Protocol::TransactionV1;
use crate::clients::transactor::Transactor;
use crate::random::fault::Fault;
use crate::random::nemesis::{Nemesis, Remedies};
use crate::random::plan::{Plan, pick};
use crate::world::bucket::{LATEST_EFFECT, Mood};
use crate::world::{Pending, trace};

const MIRROR: &str = "restore";
const OWN_URL: &str = "file:///target";

pub struct Target {
    plan: Plan,
    creation: Pending<()>,
    follows: bool,
}

impl Target {
    /// A read replica, which begins while the source is at work.
    pub fn follow(run: &mut Run, random: &mut StdRng) -> Self {
        Self::start(run, random, None, true)
    }

    /// The source loses power for good, and one of its points is restored.
    pub fn replace(run: &mut Run, random: &mut StdRng) -> Self {
        run.cluster.nodes().into_iter().for_each(|node| run.cluster.cut_power(node));
        run.cluster.run_for(LATEST_EFFECT);
        run.watch.lock().look();
        let points = Archives(run.bucket.objects()).points();
        let times =
            Vec::from_iter(points.iter().filter_map(|(name, _)| name.split('-').nth(2)?.parse().ok()));
        let until_ms = random.random_bool(0.5).then(|| pick(random, &times));
        Self::start(run, random, until_ms, false)
    }

    fn start(run: &mut Run, random: &mut StdRng, until_ms: Option<i64>, follows: bool) -> Self {
        let mut plan = draw_plan(random, 10);
        // A restored topic has its source's settings, with which a wiped disk could lose records.
        plan.faults.retain(|&(fault, _)| {
            !fault.loses_data() && !matches!(fault, Fault::FlipBit | Fault::SpoilSector)
        });
        plan.rotten = None;
        plan.layout.settings.push(("remote.storage.request.timeout.ms", "1000".into()));
        if random.random() {
            plan.layout.settings.extend(node_settings(random, OWN_URL));
        }
        let cluster = &mut run.cluster;
        cluster.add_other(plan.layout.clone());
        cluster.turn();
        create_internal_topics(cluster, &plan);
        let creation = cluster.spawn(cluster.client.clone().restore(MIRROR, URL, until_ms));
        cluster.turn();
        Self { plan, creation, follows }
    }

    pub fn promote_and_audit(self, run: &mut Run) {
        let source_lost = run.relay.is_excused() || has_lost(&run.cluster, &[TOPICS[0], CATALOG_TOPIC]);
        run.cluster.turn();
        run.cluster.finish("the mirror is created", self.creation);
        let mut remedies = Remedies::default();
        for _ in 0..3 {
            let topics = Vec::from_iter(
                [TOPICS[1], OFFSETS_TOPIC].iter().filter_map(|name| topic(&run.cluster, name)),
            );
            let nemesis = Nemesis::new(&mut run.cluster, &self.plan, &topics, &run.pace);
            remedies = nemesis.with_bucket(&run.bucket).strike(1, remedies);
        }
        run.bucket.set_mood(Mood::Well);
        run.cluster.heal();

        let cluster = &mut run.cluster;
        cluster.perform("the mirror is held", cluster.client.clone().order_mirror(MIRROR, MirrorOrder::Hold));
        let began = cluster.now();
        let promotion = cluster.spawn(cluster.client.clone().promote(MIRROR, false));
        while !cluster.run_at_most(5000, |_| promotion.is_done()) {
            assert!(cluster.now() < began + 200_000, "the mirror is never promoted");
            let report =
                cluster.perform("the mirror is described", cluster.client.clone().describe_mirror(MIRROR));
            for trouble in report.into_iter().flat_map(|it| it.troubles).filter(|it| it.is_stuck) {
                trace::note(format_args!("stuck: {}", trouble.problem));
                if trouble.problem.contains("the bucket lacks") && self.follows {
                    // The source thins its points out within seconds here.
                    cluster.perform(
                        "the mirror goes on",
                        cluster.client.clone().order_mirror(MIRROR, MirrorOrder::Resume),
                    );
                    cluster.run_for(6000);
                    cluster.perform(
                        "the mirror is held",
                        cluster.client.clone().order_mirror(MIRROR, MirrorOrder::Hold),
                    );
                }
                let is_meant = |name: &&str| trouble.fix.contains(&format!("topics delete {name}"));
                if let Some(copy) = TOPICS.into_iter().find(is_meant).and_then(|name| topic(cluster, name)) {
                    // Only a source that goes on can delete or compact what a copy still needs.
                    assert!(self.follows || source_lost, "the restore has stopped: {}", trouble.problem);
                    cluster.perform("the copy is deleted", cluster.client.delete_topic(copy));
                }
            }
        }
        let own = cluster.layout.brokers.clone();
        assert!(
            !run.bucket.writers().iter().any(|node| own.contains(node)),
            "a restore has changed the bucket"
        );

        let id = cluster.image().mirrors[MIRROR].point;
        let prefix = format!("points/{:010}-{:020}-", id.position.epoch.0, id.position.offset.0);
        let point = run
            .watch
            .lock()
            .points
            .iter()
            .find(|(name, _)| name.starts_with(&prefix))
            .map(|(_, it)| it.clone());
        let target_lost = has_lost(cluster, &TOPICS) || has_lost(cluster, &[OFFSETS_TOPIC, CATALOG_TOPIC]);
        if let Some(point) =
            point.expect("the point was in the bucket").filter(|_| !source_lost && !target_lost)
        {
            audit(run, point);
            trace::reach(if self.follows { "read replica audited" } else { "restore audited" });
        }
    }
}

/// The promoted topics and the group hold what the point does.
fn audit(run: &mut Run, Restored { topics, link }: Restored) {
    let cluster = &mut run.cluster;
    for (name, held) in TOPICS.into_iter().zip(topics) {
        let mut copy = read(cluster, name, None);
        let is_compacted = super::is_compacted(cluster, topic(cluster, name).unwrap());
        assert!(
            copy.offsets.end >= held.offsets.end,
            "{name} ends at {}, before its point",
            copy.offsets.end
        );
        assert!(
            copy.all.keys().all(|offset| *offset < held.offsets.end),
            "{name} has records beyond its point"
        );
        let has_limit = name == TOPICS[0] && !is_compacted;
        assert!(
            has_limit || copy.offsets.start == held.offsets.start,
            "{name} begins at {}",
            copy.offsets.start
        );
        // The promotion has added abort markers.
        copy.offsets.end = held.offsets.end;
        let source = Source { held, is_compacted, commits: None };
        source
            .check_prefix(&copy, true)
            .and(source.check_same_state(&copy))
            .unwrap_or_else(|fault| panic!("{name}: {fault}"));
    }
    let (orders, offsets) = (topic(cluster, TOPICS[0]).unwrap(), topic(cluster, OFFSETS_TOPIC).unwrap());
    let reader = Transactor::new(&cluster.client, TransactionV1, (offsets, offsets));
    let (offset, note) = cluster.perform("the offset is read", reader.stable_offset(orders)).unwrap();
    assert_eq!((offset, note.parse().ok()), link, "the group's offset");
}
