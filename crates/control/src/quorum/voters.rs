//! Adds and removes voters on an operator's request (KIP-853).
//!
//! A controller that is new to a running quorum copies the log as an observer. A removed voter becomes an
//! observer again.

use std::collections::BTreeSet;
use std::time::Duration;

use openraft::async_runtime::WatchReceiver;
use openraft::{ChangeMembers, Instant};
use tokio::time::{sleep, timeout};
use wire::peer::{ChangeVotersRequest, DescribeVotersResponse, MetadataFollower, VoterChange};
use wire::platform::Address;
use wire::{ApiError, ErrorCode};

use super::Quorum;
use super::types::{Members, Voter};

const RETRY: Duration = Duration::from_millis(50);
const IN_FLIGHT: i64 = 10;

impl Quorum {
    /// `None` unless this node leads.
    pub fn describe_members(&self) -> Option<DescribeVotersResponse> {
        let term = self.active_term()?;
        let metrics = self.metrics.borrow_watched();
        let (members, end) = (metrics.membership_config.membership(), metrics.last_log_index? + 1);
        let last = end.cast_signed();
        let follower = |(voter, address): (&Voter, &Address)| {
            let matched = metrics.replication.as_ref().and_then(|all| *all.get(voter)?);
            let heard_at = metrics.heartbeat.as_ref().and_then(|all| *all.get(voter)?);
            let (end, silence_ms) = match *voter == self.me {
                true => (end.cast_signed(), 0),
                false => (
                    matched.map_or(-1, |it| it.index.cast_signed() + 1),
                    heard_at.map_or(-1, |at| at.into_inner().elapsed().as_millis() as i64),
                ),
            };
            let addresses = vec![self.configured.get(&voter.node).unwrap_or(address).clone()];
            let (Voter { node, store }, votes) = (*voter, members.voter_ids().any(|it| it == *voter));
            // Allow a small lag, because the latest entries may still be in flight.
            let is_live =
                (0..self.patience().as_millis() as i64).contains(&silence_ms) && end + IN_FLIGHT >= last;
            MetadataFollower { node, store, votes, end, silence_ms, addresses, is_live }
        };
        Some(DescribeVotersResponse {
            leader: self.me.node,
            term,
            committed: metrics.last_applied?.index + 1,
            followers: members.nodes().map(follower).collect(),
            ..DescribeVotersResponse::default()
        })
    }

    /// Returns once the change is committed.
    pub async fn change_voters(&self, request: &ChangeVotersRequest) -> Result<(), ApiError> {
        let mut obstacle = ErrorCode::REQUEST_TIMED_OUT.because("another change of the voters is under way");
        let work = async {
            let _turn = self.changing.lock().await;
            let change = loop {
                match self.plan(request) {
                    Err(error) if error.code == ErrorCode::REQUEST_TIMED_OUT => obstacle = error,
                    planned => break planned?,
                }
                sleep(RETRY).await;
            };
            obstacle.message = "the voters did not agree in time; the change may still be made".into();
            let changed = self.raft.change_membership(change, true).await;
            changed.map(drop).map_err(|error| ErrorCode::NOT_CONTROLLER.because(error.to_string()))
        };
        let outcome = timeout(Duration::from_millis(request.wait_ms.into()), work).await;
        outcome.unwrap_or(Err(obstacle))?;
        let what = match request.change {
            VoterChange::Add => "votes from now on",
            VoterChange::Remove => "no longer votes",
            VoterChange::Forget => "has left the cluster",
        };
        tracing::info!("controller {} {what}, because an operator asked", request.node);
        Ok(())
    }

    fn plan(&self, request: &ChangeVotersRequest) -> Result<ChangeMembers<Voter, Address>, ApiError> {
        let deposed = || ErrorCode::NOT_CONTROLLER.because("another controller has taken over");
        let described = self.describe_members().ok_or_else(deposed)?;
        let Some(members) = self.committed_members().filter(|it| it.get_joint_config().len() == 1) else {
            return Err(ErrorCode::REQUEST_TIMED_OUT.because("another change of the voters is under way"));
        };
        let is_live = |it: &&MetadataFollower| it.is_live && it.end >= described.committed.cast_signed();
        let live =
            described.followers.iter().filter(is_live).map(|it| Voter { node: it.node, store: it.store });
        plan(&members, &live.collect(), request)
    }

    pub async fn transfer_leadership(&self, successor: &MetadataFollower) {
        _ = self.raft.trigger().transfer_leader(Voter { node: successor.node, store: successor.store }).await;
    }

    fn committed_members(&self) -> Option<Members> {
        let metrics = self.metrics.borrow_watched();
        let members = &metrics.membership_config;
        (*members == metrics.committed_membership_config).then(|| members.membership().clone())
    }

    /// Finishes a membership change that was left in joint consensus, and transfers the leadership if this
    /// node is no longer a voter.
    pub(super) async fn tidy_voters(&self) -> ! {
        loop {
            sleep(if self.is_leader() { self.election_timeout / 2 } else { self.patience() }).await;
            let _turn = self.changing.lock().await;
            let Some(members) = self.active_term().and_then(|_| self.committed_members()) else { continue };
            if let [_, goal] = &members.get_joint_config()[..] {
                let change = ChangeMembers::ReplaceAllVoters(goal.clone());
                _ = timeout(self.patience_for_commit(), self.raft.change_membership(change, true)).await;
            } else if members.voter_ids().all(|it| it != self.me) {
                let voters =
                    self.describe_members().into_iter().flat_map(|it| it.followers).filter(|it| it.votes);
                if let Some(successor) = voters.max_by_key(|it| (it.end, -it.silence_ms)) {
                    self.transfer_leadership(&successor).await;
                }
            }
        }
    }
}

/// Validates a request and returns its membership change. `live` holds the members that answer and have every
/// committed entry. REQUEST_TIMED_OUT means that the caller should retry.
fn plan(
    members: &Members,
    live: &BTreeSet<Voter>,
    &ChangeVotersRequest { change, node, store, .. }: &ChangeVotersRequest,
) -> Result<ChangeMembers<Voter, Address>, ApiError> {
    let (voter, mut voters) = (Voter { node, store }, BTreeSet::from_iter(members.voter_ids()));
    let current = voters.iter().copied().find(|it| it.node == node);
    match (change, current) {
        (VoterChange::Add, Some(_)) => {
            Err(ErrorCode::DUPLICATE_VOTER.because(format!("controller {node} votes already")))
        }
        (VoterChange::Add, None) if members.get_node(&voter).is_none() => Err(ErrorCode::INVALID_REQUEST
            .because(format!(
                "no controller {node} with directory id {store} observes the quorum; start it first, with \
                 controller.quorum.bootstrap.servers naming a voter"
            ))),
        (VoterChange::Add, None) if !live.contains(&voter) => Err(ErrorCode::REQUEST_TIMED_OUT
            .because(format!("controller {node} has not caught up with the metadata; check that it runs"))),
        (VoterChange::Add, None) => Ok(ChangeMembers::AddVoterIds([voter].into())),
        (VoterChange::Remove, None) => {
            Err(ErrorCode::VOTER_NOT_FOUND.because(format!("controller {node} is not a voter")))
        }
        (VoterChange::Remove, Some(current)) if current != voter => Err(ErrorCode::VOTER_NOT_FOUND
            .because(format!("the directory id of voter {node} is {}, not {store}", current.store))),
        (VoterChange::Remove, Some(_)) if voters.len() == 1 => Err(ErrorCode::VOTER_NOT_FOUND
            .because(format!("controller {node} is the only voter; add another first"))),
        (VoterChange::Remove, Some(_)) => {
            voters.remove(&voter);
            // Without a live majority of the remaining voters, the change could be neither
            // committed nor undone.
            let absent: Vec<_> = voters.difference(live).map(|it| it.node).collect();
            if absent.len() * 2 >= voters.len() {
                return Err(ErrorCode::REQUEST_TIMED_OUT.because(format!(
                    "without controller {node} no majority would be left, because voters {absent:?} do not keep \
                     up; bring them back, or remove them first"
                )));
            }
            Ok(ChangeMembers::RemoveVoters([voter].into()))
        }
        (VoterChange::Forget, Some(_)) => Err(ErrorCode::INVALID_REQUEST
            .because(format!("controller {node} is a voter; remove it from the quorum first"))),
        (VoterChange::Forget, None) => {
            let selves: BTreeSet<_> = members.non_write_voter_ids().filter(|it| it.node == node).collect();
            if selves.is_empty() {
                let why = format!("controller {node} is not in the cluster");
                return Err(ErrorCode::CONTROLLER_ID_NOT_REGISTERED.because(why));
            }
            Ok(ChangeMembers::RemoveNodes(selves))
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use wire::{NodeId, Uuid};

    use super::*;

    fn voter(id: i32) -> Voter {
        Voter { node: NodeId(id), store: Uuid(id as u128) }
    }

    #[test]
    fn a_change_is_refused_unless_the_quorum_would_go_on() {
        use VoterChange::*;
        let nodes: BTreeMap<_, _> = (1..=4).map(|id| (voter(id), Address::default())).collect();
        for (voters, live, change, (node, store), code) in [
            (3, &[1, 2, 4][..], Add, (4, 4), ErrorCode::NONE),
            (3, &[1, 2, 3], Add, (4, 4), ErrorCode::REQUEST_TIMED_OUT),
            (3, &[1, 2, 4], Add, (4, 9), ErrorCode::INVALID_REQUEST),
            (3, &[1, 2, 3], Add, (3, 9), ErrorCode::DUPLICATE_VOTER),
            (3, &[1, 2], Remove, (3, 3), ErrorCode::NONE),
            (3, &[1, 2], Remove, (2, 2), ErrorCode::REQUEST_TIMED_OUT),
            (3, &[1, 2, 3], Remove, (3, 9), ErrorCode::VOTER_NOT_FOUND),
            (3, &[1, 2, 3], Remove, (4, 4), ErrorCode::VOTER_NOT_FOUND),
            (1, &[1], Remove, (1, 1), ErrorCode::VOTER_NOT_FOUND),
            (3, &[1, 2], Forget, (4, 0), ErrorCode::NONE),
            (3, &[1, 2], Forget, (3, 0), ErrorCode::INVALID_REQUEST),
            (3, &[1, 2], Forget, (5, 0), ErrorCode::CONTROLLER_ID_NOT_REGISTERED),
        ] {
            let members = Members::new(vec![(1..=voters).map(voter).collect()], nodes.clone()).unwrap();
            let request = ChangeVotersRequest { change, node: NodeId(node), store: Uuid(store), wait_ms: 0 };
            let planned = plan(&members, &live.iter().copied().map(voter).collect(), &request);
            assert_eq!(ApiError::fields(&planned).0, code, "{request:?} with {live:?} of {voters} live");
        }
    }
}
