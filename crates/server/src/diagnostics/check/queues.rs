//! Findings about share groups.

use wire::share::StuckDeadLetters;

use super::Audit;

impl Audit<'_> {
    pub(super) fn dead_letters(&mut self) {
        let described = self.snapshot.brokers.values().flatten();
        let mut all = Vec::from_iter(described.flat_map(|broker| &broker.stuck_dead_letters));
        all.sort_by_key(|letters| (&letters.group, &letters.problem));
        for alike in all.chunk_by(|one, next| one.group == next.group && one.problem == next.problem) {
            let StuckDeadLetters { group, problem, .. } = alike[0];
            let partitions = Vec::from_iter(alike.iter().map(|letters| letters.partition));
            self.find_in(&partitions,
                "dead-letters-stuck",
                format!(
                    "group {group:?} cannot write dead letters for {}, so those records stay unfinished",
                    self.image.names_of(&partitions)
                ),
                format!("{problem}. The group tries again every second, but after a change of leader only once a worker has fetched"),
            );
        }
    }
}
