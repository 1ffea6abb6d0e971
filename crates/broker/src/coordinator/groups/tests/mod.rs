//! Transcripts of groups, on a machine whose every record is committed at once.

mod classic;
mod consumer;
mod offsets;
mod pending;

use std::sync::Arc;

use cluster::config::Sources;
use cluster::metadata::{Image, Partition, Record, Topic};
use futures_util::FutureExt;
use tokio::sync::oneshot;
use wire::batch::batches;
use wire::consumer_protocol::{self, Subscription};
use wire::kafka::*;
use wire::{Offset, PartitionId, TopicId};

use super::*;
use crate::coordinator::write_batch::Reply;
use crate::coordinator::{Promise, partition_of};

const GROUP: &str = "billing";
const SESSION_MS: i32 = 10_000;
const REBALANCE_MS: i32 = 30_000;

struct Rig {
    config: NodeConfig,
    groups: Groups,
    image: Image,
    now: Instant,
    now_ms: i64,
    can_commit: bool,
    log: Vec<(Bytes, Option<Bytes>)>,
    nonces: u128,
}

struct Waiting<T>(oneshot::Receiver<Reply<T>>);

impl<T> Waiting<T> {
    fn is_waiting(&self) -> bool {
        self.0.is_empty()
    }

    #[track_caller]
    fn outcome(mut self) -> Result<T, ErrorCode> {
        self.0.try_recv().expect("it has been answered").0.map_err(|error| error.code)
    }
}

impl Rig {
    /// With the topic `orders`, of four partitions.
    fn new(settings: &[(&str, &str)]) -> Self {
        let all = [("group.initial.rebalance.delay.ms", "0")].iter().chain(settings);
        let overrides = all.map(|&(name, value)| (name.into(), value.into())).collect();
        let config = NodeConfig::load(&Sources { overrides, ..Sources::default() }).unwrap().0;
        let (groups, image, now) = (Groups::new(&config), Image::default(), wire::platform::now());
        let mut rig =
            Self { config, groups, image, now, now_ms: 1, can_commit: true, log: Vec::new(), nonces: 0 };
        rig.create("orders", 4);
        rig.act(Groups::begin);
        rig
    }

    /// Replaces any topic of that name.
    fn create(&mut self, name: &str, partitions: i32) {
        if let Some(old) = self.image.topics_by_name.get(name) {
            self.image.apply(Record::RemoveTopic(old.id));
        }
        self.image.version += 1;
        let id = TopicId(Uuid(self.image.version.into()));
        self.image.apply(Record::Topic(Arc::new(Topic {
            id,
            name: name.into(),
            partitions,
            ..Topic::default()
        })));
        for index in 0..partitions {
            self.image
                .apply(Record::Partition((PartitionId { topic: id, index }, Arc::<Partition>::default())));
        }
    }

    fn act<T>(&mut self, job: impl FnOnce(&mut Groups, &mut WriteBatch) -> T) -> T {
        let mut batch = WriteBatch::new(
            self.now,
            self.now_ms,
            Arc::new(self.image.clone()),
            self.can_commit,
            Default::default(),
        );
        let outcome = job(&mut self.groups, &mut batch);
        batch.close(Groups::write_blank);
        for bytes in batch.record_batches.iter().map(|it| it.build()) {
            let records = batches(&bytes).next().unwrap().unwrap().records().unwrap();
            let each = records
                .iter()
                .flatten()
                .map(|it| (it.key.unwrap().to_vec().into(), it.value.map(Bytes::copy_from_slice)));
            self.log.extend(each);
        }
        let commit = oneshot::channel().1.shared();
        batch.replies.into_iter().for_each(|reply| reply(commit.clone()));
        outcome
    }

    fn ask<T>(
        &mut self,
        job: impl FnOnce(&mut Groups, &mut WriteBatch) -> Result<T, ApiError>,
    ) -> Result<T, ErrorCode> {
        self.act(job).map_err(|error| error.code)
    }

    fn submit<T>(&mut self, job: impl FnOnce(&mut Groups, &mut WriteBatch, Promise<T>)) -> Waiting<T> {
        let (promise, reply) = Promise::new();
        self.act(|groups, batch| job(groups, batch, promise));
        Waiting(reply)
    }

    /// The machine is woken only when it has asked to be.
    fn pass(&mut self, span_ms: i32) {
        let end = self.now + millis(span_ms);
        while self.now < end {
            let next = self.groups.next_alarm().unwrap().min(end);
            (self.now_ms, self.now) = (self.now_ms + (next - self.now).as_millis() as i64, next);
            if self.groups.next_alarm() == Some(next) {
                self.act(Groups::wake);
            }
        }
    }

    /// Another broker takes over, from a log that has been compacted.
    fn fail_over(&mut self) {
        self.groups = Groups::new(&self.config);
        for (place, (key, value)) in self.log.iter().enumerate() {
            if self.log[place + 1..].iter().all(|(later, _)| later != key) {
                self.groups.replay(key.clone(), value.clone()).unwrap();
            }
        }
        self.act(Groups::begin);
    }

    fn sender(&mut self, version: i16) -> Sender {
        self.nonces += 1;
        Sender {
            client_id: "app".into(),
            client_host: "/::1".into(),
            version,
            nonce: Uuid(self.nonces),
            viewer: Default::default(),
        }
    }

    fn state(&self) -> Option<String> {
        self.groups.list().pop().map(|it| it.group_state)
    }

    fn send_join(&mut self, request: JoinGroupRequest, version: i16) -> Waiting<JoinGroupResponse> {
        let sender = self.sender(version);
        self.submit(|groups, batch, promise| groups.join(batch, &sender, request, promise))
    }

    /// At a version that needs no invitation.
    fn join(&mut self, member: &str) -> Waiting<JoinGroupResponse> {
        self.send_join(join_request(member), 3)
    }

    fn sync(
        &mut self,
        joined: &JoinGroupResponse,
        assignments: &[(&str, Bytes)],
    ) -> Waiting<SyncGroupResponse> {
        let given = |(id, assignment): &(&str, Bytes)| SyncGroupRequestAssignment {
            member_id: (*id).into(),
            assignment: assignment.clone(),
        };
        let request = SyncGroupRequest {
            group_id: GROUP.into(),
            generation_id: joined.generation_id,
            member_id: joined.member_id.clone(),
            assignments: assignments.iter().map(given).collect(),
            ..Default::default()
        };
        self.submit(|groups, batch, promise| groups.sync(batch, request, promise))
    }

    fn heartbeat(&mut self, joined: &JoinGroupResponse) -> Result<(), ErrorCode> {
        let (generation_id, member_id) = (joined.generation_id, joined.member_id.clone());
        let request = GroupHeartbeatRequest {
            group_id: GROUP.into(),
            generation_id,
            member_id,
            group_instance_id: None,
        };
        self.ask(|groups, batch| groups.heartbeat(batch, &request))
    }

    fn leave(&mut self, member: &str) -> ErrorCode {
        let leaving = vec![MemberIdentity { member_id: member.into(), ..Default::default() }];
        self.ask(|groups, batch| groups.leave(batch, GROUP, leaving)).unwrap()[0].error_code
    }

    /// A stable classic group of one.
    fn found(&mut self, assignment: Bytes) -> JoinGroupResponse {
        let first = self.join("").outcome().unwrap();
        self.sync(&first, &[(&first.member_id, assignment)]).outcome().unwrap();
        first
    }

    fn commit(
        &mut self,
        (member, epoch): (&str, i32),
        (topic, index): (&str, i32),
        offset: i64,
    ) -> Result<(), ErrorCode> {
        let partitions = vec![OffsetCommitRequestPartition {
            partition_index: index,
            committed_offset: Offset(offset),
            ..Default::default()
        }];
        let request = OffsetCommitRequest {
            group_id: GROUP.into(),
            generation_id_or_member_epoch: epoch,
            member_id: member.into(),
            topics: vec![OffsetCommitRequestTopic { name: topic.into(), partitions, ..Default::default() }],
            ..Default::default()
        };
        let code = self.ask(|groups, batch| groups.commit(batch, &request, 9))?[0].partitions[0].error_code;
        if code.is_error() { Err(code) } else { Ok(()) }
    }
}

fn join_request(member: &str) -> JoinGroupRequest {
    let metadata =
        consumer_protocol::encode(&Subscription { topics: vec!["orders".into()], ..Default::default() }, 1);
    JoinGroupRequest {
        group_id: GROUP.into(),
        session_timeout_ms: SESSION_MS,
        rebalance_timeout_ms: REBALANCE_MS,
        member_id: member.into(),
        protocol_type: "consumer".into(),
        protocols: vec![JoinGroupRequestProtocol { name: "range".into(), metadata }],
        ..Default::default()
    }
}

#[test]
fn a_group_is_in_the_partition_that_kafka_would_choose() {
    // Java hashes these to 99162322, -862545276 and its least integer.
    let ids = ["hello", "Hello World", "polygenelubricants"];
    assert_eq!(ids.map(|id| partition_of(id, 50)), [22, 26, 0]);
}

#[test]
fn a_record_that_no_coordinator_wrote_changes_nothing() {
    let mut rig = Rig::new(&[]);
    for (key, value) in
        [(&b""[..], &b""[..]), (b"\0\x63", b""), (b"\0\x02\0\x01g", b"\0\x09"), (b"\0\x02\0\x01g", b"\0\x03")]
    {
        assert!(rig.groups.replay(key.into(), Some(value.into())).is_err());
    }
    assert_eq!(rig.state(), None);
}
