//! What a change of settings would do: which records it would destroy, and which settings would have no effect.

mod effects;
mod layers;
mod losses;
mod unlisted;

use std::collections::BTreeMap;
use std::io::{self, IsTerminal};

use cluster::config::Unit;
pub use effects::{of_broker_settings, of_new_topic};
pub use losses::Losses;
use server::diagnostics::bytes;
use wire::NodeId;

use super::Outcome;
use super::configs::Edits;
use super::confirm::confirm;
use super::output::{self, printable};

#[derive(Default)]
pub struct Proposal {
    pub topics: BTreeMap<String, Edits>,
    /// Edits of the defaults of `broker`, or without one of the cluster.
    pub defaults: Edits,
    pub broker: Option<NodeId>,
}

impl Proposal {
    pub fn of_topic(name: &str, edits: Edits) -> Self {
        Self { topics: [(name.into(), edits)].into(), ..Self::default() }
    }
}

/// Asks only on a terminal, because scripts have always changed settings without `--yes`.
pub fn confirm_losses(losses: &Losses) -> Outcome {
    if losses.destroys_nothing() || !io::stdin().is_terminal() {
        return Ok(());
    }
    output::note(losses.text("would destroy").trim_end());
    confirm(&format!("destroy {}", losses.total()))
}

pub fn warn(notes: impl IntoIterator<Item = String>) {
    notes.into_iter().for_each(|note| output::note(format!("warning: {note}")));
}

/// A value, followed by its duration or size in words, so that a missing digit shows.
pub fn in_words(name: &str, value: &str) -> String {
    let number = value.trim().parse::<u64>().ok().filter(|number| (1000..i64::MAX as u64).contains(number));
    match Unit::of(name).zip(number) {
        Some((Unit::Time(step), count)) => {
            format!("{value} ({})", span(u128::from(count) * step.as_millis()))
        }
        Some((Unit::Bytes, count @ 1024..)) => format!("{value} ({})", bytes(count)),
        Some((Unit::BytesPerSecond, count @ 1024..)) => format!("{value} ({}/s)", bytes(count)),
        _ => printable(value),
    }
}

/// In the largest unit up to days, as in `90d` or `7.8s`.
fn span(ms: u128) -> String {
    let units = [(86_400_000, "d"), (3_600_000, "h"), (60_000, "m"), (1000, "s")];
    match units.into_iter().find(|&(length, _)| ms >= length) {
        Some((length, unit)) if ms.is_multiple_of(length) => format!("{}{unit}", ms / length),
        Some((length, unit)) => format!("{:.1}{unit}", ms as f64 / length as f64),
        None => format!("{ms}ms"),
    }
}
