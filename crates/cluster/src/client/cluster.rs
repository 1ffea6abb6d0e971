//! A client of a whole cluster: finds brokers and partition leaders, and retries while they change.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use parking_lot::Mutex;
use wire::kafka::{
    MetadataRequest, MetadataRequestTopic, MetadataResponse, MetadataResponsePartition, MetadataResponseTopic,
};
use wire::platform::{Address, Network, now};
use wire::{ApiError, ErrorCode, NodeId, Request, TopicId};

use super::{CallError, Connection};

#[derive(Debug, thiserror::Error)]
pub enum ClusterError {
    #[error("no broker answered{}", .0.iter().map(|(at, why)| format!("\n  {at}: {why}")).collect::<String>())]
    Unreachable(Vec<(Address, CallError)>),
    #[error(transparent)]
    Refused(#[from] ApiError),
}

impl ClusterError {
    /// Whether authentication failed, in either direction, with every broker that was listening.
    pub fn is_denial(&self) -> bool {
        let Self::Unreachable(failures) = self else { return false };
        let mut reached = failures.iter().filter(|(_, it)| !matches!(it, CallError::Refused)).peekable();
        reached.peek().is_some() && reached.all(|(_, it)| matches!(it, CallError::Denied(_)))
    }

    /// Whether the same request may succeed once a leader is elected and known.
    pub fn is_transient(&self) -> bool {
        let Self::Refused(ApiError { code, .. }) = self else { return !self.is_denial() };
        matches!(
            *code,
            ErrorCode::UNKNOWN_TOPIC_OR_PARTITION
                | ErrorCode::UNKNOWN_TOPIC_ID
                | ErrorCode::LEADER_NOT_AVAILABLE
                | ErrorCode::NOT_LEADER_OR_FOLLOWER
                | ErrorCode::REPLICA_NOT_AVAILABLE
                | ErrorCode::BROKER_NOT_AVAILABLE
                | ErrorCode::FENCED_LEADER_EPOCH
                | ErrorCode::UNKNOWN_LEADER_EPOCH
                | ErrorCode::OFFSET_NOT_AVAILABLE
                | ErrorCode::REQUEST_TIMED_OUT
                | ErrorCode::NOT_ENOUGH_REPLICAS
                | ErrorCode::NOT_ENOUGH_REPLICAS_AFTER_APPEND
                | ErrorCode::KAFKA_STORAGE_ERROR
                | ErrorCode::NOT_CONTROLLER
                | ErrorCode::COORDINATOR_LOAD_IN_PROGRESS
                | ErrorCode::COORDINATOR_NOT_AVAILABLE
                | ErrorCode::NOT_COORDINATOR
                | ErrorCode::CONCURRENT_TRANSACTIONS
                | ErrorCode::SHARE_SESSION_NOT_FOUND
                | ErrorCode::INVALID_SHARE_SESSION_EPOCH
                | ErrorCode::SHARE_SESSION_LIMIT_REACHED
        )
    }
}

/// A topic as one broker last described it.
#[derive(Clone, Debug)]
pub struct Topic {
    pub name: String,
    pub id: TopicId,
    /// Never empty, and in the order of their indexes.
    pub partitions: Vec<MetadataResponsePartition>,
}

impl TryFrom<MetadataResponseTopic> for Topic {
    type Error = ApiError;

    fn try_from(topic: MetadataResponseTopic) -> Result<Self, ApiError> {
        let MetadataResponseTopic { error_code, name, topic_id: id, mut partitions, .. } = topic;
        let name = name.unwrap_or_default();
        partitions.sort_by_key(|partition| partition.partition_index);
        Err(match error_code {
            ErrorCode::NONE if !partitions.is_empty() => return Ok(Self { name, id, partitions }),
            ErrorCode::NONE | ErrorCode::LEADER_NOT_AVAILABLE => {
                ErrorCode::LEADER_NOT_AVAILABLE.because(format!("topic {name} is still being created"))
            }
            ErrorCode::UNKNOWN_TOPIC_OR_PARTITION => error_code.because(format!(
                "there is no topic {name}; see `highwater topics list`, or run `highwater topics create {name}`"
            )),
            ErrorCode::INVALID_TOPIC_EXCEPTION => error_code.because(format!(
                "'{name}' cannot name a topic; use up to 249 letters, digits, dots, underscores and hyphens"
            )),
            ErrorCode::TOPIC_AUTHORIZATION_FAILED => {
                error_code.because(format!("no ACL allows this on topic {name}; see `highwater acls list`"))
            }
            _ => error_code.because(format!("topic {name} is not available")),
        })
    }
}

impl Topic {
    pub fn leader(&self, index: i32) -> Result<NodeId, ApiError> {
        self.partitions.get(index as usize).and_then(|partition| partition.leader_id).ok_or_else(|| {
            ErrorCode::LEADER_NOT_AVAILABLE
                .because(format!("{}:{index} has no leader; `highwater status` says why", self.name))
        })
    }
}

/// What a client does if the cluster turns out to be Apache Kafka.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum OnKafka {
    Refuse,
    /// Sends Kafka's requests in versions that it has, and refuses to send Highwater's own.
    Adapt,
}

pub struct Cluster {
    network: Arc<dyn Network>,
    bootstrap: Vec<Address>,
    patience: Duration,
    negotiates: bool,
    /// `None` does not look for Kafka.
    on_kafka: Option<OnKafka>,
    known: Mutex<Known>,
}

#[derive(Default)]
struct Known {
    brokers: BTreeMap<NodeId, Address>,
    /// This broker is asked first, so that a command sees one broker's metadata, which never goes backwards.
    last_to_answer: Option<Address>,
    idle: BTreeMap<Address, Connection>,
    is_kafka: bool,
}

impl Cluster {
    /// How long to wait for a broker's answer before trying another broker.
    pub const ATTEMPT: Duration = Duration::from_secs(5);
    pub const PAUSE: Duration = Duration::from_millis(100);
    /// How long to retry before logging a warning.
    pub const QUIET: Duration = Duration::from_secs(3);

    /// `patience` is how long one operation is retried.
    pub fn new(network: Arc<dyn Network>, bootstrap: Vec<Address>, patience: Duration) -> Self {
        Self { network, bootstrap, patience, negotiates: false, on_kafka: None, known: Mutex::default() }
    }

    /// For a cluster that may be Kafka, or another release.
    pub fn negotiating(self) -> Self {
        Self { negotiates: true, ..self }
    }

    /// Has each new connection find out whether its broker is Kafka.
    pub fn on_kafka(self, on_kafka: OnKafka) -> Self {
        Self { on_kafka: Some(on_kafka), ..self }
    }

    /// Asks a broker, unless one has answered already.
    pub async fn is_kafka(&self) -> Result<bool, ClusterError> {
        if self.known.lock().last_to_answer.is_none() {
            self.retry(async || self.metadata(Some(&[]), false).await).await?;
        }
        Ok(self.known.lock().is_kafka)
    }

    pub fn patience(&self) -> Duration {
        self.patience
    }

    /// Repeats `attempt` through transient errors, until patience runs out.
    pub async fn retry<T>(
        &self,
        mut attempt: impl AsyncFnMut() -> Result<T, ClusterError>,
    ) -> Result<T, ClusterError> {
        let (start, mut has_warned) = (now(), false);
        loop {
            let error = match attempt().await {
                Ok(result) => return Ok(result),
                Err(error) => error,
            };
            let waited = now() - start;
            if waited >= self.patience || !error.is_transient() || self.is_wrong_address(&error) {
                return Err(error);
            }
            if waited >= Self::QUIET && !std::mem::replace(&mut has_warned, true) {
                tracing::warn!("still trying: {error}");
            }
            tokio::time::sleep(Self::PAUSE).await;
        }
    }

    /// Whether no broker has ever answered and none timed out. The address is then probably wrong, so
    /// fail at once.
    fn is_wrong_address(&self, error: &ClusterError) -> bool {
        let ClusterError::Unreachable(failures) = error else { return false };
        self.known.lock().last_to_answer.is_none()
            && !failures.iter().any(|(_, failure)| matches!(failure, CallError::TimedOut))
    }

    async fn open(&self, address: &Address) -> Result<Connection, CallError> {
        let mut connection = Connection::open(&*self.network, address, Self::ATTEMPT).await?;
        if self.negotiates || self.on_kafka.is_some() {
            connection.negotiate(Self::ATTEMPT).await?;
            self.known.lock().is_kafka = connection.is_kafka();
        }
        match self.on_kafka {
            Some(OnKafka::Refuse) if connection.is_kafka() => return Err(CallError::Kafka),
            // Highwater answers some requests that it does not advertise yet, with the advice to finish the upgrade.
            Some(_) if !connection.is_kafka() => connection.forget_versions(),
            _ => {}
        }
        Ok(connection)
    }

    /// The refusal of a request that was not sent, and that no other broker or later attempt would take.
    fn refusal(&self, error: &CallError) -> Option<ClusterError> {
        let why = match error {
            CallError::Kafka => error.to_string(),
            CallError::Unsupported(name) if self.on_kafka.is_some() => {
                format!("this release of Apache Kafka is too old for the command, which needs {name}")
            }
            _ => return None,
        };
        Some(ErrorCode::UNSUPPORTED_VERSION.because(why).into())
    }

    fn failure(&self, address: Address, error: CallError) -> ClusterError {
        self.refusal(&error).unwrap_or_else(|| ClusterError::Unreachable(vec![(address, error)]))
    }

    async fn call_at<R: Request>(
        &self,
        address: &Address,
        request: &R,
        limit: Duration,
    ) -> Result<R::Response, CallError> {
        self.exchange(address, i16::MAX, request, limit).await
    }

    async fn exchange<R: Request>(
        &self,
        address: &Address,
        newest: i16,
        request: &R,
        limit: Duration,
    ) -> Result<R::Response, CallError> {
        let idle = self.known.lock().idle.remove(address);
        // A broker closes idle connections, and that is no sign that it is down.
        let mut connection = match idle.and_then(|mut it| it.closed().now_or_never().is_none().then_some(it))
        {
            Some(connection) => connection,
            None => self.open(address).await?,
        };
        let response = match connection.version::<R>(newest) {
            Ok(version) => Ok(connection.call_at(version, request, limit).await?),
            Err(unsupported) => Err(unsupported),
        };
        self.known.lock().idle.insert(address.clone(), connection);
        response
    }

    fn address_of(&self, broker: NodeId) -> Result<Address, ApiError> {
        self.known.lock().brokers.get(&broker).cloned().ok_or_else(|| {
            ErrorCode::BROKER_NOT_AVAILABLE
                .because(format!("broker {broker} is down; see `highwater status`"))
        })
    }

    /// A connection of the caller's own.
    pub async fn connect(&self, broker: NodeId) -> Result<Connection, ClusterError> {
        let address = self.address_of(broker)?;
        self.open(&address).await.map_err(|error| self.failure(address, error))
    }

    /// The error for a call that has failed on a connection of the caller's own.
    pub fn silence_of(&self, broker: NodeId, error: CallError) -> ClusterError {
        self.address_of(broker).map_or_else(Into::into, |address| self.failure(address, error))
    }

    /// Sends a request to one broker, without retries. `wait` is how long the request lets the broker delay
    /// its response.
    pub async fn call<R: Request>(
        &self,
        broker: NodeId,
        request: &R,
        wait: Duration,
    ) -> Result<R::Response, ClusterError> {
        self.call_up_to(i16::MAX, broker, request, wait).await
    }

    /// As `call`, in no later version than `newest`.
    pub async fn call_up_to<R: Request>(
        &self,
        newest: i16,
        broker: NodeId,
        request: &R,
        wait: Duration,
    ) -> Result<R::Response, ClusterError> {
        let address = self.address_of(broker)?;
        let answer = self.exchange(&address, newest, request, wait + Self::ATTEMPT).await;
        answer.map_err(|error| self.failure(address, error))
    }

    /// Has `call_any` begin with the next broker. A broker that is cut off answers with old metadata for ever.
    pub fn turn_to_next_broker(&self) {
        let Known { brokers, last_to_answer, .. } = &mut *self.known.lock();
        let later = brokers.values().skip_while(|&address| Some(address) != last_to_answer.as_ref()).nth(1);
        *last_to_answer = later.or(brokers.values().next()).cloned();
    }

    /// Asks each broker in turn until one answers, so the request must be safe to repeat.
    pub async fn call_any<R: Request>(&self, request: &R) -> Result<R::Response, ClusterError> {
        let candidates: Vec<Address> = {
            let known = self.known.lock();
            known
                .last_to_answer
                .iter()
                .chain(&self.bootstrap)
                .chain(known.brokers.values())
                .cloned()
                .collect()
        };
        let mut failures = Vec::new();
        for address in candidates {
            if failures.iter().all(|(tried, _)| *tried != address) {
                match self.call_at(&address, request, Self::ATTEMPT).await {
                    Ok(response) => {
                        self.known.lock().last_to_answer = Some(address);
                        return Ok(response);
                    }
                    Err(error) => match self.refusal(&error) {
                        Some(refusal) => return Err(refusal),
                        None => failures.push((address, error)),
                    },
                }
            }
        }
        Err(ClusterError::Unreachable(failures))
    }

    /// The broker that last answered `call_any`, or another if that one was reached by an address that it does not
    /// advertise.
    pub fn informant(&self) -> Option<NodeId> {
        let known = self.known.lock();
        let is_it = |(_, address): &(&NodeId, &Address)| Some(*address) == known.last_to_answer.as_ref();
        known.brokers.iter().find(is_it).or(known.brokers.first_key_value()).map(|(&id, _)| id)
    }

    /// Finds a live broker, and sends it a request that is not safe to retry. The outer error means that
    /// nothing was sent. The inner error means that the outcome is unknown.
    pub async fn call_once<R: Request>(
        &self,
        request: &R,
    ) -> Result<Result<R::Response, CallError>, ClusterError> {
        self.metadata(Some(&[]), false).await?;
        let address = self.known.lock().last_to_answer.clone().expect("a broker has just answered");
        let answer = self.call_at(&address, request, self.patience + Self::ATTEMPT).await;
        answer.as_ref().err().and_then(|error| self.refusal(error)).map_or(Ok(answer), Err)
    }

    /// Describes the named topics, or all of them, and learns where the brokers are.
    pub async fn metadata(
        &self,
        topics: Option<&[String]>,
        create: bool,
    ) -> Result<MetadataResponse, ClusterError> {
        let named = |name: &String| MetadataRequestTopic { name: Some(name.clone()), ..Default::default() };
        let request = MetadataRequest {
            topics: topics.map(|names| names.iter().map(named).collect()),
            allow_auto_topic_creation: create,
            ..Default::default()
        };
        let response = self.call_any(&request).await?;
        let brokers = response.brokers.iter();
        self.known.lock().brokers =
            brokers.map(|broker| (broker.node_id, Address::new(&broker.host, broker.port as u16))).collect();
        Ok(response)
    }

    /// Describes a topic. `create` allows automatic topic creation.
    pub async fn topic(&self, name: &str, create: bool) -> Result<Topic, ClusterError> {
        let described = self.metadata(Some(&[name.into()]), create).await?.topics.pop();
        let absent = || MetadataResponseTopic { name: Some(name.into()), ..Default::default() };
        Ok(described.unwrap_or_else(absent).try_into()?)
    }

    /// Describes a topic again. Fails permanently if the topic was deleted and recreated.
    pub async fn refresh(&self, topic: &Topic) -> Result<Topic, ClusterError> {
        let fresh = self.topic(&topic.name, false).await?;
        if fresh.id != topic.id {
            let reason = format!("topic {} was deleted and created again; run the command again", topic.name);
            return Err(ErrorCode::INCONSISTENT_TOPIC_ID.because(reason).into());
        }
        Ok(fresh)
    }

    /// Sends a request to a partition's leader, and follows the leadership until `judge` accepts an answer.
    pub async fn call_leader<R: Request, T>(
        &self,
        topic: &mut Topic,
        index: i32,
        request: &R,
        wait: Duration,
        judge: impl Fn(R::Response) -> Result<T, ApiError>,
    ) -> Result<T, ClusterError> {
        let mut is_stale = false;
        self.retry(async || {
            if std::mem::replace(&mut is_stale, true) {
                *topic = self.refresh(topic).await?;
            }
            Ok(judge(self.call(topic.leader(index)?, request, wait).await?)?)
        })
        .await
    }
}
