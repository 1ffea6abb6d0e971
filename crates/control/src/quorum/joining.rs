//! How a quorum forms, and how a controller that lost its disk becomes a voter again (as in KIP-853).

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use cluster::client::{CallError, Link};
use futures_util::future::join_all;
use openraft::ChangeMembers;
use openraft::async_runtime::WatchReceiver;
use tokio::time::{sleep, timeout};
use wire::peer::{DENIED, ProbeRequest};
use wire::platform::{self, Address};
use wire::{ErrorCode, Uuid};

use super::messages::JoinRequest;
use super::types::{Members, Voter};
use super::{Quorum, REPLACED};

const RETRY: Duration = Duration::from_millis(50);
const COMPLAINT_INTERVAL: Duration = Duration::from_secs(10);

impl Quorum {
    /// Joins or founds the quorum. Returns once this node is a member at its current address.
    pub(super) async fn join(&self, seeds: Vec<Address>, cluster: Uuid) -> Result<(), String> {
        let link = |address| Link::new(self.network(), address);
        let (mut seeds, mut links) = (Vec::from_iter(seeds.into_iter().map(link)), Vec::<Link>::new());
        let mut complain_at = platform::now() + COMPLAINT_INTERVAL;
        loop {
            let obstacle = self.form(&mut seeds).await?;
            let mut known: BTreeSet<_> = self.voters().into_iter().map(|(_, address)| address).collect();
            for seed in &mut seeds {
                known.insert(seed.address().clone());
            }
            let generation = if self.is_blank() { u64::MAX } else { self.fence.generation() };
            let request = JoinRequest { cluster, voter: self.me, address: self.address.clone(), generation };
            links.retain(|it| known.remove(it.address()));
            links.extend(known.into_iter().map(link));
            let asked =
                join_all(links.iter_mut().map(|it| it.call(&request, self.patience_for_commit()))).await;
            let failure = |(link, answer): (&Link, &Result<_, CallError>)| {
                Some(format!("at {} {}", link.address(), answer.as_ref().err()?))
            };
            let failures = Vec::from_iter(links.iter().zip(&asked).filter_map(failure));
            let answers = Vec::from_iter(asked.into_iter().flatten());
            if answers.iter().any(|it| it.error_code == ErrorCode::FENCED_LEADER_EPOCH) {
                return Err(REPLACED.into());
            }
            for answer in answers {
                match answer.error_code {
                    ErrorCode::NONE => return Ok(()),
                    ErrorCode::INCONSISTENT_CLUSTER_ID => {
                        return Err(format!(
                            "this node belongs to cluster {cluster}, and the active controller to another; correct \
                             controller.quorum.voters, or empty this node's directories to join that one"
                        ));
                    }
                    _ => {}
                }
            }
            if platform::now() >= complain_at {
                complain_at = platform::now() + COMPLAINT_INTERVAL;
                let obstacle = obstacle.unwrap_or_else(|| {
                    ["most of the voters must be running".into()]
                        .into_iter()
                        .chain(failures)
                        .collect::<Vec<_>>()
                        .join("; ")
                });
                tracing::warn!("the metadata quorum has no leader yet: {obstacle}");
            }
            sleep(RETRY).await;
        }
    }

    /// Founds the quorum if this node is the lowest of the voters and all are blank. Returns a description of
    /// the obstacle, if a voter is unreachable or misconfigured.
    ///
    /// A blank majority is not enough: voters that lost their disks would start a second history.
    async fn form(&self, seeds: &mut [Link]) -> Result<Option<String>, String> {
        if !self.is_blank() {
            return Ok(None);
        }
        let mut members = BTreeMap::new();
        for seed in seeds {
            let address = seed.address().clone();
            match seed.call(&ProbeRequest::waiting(Duration::ZERO), self.patience()).await {
                Ok(it) if it.is_denied => return Ok(Some(format!("at {address} {DENIED}"))),
                Ok(it) if it.is_blank => members.insert(Voter { node: it.node, store: it.store }, address),
                Ok(_) => return Ok(None),
                Err(error) => {
                    return Ok(Some(format!("a new cluster needs every voter, and at {address} {error}")));
                }
            };
        }
        let found = || members.keys().map(|voter| voter.node);
        if !self.configured.is_empty() && !found().eq(self.configured.keys().copied()) {
            let found: Vec<_> = found().collect();
            return Ok(Some(format!("controller.quorum.voters leads to nodes {found:?}; correct its ids")));
        }
        if !self.may_found {
            return Err(
                "every voter's disk is blank, and auto.create.cluster.enable=false forbids a new cluster; \
                mount the right volumes, or restore a backup with `highwater quorum recover`"
                    .into(),
            );
        }
        if members.keys().next() == Some(&self.me) {
            // This fails only if another controller has contacted this node meanwhile.
            _ = self.raft.initialize(members).await;
        }
        Ok(None)
    }

    /// Founds a quorum of this node alone, without the network.
    #[cfg(test)]
    pub async fn found_alone(&self) {
        self.raft.initialize(BTreeMap::from([(self.me, self.address.clone())])).await.unwrap();
    }

    /// Takes one step towards making a controller a member. Returns `NONE` once no step is left.
    pub async fn admit(&self, request: JoinRequest) -> ErrorCode {
        let (cluster, is_vacant) = {
            let image = &self.applied.borrow().image;
            (image.cluster.id, image.recovery.returning_voters.contains(&request.voter.node))
        };
        if self.active_term().is_none() {
            return ErrorCode::NOT_CONTROLLER;
        }
        if request.cluster != Uuid::ZERO && request.cluster != cluster {
            // A cluster that is being founded has no id yet.
            return if cluster == Uuid::ZERO {
                ErrorCode::NOT_CONTROLLER
            } else {
                ErrorCode::INCONSISTENT_CLUSTER_ID
            };
        }
        let Ok(_turn) = self.changing.try_lock() else { return ErrorCode::REQUEST_TIMED_OUT };
        let (members, is_committed, has_caught_up) = {
            let metrics = self.metrics.borrow_watched();
            let matched = metrics.replication.as_ref().and_then(|all| *all.get(&request.voter)?);
            let members = &metrics.membership_config;
            (
                members.membership().clone(),
                *members == metrics.committed_membership_config,
                matched >= *members.log_id(),
            )
        };
        // Fence a controller of a replaced quorum. Members are exempt, because a member that has only begun
        // to copy the log does not know the new generation yet.
        if request.generation < self.fence.generation() && members.get_node(&request.voter).is_none() {
            return ErrorCode::FENCED_LEADER_EPOCH;
        }
        let Some(step) = next_step(&members, &request, has_caught_up, is_vacant) else {
            return if is_committed { ErrorCode::NONE } else { ErrorCode::REQUEST_TIMED_OUT };
        };
        if let Some(change) = step.filter(|_| is_committed) {
            let makes_voter = matches!(change, ChangeMembers::ReplaceAllVoters(_));
            let changed =
                timeout(self.patience_for_commit(), self.raft.change_membership(change, false)).await;
            if makes_voter && matches!(changed, Ok(Ok(_))) {
                tracing::info!("controller {} has copied the metadata and votes again", request.voter.node);
            }
        }
        ErrorCode::REQUEST_TIMED_OUT
    }
}

/// The next membership change for a joining node. `None` means that the node has joined, and `Some(None)`
/// that it must wait.
fn next_step(
    members: &Members,
    JoinRequest { voter, address, .. }: &JoinRequest,
    has_caught_up: bool,
    is_vacant: bool,
) -> Option<Option<ChangeMembers<Voter, Address>>> {
    let is_former_self = |other: &Voter| other.node == voter.node && other != voter;
    let stale: BTreeSet<_> = members.non_write_voter_ids().filter(is_former_self).collect();
    Some(if members.get_joint_config().len() > 1 {
        // The quorum is in joint consensus, and the leader is about to finish that change.
        None
    } else if members.get_node(voter) != Some(address) {
        Some(ChangeMembers::SetNodes([(*voter, address.clone())].into()))
    } else if !stale.is_empty() {
        Some(ChangeMembers::RemoveNodes(stale))
    } else if members.voter_ids().any(|other| is_former_self(&other))
        || is_vacant && members.voter_ids().all(|other| other != *voter)
    {
        let voters = members.voter_ids().filter(|other| !is_former_self(other)).chain([*voter]);
        has_caught_up.then(|| ChangeMembers::ReplaceAllVoters(voters.collect()))
    } else {
        return None;
    })
}
