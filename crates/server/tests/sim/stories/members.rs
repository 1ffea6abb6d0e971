//! Brokers and voters join a running cluster, and leave it.

use std::time::Duration;

use cluster::metadata::OFFSETS_TOPIC;
use wire::kafka::{
    AddRaftVoterRequest, DescribeQuorumRequest, QuorumPartition, QuorumPartitionResult, QuorumReplica,
    QuorumTopic, RemoveRaftVoterRequest, UnregisterBrokerRequest, UnregisterControllerRequest,
};
use wire::peer::RegisterRequest;
use wire::{ErrorCode, Uuid};

use super::*;

impl Story {
    fn add_broker(&mut self, node: NodeId) {
        self.layout.brokers.push(node);
        self.install(node);
        self.await_brokers();
    }

    fn add_observer(&mut self, node: NodeId) {
        self.layout.controllers.push(node);
        self.install(node);
        self.await_log_line(node, "observes the quorum");
    }

    /// Stops a node for good.
    fn retire(&mut self, node: NodeId) {
        self.stop(node);
        self.layout.brokers.retain(|&id| id != node);
        self.layout.controllers.retain(|&id| id != node);
    }

    /// For a request that may take the cluster some time.
    fn order<R: Request<Response: Send + 'static> + Send + Sync + 'static>(
        &mut self,
        request: R,
    ) -> R::Response {
        let client = self.client.clone();
        let call = async move { client.call(A, &request, Duration::from_secs(30)).await };
        self.perform("the request is answered", call).expect("the broker answers")
    }

    fn quorum(&mut self) -> QuorumPartitionResult {
        let partitions = vec![QuorumPartition { partition_index: 0 }];
        let topics = vec![QuorumTopic { topic_name: "__cluster_metadata".into(), partitions }];
        self.order(DescribeQuorumRequest { topics }).topics.remove(0).partitions.remove(0)
    }

    fn directory_of(&mut self, node: NodeId) -> Uuid {
        let quorum = self.quorum();
        let mut all = quorum.current_voters.into_iter().chain(quorum.observers);
        all.find(|it| it.replica_id == node).expect("the node is described").replica_directory_id
    }

    fn add_voter(&mut self, voter_id: NodeId) -> ErrorCode {
        let voter_directory_id = self.directory_of(voter_id);
        self.order(AddRaftVoterRequest { voter_id, voter_directory_id, ..Default::default() }).error_code
    }

    fn remove_voter(&mut self, voter_id: NodeId) -> ErrorCode {
        let voter_directory_id = self.directory_of(voter_id);
        self.order(RemoveRaftVoterRequest { cluster_id: None, voter_id, voter_directory_id }).error_code
    }
}

/// The file from which Kafka's tool learns a controller's directory id.
fn has_card(cluster: &Cluster, node: NodeId) -> bool {
    cluster.disk(node).files().iter().any(|(path, _)| path.ends_with("meta.properties"))
}

fn ids(replicas: &[QuorumReplica]) -> Vec<NodeId> {
    replicas.iter().map(|it| it.replica_id).collect()
}

#[test]
fn internal_topics_gain_copies_as_the_cluster_grows_and_never_stop_committing() {
    let mut stage = stage().replicas(&[A]);
    stage.layout.brokers = vec![A];
    stage.tell(|story| {
        let offsets = story.create_topic(OFFSETS_TOPIC, &[A], &[]);
        story.add_broker(B);
        story.separate(&[C], &[A]);
        story.add_broker(C);
        story.run_until("B has its copy", |it| it.state(offsets).isr.contains(&B));
        story.kill(B);
        story.run_until("A is alone", |it| it.state(offsets).isr == [A]);
        assert!(!story.state(offsets).is_under_min_isr());

        story.recover();
        let grown = story.state(offsets);
        assert_eq!((grown.replicas.len(), grown.isr.len(), grown.min_isr), (3, 3, 2));
        assert_eq!(story.partition().replicas, [A]);
    });
}

#[test]
fn a_broker_is_replaced_by_a_new_one_and_unregistered() {
    stage().tell(|story| {
        const D: NodeId = NodeId(4);
        let unregister = |story: &mut Story| story.order(UnregisterBrokerRequest { broker_id: C }).error_code;
        story.commit(&["paid"]);
        story.retire(C);
        assert_eq!(unregister(story), ErrorCode::INVALID_REQUEST);
        story.add_broker(D);
        story.reassign(&[A, B, D]);
        story.await_replicas(&[A, B, D]);
        assert_eq!(unregister(story), ErrorCode::NONE);
        assert!(story.image().brokers.keys().eq(&[A, B, D]));
        story.commit(&["shipped"]);

        // If it does come back, it is a new broker with nothing to keep.
        story.layout.brokers.push(C);
        story.bring_back(C);
    });
}

#[test]
fn a_lone_voter_gains_two_more_and_can_then_be_lost() {
    stage().tell(|story| {
        for node in [VOTERS[1], VOTERS[2]] {
            story.add_observer(node);
            assert!(ids(&story.quorum().observers).contains(&node) && has_card(story, node));
            story.kill(node);
            story.start(node);
            assert_eq!(story.add_voter(node), ErrorCode::NONE);
            story.run_until("the voter has put its card away", |it| !has_card(it, node));
        }
        assert_eq!(story.add_voter(VOTERS[1]), ErrorCode::DUPLICATE_VOTER);
        let quorum = story.quorum();
        assert_eq!((ids(&quorum.current_voters), ids(&quorum.observers)), (VOTERS.into(), vec![A, B, C]));

        story.kill(CONTROLLER);
        story.kill(A);
        story.await_leader(B);
        story.commit(&["paid"]);
    });
}

#[test]
fn a_leader_may_lose_power_at_any_moment_of_its_own_removal() {
    stage().tell(|story| {
        story.add_observer(VOTERS[1]);
        for moment in 0..60 {
            for node in [VOTERS[0], VOTERS[1]] {
                while story.add_voter(node) != ErrorCode::DUPLICATE_VOTER {}
            }
            let voter_id = story.active_controller().unwrap();
            let voter_directory_id = story.directory_of(voter_id);
            let (client, request) = (
                story.client.clone(),
                RemoveRaftVoterRequest { cluster_id: None, voter_id, voter_directory_id },
            );
            let removal = story.spawn(async move { client.call(A, &request, Duration::from_secs(30)).await });
            story.run_for(moment);
            story.cut_power(voter_id);
            story.start(voter_id);
            story.configure("retention.ms", &format!("1{moment}000000"));
            story.finish("the removal ends", removal);
        }
    });
}

#[test]
fn the_only_voter_is_replaced_while_it_leads() {
    stage().tell(|story| {
        let heir = VOTERS[1];
        assert_eq!(story.remove_voter(CONTROLLER), ErrorCode::VOTER_NOT_FOUND);
        story.add_observer(heir);
        assert_eq!(story.add_voter(heir), ErrorCode::NONE);
        assert_eq!(story.remove_voter(CONTROLLER), ErrorCode::NONE);
        story.await_log_line(heir, "is the active controller");
        let forget = UnregisterControllerRequest { controller_id: CONTROLLER };
        assert_eq!(story.order(forget).error_code, ErrorCode::NONE);
        story.retire(CONTROLLER);

        story.configure("min.insync.replicas", "3");
        let quorum = story.quorum();
        assert_eq!((ids(&quorum.current_voters), ids(&quorum.observers)), (vec![heir], vec![A, B, C]));
        assert_eq!((story.partition().min_isr, story.partition().isr), (3, vec![A, B, C]));
    });
}

#[test]
fn a_dead_voter_is_removed_but_not_a_live_one_in_its_place() {
    stage().controllers(&VOTERS).tell(|story| {
        let (mut voters, leader) = (VOTERS, story.active_controller());
        voters.sort_by_key(|&id| Some(id) != leader);
        let [_, helper, dead] = voters;
        story.kill(dead);
        story.run_for(SESSION);
        assert_eq!(story.remove_voter(helper), ErrorCode::REQUEST_TIMED_OUT);
        assert_eq!(story.remove_voter(dead), ErrorCode::NONE);
        assert_eq!(story.remove_voter(helper), ErrorCode::NONE);
        story.kill(helper);
        story.configure("min.insync.replicas", "3");

        // They come back as observers, though their files still list them as voters.
        story.recover();
        assert_eq!(ids(&story.quorum().current_voters), [voters[0]]);
    });
}

#[test]
fn a_change_of_voters_ends_whole_whenever_its_leader_dies() {
    stage().controllers(&VOTERS).tell(|story| {
        const NEW: NodeId = NodeId(104);
        story.add_observer(NEW);
        for delay in 0..12 {
            let (leader, votes) =
                (story.quorum().leader_id.unwrap(), story.quorum().current_voters.len() == 4);
            let (client, voter_directory_id) = (story.client.clone(), story.directory_of(NEW));
            let change = story.spawn(async move {
                let wait = std::time::Duration::from_secs(30);
                let add = AddRaftVoterRequest { voter_id: NEW, voter_directory_id, ..Default::default() };
                let remove = RemoveRaftVoterRequest { cluster_id: None, voter_id: NEW, voter_directory_id };
                match votes {
                    true => client.call(A, &remove, wait).await.map(drop),
                    false => client.call(A, &add, wait).await.map(drop),
                }
            });
            story.run_for(delay * 4);
            story.cut_power(leader);
            story.finish("the change is answered", change).expect("the broker answers");
            story.recover();
            // If the new one was elected and then removed, it hands the lead on.
            story.run_for(A_WHILE);
            assert_eq!(story.quorum().current_voters.len(), if votes { 3 } else { 4 }, "after {delay} steps");
        }
    });
}

#[test]
fn a_broker_with_a_new_disk_asks_again_if_it_was_paused_while_its_former_session_lasted() {
    stage().tell(|story| {
        story.wipe(C);
        story.start(C);
        story.run_for(100);
        let refusal = story.hold(Answers(RegisterRequest::KEY), &[CONTROLLER], &[C]);
        story.run_for(200);
        story.pause(C);
        story.mend(&refusal);
        story.run_for(4 * SESSION);
        story.recover();
        assert!(story.is_ready(C));
    });
}

#[test]
fn brokers_hear_at_once_from_a_controller_that_is_back_from_a_power_cut() {
    stage().tell(|story| {
        story.cut_power(CONTROLLER);
        story.run_for(100);
        story.start(CONTROLLER);
        story.run_until("the controller is active", |it| it.active_controller().is_some());
        story.kill(A);
        let (began, topic) = (story.now(), story.topic);
        story.run_until("B knows that it leads", |it| it.view(topic, B).is_leader);
        assert!(story.now() - began < 2 * SESSION);
    });
}
