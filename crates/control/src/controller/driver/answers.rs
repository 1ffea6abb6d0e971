//! The controller's handlers for requests from other nodes.

use std::collections::BTreeMap;
use std::time::Duration;

use cluster::client::Link;
use cluster::config::CLUSTER_WIDE;
use cluster::metadata::FORMAT;
use futures_util::future::join_all;
use tokio::time::{sleep, timeout};
use wire::peer::*;
use wire::{ErrorCode, NodeId, Uuid, platform};

use super::{Driver, PROBE_INTERVAL};
use crate::controller::{Controller, Voters};
use crate::quorum::JoinRequest;

impl Driver {
    pub async fn describe(&self, request: ProbeRequest) -> ProbeResponse {
        let wait = Duration::from_millis(request.wait_ms.into());
        let is_active = timeout(wait, self.is_active.subscribe().wait_for(|it| *it)).await.is_ok();
        ProbeResponse { is_active, profile: self.profile(), ..self.quorum.describe() }
    }

    fn profile(&self) -> Profile {
        Profile {
            rack: self.config.rack.clone(),
            release: self.config.release.into(),
            format: FORMAT,
            sync_ms: self.quorum.sync_time().as_millis() as u32,
            tolerates_silence: !self.config.stall.replaces_silent,
            tolerates_slowness: !self.config.stall.leaves_out_slow,
        }
    }

    /// Asks each live controller for its profile. Controllers that do not answer are left out.
    pub(super) async fn profiles(&self, quorum: &DescribeVotersResponse) -> BTreeMap<NodeId, Profile> {
        self.profiles_of(Vec::from_iter(quorum.followers.iter().filter(|it| it.is_live))).await
    }

    async fn profiles_of(&self, members: Vec<&MetadataFollower>) -> BTreeMap<NodeId, Profile> {
        let ask = async |member: &MetadataFollower| {
            let mut link = Link::new(self.quorum.network(), member.addresses.first()?.clone());
            let answer = link.call(&ProbeRequest::default(), self.config.election_timeout).await.ok()?;
            Some((answer.node, answer.profile))
        };
        join_all(members.into_iter().map(ask)).await.into_iter().flatten().collect()
    }

    /// Handles Join, which every controller sends when it starts.
    pub async fn admit(&self, request: JoinRequest) -> ErrorCode {
        let (node, code) = (request.voter.node, self.quorum.admit(request).await);
        if code.is_error() {
            return code;
        }
        let noted = self.requests.decide(move |_, draft, _| {
            Controller::note_returned_voter(draft, node);
            // A restart ends a drain. For a node that is also a broker, the registration does that.
            if !draft.image().brokers.contains_key(&node) {
                Controller::restarted(draft, node);
            }
        });
        noted.await.map_or(ErrorCode::NOT_CONTROLLER, |()| ErrorCode::NONE)
    }

    pub async fn register(&self, request: RegisterRequest) -> Option<RegisterResponse> {
        let has_outdated_voter = self.quorum.has_outdated_voter(request.node, request.store);
        let registered = self.requests.decide(move |controller, draft, now| {
            // A node that lost its disk must become a voter again before its broker registers. A full ISR
            // then tells the operator that the quorum has recovered too.
            if has_outdated_voter {
                return Err(ErrorCode::INVALID_VOTER_KEY.because("it does not vote in the quorum again yet"));
            }
            controller.register(draft, &request, now)
        });
        Some(match registered.await? {
            Ok(epoch) => RegisterResponse { epoch, ..RegisterResponse::default() },
            Err(error) => RegisterResponse {
                error_code: error.code,
                error_message: error.message,
                ..RegisterResponse::default()
            },
        })
    }

    /// Does not wait for a commit, so a slow metadata disk cannot make a broker's session expire.
    pub fn heartbeat(&self, request: &HeartbeatRequest) -> Option<HeartbeatResponse> {
        let image = self.quorum.image();
        let heard = self.consult(|controller| controller.heartbeat(&image, request, platform::now()))?;
        if heard == Ok(true) {
            self.must_tick.notify_one();
        }
        let interval_ms = self.config.heartbeat_interval.as_millis() as u32;
        Some(HeartbeatResponse {
            error_code: heard.err().unwrap_or(ErrorCode::NONE),
            interval_ms,
            version: image.version,
            longest_silence_ms: match self.config.stall.replaces_silent {
                true => self.config.longest_silence().as_millis() as u32,
                false => 0,
            },
        })
    }

    pub async fn fetch_metadata(&self, request: FetchMetadataRequest) -> Option<FetchMetadataResponse> {
        let (mut applied, mut is_active) = (self.quorum.applied(), self.is_active.subscribe());
        if request.generation > applied.borrow().image.cluster.generation {
            return None;
        }
        let is_foreign = |origin| request.origin != Uuid::ZERO && request.origin != origin;
        let members = applied.borrow().members_version();
        let news = applied.wait_for(|it| {
            it.image.version != request.version
                || is_foreign(it.image.cluster.origin)
                || it.members_version() != members
        });
        tokio::select! {
            biased;
            _ = is_active.wait_for(|it| !it) => return None,
            _ = timeout(Duration::from_millis(request.wait_ms.into()), news) => {}
        }
        let mut response =
            FetchMetadataResponse { voters: self.quorum.voters(), ..FetchMetadataResponse::default() };
        let (image, batches) = {
            let applied = applied.borrow();
            (applied.image.clone(), applied.batches_since(request.version).filter(|_| request.version > 0))
        };
        if is_foreign(image.cluster.origin) {
            response.error_code = ErrorCode::INCONSISTENT_CLUSTER_ID;
        } else if request.version > image.version {
            return None;
        } else if let Some(batches) = batches {
            response.batches = batches;
        } else {
            self.add_snapshot(&request, &mut response).await;
        }
        Some(response)
    }

    /// Describes the quorum, with the brokers as observers. A broker knows only metadata versions, so its
    /// position in the Raft log is estimated as the committed position minus the batches that it lacks.
    pub async fn describe_voters(&self, request: DescribeVotersRequest) -> Option<DescribeVotersResponse> {
        let (mut response, image) = (self.quorum.describe_members()?, self.quorum.image());
        if request.wants_profiles {
            response.profiles = self.profiles(&response).await;
            let defaults =
                self.config.explicit.iter().filter(|(name, _)| CLUSTER_WIDE.contains(&name.as_str()));
            response.defaults = defaults.map(|(name, value)| (name.clone(), value.clone())).collect();
        }
        response.listener = self.config.listeners.iter().find(|it| it.is_controller)?.name.clone();
        for (node, version, heard_at) in self.consult(|controller| controller.followers(&image))? {
            if response.followers.iter().all(|it| it.node != node) {
                response.followers.push(MetadataFollower {
                    node,
                    store: image.brokers[&node].directory,
                    end: response
                        .committed
                        .saturating_sub(image.version.saturating_sub(version))
                        .cast_signed(),
                    silence_ms: (platform::now() - heard_at).as_millis() as i64,
                    ..MetadataFollower::default()
                });
            }
        }
        Some(response)
    }

    pub async fn alter_partitions(&self, request: AlterPartitionsRequest) -> Option<Acknowledgement> {
        let error_code = self
            .requests
            .decide(move |controller, draft, _| controller.alter_partitions(draft, &request))
            .await?;
        Some(Acknowledgement { error_code })
    }

    pub async fn allocate_producer_ids(
        &self,
        request: AllocateProducerIdsRequest,
    ) -> Option<AllocateProducerIdsResponse> {
        let first = self
            .requests
            .decide(move |_, draft, _| Controller::allocate_producer_ids(draft, request.count))
            .await?;
        Some(AllocateProducerIdsResponse { error_code: ErrorCode::NONE, first })
    }

    pub async fn administer(&self, request: AdministerRequest) -> Option<AdministerResponse> {
        let takes_default = |change: &Change| matches!(change, Change::CreateTopic(topic) if topic.replication_factor == -1 && topic.assignments.is_empty());
        // Wait while the first brokers register, or a topic with the default replication factor would keep
        // too few replicas permanently.
        while request.changes.iter().any(takes_default)
            && self.consult(|controller| controller.awaits_brokers(&self.quorum.image(), platform::now()))?
        {
            sleep(PROBE_INTERVAL).await;
        }
        let (quorum, mut voters) = (self.quorum.describe_members()?, Voters::default());
        for member in &quorum.followers {
            voters.members.insert(member.node);
            voters.liveness.extend(member.votes.then_some((member.node, member.is_live)));
        }
        if request.changes.iter().any(|it| matches!(it, Change::Operate(Order::Finalize(_)))) {
            // A controller that has just restarted can answer before it counts as live again.
            let profiles = self.profiles_of(Vec::from_iter(&quorum.followers)).await;
            voters.formats = profiles.into_iter().map(|(id, it)| (id, it.format)).collect();
        }
        let outcomes = self
            .requests
            .decide(move |controller, draft, _| controller.administer(draft, &request, &voters))
            .await?;
        Some(AdministerResponse {
            error_code: ErrorCode::NONE,
            version: self.quorum.image().version,
            outcomes,
        })
    }
}
