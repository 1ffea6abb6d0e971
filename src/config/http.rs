//! The listener for probes, metrics and the console.

use super::kind::items;
use super::node::Values;
use crate::platform::Address;

#[derive(Clone, Debug, PartialEq)]
pub struct HttpConfig {
    pub bind: Address,
    /// Names by which browsers may ask for the console, besides the node's own.
    pub allowed_hosts: Vec<String>,
}

impl HttpConfig {
    pub(super) fn read(values: Values, errors: &mut Vec<String>) -> Option<Self> {
        let text = Some(values.text("http.listener")).filter(|it| !it.is_empty())?;
        let bind = text.strip_prefix("http://").unwrap_or(text).parse();
        let bind = bind.map_err(|why| errors.push(format!("http.listener: {why}"))).ok()?;
        Some(Self {
            bind,
            allowed_hosts: items(values.text("http.allowed.hosts")).map(String::from).collect(),
        })
    }
}
