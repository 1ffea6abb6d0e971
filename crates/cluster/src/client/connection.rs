//! One connection to a node.

use std::io;
use std::time::Duration;

use tokio::io::AsyncWriteExt;
use tokio::time::timeout;
use wire::kafka::{ApiVersion, ApiVersionsRequest, DescribeTopicPartitionsRequest, MetadataRequest};
use wire::platform::{Address, Network, Sink};
use wire::{DecodeError, Request, frame};

use super::{FrameError, Frames};

const MAX_RESPONSE_BYTES: usize = 1 << 30;
pub(super) const CLIENT_ID: &str = "highwater";
/// Tells a node's connections from those of the command line, which may log in as the same user.
pub const NODE_CLIENT_ID: &str = "highwater-node";
const DESCRIBE_DELEGATION_TOKEN: i16 = 41;

#[derive(Debug, thiserror::Error)]
pub enum CallError {
    /// Nothing listens at the address, so the process that listened there is dead.
    #[error("the connection was refused")]
    Refused,
    #[error("there was no answer in time")]
    TimedOut,
    /// One side does not accept the other's certificate or login.
    #[error("{0}")]
    Denied(String),
    #[error("the broker has no version of {0} that Highwater speaks")]
    Unsupported(&'static str),
    /// Nothing was sent.
    #[error("this cluster is Apache Kafka, and the command needs Highwater")]
    Kafka,
    #[error(transparent)]
    Broken(#[from] FrameError),
    #[error("the answer made no sense: {0}")]
    Malformed(#[from] DecodeError),
}

impl From<io::Error> for CallError {
    fn from(error: io::Error) -> Self {
        match error.kind() {
            io::ErrorKind::ConnectionRefused => Self::Refused,
            io::ErrorKind::PermissionDenied => Self::Denied(error.to_string()),
            _ => Self::Broken(error.into()),
        }
    }
}

/// After an error, or a call that was cancelled, the connection must be dropped.
pub struct Connection {
    frames: Frames,
    sink: Box<dyn Sink>,
    correlation_id: i32,
    client_id: &'static str,
    /// Empty unless the broker has been asked.
    versions: Vec<ApiVersion>,
}

impl Connection {
    pub async fn open(network: &dyn Network, address: &Address, limit: Duration) -> Result<Self, CallError> {
        let opened = timeout(limit, network.connect(address)).await.map_err(|_| CallError::TimedOut)??;
        Ok(Self {
            frames: Frames::new(opened.source, MAX_RESPONSE_BYTES),
            sink: opened.sink,
            correlation_id: 0,
            client_id: CLIENT_ID,
            versions: Vec::new(),
        })
    }

    pub(super) fn of_node(self) -> Self {
        Self { client_id: NODE_CLIENT_ID, ..self }
    }

    /// Asks which versions the broker has, so that it need not be as new as this release.
    pub async fn negotiate(&mut self, limit: Duration) -> Result<(), CallError> {
        self.versions = self.call_at(0, &ApiVersionsRequest::default(), limit).await?.api_keys;
        Ok(())
    }

    /// Makes each request go out at its newest version again.
    pub fn forget_versions(&mut self) {
        self.versions.clear();
    }

    /// Whether the negotiation has shown a broker that is not Highwater. Kafka has had delegation tokens since 3.6,
    /// and no Highwater has them. An older Kafka lacks DescribeTopicPartitions, which every Highwater has.
    pub fn is_kafka(&self) -> bool {
        let has = |key| self.versions.iter().any(|theirs| theirs.api_key == key);
        has(MetadataRequest::KEY)
            && (has(DESCRIBE_DELEGATION_TOKEN) || !has(DescribeTopicPartitionsRequest::KEY))
    }

    /// The newest version of a request that both sides have, up to `newest`.
    pub fn version<R: Request>(&self, newest: i16) -> Result<i16, CallError> {
        let newest = newest.min(*R::VERSIONS.end());
        if self.versions.is_empty() || R::KEY >= frame::FIRST_OWN_KEY {
            return Ok(newest);
        }
        let theirs = self.versions.iter().find(|theirs| theirs.api_key == R::KEY);
        let shared = |theirs: &ApiVersion| {
            Some(theirs.max_version.min(newest))
                .filter(|&it| it >= theirs.min_version && R::VERSIONS.contains(&it))
        };
        theirs.and_then(shared).ok_or(CallError::Unsupported(R::NAME))
    }

    /// Sends a request at its newest version and awaits the response.
    pub async fn call<R: Request>(&mut self, request: &R, limit: Duration) -> Result<R::Response, CallError> {
        self.call_at(self.version::<R>(i16::MAX)?, request, limit).await
    }

    pub async fn call_at<R: Request>(
        &mut self,
        version: i16,
        request: &R,
        limit: Duration,
    ) -> Result<R::Response, CallError> {
        let exchange = async {
            self.send(version, request).await?;
            self.receive::<R>(version).await
        };
        timeout(limit, exchange).await.map_err(|_| CallError::TimedOut)?
    }

    /// Awaits the response to the request that was last sent. Safe to cancel.
    pub async fn receive<R: Request>(&mut self, version: i16) -> Result<R::Response, CallError> {
        self.receive_oldest::<R>(version, 1).await
    }

    /// Awaits the response to the oldest of the `open` requests in flight. Safe to cancel.
    pub async fn receive_oldest<R: Request>(
        &mut self,
        version: i16,
        open: usize,
    ) -> Result<R::Response, CallError> {
        match frame::decode_response::<R>(self.frames.next().await?, version)? {
            (id, response) if id == self.correlation_id.wrapping_sub(open as i32 - 1) => Ok(response),
            _ => Err(DecodeError::Invalid("correlation id").into()),
        }
    }

    pub async fn send<R: Request>(&mut self, version: i16, request: &R) -> Result<(), CallError> {
        self.correlation_id = self.correlation_id.wrapping_add(1);
        self.interject(version, request).await
    }

    /// Sends a request that gets no response. Other requests may be in flight.
    pub async fn interject<R: Request>(&mut self, version: i16, request: &R) -> Result<(), CallError> {
        // Kafka would log an error, and close the connection.
        if R::KEY >= frame::FIRST_OWN_KEY && self.is_kafka() {
            return Err(CallError::Kafka);
        }
        let frame = frame::encode_request(request, version, self.correlation_id, self.client_id);
        Ok(self.sink.write_all(&frame).await?)
    }

    /// Returns when the other side closes an idle connection. Safe to cancel.
    pub async fn closed(&mut self) {
        _ = self.frames.next().await;
    }
}
