//! Draining and retiring nodes. A node is drained only if stopping it leaves its partitions writable and the
//! quorum with a majority.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Instant;

use cluster::metadata::{Event, Image, MaintenanceState, Record};
use wire::{ApiError, ErrorCode, NodeId, PartitionId};

use super::brokers::registered;
use super::{Controller, Draft};

/// The controllers, as the quorum's leader sees them.
#[derive(Default)]
pub struct Voters {
    /// Every controller: voters and observers.
    pub members: BTreeSet<NodeId>,
    /// Each voter, and whether it is caught up with the leader.
    pub liveness: BTreeMap<NodeId, bool>,
    /// The newest format that each controller reads. Filled in only for a request to finalize a format.
    pub formats: BTreeMap<NodeId, i16>,
}

impl Controller {
    /// Drains a node if it is safe to stop. A repeated request checks again, because another node may have
    /// failed meanwhile.
    pub(super) fn drain(&self, draft: &mut Draft, node: NodeId, voters: &Voters) -> Result<(), ApiError> {
        let image = draft.image();
        check_known(image, node, voters)?;
        let mut hosted = image.partitions_on(node);
        hosted.retain(|id| !image.deleted.contains(id.topic));
        check_harmless(image, node, &hosted, voters)?;
        // A retired broker stays retired. Once it has no replicas and no vote, it is safe to stop.
        match image.maintenance_state_of(node) {
            MaintenanceState::Retired if hosted.is_empty() && !voters.liveness.contains_key(&node) => {
                return Ok(());
            }
            MaintenanceState::Retired => {
                return Err(ErrorCode::INVALID_REQUEST.because(format!(
                    "node {node} is being decommissioned; wait for that, or call it off with `highwater nodes \
                     undrain {node}`"
                )));
            }
            MaintenanceState::Drained => {}
            MaintenanceState::InService => {
                set_maintenance_state(
                    draft,
                    node,
                    MaintenanceState::Drained,
                    "is drained, and may be stopped",
                );
                self.hand_over_from(draft, node, &format!("broker {node} is drained"));
            }
        }
        let image = draft.image();
        match Vec::from_iter(hosted.into_iter().filter(|id| image.partitions[id].leader == Some(node)))[..] {
            [] => Ok(()),
            ref led => Err(ErrorCode::REQUEST_TIMED_OUT
                .because(format!("broker {node} is still handing over {}", image.names_of(led)))),
        }
    }

    pub(super) fn retire(draft: &mut Draft, node: NodeId) -> Result<(), ApiError> {
        registered(draft.image(), node)?;
        match draft.image().maintenance_state_of(node) {
            MaintenanceState::Drained => Err(ErrorCode::INVALID_REQUEST
                .because(format!("broker {node} is drained; run `highwater nodes undrain {node}` first"))),
            _ => {
                set_maintenance_state(draft, node, MaintenanceState::Retired, "is being decommissioned");
                Ok(())
            }
        }
    }

    pub(super) fn restore(draft: &mut Draft, node: NodeId, voters: &Voters) -> Result<(), ApiError> {
        if draft.image().maintenance_state_of(node) == MaintenanceState::InService {
            return check_known(draft.image(), node, voters);
        }
        set_maintenance_state(
            draft,
            node,
            MaintenanceState::InService,
            "is back in service, because an operator asked",
        );
        Ok(())
    }

    /// Ends a node's drain, because the node has restarted.
    pub fn restarted(draft: &mut Draft, node: NodeId) {
        if draft.image().maintenance_state_of(node) == MaintenanceState::Drained {
            set_maintenance_state(
                draft,
                node,
                MaintenanceState::InService,
                "is no longer drained, because it has restarted",
            );
        }
    }

    /// Retries the cancelled handovers of drained brokers, and unregisters retired brokers that have stopped.
    pub(super) fn revisit_stops(&mut self, draft: &mut Draft, now: Instant) {
        for (node, maintenance_state) in draft.image().maintenance_states.clone() {
            let Some(broker) = draft.image().brokers.get(&node).cloned() else { continue };
            if maintenance_state == MaintenanceState::Drained {
                self.hand_over_from(draft, node, &format!("broker {node} is drained"));
            } else if self.sessions.death(&broker, now).is_some() && is_dispensable(draft.image(), node) {
                // This fails while the broker still has replicas, and is retried on the next visit.
                _ = self.unregister(draft, node);
            }
        }
    }

    pub(super) fn hand_over_from(&self, draft: &mut Draft, node: NodeId, why: &str) {
        for id in draft.image().partitions_on(node) {
            if draft.image().partitions[&id].leader == Some(node) {
                self.change(draft, id, why, |_| ());
            }
        }
    }
}

fn set_maintenance_state(draft: &mut Draft, node: NodeId, maintenance_state: MaintenanceState, what: &str) {
    if draft.image().maintenance_state_of(node) != maintenance_state {
        draft.write(Record::MaintenanceState((node, maintenance_state)));
        draft.explain(Event::of_node(Event::BROKER, node, format!("node {node} {what}")));
    }
}

/// Whether no partition needs the broker's replica. Only an operator may purge a deleted topic that does.
fn is_dispensable(image: &Image, node: NodeId) -> bool {
    image.partitions_on(node).iter().all(|id| image.partitions[id].can_drop(node))
}

fn check_known(image: &Image, node: NodeId, voters: &Voters) -> Result<(), ApiError> {
    if image.brokers.contains_key(&node) || voters.members.contains(&node) {
        return Ok(());
    }
    Err(ErrorCode::BROKER_ID_NOT_REGISTERED
        .because(format!("there is no node {node}; see `highwater nodes list`")))
}

/// Checks that stopping `node` leaves its partitions writable and the quorum with a majority. Other drained
/// nodes may stop at any moment, so they count as down.
fn check_harmless(
    image: &Image,
    node: NodeId,
    hosted: &[PartitionId],
    voters: &Voters,
) -> Result<(), ApiError> {
    let stays = |&id: &NodeId| id != node && image.maintenance_state_of(id) != MaintenanceState::Drained;
    let is_harmed = |&id: &&PartitionId| {
        let partition = &image.partitions[id];
        !partition
            .can_commit_with(partition.isr.iter().copied().filter(|id| stays(id) && image.is_active(*id)))
    };
    let harmed = Vec::from_iter(hosted.iter().filter(is_harmed).copied());
    // On a combined node, the broker is fenced sooner than the voter is seen to be dead.
    let is_down = |id| image.brokers.contains_key(id) && !image.is_active(*id);
    let left = voters.liveness.iter().filter(|&(id, &is_live)| is_live && !is_down(id) && stays(id)).count();
    let mut harms = Vec::new();
    if !harmed.is_empty() {
        harms.push(format!("leave {} with too few replicas in sync to take writes", image.names_of(&harmed)));
    }
    if voters.liveness.contains_key(&node) && left * 2 <= voters.liveness.len() {
        harms.push(format!("leave {left} of {} voters, which is no quorum", voters.liveness.len()));
    }
    if harms.is_empty() {
        return Ok(());
    }
    let drained =
        image.maintenance_states.iter().filter(|&(&id, &it)| it == MaintenanceState::Drained && id != node);
    let remedy = match Vec::from_iter(drained.map(|(id, _)| *id))[..] {
        [] => "bring the missing nodes back first, or add replicas; `highwater check` says how".into(),
        ref others => format!("nodes {others:?} are drained already, so restart or undrain them first"),
    };
    Err(ErrorCode::POLICY_VIOLATION
        .because(format!("stopping node {node} would {}; {remedy}", harms.join(", and "))))
}
