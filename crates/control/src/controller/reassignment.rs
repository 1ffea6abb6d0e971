//! Starts and cancels reassignments: on an operator's request, or to raise the replication factor of the
//! internal topics.

use cluster::config::{
    OFFSETS_REPLICATION_FACTOR, SHARE_STATE_REPLICATION_FACTOR, TRANSACTIONS_REPLICATION_FACTOR,
};
use cluster::metadata::{CATALOG_TOPIC, Image, OFFSETS_TOPIC, SHARE_STATE_TOPIC, TRANSACTIONS_TOPIC};
use wire::peer::{MoveOrder, PlannedMove};
use wire::{ApiError, ErrorCode, NodeId, PartitionId};

use super::placement::Placer;
use super::topics::{DEFAULT_COPIES, check_assignment, check_not_retired, check_racks};
use super::{Controller, Draft};

impl Controller {
    pub(super) fn reassign(&self, draft: &mut Draft, order: &MoveOrder) -> Result<(), ApiError> {
        let (id, partition) = draft.image().partition_named(&order.topic, order.index)?;
        let name = draft.image().name_of(id);
        let Some(to) = &order.to else {
            if !partition.is_moving() {
                return Err(ErrorCode::NO_REASSIGNMENT_IN_PROGRESS.because(format!("{name} is not moving")));
            }
            let cancelled =
                self.change(draft, id, "an operator cancelled its move", |next| next.cancel_move());
            return cancelled.expect("the partition exists").map_err(|why| {
                ErrorCode::INVALID_REPLICA_ASSIGNMENT.because(format!("{name} cannot turn back: {why}"))
            });
        };
        check_target(draft.image(), id, to)?;
        let copies = partition.assignment().len();
        if to.len() != copies && !order.may_change_count {
            return Err(ErrorCode::INVALID_REPLICATION_FACTOR.because(format!(
                "{name} would go from {copies} replicas to {}, and the request forbids a change of their number",
                to.len()
            )));
        }
        self.change(draft, id, "an operator reassigned it", |next| next.move_to(to.clone()));
        Ok(())
    }

    /// Starts one move of a plan. Repeating the move changes only its throttle.
    pub(super) fn start_move(&self, draft: &mut Draft, planned: &PlannedMove) -> Result<(), ApiError> {
        let (PlannedMove { partition: id, from, to, rate }, image) = (planned, draft.image());
        if !image.partitions.get(id).is_some_and(|it| it.target() == from || it.target() == to) {
            let why =
                format!("{} has changed since the plan was made; run the command again", image.name_of(*id));
            return Err(ErrorCode::INVALID_REPLICA_ASSIGNMENT.because(why));
        }
        check_target(image, *id, to)?;
        self.change(draft, *id, "an operator's plan moves it", |next| {
            next.move_to(to.clone());
            next.throttle(*rate);
        });
        Ok(())
    }

    /// Moves a broker's replicas of deleted topics to other brokers. A replica stays if no other broker can take it, or
    /// if there is no leader to copy from.
    pub(super) fn move_deleted(&self, draft: &mut Draft, broker: NodeId, rate: u64) {
        let image = draft.image().clone();
        let mut placer = Placer::new(&image);
        for topic in image.deleted.topics() {
            placer.begin(&image, topic.id);
            for (id, partition) in image.partitions_of(topic.id) {
                let (from, copies) = (partition.target().to_vec(), partition.target().len());
                if !from.contains(&broker) || partition.leader.is_none() || Placer::room(&image) < copies {
                    continue;
                }
                let kept = Vec::from_iter(from.iter().copied().filter(|&it| it != broker));
                let to = placer.extend(&kept, copies);
                _ = self.start_move(draft, &PlannedMove { partition: id, from, to, rate });
            }
        }
    }

    /// Retries the cancelled handovers of reassignments. No other step needs a timer, because a change of the
    /// partition triggers it.
    pub(super) fn revisit_moves(&self, draft: &mut Draft) {
        for id in draft.image().moving.clone() {
            self.change(draft, id, "its move waits for a handover", |_| ());
        }
    }

    /// Raises the internal topics to their configured replication factor. Runs only when a new broker joins,
    /// so that it does not fight an operator who is shrinking the cluster.
    pub(super) fn grow_internal_topics(&self, draft: &mut Draft) {
        let image = draft.image().clone();
        let mut placer = None;
        let internal = [
            (OFFSETS_TOPIC, OFFSETS_REPLICATION_FACTOR),
            (TRANSACTIONS_TOPIC, TRANSACTIONS_REPLICATION_FACTOR),
            (SHARE_STATE_TOPIC, SHARE_STATE_REPLICATION_FACTOR),
            (CATALOG_TOPIC, OFFSETS_REPLICATION_FACTOR),
        ];
        for (name, setting) in internal {
            let copies = self.internal_copies(&image, setting);
            let Some(topic) = image.topics_by_name.get(name).filter(|_| Placer::room(&image) >= copies)
            else {
                continue;
            };
            let placer = placer.get_or_insert_with(|| Placer::new(&image));
            placer.begin(&image, topic.id);
            for (id, partition) in image.partitions_of(topic.id).filter(|(_, it)| it.target().len() < copies)
            {
                let to = placer.extend(partition.target(), copies);
                let why = format!("the cluster has room for {copies} copies of it");
                self.change(draft, id, &why, |next| next.move_to(to));
            }
        }
    }

    /// An internal topic's replication factor, from the controller's config file or else from a broker's.
    fn internal_copies(&self, image: &Image, setting: &str) -> usize {
        let files = [&self.config.explicit].into_iter().chain(image.brokers.values().map(|it| &it.defaults));
        files.filter_map(|it| it.get(setting)?.parse().ok()).next().unwrap_or(DEFAULT_COPIES)
    }
}

fn check_target(image: &Image, id: PartitionId, to: &[NodeId]) -> Result<(), ApiError> {
    check_assignment(image, to)?;
    let replicas = &image.partitions[&id].replicas;
    check_not_retired(image, &Vec::from_iter(to.iter().copied().filter(|it| !replicas.contains(it))))?;
    let mut keepers = image.losses_of(id).flat_map(|it| &it.set_aside_on);
    if let Some(keeper) = keepers.find(|it| replicas.contains(it) && !to.contains(it)) {
        let name = image.name_of(id);
        return Err(ErrorCode::INVALID_REPLICA_ASSIGNMENT.because(format!(
            "broker {keeper} has set aside records of {name}, which a move would delete; first run `highwater \
             partitions salvage {name}`, and then the same with --dismiss"
        )));
    }
    check_racks(image, &image.topics[&id.topic].settings, to)
}
