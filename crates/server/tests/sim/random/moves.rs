//! Reassignments, redirections and cancellations, which go on beside the faults in half of the runs.

use std::time::Duration;

use rand::rngs::StdRng;
use rand::seq::SliceRandom;
use rand::{Rng, SeedableRng};
use tokio::sync::watch;
use tokio::time::sleep;

use super::plan::{Plan, pick};
use crate::clients::Pace;
use crate::world::{Cluster, Pending, Topic, trace};

pub const MUST_REACH: [&str; 5] =
    ["move completed", "move cancelled", "move redirected", "leader moved away", "throttle"];

/// It ends once the writers are told to hold.
pub fn start(
    cluster: &mut Cluster,
    plan: &Plan,
    topics: Vec<Topic>,
    pace: watch::Receiver<Pace>,
) -> Pending<()> {
    let mut random = StdRng::seed_from_u64(cluster.random.random());
    let (client, mut brokers) = (cluster.client.clone(), plan.layout.brokers.clone());
    // A flipped bit needs a second copy to be repaired from.
    let (fewest, session) = (if plan.rotten.is_some() { 2 } else { 1 }, plan.session);
    cluster.spawn(async move {
        if random.random() {
            return;
        }
        // Rates that a move feels, and that still let every replica catch up.
        for (&topic, side) in topics.iter().flat_map(|topic| [(topic, "leader"), (topic, "follower")]) {
            if random.random_ratio(1, 3) {
                trace::reach("throttle");
                client.throttle(topic, side, pick(&mut random, &[5000, 20_000])).await;
            }
        }
        while matches!(*pace.borrow(), Pace::Every(_)) {
            let topic = pick(&mut random, &topics);
            brokers.shuffle(&mut random);
            let count = pick(&mut random, &[1, 2, 3, 3, 3, 4]).max(fewest).min(brokers.len());
            let to = random.random_ratio(2, 3).then(|| brokers[..count].to_vec());
            let code = client.reassign(topic, to.clone()).await;
            trace::note(format_args!("reassigning {} to {to:?}: {code}", topic.name));
            // The shortest pause gives a broker a replica back while it still deletes the last.
            let longest = pick(&mut random, &[10, session, session * 4]);
            sleep(Duration::from_millis(random.random_range(0..=longest))).await;
        }
    })
}
