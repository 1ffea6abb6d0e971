//! Finding where two logs part, and cutting there and nowhere else.

use cluster::metadata::Election;
use wire::ErrorCode;

use super::*;

#[test]
fn a_restarted_follower_keeps_what_lies_above_its_stale_watermark() {
    stage().replicas(&[A, B]).setting("min.insync.replicas", 2).tell(|story| {
        story.commit_unbeknown_to(&[B], "paid");
        story.stop(B);
        story.bring_back(B);
        assert_eq!(story.watermark(B), 0);

        story.kill(A);
        story.await_leader(B);
        assert_eq!(story.log(B), ["paid"]);
    });
}

#[test]
fn a_new_epoch_exposes_different_records_at_the_same_offset() {
    stage().caching().replicas(&[A, B]).tell(|story| {
        story.commit(&["paid", "shipped"]);
        story.await_watermark(B, 2);
        story.isolate(B);
        story.await_isr(&[A]);
        story.await_sync_confirmed();

        story.cut_power_keeping(A, 1);
        story.bring_back(A);
        story.commit(&["refunded", "closed"]);

        story.recover();
        assert_eq!(story.log(B), ["paid", "refunded", "closed"]);
        assert_eq!(trace::times_logged(B, "committed offsets 1 to 1 are LOST"), 1);
    });
}

#[test]
fn logs_that_forked_in_several_epochs_are_cut_until_they_agree() {
    stage().replicas(&[A, B]).setting("unclean.leader.election.enable", true).tell(|story| {
        story.separate(&[A], &[B]);
        for (value, leader, next) in [("first of A", A, B), ("first of B", B, A), ("second of A", A, B)] {
            story.append(value);
            story.kill(leader);
            story.bring_back(next);
            story.await_leader(next);
        }
        story.append("second of B");

        story.recover();
        assert_eq!(story.log(A), ["first of B", "second of B"]);
        assert_eq!(trace::times_logged(A, "truncated"), 2);
    });
}

#[test]
fn elections_without_writes_cost_no_further_truncation() {
    stage().tell(|story| {
        story.commit(&["paid"]);
        story.strand("refunded");
        story.kill(A);
        for leader in [B, C, B, C] {
            story.await_leader(leader);
            story.stop(leader);
            story.bring_back(leader);
            story.await_isr(&[B, C]);
        }

        story.recover();
        assert_eq!(story.log(A), ["paid"]);
        assert_eq!(trace::times_logged(A, "truncated"), 1);
    });
}

#[test]
fn a_fetch_from_beyond_a_fork_counts_for_nothing() {
    stage().tell(|story| {
        story.commit(&["paid"]);
        story.strand("refunded");
        story.append("closed");
        story.kill(A);
        story.await_leader(B);
        story.commit(&["shipped", "billed"]);

        // A's log is as long as B's, and A never hears where they part.
        story.starve(&[A], B);
        story.bring_back(A);
        story.expect_calm(SESSION);
        assert_eq!(story.partition().isr, [B, C]);
        assert_eq!(story.log(A), ["paid", "refunded", "closed"]);
    });
}

#[test]
fn a_member_of_the_isr_commits_nothing_by_fetching_from_beyond_a_fork() {
    stage().tell(|story| {
        story.commit(&["paid"]);
        story.await_watermark(B, 1);
        story.starve(&[B], A);
        story.append("refunded");
        story.append("closed");
        story.await_end(C, 3);
        let fetches = story.hold(Requests(ReplicaFetchRequest::KEY), &[C], &[B]);
        let answers = story.starve(&[C], B);
        story.cut_power(A);
        story.await_leader(B);
        let writes = ["shipped", "billed"].map(|value| story.send(B, record(value)));
        story.await_end(B, 3);

        // C's log is as long as B's now, and it is all that the writes wait for.
        story.mend(&fetches);
        story.run_for(A_WHILE);
        assert_eq!((story.partition().isr, story.watermark(B)), (vec![B, C], 1));
        assert!(!writes.iter().any(Pending::is_done));

        story.mend(&answers);
        writes.into_iter().for_each(|write| assert!(matches!(story.outcome(write), Some(Ok(_)))));
        assert_eq!(story.log(C), story.log(B));
    });
}

#[test]
fn a_follower_refuses_bytes_that_were_rewritten_while_they_were_sent() {
    stage().tell(|story| {
        // What a leader's file can turn into under `sendfile`: half another batch, or one of a later epoch.
        let rewrites: [fn(&mut [u8]); 2] = [|batch| batch[batch.len() - 4] ^= 1, |batch| batch[15] += 1];
        for (round, rewrite) in rewrites.into_iter().enumerate() {
            story.converge();
            story.run_for(50);
            let (answers, before) = (story.starve(&[C], A), story.stored(story.topic, A).len());
            story.append(&format!("payment {round}"));
            let batch = story.stored(story.topic, A).split_off(before);
            assert!(story.net.tamper(A, C, |stream| {
                let found = stream.windows(batch.len()).position(|it| it == batch);
                found.map(|at| rewrite(&mut stream[at..at + batch.len()])).is_some()
            }));

            story.mend(&answers);
            story.await_end(C, round as i64 + 1);
            assert_eq!(trace::times_logged(C, "the leader sent bad records"), round + 1);
            assert_eq!(story.stored(story.topic, C), story.stored(story.topic, A));
        }
    });
}

#[test]
fn a_follower_takes_no_watermark_from_the_answer_that_tells_it_to_truncate() {
    stage().tell(|story| {
        story.commit(&["paid"]);
        story.strand("refunded");
        story.isolate(A);
        story.await_leader(B);
        story.commit(&["shipped", "billed"]);

        story.net.mend(|_| true);
        story.await_end(A, 1);
        story.starve(&[A], B);
        assert_eq!(story.watermark(A), 1);
        let consumer = story.consumer_at(1);
        assert_eq!(story.fetch(A, &consumer, None).error_code, ErrorCode::NOT_LEADER_OR_FOLLOWER);
    });
}

#[test]
fn a_fetch_answer_that_arrives_after_an_election_is_ignored() {
    stage().tell(|story| {
        let answers_under_way = story.strand("refunded");
        story.kill(A);
        story.await_leader(B);
        assert_eq!(story.partition().election, Election::InSync);

        story.mend(&answers_under_way);
        story.run_for(A_WHILE);
        story.commit(&["shipped"]);
        assert_eq!([story.log(B), story.log(C)], [["shipped"], ["shipped"]]);
    });
}
