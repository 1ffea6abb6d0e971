//! What share partitions need of their broker, and of the other brokers.

use std::pin::pin;
use std::sync::Arc;
use std::time::Instant;

use cluster::client::Pool;
use cluster::config::{OffsetReset, ShareConfig, SharePolicy};
use cluster::membership::Controllers;
use cluster::metadata::{OFFSETS_TOPIC, SHARE_STATE_TOPIC};
use tokio::sync::Mutex;
use tokio::time::timeout;
use wire::peer::{AdministerRequest, Change};
use wire::platform::{self, Platform};
use wire::share::{FindSubscriberRequest, ShareOutcome, ShareStateRequest, ShareStateResponse, StateOrder};
use wire::{ApiError, ErrorCode, NodeId, Request};

use crate::coordinator::groups::Groups;
use crate::coordinator::share_states::ShareStates;
use crate::coordinator::{Coordinator, partition_of};
use crate::decompression::Decompression;
use crate::replication::{Calls, Replicas};
use crate::tiering::Tiering;

/// The parts of a broker that share groups use.
pub struct Parts {
    pub platform: Platform,
    pub replicas: Arc<Replicas>,
    pub controllers: Arc<Controllers>,
    pub groups: Arc<Coordinator<Groups>>,
    pub states: Arc<Coordinator<ShareStates>>,
    pub tiering: Arc<Tiering>,
    pub decompression: Decompression,
    pub pool: Arc<Pool>,
}

pub(super) struct Host {
    pub parts: Parts,
    pub calls: Calls,
    /// Held while a topic is being created, so that many partitions send one request.
    creating: Mutex<()>,
    /// When the controller was last asked for the metadata's version, and its answer. Many partitions share one request.
    last_version: Mutex<Option<(Instant, u64)>>,
}

impl Host {
    pub fn new(parts: Parts) -> Self {
        let calls = Calls::new(parts.replicas.clone());
        Self { calls, parts, creating: Mutex::default(), last_version: Mutex::default() }
    }

    pub fn config(&self) -> &ShareConfig {
        &self.parts.replicas.config().share
    }

    pub fn policy(&self, group: &str) -> SharePolicy {
        self.config().policy(self.parts.replicas.image().group_settings(group))
    }

    /// As `policy`, with every change that was acknowledged before this call. While no controller answers, it waits,
    /// unless the known reset is `earliest`, which skips no record.
    pub async fn newest_policy(&self, group: &str) -> SharePolicy {
        let mut caught_up = pin!(async {
            let version = self.newest_version().await;
            _ = self.parts.replicas.images().wait_for(|image| image.version >= version).await;
        });
        let mut has_warned = false;
        while timeout(self.config().write_timeout, &mut caught_up).await.is_err()
            && !matches!(self.policy(group).offset_reset, OffsetReset::Earliest)
        {
            if !std::mem::replace(&mut has_warned, true) {
                tracing::warn!("group {group:?} waits to begin, because no controller confirms its settings");
            }
        }
        self.policy(group)
    }

    async fn newest_version(&self) -> u64 {
        let called_at = platform::now();
        let mut last = self.last_version.lock().await;
        if let Some((_, version)) = last.filter(|&(asked_at, _)| asked_at > called_at) {
            return version;
        }
        let (asked_at, nothing) = (platform::now(), AdministerRequest::default());
        let response = self.parts.controllers.line().ask(&nothing, self.config().write_timeout).await;
        last.insert((asked_at, response.version)).1
    }

    pub fn now_ms(&self) -> i64 {
        self.parts.platform.host.wall_clock_ms()
    }

    pub async fn call<R: Request>(&self, broker: NodeId, request: &R) -> Result<R::Response, ApiError> {
        let answer = self.calls.call(broker, request, self.config().write_timeout).await;
        answer.map_err(|error| {
            ErrorCode::COORDINATOR_NOT_AVAILABLE.because(format!("broker {broker} does not answer: {error}"))
        })
    }

    fn coordinator(&self, topic: &str, group: &str) -> Result<NodeId, ApiError> {
        let image = self.parts.replicas.image();
        let index = image.topics_by_name.get(topic).map_or(0, |it| partition_of(group, it.partitions));
        image.partition_named(topic, index).ok().and_then(|(_, partition)| partition.leader).ok_or_else(
            || {
                ErrorCode::COORDINATOR_NOT_AVAILABLE
                    .because(format!("{topic}:{index} has no leader; see `highwater status`"))
            },
        )
    }

    /// Returns once this broker's metadata has the topic.
    pub async fn ensure_topic(&self, name: &str, settings: &[(&str, &str)]) -> Result<(), ApiError> {
        let Parts { replicas, controllers, platform, .. } = &self.parts;
        let exists = || replicas.image().topics_by_name.contains_key(name);
        if exists() {
            return Ok(());
        }
        let patience = self.config().write_timeout;
        let create = async {
            let _turn = self.creating.lock().await;
            if exists() {
                return None;
            }
            let mut topic = replicas.config().new_topic(name.into(), &*platform.host);
            topic.settings.extend(settings.iter().map(|&(name, value)| (name.into(), value.into())));
            let request =
                AdministerRequest { changes: vec![Change::CreateTopic(topic)], validate_only: false };
            let response = controllers.line().ask(&request, patience).await;
            _ = replicas.images().wait_for(|image| image.version >= response.version).await;
            response.outcomes.into_iter().next().map(|outcome| outcome.error_message)
        };
        let why =
            timeout(patience, create).await.ok().flatten().unwrap_or_else(|| "no controller answers".into());
        match exists() {
            true => Ok(()),
            false => {
                Err(ErrorCode::COORDINATOR_NOT_AVAILABLE
                    .because(format!("{name} could not be created: {why}")))
            }
        }
    }

    /// One attempt. A claim's RESOURCE_NOT_FOUND is a response, and no error.
    pub async fn ask_state(&self, group: &str, order: StateOrder) -> Result<ShareStateResponse, ApiError> {
        self.parts.replicas.image().require_format(2)?;
        self.ensure_topic(SHARE_STATE_TOPIC, &[]).await?;
        let request = ShareStateRequest { group_id: group.into(), order };
        let response = match self.coordinator(SHARE_STATE_TOPIC, group)? {
            me if me == self.parts.replicas.config().node_id => return self.answer_state(request).await,
            other => self.call(other, &request).await?,
        };
        match response.error_code {
            ErrorCode::NONE | ErrorCode::RESOURCE_NOT_FOUND => Ok(response),
            code => Err(code.because(response.error_message)),
        }
    }

    pub async fn answer_state(&self, request: ShareStateRequest) -> Result<ShareStateResponse, ApiError> {
        let ShareStateRequest { group_id, order } = request;
        let key = group_id.clone();
        self.parts.states.ask(&key, move |states, batch| states.answer(batch, &group_id, order)).await.await
    }

    pub async fn find_subscriber(&self, group: &str, topic: &str) -> Result<(), ApiError> {
        let request = FindSubscriberRequest { group_id: group.into(), topic: topic.into() };
        outcome(self.call(self.coordinator(OFFSETS_TOPIC, group)?, &request).await?)
    }
}

pub(super) fn outcome(ShareOutcome { error_code, error_message }: ShareOutcome) -> Result<(), ApiError> {
    if error_code.is_error() { Err(error_code.because(error_message)) } else { Ok(()) }
}
