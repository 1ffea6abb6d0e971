//! Plans reassignments: to rebalance, to empty a broker, or to change a replication factor. A plan copies as
//! few replicas as it can, and keeps each partition spread over racks.

mod bytes;

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use cluster::metadata::{Image, MaintenanceState};
use wire::peer::PlannedMove;
use wire::{NodeId, PartitionId, TopicId};

pub use self::bytes::{Directory, level_directories};

/// Builds one plan. Brokers that are down, drained or retired get no new replicas.
pub struct Planner<'a> {
    image: &'a Image,
    /// Partition sizes in bytes. Among equally good moves, the smallest partition is chosen.
    sizes: &'a BTreeMap<PartitionId, u64>,
    open: BTreeSet<NodeId>,
    targets: BTreeMap<PartitionId, Vec<NodeId>>,
    held: BTreeMap<NodeId, Holdings>,
}

#[derive(Default)]
struct Holdings {
    count: usize,
    /// The broker's replicas of each topic with their sizes, smallest first.
    by_topic: BTreeMap<TopicId, BTreeSet<(u64, PartitionId)>>,
}

impl<'a> Planner<'a> {
    /// Plans as if the reassignments in progress had already finished.
    pub fn new(image: &'a Image, sizes: &'a BTreeMap<PartitionId, u64>) -> Self {
        let is_open = |&id: &NodeId| {
            image.is_active(id) && image.maintenance_state_of(id) == MaintenanceState::InService
        };
        let open = image.brokers.keys().copied().filter(is_open).collect();
        let held = image.brokers.keys().map(|&id| (id, Holdings::default())).collect();
        let mut planner = Self { image, sizes, open, targets: BTreeMap::new(), held };
        image.partitions.iter().for_each(|(&id, it)| planner.assign(id, it.target().to_vec()));
        planner
    }

    /// Spreads each partition over racks, then evens out the brokers' replicas, bytes and preferred leaderships.
    pub fn rebalance(mut self) -> Vec<PlannedMove> {
        for id in Vec::from_iter(self.targets.keys().copied()) {
            while let Some((from, to)) = self.move_to_less_used_rack(id) {
                self.replace(id, from, to);
            }
        }
        while self.level_replicas() {}
        self.level_bytes();
        self.level_leaders();
        self.finish()
    }

    pub fn vacate(mut self, broker: NodeId) -> Result<Vec<PlannedMove>, String> {
        self.open.remove(&broker);
        for id in Vec::from_iter(self.held[&broker].by_topic.values().flatten().map(|(_, id)| *id)) {
            let others = Vec::from_iter(self.targets[&id].iter().copied().filter(|&it| it != broker));
            let replacement = self.best_addition(id, &others).ok_or_else(|| {
                format!(
                    "{} has {} replicas, and no other broker is up to take one; add a broker, or lower the topic's \
                     --replication-factor",
                    self.image.name_of(id),
                    others.len() + 1
                )
            })?;
            self.replace(id, broker, replacement);
            self.check_racks(id)?;
        }
        Ok(self.finish())
    }

    pub fn set_replication_factor(
        mut self,
        topic: TopicId,
        copies: usize,
    ) -> Result<Vec<PlannedMove>, String> {
        for (id, partition) in self.image.partitions_of(topic) {
            let mut replicas = self.targets[&id].clone();
            while replicas.len() < copies {
                let too_few =
                    || format!("{copies} replicas need {copies} brokers that are up; ask for fewer");
                replicas.push(self.best_addition(id, &replicas).ok_or_else(too_few)?);
            }
            while replicas.len() > copies {
                let spare = replicas.iter().copied().max_by_key(|&it| {
                    let is_out = !partition.isr.contains(&it) || !self.open.contains(&it);
                    (self.in_rack_of(it, &replicas), is_out, it != replicas[0], self.load(it, topic))
                });
                replicas.retain(|&it| Some(it) != spare);
            }
            self.assign(id, replicas);
            self.check_racks(id)?;
        }
        Ok(self.finish())
    }

    fn finish(self) -> Vec<PlannedMove> {
        let step = |(partition, to): (PartitionId, Vec<NodeId>)| {
            let from = self.image.partitions[&partition].target().to_vec();
            (from != to).then_some(PlannedMove { partition, from, to, rate: 0 })
        };
        self.targets.into_iter().filter_map(step).collect()
    }

    fn assign(&mut self, id: PartitionId, replicas: Vec<NodeId>) {
        let entry = (self.sizes.get(&id).copied().unwrap_or(0), id);
        for broker in self.targets.insert(id, replicas.clone()).unwrap_or_default() {
            let held = self.held.entry(broker).or_default();
            held.count -= usize::from(held.by_topic.entry(id.topic).or_default().remove(&entry));
        }
        for broker in replicas {
            let held = self.held.entry(broker).or_default();
            held.count += usize::from(held.by_topic.entry(id.topic).or_default().insert(entry));
        }
    }

    fn replace(&mut self, id: PartitionId, from: NodeId, to: NodeId) {
        self.assign(id, self.targets[&id].iter().map(|&it| if it == from { to } else { it }).collect());
    }

    /// How many replicas the broker has in total, and how many of `topic`.
    fn load(&self, broker: NodeId, topic: TopicId) -> (usize, usize) {
        let held = &self.held[&broker];
        (held.count, held.by_topic.get(&topic).map_or(0, BTreeSet::len))
    }

    fn in_rack_of(&self, broker: NodeId, replicas: &[NodeId]) -> usize {
        replicas.iter().filter(|&&it| self.image.rack_of(it) == self.image.rack_of(broker)).count()
    }

    /// How many of the partition's other replicas are in the rack of `from`, and how many in the
    /// rack of `to`.
    fn crowding(&self, id: PartitionId, from: NodeId, to: NodeId) -> (usize, usize) {
        let others = Vec::from_iter(self.targets[&id].iter().copied().filter(|&it| it != from));
        (self.in_rack_of(from, &others), self.in_rack_of(to, &others))
    }

    fn best_addition(&self, id: PartitionId, replicas: &[NodeId]) -> Option<NodeId> {
        let free = self.open.iter().copied().filter(|it| !replicas.contains(it));
        free.min_by_key(|&it| (self.in_rack_of(it, replicas), self.load(it, id.topic)))
    }

    fn move_to_less_used_rack(&self, id: PartitionId) -> Option<(NodeId, NodeId)> {
        let replicas = &self.targets[&id];
        let from =
            *replicas.iter().max_by_key(|&&it| (self.in_rack_of(it, replicas), self.load(it, id.topic)))?;
        let to = self.best_addition(id, replicas)?;
        let (before, after) = self.crowding(id, from, to);
        (after < before).then_some((from, to))
    }

    /// Moves replicas from the fullest brokers to the emptiest that can take them. Returns whether any moved.
    fn level_replicas(&mut self) -> bool {
        let (mut exhausted, mut has_moved) = (BTreeSet::new(), false);
        loop {
            let mut brokers = Vec::from_iter(self.open.iter().map(|id| (self.held[id].count, *id)));
            brokers.sort();
            let pair = brokers.iter().rev().find_map(|&(most, from)| {
                let mut emptier = brokers.iter().take_while(|(count, _)| count + 1 < most);
                emptier
                    .find(|(_, to)| !exhausted.contains(&(from, *to)))
                    .map(|&(least, to)| (from, to, most - least))
            });
            let Some((from, to, gap)) = pair else { return has_moved };
            // Move only a few at a time, so that neither broker overshoots its final count.
            let ids = self.movable(from, to, (gap / brokers.len() / 2).max(1));
            has_moved |= !ids.is_empty();
            exhausted.extend(ids.is_empty().then_some((from, to)));
            ids.into_iter().for_each(|id| self.replace(id, from, to));
        }
    }

    /// Up to `count` partitions that can move, at most one per topic. The topics in which `from` most
    /// outnumbers `to` come first.
    fn movable(&self, from: NodeId, to: NodeId, count: usize) -> Vec<PartitionId> {
        let mut topics = Vec::from_iter(&self.held[&from].by_topic);
        topics.sort_by_cached_key(|(topic, all)| {
            (Reverse(all.len().saturating_sub(self.load(to, **topic).1)), all.first().copied())
        });
        topics
            .into_iter()
            .filter_map(|(_, all)| all.iter().map(|(_, id)| *id).find(|&id| self.can_move(id, from, to)))
            .take(count)
            .collect()
    }

    fn can_move(&self, id: PartitionId, from: NodeId, to: NodeId) -> bool {
        let (before, after) = self.crowding(id, from, to);
        !self.targets[&id].contains(&to) && after <= before
    }

    /// Evens out the preferred leaders by reordering replicas, which copies no data.
    fn level_leaders(&mut self) {
        let mut led = BTreeMap::from_iter(self.open.iter().map(|&id| (id, 0usize)));
        self.targets.values().for_each(|it| led.get_mut(&it[0]).into_iter().for_each(|count| *count += 1));
        let mut has_changed = true;
        while std::mem::take(&mut has_changed) {
            for replicas in self.targets.values_mut() {
                let Some(&first) = led.get(&replicas[0]) else { continue };
                let idlest =
                    replicas.iter().enumerate().filter_map(|(place, id)| Some((*led.get(id)?, place))).min();
                if let Some((least, place)) = idlest.filter(|(least, _)| least + 1 < first) {
                    led.extend([(replicas[0], first - 1), (replicas[place], least + 1)]);
                    replicas[..=place].rotate_right(1);
                    has_changed = true;
                }
            }
        }
    }

    fn check_racks(&self, id: PartitionId) -> Result<(), String> {
        let needed = self.image.partitions[&id].spread.min_racks;
        match self.image.racks_among(&self.targets[&id]) {
            racks if racks < needed.into() => Err(format!(
                "{} would be left in fewer racks than its min.insync.racks={needed}; add a broker in another rack, \
                 or lower the setting",
                self.image.name_of(id)
            )),
            _ => Ok(()),
        }
    }
}
