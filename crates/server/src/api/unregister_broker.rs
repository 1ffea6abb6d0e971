use std::sync::Arc;

use wire::kafka::{UnregisterBrokerRequest, UnregisterBrokerResponse};
use wire::peer::Change;

use super::broker::ADMIN_TIMEOUT_MS;
use super::{Broker, Caller, Handler, Reply};

impl Handler<Broker> for UnregisterBrokerRequest {
    async fn handle(
        self,
        broker: &Arc<Broker>,
        caller: &mut Caller,
        _: i16,
    ) -> Reply<UnregisterBrokerResponse> {
        let changes = vec![Ok(Change::Unregister(self.broker_id))];
        let outcome = broker.administer(caller, changes, false, ADMIN_TIMEOUT_MS).await.remove(0);
        let (error_code, error_message) = (outcome.error_code, outcome.message());
        Reply::Now(UnregisterBrokerResponse { throttle_time_ms: 0, error_code, error_message })
    }
}
