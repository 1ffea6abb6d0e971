//! Highwater's own requests by which the command line audits and operates a cluster.

use std::sync::Arc;
use std::time::Duration;

use cluster::metadata::{Batch, Image, Record};
use futures_util::future::join_all;
use tokio::time::timeout;
use wire::inspect::*;
use wire::peer::{Change, ControllerRequest, DescribeVotersRequest, DescribeVotersResponse};
use wire::{ErrorCode, Request};

use super::{Broker, Caller, Handler, Reply, access};

const LONGEST_WAIT: Duration = Duration::from_secs(30);
const SHARE_STATES_WAIT: Duration = Duration::from_secs(1);
/// For each partition of `__share_group_state`.
const MAX_STUCK_DEAD_LETTERS: usize = 100;

impl Handler<Broker> for DescribeImageRequest {
    async fn handle(self, broker: &Arc<Broker>, caller: &mut Caller, _: i16) -> Reply<DescribeImageResponse> {
        let (mut image, mut quorum) = (broker.replicas.image(), DescribeVotersResponse::default());
        let mut records = Vec::new();
        if self.events_wait_ms > 0 {
            let wait = Duration::from_millis(self.events_wait_ms.into()).min(LONGEST_WAIT);
            let mut images = broker.replicas.images();
            _ = caller.unless_gone(timeout(wait, images.wait_for(|it| it.version > self.events_after))).await;
            image = broker.replicas.image();
        } else {
            let (request, limit) =
                (DescribeVotersRequest { wants_profiles: true }, broker.config.session_timeout);
            quorum = timeout(limit, broker.controllers.line().ask(&request, limit))
                .await
                .unwrap_or_else(|_| DescribeVotersRequest::not_controller());
            records = layout(&image);
        }
        records.extend(image.history.after(self.events_after).into_iter().cloned().map(Record::Event));
        // An older tool gets these four without their newer fields.
        records.retain(|it| {
            matches!(it, Record::Broker(_) | Record::Topic(_) | Record::Partition(_) | Record::Loss(_))
                || it.format() <= self.format
        });
        let guard = caller.guard(&image, Self::NAME);
        let sees_settings = access::sees_settings(&guard, None);
        if !sees_settings {
            quorum.defaults.clear();
        }
        let is_withheld = |name: &String| guard.sees(name) && !access::sees_settings(&guard, Some(name));
        let withholds_settings = !sees_settings || image.topics_by_name.keys().any(is_withheld);
        let records = records.into_iter().filter_map(|it| access::shown(&guard, it)).collect();
        Reply::Now(DescribeImageResponse {
            error_code: ErrorCode::NONE,
            answered_by: broker.config.node_id,
            snapshot: Batch { version: image.version, records }.encode_up_to(self.format),
            voters: broker.controllers.voters(),
            quorum,
            withholds_settings,
        })
    }
}

/// The metadata records that describe placement and settings.
fn layout(image: &Image) -> Vec<Record> {
    let mut records = image.snapshot().records;
    records.retain(|record| {
        use Record::*;
        matches!(
            record,
            Cluster(_)
                | ClusterName(_)
                | Broker(_)
                | Topic(_)
                | Partition(_)
                | Settings(_)
                | Loss(_)
                | MaintenanceState(_)
                | Recovery(_)
                | Mirror(_)
        )
    });
    records
}

impl Handler<Broker> for DescribeBrokerRequest {
    async fn handle(
        self,
        broker: &Arc<Broker>,
        caller: &mut Caller,
        _: i16,
    ) -> Reply<DescribeBrokerResponse> {
        let mut disks = Vec::new();
        for dir in broker.replicas.dirs() {
            let space = if dir.is_failed() { None } else { dir.space().await.ok() };
            let (total_bytes, available_bytes) = space.map_or((0, 0), |it| (it.total, it.available));
            let path = dir.path().display().to_string();
            disks.push(DiskDescription { path, is_failed: space.is_none(), total_bytes, available_bytes });
        }
        let image = broker.replicas.image();
        let peers = image.brokers.keys().filter(|&&id| image.is_active(id) && id != broker.config.node_id);
        let failure = async |&id| Some((id, broker.replicas.connect(id).await.err()?.to_string()));
        let sees_settings = access::sees_settings(&caller.guard(&image, Self::NAME), None);
        let stuck_dead_letters = broker.share_states.collect_within(SHARE_STATES_WAIT, |states, image| {
            states.stuck_dead_letters(image).take(MAX_STUCK_DEAD_LETTERS).collect()
        });
        let stuck_dead_letters = stuck_dead_letters.await;
        Reply::Now(DescribeBrokerResponse {
            error_code: ErrorCode::NONE,
            lag_limit_ms: match sees_settings {
                true => broker.config.replica_lag_time_max.as_millis() as u64,
                false => u64::MAX,
            },
            tolerates_silence: sees_settings && !broker.config.stall.replaces_silent,
            tolerates_slowness: sees_settings && !broker.config.stall.leaves_out_slow,
            disks,
            tiering: broker.tiering.describe(),
            stuck_dead_letters,
            weak_acks_producers: broker.weak_acks_producers.describe(),
            unreachable: join_all(Vec::from_iter(peers.map(failure))).await.into_iter().flatten().collect(),
        })
    }
}

impl Handler<Broker> for FingerprintRequest {
    async fn handle(self, broker: &Arc<Broker>, _: &mut Caller, _: i16) -> Reply<FingerprintResponse> {
        let read = async {
            broker.replica(&broker.replicas.image(), self.partition)?.snapshot().fingerprint(self.from).await
        };
        Reply::Now(
            read.await.unwrap_or_else(|error_code| FingerprintResponse { error_code, ..Default::default() }),
        )
    }
}

impl Handler<Broker> for ReadSetAsideRequest {
    async fn handle(self, broker: &Arc<Broker>, _: &mut Caller, _: i16) -> Reply<ReadSetAsideResponse> {
        let read = async {
            broker
                .replica(&broker.replicas.image(), self.partition)?
                .snapshot()
                .read_set_aside(self.position)
                .await
        };
        let read = read.await;
        let error_code = read.as_ref().err().copied().unwrap_or_default();
        Reply::Now(ReadSetAsideResponse { error_code, bytes: read.unwrap_or_default() })
    }
}

impl Handler<Broker> for OperateRequest {
    async fn handle(self, broker: &Arc<Broker>, caller: &mut Caller, _: i16) -> Reply<OperateResponse> {
        let changes = self.orders.into_iter().map(Change::Operate).map(Ok).collect();
        Reply::Now(OperateResponse {
            outcomes: broker.administer(caller, changes, self.validate_only, self.timeout_ms).await,
        })
    }
}

impl Handler<Broker> for BackupRequest {
    async fn handle(self, broker: &Arc<Broker>, caller: &mut Caller, _: i16) -> Reply<BackupResponse> {
        caller.audit("did ClusterAction on Cluster: a backup of the metadata");
        Reply::Now(BackupResponse {
            error_code: ErrorCode::NONE,
            snapshot: broker.replicas.newest_image().snapshot().encode(),
            voters: broker.controllers.voters().into_iter().map(|(id, _)| id).collect(),
        })
    }
}
