//! Names and lists in messages.

use std::fmt::Display;

/// Escapes a name. Clients choose names, and could put a terminal's control codes in them.
pub fn shown(name: &str) -> String {
    name.escape_debug().to_string()
}

pub fn joined(items: impl IntoIterator<Item: Display>, separator: &str) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(separator)
}
