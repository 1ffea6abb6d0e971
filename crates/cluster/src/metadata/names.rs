//! What a topic may be called.

use wire::{ApiError, ErrorCode};

const MAX_LENGTH: usize = 249;

pub const OFFSETS_TOPIC: &str = "__consumer_offsets";
pub const TRANSACTIONS_TOPIC: &str = "__transaction_state";
pub const SHARE_STATE_TOPIC: &str = "__share_group_state";
/// Lists the objects in the bucket.
pub const CATALOG_TOPIC: &str = "__highwater_tiering";
pub const CATALOG_PARTITIONS: i32 = 6;

/// Whether the topic holds a coordinator's state. Clients may not write to such a topic.
pub fn is_internal(name: &str) -> bool {
    [OFFSETS_TOPIC, TRANSACTIONS_TOPIC, SHARE_STATE_TOPIC, CATALOG_TOPIC].contains(&name)
}

pub fn check_topic_name(name: &str) -> Result<(), ApiError> {
    let is_legal = |c: char| c.is_ascii_alphanumeric() || matches!(c, '.' | '_' | '-');
    let why = if !(1..=MAX_LENGTH).contains(&name.len()) {
        format!("a topic's name has 1 to {MAX_LENGTH} characters, not {}", name.len())
    } else if !name.chars().all(is_legal) {
        format!("'{name}' cannot name a topic; use only ASCII letters, digits, '.', '_' and '-'")
    } else if matches!(name, "." | ".." | "__cluster_metadata") {
        format!("'{name}' is reserved; choose another name")
    } else {
        return Ok(());
    };
    Err(ErrorCode::INVALID_TOPIC_EXCEPTION.because(why))
}
