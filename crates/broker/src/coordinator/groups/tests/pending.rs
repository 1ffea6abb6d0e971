use wire::peer::CoordinatorPosition;

use super::*;

fn coordinator_position(offset: i64) -> CoordinatorPosition {
    CoordinatorPosition { offset: Offset(offset), ..CoordinatorPosition::default() }
}

fn propose(
    rig: &mut Rig,
    (member, epoch): (&str, i32),
    (producer, verified_at): (i64, i64),
    offset: i64,
) -> Result<(), ErrorCode> {
    let partitions =
        vec![OffsetCommitRequestPartition { committed_offset: Offset(offset), ..Default::default() }];
    let request = OffsetCommitRequest {
        group_id: GROUP.into(),
        generation_id_or_member_epoch: epoch,
        member_id: member.into(),
        topics: vec![OffsetCommitRequestTopic { name: "orders".into(), partitions, ..Default::default() }],
        ..Default::default()
    };
    rig.ask(|groups, batch| {
        groups.commit_in_transaction(
            batch,
            (ProducerId(producer), coordinator_position(verified_at)),
            &request,
            3,
        )
    })
    .map(drop)
}

fn end(rig: &mut Rig, producer: i64, at: i64, is_commit: bool) {
    rig.ask(|groups, batch| {
        groups.end_transaction(batch, ProducerId(producer), is_commit, Some(coordinator_position(at)))
    })
    .unwrap();
}

fn stable(rig: &mut Rig) -> Result<i64, ErrorCode> {
    let topics = Some(vec![OffsetFetchRequestTopic {
        name: "orders".into(),
        partition_indexes: vec![0],
        ..Default::default()
    }]);
    let request = OffsetFetchRequestGroup { group_id: GROUP.into(), topics, ..Default::default() };
    let found = rig.ask(|groups, batch| groups.fetch_stable(batch, request))?.remove(0).partitions.remove(0);
    if found.error_code.is_error() { Err(found.error_code) } else { Ok(found.committed_offset.0) }
}

const NOBODY: (&str, i32) = ("", -1);

#[test]
fn late_messages_of_one_transaction_do_not_touch_the_next() {
    let mut rig = Rig::new(&[]);
    propose(&mut rig, NOBODY, (1, 10), 5).unwrap();
    end(&mut rig, 1, 11, true);
    rig.fail_over();
    assert_eq!(propose(&mut rig, NOBODY, (1, 10), 6), Err(ErrorCode::TRANSACTION_ABORTABLE));
    assert_eq!(stable(&mut rig), Ok(5));

    propose(&mut rig, NOBODY, (1, 20), 7).unwrap();
    end(&mut rig, 1, 11, true);
    rig.fail_over();
    assert_eq!(stable(&mut rig), Err(ErrorCode::UNSTABLE_OFFSET_COMMIT));
    end(&mut rig, 1, 21, false);
    assert_eq!(stable(&mut rig), Ok(5));
}

#[test]
fn the_offset_that_was_sent_last_wins_whichever_transaction_ends_last() {
    let mut rig = Rig::new(&[]);
    propose(&mut rig, NOBODY, (1, 1), 5).unwrap();
    propose(&mut rig, NOBODY, (2, 1), 6).unwrap();
    [2, 1].into_iter().for_each(|producer| end(&mut rig, producer, 2, true));
    assert_eq!(stable(&mut rig), Ok(6));

    propose(&mut rig, NOBODY, (1, 3), 7).unwrap();
    rig.commit(NOBODY, ("orders", 0), 8).unwrap();
    end(&mut rig, 1, 4, true);
    assert_eq!(stable(&mut rig), Ok(8));
}

#[test]
fn a_member_that_the_group_has_left_behind_cannot_commit_in_a_transaction() {
    let mut rig = Rig::new(&[]);
    let JoinGroupResponse { member_id, generation_id, .. } = rig.found(Bytes::new());
    assert_eq!(
        propose(&mut rig, (&member_id, generation_id - 1), (1, 1), 5),
        Err(ErrorCode::ILLEGAL_GENERATION)
    );
    let before = rig.log.len();
    assert_eq!(propose(&mut rig, ("stranger", generation_id), (1, 1), 5), Err(ErrorCode::UNKNOWN_MEMBER_ID));
    assert_eq!(rig.log.len(), before + 1, "a coordinator that has been replaced could refuse it");
    assert_eq!(stable(&mut rig), Ok(-1));
    assert_eq!(
        (propose(&mut rig, (&member_id, generation_id), (1, 1), 5), propose(&mut rig, NOBODY, (1, 1), 5)),
        (Ok(()), Ok(()))
    );
}

#[test]
fn a_pending_offset_does_not_expire_and_a_fence_does() {
    let mut rig = Rig::new(&[("offsets.retention.minutes", "1")]);
    end(&mut rig, 2, 1, true);
    propose(&mut rig, NOBODY, (1, 1), 5).unwrap();
    rig.pass(2 * 3_600_000);
    rig.fail_over();
    assert!(rig.groups.fences.is_empty());
    end(&mut rig, 1, 2, true);
    assert_eq!(stable(&mut rig), Ok(5));
}

#[test]
fn a_stable_offset_comes_only_from_a_coordinator_that_proves_it_can_commit() {
    let mut rig = Rig::new(&[]);
    assert_eq!((stable(&mut rig), rig.log.len()), (Ok(-1), 1));
    rig.can_commit = false;
    assert_eq!(stable(&mut rig), Ok(-1));
    rig.create(cluster::metadata::TRANSACTIONS_TOPIC, 1);
    assert_eq!(stable(&mut rig), Err(ErrorCode::COORDINATOR_NOT_AVAILABLE));
}

#[test]
fn a_commit_of_nothing_leaves_nothing_behind() {
    let (mut rig, request) =
        (Rig::new(&[]), OffsetCommitRequest { group_id: GROUP.into(), ..Default::default() });
    rig.ask(|groups, batch| {
        groups.commit_in_transaction(batch, (ProducerId(1), coordinator_position(1)), &request, 3)
    })
    .unwrap();
    assert!(rig.groups.committers.is_empty() && rig.groups.groups.is_empty());
}
