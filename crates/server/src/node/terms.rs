//! What a listener gives each connection that it accepts.

use std::sync::Arc;

use cluster::client::Pool;
use cluster::config::ConnectionLimits;
use cluster::metadata::Access;
use tokio::sync::watch;

use super::admissions::Ticket;

pub struct Terms {
    pub limits: Arc<ConnectionLimits>,
    pub pool: Arc<Pool>,
    pub ticket: Ticket,
    /// Whether the connection was made soon after the node's start.
    pub is_early: bool,
    /// Changes whenever a SCRAM password does.
    pub passwords: watch::Receiver<Access>,
}
