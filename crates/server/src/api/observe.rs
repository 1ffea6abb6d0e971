//! The cheap requests that the console and the metrics send often.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use wire::inspect::*;
use wire::{ErrorCode, platform};

use super::{Broker, Caller, Handler, Reply};

/// The time allowed for measuring lag in seconds. Each age may need a disk read, which must not delay the lag
/// in records.
const TIME_FOR_AGES: Duration = Duration::from_secs(1);

impl Handler<Broker> for SummaryRequest {
    async fn handle(self, broker: &Arc<Broker>, caller: &mut Caller, _: i16) -> Reply<SummaryResponse> {
        let observation =
            if self.wants_observation { broker.observe_cluster().await } else { Observation::default() };
        let image = broker.replicas.image();
        let brokers = image.brokers.values();
        Reply::Now(SummaryResponse {
            error_code: ErrorCode::NONE,
            answered_by: broker.config.node_id,
            version: image.version,
            active_controller: broker.controllers.active(),
            brokers: brokers
                .filter_map(|it| Some((it.id, it.listeners.get(&*caller.listener)?.clone())))
                .collect(),
            traffic: broker.replicas.meters().traffic.totals(),
            observation,
        })
    }
}

impl Handler<Broker> for MeasureLagRequest {
    async fn handle(self, broker: &Arc<Broker>, _: &mut Caller, _: i16) -> Reply<MeasureLagResponse> {
        let (image, now_ms) = (broker.replicas.image(), broker.platform.host.wall_clock_ms());
        let (mut lags, ages_until) = (Vec::new(), platform::now() + TIME_FOR_AGES);
        for (id, offset) in self.positions {
            let now_ms = (platform::now() < ages_until).then_some(now_ms);
            let lag = async {
                broker.tiering.lag_at(&broker.replica(&image, id)?.snapshot(), offset, now_ms).await
            };
            lags.push(lag.await.unwrap_or_else(|error_code| Lag { error_code, ..Lag::default() }));
        }
        Reply::Now(MeasureLagResponse { lags })
    }
}

impl Handler<Broker> for DescribeLogsRequest {
    async fn handle(self, broker: &Arc<Broker>, _: &mut Caller, _: i16) -> Reply<DescribeLogsResponse> {
        let mut logs = Vec::new();
        for id in BTreeSet::from_iter(self.partitions) {
            let Some(replica) = broker.replicas.get(id) else { continue };
            logs.push(LogDescription {
                synced_end: replica.snapshot().log.synced_end(),
                replica: replica.snapshot().describe(),
            });
        }
        Reply::Now(DescribeLogsResponse { logs })
    }
}
