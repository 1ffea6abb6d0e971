use super::*;

const NOBODY: (&str, i32) = ("", -1);
const MINUTE_MS: i32 = 60_000;

fn stored(rig: &mut Rig) -> Vec<String> {
    let request = OffsetFetchRequestGroup { group_id: GROUP.into(), ..Default::default() };
    let topics = rig.ask(|groups, batch| groups.fetch(batch, request)).unwrap();
    let each = topics.iter().flat_map(|topic| topic.partitions.iter().map(move |it| (topic, it)));
    each.map(|(topic, it)| format!("{}:{}={}", topic.name, it.partition_index, it.committed_offset)).collect()
}

fn delete_offset(rig: &mut Rig, topic: &str) -> ErrorCode {
    let topics = vec![OffsetDeleteRequestTopic { name: topic.into(), partitions: vec![Default::default()] }];
    let request = OffsetDeleteRequest { group_id: GROUP.into(), topics };
    rig.ask(|groups, batch| groups.delete_offsets(batch, request))
        .map_or_else(|code| code, |it| it[0].partitions[0].error_code)
}

#[test]
fn an_offset_outlives_a_failover_but_not_its_topic() {
    let mut rig = Rig::new(&[]);
    for (index, offset) in [(0, 5), (3, 9), (0, 2)] {
        rig.commit(NOBODY, ("orders", index), offset).unwrap();
    }
    for missing in [("orders", 4), ("refunds", 0)] {
        assert_eq!(rig.commit(NOBODY, missing, 1), Err(ErrorCode::UNKNOWN_TOPIC_OR_PARTITION));
    }
    rig.fail_over();
    assert_eq!(stored(&mut rig), ["orders:0=2", "orders:3=9"]);

    rig.create("orders", 4);
    assert_eq!(stored(&mut rig), [""; 0]);
    rig.pass(10 * MINUTE_MS);
    rig.fail_over();
    assert_eq!(rig.state(), None);
}

#[test]
fn a_commit_is_stored_as_kafka_stores_it() {
    let mut rig = Rig::new(&[]);
    rig.commit(NOBODY, ("orders", 3), 9).unwrap();
    let value = [
        &b"\0\x04"[..],
        &9i64.to_be_bytes(),
        &[0xff; 4],
        b"\x01",
        &1i64.to_be_bytes(),
        b"\x01\0\x10",
        &1u128.to_be_bytes(),
    ];
    assert_eq!(
        rig.log,
        [(b"\0\x01\0\x07billing\0\x06orders\0\0\0\x03"[..].into(), Some(value.concat().into()))]
    );
}

#[test]
fn a_commit_that_could_not_be_replicated_is_refused_and_reads_go_on() {
    let mut rig = Rig::new(&[]);
    rig.commit(NOBODY, ("orders", 0), 1).unwrap();
    rig.can_commit = false;
    assert_eq!(rig.commit(NOBODY, ("orders", 0), 2), Err(ErrorCode::COORDINATOR_NOT_AVAILABLE));
    assert_eq!(stored(&mut rig), ["orders:0=1"]);
}

#[test]
fn offsets_expire_only_once_nobody_has_read_their_topic_for_the_whole_retention() {
    let mut rig =
        Rig::new(&[("offsets.retention.minutes", "2"), ("offsets.retention.check.interval.ms", "1000")]);
    rig.create("refunds", 1);
    let member = rig.found(Bytes::new());
    for topic in ["orders", "refunds"] {
        rig.commit((&member.member_id, 1), (topic, 0), 1).unwrap();
    }
    for _ in 0..36 {
        rig.pass(5000);
        rig.heartbeat(&member).unwrap();
    }
    assert_eq!(stored(&mut rig), ["orders:0=1"]);

    rig.leave(&member.member_id);
    rig.pass(MINUTE_MS);
    rig.fail_over();
    rig.pass(MINUTE_MS - 1000);
    assert_eq!(stored(&mut rig), ["orders:0=1"]);
    rig.pass(1000);
    assert_eq!(rig.state(), None);
}

#[test]
fn nothing_that_members_use_can_be_deleted_or_overwritten_from_outside() {
    let mut rig = Rig::new(&[]);
    rig.create("refunds", 1);
    assert_eq!(delete_offset(&mut rig, "orders"), ErrorCode::GROUP_ID_NOT_FOUND);
    for topic in ["orders", "refunds"] {
        rig.commit(NOBODY, (topic, 0), 1).unwrap();
    }
    let member = rig.found(Bytes::new());
    assert_eq!(rig.commit(NOBODY, ("orders", 0), 0), Err(ErrorCode::UNKNOWN_MEMBER_ID));
    assert_eq!(rig.ask(|groups, batch| groups.delete(batch, GROUP)), Err(ErrorCode::NON_EMPTY_GROUP));
    assert_eq!(delete_offset(&mut rig, "orders"), ErrorCode::GROUP_SUBSCRIBED_TO_TOPIC);
    assert_eq!(delete_offset(&mut rig, "refunds"), ErrorCode::NONE);
    assert_eq!(stored(&mut rig), ["orders:0=1"]);

    rig.leave(&member.member_id);
    assert_eq!(rig.ask(|groups, batch| groups.delete(batch, GROUP)), Ok(()));
    rig.fail_over();
    assert_eq!((rig.state(), stored(&mut rig).len()), (None, 0));
}

#[test]
fn no_offset_expires_in_the_middle_of_a_rebalance() {
    let mut rig =
        Rig::new(&[("offsets.retention.minutes", "1"), ("offsets.retention.check.interval.ms", "1000")]);
    let first = rig.found(Bytes::new());
    rig.commit((&first.member_id, first.generation_id), ("orders", 0), 77).unwrap();
    for _ in 0..14 {
        rig.pass(5000);
        rig.heartbeat(&first).unwrap();
    }
    let invited = rig.send_join(join_request(""), 4).outcome().unwrap();
    assert_eq!(
        (invited.error_code, rig.leave(&first.member_id)),
        (ErrorCode::MEMBER_ID_REQUIRED, ErrorCode::NONE)
    );
    rig.pass(2000);
    assert_eq!(stored(&mut rig), ["orders:0=77"]);
}

#[test]
fn a_large_group_is_deleted_in_batches_of_bounded_size() {
    let (mut rig, id) = (Rig::new(&[]), "g".repeat(MAX_ID_BYTES));
    rig.create("wide", 2000);
    let partitions = (0..2000)
        .map(|partition_index| OffsetCommitRequestPartition { partition_index, ..Default::default() });
    let topics = vec![OffsetCommitRequestTopic {
        name: "wide".into(),
        partitions: partitions.collect(),
        ..Default::default()
    }];
    let mut request = OffsetCommitRequest { group_id: id.clone(), topics, ..Default::default() };
    rig.ask(|groups, batch| groups.commit(batch, &request, 9)).unwrap();
    let largest = rig.ask(|groups, batch| {
        groups.delete(batch, &id).map(|()| batch.record_batches.iter().map(|it| it.size()).max())
    });
    assert!(largest.unwrap().unwrap() < 300_000);

    request.group_id += "g";
    assert_eq!(rig.ask(|groups, batch| groups.commit(batch, &request, 9)), Err(ErrorCode::INVALID_GROUP_ID));
}
