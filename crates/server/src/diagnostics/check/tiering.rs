//! Findings about tiered storage.

use super::Audit;

impl Audit<'_> {
    pub(super) fn tiering(&mut self) {
        let is_in_use = self.image.topics.values().any(|topic| topic.tiered_since > 0);
        for (id, described) in &self.snapshot.brokers {
            let Ok(described) = described else { continue };
            if is_in_use && !described.tiering.is_enabled {
                self.find(
                    "tiering-off",
                    format!("broker {id} has no bucket, so it can neither upload nor serve the old records of tiered topics"),
                    "set remote.log.storage.system.enable and remote.storage.url on it, as on the others",
                );
            }
            for trouble in &described.tiering.troubles {
                let which = match &trouble.partitions[..] {
                    [] => String::new(),
                    ids => format!(", for {}", self.image.names_of(ids)),
                };
                self.find_in(
                    &trouble.partitions,
                    "tiering-stuck",
                    format!("on broker {id}{which}, {}", trouble.cause),
                    &trouble.remedy,
                );
            }
        }
    }
}
