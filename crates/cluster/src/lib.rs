//! What every node shares: settings, metadata, security, calls to other nodes, and metrics.

pub mod bucket;
pub mod client;
pub mod config;
pub mod evidence;
pub mod http;
pub mod membership;
pub mod metadata;
pub mod metrics;
pub mod regex;
pub mod security;
pub mod token_bucket;
