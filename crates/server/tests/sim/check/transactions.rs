//! What relays have done with their transactions, and whether what readers saw of them can be true.
//!
//! A transaction reads on from where its parent ended, writes to every output, and commits its offset with
//! its own number as the note. So those that committed must form one chain, in every output and the offsets.

use std::collections::BTreeMap;
use std::ops::Range;

use wire::Offset;

use super::cleaning::compare;

pub type Visible = BTreeMap<Offset, String>;

/// Where a transaction left off: the next input, and its number.
pub type Link = (Offset, Option<usize>);

#[derive(Debug)]
pub struct Attempt {
    pub parent: Link,
    pub read_to: Offset,
    /// What it writes to each output, in order.
    pub values: Vec<String>,
    pub may_commit: bool,
    pub is_acknowledged: bool,
}

#[derive(Default)]
pub struct Book {
    pub attempts: Vec<Attempt>,
    /// By topic, every read of committed records and what it showed.
    pub reads: BTreeMap<&'static str, Vec<(Range<Offset>, Visible)>>,
}

/// A value is written `key:number.part`.
fn number_of(value: &str) -> usize {
    value.split([':', '.']).nth(1).and_then(|it| it.parse().ok()).expect("a relay wrote it")
}

impl Book {
    /// The transaction that has left the group at `link`, and those before it.
    pub fn ancestry(&self, mut link: Link) -> Vec<usize> {
        let mut chain = Vec::new();
        while let (offset, Some(number)) = link {
            let attempt = &self.attempts[number];
            assert!(attempt.may_commit, "transaction {number} was never committed, but its offset was");
            assert_eq!(attempt.read_to, offset, "the offset of transaction {number}");
            chain.insert(0, number);
            link = attempt.parent;
        }
        chain
    }

    /// The transactions that committed, going by the group's final offset.
    pub fn chain(&self, link: Link) -> Vec<usize> {
        let chain = self.ancestry(link);
        for (number, attempt) in self.attempts.iter().enumerate().filter(|(_, it)| it.is_acknowledged) {
            assert!(
                chain.contains(&number),
                "transaction {number} is lost or was done again: {attempt:?}, {chain:?}"
            );
        }
        chain
    }

    /// `held` is all that one replica of an output finally shows.
    pub fn audit(&self, chain: &[usize], topic: &str, held: &Visible, is_compacted: bool) {
        let reads = self.reads.get(topic).map_or(&[][..], |it| it);
        reads.iter().for_each(|(_, shown)| check_committed(chain, topic, shown));
        self.audit_state(chain, topic, held, is_compacted);
        for (range, shown) in reads.iter().filter(|_| !is_compacted) {
            assert!(held.range(range.clone()).eq(shown), "{topic}: a read of {range:?} showed {shown:?}");
        }
    }

    /// `held` is what an output shows after the transactions of `chain`.
    pub fn audit_state(&self, chain: &[usize], topic: &str, held: &Visible, is_compacted: bool) {
        let written = Vec::from_iter(chain.iter().flat_map(|&number| &self.attempts[number].values));
        check_committed(chain, topic, held);
        if is_compacted {
            let place = |value| Offset(written.iter().position(|&it| it == value).unwrap() as i64);
            assert!(held.values().map(place).is_sorted_by(|a, b| a < b), "{topic}: {held:?} is out of order");
            let all = written.iter().map(|&it| (place(it), it.clone())).collect();
            let held = held.values().map(|it| (place(it), it.clone())).collect();
            return compare(&held, &all, Offset(0), true).unwrap_or_else(|fault| panic!("{topic}: {fault}"));
        }
        assert_eq!(Vec::from_iter(held.values()), written, "{topic} is not what was committed");
    }
}

fn check_committed(chain: &[usize], topic: &str, shown: &Visible) {
    for (offset, value) in shown {
        assert!(
            chain.contains(&number_of(value)),
            "{topic}: {value} at {offset} was read, but not committed"
        );
    }
}
