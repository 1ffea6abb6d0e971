//! `highwater consume --share-group`: a worker that accepts each record once it has printed it.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::pin::pin;
use std::time::Duration;

use cluster::client::{Cluster, ClusterError, Topic};
use futures_util::future::join_all;
use tokio::sync::Semaphore;
use tokio::task::spawn_blocking;
use tokio::time::{sleep, timeout};
use wire::NodeId;
use wire::kafka::AcknowledgementBatch;
use wire::platform::now;

use super::delivery::{self, Delivery};
use super::share_member::ShareMember;
use super::share_session::ShareSession;
use super::{Arguments, FETCH_WAIT, METADATA_AGE};
use crate::cli::output::{self, counted};
use crate::cli::signals::{self, Signals};
use crate::cli::{Failure, Outcome};

const RECORDS_AT_ONCE: usize = 500;
/// Under `--max-messages` an idle leader's fetch may hold the last permits, for which the other leaders wait.
const SHORT_WAIT: Duration = Duration::from_millis(100);

struct Worker<'a> {
    arguments: &'a Arguments,
    cluster: &'a Cluster,
    /// One for each record that may still be fetched, since a record that is fetched and then released has used up one
    /// of its deliveries. Closing this stops the work.
    permits: Semaphore,
    printed: Cell<u64>,
    /// Once this is set, each session pauses after its next fetch, and the leaders are looked up again.
    trouble: RefCell<Option<ClusterError>>,
}

pub async fn run(arguments: &Arguments, cluster: &Cluster, topic: Topic, group: &str) -> Outcome {
    let member = ShareMember::new(cluster, group, &topic).await?;
    if arguments.from_beginning {
        member.begin_with_oldest().await?;
    }
    let mut signals = Signals::catch()?;
    let mut interruption = async || Err(Failure::silent(signals::exit_code(signals.next().await.as_raw())));
    let limit = arguments.max_messages.unwrap_or(u64::MAX).min(Semaphore::MAX_PERMITS as u64);
    let worker = Worker {
        arguments,
        cluster,
        permits: Semaphore::new(limit as usize),
        printed: Cell::new(0),
        trouble: RefCell::default(),
    };
    let mut work = pin!(async {
        member.heartbeat().await?;
        worker.work(topic, &member).await
    });
    let mut is_working = true;
    let outcome = tokio::select! {
        outcome = &mut work => {
            is_working = false;
            outcome
        }
        failed = member.stay() => failed,
        ended = member.await_end(), if arguments.until_end => ended,
        interrupted = interruption() => interrupted,
    };
    worker.permits.close();
    let farewell = async {
        // The records that are on their way are still printed and accepted.
        let finished = if is_working { work.await } else { Ok(()) };
        member.leave().await.and(outcome).and(finished)
    };
    tokio::select! {
        outcome = farewell => outcome,
        interrupted = interruption() => interrupted,
    }
}

impl Worker<'_> {
    async fn work(&self, mut topic: Topic, member: &ShareMember<'_>) -> Outcome {
        let cluster = self.cluster;
        let mut sessions = BTreeMap::new();
        let mut last_fine = now();
        let mut has_warned = false;
        loop {
            let leaders = self.leaders(&topic);
            sessions.retain(|leader, _| leaders.contains_key(leader));
            for (leader, indexes) in leaders {
                let new = || ShareSession::new(cluster, leader, member, &topic);
                sessions.entry(leader).or_insert_with(new).want(indexes);
            }
            let printed = self.printed.get();
            let outcomes = join_all(sessions.values_mut().map(|session| self.follow(session))).await;
            outcomes.into_iter().collect::<Outcome>()?;
            if self.permits.is_closed() {
                return Ok(());
            }
            match self.trouble.take() {
                None => (last_fine, has_warned) = (now(), false),
                // One partition's trouble does not end the work on the others.
                Some(_) if self.printed.get() > printed => last_fine = now(),
                Some(error) if now() - last_fine >= cluster.patience() => return Err(error.into()),
                Some(error) => {
                    if now() - last_fine >= Cluster::QUIET && !std::mem::replace(&mut has_warned, true) {
                        output::note(format!("still trying: {error}"));
                    }
                    sleep(Cluster::PAUSE).await;
                }
            }
            topic = cluster.retry(async || cluster.refresh(&topic).await).await?;
        }
    }

    /// A member is assigned every partition of its topic.
    fn leaders(&self, topic: &Topic) -> BTreeMap<NodeId, Vec<i32>> {
        let mut leaders = BTreeMap::<_, Vec<_>>::new();
        for index in 0..topic.partitions.len() as i32 {
            match topic.leader(index) {
                Ok(leader) => leaders.entry(leader).or_default().push(index),
                Err(error) => _ = self.trouble.replace(Some(error.into())),
            }
        }
        leaders
    }

    async fn follow(&self, session: &mut ShareSession<'_>) -> Outcome {
        let start = now();
        loop {
            self.take_turn(session).await.inspect_err(|_| self.permits.close())?;
            if self.permits.is_closed() || self.trouble.borrow().is_some() || now() - start >= METADATA_AGE {
                return Ok(());
            }
        }
    }

    /// Fetches once, and prints and acknowledges what has come.
    async fn take_turn(&self, session: &mut ShareSession<'_>) -> Outcome {
        if let Some(pause) = session.throttle() {
            sleep(pause.min(FETCH_WAIT)).await;
            return Ok(());
        }
        let Ok(mut permits) = self.permits.acquire().await else { return Ok(()) };
        let more = self.permits.available_permits().min(RECORDS_AT_ONCE - 1);
        self.permits.try_acquire_many(more as u32).into_iter().for_each(|more| permits.merge(more));
        let wait = if self.arguments.max_messages.is_some() { SHORT_WAIT } else { FETCH_WAIT };
        let (fetched, error) = session.fetch(permits.num_permits(), wait).await;

        let mut delivery = Delivery::new(self.arguments, fetched, permits.num_permits());
        let (count, printing) = self.print(session, &mut delivery).await;
        permits.split(count).expect("a delivery has no more lines than permits").forget();
        self.printed.update(|printed| printed + count as u64);
        if printing.is_err() || self.arguments.max_messages == Some(self.printed.get()) {
            self.permits.close();
        }
        if let Err(error) = session.acknowledge(delivery.outcomes(count)).await
            && count > 0
        {
            output::note(format!("{} may be delivered again: {error}", counted(count, "printed record")));
        }
        printing?;
        match (delivery.damage, error) {
            (Some(damage), _) => return Err(Failure::refused(damage)),
            (None, Some(error)) if error.is_transient() => _ = self.trouble.replace(Some(error)),
            (None, Some(error)) => return Err(error.into()),
            (None, None) => {}
        }
        Ok(())
    }

    /// Returns how many lines were printed. The locks are renewed for as long as a slow reader holds up the output.
    async fn print(&self, session: &mut ShareSession<'_>, delivery: &mut Delivery) -> (usize, Outcome) {
        let lines = std::mem::take(&mut delivery.lines);
        if lines.is_empty() {
            return (0, Ok(()));
        }
        let mut printing = spawn_blocking(move || delivery::print(&lines));
        loop {
            if let Ok(printed) = timeout(session.lock_duration / 3, &mut printing).await {
                return printed.expect("printing does not panic");
            }
            // If the locks are lost, the acknowledgement that follows says so.
            _ = session.acknowledge(delivery.all_as(AcknowledgementBatch::RENEW)).await;
        }
    }
}
