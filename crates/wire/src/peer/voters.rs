//! Requests to describe and change the metadata quorum, which a broker forwards to the controller.

use std::collections::BTreeMap;

use super::Profile;
use crate::platform::Address;
use crate::{ErrorCode, NodeId, Uuid, message, request, wire_enum};

request!("DescribeVoters", key 10016, versions 0..=0, flexible from 0,
    DescribeVotersRequest => DescribeVotersResponse);
request!("ChangeVoters", key 10017, versions 0..=0, flexible from 0,
    ChangeVotersRequest => ChangeVotersResponse);

message! {
    pub struct DescribeVotersRequest {
        /// Asks for `profiles`, which cost a call to each controller.
        wants_profiles: bool [0..] tag 0,
    }

    /// Positions count the entries of the metadata log.
    pub struct DescribeVotersResponse {
        error_code: ErrorCode,
        leader: NodeId,
        term: u64,
        committed: u64,
        /// The name of the listener on which controllers are reached.
        listener: String,
        followers: Vec<MetadataFollower>,
        /// The profiles of the controllers that answered.
        profiles: BTreeMap<NodeId, Profile> [0..] tag 0,
        /// The topic defaults in the leader's own file.
        defaults: BTreeMap<String, String> [0..] tag 1,
    }

    /// A node that copies the metadata log: any controller, including the leader, or a broker-only node.
    pub struct MetadataFollower {
        node: NodeId,
        /// Names a controller's copy of the log, or a broker's directories.
        store: Uuid,
        votes: bool,
        /// The node's log end offset as far as the leader knows; -1 if unknown.
        end: i64 = -1,
        /// How long ago the node last answered; -1 if never.
        silence_ms: i64 = -1,
        /// Where a controller listens. A broker has none.
        addresses: Vec<Address>,
        /// Whether the node is a controller that answers and is nearly caught up.
        is_live: bool [0..] tag 0,
    }

    pub struct ChangeVotersRequest {
        change: VoterChange = VoterChange::Add,
        node: NodeId,
        /// Names the node's copy of the log. `Forget` does not use it.
        store: Uuid,
        /// How long the change may take.
        wait_ms: u32,
    }

    pub struct ChangeVotersResponse {
        error_code: ErrorCode,
        error_message: String,
    }
}

wire_enum! {
    #[derive(Copy, Eq)]
    pub enum VoterChange {
        /// An observer becomes a voter.
        0 => Add,
        /// A voter becomes an observer.
        1 => Remove,
        /// An observer is no longer sent the log.
        2 => Forget,
    }
}
