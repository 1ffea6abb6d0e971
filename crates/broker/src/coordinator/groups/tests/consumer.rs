use wire::consumer_protocol::Assignment;

use super::*;

/// A well-behaved client.
#[derive(Clone, Default)]
struct Client {
    request: ConsumerGroupHeartbeatRequest,
}

fn client(id: &str) -> Client {
    let request = ConsumerGroupHeartbeatRequest {
        group_id: GROUP.into(),
        member_id: id.into(),
        rebalance_timeout_ms: REBALANCE_MS,
        subscribed_topic_names: Some(vec!["orders".into()]),
        topic_partitions: Some(Vec::new()),
        ..Default::default()
    };
    Client { request }
}

impl Client {
    /// Returns the partitions that it then has.
    fn beat(&mut self, rig: &mut Rig) -> Result<Vec<i32>, ErrorCode> {
        let (sender, request) = (rig.sender(1), self.request.clone());
        let response = rig.ask(|groups, batch| groups.consumer_heartbeat(batch, &sender, request))?;
        self.request.member_epoch = response.member_epoch;
        let topics = response.assignment.unwrap_or_default().topic_partitions;
        Ok(self.request.topic_partitions.insert(topics).iter().flat_map(|it| it.partitions.clone()).collect())
    }

    fn leave(&mut self, rig: &mut Rig, epoch: i32) {
        self.request.member_epoch = epoch;
        assert_eq!((self.beat(rig), self.request.member_epoch), (Ok(vec![]), epoch));
    }
}

fn pair(rig: &mut Rig, mut a: Client, mut b: Client) -> (Client, Client) {
    assert_eq!((a.beat(rig), b.beat(rig)), (Ok(vec![0, 1, 2, 3]), Ok(vec![])));
    assert_eq!((a.beat(rig), b.beat(rig)), (Ok(vec![0, 1]), Ok(vec![])));
    assert_eq!(rig.state().unwrap(), "Reconciling");
    assert_eq!((a.beat(rig), b.beat(rig)), (Ok(vec![0, 1]), Ok(vec![2, 3])));
    assert_eq!(rig.state().unwrap(), "Stable");
    (a, b)
}

#[test]
fn a_failover_changes_no_epoch_and_no_assignment() {
    let mut rig = Rig::new(&[]);
    let (mut a, mut b) = pair(&mut rig, client("a"), client("b"));
    let written = rig.log.len();
    rig.fail_over();
    assert_eq!((a.beat(&mut rig), b.beat(&mut rig)), (Ok(vec![0, 1]), Ok(vec![2, 3])));
    assert_eq!(rig.log.len(), written);

    b.leave(&mut rig, -1);
    assert_eq!(a.beat(&mut rig), Ok(vec![0, 1, 2, 3]));
}

#[test]
fn an_assignment_is_repeated_until_the_member_reports_it() {
    let (mut rig, mut a, mut b) = (Rig::new(&[]), client("a"), client("b"));
    assert_eq!((a.beat(&mut rig), b.beat(&mut rig)), (Ok(vec![0, 1, 2, 3]), Ok(vec![])));
    assert_eq!((a.beat(&mut rig), a.beat(&mut rig)), (Ok(vec![0, 1]), Ok(vec![0, 1])));
    // As librdkafka does, it says only what has changed, even if it has missed an answer.
    b.request = ConsumerGroupHeartbeatRequest {
        subscribed_topic_names: None,
        topic_partitions: None,
        rebalance_timeout_ms: -1,
        ..b.request
    };
    let mut silent = b.clone();
    assert_eq!(silent.clone().beat(&mut rig), Ok(vec![2, 3]));
    assert_eq!(silent.clone().beat(&mut rig), Ok(vec![2, 3]));
    rig.fail_over();
    assert_eq!(b.beat(&mut rig), Ok(vec![2, 3]));
    // No assignment comes with these.
    assert_eq!((b.beat(&mut rig), silent.beat(&mut rig)), (Ok(vec![]), Ok(vec![])));
}

#[test]
fn a_partition_is_not_given_away_until_its_holder_lets_go_or_is_removed() {
    let mut rig = Rig::new(&[]);
    let (mut a, mut b) = (client("a"), client("b"));
    a.beat(&mut rig).unwrap();
    for round in 0..7 {
        assert_eq!((b.beat(&mut rig), a.clone().beat(&mut rig)), (Ok(vec![]), Ok(vec![0, 1])));
        if round == 1 {
            rig.fail_over();
        }
        rig.pass(REBALANCE_MS / 6);
    }
    assert_eq!(a.beat(&mut rig), Err(ErrorCode::UNKNOWN_MEMBER_ID));
    assert_eq!(b.beat(&mut rig), Ok(vec![0, 1, 2, 3]));
}

#[test]
fn a_member_may_miss_one_epoch_and_commit_what_has_stayed_its_own() {
    let mut rig = Rig::new(&[]);
    let (a, mut b) = pair(&mut rig, client("a"), client("b"));
    let epoch = a.request.member_epoch;
    b.leave(&mut rig, -1);
    for _ in 0..2 {
        assert_eq!(a.clone().beat(&mut rig), Ok(vec![0, 1, 2, 3]));
    }
    assert_eq!(rig.commit(("a", epoch), ("orders", 1), 5), Ok(()));
    assert_eq!(rig.commit(("a", epoch), ("orders", 2), 5), Err(ErrorCode::STALE_MEMBER_EPOCH));
    for wrong in [epoch - 1, epoch + 9] {
        let request = ConsumerGroupHeartbeatRequest { member_epoch: wrong, ..a.request.clone() };
        assert_eq!(Client { request }.beat(&mut rig), Err(ErrorCode::FENCED_MEMBER_EPOCH));
    }
}

#[test]
fn a_static_members_partitions_wait_for_it_for_one_session() {
    let instance = |id| Client {
        request: ConsumerGroupHeartbeatRequest { instance_id: Some("one".into()), ..client(id).request },
    };
    let mut rig = Rig::new(&[]);
    let (mut a, mut b) = pair(&mut rig, instance("a"), client("b"));
    let (mut returned, epoch) = (instance("c"), b.request.member_epoch);
    assert_eq!(returned.beat(&mut rig), Err(ErrorCode::UNRELEASED_INSTANCE_ID));
    let mut former = a.clone();
    a.leave(&mut rig, -2);
    assert_eq!((b.beat(&mut rig), returned.beat(&mut rig)), (Ok(vec![2, 3]), Ok(vec![0, 1])));
    assert_eq!(
        (returned.request.member_epoch, former.beat(&mut rig)),
        (epoch, Err(ErrorCode::FENCED_INSTANCE_ID))
    );

    returned.leave(&mut rig, -2);
    rig.pass(44_999);
    assert_eq!(b.beat(&mut rig), Ok(vec![2, 3]));
    rig.pass(1);
    assert_eq!(b.beat(&mut rig), Ok(vec![0, 1, 2, 3]));
}

#[test]
fn a_regular_expression_matches_whole_names_as_topics_come_and_go() {
    let matching = |regex: &str| {
        let (subscribed_topic_names, subscribed_topic_regex) = (None, Some(regex.into()));
        Client {
            request: ConsumerGroupHeartbeatRequest {
                subscribed_topic_names,
                subscribed_topic_regex,
                ..client("a").request
            },
        }
    };
    let mut rig = Rig::new(&[]);
    for broken in ["(", "a)|(b", "(a{1000}){1000}"] {
        assert_eq!(
            (matching(broken).beat(&mut rig), rig.state()),
            (Err(ErrorCode::INVALID_REGULAR_EXPRESSION), None)
        );
    }
    let mut a = matching(r"order|pay-\d+");
    assert_eq!(a.beat(&mut rig), Ok(vec![]));
    rig.create("pay-1", 2);
    assert_eq!(a.beat(&mut rig), Ok(vec![0, 1]));
    rig.create("pay-1", 1);
    assert_eq!((a.beat(&mut rig), a.beat(&mut rig)), (Ok(vec![]), Ok(vec![0])));
}

#[test]
fn a_new_topic_is_matched_alone_and_disturbs_no_group_that_it_does_not_concern() {
    let (mut rig, mut a) = (Rig::new(&[]), client("a"));
    (a.request.subscribed_topic_names, a.request.subscribed_topic_regex) = (None, Some(r"pay[\w-.]+".into()));
    rig.create("pay-1", 1);
    assert_eq!(a.beat(&mut rig), Ok(vec![0]));
    let epoch = a.request.member_epoch;
    // Only a search of every topic would find this one, which the index by name lacks.
    let unlisted = Topic { id: TopicId(Uuid(99)), name: "pay-2".into(), partitions: 1, ..Topic::default() };
    rig.image.topics.insert(unlisted.id, Arc::new(unlisted));
    rig.create("audit", 1);
    assert_eq!((a.beat(&mut rig), a.request.member_epoch), (Ok(vec![0]), epoch));
    rig.create("pay.eu", 1);
    assert_eq!(a.beat(&mut rig), Ok(vec![0, 0]));
}

#[test]
fn a_member_that_joins_gets_the_topics_that_it_names_before_those_that_match() {
    let (mut rig, mut a) = (Rig::new(&[]), client("a"));
    rig.create("pay-1", 2);
    a.request.subscribed_topic_regex = Some("pay-.*".into());
    assert_eq!((a.beat(&mut rig), rig.state().unwrap()), (Ok(vec![0, 1, 2, 3]), "Reconciling".into()));
    rig.fail_over();
    assert_eq!((a.beat(&mut rig).unwrap().len(), rig.state().unwrap()), (6, "Stable".into()));
}

#[test]
fn a_running_group_changes_protocol_one_member_at_a_time() {
    let assignment = |partitions: &[i32]| {
        let assigned_partitions =
            vec![TopicPartitions { topic: "orders".into(), partitions: partitions.into() }];
        consumer_protocol::encode(&Assignment { assigned_partitions, user_data: None }, 0)
    };
    let mut rig = Rig::new(&[]);
    let (old, mut new) = (rig.found(assignment(&[0, 1, 2, 3])), client("new"));
    assert_eq!(new.beat(&mut rig), Ok(vec![]));
    rig.fail_over();
    assert_eq!(rig.heartbeat(&old), Err(ErrorCode::REBALANCE_IN_PROGRESS));
    assert_eq!(rig.commit((&old.member_id, old.generation_id), ("orders", 3), 7), Ok(()));

    let old = rig.join(&old.member_id).outcome().unwrap();
    assert_eq!(rig.sync(&old, &[]).outcome().unwrap().assignment, assignment(&[0, 1]));
    assert_eq!((rig.heartbeat(&old), new.beat(&mut rig)), (Ok(()), Ok(vec![2, 3])));
    assert_eq!((rig.leave(&old.member_id), new.beat(&mut rig)), (ErrorCode::NONE, Ok(vec![0, 1, 2, 3])));

    new.leave(&mut rig, -1);
    let back = rig.found("opaque".into());
    rig.fail_over();
    assert_eq!((&back.leader, rig.heartbeat(&back)), (&back.member_id, Ok(())));
    assert_eq!(client("new").beat(&mut rig), Err(ErrorCode::GROUP_ID_NOT_FOUND));
}

#[test]
fn a_group_can_have_a_session_timeout_of_its_own() {
    let mut rig = Rig::new(&[]);
    let own = [("consumer.session.timeout.ms".into(), "4000".into())].into();
    rig.image.apply(Record::GroupSettings((GROUP.into(), own)));
    let sender = rig.sender(1);
    let joined = rig.ask(|groups, batch| groups.consumer_heartbeat(batch, &sender, client("a").request));
    assert_eq!(joined.unwrap().heartbeat_interval_ms, 2000);
    rig.pass(3999);
    assert_eq!(rig.state().unwrap(), "Stable");
    rig.pass(1);
    assert_eq!(rig.state().unwrap(), "Empty");
}

#[test]
fn a_quoted_part_of_an_expression_is_taken_literally() {
    let matches = |regex, name| compile_regex(regex).unwrap().is_match(name);
    assert!(matches(r"\Qeu.\E.*", "eu.orders") && !matches(r"\Qeu.\E.*", "europe"));
    assert!(matches(r"a\\Q\d", r"a\Q1") && matches(r"\Qa+", "a+") && compile_regex("a\\").is_err());
}
