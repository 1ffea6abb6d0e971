//! Describes a change of a partition as an event for the cluster's history.

use cluster::metadata::{Election, Event, Partition, Reassignment};
use wire::{NodeId, PartitionId};

use super::Draft;

/// `None` if nothing changed that an operator would see.
pub fn change_of(
    draft: &Draft,
    id: PartitionId,
    (old, new): (&Partition, &Partition),
    why: &str,
) -> Option<Event> {
    let changes = Some(describe(old, new)).filter(|it| !it.is_empty())?;
    let has_left = |id: &NodeId| !new.isr.contains(id) && new.replicas.contains(id);
    let kind = if new.leader != old.leader || new.successor != old.successor {
        Event::ELECTION
    } else if new.replicas != old.replicas || has_new_move(old, new) {
        Event::MOVE
    } else if new.minimum() != old.minimum() {
        Event::SETTINGS
    } else if old.isr.iter().any(|id| has_left(id) && draft.image().is_active(*id)) {
        Event::LAG
    } else {
        Event::ISR
    };
    let part = |it: &Partition, id| {
        (it.replicas.contains(&id), it.isr.contains(&id), it.leader == Some(id), it.successor == Some(id))
    };
    let mut nodes = [&old.replicas[..], &new.replicas].concat();
    nodes.sort();
    nodes.dedup();
    nodes.retain(|&id| part(old, id) != part(new, id));
    Some(draft.event_of(id, kind, nodes, &format!("{}, because {why}", changes.join("; "))))
}

fn has_new_move(old: &Partition, new: &Partition) -> bool {
    let Reassignment { from, to, rate, .. } = &old.reassignment;
    *from != new.reassignment.from || *to != new.reassignment.to || *rate != new.reassignment.rate
}

fn describe(old: &Partition, new: &Partition) -> Vec<String> {
    let mut changes = Vec::new();
    if new.leader_epoch != old.leader_epoch {
        let how = match new.election {
            Election::Created | Election::Handover => "by handover",
            Election::Continued => "as it did before",
            Election::InSync => "from the ISR",
            Election::Eligible => "from the ELR",
            Election::MostComplete => "with the most complete log",
            Election::Unclean => "by UNCLEAN election, which may have lost committed records",
        };
        changes.extend(match new.leader {
            Some(leader) => Some(format!("broker {leader} leads in epoch {}, {how}", new.leader_epoch)),
            None => new.trouble(),
        });
    }
    if new.is_moving() && has_new_move(old, new) {
        changes.push(format!("moving from {:?} to {:?}", new.assignment(), new.target()));
    } else if !new.is_moving() && (old.is_moving() || old.replicas != new.replicas) {
        changes.push(format!("its replicas are now {:?}", new.replicas));
    }
    for (name, old, new) in [("ISR", &old.isr, &new.isr), ("ELR", &old.elr, &new.elr)] {
        if old != new {
            changes.push(format!("{name} {old:?} -> {new:?}"));
        }
    }
    if new.min_isr != old.min_isr {
        changes.push(format!("min.insync.replicas {} -> {}", old.min_isr, new.min_isr));
    }
    let (old_racks, new_racks) = (old.spread.min_racks.max(1), new.spread.min_racks.max(1));
    if new_racks != old_racks {
        changes.push(format!("min.insync.racks {old_racks} -> {new_racks}"));
    }
    if let Some(successor) = new.successor.filter(|_| new.successor != old.successor) {
        changes.push(format!("handing over to broker {successor}"));
    }
    changes
}
