//! Highwater's implementation. The library exists for the tests and promises no stability; the
//! public interface is the `highwater` binary. docs/architecture.md is the guide to this code.

#![doc(hidden)]

pub mod api;
pub mod client;
pub mod config;
pub mod console;
pub mod controller;
pub mod coordinator;
pub mod log;
pub mod membership;
pub mod metadata;
pub mod node;
pub mod observe;
pub mod platform;
pub mod quorum;
mod regex;
pub mod replication;
pub mod security;
pub mod survey;
pub mod wire;
