//! One connection: requests are begun in order, and their replies leave in that order.

use std::future::poll_fn;
use std::net::SocketAddr;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use cluster::client::{Loan, Pool, Purpose};
use cluster::metadata::Access;
use futures_util::future::OptionFuture;
use tokio::sync::{Notify, Semaphore, mpsc, watch};
use tokio::time::{Instant, sleep_until, timeout, timeout_at};
use wire::Chunk;
use wire::frame::SizeError;
use wire::platform::Connection;

use super::outgoing::{Outgoing, Queued};
use super::request_reader::{ReadError, RequestReader};
use super::security::Door;
use super::terms::Terms;
use super::wakes::only_when_woken;
use crate::api::{Caller, ListenerSecurity, Reply, Service, Signs};

/// The bytes that a connection's unsent replies may hold. Beyond this, no further request is read.
const REPLY_BUDGET: usize = 1 << 20;
const REPLY_OVERHEAD: usize = 1 << 10;
/// The first bytes of a TLS handshake, which a plaintext listener reads as the start of a frame's size.
const TLS_HANDSHAKE: i32 = 0x1603;
/// What a connection's unsent replies may hold before they count against the node's memory.
const FREE_REPLY_BYTES: usize = 16 << 10;
/// If memory is short, a larger reply is dropped at once, because waiting for a loan would keep it in memory.
const PATIENT_REPLY_BYTES: usize = 64 << 10;
/// Long enough for the current borrowers to have returned their memory.
const REPLY_PATIENCE: Duration = Duration::from_secs(10);

pub(super) async fn serve(
    raw: Connection,
    door: &Door,
    service: Arc<impl Service>,
    terms: Terms,
    mut dismissal: watch::Receiver<bool>,
) {
    let ListenerSecurity { listener, may_be_peer, .. } = &*door.listener_security;
    // Where no node can be calling, a connection over its quota is spared the handshake.
    if let Some(broker) = service.as_broker().filter(|_| !may_be_peer)
        && !broker.admits_connection(listener, raw.peer.ip()).await
    {
        return;
    }
    let entry = service.as_broker().map(|broker| broker.clients.enter(listener, raw.peer.ip()));
    let line = entry.as_ref().map(|entry| &entry.line);
    let login_by = Instant::now() + terms.limits.handshake;
    let opened = tokio::select! {
        biased;
        () = terms.ticket.evicted() => return,
        opened = timeout_at(login_by, door.open(raw)) => opened,
    };
    let Ok(Some((connection, principal))) = opened else { return };
    let Connection { source, sink, peer } = connection;
    let mut caller = Caller::new(door.listener_security.clone(), principal, peer.ip(), terms.pool.clone());
    caller.may_be_stalled = terms.is_early;
    caller.is_connection_charged = !may_be_peer;
    caller.line = line.cloned();
    let signs = caller.signs.clone();
    let (budget, has_left) = (Semaphore::new(REPLY_BUDGET), Notify::new());
    let (replies, mut queue) = mpsc::unbounded_channel();
    // Never cancelled, because a handler may be halfway through an append.
    let read = pin!(async {
        let requests = Requests { reader: RequestReader::new(source), peer, terms: &terms, login_by };
        if requests.answer(&service, caller, replies, &budget).await.is_err() {
            has_left.notify_one();
        }
    });
    let write = pin!(async {
        let stands = *dismissal.borrow();
        let mut outgoing = Outgoing { sink, gathered: Vec::new(), peer, terms: &terms };
        let reader_has_left = pin!(has_left.notified());
        let must_close = pin!(async {
            tokio::select! {
                biased;
                true = async { stands || dismissal.changed().await.is_ok() } => {}
                () = terms.ticket.evicted() => {}
                Some(()) = OptionFuture::from(line.map(|line| line.dismissed())) => {}
                user = revoked(&signs, terms.passwords.clone()) => {
                    tracing::info!("audit: closing the connection of {user:?} at {}, whose password is deleted", peer.ip());
                }
            }
        });
        tokio::select! {
            biased;
            () = only_when_woken(must_close) => {}
            _ = outgoing.send_all(&mut queue) => {}
            () = only_when_woken(reader_has_left) => {}
        }
        drop(queue);
        _ = signs.is_gone.set(());
        budget.close();
    });
    let mut both = pin!(async { tokio::join!(biased; only_when_woken(read), only_when_woken(write)) });
    poll_fn(|context| signs.stopwatch.time(|| both.as_mut().poll(context))).await;
}

async fn revoked(signs: &Signs, mut passwords: watch::Receiver<Access>) -> &str {
    while passwords.changed().await.is_ok() {
        if let Some(grant) = signs.grant.get().filter(|it| it.is_revoked(&passwords.borrow())) {
            return grant.user();
        }
    }
    std::future::pending().await
}

struct Requests<'a> {
    reader: RequestReader,
    peer: SocketAddr,
    terms: &'a Terms,
    login_by: Instant,
}

impl Requests<'_> {
    /// An error means that nobody is left to read the replies that are still due.
    async fn answer<'a>(
        mut self,
        service: &Arc<impl Service>,
        mut caller: Caller,
        replies: mpsc::UnboundedSender<Queued<'a>>,
        budget: &'a Semaphore,
    ) -> Result<(), ReadError> {
        let Terms { limits, pool, ticket, .. } = self.terms;
        let (signs, mut is_confirmed) = (caller.signs.clone(), false);
        let (mut active_at, mut timer) =
            (Instant::now(), pin!(sleep_until(self.login_by.min(Instant::now() + limits.idle))));
        let replies_end = pin!(replies.closed());
        let mut replies_end = pin!(only_when_woken(replies_end));
        loop {
            if !is_confirmed && caller.is_admitted() {
                ticket.confirm();
                is_confirmed = true;
            }
            let (limit, setting, due) = match caller.is_admitted() {
                true => (limits.request_bytes, "socket.request.max.bytes", active_at + limits.idle),
                false => (limits.request_bytes_before_login, "sasl.server.max.receive.size", self.login_by),
            };
            let wake_at = caller.stall_limit().filter(|_| caller.is_admitted()).map(|it| active_at + it);
            wake_at.into_iter().for_each(|at| timer.as_mut().reset(at));
            let frame = tokio::select! {
                biased;
                frame = self.reader.next(limit, pool), if !replies.is_closed() => frame,
                () = &mut replies_end => return Ok(()),
                () = &mut timer => {
                    if wake_at.is_some() {
                        return Ok(());
                    }
                    if timer.deadline() >= due {
                        return Err(ReadError::Closed);
                    }
                    timer.as_mut().reset(due);
                    continue;
                }
            };
            let answer = match frame {
                Ok((frame, _loan)) => {
                    let mut answer = pin!(service.answer(&mut caller, frame));
                    let answer = tokio::select! {
                        biased;
                        answer = &mut answer => answer,
                        () = self.reader.closed() => {
                            _ = signs.is_gone.set(());
                            answer.await
                        }
                    };
                    answer.map_err(|it| it.to_string())
                }
                Err(ReadError::Size(SizeError { size, .. })) if size >> 16 == TLS_HANDSHAKE => {
                    Err("it uses TLS, and this listener does not".into())
                }
                Err(error @ ReadError::Size(_)) => Err(format!("{error} ({setting})")),
                Err(error @ ReadError::Crowded) => Err(error.to_string()),
                Err(error) => return Err(error),
            };
            let queued = match answer {
                Ok(Reply::Silent) => Ok(true),
                Ok(Reply::Close) => Ok(false),
                Ok(reply) => enqueue((reply, caller.loan.take()), &replies, budget, pool).await,
                Err(why) => Err(why),
            };
            let goes_on =
                queued.inspect_err(|why| tracing::warn!("closing the connection from {}: {why}", self.peer));
            if goes_on != Ok(true) || caller.is_turned_away() {
                return Ok(());
            }
            // The throttle is enforced here, for a client that ignores `throttle_time_ms`.
            if let Some(pause) = caller.take_pause(limits.idle) {
                _ = timeout(pause, replies.closed()).await;
            }
            active_at = Instant::now();
        }
    }
}

/// False if replies are no longer sent.
async fn enqueue<'a>(
    (reply, of_work): (Reply<Vec<Chunk>>, Option<Loan>),
    replies: &mpsc::UnboundedSender<Queued<'a>>,
    budget: &'a Semaphore,
    pool: &Arc<Pool>,
) -> Result<bool, String> {
    let in_memory = |chunk: &Chunk| if let Chunk::Memory(bytes) = chunk { bytes.len() } else { 0 };
    let (size, memory) = match &reply {
        Reply::Now(chunks) => (chunks.iter().map(Chunk::size).sum(), chunks.iter().map(in_memory).sum()),
        Reply::Later(size, _) => (*size, *size),
        Reply::Silent | Reply::Close => unreachable!("they are not queued"),
    };
    let mut loan = None;
    if memory + (REPLY_BUDGET - budget.available_permits()) > FREE_REPLY_BYTES {
        let bytes = memory + REPLY_OVERHEAD;
        // If the request had a loan, the reply takes its place without waiting.
        loan = of_work
            .map(|_| pool.force(Purpose::Reply, bytes))
            .or_else(|| pool.try_borrow(Purpose::Reply, bytes));
        if loan.is_none() && memory <= PATIENT_REPLY_BYTES {
            loan = timeout(REPLY_PATIENCE, pool.borrow(Purpose::Reply, bytes)).await.ok();
        }
        if loan.is_none() {
            return Err("memory for its reply is short (queued.max.request.bytes)".into());
        }
    }
    let cost = (size + REPLY_OVERHEAD).min(REPLY_BUDGET) as u32;
    let Ok(permit) = budget.acquire_many(cost).await else { return Ok(false) };
    Ok(replies.send((reply, (permit, loan))).is_ok())
}
