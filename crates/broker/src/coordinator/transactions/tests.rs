//! One machine, whose every record is committed at once. The simulator has those that fail halfway.

use cluster::config::Sources;
use cluster::metadata::{Image, Partition, Record, Topic};
use futures_util::FutureExt;
use wire::batch::batches;
use wire::kafka::ListTransactionsRequest;
use wire::peer::VerifyTransactionRequest;
use wire::{ApiError, ErrorCode, PartitionId, ProducerId, TopicId, Uuid};

use super::Protocol::{TransactionV1, TransactionV2};
use super::requests::{LAST_EPOCH, MAX_IDS};
use super::*;
use crate::coordinator::Promise;

const ID: &str = "relay";
const TIMEOUT_MS: i32 = 10_000;

struct Rig {
    config: NodeConfig,
    machine: Transactions,
    image: Arc<Image>,
    now: Instant,
    now_ms: i64,
    can_commit: bool,
    log: Vec<(Bytes, Option<Bytes>)>,
    coordinator_position: CoordinatorPosition,
    spare: i64,
}

impl Rig {
    fn new() -> Self {
        let (config, mut image) = (NodeConfig::load(&Sources::default()).unwrap().0, Image::default());
        let id = TopicId(Uuid(1));
        image.apply(Record::Topic(Arc::new(Topic {
            id,
            name: "orders".into(),
            partitions: 1,
            tiered_since: 1,
            ..Topic::default()
        })));
        image.apply(Record::Partition((PartitionId { topic: id, index: 0 }, Arc::<Partition>::default())));
        let (machine, now, coordinator_position) =
            (Transactions::new(&config), wire::platform::now(), CoordinatorPosition::default());
        Self {
            config,
            machine,
            image: image.into(),
            now,
            now_ms: 1,
            can_commit: true,
            log: Vec::new(),
            coordinator_position,
            spare: 0,
        }
    }

    fn act<T>(&mut self, job: impl FnOnce(&mut Transactions, &mut WriteBatch) -> T) -> T {
        let mut batch = WriteBatch::new(
            self.now,
            self.now_ms,
            self.image.clone(),
            self.can_commit,
            self.coordinator_position,
        );
        let outcome = job(&mut self.machine, &mut batch);
        self.machine.wake(&mut batch);
        batch.close(Transactions::write_blank);
        for bytes in batch.record_batches.iter().map(|it| it.build()) {
            let records = batches(&bytes).next().unwrap().unwrap().records().unwrap();
            let copy = |bytes: Option<&[u8]>| bytes.map(Bytes::copy_from_slice);
            self.log.extend(records.iter().flatten().map(|it| (copy(it.key).unwrap(), copy(it.value))));
        }
        self.coordinator_position = batch.coordinator_position;
        let commit = tokio::sync::oneshot::channel().1.shared();
        batch.replies.into_iter().for_each(|reply| reply(commit.clone()));
        outcome
    }

    fn grant(
        &mut self,
        job: impl Fn(&mut Transactions, &mut WriteBatch, Option<ProducerId>) -> Result<Grant, ApiError>,
    ) -> Result<Identity, ErrorCode> {
        let mut spare = None;
        loop {
            match self.act(|machine, batch| job(machine, batch, spare)).map_err(|it| it.code)? {
                Grant::To(identity) => return Ok(identity),
                Grant::NeedsId => (self.spare, spare) = (self.spare + 1, Some(ProducerId(self.spare))),
            }
        }
    }

    fn init_producer_id(&mut self, id: &str, held: Option<Identity>) -> Result<Identity, ErrorCode> {
        self.grant(|machine, batch, spare| machine.init_producer_id(batch, id, TIMEOUT_MS, held, spare))
    }

    fn verify(&mut self, producer: Identity, may_add: bool) -> Result<CoordinatorPosition, ErrorCode> {
        let request = VerifyTransactionRequest {
            transactional_id: ID.into(),
            producer,
            partitions: vec![("orders".into(), 0)],
            may_add,
            topic_ids: Vec::new(),
        };
        self.act(|machine, batch| machine.verify(batch, &request)).map_err(|it| it.code)
    }

    fn end(
        &mut self,
        producer: Identity,
        is_commit: bool,
        protocol: Protocol,
    ) -> Result<Identity, ErrorCode> {
        self.grant(|machine, batch, spare| machine.end(batch, (ID, producer), is_commit, protocol, spare))
    }

    /// Lets the one pending attempt to write markers succeed.
    fn deliver(&mut self) -> TransactionResult {
        let [(id, Markers { result, .. })] = self.machine.take_effects().try_into().unwrap();
        self.act(|machine, batch| {
            machine.hear_of_markers(batch, &id, result.coordinator_position, Vec::new())
        });
        result
    }

    fn pass(&mut self, ms: i32) {
        (self.now, self.now_ms) = (self.now + Duration::from_millis(ms as u64), self.now_ms + i64::from(ms));
        self.act(|_, _| ());
    }

    fn fail_over(&mut self) {
        self.machine = Transactions::new(&self.config);
        self.log.iter().for_each(|(key, value)| self.machine.replay(key.clone(), value.clone()).unwrap());
        self.act(Transactions::begin);
    }

    fn state(&self) -> String {
        self.machine.describe(ID).map_or_else(|error| error.code.to_string(), |it| it.transaction_state)
    }

    fn open(&mut self) -> Identity {
        let producer = self.init_producer_id(ID, None).unwrap();
        self.verify(producer, true).unwrap();
        producer
    }

    /// Returns a function that tells the hold's outcome, once it has one.
    fn hold(&mut self, token: u64) -> impl FnMut() -> Option<bool> + use<> {
        let (promise, mut reply) = Promise::new();
        self.act(|machine, batch| machine.hold_commits(batch, token, promise));
        move || reply.try_recv().ok().map(|(outcome, _)| outcome.is_ok())
    }

    fn release(&mut self, token: u64) -> bool {
        self.act(|machine, batch| machine.release_commits(batch, token)).is_ok()
    }
}

#[test]
fn a_hold_finishes_the_commit_that_is_under_way_and_keeps_back_the_next() {
    let mut rig = Rig::new();
    let producer = rig.open();
    rig.end(producer, true, TransactionV1).unwrap();
    let mut outcome = rig.hold(1);
    assert_eq!(outcome(), None);
    rig.deliver();
    assert_eq!(outcome(), Some(true));

    rig.verify(producer, true).unwrap();
    rig.end(producer, true, TransactionV1).unwrap();
    assert!(rig.machine.take_effects().is_empty() && !rig.release(2));
    assert!(rig.release(1) && rig.deliver().is_commit);
}

#[test]
fn a_hold_does_not_wait_for_a_topic_that_is_not_tiered() {
    let mut rig = Rig::new();
    let plain = Topic { tiered_since: 0, ..Topic::clone(&rig.image.topics_by_name["orders"]) };
    Arc::make_mut(&mut rig.image).apply(Record::Topic(plain.into()));
    let producer = rig.open();
    rig.end(producer, true, TransactionV1).unwrap();
    assert_eq!(rig.hold(1)(), Some(true));
}

#[test]
fn a_hold_ends_by_itself_or_with_its_coordinator_and_its_release_then_fails() {
    for interrupt in [|rig: &mut Rig| rig.pass(2000), Rig::fail_over] {
        let mut rig = Rig::new();
        let producer = rig.open();
        assert_eq!(rig.hold(1)(), Some(true));
        rig.end(producer, true, TransactionV1).unwrap();
        interrupt(&mut rig);
        assert!(rig.deliver().is_commit && !rig.release(1));
    }
}

#[test]
fn a_verification_is_older_than_its_own_marker_and_newer_than_the_one_before() {
    let mut rig = Rig::new();
    let producer = rig.open();
    let own = rig.verify(producer, false).unwrap();
    rig.end(producer, true, TransactionV1).unwrap();
    assert_eq!(rig.verify(producer, true), Err(ErrorCode::CONCURRENT_TRANSACTIONS));
    rig.fail_over();
    let marker = rig.deliver().coordinator_position;
    assert_eq!(rig.verify(producer, false), Err(ErrorCode::TRANSACTION_ABORTABLE));
    assert!(own <= marker && marker < rig.verify(producer, true).unwrap());
}

#[test]
fn the_end_of_a_transaction_can_be_repeated_but_not_changed() {
    for (protocol, refusal) in
        [(TransactionV1, ErrorCode::INVALID_TXN_STATE), (TransactionV2, ErrorCode::PRODUCER_FENCED)]
    {
        let mut rig = Rig::new();
        let producer = rig.open();
        let next = rig.end(producer, true, protocol).unwrap();
        assert_eq!(next.epoch, i16::from(protocol == TransactionV2));
        assert_eq!(
            (rig.end(producer, true, protocol), rig.end(producer, false, protocol)),
            (Ok(next), Err(refusal))
        );
        assert_eq!(rig.deliver().producer, next);
        rig.fail_over();
        assert_eq!(
            (rig.end(producer, true, protocol), rig.end(producer, false, protocol)),
            (Ok(next), Err(refusal))
        );
        assert_eq!(rig.state(), "CompleteCommit");
    }
}

#[test]
fn with_nothing_written_only_the_newer_protocol_can_abort() {
    let mut rig = Rig::new();
    let producer = rig.init_producer_id(ID, None).unwrap();
    for (is_commit, protocol) in [(true, TransactionV1), (false, TransactionV1), (true, TransactionV2)] {
        assert_eq!(rig.end(producer, is_commit, protocol), Err(ErrorCode::INVALID_TXN_STATE));
    }
    assert_eq!(rig.end(producer, false, TransactionV2), Ok(Identity { epoch: 1, ..producer }));
    assert_eq!(rig.state(), "CompleteAbort");
}

#[test]
fn a_producer_gets_a_new_id_when_its_epochs_run_out_however_the_last_one_ends() {
    for ending in ["commit", "timeout", "init"] {
        let mut rig = Rig::new();
        let first = rig.init_producer_id(ID, None).unwrap();
        rig.machine.by_id.get_mut(ID).unwrap().stored.epoch = LAST_EPOCH;
        let last = Identity { epoch: LAST_EPOCH, ..first };
        rig.verify(last, true).unwrap();
        match ending {
            "commit" => _ = rig.end(last, true, TransactionV2).unwrap(),
            "timeout" => rig.pass(TIMEOUT_MS),
            _ => assert_eq!(rig.init_producer_id(ID, Some(last)), Err(ErrorCode::CONCURRENT_TRANSACTIONS)),
        }
        rig.fail_over();
        assert_eq!(rig.deliver().producer, Identity { epoch: i16::MAX, ..first });
        let ask = |rig: &mut Rig| match ending {
            "init" => rig.init_producer_id(ID, Some(last)),
            _ => rig.end(last, ending == "commit", TransactionV2),
        };
        let next = Identity { id: ProducerId(1), epoch: 0 };
        assert_eq!((ask(&mut rig), ask(&mut rig)), (Ok(next), Ok(next)), "{ending}");
        assert!(rig.verify(last, true).is_err() && rig.verify(next, true).is_ok());
    }
}

#[test]
fn a_timeout_runs_on_through_a_failover_and_waits_for_a_coordinator_that_can_commit() {
    let mut rig = Rig::new();
    rig.open();
    rig.pass(TIMEOUT_MS - 1);
    rig.fail_over();
    rig.can_commit = false;
    rig.pass(1);
    assert_eq!(rig.state(), "Ongoing");
    rig.can_commit = true;
    rig.pass(1000);
    assert!(!rig.deliver().is_commit);
}

#[test]
fn a_marker_that_fails_is_sent_again() {
    let mut rig = Rig::new();
    let producer = rig.open();
    rig.end(producer, true, TransactionV1).unwrap();
    let (id, request) = rig.machine.take_effects().remove(0);
    rig.act(|machine, batch| {
        machine.hear_of_markers(batch, &id, request.result.coordinator_position, request.partitions)
    });
    assert_eq!((rig.state(), rig.machine.effects.len()), ("PrepareCommit".into(), 0));
    rig.pass(100);
    assert_eq!((rig.deliver(), rig.state()), (request.result, "CompleteCommit".into()));
}

#[test]
fn an_idle_id_expires() {
    let mut rig = Rig::new();
    let producer = rig.init_producer_id(ID, None).unwrap();
    rig.pass(604_800_000);
    rig.fail_over();
    assert_eq!(rig.verify(producer, true), Err(ErrorCode::INVALID_PRODUCER_ID_MAPPING));
}

#[test]
fn a_flood_of_ids_pushes_out_idle_ones_and_never_an_open_transaction() {
    let mut rig = Rig::new();
    rig.open();
    for number in 0..MAX_IDS + 10 {
        rig.init_producer_id(&format!("{number:05}"), None).unwrap();
    }
    assert_eq!((rig.machine.by_id.len(), rig.machine.idle.len()), (MAX_IDS, MAX_IDS - 1));
    assert!(rig.state() == "Ongoing" && rig.machine.describe("00000").is_err());
}

#[test]
fn init_producer_id_with_a_bad_timeout_or_id_is_refused() {
    let mut rig = Rig::new();
    for timeout_ms in [0, 900_001] {
        let granted =
            rig.grant(|machine, batch, spare| machine.init_producer_id(batch, ID, timeout_ms, None, spare));
        assert_eq!(granted, Err(ErrorCode::INVALID_TRANSACTION_TIMEOUT));
    }
    assert_eq!(rig.init_producer_id(&"x".repeat(1025), None), Err(ErrorCode::INVALID_REQUEST));
}

#[test]
fn a_list_can_be_narrowed() {
    let mut rig = Rig::new();
    let producer = rig.open();
    rig.init_producer_id("other", None).unwrap();
    rig.pass(500);
    let mut list = |request| {
        let filter = Filter::new(request).unwrap();
        Vec::from_iter(
            rig.act(|machine, batch| machine.list(batch, &filter)).into_iter().map(|it| it.transactional_id),
        )
    };
    let all = ListTransactionsRequest::default;
    assert_eq!(list(all()), ["other", ID]);
    assert_eq!(list(ListTransactionsRequest { state_filters: vec!["Empty".into()], ..all() }), ["other"]);
    assert_eq!(list(ListTransactionsRequest { producer_id_filters: vec![producer.id], ..all() }), [ID]);
    assert_eq!(list(ListTransactionsRequest { transactional_id_pattern: Some("r.*".into()), ..all() }), [ID]);
    let older_than = |duration_filter| ListTransactionsRequest {
        duration_filter,
        state_filters: vec!["Ongoing".into()],
        ..all()
    };
    assert_eq!((list(older_than(499)).len(), list(older_than(500)).len()), (1, 0));
}

#[test]
fn a_request_that_seems_repeated_is_granted_only_with_a_record_that_changes_nothing() {
    let mut rig = Rig::new();
    let producer = rig.open();
    let before = rig.log.len();
    rig.verify(producer, false).unwrap();
    assert_eq!(rig.log.len(), before);
    rig.verify(producer, true).unwrap();
    assert_eq!(rig.log.len(), before + 1);

    rig.end(producer, true, TransactionV1).unwrap();
    rig.deliver();
    let before = rig.log.len();
    assert_eq!((rig.end(producer, true, TransactionV1), rig.log.len()), (Ok(producer), before + 1));
    rig.fail_over();
    assert_eq!((rig.state().as_str(), rig.machine.by_id.len()), ("CompleteCommit", 1));
    rig.can_commit = false;
    assert_eq!(rig.end(producer, true, TransactionV1), Err(ErrorCode::COORDINATOR_NOT_AVAILABLE));
}
