//! Clients' requests, errors, connections and throttling. No label names a client, so the series are few.

use cluster::metrics::{Labels, Scrape};
use wire::ErrorCode;
use wire::access::QuotaKind;

use super::Serving;

pub fn add(scrape: &mut Scrape, serving: &Serving) {
    let totals = serving.broker.clients.totals();
    for (request, &count) in &totals.requests {
        let labels = &Labels::of([("request", request)]);
        scrape.counter(
            "kafka_network_requestmetrics_requests_total",
            "Requests from clients.",
            labels,
            count as f64,
        );
    }
    for ((request, code), &count) in &totals.errors {
        let labels = &Labels::of([("request", request), ("error", &ErrorCode(*code))]);
        let help = "Responses to clients with an error, by their first error code.";
        scrape.counter("kafka_network_requestmetrics_errors_total", help, labels, count as f64);
    }
    for quota in QuotaKind::ALL.into_iter().filter(|&quota| quota != QuotaKind::Connection) {
        let seconds = totals.throttled_seconds.get(&quota).copied().unwrap_or(0.0);
        let help = "The pauses that quotas have imposed, summed over the connections.";
        scrape.counter(
            "highwater_throttled_seconds_total",
            help,
            &Labels::of([("quota", &quota.name())]),
            seconds,
        );
    }
    for (listener, connections) in &totals.connections {
        let labels = &Labels::of([("listener", listener)]);
        scrape.gauge("highwater_connections", "Open connections.", labels, connections.open);
        scrape.counter(
            "highwater_connections_opened_total",
            "New connections.",
            labels,
            connections.opened as f64,
        );
        for (reason, count) in
            [("limit", connections.refused_by_limit), ("quota", connections.refused_by_quota)]
        {
            let labels = &Labels::of([("listener", listener), ("reason", &reason)]);
            let help = "Connections that a limit on their number, or a quota on their rate, has turned away.";
            scrape.counter("highwater_connections_refused_total", help, labels, count as f64);
        }
    }
}
