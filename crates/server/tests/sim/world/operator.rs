//! What an operator does with a cluster, and sees of it.

use std::path::PathBuf;

use cluster::metadata::{Health, Image, Partition};
use futures_util::FutureExt;
use wire::{NodeId, PartitionId};

use super::{Cluster, trace};
use crate::check::View;
use crate::check::producers::compare_with_replay;

/// A topic with one partition.
#[derive(Clone, Copy, Debug)]
pub struct Topic {
    pub name: &'static str,
    pub id: PartitionId,
}

impl Cluster {
    /// The newest that any controller has applied.
    pub fn image(&self) -> Image {
        self.checker.lock().image().clone()
    }

    pub fn state(&self, topic: Topic) -> Partition {
        Partition::clone(&self.checker.lock().image().partitions[&topic.id])
    }

    /// A replica as it was last seen. It is empty while its node is down.
    pub fn view(&self, topic: Topic, node: NodeId) -> View {
        self.checker.lock().view(topic.id, node).cloned().unwrap_or_default()
    }

    pub fn active_controller(&self) -> Option<NodeId> {
        self.checker.lock().active_controller()
    }

    /// Whether the broker's present process has registered, and knows that it is up.
    pub fn is_ready(&self, node: NodeId) -> bool {
        self.parts(node).and_then(|parts| parts.replicas.get()).is_some_and(|own| own.image().is_active(node))
    }

    pub fn await_brokers(&mut self) {
        self.run_until("every broker is up", |it| it.layout.brokers.iter().all(|&node| it.is_ready(node)));
    }

    /// With no replicas named, the controller chooses them.
    pub fn create_topic(
        &mut self,
        name: &'static str,
        replicas: &[NodeId],
        settings: &[(&str, String)],
    ) -> Topic {
        trace::note(format_args!("creating {name} on {replicas:?} with {settings:?}"));
        self.perform("the topic is created", self.client.create_topic(name, replicas, settings));
        let topic = Topic { name, id: self.image().partition_named(name, 0).unwrap().0 };
        self.run_until("a replica leads", |it| {
            it.nodes().into_iter().any(|node| it.view(topic, node).is_leader)
        });
        topic
    }

    /// Whether all are up and in sync, and every replica knows that its whole log is committed.
    fn has_converged(&self) -> bool {
        let checker = self.checker.lock();
        let image = checker.image();
        let is_level = |id, state: &Partition| {
            let end = checker.view(id, state.replicas[0]).map(|it| it.history.end());
            state.replicas.iter().all(|&node| {
                checker.view(id, node).is_some_and(|it| {
                    it.state == *state && Some(it.history.end()) == end && Some(it.high_watermark) == end
                })
            })
        };
        self.layout
            .brokers
            .iter()
            .all(|&id| image.is_active(id) && !image.impairment_of(id).is_some() && self.is_ready(id))
            && image.partitions.iter().all(|(&id, state)| {
                state.health() == Health::Whole
                    && state.successor.is_none()
                    && !state.is_moving()
                    && is_level(id, state)
            })
            && self.is_quorum_whole_at(image)
    }

    fn is_quorum_whole_at(&self, image: &Image) -> bool {
        self.layout.controllers.iter().all(|&id| {
            self.parts(id).and_then(|parts| parts.driver.get()).is_some_and(|it| {
                it.quorum.image().version == image.version
                    && !it.quorum.has_outdated_voter(id, it.quorum.store())
            })
        })
    }

    /// Whether every controller is up to date and votes.
    pub fn is_quorum_whole(&self) -> bool {
        self.is_quorum_whole_at(&self.image())
    }

    #[track_caller]
    pub fn converge(&mut self) {
        self.run_until("the cluster has converged", Self::has_converged);
    }

    /// The files of a replica whose names end so, in order.
    pub fn files(&self, topic: Topic, node: NodeId, ending: &str) -> Vec<PathBuf> {
        let folder = format!("-{}.{}/", topic.id.index, topic.id.topic);
        let is_wanted = |path: &str| path.contains(&folder) && path.ends_with(ending);
        let paths = self.disk(node).files().into_iter().map(|(path, _)| path);
        paths.filter(|path| is_wanted(&path.to_string_lossy())).collect()
    }

    /// The bytes of a replica's segments. Its disk must be healthy.
    pub fn stored(&self, topic: Topic, node: NodeId) -> Vec<u8> {
        let disk = self.disk(node).mount();
        let read =
            |path: &PathBuf| disk.read(path).now_or_never().expect("the disk is fast").unwrap().unwrap();
        self.files(topic, node, ".log").iter().flat_map(read).collect()
    }

    /// Compares the replicas byte for byte, and their records with all that clients have seen.
    #[track_caller]
    pub fn audit(&mut self, topic: Topic) {
        if self.is_cleaned(topic) {
            return self.audit_cleaned(topic);
        }
        let replicas = self.state(topic).replicas;
        let mut looked_at = None;
        // Damage stays until the scrub has come by.
        self.run_until("the replicas hold the same bytes", |it| {
            looked_at.replace(it.now() / 1000) != Some(it.now() / 1000)
                && replicas[1..].iter().all(|&node| it.stored(topic, node) == it.stored(topic, replicas[0]))
        });
        self.converge();
        self.run_until("former replicas have deleted their logs", |it| {
            it.layout
                .brokers
                .iter()
                .all(|&node| replicas.contains(&node) || it.files(topic, node, "").is_empty())
        });
        let stored = self.stored(topic, replicas[0]);
        self.checker.lock().audit(topic.id, &stored);
        self.audit_producers(topic);
    }

    /// The disks must be healthy.
    pub fn audit_producers(&self, topic: Topic) {
        for node in self.state(topic).replicas.into_iter().filter(|_| !self.is_cleaned(topic)) {
            let replica =
                self.parts(node).and_then(|it| it.replicas.get()?.get(topic.id)).expect("it has converged");
            let (name, stored) = (format!("{} on node {node}", topic.name), self.stored(topic, node));
            replica.try_inspect(|log, _, _, _| compare_with_replay(&name, log, &stored));
        }
    }
}
