//! A node's limits on connections: their number, their memory and their timeouts.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::time::Duration;

use super::kind::items;
use super::values::Values;

#[derive(Clone, Debug, PartialEq)]
pub struct ConnectionLimits {
    pub connections: usize,
    pub per_address: usize,
    pub per_address_overrides: BTreeMap<IpAddr, usize>,
    pub request_bytes: usize,
    pub request_bytes_before_login: usize,
    pub buffered_bytes: usize,
    pub idle: Duration,
    pub handshake: Duration,
    pub failed_login_delay: Duration,
    /// How far a client may run ahead of its quota.
    pub quota_burst: Duration,
    pub quota_window: Duration,
}

impl ConnectionLimits {
    pub(super) fn read(values: Values, errors: &mut Vec<String>) -> Self {
        let mut per_address_overrides = BTreeMap::new();
        for item in items(values.text("max.connections.per.ip.overrides")) {
            let parsed = item.rsplit_once(':').and_then(|(address, count)| {
                Some((address.trim_matches(['[', ']']).parse().ok()?, count.parse().ok()?))
            });
            match parsed {
                Some((address, count)) => _ = per_address_overrides.insert(address, count),
                None => errors.push(format!(
                    "max.connections.per.ip.overrides cannot have '{item}'; write each entry as address:count, \
                     such as 10.0.0.7:200"
                )),
            }
        }
        let buffered_bytes = usize::try_from(values.get::<i64>("queued.max.request.bytes")).ok();
        let windows = values.get::<u32>("quota.window.num") - 1;
        Self {
            connections: values.get("max.connections"),
            per_address: values.get("max.connections.per.ip"),
            per_address_overrides,
            request_bytes: values.get("socket.request.max.bytes"),
            request_bytes_before_login: values.get("sasl.server.max.receive.size"),
            buffered_bytes: buffered_bytes.filter(|&it| it > 0).unwrap_or(usize::MAX),
            idle: values.duration("connections.max.idle.ms"),
            handshake: values.duration("connections.max.handshake.ms"),
            failed_login_delay: values.duration("connection.failed.authentication.delay.ms"),
            quota_burst: values.duration("quota.window.size.seconds").saturating_mul(windows),
            quota_window: values.duration("quota.window.size.seconds"),
        }
    }
}
