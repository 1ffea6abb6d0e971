//! A property test of one target: what has been found before, and a fixed series of damaged seeds.

#![expect(clippy::disallowed_methods, reason = "these tests stand outside the product")]

use std::fs;
use std::path::Path;

use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};

use crate::targets;

pub fn run(name: &str, cases: usize) {
    let mut target = targets::named(name);
    let (seeds, words) = (target.seeds.clone(), target.words);
    let mut accepts = |input: &[u8]| {
        target.judge(input).unwrap_or_else(|found| {
            panic!("{}: {}\nThe input: {}", found.place, found.text, input.escape_ascii())
        })
    };
    let found = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fuzz/found").join(name);
    for file in fs::read_dir(found).into_iter().flatten() {
        let path = file.unwrap().path();
        assert!(!accepts(&fs::read(&path).unwrap()), "{path:?} is accepted");
    }

    let (mut random, mut accepted) = (StdRng::seed_from_u64(0), 0);
    for _ in 0..cases {
        let mut input = seeds.choose(&mut random).unwrap().clone();
        for _ in 0..1 << random.random_range(0..3) {
            mutate(&mut input, &seeds, words, &mut random);
        }
        accepted += usize::from(accepts(&input));
    }
    println!("{name}: {accepted} of {cases} cases were accepted");
    assert!(accepted > cases / 100 && accepted < cases, "the inputs must fall on both sides");
}

fn mutate(input: &mut Vec<u8>, seeds: &[Vec<u8>], words: &[&str], random: &mut StdRng) {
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
            let other = seeds.choose(random).unwrap();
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
