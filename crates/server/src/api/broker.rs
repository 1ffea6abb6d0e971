//! What a broker's handlers work with, and the look-ups that they share.

use std::sync::Arc;
use std::time::Duration;

use broker::coordinator::Coordinator;
use broker::coordinator::groups::Groups;
use broker::coordinator::share_states::ShareStates;
use broker::coordinator::transactions::{MarkerSender, Transactions};
use broker::decompression::Decompression;
use broker::mirror::Mirrors;
use broker::replication::{Calls, Replica, Replicas};
use broker::share::{self, Shares};
use broker::tiering::Tiering;
use cluster::client::Pool;
use cluster::config::NodeConfig;
use cluster::membership::{Controllers, ProducerIds};
use cluster::metadata::{BrokerState, Image};
use cluster::security::Quotas;
use tokio::time::timeout;
use wire::kafka::{LeaderIdAndEpoch, NodeEndpoint};
use wire::peer::{AdministerRequest, Change, NewTopic, Outcome};
use wire::platform::{Bucket, Platform};
use wire::{ApiError, ErrorCode, NodeId, PartitionId, TopicId};

use super::fetch::Sessions;
use super::groups::Subscriptions;
use super::identity::Identified;
use super::new_producers::NewProducers;
use super::produce::WeakAcksProducers;
use super::share::ShareSessions;
use super::{Caller, audit, millis, shipments};
use crate::clients::Registry;

/// For requests that name no timeout.
pub const ADMIN_TIMEOUT_MS: i32 = 20_000;
/// A request may name this many more partitions than the cluster has. The bound is for requests that hold
/// memory for each partition.
pub const SPARE_PARTITIONS: usize = 1000;
const LONGEST_ADMIN_TIMEOUT: Duration = Duration::from_secs(120);

pub struct Broker {
    pub(super) platform: Platform,
    pub(super) config: NodeConfig,
    pub(super) replicas: Arc<Replicas>,
    pub(super) controllers: Arc<Controllers>,
    pub(super) producer_ids: ProducerIds,
    pub(super) fetch_sessions: Sessions,
    pub(super) new_producers: NewProducers,
    pub(super) weak_acks_producers: WeakAcksProducers,
    pub(crate) subscriptions: Subscriptions,
    pub(super) quotas: Quotas,
    pub clients: Registry,
    pub pool: Arc<Pool>,
    pub(super) decompression: Decompression,
    pub groups: Arc<Coordinator<Groups>>,
    pub transactions: Arc<Coordinator<Transactions>>,
    pub mirrors: Mirrors,
    pub tiering: Arc<Tiering>,
    pub share_states: Arc<Coordinator<ShareStates>>,
    pub shares: Arc<Shares>,
    pub(super) share_sessions: Arc<ShareSessions>,
    pub(super) marker_sender: Arc<MarkerSender>,
    /// These do not share the marker sender's connections, because a verification can wait for markers.
    pub(super) verification_calls: Calls,
    pub(super) observations: Calls,
}

impl Identified for Broker {
    fn node(&self) -> NodeId {
        self.config.node_id
    }

    fn image(&self) -> Arc<Image> {
        self.replicas.image()
    }

    fn as_broker(&self) -> Option<&Broker> {
        Some(self)
    }
}

impl Broker {
    pub fn new(
        platform: Platform,
        config: NodeConfig,
        bucket: Option<Arc<dyn Bucket>>,
        replicas: Arc<Replicas>,
        controllers: Arc<Controllers>,
    ) -> Self {
        let (producer_ids, fetch_sessions) =
            (ProducerIds::start(controllers.line()), Sessions::new(config.fetch_session_slots));
        let (host, no_effects) = (&platform.host, Arc::new(|never| match never {}));
        let groups = Arc::new(Coordinator::new(config.clone(), host.clone(), replicas.clone(), no_effects));
        let marker_sender = Arc::new(MarkerSender {
            node: config.node_id,
            replicas: replicas.clone(),
            groups: groups.clone(),
            calls: Calls::new(replicas.clone()),
            patience: config.session_timeout,
        });
        let pool = Pool::new(config.limits.buffered_bytes);
        let transactions = Arc::new(Coordinator::new(
            config.clone(),
            host.clone(),
            replicas.clone(),
            marker_sender.clone().runner(),
        ));
        let share_states = Arc::new(Coordinator::new(
            config.clone(),
            host.clone(),
            replicas.clone(),
            Arc::new(|never| match never {}),
        ));
        let tiering = Arc::new(Tiering::new(
            platform.clone(),
            bucket,
            replicas.clone(),
            controllers.clone(),
            groups.clone(),
            share_states.clone(),
            transactions.clone(),
        ));
        let decompression = Decompression::new(platform.clone(), pool.clone(), config.limits.buffered_bytes);
        let shares = Arc::new(Shares::new(share::Parts {
            platform: platform.clone(),
            replicas: replicas.clone(),
            controllers: controllers.clone(),
            groups: groups.clone(),
            states: share_states.clone(),
            tiering: tiering.clone(),
            decompression: decompression.clone(),
            pool: pool.clone(),
        }));
        Self {
            transactions,
            tiering,
            share_states,
            share_sessions: Arc::new(ShareSessions::new(config.share.max_sessions)),
            mirrors: Mirrors::new(
                platform.clone(),
                replicas.clone(),
                groups.clone(),
                shares.clone(),
                controllers.clone(),
            ),
            new_producers: NewProducers::new(config.transactions.new_producers_per_second),
            weak_acks_producers: WeakAcksProducers::default(),
            subscriptions: Subscriptions::new(groups.clone(), pool.clone(), config.limits.buffered_bytes),
            quotas: Quotas::new(config.limits.quota_burst, config.limits.quota_window),
            clients: Registry::default(),
            decompression,
            pool,
            verification_calls: Calls::new(replicas.clone()),
            observations: Calls::new(replicas.clone()),
            platform,
            config,
            replicas,
            controllers,
            producer_ids,
            fetch_sessions,
            groups,
            shares,
            marker_sender,
        }
    }

    /// A broker that is no replica answers NOT_LEADER_OR_FOLLOWER, so that the client looks for the leader.
    pub(super) fn replica(&self, image: &Image, id: PartitionId) -> Result<Arc<Replica>, ErrorCode> {
        self.replicas.get(id).ok_or_else(|| match image.partitions.get(&id) {
            Some(_) if !self.replicas.newest_image().partitions.contains_key(&id) => {
                ErrorCode::UNKNOWN_TOPIC_OR_PARTITION
            }
            None => ErrorCode::UNKNOWN_TOPIC_OR_PARTITION,
            Some(it) if it.replicas.contains(&self.config.node_id) => ErrorCode::KAFKA_STORAGE_ERROR,
            Some(_) => ErrorCode::NOT_LEADER_OR_FOLLOWER,
        })
    }

    pub(super) fn replica_named(
        &self,
        image: &Image,
        topic: &str,
        index: i32,
    ) -> Result<Arc<Replica>, ErrorCode> {
        self.replica(image, PartitionId { topic: find_topic(image, topic, TopicId::ZERO)?, index })
    }

    /// Whether this broker may have lost a leadership that `image` still shows. Its log may then lack records
    /// that a client has seen. Reporting that would make a producer give up, or a consumer reset its
    /// position.
    pub(super) fn may_be_deposed(&self, image: &Image) -> bool {
        self.controllers.may_have_deposed(image.version)
    }

    /// The current leader, for an error that redirects the client (KIP-951). Adds its address to `endpoints`.
    pub(super) fn leader_hint(
        &self,
        (id, error): (PartitionId, ErrorCode),
        listener: &str,
        endpoints: &mut Vec<NodeEndpoint>,
    ) -> Option<LeaderIdAndEpoch> {
        if !matches!(error, ErrorCode::NOT_LEADER_OR_FOLLOWER | ErrorCode::FENCED_LEADER_EPOCH) {
            return None;
        }
        let image = self.replicas.newest_image();
        let partition = image.partitions.get(&id).filter(|it| it.successor.is_none())?;
        let leader = endpoint(&image, partition.leader?, listener)?;
        if !endpoints.contains(&leader) {
            endpoints.push(leader);
        }
        Some(LeaderIdAndEpoch { leader_id: partition.leader, leader_epoch: Some(partition.leader_epoch) })
    }

    /// The broker to report as the controller. Any active broker will do, since all forward admin requests.
    pub(super) fn controller_for_clients(&self, image: &Image) -> Option<NodeId> {
        [self.config.node_id].into_iter().chain(image.brokers.keys().copied()).find(|&id| image.is_active(id))
    }

    pub(super) fn new_topic(&self, name: String) -> NewTopic {
        self.config.new_topic(name, &*self.platform.host)
    }

    /// As `pass_on`, and logs who made each change.
    pub(super) async fn administer(
        &self,
        caller: &Caller,
        checked: Vec<Result<Change, ApiError>>,
        validate_only: bool,
        timeout_ms: i32,
    ) -> Vec<Outcome> {
        let (image, changes) = (self.replicas.image(), checked.clone());
        let outcomes = self.pass_on(caller, checked, validate_only, timeout_ms).await;
        for (change, outcome) in changes.iter().zip(&outcomes).filter(|_| !validate_only) {
            let verb = match outcome.error_code {
                ErrorCode::NONE => "did",
                ErrorCode::REQUEST_TIMED_OUT => "may have done",
                _ => continue,
            };
            change
                .iter()
                .for_each(|it| caller.audit(format_args!("{verb} {}", audit::describe(&image, it, outcome))));
        }
        outcomes
    }

    /// Forwards to the controller the changes that passed this broker's checks. Returns an outcome for each
    /// change, once this broker's metadata shows the changes.
    pub(super) async fn pass_on(
        &self,
        caller: &Caller,
        checked: Vec<Result<Change, ApiError>>,
        validate_only: bool,
        timeout_ms: i32,
    ) -> Vec<Outcome> {
        let limit = admin_timeout(timeout_ms);
        let (checked, shipments) = shipments::pack(checked.into_iter());
        let mut outcomes = Vec::new();
        let work = async {
            let (mut line, mut version) = (self.controllers.line(), 0);
            for changes in shipments {
                let response = line.ask(&AdministerRequest { changes, validate_only }, limit).await;
                outcomes.extend(response.outcomes);
                version = response.version;
            }
            _ = self.replicas.images().wait_for(|image| image.version >= version).await;
        };
        _ = caller.unless_gone(timeout(limit, work)).await;
        let mut outcomes = outcomes.into_iter();
        let silence = || {
            ErrorCode::REQUEST_TIMED_OUT
                .because("no controller answered in time; the change may still be made")
        };
        let outcome = |change: Result<_, ApiError>| change.and_then(|_| outcomes.next().ok_or_else(silence));
        checked.into_iter().map(outcome).map(|it| it.unwrap_or_else(Outcome::from)).collect()
    }
}

pub fn admin_timeout(timeout_ms: i32) -> Duration {
    millis(if timeout_ms > 0 { timeout_ms } else { ADMIN_TIMEOUT_MS }).min(LONGEST_ADMIN_TIMEOUT)
}

pub fn find_topic(image: &Image, name: &str, id: TopicId) -> Result<TopicId, ErrorCode> {
    image.find_topic(name, id).map(|topic| topic.id)
}

/// A broker's address on `listener`. `None` if the broker is fenced.
pub fn endpoint(image: &Image, id: NodeId, listener: &str) -> Option<NodeEndpoint> {
    last_endpoint(image, id, listener).filter(|_| image.state_of(id) != BrokerState::Fenced)
}

/// As `endpoint`, but also for a fenced broker.
pub fn last_endpoint(image: &Image, id: NodeId, listener: &str) -> Option<NodeEndpoint> {
    let broker = image.brokers.get(&id)?;
    let address = broker.listeners.get(listener)?;
    Some(NodeEndpoint {
        node_id: id,
        host: address.host.clone(),
        port: address.port.into(),
        rack: broker.rack.clone(),
    })
}

/// Older clients do not know KAFKA_STORAGE_ERROR, and would not retry it.
pub fn storage_error_as_known(code: ErrorCode, knows_it: bool) -> ErrorCode {
    if code == ErrorCode::KAFKA_STORAGE_ERROR && !knows_it { ErrorCode::NOT_LEADER_OR_FOLLOWER } else { code }
}

/// Whether a topic name is too long for any real client. Handlers copy or compare a name for each partition.
pub fn is_absurd(topic: &str) -> bool {
    topic.len() > 1024
}

/// Returns a check that refuses every key that occurs twice, since the items' order would decide the outcome.
pub fn refuse_repeats<K: Ord>(keys: impl Iterator<Item = K> + Clone) -> impl Fn(&K) -> Result<(), ApiError> {
    let mut seen = std::collections::BTreeMap::new();
    keys.for_each(|key| *seen.entry(key).or_insert(0) += 1);
    move |key| match seen.get(key) {
        Some(2..) => Err(ErrorCode::INVALID_REQUEST.because("the request names it more than once")),
        _ => Ok(()),
    }
}
