//! Authentication by TLS and SASL, authorization by ACLs, and client quotas.

mod bearer;
mod guard;
mod jwk;
pub mod portable;
mod quotas;
pub mod sasl;
pub mod scram;
pub mod tls;
mod tokens;
mod urls;

use std::fmt;
use std::sync::Arc;

pub use bearer::Bearer;
pub use guard::{Guard, Policy};
pub use quotas::{Meter, Quotas};
pub use wire::access::{Operation, Resource};

const USER: &str = "User:";

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Principal(Arc<str>);

impl Principal {
    pub fn user(name: &str) -> Self {
        Self(format!("{USER}{name}").into())
    }

    pub fn anonymous() -> Self {
        Self::user("ANONYMOUS")
    }

    /// As ACLs spell it.
    pub fn as_str(&self) -> &str {
        &self.0
    }

    pub fn name(&self) -> &str {
        &self.0[USER.len()..]
    }
}

/// Escapes control characters, so that a user name cannot forge a log line.
impl fmt::Display for Principal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.chars().try_for_each(|c| if c.is_control() { c.escape_debug().fmt(f) } else { c.fmt(f) })
    }
}
