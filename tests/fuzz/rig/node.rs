//! A whole node in memory, for the parsers whose results only a running node uses.

use std::sync::{Arc, LazyLock};
use std::time::Duration;

use cluster::client::Connection;
use cluster::config::{NodeConfig, Sources};
use server::node::Parts;
use tokio::runtime::Runtime;
use tokio::time::sleep;
use wire::batch::batches;
use wire::inspect::OperateRequest;
use wire::kafka::MetadataRequest;
use wire::mirror::{
    DescribeMirrorsRequest, MirrorOrder, MirrorPlan, MirrorSettings, MirrorStatus, NewMirror,
    PlanMirrorRequest, VerifyMirrorRequest,
};
use wire::peer::Order;
use wire::platform::{Address, Platform};
use wire::{Request, Uuid};

use super::fixture::{self, Files};
use super::machine::{BUCKET_URL, DATA_DIR, platform};
use super::network::{MemoryNetwork, loopback};
use super::{Parser, rows};

pub const STOCKED_PORT: u16 = 9092;
pub const HTTP_PORT: u16 = 9080;
const BLANK_PORT: u16 = 9192;
const PATIENCE: Duration = Duration::from_secs(30);
/// A start costs as much as a hundred requests. So a finding may also need what earlier cases have done to the node.
const CASES_FOR_A_NODE: usize = 100;

pub struct Node {
    pub platform: Platform,
    pub address: Address,
}

fn config(port: u16, more: &str) -> NodeConfig {
    let file = format!(
        "node.id=1\nprocess.roles=broker,controller\nlog.dirs={DATA_DIR}\ncontroller.quorum.voters=1@127.0.0.1:1\n\
         listeners=PLAINTEXT://127.0.0.1:{port},CONTROLLER://127.0.0.1:1\noffsets.topic.num.partitions=1\n\
         share.coordinator.state.topic.num.partitions=1\ngroup.initial.rebalance.delay.ms=0\n{more}"
    );
    NodeConfig::load(&Sources { file: Some(("node".into(), file.into())), ..Sources::default() }).unwrap().0
}

impl Node {
    /// On the fixture's data.
    pub async fn stocked() -> Self {
        static CONFIG: LazyLock<NodeConfig> = LazyLock::new(|| {
            let more = format!(
                "remote.log.storage.system.enable=true\nremote.storage.url={BUCKET_URL}\n\
                 http.listener=127.0.0.1:{HTTP_PORT}\nhttp.console.records=true"
            );
            config(STOCKED_PORT, &more)
        });
        let platform = platform(Arc::<MemoryNetwork>::default(), &fixture::DATA, fixture::BUCKET.clone());
        Self::start(platform.await, &CONFIG, STOCKED_PORT).await
    }

    pub async fn blank(bucket: Files) -> Self {
        static CONFIG: LazyLock<NodeConfig> = LazyLock::new(|| config(BLANK_PORT, ""));
        Self::start(
            platform(Arc::<MemoryNetwork>::default(), &Files::new(), bucket).await,
            &CONFIG,
            BLANK_PORT,
        )
        .await
    }

    async fn start(platform: Platform, config: &NodeConfig, port: u16) -> Self {
        let (node, config) = (Self { platform: platform.clone(), address: loopback(port) }, config.clone());
        tokio::spawn(async move {
            let outcome =
                server::node::run(platform, config, std::future::pending(), &Parts::default()).await;
            panic!("the node has stopped: {outcome:?}");
        });
        let is_ready = async || {
            let described = node.ask(&MetadataRequest::default()).await?;
            let mut partitions = described.topics.iter().flat_map(|topic| &topic.partitions);
            (!described.brokers.is_empty() && partitions.all(|it| it.leader_id.is_some())).then_some(())
        };
        wait_for("the start", is_ready).await;
        node
    }

    pub async fn ask<R: Request>(&self, request: &R) -> Option<R::Response> {
        let mut connection = Connection::open(&*self.platform.network, &self.address, PATIENCE).await.ok()?;
        connection.call(request, PATIENCE).await.ok()
    }

    pub async fn plan_mirror(&self, settings: &MirrorSettings) -> MirrorPlan {
        let request =
            PlanMirrorRequest { name: "copy".into(), settings: settings.clone(), ..Default::default() };
        self.ask(&request).await.unwrap_or_default()
    }

    /// Fails unless all has been copied. Whatever the source sends, the copy must serve only sound batches.
    pub async fn mirror(&self, settings: &MirrorSettings, plan: &MirrorPlan) -> Result<(), String> {
        let mut is_whole = !self.plan_mirror(settings).await.error_code.is_error();
        let mirror = NewMirror {
            id: Uuid(1),
            settings: settings.clone(),
            source_cluster: plan.source_cluster.clone(),
            failbacks: Vec::new(),
            point: plan.point,
        };
        let orders = vec![Order::Mirror(("copy".into(), MirrorOrder::Create(mirror)))];
        let created =
            self.ask(&OperateRequest { orders, validate_only: false, timeout_ms: 1000 }).await.unwrap();
        assert_eq!(created.outcomes[0].message(), None);

        let mut status = MirrorStatus::default();
        let is_level = |status: &MirrorStatus| {
            let level = status.partitions.iter().filter(|copy| copy.source_end == Some(copy.copied));
            status.troubles.is_empty() && level.count() == plan.topics.len()
        };
        for _ in 0..3 {
            if !is_level(&status) {
                sleep(Duration::from_secs(1)).await;
                let described = self.ask(&DescribeMirrorsRequest { refresh: Some("copy".into()) }).await;
                status = described.and_then(|mut it| it.mirrors.pop()).unwrap_or_default();
            }
        }
        is_whole &= is_level(&status);
        for copy in &status.partitions {
            let verified =
                self.ask(&VerifyMirrorRequest { partition: copy.partition, ..Default::default() }).await;
            is_whole &= verified.is_some_and(|it| !it.error_code.is_error() && it.difference.is_none());
            let fetched = self.ask(&rows::fetch("", copy.partition.topic)).await.unwrap();
            for data in fetched.responses.into_iter().flat_map(|topic| topic.partitions) {
                assert!(batches(&data.records.into_bytes()).all(|batch| batch.unwrap().has_valid_crc()));
            }
        }
        is_whole.then_some(()).ok_or_else(|| format!("{status:?}"))
    }
}

pub async fn wait_for<T>(what: &str, mut look: impl AsyncFnMut() -> Option<T>) -> T {
    for _ in 0..1000 {
        match look().await {
            Some(found) => return found,
            None => sleep(Duration::from_millis(20)).await,
        }
    }
    panic!("waited in vain for {what}")
}

/// Runs cases against what `start` makes, and makes that anew from time to time.
pub fn reusing<S: 'static>(
    start: impl AsyncFn() -> S + 'static,
    case: impl AsyncFn(&S, &[u8]) -> bool + 'static,
) -> Parser {
    let (mut kept, mut cases) = (None::<(S, Runtime)>, 0usize);
    Box::new(move |input| {
        cases += 1;
        let (started, runtime) =
            kept.take().filter(|_| !cases.is_multiple_of(CASES_FOR_A_NODE)).unwrap_or_else(|| {
                let runtime = super::runtime();
                (runtime.block_on(start()), runtime)
            });
        let is_accepted = runtime.block_on(case(&started, input));
        kept = Some((started, runtime)).filter(|_| !super::guards::has_panicked());
        is_accepted
    })
}
