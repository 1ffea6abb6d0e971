//! Evens out bytes: between brokers, and between the directories of one broker.

use std::collections::{BTreeMap, BTreeSet};

use wire::{NodeId, PartitionId};

use super::Planner;

/// Sizes that differ by less than this, or by less than a tenth, count as even.
const LEAST_GAP: u64 = 1 << 20;

fn is_uneven(more: u64, less: u64) -> bool {
    more.saturating_sub(less) > LEAST_GAP.max(more / 10)
}

impl Planner<'_> {
    /// Swaps a large replica of a heavy broker for a small one of a light broker, so that the counts stay even.
    pub(super) fn level_bytes(&mut self) {
        let bytes_on =
            |id: &NodeId| self.held[id].by_topic.values().flatten().map(|&(size, _)| size).sum::<u64>();
        let mut loads = BTreeMap::from_iter(self.open.iter().map(|id| (*id, bytes_on(id))));
        let mut exhausted = BTreeSet::new();
        loop {
            let mut brokers = Vec::from_iter(loads.iter().map(|(&id, &bytes)| (bytes, id)));
            brokers.sort();
            let pair = brokers.iter().rev().find_map(|&(more, heavy)| {
                let mut lighter = brokers.iter().take_while(|&&(less, _)| is_uneven(more, less));
                lighter
                    .find(|&&(_, light)| !exhausted.contains(&(heavy, light)))
                    .map(|&(less, light)| (heavy, light, more - less))
            });
            let Some((heavy, light, gap)) = pair else { return };
            let Some((large, small, shift)) = self.best_swap(heavy, light, gap) else {
                exhausted.insert((heavy, light));
                continue;
            };
            self.replace(large, heavy, light);
            self.replace(small, light, heavy);
            loads.extend([(heavy, loads[&heavy] - shift), (light, loads[&light] + shift)]);
        }
    }

    /// The two replicas whose swap comes closest to halving the gap, and the bytes that it shifts. A swap must shift
    /// more than the small replica costs to copy.
    fn best_swap(&self, heavy: NodeId, light: NodeId, gap: u64) -> Option<(PartitionId, PartitionId, u64)> {
        let movable = |from: NodeId, to: NodeId| {
            self.held[&from]
                .by_topic
                .values()
                .flatten()
                .copied()
                .filter(move |&(_, id)| self.can_move(id, from, to))
        };
        let (small_size, small) = movable(light, heavy).min()?;
        let swaps =
            movable(heavy, light).map(|(size, large)| (large, small, size.saturating_sub(small_size)));
        let useful = swaps.filter(|&(.., shift)| shift > small_size && shift < gap - gap / 10);
        useful.min_by_key(|&(.., shift)| shift.abs_diff(gap / 2))
    }
}

/// One of a broker's log directories.
#[derive(Default)]
pub struct Directory {
    pub available: u64,
    /// With their sizes.
    pub replicas: BTreeSet<(u64, PartitionId)>,
}

/// Plans to fill each directory to the same share of the room that it has for replicas. Returns each replica that
/// should move, with the places of the directories from which and to which.
pub fn level_directories(mut directories: Vec<Directory>) -> Vec<(PartitionId, usize, usize)> {
    let mut used =
        Vec::from_iter(directories.iter().map(|it| it.replicas.iter().map(|&(size, _)| size).sum::<u64>()));
    let room = Vec::from_iter(directories.iter().zip(&used).map(|(it, &used)| (it.available + used) as f64));
    let mut usable = Vec::from_iter((0..directories.len()).filter(|&place| room[place] > 0.0));
    let mut moves = Vec::new();
    loop {
        usable.sort_by(|&one, &other| {
            (used[one] as f64 / room[one]).total_cmp(&(used[other] as f64 / room[other]))
        });
        let [to, .., from] = usable[..] else { return moves };
        let fair = ((used[from] + used[to]) as f64 * room[from] / (room[from] + room[to])) as u64;
        let surplus = used[from].saturating_sub(fair);
        // A replica of nearly twice the surplus would only turn the imbalance round.
        let useful =
            directories[from].replicas.iter().filter(|&&(size, _)| size > 0 && size <= surplus + surplus / 2);
        match useful
            .min_by_key(|&&(size, _)| size.abs_diff(surplus))
            .copied()
            .filter(|_| is_uneven(used[from] + surplus, used[from]))
        {
            Some((size, id)) => {
                directories[from].replicas.remove(&(size, id));
                used[from] -= size;
                used[to] += size;
                moves.push((id, from, to));
            }
            None => _ = usable.pop(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each directory's free MiB and the MiB of its replicas. Returns the MiB and the places of each move.
    fn moves(directories: &[(u64, &[u64])]) -> Vec<(i32, usize, usize)> {
        let replica =
            |&size: &u64| (size << 20, PartitionId { index: size as i32, ..PartitionId::default() });
        let directory = |&(free, sizes): &(u64, &[u64])| Directory {
            available: free << 20,
            replicas: sizes.iter().map(replica).collect(),
        };
        let planned = level_directories(directories.iter().map(directory).collect());
        planned.into_iter().map(|(id, from, to)| (id.index, from, to)).collect()
    }

    #[test]
    fn directories_are_filled_to_the_same_share() {
        assert_eq!(moves(&[(900, &[10, 40, 50]), (1000, &[])]), [(50, 0, 1)]);
        assert_eq!(moves(&[(900, &[100]), (1000, &[])]), [], "a move would only turn it round");
        assert_eq!(moves(&[(0, &[20, 30]), (10_000, &[60])]), [(30, 0, 1), (20, 0, 1)]);
        assert_eq!(moves(&[(900, &[40, 60]), (0, &[])]), [], "the other has failed");
    }
}
