//! What the command line and the console ask a broker about its clients.

use std::fmt;

use crate::{ErrorCode, message, request};

request!("DescribeClients", key 10160, versions 0..=0, flexible from 0,
    DescribeClientsRequest => DescribeClientsResponse);
request!("DisconnectClients", key 10161, versions 0..=0, flexible from 0,
    DisconnectClientsRequest => DisconnectClientsResponse);

message! {
    /// Selects the clients that match every field that is given.
    pub struct ClientFilter {
        user: Option<String>,
        client_id: Option<String>,
        address: Option<String>,
    }

    pub struct DescribeClientsRequest {
        filter: ClientFilter,
        /// Asks only for the clients that write or read this topic.
        topic: Option<String>,
    }

    pub struct DescribeClientsResponse {
        error_code: ErrorCode,
        /// The busiest first.
        clients: Vec<ClientReport>,
        /// How many more clients match.
        omitted: u32,
    }

    /// The connections that share a user, a client id and an address.
    #[derive(serde::Serialize)]
    pub struct ClientReport {
        /// Empty for connections that never logged in.
        user: String,
        /// `None` stands for all the client ids that the broker has no room to tell apart.
        client_id: Option<String>,
        address: String,
        /// As the client gives them in ApiVersions (KIP-511), or empty.
        software: String,
        software_version: String,
        connections: u32,
        per_second: ClientRates,
        /// The `acks` of the latest produce request: `0`, `1` or `all`.
        acks: Option<String>,
        /// The name of the latest error code.
        last_error: Option<String>,
        /// The topics of the last minute, the busiest first.
        topics: Vec<TopicUse>,
        omitted_topics: u32,
    }

    /// Averages over the last ten seconds.
    #[derive(Copy, serde::Serialize)]
    pub struct ClientRates {
        new_connections: f64,
        requests: f64,
        /// Whole requests and responses.
        bytes_in: f64,
        bytes_out: f64,
        /// The record batches in produce requests, and their bytes.
        batches: f64,
        batch_bytes: f64,
        /// Responses with an error code.
        errors: f64,
        /// The pauses that quotas impose, summed over the connections.
        throttled_ms: f64,
    }

    #[derive(serde::Serialize)]
    pub struct TopicUse {
        name: String,
        writes: bool,
        reads: bool,
        /// Bytes of records.
        bytes_in_per_second: f64,
        bytes_out_per_second: f64,
    }

    pub struct DisconnectClientsRequest {
        filter: ClientFilter,
        validate_only: bool,
    }

    pub struct DisconnectClientsResponse {
        error_code: ErrorCode,
        connections: u32,
    }
}

impl ClientFilter {
    pub fn matches(&self, user: &str, client_id: Option<&str>, address: &str) -> bool {
        self.user.as_ref().is_none_or(|wanted| wanted == user)
            && self.client_id.as_deref().is_none_or(|wanted| Some(wanted) == client_id)
            && self.address.as_ref().is_none_or(|wanted| wanted == address)
    }
}

impl fmt::Display for ClientFilter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let parts = [("user", &self.user), ("client", &self.client_id), ("address", &self.address)];
        let parts = parts.into_iter().filter_map(|(kind, name)| Some(format!("{kind} {:?}", name.as_ref()?)));
        f.write_str(&Vec::from_iter(parts).join(" with "))
    }
}

impl ClientRates {
    /// Turns counts into rates.
    pub fn divided_by(self, seconds: f64) -> Self {
        Self {
            new_connections: self.new_connections / seconds,
            requests: self.requests / seconds,
            bytes_in: self.bytes_in / seconds,
            bytes_out: self.bytes_out / seconds,
            batches: self.batches / seconds,
            batch_bytes: self.batch_bytes / seconds,
            errors: self.errors / seconds,
            throttled_ms: self.throttled_ms / seconds,
        }
    }

    /// Ranks clients. Small requests load a broker far beyond their size, so a request also counts as 10 KiB.
    pub fn load(&self) -> f64 {
        self.bytes_in + self.bytes_out + self.requests * 10240.0
    }

    /// The average size of a produced batch.
    pub fn batch_size(&self) -> Option<u64> {
        (self.batches > 0.0).then(|| (self.batch_bytes / self.batches).round() as u64)
    }
}

impl std::ops::AddAssign for ClientRates {
    fn add_assign(&mut self, other: Self) {
        self.new_connections += other.new_connections;
        self.requests += other.requests;
        self.bytes_in += other.bytes_in;
        self.bytes_out += other.bytes_out;
        self.batches += other.batches;
        self.batch_bytes += other.batch_bytes;
        self.errors += other.errors;
        self.throttled_ms += other.throttled_ms;
    }
}

impl TopicUse {
    pub fn load(&self) -> f64 {
        self.bytes_in_per_second + self.bytes_out_per_second
    }
}
