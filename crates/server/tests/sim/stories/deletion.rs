//! Topics that are deleted by mistake, and restored.

use cluster::metadata::{OFFSETS_TOPIC, TRANSACTIONS_TOPIC};
use wire::{ErrorCode, Offset};

use super::*;
use crate::clients::transactor::Protocol::{self, TransactionV1, TransactionV2};
use crate::clients::transactor::Transactor;

impl Story {
    fn delete_topic(&mut self, topic: Topic) {
        let deletion = self.client.delete_topic(topic);
        self.perform("the topic is deleted", deletion);
        self.run_for(A_WHILE);
    }

    fn restore_as(&mut self, topic: Topic, name: &'static str) -> Topic {
        let restore = self.client.restore_topic(topic, name);
        assert_eq!(self.perform("the topic is restored", restore), ErrorCode::NONE);
        self.converge();
        Topic { name, ..topic }
    }

    fn transactor(&mut self, protocol: Protocol) -> Transactor {
        let coordinators =
            [TRANSACTIONS_TOPIC, OFFSETS_TOPIC].map(|name| self.create_topic(name, &[B, C, A], &[]));
        self.converge();
        let producer = Transactor::new(&self.client, protocol, coordinators.into());
        self.perform("the id is claimed", producer.clone().claim()).unwrap();
        producer
    }

    /// Also demands that no transaction is open.
    fn committed_values(&mut self, topic: Topic) -> Vec<String> {
        self.run_for(A_WHILE);
        let read = self.client.clone().read_all_committed(topic, self.state(topic).leader.unwrap());
        let reading = self.perform("the topic is read", read).unwrap();
        assert_eq!(reading.last_stable, reading.high_watermark, "a transaction hangs");
        reading.records.into_values().collect()
    }

    fn offset_in(&mut self, topic: Topic, group: &Transactor) -> i64 {
        self.perform("the offset is read", group.clone().stable_offset(topic)).unwrap().0.0
    }

    fn commit_in(&mut self, topic: Topic, group: &Transactor, offset: i64) {
        self.perform("the offset is committed", group.clone().set_offset(topic, Offset(offset))).unwrap();
    }
}

#[test]
fn a_transaction_that_ends_while_its_topic_is_deleted_or_renamed_has_ended_there() {
    for (protocol, ends_after_restore) in [(TransactionV1, false), (TransactionV2, true)] {
        stage().tell(move |story| {
            let (old, producer) =
                (story.create_topic("entries", &[A, B, C], &[]), story.transactor(protocol));
            story.perform("it is written", producer.clone().write(old, "paid".into())).unwrap();
            story
                .perform("it is sent", producer.clone().commit_offset(old, Offset(7), String::new()))
                .unwrap();
            story.delete_topic(old);
            let new = story.create_topic(old.name, &[C, B, A], &[]);
            story.converge();
            story.commit_in(new, &producer, 3);
            let restored = ends_after_restore.then(|| story.restore_as(old, "entries-old"));
            story.perform("it is committed", producer.clone().end(true)).unwrap();
            story.run_for(A_WHILE);
            let restored = restored.unwrap_or_else(|| story.restore_as(old, "entries-old"));

            assert_eq!(story.committed_values(restored), ["paid"]);
            assert_eq!([restored, new].map(|topic| story.offset_in(topic, &producer)), [7, 3]);
        });
    }
}

#[test]
fn a_deleted_topic_that_is_offline_holds_up_no_later_transaction() {
    stage().tell(|story| {
        let producer = story.transactor(TransactionV2);
        let old = story.create_topic("entries", &[A], &[]);
        story.delete_topic(old);
        story.stop(A);
        let new = story.create_topic("entries", &[B, C], &[]);
        story.perform("it is written", producer.clone().write(new, "paid".into())).unwrap();
        story.perform("it is committed", producer.clone().end(true)).unwrap();
        story.perform("the next has begun", producer.clone().write(new, "next".into())).unwrap();
        story.perform("it is committed", producer.clone().end(true)).unwrap();
        assert_eq!(story.committed_values(new), ["paid", "next"]);
    });
}

#[test]
fn a_group_keeps_its_offsets_in_a_deleted_topic_and_in_its_successor_apart() {
    stage().node_setting("offsets.retention.check.interval.ms", 200).tell(|story| {
        let (old, group) = (story.topic, story.transactor(TransactionV2));
        story.commit_in(old, &group, 5);
        story.delete_topic(old);
        let new = story.create_topic(old.name, &[A, B, C], &[]);
        story.converge();
        assert_eq!(story.offset_in(new, &group), 0);
        story.commit_in(new, &group, 1);
        story.stop(B);
        story.recover();

        let renamed = story.restore_as(old, "orders-old");
        assert_eq!([renamed, new].map(|topic| story.offset_in(topic, &group)), [5, 1]);
        story.commit_in(renamed, &group, 6);
        story.delete_topic(renamed);
        story.delete_topic(new);
        story.restore_as(old, old.name);
        let other = story.restore_as(new, "orders-new");
        assert_eq!([old, other].map(|topic| story.offset_in(topic, &group)), [6, 1]);
    });
}

#[test]
fn a_full_disk_purges_the_deleted_topics_on_it_and_no_others() {
    stage().tell(|story| {
        let untouched = story.topic;
        let [here, elsewhere] =
            [("entries", &[A, B, C][..]), ("refunds", &[B, C])].map(|(name, replicas)| {
                story.topic = story.create_topic(name, replicas, &[]);
                story.commit(&["old"]);
                story.topic
            });
        story.topic = untouched;
        story.delete_topic(elsewhere);
        story.delete_topic(here);
        story.fill_disk(A);
        story.run_until("the logs are gone", |it| {
            [A, B, C].iter().all(|&id| it.files(here, id, "").is_empty())
        });
        story.run_for(A_WHILE);
        assert!(story.image().deleted.contains(elsewhere.id.topic));
        let restore = story.client.restore_topic(here, here.name);
        assert_eq!(story.perform("it is refused", restore), ErrorCode::UNKNOWN_TOPIC_ID);
    });
}
