//! Compaction on replicas that are slow, away, new or damaged.
//!
//! A record is written `key:value`, and a tombstone `key:-`.

use super::*;

/// Each batch has a segment of its own, and tombstones go as soon as they may.
fn compacted() -> Stage {
    stage()
        .node_setting("log.cleaner.backoff.ms", 100)
        .setting("cleanup.policy", "compact")
        .setting("internal.segment.bytes", 1)
        .setting("min.cleanable.dirty.ratio", 0)
        .setting("delete.retention.ms", 0)
}

impl Story {
    fn await_first_records(&mut self, node: NodeId) {
        let topic = self.topic;
        self.run_until("the copy has begun", |it| it.view(topic, node).history.end() > Offset(0));
    }

    fn values(&mut self, node: NodeId) -> Vec<String> {
        let topic = self.topic;
        self.held(topic, node).expect("the log can be read").into_values().collect()
    }

    #[track_caller]
    fn await_values(&mut self, node: NodeId, values: &[&str]) {
        let topic = self.topic;
        self.run_until(&format!("node {node} stores {values:?}"), |it| {
            let stored = it.stored(topic, node);
            let intact = batches(&stored).map_while(Result::ok).filter(|it| it.has_valid_crc());
            intact.flat_map(|it| records(&it)).map(|(_, value)| value).eq(values.iter().copied())
        });
    }

    fn hand_to(&mut self, node: NodeId) {
        for other in [A, B, C].into_iter().filter(|&it| it != node) {
            self.stop(other);
        }
        self.await_leader(node);
    }
}

#[test]
fn an_uncommitted_value_does_not_displace_a_committed_one() {
    compacted().tell(|story| {
        story.commit(&["price:1", "price:2"]);
        story.starve(&[B, C], A);
        story.append("price:3");
        story.append("other:1");
        story.await_values(A, &["price:2", "price:3", "other:1"]);
        story.run_for(A_WHILE);
        assert_eq!(story.values(A), ["price:2", "price:3", "other:1"]);

        story.kill(A);
        story.await_leader(B);
        story.recover();
        assert_eq!(story.values(A), ["price:2"]);
    });
}

#[test]
fn a_replica_that_was_away_does_not_bring_a_deleted_key_back() {
    compacted().tell(|story| {
        story.commit(&["erased:secret", "kept:1"]);
        story.stop(C);
        story.commit(&["erased:-", "other:1"]);
        [A, B].into_iter().for_each(|node| story.await_values(node, &["kept:1", "erased:-", "other:1"]));
        // A new leader has never heard from it, and must wait all the same.
        story.stop(A);
        story.bring_back(A);
        story.run_for(5 * A_WHILE);
        assert_eq!([story.values(A), story.values(B)], [["kept:1", "erased:-", "other:1"]; 2]);

        story.recover();
        [A, B, C].into_iter().for_each(|node| story.await_values(node, &["kept:1", "other:1"]));
        assert_eq!(trace::times_logged(C, "starting over"), 0);
        story.hand_to(C);
        assert_eq!(story.values(C), ["kept:1", "other:1"]);
    });
}

#[test]
fn a_replica_that_must_discard_its_log_does_not_join_the_isr_with_it() {
    compacted().tell(|story| {
        story.commit(&["erased:secret", "erased:-", "other:1"]);
        [A, B, C].into_iter().for_each(|node| story.await_values(node, &["other:1"]));
        story.kill(C);
        story.await_isr(&[A, B]);
        // With its checkpoint it loses all knowledge of how far it had compacted.
        let checkpoint = story.files(story.topic, C, "checkpoint").remove(0);
        story.rotting_disk(C).flip_bit(&checkpoint, 10, 0);
        let starved = story.starve(&[C], A);
        story.bring_back(C);
        story.expect_calm(A_WHILE);

        story.mend(&starved);
        story.await_log_line(C, "discarding the log");
        story.await_isr(&[A, B, C]);
    });
}

#[test]
fn a_leader_elected_halfway_through_its_copy_can_be_copied() {
    let stage = compacted().replicas(&[A, B]).setting("unclean.leader.election.enable", true);
    stage.node_setting("replica.fetch.max.bytes", 1).tell(|story| {
        // More than the open fetches bring at once.
        let early = Vec::from_iter((0..20).map(|key| format!("early-{key}:1")));
        let early = Vec::from_iter(early.iter().map(String::as_str));
        story.commit(&[&early[..], &["erased:secret", "erased:-", "other:1"]].concat());
        story.await_values(A, &[&early[..], &["other:1"]].concat());
        story.wipe(B);
        story.start(B);
        story.await_first_records(B);
        story.wipe(A);
        story.await_leader(B);
        assert!(story.values(B).len() < early.len(), "the copy was complete");

        story.recover();
        story.run_for(A_WHILE);
        assert_eq!((story.values(A), trace::times_logged(A, "discarding the log")), (story.values(B), 0));
    });
}

#[test]
fn an_empty_replica_copies_a_log_whose_tombstones_are_gone_in_one_go() {
    compacted().node_setting("replica.fetch.max.bytes", 1).tell(|story| {
        story.commit(&["erased:secret", "kept:1", "erased:-", "kept:2", "other:1"]);
        story.await_values(A, &["kept:2", "other:1"]);
        story.wipe(C);
        story.recover();
        assert_eq!(story.values(C), ["kept:2", "other:1"]);
        assert_eq!(trace::times_logged(C, "starting over"), 0);
    });
}

#[test]
fn a_replica_that_returns_with_an_old_log_discards_it() {
    compacted().tell(|story| {
        story.commit(&["erased:secret", "kept:1"]);
        story.stop(C);
        let disk = story.disk(C).mount();
        let read =
            |path: std::path::PathBuf| (disk.read(&path).now_or_never().unwrap().unwrap().unwrap(), path);
        let backup: Vec<_> = story.files(story.topic, C, "").into_iter().map(read).collect();
        story.bring_back(C);
        story.commit(&["erased:-", "other:1"]);
        [A, B, C].into_iter().for_each(|node| story.await_values(node, &["kept:1", "other:1"]));

        story.kill(C);
        story.checker.lock().has_flipped_bit(C);
        let (disk, files) = (story.disk(C).mount(), story.files(story.topic, C, ""));
        files.iter().for_each(|path| disk.remove_file(path).now_or_never().unwrap().unwrap());
        backup
            .iter()
            .for_each(|(bytes, path)| disk.write_atomically(path, bytes).now_or_never().unwrap().unwrap());
        story.recover();
        assert_eq!(trace::times_logged(C, "discarding the log"), 1);
        story.hand_to(C);
        assert_eq!(story.values(C), ["kept:1", "other:1"]);
    });
}

#[test]
fn after_an_unclean_election_a_replica_gets_back_what_lost_records_had_replaced() {
    compacted().setting("unclean.leader.election.enable", true).tell(|story| {
        story.commit(&["price:1", "kept:1"]);
        story.stop(C);
        story.commit(&["price:2", "other:1"]);
        story.await_values(A, &["kept:1", "price:2", "other:1"]);
        [A, B].into_iter().for_each(|node| story.kill(node));
        story.bring_back(C);
        story.await_leader(C);
        story.append("later:1");
        story.recover();
        assert_eq!(story.values(A), ["price:1", "kept:1", "later:1"]);
    });
}

#[test]
fn damage_is_repaired_from_a_replica_that_holds_other_bytes() {
    compacted().setting("delete.retention.ms", 3_600_000).tell(|story| {
        story.commit(&["price:1", "price:2", "erased:-", "other:1"]);
        story.await_values(A, &["price:2", "erased:-", "other:1"]);
        for segment in story.files(story.topic, A, ".log") {
            story.rotting_disk(A).flip_bit(&segment, 65, 0);
        }
        story.run_until("every segment is repaired", |_| trace::times_logged(A, "repaired the log") >= 3);
        assert_eq!(story.values(A), ["price:2", "erased:-", "other:1"]);
    });
}

#[test]
fn the_longest_lag_closes_the_last_segment_of_an_idle_log() {
    let stage = stage().node_setting("log.cleaner.backoff.ms", 100).setting("cleanup.policy", "compact");
    stage.setting("max.compaction.lag.ms", 2000).setting("message.timestamp.type", "LogAppendTime").tell(
        |story| {
            story.commit(&["price:1", "price:2"]);
            story.run_for(A_WHILE);
            assert_eq!(story.values(A), ["price:1", "price:2"]);
            [A, B, C].into_iter().for_each(|node| story.await_values(node, &["price:2"]));
        },
    );
}

#[test]
fn a_replica_that_is_moved_out_and_back_while_away_does_not_bring_a_deleted_key_back() {
    compacted().tell(|story| {
        story.commit(&["erased:secret", "kept:1"]);
        story.stop(C);
        story.commit(&["erased:-", "other:1"]);
        story.reassign(&[A, B]);
        story.await_replicas(&[A, B]);
        [A, B].into_iter().for_each(|node| story.await_values(node, &["kept:1", "other:1"]));

        story.reassign(&[A, B, C]);
        story.bring_back(C);
        story.await_replicas(&[A, B, C]);
        assert_eq!(trace::times_logged(C, "discarding the log"), 1);
        story.hand_to(C);
        assert_eq!(story.values(C), ["kept:1", "other:1"]);
    });
}

#[test]
fn a_replica_that_is_being_moved_in_holds_tombstones_back() {
    compacted().replicas(&[A, B]).node_setting("replica.fetch.max.bytes", 1).tell(|story| {
        // More than the open fetches bring at once.
        let kept = Vec::from_iter((0..20).map(|key| format!("kept-{key}:1")));
        let kept = Vec::from_iter(kept.iter().map(String::as_str));
        story.commit(&[&["erased:secret"], &kept[..]].concat());
        story.reassign(&[A, B, C]);
        story.await_first_records(C);
        let starved = story.starve(&[C], A);
        story.commit(&["erased:-", "other:1"]);
        let with_tombstone = [&kept[..], &["erased:-", "other:1"]].concat();
        story.await_values(A, &with_tombstone);
        story.run_for(A_WHILE);
        assert_eq!(story.values(C)[0], "erased:secret");
        assert_eq!(story.values(A), with_tombstone);

        story.mend(&starved);
        story.await_replicas(&[A, B, C]);
        [A, B, C].into_iter().for_each(|node| story.await_values(node, &[&kept[..], &["other:1"]].concat()));
        assert_eq!(trace::times_logged(C, "starting over"), 0);
    });
}
