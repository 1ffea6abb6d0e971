//! What a redrive would do, or has done.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::letters::{Letter, Origin};
use crate::cli::output::{self, counted, joined};

const GONE_NAMED: usize = 100;

#[derive(Default)]
pub struct Tally {
    /// By topic and partition.
    returned: BTreeMap<(String, i32), usize>,
    pub gone: usize,
    first_gone: Vec<Origin>,
    skipped: usize,
}

impl Tally {
    pub fn count(&mut self, letter: &Letter) {
        match letter {
            Letter::Foreign | Letter::Repeated => self.skipped += 1,
            Letter::Gone(origin) => {
                self.gone += 1;
                self.first_gone.extend((self.gone <= GONE_NAMED).then(|| origin.clone()));
            }
            Letter::Returnable(origin, _) => {
                *self.returned.entry((origin.topic.clone(), origin.partition)).or_default() += 1;
            }
        }
    }

    pub fn records(&self) -> usize {
        self.returned.values().sum()
    }

    pub fn json(&self) -> Value {
        let partitions = self.returned.iter().map(|((topic, partition), records)| {
            json!({"topic": topic, "partition": partition, "records": records})
        });
        json!({
            "records": self.records(),
            "partitions": Value::from_iter(partitions),
            "gone": self.gone,
            "gone_records": self.first_gone,
            "skipped": self.skipped,
        })
    }

    pub fn gone_paragraph(&self) -> Option<String> {
        let name = |gone: &Origin| format!("  {}:{} offset {}", gone.topic, gone.partition, gone.offset);
        let more = (self.gone > GONE_NAMED).then(|| format!("  and {} more", self.gone - GONE_NAMED));
        let list = joined(self.first_gone.iter().map(name).chain(more), "\n");
        let letters = counted(self.gone, "dead letter");
        (self.gone > 0).then(|| {
            format!("{letters} cannot be sent back, because the record or its partition is gone:\n{list}")
        })
    }

    pub fn paragraphs(&self) -> Vec<String> {
        let mut paragraphs = Vec::new();
        if !self.returned.is_empty() {
            let rows = self
                .returned
                .iter()
                .map(|((topic, index), count)| [format!("{topic}:{index}"), count.to_string()]);
            paragraphs.push(output::table(["PARTITION", "RECORDS"], rows));
        }
        paragraphs.extend(self.gone_paragraph());
        if self.skipped > 0 {
            paragraphs.push(format!(
                "Skipped {} of other groups, or written twice.",
                counted(self.skipped, "letter")
            ));
        }
        paragraphs
    }
}
