//! Disks that spoil, fail, hang and fill.

use log::sim::{Call, Crash};
use wire::ErrorCode;
use wire::peer::ReadCopyRequest;

use super::*;

/// Flips a bit in the value of the second record.
fn spoil(story: &mut Story, node: NodeId) {
    let (stored, segment) =
        (story.stored(story.topic, node), story.files(story.topic, node, ".log").remove(0));
    let end: usize = batches(&stored).take(2).map(|it| it.unwrap().bytes.len()).sum();
    story.rotting_disk(node).flip_bit(&segment, end as u64 - 2, 0);
}

/// Too large for the redo file, so its own segment is synced, and too large for a log to keep in memory.
fn bulky(value: &str) -> String {
    value.repeat(20_000)
}

/// The broker then has nothing in memory, and serves its reads from the disk.
fn restart_as_leader(story: &mut Story, node: NodeId) {
    story.stop(node);
    story.recover();
    let election = story.client.elect(story.topic, false);
    story.perform("the election is ordered", election);
    story.await_leader(node);
    // The scrub has been by.
    story.run_for(A_WHILE);
}

fn problem(story: &mut Story, node: NodeId) -> Option<String> {
    let request = wire::inspect::DescribeReplicasRequest { topics: vec![story.topic.id.topic] };
    story.ask(node, request).replicas.remove(0).problem
}

#[test]
fn damage_in_the_middle_of_a_log_is_repaired_and_not_cut() {
    stage().tell(|story| {
        story.commit(&["paid", "shipped", "billed"]);
        story.stop(A);
        spoil(story, A);
        story.bring_back(A);

        story.await_log_line(A, "repaired the log at offset 1");
        assert_eq!(story.log(A), ["paid", "shipped", "billed"]);
        assert_eq!(trace::times_logged(A, "truncated"), 0);
    });
}

#[test]
fn a_replica_with_damage_below_its_synced_end_loses_the_election_to_a_whole_one() {
    stage().setting("flush.messages", 1).tell(|story| {
        let values = ["paid", "shipped", "billed"].map(bulky);
        story.commit(&values.each_ref().map(String::as_str));
        [A, B, C].into_iter().for_each(|node| story.cut_power(node));
        story.await_state("nobody leads", |it| it.leader.is_none());
        spoil(story, A);

        // A is the preferred leader, and would win a tie.
        [A, B, C].into_iter().for_each(|node| story.start(node));
        assert_ne!(story.await_any_leader(), A);
        story.recover();
        assert!(story.log(A) == values && story.log(B) == values);
    });
}

#[test]
fn a_replica_with_damage_in_its_redo_file_loses_the_election_to_a_whole_one() {
    stage().setting("flush.messages", 1).tell(|story| {
        story.commit(&["paid", "shipped", "billed"]);
        [A, B, C].into_iter().for_each(|node| story.cut_power(node));
        story.await_state("nobody leads", |it| it.leader.is_none());
        let (redo, _) = story.disk(A).files().into_iter().find(|(path, _)| path.ends_with("redo")).unwrap();
        story.rotting_disk(A).flip_bit(&redo, 10, 0);
        // The power cut may have spared what the segment had not synced.
        if !story.stored(story.topic, A).is_empty() {
            let segment = story.files(story.topic, A, ".log").remove(0);
            story.rotting_disk(A).flip_bit(&segment, 0, 0);
        }

        [A, B, C].into_iter().for_each(|node| story.start(node));
        assert_ne!(story.await_any_leader(), A);
        story.recover();
        assert_eq!([story.log(A), story.log(B)], [["paid", "shipped", "billed"]; 2]);
    });
}

#[test]
fn a_consumer_is_not_served_damage_that_no_crc_covers() {
    stage().tell(|story| {
        story.commit(&["paid", "shipped", "billed"]);
        restart_as_leader(story, A);
        let (sound, consumer) = (story.stored(story.topic, A), story.consumer_at(0));
        let segment = story.files(story.topic, A, ".log").remove(0);
        let sizes: Vec<_> = batches(&sound).map(|it| it.unwrap().bytes.len()).collect();
        for start in [0, sizes[0], sizes[0] + sizes[1]] {
            // The last bytes of the offset, the length and the epoch.
            for byte in [7, 11, 15] {
                story.rotting_disk(A).flip_bit(&segment, (start + byte) as u64, 2);
                let answer = story.fetch(A, &consumer, None);
                assert!(sound.starts_with(&answer.records.into_bytes()), "byte {byte} after {start}");
                let topic = story.topic;
                story.run_until("the log is repaired", |it| it.stored(topic, A) == sound);
                story.run_for(A_WHILE);
            }
        }
    });
}

#[test]
fn a_follower_does_not_copy_its_leaders_damage() {
    stage().tell(|story| {
        story.kill(C);
        story.await_isr(&[A, B]);
        story.commit(&["paid", "shipped", "billed"]);
        story.await_end(B, 3);
        // More than the leader keeps in memory.
        story.commit(&[&bulky("closed")]);
        spoil(story, A);

        story.recover();
        assert_eq!(trace::times_logged(C, "the leader sent bad records"), 0);
        assert!(trace::times_logged(A, "repaired the log at offset 1") > 0);
        assert!(story.log(A) == story.log(C) && story.log(C)[..3] == ["paid", "shipped", "billed"]);
    });
}

/// Fetches until the whole log has come. Returns the values, and how many fetches were refused.
fn read_everything(story: &mut Story, node: NodeId) -> (Vec<String>, usize) {
    let (mut values, mut refusals) = (Vec::new(), 0);
    while (values.len() as i64) < story.watermark(node) {
        let answer = story.fetch(node, &story.consumer_at(values.len() as i64), None);
        refusals += usize::from(answer.error_code == ErrorCode::KAFKA_STORAGE_ERROR);
        let bytes = answer.records.into_bytes();
        values.extend(batches(&bytes).flat_map(|batch| records(&batch.unwrap())).map(|(_, value)| value));
        assert!(refusals < 20, "the read does not go on");
        story.run_for(50);
    }
    (values, refusals)
}

#[test]
fn a_consumer_never_gets_a_batch_that_fails_its_crc_and_reads_on_after_the_repair() {
    // The broker copies the small read, and checks the large one before it sends it from the file.
    for values in [["paid", "shipped", "billed"].map(String::from), ["paid", "shipped", "billed"].map(bulky)]
    {
        stage().tell(|story| {
            story.commit(&values.each_ref().map(String::as_str));
            restart_as_leader(story, A);
            spoil(story, A);
            let (read, refusals) = read_everything(story, A);
            assert!(read == values && refusals > 0);
        });
    }
}

#[test]
fn a_sector_that_cannot_be_read_is_repaired_and_its_directory_stays_in_service() {
    stage().tell(|story| {
        let values = ["paid", "shipped", "billed"].map(bulky);
        story.commit(&values.each_ref().map(String::as_str));
        restart_as_leader(story, A);
        let segment = story.files(story.topic, A, ".log").remove(0);
        story.rotting_disk(A).spoil_sector(&segment, 100_000);
        assert!(read_everything(story, A).0 == values);
        story.commit(&["closed"]);
        assert!(trace::times_logged(A, "writing a segment anew") > 0);
        assert_eq!((story.partition().leader, problem(story, A)), (Some(A), None));
    });
}

#[test]
fn appends_go_to_a_new_segment_if_the_last_sector_cannot_be_read() {
    stage().tell(|story| {
        story.commit(&["paid"]);
        let segment = story.files(story.topic, A, ".log").remove(0);
        story.rotting_disk(A).spoil_sector(&segment, 0);
        assert_eq!(story.attempt(A, record("refused")), Some(Err(ErrorCode::KAFKA_STORAGE_ERROR)));
        story.commit(&["shipped"]);
        assert_eq!(read_everything(story, A).0, ["paid", "shipped"]);
        assert_eq!((story.partition().leader, problem(story, A)), (Some(A), None));
    });
}

#[test]
fn damage_without_a_good_copy_is_reported_and_nothing_is_deleted() {
    // Otherwise the redo file, or a replica's memory, would have a good copy.
    stage().caching().tell(|story| {
        story.commit(&["paid", &bulky("shipped"), "billed"]);
        [A, B, C].into_iter().for_each(|node| spoil(story, node));
        let spoiled = story.stored(story.topic, A);
        [A, B, C].into_iter().for_each(|node| story.await_log_line(node, "the log is damaged at offset 1"));
        story.stop(B);
        story.kill(C);
        story.recover();
        story.run_for(3 * SESSION);

        for node in [A, B, C] {
            assert!(problem(story, node).unwrap().contains("offsets 1 to 1 are damaged"));
            assert_eq!(story.stored(story.topic, node), spoiled);
        }
        let (at_damage, after_damage) = (story.consumer_at(1), story.consumer_at(2));
        assert_eq!(story.fetch(A, &at_damage, None).error_code, ErrorCode::KAFKA_STORAGE_ERROR);
        assert!(!story.fetch(A, &after_damage, None).records.is_empty());

        // One copy comes back from a backup, and the others take it from there.
        spoil(story, C);
        story.await_log_line(A, "repaired the log at offset 1");
    });
}

#[test]
fn one_failed_sync_takes_the_directory_out_of_service() {
    fail_the_sync_of(&bulky("shipped"));
}

#[test]
fn a_failed_sync_of_the_redo_file_does_so_too() {
    fail_the_sync_of("shipped");
}

fn fail_the_sync_of(value: &str) {
    stage().setting("flush.messages", 1).node_setting("log.dirs", "/first,/second").tell(|story| {
        story.commit(&["ordered", "paid"]);
        story.bad_disk(A).fail_calls(&[Call::Sync], 1.0);
        let write = story.send(A, record(value));
        story.run_until("a sync has failed", |it| it.disk(A).counts().failed_syncs > 0);
        story.disk(A).heal();

        assert_eq!(story.outcome(write), Some(Err(ErrorCode::NOT_LEADER_OR_FOLLOWER)));
        story.await_leader(B);
        story.commit(&["billed"]);
        assert_eq!(story.partition().isr, [B, C]);
        assert!(problem(story, A).unwrap().contains("has failed"));

        story.stop(A);
        assert!(!story.disk(A).files().iter().any(|(path, _)| path.ends_with("clean-shutdown")));
    });
}

#[test]
fn a_restart_after_a_failed_sync_does_not_trust_the_page_cache() {
    stage().replicas(&[A]).setting("flush.messages", 1).tell(|story| {
        story.commit(&["paid"]);
        story.bad_disk(A).fail_calls(&[Call::Sync], 1.0);
        assert!(!matches!(story.attempt(A, record(&bulky("never written"))), Some(Ok(_))));
        story.run_until("the node has given up", |it| !it.is_running(A));
        story.disk(A).heal();

        story.bring_back(A);
        story.commit(&["shipped"]);
        story.cut_power(A);
        story.bring_back(A);
        assert_eq!(story.log(A), ["paid", "shipped"]);
    });
}

#[test]
fn an_empty_replica_is_filled_once_damage_without_a_good_copy_is_deleted() {
    stage().setting("index.interval.bytes", 0).tell(|story| {
        let billed = bulky("billed");
        story.commit(&["paid", "shipped", &billed]);
        [A, B].into_iter().for_each(|node| spoil(story, node));
        story.wipe(C);
        story.bring_back(C);
        story.run_for(3 * SESSION);
        assert_eq!((story.log(C), story.partition().isr), (vec!["paid".into()], vec![A, B]));

        let deletion = story.client.delete_records(story.topic, A, 2, 60_000);
        assert_eq!(story.perform("the records are deleted", deletion), Some(Ok(Offset(2))));
        story.await_isr(&[A, B, C]);
        assert!(story.log(C) == [billed]);
    });
}

#[test]
fn a_full_follower_leaves_the_isr_at_once_and_returns_when_there_is_room() {
    stage().tell(|story| {
        story.fill_disk(B);
        story.await_log_line(B, "is full");
        story.commit(&["paid"]);
        assert_eq!(story.partition().isr, [A, C]);
        story.await_sync_confirmed();
        story.expect_calm(2 * LAG);
        story.mend_disk(B);
        story.await_isr(&[A, B, C]);
    });
}

#[test]
fn a_full_leader_hands_over_unless_the_minimum_needs_it() {
    stage().tell(|story| {
        let since = story.now();
        story.fill_disk(A);
        story.await_isr(&[B, C]);
        story.commit(&["paid"]);
        assert!(story.now() < since + A_WHILE);

        story.fill_disk(B);
        story.await_log_line(B, "is full");
        assert_eq!(story.attempt(B, record("refused")), Some(Err(ErrorCode::KAFKA_STORAGE_ERROR)));
        story.expect_calm(2 * LAG);
    });
}

#[test]
fn a_leader_takes_writes_while_it_moves_to_another_directory() {
    stage().node_setting("log.dirs", "/first,/second").tell(|story| {
        let mut written = Vec::new();
        for path in ["/second", "/first"] {
            written.extend([bulky(path), format!("before {path}"), format!("during {path}")]);
            let [large, before, during] = written.last_chunk().unwrap();
            story.commit(&[large, before]);
            story.disk(A).slow_down(std::time::Duration::from_millis(2));
            let relocation = story.client.relocate(story.topic, A, path);
            assert_eq!(story.perform("the move is ordered", relocation), Some(ErrorCode::NONE));
            story.commit(&[during]);
            story.await_log_line(A, &format!("moved it to {path}"));
            story.mend_disk(A);
            assert!(story.files(story.topic, A, "").iter().all(|file| file.starts_with(path)));
        }
        assert!(read_everything(story, A).0 == written);
        story.cut_power(A);
        story.recover();
        assert_eq!(trace::times_logged(A, "truncated"), 0);
    });
}

#[test]
fn power_can_fail_at_any_step_of_truncating_rolling_and_checkpointing() {
    let stage = stage().node_setting("replica.high.watermark.checkpoint.interval.ms", 100);
    stage.setting("internal.segment.bytes", 1).tell(|story| {
        let mut expected = Vec::new();
        for calls in 0..200 {
            let (old, topic) = (story.await_any_leader(), story.topic);
            story.strand(&format!("stranded {calls}"));
            story.kill(old);
            story.await_state("another leads", |it| it.leader != Some(old));
            expected.push(format!("payment {calls}"));
            story.commit(&[&expected[calls]]);

            let leader = story.await_any_leader();
            let starved = story.starve(&[old], leader);
            story.bring_back(old);
            story.disk(old).crash_after(calls as u64, Crash::PowerCut);
            story.mend(&starved);
            let is_synced = |it: &Cluster| {
                let view = it.view(topic, old);
                view.history == it.view(topic, leader).history && view.synced == view.history.end()
            };
            story.run_until("it has died or caught up", |it| !it.is_running(old) || is_synced(it));
            let has_survived = story.is_running(old);
            story.recover();
            assert_eq!(story.log(old), expected);
            if has_survived {
                return assert!(calls > 15, "only {calls} steps were tried");
            }
        }
        panic!("catching up never ended");
    });
}

#[test]
fn a_leader_whose_disk_hangs_lets_go_of_its_partition_and_its_clients() {
    stage().tell(|story| {
        story.commit(&["paid"]);
        let since = story.now();
        story.disk(A).hang();
        let stuck = story.send(A, record("refunded"));

        story.await_leader(B);
        // The write would wait for a minute, so only a closed connection ends it this soon.
        assert_eq!(story.outcome(stuck), None);
        assert!(story.now() < since + 5 * SESSION + A_WHILE);
        assert_eq!(story.partition().isr, [B, C]);
        story.commit(&["shipped"]);
    });
}

#[test]
fn a_leader_that_is_asked_to_stop_while_its_disk_hangs_lets_go_all_the_same() {
    stage().tell(|story| {
        story.commit(&["paid"]);
        story.disk(A).hang();
        story.send(A, record("refunded"));
        story.run_for(A_WHILE);
        story.ask_to_stop(A);
        story.await_leader(B);
        story.commit(&["shipped"]);
    });
}

#[test]
fn old_damage_does_not_cost_a_replica_the_commits_that_only_it_has() {
    let stage = stage().replicas(&[A, B]).node_setting("replica.high.watermark.checkpoint.interval.ms", 100);
    stage.setting("min.insync.replicas", 1).tell(|story| {
        story.commit(&["paid", "shipped", "billed"]);
        story.stop(B);
        story.commit(&["refunded"]);
        story.run_for(A_WHILE);
        spoil(story, A);
        story.await_log_line(A, "the log is damaged at offset 1");
        story.kill(A);
        story.bring_back(B);
        story.bring_back(A);

        story.await_leader(A);
        story.recover();
        assert_eq!(story.log(B), ["paid", "shipped", "billed", "refunded"]);
    });
}

#[test]
fn damage_without_a_good_copy_does_not_keep_later_damage_from_being_repaired() {
    stage().setting("index.interval.bytes", 0).tell(|story| {
        // After a bulky record, no replica has a good copy in memory.
        story.commit(&["paid", "shipped", "billed", &bulky("refunded")]);
        [A, B, C].into_iter().for_each(|node| spoil(story, node));
        let (stored, segment) = (story.stored(story.topic, A), story.files(story.topic, A, ".log").remove(0));
        story.rotting_disk(A).flip_bit(&segment, stored.len() as u64 - 2, 0);
        story.await_log_line(A, "repaired the log at offset 3");
        assert_eq!(story.stored(story.topic, A), stored);
        [A, B, C].into_iter().for_each(|node| spoil(story, node));
    });
}

#[test]
fn a_follower_does_not_copy_an_epoch_that_has_turned_into_its_neighbour() {
    stage().setting("min.insync.replicas", 1).tell(|story| {
        story.kill(C);
        story.await_isr(&[A, B]);
        story.commit(&["paid", "shipped"]);
        story.stop(A);
        story.commit(&["billed"]);
        story.bring_back(A);
        story.await_isr(&[A, B]);
        let (sound, segment) = (story.stored(story.topic, B), story.files(story.topic, B, ".log").remove(0));
        let headers = Vec::from_iter(batches(&sound).map(|it| it.unwrap().header));
        let difference = headers[1].leader_epoch.0 ^ headers[2].leader_epoch.0;
        for bit in (0..8).filter(|bit| difference >> bit & 1 == 1) {
            story.rotting_disk(B).flip_bit(&segment, headers[0].size as u64 + 15, bit);
        }
        story.recover();
        assert_eq!(story.stored(story.topic, C), sound);
    });
}

#[test]
fn a_full_disk_refuses_writes_and_goes_on_serving_until_there_is_room() {
    stage().replicas(&[A]).tell(|story| {
        let large = "x".repeat(100_000);
        story.commit(&[&large]);
        story.disk(A).leave_room(5000);
        story.await_log_line(A, "is full");
        assert_eq!(story.attempt(A, record("refused")), Some(Err(ErrorCode::KAFKA_STORAGE_ERROR)));
        assert!(problem(story, A).unwrap().contains("nearly full"));

        story.stop(A);
        story.bring_back(A);
        story.await_leader(A);
        let consumer = story.consumer_at(0);
        assert!(story.fetch(A, &consumer, None).records.len() > large.len());

        story.disk(A).leave_room(50_000);
        story.run_for(A_WHILE);
        story.commit(&["paid"]);
        assert_eq!(story.log(A), [&large, "paid"]);
    });
}

#[test]
fn a_follower_leaves_the_isr_before_it_cuts_through_damage() {
    stage().node_setting("replica.lag.time.max.ms", 60_000).tell(|story| {
        story.commit(&["paid", "shipped"]);
        story.starve(&[B], A);
        story.append("refunded");
        story.await_end(C, 3);

        // With the second batch's header spoilt, C cannot tell where the third begins.
        story.hold(Requests(ReadCopyRequest::KEY), &[C], &[A, B]);
        let second = batches(&story.stored(story.topic, C)).next().unwrap().unwrap().bytes.len();
        let segment = story.files(story.topic, C, ".log").remove(0);
        story.rotting_disk(C).flip_bit(&segment, second as u64, 0);
        story.await_log_line(C, "offsets 1 to 2 are damaged");

        story.kill(A);
        story.await_leader(B);
        story.await_end(C, 1);
        assert_eq!(story.partition().isr, [B]);
        story.await_isr(&[B, C]);
        assert_eq!(story.log(C), ["paid", "shipped"]);
    });
}

fn fail_each_disk_call_of_a_start(end: fn(&mut Story)) {
    stage().replicas(&[A]).controllers(&[A]).setting("flush.messages", 1).tell(|story| {
        let mut written = Vec::new();
        for spared in 0.. {
            written.push(format!("before call {spared}"));
            story.commit(&[written.last().unwrap()]);
            end(story);
            let first = story.disk(A).counts().calls;
            story.bad_disk(A).fail_after(spared);
            story.start(A);
            story.run_at_most(3 * SESSION, |it| !it.is_running(A) || it.is_ready(A));
            let has_failed = story.disk(A).counts().calls > first + spared;
            story.recover();
            assert_eq!(story.log(A), written);
            if !has_failed {
                assert!(spared > 20);
                break;
            }
        }
    });
}

#[test]
fn no_error_in_any_disk_call_of_a_start_after_a_crash_costs_a_record() {
    fail_each_disk_call_of_a_start(|story| story.kill(A));
}

#[test]
fn no_error_in_any_disk_call_of_a_start_after_a_clean_stop_costs_a_record() {
    fail_each_disk_call_of_a_start(|story| story.stop(A));
}
