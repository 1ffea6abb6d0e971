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
    /// Whether it came soon after the start.
    pub is_early: bool,
    /// It changes with the SCRAM passwords.
    pub passwords: watch::Receiver<Access>,
}
