//! Group commit, on a real quorum of one voter.

use cluster::config::{Settings, Sources};
use futures_util::FutureExt;
use wire::ProducerId;
use wire::peer::{AdministerRequest, AllocateProducerIdsRequest, Change, Configuration, Edit, Subject};
use wire::platform::{Address, os};

use super::commits::{MAX_BATCH_BYTES, MAX_REQUESTS};
use super::*;

/// Runs a test while the driver is the active controller.
async fn with_driver(test: impl AsyncFnOnce(&Driver)) {
    let platform = os::platform();
    let dir = tempfile::tempdir().unwrap();
    let config = NodeConfig::load(&Sources::default()).unwrap().0;
    // A lone voter calls nobody, so its address is never used.
    let quorum = Quorum::open(&platform, &config, dir.path(), Address::new("127.0.0.1", 0)).await.unwrap();
    quorum.found_alone().await;
    let driver = Driver::new(platform, config, quorum);
    let once_active = async {
        driver.is_active.subscribe().wait_for(|&is_active| is_active).await.unwrap();
        test(&driver).await;
    };
    tokio::select! {
        biased;
        never = driver.run() => never,
        ended = tokio::time::timeout(Duration::from_secs(60), once_active) => ended.unwrap(),
    }
    driver.quorum.stop().await;
}

/// Returns a new producer id, having checked that its allocation was committed before the answer came.
/// Counts from the cluster's first producer id.
async fn allocate(driver: &Driver) -> i64 {
    let ProducerId(id) =
        driver.allocate_producer_ids(AllocateProducerIdsRequest { count: 1 }).await.unwrap().first;
    assert!(driver.quorum.image().next_producer_id.0 > id, "the answer came before the commit");
    id - driver.quorum.image().cluster.first_producer_id().0
}

fn configure_group(group: &str, validate_only: bool) -> AdministerRequest {
    let edits = vec![("consumer.session.timeout.ms".into(), Edit::Set("50000".into()))];
    let change = Configuration { subject: Subject::Group(group.into()), replaces_all: false, edits };
    AdministerRequest { changes: vec![Change::Configure(change)], validate_only }
}

#[tokio::test]
async fn requests_that_wait_for_a_batch_in_flight_share_the_next_batch() {
    with_driver(async |driver| {
        let before = driver.quorum.image().version;
        let (is_decided, decided) = tokio::sync::oneshot::channel();
        let in_flight = driver.requests.decide(|_, draft, _| {
            is_decided.send(()).unwrap();
            Controller::allocate_producer_ids(draft, 1)
        });
        let waiting = async {
            decided.await.unwrap();
            assert_eq!(driver.quorum.image().version, before);
            join_all((0..10).map(|_| allocate(driver))).await
        };
        let (first, others) = tokio::join!(in_flight, waiting);
        assert_eq!(first, Some(driver.quorum.image().cluster.first_producer_id()));
        assert_eq!(others, Vec::from_iter(1..=10));
        assert_eq!(driver.quorum.image().version, before + 2);
    })
    .await;
}

#[tokio::test]
async fn a_request_that_only_validates_leaves_nothing_in_a_shared_batch() {
    with_driver(async |driver| {
        let before = driver.quorum.image().version;
        let requests = [configure_group("a", false), configure_group("b", true), configure_group("c", false)];
        for response in join_all(requests.map(|request| driver.administer(request))).await {
            assert_eq!(response.unwrap().outcomes[0].message(), None);
        }
        let image = driver.quorum.image();
        assert_eq!(Vec::from_iter(image.groups.keys()), ["a", "c"]);
        assert_eq!(image.version, before + 1);
    })
    .await;
}

#[tokio::test]
async fn a_batch_is_bounded_in_bytes_and_in_requests() {
    with_driver(async |driver| {
        let version_of_large_write = |_| {
            driver.requests.decide(|_, draft, _| {
                // Together these take just over half of a batch.
                let setting = |number: u8| (number.to_string(), "x".repeat(MAX_BATCH_BYTES / 32));
                let settings = Settings::from_iter((0..16).map(setting));
                draft.write(Record::GroupSettings(("large".into(), settings)));
                draft.version()
            })
        };
        let before = driver.quorum.image().version;
        let versions = join_all((0..5).map(version_of_large_write)).await;
        assert_eq!(versions, [1, 1, 2, 2, 3].map(|batches| Some(before + batches)));

        let before = driver.quorum.image().version;
        join_all((0..=MAX_REQUESTS).map(|_| allocate(driver))).await;
        let batches = driver.quorum.applied().borrow().batches_since(before).unwrap();
        let count_records = |bytes| cluster::metadata::Batch::decode(bytes).unwrap().records.len();
        let largest = batches.into_iter().map(count_records).max().unwrap();
        assert!((2..=MAX_REQUESTS).contains(&largest), "{largest} requests shared a batch");
    })
    .await;
}

#[tokio::test]
async fn a_request_whose_caller_has_gone_is_not_decided() {
    with_driver(async |driver| {
        assert_eq!(allocate(driver).now_or_never(), None);
        assert_eq!(allocate(driver).await, 0);
    })
    .await;
}
