//! One node: its listeners, the handlers of requests, and the web console.

pub mod api;
pub mod backups;
pub mod clients;
pub mod console;
pub mod diagnostics;
pub mod http;
pub mod loggers;
pub mod mirrors;
pub mod node;
