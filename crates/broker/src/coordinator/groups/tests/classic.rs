use super::*;

fn as_instance(name: &str, member: &str) -> JoinGroupRequest {
    JoinGroupRequest { group_instance_id: Some(name.into()), ..join_request(member) }
}

/// A stable group of two, whose assignments are "one" and "two".
fn pair(rig: &mut Rig) -> (JoinGroupResponse, JoinGroupResponse) {
    let first = rig.found("all".into());
    let second = rig.join("");
    assert_eq!(rig.heartbeat(&first), Err(ErrorCode::REBALANCE_IN_PROGRESS));
    assert!(second.is_waiting());
    let (first, second) = (rig.join(&first.member_id).outcome().unwrap(), second.outcome().unwrap());
    assert_eq!((first.generation_id, first.members.len(), second.members.len()), (2, 2, 0));

    let follower = rig.sync(&second, &[]);
    assert!(follower.is_waiting());
    let leader = rig.sync(&first, &[(&first.member_id, "one".into()), (&second.member_id, "two".into())]);
    assert_eq!([leader, follower].map(|it| it.outcome().unwrap().assignment), ["one", "two"]);
    (first, second)
}

#[test]
fn members_keep_their_assignment_across_a_failover() {
    let mut rig = Rig::new(&[]);
    let (first, second) = pair(&mut rig);
    rig.pass(SESSION_MS - 1);
    rig.fail_over();
    rig.pass(SESSION_MS - 1);
    assert_eq!((rig.heartbeat(&first), rig.heartbeat(&second)), (Ok(()), Ok(())));
    assert_eq!(rig.sync(&second, &[]).outcome().unwrap().assignment, "two");
}

#[test]
fn a_silent_member_is_removed_and_can_commit_no_more() {
    let mut rig = Rig::new(&[]);
    let (first, second) = pair(&mut rig);
    rig.pass(SESSION_MS - 1);
    assert_eq!(rig.heartbeat(&second), Ok(()));
    rig.pass(1);
    assert_eq!(rig.commit((&first.member_id, 2), ("orders", 0), 1), Err(ErrorCode::UNKNOWN_MEMBER_ID));
    assert_eq!(rig.commit((&second.member_id, 2), ("orders", 1), 1), Ok(()));

    let alone = rig.join(&second.member_id).outcome().unwrap();
    assert_eq!((&alone.leader, alone.generation_id), (&second.member_id, 3));
    assert_eq!(rig.commit((&second.member_id, 2), ("orders", 1), 2), Err(ErrorCode::ILLEGAL_GENERATION));
    assert_eq!(rig.commit((&second.member_id, 3), ("orders", 1), 2), Err(ErrorCode::REBALANCE_IN_PROGRESS));
}

#[test]
fn a_leader_that_heartbeats_but_never_assigns_is_removed() {
    let mut rig = Rig::new(&[]);
    let (first, second) = pair(&mut rig);
    let rejoined = rig.join(&first.member_id);
    let (second, first) = (rig.join(&second.member_id).outcome().unwrap(), rejoined.outcome().unwrap());
    let follower = rig.sync(&second, &[]);
    for _ in 0..6 {
        assert!(follower.is_waiting() && rig.heartbeat(&first).is_ok());
        rig.pass(REBALANCE_MS / 6);
    }
    assert_eq!(follower.outcome(), Err(ErrorCode::REBALANCE_IN_PROGRESS));
    assert_eq!(rig.heartbeat(&first), Err(ErrorCode::UNKNOWN_MEMBER_ID));
}

#[test]
fn a_member_that_heartbeats_but_never_rejoins_is_left_behind() {
    let mut rig = Rig::new(&[]);
    let first = rig.found(Bytes::new());
    let second = rig.join("");
    for _ in 0..6 {
        assert!(second.is_waiting() && rig.heartbeat(&first).is_err());
        rig.pass(REBALANCE_MS / 6);
    }
    assert_eq!(second.outcome().unwrap().members.len(), 1);
}

#[test]
fn an_id_that_is_never_used_holds_up_a_rebalance_for_one_session() {
    let mut rig = Rig::new(&[]);
    let invited = [(); 2].map(|()| rig.send_join(join_request(""), 9).outcome().unwrap());
    assert_eq!(invited[0].error_code, ErrorCode::MEMBER_ID_REQUIRED);
    let joined = rig.send_join(join_request(&invited[0].member_id), 9);
    assert!(joined.is_waiting());
    rig.pass(SESSION_MS);
    assert_eq!(joined.outcome().unwrap().members.len(), 1);
    assert_eq!(rig.join(&invited[1].member_id).outcome(), Err(ErrorCode::UNKNOWN_MEMBER_ID));
}

#[test]
fn an_empty_group_waits_for_as_long_as_members_keep_coming() {
    let mut rig = Rig::new(&[("group.initial.rebalance.delay.ms", "3000")]);
    let first = rig.join("");
    rig.pass(2000);
    let _second = rig.join("");
    rig.pass(2999);
    assert!(first.is_waiting());
    rig.pass(1);
    assert_eq!(first.outcome().unwrap().members.len(), 2);
}

#[test]
fn a_static_leader_restarts_without_a_rebalance_and_fences_its_former_self() {
    let mut rig = Rig::new(&[]);
    let old = rig.send_join(as_instance("a", ""), 9).outcome().unwrap();
    rig.sync(&old, &[(&old.member_id, "all".into())]).outcome().unwrap();

    let older_client = rig.send_join(as_instance("a", ""), 5).outcome().unwrap();
    assert_eq!((&older_client.leader, older_client.members.len()), (&old.member_id, 0));
    let new = rig.send_join(as_instance("a", ""), 9).outcome().unwrap();
    assert_eq!((new.generation_id, &new.leader, new.skip_assignment), (1, &new.member_id, true));
    rig.fail_over();
    assert_eq!(rig.sync(&new, &[]).outcome().unwrap().assignment, "all");
    assert_eq!(
        rig.send_join(as_instance("a", &old.member_id), 9).outcome(),
        Err(ErrorCode::FENCED_INSTANCE_ID)
    );
}

#[test]
fn the_protocol_is_one_that_all_have_and_most_prefer() {
    let offering = |names: &[&str]| {
        let protocol =
            |&name: &&str| JoinGroupRequestProtocol { name: name.into(), metadata: name.to_owned().into() };
        JoinGroupRequest { protocols: names.iter().map(protocol).collect(), ..join_request("") }
    };
    let mut rig = Rig::new(&[("group.initial.rebalance.delay.ms", "1")]);
    let [first, ..] =
        [&["x", "y", "z"][..], &["z", "y"], &["w", "z", "y"]].map(|it| rig.send_join(offering(it), 3));
    assert_eq!(rig.send_join(offering(&["x"]), 3).outcome(), Err(ErrorCode::INCONSISTENT_GROUP_PROTOCOL));
    rig.pass(1);
    let first = first.outcome().unwrap();
    assert_eq!((first.protocol_name.as_deref(), &first.members[1].metadata[..]), (Some("z"), &b"z"[..]));
}

#[test]
fn a_join_that_is_refused_leaves_nothing_behind() {
    let mut rig = Rig::new(&[("group.max.size", "1")]);
    let huge =
        vec![JoinGroupRequestProtocol { name: "range".into(), metadata: vec![0; MAX_GROUP_BYTES].into() }];
    for (request, code) in [
        (JoinGroupRequest { group_id: String::new(), ..join_request("") }, ErrorCode::INVALID_GROUP_ID),
        (
            JoinGroupRequest { session_timeout_ms: 5999, ..join_request("") },
            ErrorCode::INVALID_SESSION_TIMEOUT,
        ),
        (
            JoinGroupRequest { protocols: Vec::new(), ..join_request("") },
            ErrorCode::INCONSISTENT_GROUP_PROTOCOL,
        ),
        (JoinGroupRequest { protocols: huge, ..join_request("") }, ErrorCode::GROUP_MAX_SIZE_REACHED),
        (join_request("stranger"), ErrorCode::UNKNOWN_MEMBER_ID),
    ] {
        assert_eq!((rig.send_join(request, 3).outcome(), rig.state()), (Err(code), None));
    }
    let only = rig.found(Bytes::new());
    assert_eq!(rig.join("").outcome(), Err(ErrorCode::GROUP_MAX_SIZE_REACHED));
    assert_eq!(rig.heartbeat(&only), Ok(()));
}

#[test]
fn a_static_member_whose_new_id_a_failover_forgot_is_told_to_join_again_and_not_fenced() {
    let mut rig = Rig::new(&[]);
    let as_static =
        |member: &str| JoinGroupRequest { group_instance_id: Some("first".into()), ..join_request(member) };
    let old = rig.send_join(as_static(""), 5).outcome().unwrap();
    rig.sync(&old, &[]).outcome().unwrap();
    let _newcomer = rig.join("");
    let restarted = rig.send_join(as_static(""), 5).outcome().unwrap();
    rig.fail_over();
    let rejoin = |rig: &mut Rig, member| rig.send_join(as_static(member), 5).outcome().map(drop);
    assert_eq!(rejoin(&mut rig, &restarted.member_id), Err(ErrorCode::UNKNOWN_MEMBER_ID));
    assert_eq!(rejoin(&mut rig, ""), Ok(()));
    assert_eq!(rejoin(&mut rig, &old.member_id), Err(ErrorCode::FENCED_INSTANCE_ID));
}
