//! The mutation loop. An input that makes the parser say something new is kept and mutated further.

use std::collections::HashSet;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::time::Duration;

use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};

use crate::guards::{self, Clock, Watchdog};

const MAX_CORPUS: usize = 20_000;
const BETWEEN_REPORTS: Duration = Duration::from_secs(60);
const MAX_INPUT: usize = 16 << 10;

pub struct Target {
    pub seeds: Vec<Vec<u8>>,
    /// What one case may have allocated at a time.
    pub memory: usize,
    /// Pieces that mean something to this parser.
    pub words: &'static [&'static str],
    pub parse: Parser,
}

pub type Parser = Box<dyn FnMut(&[u8]) -> Verdict>;

pub struct Verdict {
    pub is_accepted: bool,
    signature: u64,
}

impl Verdict {
    pub fn new(is_accepted: bool, behaviour: impl Hash) -> Self {
        let mut hasher = DefaultHasher::new();
        (is_accepted, behaviour).hash(&mut hasher);
        Self { is_accepted, signature: hasher.finish() }
    }
}

pub enum Length {
    Cases(u64),
    Timed,
}

pub fn run(mut target: Target, length: Length) {
    let number = |name, default| std::env::var(name).map_or(default, |it| it.parse().expect("a number"));
    let (seed, time) = (number("FUZZ_SEED", 0), Duration::from_secs(number("FUZZ_SECONDS", 600)));
    let (mut random, clock) = (StdRng::seed_from_u64(seed), Clock::of_this_thread());
    let watchdog = Watchdog::start(clock.clone());
    let (mut corpus, mut seen) = (target.seeds.clone(), HashSet::new());
    let (mut cases, mut accepted, mut most_memory) = (0, 0, 0);
    let mut report_at = BETWEEN_REPORTS;
    while match length {
        Length::Cases(count) => cases < count,
        Length::Timed => cases % 64 != 0 || clock.used() < time,
    } {
        let pool = if random.random_ratio(1, 4) { &target.seeds } else { &corpus };
        let mut input = pool.choose(&mut random).unwrap().clone();
        for _ in 0..1 << random.random_range(0..3) {
            mutate(&mut input, &corpus, target.words, &mut random);
        }
        input.truncate(MAX_INPUT);
        watchdog.begin(format_args!("case {cases} of FUZZ_SEED={seed}"), &input);
        let (verdict, memory) = guards::peak_memory(|| (target.parse)(&input));
        assert!(memory <= target.memory, "{} bytes of input took {memory} of memory", input.len());
        cases += 1;
        accepted += u64::from(verdict.is_accepted);
        most_memory = most_memory.max(memory);
        if cases % 1024 == 0 && clock.used() >= report_at {
            println!("{cases} cases in {} s", clock.used().as_secs());
            report_at += BETWEEN_REPORTS;
        }
        if corpus.len() < MAX_CORPUS && seen.insert(verdict.signature) {
            corpus.push(input);
        }
    }
    let (seconds, kinds) = (clock.used().as_secs(), seen.len());
    println!("{cases} cases in {seconds} s: {accepted} accepted, {kinds} kinds, at most {most_memory} bytes");
    assert!(accepted > cases / 100 && accepted < cases, "the inputs must fall on both sides");
}

fn mutate(input: &mut Vec<u8>, corpus: &[Vec<u8>], words: &[&str], random: &mut StdRng) {
    const EDGES: [i64; 10] = [0, 1, 2, -1, -2, 127, 32_767, i32::MAX as i64, i64::MAX, i64::MIN];
    let start = random.random_range(0..=input.len());
    let end = (start + (1 << random.random_range(0..6))).min(input.len());
    let (replaced, bytes): (usize, Vec<u8>) = match random.random_range(0..10) {
        0 => (1, input.get(start).map(|it| it ^ 1 << random.random_range(0..8)).into_iter().collect()),
        1 => (1, input.get(start).map(|it| it.wrapping_add(1)).into_iter().collect()),
        2 => (1, vec![random.random()]),
        3 => {
            let width = 1 << random.random_range(0..4);
            (width, EDGES.choose(random).unwrap().to_be_bytes()[8 - width..].to_vec())
        }
        4 => (end - start, Vec::new()),
        5 => (0, vec![random.random_range(0..3); random.random_range(1..24)]),
        6 => (0, input[start..end].repeat(1 << random.random_range(0..5))),
        7 => {
            let other = corpus.choose(random).unwrap();
            (input.len(), other[random.random_range(0..=other.len())..].to_vec())
        }
        8 if !words.is_empty() => {
            (random.random_range(0..3), words.choose(random).unwrap().as_bytes().into())
        }
        // The longest varint.
        8 => (1, vec![0xff, 0xff, 0xff, 0xff, 0x07]),
        _ => (0, vec![random.random()]),
    };
    input.splice(start..(start + replaced).min(input.len()), bytes);
}
