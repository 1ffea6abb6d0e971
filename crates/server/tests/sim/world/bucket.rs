//! Object stores that are slow, fail, hang, and carry out a call long after its caller has given up.

use std::collections::BTreeMap;
use std::io;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use parking_lot::Mutex;
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};
use tokio::time::sleep;
use wire::NodeId;
use wire::platform::{Bucket, LISTED_AT_ONCE};

use super::{Millis, trace};

/// The latest that a call takes effect.
pub const LATEST_EFFECT: Millis = 3000;

pub type Objects = BTreeMap<String, Bytes>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mood {
    Well,
    /// Some calls fail, hang or answer late, and a write among them may still take effect.
    Flaky,
    Refusing,
    /// No call is answered, and some writes take effect.
    Hung,
    /// Some reads return a wrong byte.
    Garbling,
}

/// A process runs one seed, so it has one set of buckets, by URL.
static BUCKETS: Mutex<BTreeMap<String, SimBucket>> = Mutex::new(BTreeMap::new());

#[derive(Clone)]
pub struct SimBucket(Arc<Mutex<State>>);

struct State {
    objects: Objects,
    now: Millis,
    mood: Mood,
    random: StdRng,
    /// The writes that are on their way, by the time of their effect. `None` deletes.
    writes: BTreeMap<Millis, Vec<(String, Option<Bytes>)>>,
    changes: u64,
    writers: Vec<NodeId>,
}

/// How one call goes.
struct Fate {
    /// When a write takes effect, if it does.
    effect: Option<Millis>,
    /// `None` is never.
    answer: Option<Millis>,
    succeeds: bool,
}

/// One node's way to a bucket.
struct Access(SimBucket, NodeId);

pub fn open(url: &str, node: NodeId) -> Arc<dyn Bucket> {
    Arc::new(Access(SimBucket::named(url), node))
}

/// Carries out the writes that are due.
pub fn advance(now: Millis) {
    for bucket in BUCKETS.lock().values() {
        let state = &mut *bucket.0.lock();
        state.now = now;
        state.carry_out(now);
    }
}

impl SimBucket {
    /// The first call creates it.
    pub fn named(url: &str) -> Self {
        let new = || {
            let ((objects, writes, writers), random) = (Default::default(), StdRng::seed_from_u64(0));
            Self(Arc::new(
                State { objects, now: 0, mood: Mood::Well, random, writes, changes: 0, writers }.into(),
            ))
        };
        BUCKETS.lock().entry(url.into()).or_insert_with(new).clone()
    }

    pub fn seeded(self, seed: u64) -> Self {
        self.0.lock().random = StdRng::seed_from_u64(seed);
        self
    }

    pub fn set_mood(&self, mood: Mood) {
        if std::mem::replace(&mut self.0.lock().mood, mood) != mood {
            trace::note(format_args!("the bucket is {mood:?}"));
            trace::reach(&format!("bucket: {mood:?}"));
        }
    }

    pub fn objects(&self) -> Objects {
        self.0.lock().objects.clone()
    }

    /// Rises with each write that takes effect.
    pub fn changes(&self) -> u64 {
        self.0.lock().changes
    }

    /// The nodes that have asked for a write.
    pub fn writers(&self) -> Vec<NodeId> {
        self.0.lock().writers.clone()
    }

    /// As another program would.
    pub fn set(&self, name: &str, bytes: Option<Bytes>) {
        self.0.lock().apply(name.into(), bytes);
    }
}

impl State {
    fn carry_out(&mut self, up_to: Millis) {
        while let Some(due) = self.writes.first_entry().filter(|first| *first.key() <= up_to) {
            due.remove().into_iter().for_each(|(name, bytes)| self.apply(name, bytes));
        }
    }

    fn apply(&mut self, name: String, bytes: Option<Bytes>) {
        self.changes += 1;
        match bytes {
            Some(bytes) => self.objects.insert(name, bytes),
            None => self.objects.remove(&name),
        };
    }

    fn draw_fate(&mut self) -> Fate {
        let random = &mut self.random;
        let (soon, late) = (random.random_range(0..=30), random.random_range(0..=LATEST_EFFECT));
        let perhaps_late = random.random_bool(0.5).then_some(late);
        match (self.mood, random.random_range(0..8)) {
            (Mood::Refusing, _) => Fate { effect: None, answer: Some(soon), succeeds: false },
            (Mood::Hung, _) | (Mood::Flaky, 0) => {
                Fate { effect: perhaps_late, answer: None, succeeds: false }
            }
            (Mood::Flaky, 1) => Fate { effect: perhaps_late, answer: Some(soon), succeeds: false },
            (Mood::Flaky, 2) => Fate { effect: Some(soon.min(late)), answer: Some(late), succeeds: true },
            (Mood::Flaky, 3) => Fate { effect: Some(late), answer: Some(late), succeeds: true },
            _ => Fate { effect: Some(soon), answer: Some(soon), succeeds: true },
        }
    }
}

impl Fate {
    async fn wait(&self) -> io::Result<()> {
        match self.answer {
            Some(delay) => sleep(Duration::from_millis(delay)).await,
            None => std::future::pending().await,
        }
        if self.succeeds { Ok(()) } else { Err(io::Error::other("503 Slow Down")) }
    }
}

impl Access {
    async fn write(&self, name: &str, bytes: Option<Bytes>) -> io::Result<()> {
        let (fate, effect_at) = {
            let state = &mut *self.0.0.lock();
            state.writers.extend(Some(self.1).filter(|node| !state.writers.contains(node)));
            let fate = state.draw_fate();
            let effect_at = fate.effect.map(|delay| state.now + delay);
            effect_at
                .into_iter()
                .for_each(|at| state.writes.entry(at).or_default().push((name.into(), bytes.clone())));
            (fate, effect_at)
        };
        fate.wait().await?;
        // A node's clock can be a little ahead of the world's.
        self.0.0.lock().carry_out(effect_at.expect("a write that succeeds takes effect"));
        Ok(())
    }

    /// The answer is from the start of the call, and so may be out of date when it arrives.
    async fn read<T>(&self, look: impl FnOnce(&mut State) -> io::Result<T>) -> io::Result<T> {
        let (fate, answer) = {
            let state = &mut *self.0.0.lock();
            (state.draw_fate(), look(state))
        };
        fate.wait().await.and(answer)
    }
}

#[async_trait]
impl Bucket for Access {
    async fn put(&self, name: &str, parts: Vec<Bytes>) -> io::Result<()> {
        self.write(name, Some(parts.concat().into())).await
    }

    async fn get(&self, name: &str, range: Option<Range<u64>>) -> io::Result<Bytes> {
        self.read(|state| {
            let whole = state.objects.get(name).ok_or(io::ErrorKind::NotFound)?;
            let range = range.map_or(0..whole.len(), |range| range.start as usize..range.end as usize);
            let mut bytes =
                whole.get(range).ok_or_else(|| io::Error::other("416 Range Not Satisfiable"))?.to_vec();
            if state.mood == Mood::Garbling && !bytes.is_empty() && state.random.random() {
                let place = state.random.random_range(0..bytes.len());
                bytes[place] ^= 1;
            }
            Ok(bytes.into())
        })
        .await
    }

    async fn list(&self, folder: &str, after: &str) -> io::Result<Vec<String>> {
        let prefix = format!("{folder}/");
        self.read(|state| {
            let names = state.objects.range(prefix.clone()..).map(|(name, _)| name);
            let names =
                names.take_while(|name| name.starts_with(&prefix)).filter(|name| name.as_str() > after);
            Ok(names.take(LISTED_AT_ONCE).cloned().collect())
        })
        .await
    }

    async fn delete(&self, name: &str) -> io::Result<()> {
        self.write(name, None).await
    }
}
