//! The requests that nodes send to a controller.

use std::collections::BTreeSet;
use std::sync::Arc;

use cluster::metadata::Image;
use control::controller::Driver;
use control::quorum::{JoinRequest, RaftRequest};
use wire::NodeId;
use wire::peer::*;
use wire::platform::Address;

use super::identity::Identified;
use super::{Caller, Handler, Reply};

impl Identified for Driver {
    fn node(&self) -> NodeId {
        self.quorum.describe().node
    }

    fn image(&self) -> Arc<Image> {
        Arc::new(self.quorum.remembered().unwrap_or_else(|| self.quorum.image()))
    }

    fn is_current(&self) -> bool {
        self.quorum.remembered().is_none()
    }

    fn voters(&self) -> BTreeSet<Address> {
        let known = self.quorum.voters().into_iter().map(|(_, address)| address);
        known.chain(self.config.quorum_seeds()).collect()
    }
}

macro_rules! answer {
    (|$driver:ident, $request:ident, $caller:ident| $($kind:ty => $response:expr,)*) => {$(
        impl Handler<Driver> for $kind {
            async fn handle(self, $driver: &Arc<Driver>, $caller: &mut Caller, _: i16) -> Reply<Self::Response> {
                let $request = self;
                Reply::Now($response)
            }
        }
    )*};
}

answer! { |driver, request, _caller|
    ProbeRequest => driver.describe(request).await,
    RaftRequest => driver.quorum.answer(request).await,
    JoinRequest => Acknowledgement { error_code: driver.admit(request).await },
    RegisterRequest => driver.register(request).await.unwrap_or_else(Self::not_controller),
    FetchMetadataRequest => driver.fetch_metadata(request).await.unwrap_or_else(Self::not_controller),
    AlterPartitionsRequest => driver.alter_partitions(request).await.unwrap_or_else(Self::not_controller),
    AllocateProducerIdsRequest => driver.allocate_producer_ids(request).await.unwrap_or_else(Self::not_controller),
    ChangeVotersRequest => match driver.quorum.change_voters(&request).await {
        Ok(()) => ChangeVotersResponse::default(),
        Err(error) => ChangeVotersResponse { error_code: error.code, error_message: error.message },
    },
    DescribeVotersRequest => driver.describe_voters(request).await.unwrap_or_else(Self::not_controller),
    AdministerRequest => driver.administer(request).await.unwrap_or_else(Self::not_controller),
}

answer! { |driver, request, caller|
    HeartbeatRequest => {
        caller.presence.get_or_insert_with(|| driver.presence(request.node));
        driver.heartbeat(&request).unwrap_or_else(Self::not_controller)
    },
}
