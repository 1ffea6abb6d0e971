//! Highwater's own requests between nodes. They share Kafka's framing, under keys far from Kafka's.
//!
//! A release may add tagged fields, which older nodes skip. A new version of a request may be sent
//! only once the cluster's format says that every node reads it.

mod administer;
mod complaints;
mod control;
mod replica_fetch;
mod transactions;
mod voters;

pub use administer::*;
pub use complaints::*;
pub use control::*;
pub use replica_fetch::*;
pub use transactions::*;
pub use voters::*;

use super::{ErrorCode, Request};

/// A request that only the active controller answers.
pub trait ControllerRequest: Request {
    /// The response of a node that is not the active controller.
    fn not_controller() -> Self::Response;

    fn is_not_controller(response: &Self::Response) -> bool;
}

macro_rules! for_the_controller {
    ($($request:ty),*) => {$(
        impl ControllerRequest for $request {
            fn not_controller() -> Self::Response {
                let mut response = Self::Response::default();
                response.error_code = ErrorCode::NOT_CONTROLLER;
                response
            }

            fn is_not_controller(response: &Self::Response) -> bool {
                response.error_code == ErrorCode::NOT_CONTROLLER
            }
        }
    )*};
}

for_the_controller!(
    AdministerRequest,
    AllocateProducerIdsRequest,
    AlterPartitionsRequest,
    ChangeVotersRequest,
    DescribeVotersRequest,
    FetchMetadataRequest,
    HeartbeatRequest,
    RegisterRequest
);
