//! Bounds on what groups hold, and the sizes by which members count against them.

/// The limit for each partition of `__consumer_offsets`.
pub const MAX_GROUPS: usize = 50_000;
/// Every record of a group repeats its id.
pub const MAX_ID_BYTES: usize = 1024;
/// For all subscriptions of a classic group together, and for all its assignments.
pub const MAX_GROUP_BYTES: usize = 16 << 20;
/// The estimated memory of a member, and of each name in its subscription, besides their text.
pub const MEMBER_BYTES: usize = 512;
pub const NAME_BYTES: usize = 64;
