//! What the controller concludes from complaints.

use cluster::metadata::Impairment;

use super::*;

impl Cluster {
    /// Replaces all complaints. Each has its sender, the accused and the symptom.
    fn complain(&mut self, complaints: &[(i32, i32, Symptom)]) {
        let lasting = |&(sender, accused, symptom): &(i32, i32, Symptom)| {
            (sender, Complaint { against: NodeId(accused), symptom, is_lasting: true, millis: 300 })
        };
        self.complaints = complaints.iter().map(lasting).collect();
        self.pass(100);
    }

    fn impaired(&self) -> Vec<(i32, Impairment)> {
        self.image
            .brokers
            .values()
            .filter(|it| it.impairment.is_some())
            .map(|it| (it.id.0, it.impairment))
            .collect()
    }
}

#[test]
fn a_follower_that_holds_up_commits_leaves_every_isr_in_one_batch() {
    let mut cluster = Cluster::new("abc");
    cluster.administer(Change::CreateTopic(new_topic(9, 3)));
    let version = cluster.image.version;
    cluster.complain(&[(1, 3, Symptom::HoldsUpCommits)]);
    assert_eq!(cluster.image.version, version + 1);
    let holds_it = |partition: &Partition| partition.isr.contains(&NodeId(3));
    assert!(cluster.image.partitions.values().all(|it| holds_it(it) == (it.leader == Some(NodeId(3)))));
}

#[test]
fn a_broker_that_blames_two_zones_is_not_believed() {
    let mut cluster = Cluster::with_partition();
    cluster.complain(&[(1, 2, Symptom::HoldsUpCommits), (1, 3, Symptom::HoldsUpCommits)]);
    assert_eq!(cluster.impaired(), []);
    cluster.complain(&[(1, 2, Symptom::Late), (1, 3, Symptom::Late), (2, 1, Symptom::Late)]);
    assert_eq!(cluster.impaired(), [], "one witness deposes no leader");
    cluster.complain(&[
        (1, 2, Symptom::Late),
        (1, 3, Symptom::Late),
        (2, 1, Symptom::Late),
        (3, 1, Symptom::Late),
    ]);
    assert_eq!(
        (cluster.impaired(), cluster.partition().successor),
        (vec![(1, Impairment::Slow)], Some(NodeId(2)))
    );
}

#[test]
fn only_one_zone_is_left_out_at_a_time() {
    let mut cluster = Cluster::new("abcabc");
    cluster.complain(&[(1, 2, Symptom::HoldsUpCommits), (1, 5, Symptom::HoldsUpCommits)]);
    let rack_b = [(2, Impairment::Lagging), (5, Impairment::Lagging)];
    assert_eq!(cluster.impaired(), rack_b);
    cluster.complain(&[(1, 2, Symptom::HoldsUpCommits), (4, 3, Symptom::HoldsUpCommits)]);
    assert_eq!(cluster.impaired(), rack_b);
    cluster.complain(&[(1, 2, Symptom::HoldsUpCommits), (3, 3, Symptom::FullDisk)]);
    assert_eq!(cluster.impaired(), []);
}

#[test]
fn the_probation_doubles_with_each_relapse_until_the_relapses_are_forgotten() {
    let mut cluster = Cluster::with_partition();
    let mut relapse_after = |rest_ms| {
        cluster.pass(rest_ms);
        cluster.complain(&[(1, 3, Symptom::HoldsUpCommits)]);
        cluster.complaints.clear();
        let since = cluster.now;
        while !cluster.impaired().is_empty() {
            cluster.pass(100);
        }
        (cluster.now - since).as_secs()
    };
    assert_eq!([0; 8].map(&mut relapse_after), [1, 2, 4, 8, 16, 32, 60, 60]);
    assert_eq!(relapse_after(300_000), 1);
}

#[test]
fn a_leader_is_replaced_early_only_if_the_controller_and_its_followers_all_miss_it() {
    let unanswered = [(2, 1, Symptom::Silent), (3, 1, Symptom::Silent)];
    for (sends_heartbeats, complaints, leader) in
        [(true, &unanswered[..], 1), (false, &unanswered[..1], 1), (false, &unanswered, 2)]
    {
        let mut cluster = Cluster::with_partition();
        cluster.running.retain(|&id, _| id != 1 || sends_heartbeats);
        cluster.complain(complaints);
        cluster.pass(400);
        assert_eq!(cluster.roles().0, Some(leader));
    }
}

#[test]
fn disks_that_are_slow_everywhere_move_no_leader() {
    let mut cluster = Cluster::with_partition();
    cluster.complain(&[(1, 1, Symptom::SlowDisk), (2, 2, Symptom::SlowDisk)]);
    assert_eq!(cluster.impaired(), []);
    cluster.complain(&[(1, 1, Symptom::SlowDisk)]);
    assert_eq!(cluster.partition().successor, Some(NodeId(2)));
}

#[test]
fn a_silent_leader_at_the_minimum_is_replaced_if_another_replica_can_then_join() {
    for (is_third_up, roles) in [(true, (Some(2), vec![2], vec![1])), (false, (Some(1), vec![1, 2], vec![]))]
    {
        let mut cluster = Cluster::with_partition();
        if is_third_up {
            cluster.crash_and_restart(3)
        } else {
            cluster.silence(&[3])
        }
        cluster.running.remove(&1);
        cluster.complain(&[(2, 1, Symptom::Silent), (3, 1, Symptom::Silent)]);
        cluster.pass(400);
        assert_eq!((cluster.impaired(), cluster.roles()), (vec![(1, Impairment::Silent)], roles));
    }
}

#[test]
fn a_disk_that_is_only_somewhat_slow_keeps_no_broker_out_of_the_isr() {
    let mut cluster = Cluster::with_partition();
    cluster.complain(&[(1, 3, Symptom::HoldsUpCommits), (3, 3, Symptom::SlowDisk)]);
    cluster.complain(&[(3, 3, Symptom::SlowDisk)]);
    cluster.pass(10_000);
    assert_eq!(cluster.impaired(), [(3, Impairment::Slow)]);
    cluster.complaints[0].1.is_lasting = false;
    cluster.pass(1000);
    assert_eq!(cluster.impaired(), []);
}
