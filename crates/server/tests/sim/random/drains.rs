//! Drains, which go on beside the faults in a quarter of the runs.

use std::time::Duration;

use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};
use tokio::sync::watch;
use tokio::time::sleep;
use wire::ErrorCode;
use wire::peer::Order;

use super::plan::{Plan, pick};
use crate::clients::Pace;
use crate::world::{Cluster, Pending, trace};

/// It ends once the writers are told to hold.
pub fn start(cluster: &mut Cluster, plan: &Plan, pace: watch::Receiver<Pace>) -> Pending<()> {
    let mut random = StdRng::seed_from_u64(cluster.random.random());
    let (client, nodes, session) = (cluster.client.clone(), cluster.nodes(), plan.session);
    let is_wanted = random.random_ratio(1, 4);
    cluster.spawn(async move {
        while is_wanted && matches!(*pace.borrow(), Pace::Every(_)) {
            let node = pick(&mut random, &nodes);
            let code = client.order_once(Order::Drain(node)).await;
            trace::note(format_args!("draining node {node}: {code:?}"));
            (code == Some(ErrorCode::NONE)).then(|| trace::reach("drain granted"));
            sleep(Duration::from_millis(random.random_range(0..=session * 2))).await;
            client.order(Order::Restore(node)).await;
        }
    })
}
