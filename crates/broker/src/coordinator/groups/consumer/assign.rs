//! The server-side assignors (KIP-848). Both balance the load first, and then prefer a replica in the
//! member's rack.

use std::collections::{BTreeMap, BTreeSet};

use wire::{PartitionId, TopicId};

/// The first is the default.
pub const ASSIGNORS: [&str; 2] = ["uniform", "range"];
/// How many pairs of partitions are tried for a swap. The coordinator's shard serves no request meanwhile.
const SWAP_BUDGET: usize = 1_000_000;

/// For each partition of each topic, the racks that hold it.
pub type Racks<'a> = BTreeMap<TopicId, Vec<BTreeSet<&'a str>>>;

#[derive(Clone, Debug, Default)]
pub struct Reader<'a> {
    pub topics: BTreeSet<TopicId>,
    pub rack: Option<&'a str>,
    pub instance: Option<&'a str>,
    pub previous: &'a [PartitionId],
}

/// Each reader's partitions, in order.
pub fn assign(assignor: &str, readers: &[Reader], racks: &Racks) -> Vec<Vec<PartitionId>> {
    let mut plan = Plan { readers, racks, shares: vec![Vec::new(); readers.len()] };
    if assignor == "range" {
        plan.range()
    } else {
        plan.uniform()
    }
    plan.shares.iter_mut().for_each(|share| share.sort());
    plan.shares
}

/// An assignment in progress. A reader is identified by its index in `readers`.
struct Plan<'a> {
    readers: &'a [Reader<'a>],
    racks: &'a Racks<'a>,
    shares: Vec<Vec<PartitionId>>,
}

impl Plan<'_> {
    fn reads(&self, reader: usize, topic: TopicId) -> bool {
        self.readers[reader].topics.contains(&topic)
    }

    fn readers_of(&self, topic: TopicId) -> Vec<usize> {
        (0..self.readers.len()).filter(|&reader| self.reads(reader, topic)).collect()
    }

    /// Whether the partition has no replica in the reader's rack. False if the racks of either are unknown.
    fn is_far(&self, reader: usize, partition: PartitionId) -> bool {
        let racks = &self.racks[&partition.topic][partition.index as usize];
        self.readers[reader].rack.is_some_and(|rack| !racks.is_empty() && !racks.contains(rack))
    }

    /// Topics with the same readers and the same number of partitions are assigned alike (co-partitioned).
    fn range(&mut self) {
        let mut alike = BTreeMap::<_, Vec<_>>::new();
        for (&topic, partitions) in self.racks {
            alike.entry((self.readers_of(topic), partitions.len())).or_default().push(topic);
        }
        for ((mut readers, count), topics) in alike {
            // Sorted by instance id, because a static member gets a new member id at a restart and must keep
            // its place.
            readers.sort_by_key(|&it| (self.readers[it].instance.is_none(), self.readers[it].instance));
            let quota = |place| count / readers.len() + usize::from(place < count % readers.len());
            let mut open: Vec<_> =
                readers.iter().enumerate().map(|(place, &it)| (it, quota(place))).collect();
            let mut left: Vec<_> = (0..count as i32).collect();
            for must_be_near in [true, false] {
                left.retain(|&index| {
                    let row = || topics.iter().map(move |&topic| PartitionId { topic, index });
                    let suits = |reader| !must_be_near || !row().any(|it| self.is_far(reader, it));
                    let Some(taker) = open.iter_mut().find(|it| it.1 > 0 && suits(it.0)) else { return true };
                    taker.1 -= 1;
                    self.shares[taker.0].extend(row());
                    false
                });
            }
        }
    }

    /// Balances the load, and moves as few partitions as possible.
    fn uniform(&mut self) {
        let mut kept = BTreeSet::new();
        for reader in 0..self.readers.len() {
            let previous = self.readers[reader].previous.iter().copied();
            self.shares[reader] =
                previous.filter(|it| self.reads(reader, it.topic) && kept.insert(*it)).collect();
        }
        for (&topic, partitions) in self.racks {
            let readers = self.readers_of(topic);
            let all = (0..partitions.len() as i32).map(|index| PartitionId { topic, index });
            for partition in all.filter(|it| !kept.contains(it)) {
                let taker =
                    readers.iter().min_by_key(|&&it| (self.shares[it].len(), self.is_far(it, partition)));
                self.shares[*taker.expect("a topic is here because it is read")].push(partition);
            }
        }
        while self.level() {}
        self.bring_nearer();
    }

    /// Moves partitions to each reader from readers that have at least two more. Returns whether any moved.
    fn level(&mut self) -> bool {
        let mut by_load = BTreeSet::from_iter(self.shares.iter().map(Vec::len).zip(0..));
        let (mut takers, mut has_moved) = (by_load.clone(), false);
        while let Some((load, taker)) = takers.pop_first() {
            let mut givers = by_load.iter().rev().take_while(|it| it.0 > load + 1);
            let Some((place, (had, giver))) = givers.find_map(|&it| Some((self.best_gift(it.1, taker)?, it)))
            else {
                continue;
            };
            let partition = self.shares[giver].remove(place);
            self.shares[taker].push(partition);
            for (before, after) in [((had, giver), (had - 1, giver)), ((load, taker), (load + 1, taker))] {
                by_load.remove(&before);
                by_load.insert(after);
                takers.remove(&before);
                takers.insert(after);
            }
            has_moved = true;
        }
        has_moved
    }

    /// Chooses the partition to move. The giver's newest go first, since the giver may not be reading them
    /// yet.
    fn best_gift(&self, giver: usize, taker: usize) -> Option<usize> {
        let fit =
            || self.shares[giver].iter().enumerate().rev().filter(|(_, it)| self.reads(taker, it.topic));
        // An unbounded search would be quadratic if no partition is in the taker's rack. `bring_nearer`
        // follows anyway.
        fit()
            .take(64)
            .find(|&(_, &it)| !self.is_far(taker, it))
            .or_else(|| fit().next())
            .map(|(place, _)| place)
    }

    /// Swaps partitions wherever that puts more of them in their readers' racks.
    fn bring_nearer(&mut self) {
        let (mut budget, count) = (SWAP_BUDGET, self.readers.len());
        for one in 0..count {
            for place in 0..self.shares[one].len() {
                let far = self.shares[one][place];
                if !self.is_far(one, far) {
                    continue;
                }
                let near = (0..count).filter(|&it| self.reads(it, far.topic) && !self.is_far(it, far));
                let offers = near.flat_map(|other| (0..self.shares[other].len()).map(move |at| (other, at)));
                let gains = |&(other, at): &(usize, usize)| {
                    let offered: PartitionId = self.shares[other][at];
                    self.reads(one, offered.topic)
                        && (!self.is_far(one, offered) || self.is_far(other, offered))
                };
                if let Some((other, at)) = offers.take(budget).inspect(|_| budget -= 1).find(gains) {
                    self.shares[one][place] = std::mem::replace(&mut self.shares[other][at], far);
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use wire::Uuid;

    use super::*;

    fn topic(number: usize) -> TopicId {
        TopicId(Uuid(number as u128))
    }

    fn reader(topics: impl IntoIterator<Item = usize>) -> Reader<'static> {
        Reader { topics: topics.into_iter().map(topic).collect(), ..Reader::default() }
    }

    fn unracked(sizes: &[usize]) -> Racks<'static> {
        sizes.iter().enumerate().map(|(number, &size)| (topic(number), vec![BTreeSet::new(); size])).collect()
    }

    fn indexes(shares: &[Vec<PartitionId>]) -> Vec<Vec<i32>> {
        shares.iter().map(|share| share.iter().map(|it| it.index).collect()).collect()
    }

    #[test]
    fn range_gives_like_topics_the_same_runs_and_static_members_a_fixed_place() {
        let readers = ["b", "a"].map(|name| Reader { instance: Some(name), ..reader([0, 1]) });
        let shares = assign("range", &readers, &unracked(&[3, 3]));
        assert_eq!(indexes(&shares), [vec![2, 2], vec![0, 1, 0, 1]]);
    }

    #[test]
    fn both_read_within_racks_where_the_load_allows() {
        let racks = Racks::from([(topic(0), ["b", "a", "b", "a", "a", "a"].map(|it| [it].into()).into())]);
        let wrong = [1, 3, 4].map(|index| PartitionId { topic: topic(0), index });
        let readers = [
            Reader { rack: Some("a"), ..reader([0]) },
            Reader { rack: Some("b"), previous: &wrong, ..reader([0]) },
        ];
        for assignor in ASSIGNORS {
            let shares = indexes(&assign(assignor, &readers, &racks));
            assert_eq!((shares[1].len(), shares[1].contains(&0), shares[1].contains(&2)), (3, true, true));
        }
    }

    proptest! {
        #[test]
        fn every_partition_goes_to_one_of_its_readers(
            sizes in prop::collection::vec(1..9usize, 3),
            interests in prop::collection::vec(prop::collection::btree_set(0..3usize, 0..4), 1..6),
        ) {
            let readers: Vec<_> = interests.into_iter().map(reader).collect();
            let mut racks = unracked(&sizes);
            racks.retain(|topic, _| readers.iter().any(|it| it.topics.contains(topic)));
            for assignor in ASSIGNORS {
                let shares = assign(assignor, &readers, &racks);
                let total: usize = racks.values().map(Vec::len).sum();
                prop_assert_eq!((shares.concat().len(), BTreeSet::from_iter(shares.concat()).len()), (total, total));
                for (reader, share) in readers.iter().zip(&shares) {
                    prop_assert!(share.iter().all(|it| reader.topics.contains(&it.topic)));
                    let mut fuller = shares.iter().filter(|it| it.len() > share.len() + 1).flatten();
                    prop_assert!(assignor == "range" || !fuller.any(|it| reader.topics.contains(&it.topic)));
                }
            }
        }

        #[test]
        fn uniform_moves_only_what_a_newcomer_takes(sizes in prop::collection::vec(1..30usize, 2), count in 1..8usize) {
            let racks = unracked(&sizes);
            let before = assign("uniform", &vec![reader([0, 1]); count], &racks);
            let mut readers: Vec<_> = before.iter().map(|previous| Reader { previous, ..reader([0, 1]) }).collect();
            readers.push(reader([0, 1]));
            let after = assign("uniform", &readers, &racks);
            prop_assert!(before.iter().zip(&after).all(|(before, after)| after.iter().all(|it| before.contains(it))));
        }
    }
}
