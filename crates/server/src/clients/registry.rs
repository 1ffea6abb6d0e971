//! A broker's open connections, and the sums of what they have done.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::sleep;
use wire::access::QuotaKind;
use wire::clients::{ClientFilter, DescribeClientsRequest, DescribeClientsResponse};
use wire::{TopicId, platform};

use super::Line;
use super::accounts::Accounts;

pub struct Registry(Mutex<State>);

struct State {
    lines: BTreeMap<u64, Arc<Line>>,
    next_number: u64,
    accounts: Accounts,
    totals: Totals,
}

/// Counts since the broker's start. No key is a client's own text, so each map is small.
#[derive(Clone, Default)]
pub struct Totals {
    pub requests: BTreeMap<&'static str, u64>,
    /// By request and error code.
    pub errors: BTreeMap<(&'static str, i16), u64>,
    pub throttled_seconds: BTreeMap<QuotaKind, f64>,
    /// By listener. These include the connections of other nodes.
    pub connections: BTreeMap<Arc<str>, Connections>,
}

#[derive(Clone, Copy, Default)]
pub struct Connections {
    pub open: u64,
    pub opened: u64,
    pub refused_by_limit: u64,
    pub refused_by_quota: u64,
}

impl Totals {
    pub(super) fn add(
        &mut self,
        requests: BTreeMap<&'static str, u64>,
        errors: BTreeMap<(&'static str, i16), u64>,
        throttled_seconds: BTreeMap<QuotaKind, f64>,
    ) {
        requests.into_iter().for_each(|(key, count)| *self.requests.entry(key).or_default() += count);
        errors.into_iter().for_each(|(key, count)| *self.errors.entry(key).or_default() += count);
        (throttled_seconds.into_iter())
            .for_each(|(key, time)| *self.throttled_seconds.entry(key).or_default() += time);
    }

    fn of(&mut self, listener: &Arc<str>) -> &mut Connections {
        self.connections.entry(listener.clone()).or_default()
    }
}

/// Keeps a connection in the registry.
pub struct Entry<'a> {
    registry: &'a Registry,
    number: u64,
    pub line: Arc<Line>,
}

impl Drop for Entry<'_> {
    fn drop(&mut self) {
        let State { lines, accounts, totals, .. } = &mut *self.registry.0.lock();
        lines.remove(&self.number);
        totals.of(&self.line.listener).open -= 1;
        self.line.end();
        self.line.drain(accounts, totals, platform::now());
    }
}

impl Default for Registry {
    fn default() -> Self {
        let accounts = Accounts::new(platform::now());
        Self(Mutex::new(State {
            lines: BTreeMap::new(),
            next_number: 0,
            accounts,
            totals: Totals::default(),
        }))
    }
}

impl State {
    fn drain(&mut self) {
        let now = platform::now();
        self.lines.values().for_each(|line| line.drain(&mut self.accounts, &mut self.totals, now));
    }
}

impl Registry {
    pub fn enter(&self, listener: &Arc<str>, address: IpAddr) -> Entry<'_> {
        let line = Arc::new(Line::new(listener.clone(), address.to_canonical()));
        let state = &mut *self.0.lock();
        let number = state.next_number;
        state.next_number += 1;
        state.lines.insert(number, line.clone());
        let connections = state.totals.of(listener);
        connections.open += 1;
        connections.opened += 1;
        Entry { registry: self, number, line }
    }

    pub fn count_refusal_by_limit(&self, listener: &Arc<str>) {
        self.0.lock().totals.of(listener).refused_by_limit += 1;
    }

    pub fn count_refusal_by_quota(&self, listener: &Arc<str>) {
        self.0.lock().totals.of(listener).refused_by_quota += 1;
    }

    pub async fn keep_counting(&self) -> ! {
        loop {
            sleep(Duration::from_secs(1)).await;
            let state = &mut *self.0.lock();
            state.drain();
            state.accounts.advance(platform::now());
        }
    }

    pub fn totals(&self) -> Totals {
        let state = &mut *self.0.lock();
        state.drain();
        state.totals.clone()
    }

    /// `name_of` gives no name for a topic that must be left out.
    pub fn describe<'a>(
        &self,
        request: &DescribeClientsRequest,
        name_of: impl Fn(TopicId) -> Option<&'a str>,
    ) -> DescribeClientsResponse {
        let state = &mut *self.0.lock();
        state.drain();
        state.accounts.forget_connections();
        state.lines.values().for_each(|line| line.count_as_open(&mut state.accounts));
        state.accounts.describe(request, name_of, platform::now())
    }

    /// Closes the connections that match, except `spared`, and counts them.
    pub fn disconnect(&self, filter: &ClientFilter, spared: Option<&Arc<Line>>, validate_only: bool) -> u32 {
        let state = self.0.lock();
        let others =
            state.lines.values().filter(|line| spared.is_none_or(|spared| !Arc::ptr_eq(line, spared)));
        let matching = Vec::from_iter(others.filter(|line| line.matches(filter)));
        if !validate_only {
            matching.iter().for_each(|line| line.dismiss());
        }
        matching.len() as u32
    }
}

#[cfg(test)]
mod tests {
    use wire::ErrorCode;
    use wire::clients::ClientReport;

    use super::*;

    fn enter(registry: &Registry) -> Entry<'_> {
        registry.enter(&"CLIENT".into(), [10, 0, 0, 7].into())
    }

    fn clients(registry: &Registry) -> Vec<ClientReport> {
        registry.describe(&DescribeClientsRequest::default(), |_| None).clients
    }

    #[tokio::test(start_paused = true)]
    async fn a_connection_that_changes_its_client_id_for_each_request_loses_no_count() {
        let registry = Registry::default();
        let entry = enter(&registry);
        entry.line.identify(Some("u"), "0");
        for id in 0..100 {
            entry.line.identify(Some("u"), &id.to_string());
            entry.line.requested("Metadata", 10);
        }
        let clients = clients(&registry);
        assert_eq!((clients.len(), &clients[0].client_id), (6, &None));
        assert_eq!(clients.iter().map(|it| it.per_second.requests).sum::<f64>(), 100.0);
    }

    #[tokio::test(start_paused = true)]
    async fn a_login_counts_for_its_user_and_a_failed_login_for_nobody() {
        let registry = Registry::default();
        let (good, bad) = (enter(&registry), enter(&registry));
        for entry in [&good, &bad] {
            entry.line.identify(None, "app");
            entry.line.requested("SaslAuthenticate", 10);
        }
        assert_eq!(clients(&registry), []);
        good.line.identify(Some("shop"), "app");
        bad.line.answered("SaslAuthenticate", 10, ErrorCode::SASL_AUTHENTICATION_FAILED);
        drop(bad);
        let seen = clients(&registry).into_iter().map(|it| (it.user, it.connections, it.per_second.errors));
        assert_eq!(Vec::from_iter(seen), [(String::new(), 0, 1.0), ("shop".into(), 1, 0.0)]);
    }

    #[tokio::test(start_paused = true)]
    async fn a_long_pause_is_counted_as_it_passes() {
        let (registry, start) = (Registry::default(), platform::now());
        let entry = enter(&registry);
        entry.line.identify(Some("u"), "app");
        entry.line.paused(QuotaKind::Produce, start..start + Duration::from_secs(5));
        sleep(Duration::from_secs(2)).await;
        assert_eq!(clients(&registry)[0].per_second.throttled_ms, 1000.0);
        sleep(Duration::from_secs(20)).await;
        assert_eq!(registry.totals().throttled_seconds[&QuotaKind::Produce], 5.0);
    }
}
