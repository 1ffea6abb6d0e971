//! What a mirror's source sends: versions, metadata, settings, offsets, epochs, records, groups, ACLs and quotas.
//!
//! A blank node mirrors a recording of the fixture's node. Each part of an input replaces one of the answers.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use cluster::client::Frames;
use parking_lot::Mutex;
use tokio::io::AsyncWriteExt;
use tokio::time::sleep;
use wire::frame::RequestHeader;
use wire::mirror::{MirrorPlan, MirrorSettings};
use wire::platform::{Connection, Network};

use crate::rig::checksums::mend_batches;
use crate::rig::fixture::Files;
use crate::rig::network::loopback;
use crate::rig::node::{Node, STOCKED_PORT};
use crate::rig::{Target, parts, runtime};

/// Without it, a mirror would fetch for ever in one instant.
const LATENCY: Duration = Duration::from_millis(40);

#[derive(Clone)]
struct Exchange {
    key: i16,
    request: Bytes,
    /// What follows the correlation id.
    answer: Vec<u8>,
}

struct Source {
    exchanges: Mutex<Vec<Exchange>>,
    /// While it records.
    real: Option<Arc<dyn Network>>,
}

fn sized(frame: &[u8]) -> Vec<u8> {
    [&(frame.len() as u32).to_be_bytes()[..], frame].concat()
}

impl Source {
    /// Returns a blank node that can reach this source.
    async fn beside_a_node(self: Arc<Self>) -> Node {
        let node = Node::blank(Files::new()).await;
        let listener = node.platform.network.listen(&loopback(STOCKED_PORT)).await.unwrap();
        tokio::spawn(async move {
            while let Ok(connection) = listener.accept().await {
                tokio::spawn(self.clone().converse(connection));
            }
        });
        node
    }

    async fn converse(self: Arc<Self>, Connection { source, mut sink, .. }: Connection) -> Option<()> {
        let mut frames = Frames::new(source, usize::MAX);
        loop {
            let frame = frames.next().await.ok()?;
            let (RequestHeader { key, correlation_id, .. }, request) =
                RequestHeader::split(frame.clone()).unwrap();
            if let Some(real) = &self.real {
                let mut connection = real.connect(&loopback(STOCKED_PORT)).await.unwrap();
                connection.sink.write_all(&sized(&frame)).await.unwrap();
                let answer = Frames::new(connection.source, usize::MAX).next().await.unwrap()[4..].into();
                let mut exchanges = self.exchanges.lock();
                if !exchanges.iter().any(|it| it.key == key && it.request == request) {
                    exchanges.push(Exchange { key, request: request.clone(), answer });
                }
            }
            // The answer to this very request, or else the last of its kind.
            let answer = {
                let exchanges = self.exchanges.lock();
                exchanges
                    .iter()
                    .filter(|it| it.key == key)
                    .max_by_key(|it| it.request == request)?
                    .answer
                    .clone()
            };
            sleep(LATENCY).await;
            sink.write_all(&sized(&[&correlation_id.to_be_bytes()[..], &answer].concat())).await.ok()?;
        }
    }
}

fn settings() -> MirrorSettings {
    let topics = "jobs|orders|payments".into();
    MirrorSettings { bootstrap: vec![loopback(STOCKED_PORT)], topics, ..MirrorSettings::default() }
}

async fn record() -> (Vec<Exchange>, MirrorPlan) {
    let real = Some(Node::stocked().await.platform.network);
    let source = Arc::new(Source { exchanges: Mutex::default(), real });
    let node = source.clone().beside_a_node().await;
    let plan = node.plan_mirror(&settings()).await;
    node.mirror(&settings(), &plan).await.expect("the undamaged source is copied");
    (source.exchanges.lock().clone(), plan)
}

/// A part is the request's key, its place among the requests with that key, and the answer.
async fn replay(mut exchanges: Vec<Exchange>, plan: &MirrorPlan, input: &[u8]) -> bool {
    let mut is_changed = false;
    for part in parts(input) {
        let &[key, place, ref answer @ ..] = part else { continue };
        if let Some(exchange) = exchanges.iter_mut().filter(|it| it.key == i16::from(key)).nth(place.into()) {
            exchange.answer = answer.into();
            mend_batches(&mut exchange.answer);
            is_changed = true;
        }
    }
    let source = Arc::new(Source { exchanges: exchanges.into(), real: None });
    is_changed && source.beside_a_node().await.mirror(&settings(), plan).await.is_ok()
}

pub fn target() -> Target {
    let (exchanges, plan) = runtime().block_on(record());
    let seed = |(at, exchange): (usize, &Exchange)| {
        let place = exchanges[..at].iter().filter(|earlier| earlier.key == exchange.key).count();
        [&[exchange.key as u8, place as u8][..], &exchange.answer].concat()
    };
    let seeds = exchanges.iter().enumerate().map(seed).collect();
    let parse = move |input: &[u8]| runtime().block_on(replay(exchanges.clone(), &plan, input));
    Target { seeds, memory: 768 << 20, words: &[], parse: Box::new(parse) }
}
