//! Findings about mirrors.

use super::Audit;
use crate::mirrors::Report;

impl Audit<'_> {
    pub(super) fn mirrors(&mut self) {
        for Report { name, state, troubles, .. } in Report::of_all(self.image, &self.snapshot.mirrors) {
            for trouble in troubles.into_iter().filter(|it| it.is_stuck) {
                self.find_in(
                    &trouble.partitions,
                    "mirror-stuck",
                    format!("mirror {name} is stuck: {}", trouble.problem),
                    trouble.fix,
                );
            }
            if state == "paused" {
                let problem = format!("mirror {name} is paused, so its topics fall behind their source");
                self.find("mirror-paused", problem, format!("highwater mirrors resume {name}"));
            }
        }
    }
}
