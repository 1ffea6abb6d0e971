//! Real `highwater` processes on loopback, driven by librdkafka and by the command line.

#![expect(
    clippy::disallowed_methods,
    clippy::disallowed_types,
    reason = "these tests stand outside the product, in real time"
)]

mod administration;
mod as_root;
mod clients;
mod commands;
mod console;
mod console_login;
mod console_records;
mod degraded;
mod deploy;
mod dev;
mod drills;
mod failover;
mod groups;
mod harness;
mod inputs;
mod lab;
mod large_metadata;
mod manifests;
mod mirrors;
mod monitoring;
mod operations;
mod queues;
mod records;
mod recovery;
mod released_data;
mod requests;
mod security;
mod serve;
mod storm;
mod transactions;
mod undo;
mod upgrades;
