//! Which client a connection belongs to, and how that client's quotas slow the connection.

use std::net::IpAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::Duration;

use cluster::client::NODE_CLIENT_ID;
use cluster::metadata::Image;
use cluster::security::{Meter, Operation};
use wire::access::QuotaKind;
use wire::platform;

use super::{Broker, Caller, Identified};

/// The quotas that apply to a caller, looked up once for each version of the metadata.
#[derive(Default)]
pub struct Meters {
    version: Option<u64>,
    by_kind: [Option<Arc<Meter>>; QuotaKind::ALL.len()],
}

/// Measures the time for which a connection keeps a thread busy. It reads the clock only while a quota needs that.
#[derive(Default)]
pub struct Stopwatch {
    is_on: AtomicBool,
    nanos: AtomicU64,
}

impl Stopwatch {
    pub fn time<T>(&self, work: impl FnOnce() -> T) -> T {
        let began_at = self.is_on.load(Ordering::Relaxed).then(platform::now);
        let result = work();
        if let Some(began_at) = began_at {
            self.nanos.fetch_add((platform::now() - began_at).as_nanos() as u64, Ordering::Relaxed);
        }
        result
    }

    fn take(&self) -> Duration {
        Duration::from_nanos(self.nanos.swap(0, Ordering::Relaxed))
    }
}

impl Caller {
    /// Follows a change of the caller's user or client id.
    pub(super) fn identify(&mut self, service: &impl Identified) {
        (self.meters, self.is_identified) = (Meters::default(), true);
        let Some(line) = &self.line else { return };
        let may_act_as_node =
            || self.guard(&service.image(), "a node's request").check_privilege(Operation::ClusterAction);
        if self.is_admitted()
            && self.client_id == NODE_CLIENT_ID
            && self.listener_security.may_be_peer
            && may_act_as_node().is_ok()
        {
            return self.mark_as_node();
        }
        line.identify(self.is_admitted().then(|| self.principal.name()), &self.client_id);
    }

    /// From now on the connection is not counted, and no quota on requests or connections applies to it.
    pub(super) fn mark_as_node(&mut self) {
        self.line.take().inspect(|line| line.mark_as_node());
    }

    pub(super) fn meter(&mut self, broker: &Broker, image: &Image, kind: QuotaKind) -> Option<Arc<Meter>> {
        if self.meters.version != Some(image.version) {
            let find =
                |kind| broker.quotas.meter(&image.access, kind, self.principal.name(), &self.client_id);
            let by_kind = QuotaKind::ALL.map(|kind| find(kind).map(Arc::new));
            self.meters = Meters { version: Some(image.version), by_kind };
        }
        self.meters.by_kind[kind as usize].clone()
    }

    /// Charges the thread time that the connection has taken since its last request. As in Kafka, a request
    /// without a response is exempt.
    pub(super) fn charge_request_time(&mut self, broker: &Broker, has_response: bool) {
        let applies = self.line.is_some() && self.is_admitted();
        let meter =
            applies.then(|| self.meter(broker, &broker.replicas.image(), QuotaKind::Request)).flatten();
        self.signs.stopwatch.is_on.store(meter.is_some(), Ordering::Relaxed);
        let Some(meter) = meter else { return };
        let taken = self.signs.stopwatch.take();
        if has_response {
            self.throttle(QuotaKind::Request, meter.charge_time(taken, platform::now()));
        }
    }

    /// On the listener that nodes use, a connection counts against its address's quota only once it has shown that it
    /// is no node's. False if the connection must close.
    pub(super) async fn charge_connection(&mut self, broker: &Broker) -> bool {
        self.is_connection_charged = true;
        self.line.is_none() || broker.admits_connection(&self.listener, self.host).await
    }

    /// Delays the caller's next request by at least `pause`. The response will say so in `throttle_time_ms`.
    pub(super) fn throttle(&mut self, quota: QuotaKind, pause: Duration) {
        if pause > self.pause.map_or(Duration::ZERO, |(_, longest)| longest) {
            self.pause = Some((quota, pause));
        }
    }

    pub(super) fn throttle_time_ms(&self) -> i32 {
        self.pause.map_or(0, |(_, pause)| pause.as_millis().try_into().unwrap_or(i32::MAX))
    }

    /// How long to wait before reading the next request, up to `longest`.
    pub fn take_pause(&mut self, longest: Duration) -> Option<Duration> {
        let (quota, pause) = self.pause.take()?;
        let (now, pause) = (platform::now(), pause.min(longest));
        self.line.iter().for_each(|line| line.paused(quota, now..now + pause));
        Some(pause)
    }
}

impl Broker {
    /// Applies `connection_creation_rate` (KIP-612). A refusal comes after a delay, so that the client cannot retry
    /// at once.
    pub async fn admits_connection(&self, listener: &Arc<str>, address: IpAddr) -> bool {
        let meter = self.quotas.connection_meter(&self.replicas.image().access, address);
        let Some(Err(delay)) = meter.map(|meter| meter.admit_connection(platform::now())) else {
            return true;
        };
        self.clients.count_refusal_by_quota(listener);
        tokio::time::sleep(delay).await;
        false
    }
}
