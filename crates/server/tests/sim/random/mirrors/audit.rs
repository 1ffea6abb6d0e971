//! Checks an era of a mirror, once the mirror is promoted and both clusters are well.

use std::collections::{BTreeMap, BTreeSet};

use cluster::metadata::{OFFSETS_TOPIC, TRANSACTIONS_TOPIC};
use wire::batch::batches;
use wire::inspect::ReadSetAsideRequest;
use wire::{ErrorCode, Offset};

use super::{Run, TOPICS};
use crate::check::copies::{Contents, Source, transaction_of};
use crate::check::records;
use crate::clients::Consumer;
use crate::clients::transactor::Protocol::TransactionV1;
use crate::clients::transactor::Transactor;
use crate::random::fault::Fault;
use crate::world::{Topic, trace};

/// Longer than any transaction's timeout, and than a scrub and a repair, in seconds.
const ATTEMPTS: usize = 90;

#[derive(Default)]
pub struct Audit {
    /// How often the source, and the target, had lost records beyond the fault budget when the era began.
    losses: [usize; 2],
    /// Some era has lost records in that way, so that transactions may have been split.
    has_lost: bool,
    /// Some era has ended by force, so that the relay has done work twice.
    was_forced: bool,
    /// How far each topic was committed on the source when the applications stopped.
    written: BTreeMap<&'static str, Offset>,
    /// What the last era left on its source alone.
    stranded: BTreeMap<&'static str, BTreeMap<Offset, String>>,
    is_copied_anew: bool,
}

fn topics(run: &Run) -> Vec<Topic> {
    TOPICS.into_iter().filter_map(|name| run.topic(name)).collect()
}

fn losses(run: &mut Run) -> usize {
    let all =
        TOPICS.into_iter().chain([OFFSETS_TOPIC, TRANSACTIONS_TOPIC]).filter_map(|name| run.topic(name));
    all.map(|topic| run.cluster.client.ledger(topic, |it| it.losses)).sum()
}

/// A cluster that has lost a coordinator's records can keep a transaction open for ever.
pub fn abort_what_hangs(run: &mut Run) {
    if losses(run) == 0 {
        return;
    }
    for topic in topics(run) {
        let Some(leader) = run.cluster.state(topic).leader else { continue };
        run.cluster.perform("the operator is done", run.cluster.client.clone().abort_by_hand(topic, leader));
    }
    let relay = run.relay();
    let operator = Transactor::new(&relay.client, TransactionV1, relay.coordinators);
    _ = run.cluster.perform("an offset that hangs is reset", operator.reset_offset(relay.source));
}

/// What each replica holds, once no transaction is open.
fn contents(run: &mut Run, name: &'static str, may_hang: bool) -> Vec<Contents> {
    let topic = run.topic(name).unwrap();
    for attempt in 0..ATTEMPTS {
        run.cluster.converge();
        let (replicas, client) = (run.cluster.state(topic).replicas, run.cluster.client.clone());
        let read = |&node| run.cluster.perform("the log is read", client.clone().read_whole(topic, node));
        if let Some(all) = replicas.iter().map(read).collect() {
            return all;
        }
        run.cluster.run_for(1000);
        if may_hang && attempt > 25 {
            abort_what_hangs(run);
        }
    }
    let (replicas, client) = (run.cluster.state(topic).replicas, run.cluster.client.clone());
    let read =
        |node| (node, run.cluster.perform("the log is read", client.clone().read_all_committed(topic, node)));
    panic!(
        "{name}: a transaction hangs, or a log cannot be read: {:?}",
        Vec::from_iter(replicas.into_iter().map(read))
    )
}

impl Audit {
    pub fn begin(&mut self, run: &mut Run) {
        self.losses = [losses(run), run.on_target(losses)];
        self.is_copied_anew = false;
    }

    pub fn applications_have_stopped(&mut self, run: &Run) {
        let end = |topic: Topic| (topic.name, run.cluster.checker.lock().committed_end(topic.id));
        self.written = topics(run).into_iter().map(end).collect();
    }

    /// `run` is turned to the target. A mirror may give up only if its source has outrun it, or has lost records.
    pub fn copy_has_stopped(&mut self, run: &mut Run, problem: &str) {
        let is_outrun = ["trailed for longer", "before they were copied", "removed the marker"]
            .iter()
            .any(|it| problem.contains(it));
        let has_lost = self.has_lost || run.on_target(losses) > self.losses[0];
        assert!(run.may_outrun && is_outrun || has_lost, "the mirror has stopped: {problem}");
        trace::reach("topic copied anew");
        self.is_copied_anew = true;
    }

    pub fn end(&mut self, run: &mut Run, is_forced: bool, reads: &[(&'static str, Contents)]) {
        let copies = run.on_target(|run| TOPICS.map(|name| contents(run, name, false)));
        let held = TOPICS.map(|name| contents(run, name, true).remove(0));
        let (source_lost, target_lost) =
            (losses(run) > self.losses[0], run.on_target(losses) > self.losses[1]);
        self.has_lost |= source_lost || target_lost;
        self.was_forced |= is_forced;
        if !target_lost && !self.is_copied_anew {
            run.on_target(|run| self.check_salvage(run));
        }
        let commits = BTreeSet::from_iter(held[1].committed.values().map(|value| transaction_of(value)));
        for ((name, held), copies) in TOPICS.into_iter().zip(held).zip(&copies) {
            let is_compacted =
                run.cluster.image().topics_by_name[name].settings.contains_key("cleanup.policy");
            // After a forced promotion, a transaction can be in one topic and not in the other.
            let is_atomic =
                !self.has_lost && (name == TOPICS[1] || self.stranded.is_empty() || !self.was_forced);
            let commits = (name != TOPICS[0] && is_atomic).then(|| commits.clone());
            let source = Source { held, is_compacted, commits };
            let demand =
                |verdict: Result<(), String>| verdict.unwrap_or_else(|fault| panic!("{name}: {fault}"));
            for (_, read) in reads.iter().filter(|(topic, _)| *topic == name && !source_lost) {
                demand(source.check_prefix(read, true));
            }
            let copied = run.on_target(|run| copied_end(run, name));
            (copies[0].offsets.end > copied).then(|| trace::reach("transaction aborted by a promotion"));
            for copy in copies.iter().filter(|_| !source_lost) {
                assert!(
                    copy.all.keys().all(|&offset| offset < copied),
                    "{name}: a promotion has added records"
                );
                let copy =
                    Contents { offsets: copy.offsets.start..copied, stable_end: copied, ..copy.clone() };
                demand(source.check_prefix(&copy, !is_forced && !target_lost));
                if !is_forced && !target_lost {
                    assert!(
                        copied >= self.written[name],
                        "{name} was promoted at offset {copied}, before its end"
                    );
                    (copied == source.held.offsets.end).then(|| demand(source.check_same_state(&copy)));
                }
            }
            // The source may have lost its records after the last look, so this is no demand.
            if source_lost
                && !is_forced
                && source.check_prefix(&copies[0], true).is_ok()
                && copied > Offset(0)
            {
                trace::reach("copy follows a source that lost records");
            }
            let alone = source
                .held
                .all
                .into_iter()
                .filter(|&(offset, _)| offset >= copied && !source_lost && !is_compacted);
            self.stranded.insert(name, alone.collect());
        }
        if !is_forced && !source_lost && !target_lost {
            check_consumers_go_on(run);
        }
        if !self.has_lost {
            run.on_target(|run| self.check_relay(run, &copies));
            trace::reach(if is_forced { "forced promotion audited" } else { "whole promotion audited" });
        }
    }

    /// What the failback has cut off is set aside on some replica, unless a disk has lost it.
    fn check_salvage(&self, run: &mut Run) {
        let plan = &run.sites[0].plan;
        let is_trimmed = |topic: Topic| {
            run.cluster.image().topics_by_name[topic.name].settings.contains_key("retention.bytes")
        };
        if plan.rotten.is_some() || plan.faults.iter().any(|&(fault, _)| matches!(fault, Fault::Wipe)) {
            return;
        }
        for topic in Vec::from_iter(topics(run).into_iter().filter(|&topic| !is_trimmed(topic))) {
            let mut found = BTreeSet::new();
            for node in run.cluster.state(topic).replicas {
                let (client, request) =
                    (run.cluster.client.clone(), ReadSetAsideRequest { partition: topic.id, position: 0 });
                let read = async move { client.call(node, &request, Default::default()).await };
                let bytes = run.cluster.perform("what is set aside is read", read).unwrap_or_default().bytes;
                found.extend(batches(&bytes).flat_map(|batch| records(&batch.unwrap())));
            }
            for record in self.stranded.get(topic.name).cloned().unwrap_or_default() {
                assert!(
                    found.contains(&record),
                    "{}: {record:?} was cut off, and is not set aside",
                    topic.name
                );
                trace::reach("stranded record salvaged");
            }
        }
    }

    /// The group's offset is within the copy. After whole promotions, the relay has also done all its work once.
    fn check_relay(&self, run: &mut Run, copies: &[Vec<Contents>; 3]) {
        let relay = run.relay();
        let (own, reader) =
            (relay.clone(), Transactor::new(&relay.client, TransactionV1, relay.coordinators));
        let link = run.cluster.perform("the offset is stable", async move { own.position(reader).await });
        let link = link.expect("an offset hangs");
        if self.was_forced {
            return assert!(link.0 <= copies[0][0].offsets.end, "the group is beyond the copy");
        }
        let book = relay.book.lock();
        let chain = book.chain(link);
        for (name, copies) in TOPICS.into_iter().zip(copies).skip(1) {
            copies.iter().for_each(|copy| book.audit(&chain, name, &copy.committed, name == TOPICS[2]));
        }
        (!chain.is_empty()).then(|| trace::reach("transactions audited across a move"));
    }
}

/// Where the records end that the mirror has copied.
fn copied_end(run: &Run, name: &'static str) -> Offset {
    let topic = run.topic(name).unwrap();
    let state = run.cluster.state(topic);
    run.cluster
        .view(topic, state.replicas[0])
        .history
        .end_before(state.lineage.promoted_in.unwrap())
        .unwrap_or_default()
}

/// A consumer that has read all that was copied, and brings the source's leader epochs, is neither refused nor sent back.
fn check_consumers_go_on(run: &mut Run) {
    for name in TOPICS {
        let (theirs, position) = (run.topic(name).unwrap(), run.on_target(|run| copied_end(run, name)));
        let state = run.cluster.state(theirs);
        let last_epoch = run.cluster.view(theirs, state.replicas[0]).history.epoch_at(position + -1);
        run.on_target(|run| {
            let (topic, client) = (run.topic(name).unwrap(), run.cluster.client.clone());
            let own = run.cluster.state(topic);
            assert!(
                own.leader_epoch > state.leader_epoch,
                "{name}: consumers would ignore the copy's leader"
            );
            let mut consumer = Consumer::new(&client, topic);
            (consumer.position, consumer.last_epoch) =
                (position, last_epoch.filter(|_| position > Offset(0)));
            let request = consumer.fetch_request(None, 0);
            let fetch = async move {
                client
                    .call(own.leader?, &request, Default::default())
                    .await?
                    .responses
                    .pop()?
                    .partitions
                    .pop()
            };
            if let Some(data) = run.cluster.perform("the consumer has fetched", fetch) {
                let is_sent_back = data.error_code == ErrorCode::OFFSET_OUT_OF_RANGE
                    || data.diverging_epoch.end_offset.is_some();
                assert!(
                    !is_sent_back,
                    "{name}: a consumer at offset {position} of epoch {last_epoch:?} got {data:?}"
                );
            }
        });
    }
}
