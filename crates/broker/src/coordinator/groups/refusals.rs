//! The errors that all kinds of group have in common.

use std::collections::BTreeMap;

use wire::{ApiError, ErrorCode};

pub fn check_id(id: &str) -> Result<(), ApiError> {
    if id.is_empty() {
        Err(ErrorCode::INVALID_GROUP_ID.because("a group needs an id; set group.id"))
    } else {
        Ok(())
    }
}

pub fn not_found(id: &str) -> ApiError {
    ErrorCode::GROUP_ID_NOT_FOUND.because(format!("Group {id} not found."))
}

/// GROUP_ID_NOT_FOUND makes a client try the describe request of another group protocol.
pub fn is_not_a(kind: &str, id: &str) -> ApiError {
    ErrorCode::GROUP_ID_NOT_FOUND.because(format!("Group {id} is not a {kind} group."))
}

pub fn not_empty() -> ApiError {
    ErrorCode::NON_EMPTY_GROUP.because("the group has members; stop them first")
}

pub fn unknown_member() -> ApiError {
    ErrorCode::UNKNOWN_MEMBER_ID.because("the group has no such member; join it again")
}

pub fn fenced_instance() -> ApiError {
    ErrorCode::FENCED_INSTANCE_ID.because("another member has this group.instance.id; give each its own")
}

pub fn illegal_generation() -> ApiError {
    ErrorCode::ILLEGAL_GENERATION.because("the group has moved on; join it again")
}

pub fn rebalancing() -> ApiError {
    ErrorCode::REBALANCE_IN_PROGRESS.because("the group is rebalancing; join it again")
}

pub fn inconsistent_protocol() -> ApiError {
    ErrorCode::INCONSISTENT_GROUP_PROTOCOL.because("the member has no protocol in common with the group")
}

pub fn too_large(limit: &str) -> ApiError {
    ErrorCode::GROUP_MAX_SIZE_REACHED.because(format!("the group has reached {limit}"))
}

/// Refuses an unknown member, or a member whose `group.instance.id` belongs to another member.
pub fn check_member<M>(
    members: &BTreeMap<String, M>,
    (id, instance): (&str, &Option<String>),
    instance_of: impl Fn(&M) -> &Option<String>,
) -> Result<(), ApiError> {
    match members.get(id) {
        Some(member) if instance.is_none() || instance_of(member) == instance => Ok(()),
        _ if instance.is_some() && members.values().any(|it| instance_of(it) == instance) => {
            Err(fenced_instance())
        }
        _ => Err(unknown_member()),
    }
}
