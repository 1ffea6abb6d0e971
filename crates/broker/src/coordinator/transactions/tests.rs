//! One machine, whose every record is committed at once. The simulator has those that fail halfway.

use cluster::config::Sources;
use cluster::metadata::{Image, Partition, Record, Topic};
use wire::batch::batches;
use wire::kafka::ListTransactionsRequest;
use wire::peer::VerifyTransactionRequest;
use wire::{ApiError, ErrorCode, PartitionId, ProducerId, TopicId, Uuid};

use super::Protocol::{Classic, EpochEach};
use super::requests::{LAST_EPOCH, MAX_IDS};
use super::*;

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

    fn act<T>(&mut self, job: impl FnOnce(&mut Transactions, &mut Turn) -> T) -> T {
        let mut turn =
            Turn::new(self.now, self.now_ms, self.image.clone(), self.can_commit, self.coordinator_position);
        let outcome = job(&mut self.machine, &mut turn);
        self.machine.wake(&mut turn);
        turn.close::<Transactions>();
        for bytes in turn.batches.iter().map(|it| it.build()) {
            let records = batches(&bytes).next().unwrap().unwrap().records().unwrap();
            let copy = |bytes: Option<&[u8]>| bytes.map(Bytes::copy_from_slice);
            self.log.extend(records.iter().flatten().map(|it| (copy(it.key).unwrap(), copy(it.value))));
        }
        self.coordinator_position = turn.coordinator_position;
        outcome
    }

    fn grant(
        &mut self,
        job: impl Fn(&mut Transactions, &mut Turn, Option<ProducerId>) -> Result<Grant, ApiError>,
    ) -> Result<Identity, ErrorCode> {
        let mut spare = None;
        loop {
            match self.act(|machine, turn| job(machine, turn, spare)).map_err(|it| it.code)? {
                Grant::To(identity) => return Ok(identity),
                Grant::NeedsId => (self.spare, spare) = (self.spare + 1, Some(ProducerId(self.spare))),
            }
        }
    }

    fn claim(&mut self, id: &str, held: Option<Identity>) -> Result<Identity, ErrorCode> {
        self.grant(|machine, turn, spare| machine.claim(turn, id, TIMEOUT_MS, held, spare))
    }

    fn permit(&mut self, producer: Identity, may_add: bool) -> Result<CoordinatorPosition, ErrorCode> {
        let request = VerifyTransactionRequest {
            transactional_id: ID.into(),
            producer,
            partitions: vec![("orders".into(), 0)],
            may_add,
        };
        self.act(|machine, turn| machine.permit(turn, &request)).map_err(|it| it.code)
    }

    fn end(
        &mut self,
        producer: Identity,
        is_commit: bool,
        protocol: Protocol,
    ) -> Result<Identity, ErrorCode> {
        self.grant(|machine, turn, spare| machine.end(turn, (ID, producer), is_commit, protocol, spare))
    }

    /// Has the one errand that is due succeed.
    fn deliver(&mut self) -> TransactionResult {
        let [(id, WriteMarkersRequest { result, .. })] = self.machine.take_errands().try_into().unwrap();
        self.act(|machine, turn| machine.hear_of_markers(turn, &id, result.coordinator_position, Vec::new()));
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
        let producer = self.claim(ID, None).unwrap();
        self.permit(producer, true).unwrap();
        producer
    }
}

#[test]
fn a_permit_is_older_than_its_own_marker_and_newer_than_the_one_before() {
    let mut rig = Rig::new();
    let producer = rig.open();
    let own = rig.permit(producer, false).unwrap();
    rig.end(producer, true, Classic).unwrap();
    assert_eq!(rig.permit(producer, true), Err(ErrorCode::CONCURRENT_TRANSACTIONS));
    rig.fail_over();
    let marker = rig.deliver().coordinator_position;
    assert_eq!(rig.permit(producer, false), Err(ErrorCode::TRANSACTION_ABORTABLE));
    assert!(own <= marker && marker < rig.permit(producer, true).unwrap());
}

#[test]
fn the_end_of_a_transaction_can_be_repeated_but_not_changed() {
    for (protocol, refusal) in
        [(Classic, ErrorCode::INVALID_TXN_STATE), (EpochEach, ErrorCode::PRODUCER_FENCED)]
    {
        let mut rig = Rig::new();
        let producer = rig.open();
        let next = rig.end(producer, true, protocol).unwrap();
        assert_eq!(next.epoch, i16::from(protocol == EpochEach));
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
    let producer = rig.claim(ID, None).unwrap();
    for (is_commit, protocol) in [(true, Classic), (false, Classic), (true, EpochEach)] {
        assert_eq!(rig.end(producer, is_commit, protocol), Err(ErrorCode::INVALID_TXN_STATE));
    }
    assert_eq!(rig.end(producer, false, EpochEach), Ok(Identity { epoch: 1, ..producer }));
    assert_eq!(rig.state(), "CompleteAbort");
}

#[test]
fn a_producer_gets_a_new_id_when_its_epochs_run_out_however_the_last_one_ends() {
    for ending in ["commit", "timeout", "claim"] {
        let mut rig = Rig::new();
        let first = rig.claim(ID, None).unwrap();
        rig.machine.by_id.get_mut(ID).unwrap().stored.epoch = LAST_EPOCH;
        let last = Identity { epoch: LAST_EPOCH, ..first };
        rig.permit(last, true).unwrap();
        match ending {
            "commit" => _ = rig.end(last, true, EpochEach).unwrap(),
            "timeout" => rig.pass(TIMEOUT_MS),
            _ => assert_eq!(rig.claim(ID, Some(last)), Err(ErrorCode::CONCURRENT_TRANSACTIONS)),
        }
        rig.fail_over();
        assert_eq!(rig.deliver().producer, Identity { epoch: i16::MAX, ..first });
        let ask = |rig: &mut Rig| match ending {
            "claim" => rig.claim(ID, Some(last)),
            _ => rig.end(last, ending == "commit", EpochEach),
        };
        let next = Identity { id: ProducerId(1), epoch: 0 };
        assert_eq!((ask(&mut rig), ask(&mut rig)), (Ok(next), Ok(next)), "{ending}");
        assert!(rig.permit(last, true).is_err() && rig.permit(next, true).is_ok());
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
    rig.end(producer, true, Classic).unwrap();
    let (id, request) = rig.machine.take_errands().remove(0);
    rig.act(|machine, turn| {
        machine.hear_of_markers(turn, &id, request.result.coordinator_position, request.partitions)
    });
    assert_eq!((rig.state(), rig.machine.errands.len()), ("PrepareCommit".into(), 0));
    rig.pass(100);
    assert_eq!((rig.deliver(), rig.state()), (request.result, "CompleteCommit".into()));
}

#[test]
fn an_idle_id_expires() {
    let mut rig = Rig::new();
    let producer = rig.claim(ID, None).unwrap();
    rig.pass(604_800_000);
    rig.fail_over();
    assert_eq!(rig.permit(producer, true), Err(ErrorCode::INVALID_PRODUCER_ID_MAPPING));
}

#[test]
fn a_flood_of_ids_pushes_out_idle_ones_and_never_an_open_transaction() {
    let mut rig = Rig::new();
    rig.open();
    for number in 0..MAX_IDS + 10 {
        rig.claim(&format!("{number:05}"), None).unwrap();
    }
    assert_eq!((rig.machine.by_id.len(), rig.machine.idle.len()), (MAX_IDS, MAX_IDS - 1));
    assert!(rig.state() == "Ongoing" && rig.machine.describe("00000").is_err());
}

#[test]
fn a_claim_with_a_bad_timeout_or_id_is_refused() {
    let mut rig = Rig::new();
    for timeout_ms in [0, 900_001] {
        let claimed = rig.grant(|machine, turn, spare| machine.claim(turn, ID, timeout_ms, None, spare));
        assert_eq!(claimed, Err(ErrorCode::INVALID_TRANSACTION_TIMEOUT));
    }
    assert_eq!(rig.claim(&"x".repeat(1025), None), Err(ErrorCode::INVALID_REQUEST));
}

#[test]
fn a_list_can_be_narrowed() {
    let mut rig = Rig::new();
    let producer = rig.open();
    rig.claim("other", None).unwrap();
    rig.pass(500);
    let mut list = |request| {
        let filter = Filter::new(request).unwrap();
        Vec::from_iter(
            rig.act(|machine, turn| machine.list(turn, &filter)).into_iter().map(|it| it.transactional_id),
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
    rig.permit(producer, false).unwrap();
    assert_eq!(rig.log.len(), before);
    rig.permit(producer, true).unwrap();
    assert_eq!(rig.log.len(), before + 1);

    rig.end(producer, true, Classic).unwrap();
    rig.deliver();
    let before = rig.log.len();
    assert_eq!((rig.end(producer, true, Classic), rig.log.len()), (Ok(producer), before + 1));
    rig.fail_over();
    assert_eq!((rig.state().as_str(), rig.machine.by_id.len()), ("CompleteCommit", 1));
    rig.can_commit = false;
    assert_eq!(rig.end(producer, true, Classic), Err(ErrorCode::COORDINATOR_NOT_AVAILABLE));
}
