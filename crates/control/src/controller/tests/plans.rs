//! Plans of moves, retirement, and the end of an upgrade.

use cluster::metadata::{FORMAT, Record};
use proptest::prelude::*;
use wire::access::{AccessChange, Scram, UserEdit};

use super::*;
use crate::controller::plan::Planner;

static NO_SIZES: BTreeMap<PartitionId, u64> = BTreeMap::new();

fn copies(plan: &[PlannedMove]) -> usize {
    plan.iter().map(|step| step.to.iter().filter(|it| !step.from.contains(it)).count()).sum()
}

impl Cluster {
    fn with_topic(racks: &str, partitions: i32, copies: i16) -> Self {
        let mut cluster = Self::new(racks);
        assert_eq!(cluster.administer(Change::CreateTopic(new_topic(partitions, copies))), ErrorCode::NONE);
        cluster
    }

    fn add_broker(&mut self, rack: char) -> NodeId {
        let id = self.image.brokers.len() as i32 + 1;
        self.register(id, |it| it.rack = Some(rack.into())).unwrap();
        NodeId(id)
    }

    /// Each broker's replicas and preferred leaderships, once the moves have begun.
    fn start(&mut self, plan: Vec<PlannedMove>) -> Vec<(usize, usize)> {
        plan.into_iter()
            .for_each(|it| assert_eq!(self.administer(Change::Operate(Order::Move(it))), ErrorCode::NONE));
        let count = |test: &dyn Fn(&[NodeId]) -> bool| {
            self.image.partitions.values().filter(|it| test(it.target())).count()
        };
        self.image
            .brokers
            .keys()
            .map(|id| (count(&|it| it.contains(id)), count(&|it| it[0] == *id)))
            .collect()
    }
}

#[test]
fn a_new_broker_gets_its_share_from_its_own_rack_and_nothing_else_is_copied() {
    let mut cluster = Cluster::with_topic("abc", 12, 3);
    assert!(Planner::new(&cluster.image, &NO_SIZES).rebalance().is_empty());
    cluster.add_broker('a');
    let sizes = cluster.image.partitions.keys().map(|&id| (id, 100 - id.index as u64)).collect();
    let plan = Planner::new(&cluster.image, &sizes).rebalance();
    let copied = plan.iter().filter(|it| it.to.contains(&NodeId(4))).map(|it| it.partition.index);
    assert_eq!((copies(&plan), Vec::from_iter(copied)), (6, Vec::from_iter(6..12)), "the smallest go");
    assert_eq!(cluster.start(plan), [(6, 3), (12, 3), (12, 3), (6, 3)]);
}

#[test]
fn a_rebalance_evens_out_bytes_and_keeps_the_counts_even() {
    let cluster = Cluster::with_topic("aa", 8, 1);
    let is_on_first = |id: &PartitionId| cluster.image.partitions[id].replicas == [NodeId(1)];
    let sizes = BTreeMap::from_iter(
        cluster.image.partitions.keys().map(|id| (*id, if is_on_first(id) { 100 << 20 } else { 1 })),
    );
    let plan = Planner::new(&cluster.image, &sizes).rebalance();
    let mut moved = Vec::from_iter(plan.iter().map(|step| (step.to[0].0, sizes[&step.partition])));
    moved.sort();
    assert_eq!(moved, [(1, 1), (1, 1), (2, 100 << 20), (2, 100 << 20)]);
}

#[test]
fn a_broker_is_not_vacated_at_the_cost_of_a_copy_or_a_promised_rack() {
    let mut cluster = Cluster::with_topic("abc", 2, 3);
    let vacate = |cluster: &Cluster| Planner::new(&cluster.image, &NO_SIZES).vacate(NodeId(3));
    assert!(vacate(&cluster).unwrap_err().contains("no other broker is up"));
    cluster.add_broker('a');
    assert_eq!(copies(&vacate(&cluster).unwrap()), 2);
    assert_eq!(cluster.configure("min.insync.racks", "3"), ErrorCode::NONE);
    assert!(vacate(&cluster).unwrap_err().contains("min.insync.racks=3"));
    assert_eq!(cluster.configure("min.insync.racks", "4"), ErrorCode::INVALID_CONFIG);
}

#[test]
fn fewer_replicas_keep_those_that_are_in_sync() {
    let mut cluster = Cluster::with_partition();
    cluster.silence(&[1, 2]);
    let plan = Planner::new(&cluster.image, &NO_SIZES).set_replication_factor(FIRST.topic, 1).unwrap();
    assert_eq!(ids(&plan[0].to), [3]);
    assert!(Planner::new(&cluster.image, &NO_SIZES).set_replication_factor(FIRST.topic, 4).is_err());
}

#[test]
fn a_retired_broker_gets_no_replica_and_is_forgotten_once_it_has_stopped() {
    let mut cluster = Cluster::new("abca");
    assert_eq!(cluster.administer(Change::Operate(Order::Retire(NodeId(3)))), ErrorCode::NONE);
    assert_eq!(
        cluster.administer(Change::CreateTopic(new_topic(8, 4))),
        ErrorCode::INVALID_REPLICATION_FACTOR
    );
    assert_eq!(cluster.administer(Change::CreateTopic(new_topic(8, 3))), ErrorCode::NONE);
    cluster.pass(9000);
    assert!(cluster.image.partitions_on(NodeId(3)).is_empty() && cluster.image.is_active(NodeId(3)));
    cluster.silence(&[3]);
    cluster.pass(9000);
    assert_eq!(Vec::from_iter(cluster.image.brokers.keys().map(|it| it.0)), [1, 2, 4]);
}

#[test]
fn a_move_does_not_end_on_a_drained_broker() {
    let mut cluster = Cluster::with_topic("ab", 1, 1);
    let (from, to) = (cluster.partition().replicas.clone(), NodeId(2));
    cluster.start(vec![PlannedMove { partition: FIRST, from, to: vec![to], rate: 0 }]);
    assert_eq!(cluster.administer(Change::Operate(Order::Drain(to))), ErrorCode::NONE);
    cluster.propose(1, Proposed::Expand(vec![(to, cluster.image.epoch_of(to).unwrap())]));
    cluster.pass(9000);
    assert_eq!((cluster.partition().isr.len(), cluster.partition().successor), (2, None));
    cluster.administer(Change::Operate(Order::Restore(to)));
    cluster.pass(9000);
    assert_eq!(cluster.partition().successor, Some(to));
}

#[test]
fn a_new_quorum_compares_the_log_of_a_lost_broker_that_returns_and_leaves_a_receipt() {
    let mut cluster = Cluster::with_partition();
    cluster.silence(&[3]);
    cluster.running.clear();
    cluster.image = recovery::renew(&cluster.image, &[NodeId(1), NodeId(2)], Vec::new(), 0);
    for id in [2, 3] {
        cluster.register(id, |it| it.found = vec![(FIRST, "orders".into())]).unwrap();
    }
    cluster.pass(2000);
    cluster.report_log(3, 5, 100);
    cluster.report_log(2, 6, 80);
    let from = Vec::from_iter(cluster.image.losses.values().map(|it| it.from));
    assert_eq!((cluster.roles().0, from), (Some(2), vec![Offset(80)]));
}

#[test]
fn a_new_quorum_leaves_a_receipt_if_the_last_complete_replica_has_lost_its_disk_too() {
    for (is_wiped, leader, receipts) in [(false, 2, 0), (true, 3, 1)] {
        let mut cluster = Cluster::with_partition();
        cluster.silence(&[3]);
        cluster.running.clear();
        cluster.image = recovery::renew(&cluster.image, &[NodeId(1)], Vec::new(), 0);
        cluster.register(3, |_| ()).unwrap();
        cluster.register(2, |it| it.depleted.extend(is_wiped.then_some(FIRST))).unwrap();
        cluster.pass(2000);
        cluster.report_log(3, 5, 50);
        cluster.report_log(2, 5, if is_wiped { 0 } else { 80 });
        assert_eq!((cluster.roles().0, cluster.image.losses.len()), (Some(leader), receipts));
    }
}

#[test]
fn until_the_upgrade_is_finalized_every_batch_is_of_the_old_format() {
    let mut cluster = Cluster::new("");
    cluster.image.cluster.format = 1;
    (1..=2).for_each(|id| cluster.register(id, |_| ()).unwrap());
    assert_eq!(cluster.administer(Change::CreateTopic(new_topic(1, 2))), ErrorCode::NONE);
    let newest_format = |cluster: &Cluster| cluster.image.snapshot().records.iter().map(Record::format).max();
    // Only format 2 has a record of the deletion.
    let set_and_delete_a_password = |cluster: &mut Cluster| {
        let user = UserEdit { user: "shop".into(), ..Default::default() };
        let set = UserEdit { set: vec![(Scram::Sha256, Default::default())], ..user.clone() };
        let delete = UserEdit { removed: vec![Scram::Sha256], ..user };
        for edit in [set, delete] {
            assert_eq!(cluster.administer(Change::Access(AccessChange::EditUser(edit))), ErrorCode::NONE);
        }
    };
    set_and_delete_a_password(&mut cluster);
    assert_eq!(cluster.image.require_format(2).unwrap_err().code, ErrorCode::UNSUPPORTED_VERSION);
    for id in 1..=2 {
        assert_eq!(
            cluster.administer(Change::Operate(Order::Finalize(FORMAT))),
            ErrorCode::FEATURE_UPDATE_FAILED
        );
        cluster.register(id, |it| it.format = FORMAT).unwrap();
    }
    assert_eq!(newest_format(&cluster), Some(1));
    assert_eq!(cluster.administer(Change::Operate(Order::Finalize(FORMAT))), ErrorCode::NONE);
    assert_eq!(cluster.register(1, |it| it.format = 1), Err(ErrorCode::UNSUPPORTED_VERSION));
    set_and_delete_a_password(&mut cluster);
    assert!(cluster.image.access.deletions.contains_key(&("shop".into(), Scram::Sha256)));
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(32))]

    #[test]
    fn a_rebalance_spreads_over_racks_evens_out_each_rack_and_is_then_done(
        before in "[abc]{3,5}", added in "[abc]{1,3}", partitions in 1..30i32, count in 1..=3i16,
    ) {
        let mut cluster = Cluster::with_topic(&before, partitions, count);
        added.chars().for_each(|rack| _ = cluster.add_broker(rack));
        let plan = Planner::new(&cluster.image, &NO_SIZES).rebalance();
        let loads = cluster.start(plan);
        let (image, racks) = (&cluster.image, Vec::from_iter(before.chars().chain(added.chars())));
        let widest = BTreeSet::from_iter(&racks).len().min(count as usize);
        prop_assert!(image.partitions.values().all(|it| image.racks_among(it.target()) == widest));
        for (a, b) in (0..racks.len()).flat_map(|a| (0..a).map(move |b| (a, b))).filter(|&(a, b)| racks[a] == racks[b]) {
            prop_assert!(loads[a].0.abs_diff(loads[b].0) <= 1, "{loads:?} in {racks:?}");
        }
        prop_assert_eq!(Planner::new(image, &NO_SIZES).rebalance(), []);
    }
}

#[test]
fn a_recovery_leaves_the_way_back_to_the_release_before() {
    let mut cluster = Cluster::with_partition();
    cluster.image.cluster.format = 1;
    let image = recovery::renew(&cluster.image, &[NodeId(1)], Vec::new(), 0);
    assert_eq!((image.cluster.format, image.partitions[&FIRST].fewest_copies), (1, 0));
}

#[test]
fn only_quotas_on_bytes_can_be_set_before_the_upgrade_is_finalized() {
    use wire::access::{AccessChange, QuotaEdit, QuotaKind};
    let mut cluster = Cluster::with_partition();
    let mut accepted = |format| {
        cluster.image.cluster.format = format;
        QuotaKind::ALL.map(|kind| {
            let mut edit = QuotaEdit::default();
            edit.set(kind, 5.0);
            cluster.administer(Change::Access(AccessChange::EditQuota(edit))) == ErrorCode::NONE
        })
    };
    assert_eq!([accepted(1), accepted(2)], [[true, true, false, false, false], [true; 5]]);
}
