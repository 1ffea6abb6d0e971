//! Groups, while their coordinators fail.

use std::time::Duration;

use cluster::metadata::OFFSETS_TOPIC;
use wire::ErrorCode;
use wire::kafka::{ListGroupsRequest, OffsetFetchRequest, OffsetFetchRequestGroup, OffsetFetchRequestTopic};
use wire::peer::FetchMetadataRequest;

use super::*;
use crate::clients::group::{Group, Member, Protocol};

/// A member that holds the topic and has committed 1. Broker B coordinates it.
fn working_member(story: &mut Story, protocol: Protocol) -> (Group, Member) {
    let offsets = story.create_topic(OFFSETS_TOPIC, &[B, C, A], &[]);
    let group = Group::new(&story.client, offsets, &[story.topic]);
    let member = count_to(story, group.member(protocol), 1);
    (group, member)
}

fn counting_to(story: &mut Story, mut member: Member, number: i64) -> Pending<Member> {
    story.spawn(async move {
        while member.held.get("orders").copied().flatten() < Some(number) {
            tokio::time::sleep(Duration::from_millis(100)).await;
            member.heartbeat().await;
            member.count().await;
        }
        member
    })
}

fn count_to(story: &mut Story, member: Member, number: i64) -> Member {
    let counting = counting_to(story, member, number);
    story.finish("the member has committed", counting)
}

fn keeps_its_place_and_its_commits(story: &mut Story, protocol: Protocol) {
    let (group, mut member) = working_member(story, protocol);
    let before = (member.id.clone(), member.epoch);
    for number in 2..=4 {
        let coordinator = story.state(group.offsets).leader.unwrap();
        story.kill(coordinator);
        // It asks where it was, and would commit a number again if that had been lost.
        member.held.insert("orders", None);
        member = count_to(story, member, number);
        assert_eq!((member.id.clone(), member.epoch), before);
        story.recover();
    }
}

#[test]
fn commits_survive_a_power_cut_of_every_node_even_where_nodes_cache_writes() {
    stage().node_setting("log.write.caching", true).tell(|story| {
        let (group, member) = working_member(story, Protocol::Consumer);
        let mut member = count_to(story, member, 2);
        assert!(
            story.view(story.topic, B).synced == Offset(0) && story.view(group.offsets, B).synced > Offset(0)
        );

        let committed = story.view(group.offsets, B).high_watermark;
        story.nodes().into_iter().for_each(|node| story.cut_power(node));
        story.recover();
        assert!(story.view(group.offsets, B).high_watermark >= committed);
        member.held.insert("orders", None);
        count_to(story, member, 3);
    });
}

#[test]
fn a_classic_member_keeps_its_place_and_its_commits_across_failovers() {
    stage().tell(|story| keeps_its_place_and_its_commits(story, Protocol::Classic));
}

#[test]
fn a_consumer_member_keeps_its_place_and_its_commits_across_failovers() {
    stage().tell(|story| keeps_its_place_and_its_commits(story, Protocol::Consumer));
}

#[test]
fn a_commit_that_only_the_coordinator_holds_is_neither_acknowledged_nor_shown() {
    stage().tell(|story| {
        let (group, mut member) = working_member(story, Protocol::Consumer);
        story.starve(&[A, C], B);
        let end = story.view(group.offsets, B).history.end();
        let commit = story.spawn(async move { member.count().await });
        story
            .run_until("the coordinator has appended it", |it| it.view(group.offsets, B).history.end() > end);

        let client = story.client.clone();
        let groups = vec![OffsetFetchRequestGroup { group_id: "billing".into(), ..Default::default() }];
        let request = OffsetFetchRequest { groups, ..Default::default() };
        let read =
            story.perform("a read has waited", async move { client.call(B, &request, Duration::ZERO).await });
        assert!(read.is_none() && !commit.is_done(), "{read:?}");

        story.kill(B);
        story.finish("the commit has failed", commit);
        assert_eq!(group.counts.lock()["orders"].acknowledged, [1].into());
    });
}

#[test]
fn a_broker_lists_no_groups_while_it_names_itself_the_coordinator_and_is_not() {
    stage().tell(|story| {
        let (group, _) = working_member(story, Protocol::Consumer);
        story.converge();
        let news = story.hold(Answers(FetchMetadataRequest::KEY), &[CONTROLLER], &[B]);
        story.create_topic("audit", &[A], &[]);
        story.bad_disk(B).hang();
        story.append("paid");
        story.run_for(20);
        let cuts = story.separate(&[B], &[A, C, CONTROLLER]);
        story.run_until("C coordinates", |it| it.view(group.offsets, C).is_leader);

        // B steps down at once, but shows the new metadata only when its copy of `orders` has taken it too.
        story.mend(&[news, cuts].concat());
        story.run_until("B has stepped down", |it| !it.view(group.offsets, B).is_leader);
        let listed = story.ask(B, ListGroupsRequest::default());
        assert_eq!(listed.error_code, ErrorCode::COORDINATOR_LOAD_IN_PROGRESS);

        story.mend_disk(B);
        story.converge();
        assert_eq!(story.ask(B, ListGroupsRequest::default()), Default::default());
        assert_eq!(story.ask(C, ListGroupsRequest::default()).groups.len(), 1);
    });
}

#[test]
fn a_coordinator_that_was_replaced_unawares_tells_no_consumer_an_old_offset() {
    stage().tell(|story| {
        let (group, member) = working_member(story, Protocol::Consumer);
        story.converge();
        story.separate(&[B], &[A, C, CONTROLLER]);
        story.pause(B);
        count_to(story, member, 2);
        story.resume(B);

        let topic_id = story.topic.id.topic;
        let topics = Some(vec![OffsetFetchRequestTopic {
            topic_id,
            partition_indexes: vec![0],
            ..Default::default()
        }]);
        let groups =
            vec![OffsetFetchRequestGroup { group_id: "billing".into(), topics, ..Default::default() }];
        let request = OffsetFetchRequest { groups, ..Default::default() };
        for _ in 0..10 {
            let (client, request) = (story.client.clone(), request.clone());
            let read = story
                .perform("a read has ended", async move { client.call(B, &request, Duration::ZERO).await });
            assert!(read.as_ref().is_none_or(|it| it.groups[0].error_code.is_error()), "{read:?}");
            story.run_for(1000);
        }
        assert!(story.view(group.offsets, B).is_leader);
    });
}

#[test]
fn commits_are_refused_below_the_minimum_isr_and_members_stay() {
    stage().tell(|story| {
        let (group, member) = working_member(story, Protocol::Classic);
        let before = (member.id.clone(), member.epoch);
        story.run_for(A_WHILE);
        [A, C].into_iter().for_each(|node| story.kill(node));
        story.run_until("the coordinator is alone", |it| it.view(group.offsets, B).state.isr == [B]);
        let counting = counting_to(story, member, 2);
        story.run_for(20_000);
        assert!(!counting.is_done());

        story.heal();
        let member = story.finish("the member has committed", counting);
        assert_eq!((member.id, member.epoch), before);
    });
}
