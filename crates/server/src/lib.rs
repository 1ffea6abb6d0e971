//! One node: its listeners, the handlers of requests, and the web console.

pub mod api;
pub mod console;
pub mod http;
pub mod node;
pub mod survey;
