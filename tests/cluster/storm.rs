//! Random kills, stops and freezes under load.
//!
//! `HIGHWATER_STORM_ROUNDS` sets how many. `HIGHWATER_STORM_SEED` draws another series of faults;
//! their timing is the machine's, so a seed does not replay a run exactly.

use std::thread;
use std::time::{Duration, Instant};

use rand::rngs::SmallRng;
use rand::seq::{IndexedRandom, SliceRandom};
use rand::{Rng, SeedableRng};

use crate::harness::{Cluster, DEFAULT_STALL_LIMIT, Writer, number_in, wait_until};

#[derive(Clone, Copy, Debug)]
enum Fault {
    Kill,
    Stop,
    Freeze,
    /// The node is back before anyone may have missed it.
    Bounce,
    KillTwo,
}

const FAULTS: [Fault; 5] = [Fault::Kill, Fault::Stop, Fault::Freeze, Fault::Bounce, Fault::KillTwo];

#[test]
fn a_storm_of_faults_loses_duplicates_and_reorders_nothing() {
    let mut random = SmallRng::seed_from_u64(number_in("HIGHWATER_STORM_SEED", 1));
    let mut cluster =
        Cluster::start_combined(3, &["leader.imbalance.check.interval.seconds=1", DEFAULT_STALL_LIMIT]);
    let writer = Writer::start(&cluster);
    for round in 0..number_in("HIGHWATER_STORM_ROUNDS", 8) {
        let mut ids = [1, 2, 3];
        ids.shuffle(&mut random);
        let [victim, second, _] = ids;
        // Even the shortest storm has one of each.
        let fault = *FAULTS.get(round as usize).or(FAULTS.choose(&mut random)).unwrap();
        eprintln!("round {round}: {fault:?}, node {victim}");
        match fault {
            Fault::Kill => {
                cluster.node(victim).kill();
                writer.await_progress();
                cluster.node(victim).start();
            }
            Fault::Stop => {
                cluster.node(victim).stop();
                writer.await_progress();
                cluster.node(victim).start();
            }
            Fault::Freeze => {
                cluster.node(victim).freeze();
                writer.await_progress();
                cluster.node(victim).thaw();
            }
            Fault::Bounce => {
                cluster.node(victim).kill();
                cluster.node(victim).start();
            }
            Fault::KillTwo => {
                cluster.node(victim).kill();
                cluster.node(second).kill();
                cluster.node(victim).start();
                cluster.node(second).start();
            }
        }
        // A signal would end a process that has not yet said how it handles one.
        ids.iter().for_each(|&id| cluster.node(id).process().await_output("is ready"));
        writer.await_progress();
        // Otherwise the next fault may come while a replica is still catching up.
        if random.random() {
            cluster.await_healthy();
        }
    }
    cluster.await_healthy();
    writer.finish(&cluster);
}

/// `HIGHWATER_LOAD_SECONDS` sets for how long.
#[test]
#[ignore = "it takes every core for ten minutes"]
fn full_load_alone_causes_no_election_and_no_shrink() {
    let mut cluster = Cluster::start_combined(3, &[DEFAULT_STALL_LIMIT]);
    let writer = Writer::start(&cluster);
    let said = |cluster: &mut Cluster| [1, 2, 3].map(|id| cluster.node(id).process().stderr());
    // The reader's first question about its group makes this topic, and whichever node is the controller says so.
    wait_until("the last topic", || said(&mut cluster).concat().contains("__consumer_offsets was created"));
    let (before, until) =
        (said(&mut cluster), Instant::now() + Duration::from_secs(number_in("HIGHWATER_LOAD_SECONDS", 600)));
    thread::scope(|scope| {
        for _ in 0..thread::available_parallelism().unwrap().get() * 2 {
            scope.spawn(|| while Instant::now() < until {});
        }
        while Instant::now() < until {
            writer.await_progress();
        }
    });
    // A node logs every election, of a controller or a leader, and every change of an ISR.
    assert_eq!(said(&mut cluster), before);
    writer.finish(&cluster);
}
