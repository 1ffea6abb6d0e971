//! What can be done to a machine.

use std::path::Path;
use std::sync::atomic::Ordering;

use futures_util::FutureExt;
use highwater_server::node::Parts;
use log::sim::{Crash, SimDisk};
use rand::Rng;
use wire::NodeId;

use super::machine::{Machine, Process};
use super::net::{Cut, Traffic};
use super::{Cluster, trace};

impl Cluster {
    fn machine(&mut self, node: NodeId) -> &mut Machine {
        self.machines.get_mut(&node).expect("the node exists")
    }

    fn process(&mut self, node: NodeId) -> Option<&mut Process> {
        self.machine(node).process.as_mut()
    }

    pub fn parts(&self, node: NodeId) -> Option<&Parts> {
        Some(&self.machines[&node].process.as_ref()?.parts)
    }

    pub fn is_running(&self, node: NodeId) -> bool {
        self.parts(node).is_some()
    }

    pub fn is_stopping(&self, node: NodeId) -> bool {
        self.machines[&node].process.as_ref().is_some_and(|it| it.stop.is_none())
    }

    pub fn disk(&self, node: NodeId) -> &SimDisk {
        &self.machines[&node].disk
    }

    /// The disk, for a fault that entitles the node to give up.
    pub fn bad_disk(&mut self, node: NodeId) -> &SimDisk {
        self.machine(node).has_bad_disk = true;
        self.disk(node)
    }

    /// The disk, for flipping bits.
    pub fn rotting_disk(&mut self, node: NodeId) -> &SimDisk {
        self.checker.lock().has_flipped_bit(node);
        self.disk(node)
    }

    /// Does nothing if the node is running.
    pub fn start(&mut self, node: NodeId) {
        if self.is_running(node) {
            return;
        }
        let failed_syncs = self.disk(node).counts().failed_syncs;
        if std::mem::replace(&mut self.machine(node).forgotten_syncs, failed_syncs) < failed_syncs {
            self.checker.lock().may_have_lost_unsynced_data(node);
        }
        trace::note(format_args!("node {node} starts"));
        let (network, now, seed) = (self.net.boot(node), self.now(), self.random.random());
        self.machine(node).launch(network, now, seed);
    }

    pub(super) fn end_process(&mut self, node: NodeId) {
        self.net.end_process(node);
        self.checker.lock().process_ended(node);
        self.disk(node).crash(Crash::Kill);
        self.machine(node).process = None;
    }

    /// The disk has already done its part of a planned crash.
    pub(super) fn crashed_in_a_disk_call(&mut self, node: NodeId) {
        trace::note(format_args!("node {node} dies in the middle of a disk call"));
        trace::reach("crash inside a disk call");
        self.checker.lock().may_have_lost_unsynced_data(node);
        self.end_process(node);
    }

    pub fn kill(&mut self, node: NodeId) {
        trace::note(format_args!("node {node} is killed"));
        self.end_process(node);
    }

    /// Sends the signal. The process ends when it is ready to.
    pub fn ask_to_stop(&mut self, node: NodeId) {
        trace::note(format_args!("node {node} is asked to stop"));
        if let Some(stop) = self.process(node).and_then(|it| it.stop.take()) {
            _ = stop.send(());
        }
    }

    pub fn cut_power(&mut self, node: NodeId) {
        trace::note(format_args!("node {node} loses power"));
        self.net.power_off(node);
        self.end_process(node);
        self.checker.lock().may_have_lost_unsynced_data(node);
        let machine = self.machine(node);
        machine.disk.crash(Crash::PowerCut);
        machine.forgotten_syncs = machine.disk.counts().failed_syncs;
    }

    pub fn wipe(&mut self, node: NodeId) {
        self.cut_power(node);
        trace::note(format_args!("node {node} gets an empty disk"));
        self.checker.lock().may_have_lost_anything(node);
        self.disk(node).wipe();
    }

    pub fn pause(&mut self, node: NodeId) {
        trace::note(format_args!("node {node} is paused"));
        self.process(node).into_iter().for_each(|process| process.is_paused = true);
    }

    pub fn resume(&mut self, node: NodeId) {
        let now = self.now();
        if let Some(process) = self.process(node).filter(|it| it.is_paused) {
            trace::note(format_args!("node {node} resumes"));
            trace::set_scene(now, node);
            process.is_paused = false;
            process.executor.skip_to(now);
            self.run_node(node);
        }
    }

    pub fn stutter(&mut self, node: NodeId) {
        trace::note(format_args!("node {node} begins to stutter"));
        self.machine(node).stutters_since = Some(self.now());
        self.drive_stutters();
    }

    pub fn end_stutter(&mut self, node: NodeId) {
        self.machine(node).stutters_since = None;
        self.resume(node);
    }

    pub(super) fn drive_stutters(&mut self) {
        let stuttering = self.machines.iter().filter_map(|(&node, it)| Some((node, it.stutters_since?)));
        for (node, since) in Vec::from_iter(stuttering) {
            if (self.now() - since) % 400 >= 300 {
                self.resume(node);
            } else if self.process(node).is_some_and(|it| !it.is_paused) {
                self.pause(node);
            }
        }
    }

    /// Leaves less room than the log directories' reserve, but enough for the metadata. The disk must be quick.
    pub fn fill_disk(&mut self, node: NodeId) {
        trace::note(format_args!("the disk of node {node} fills up"));
        let (disk, ballast) = (self.disk(node).mount(), vec![0; 4 << 20]);
        disk.write_atomically(Path::new("/ballast"), &ballast)
            .now_or_never()
            .expect("the disk is quick")
            .unwrap();
        self.disk(node).leave_room(ballast.len() as u64 / 12);
    }

    pub fn set_clock_skew(&mut self, node: NodeId, skew_ms: i64) {
        trace::note(format_args!("the wall clock of node {node} is off by {skew_ms} ms"));
        self.machine(node).skew.store(skew_ms, Ordering::Relaxed);
    }

    /// Cuts every link between the two groups, in both directions.
    pub fn separate(&mut self, these: &[NodeId], those: &[NodeId]) -> Vec<Cut> {
        [self.cut_one_way(these, those), self.cut_one_way(those, these)].concat()
    }

    pub fn cut_one_way(&mut self, senders: &[NodeId], receivers: &[NodeId]) -> Vec<Cut> {
        self.hold(Traffic::All, senders, receivers)
    }

    /// Clients still reach it.
    pub fn isolate(&mut self, node: NodeId) -> Vec<Cut> {
        self.separate(&[node], &self.nodes())
    }

    pub fn hold(&mut self, traffic: Traffic, senders: &[NodeId], receivers: &[NodeId]) -> Vec<Cut> {
        trace::note(format_args!("held up from {senders:?} to {receivers:?}: {traffic:?}"));
        let cut = |from| receivers.iter().map(move |&to| Cut { from, to, traffic });
        let cuts: Vec<_> = senders.iter().copied().flat_map(cut).filter(|it| it.from != it.to).collect();
        cuts.iter().for_each(|&cut| self.net.cut(cut));
        cuts
    }

    pub fn mend(&mut self, cuts: &[Cut]) {
        let links: Vec<_> = cuts.iter().map(|it| format!("{}>{}", it.from, it.to)).collect();
        trace::note(format_args!("links are mended: {}", links.join(" ")));
        self.net.mend(|cut| cuts.contains(cut));
    }

    /// Ends a disk's faults. A node that has given up on it, or on a part of it, is restarted.
    pub fn mend_disk(&mut self, node: NodeId) {
        self.disk(node).heal();
        if self.is_running(node)
            && self.machines[&node].has_bad_disk
            && ["is offline", "takes no more writes"].iter().any(|text| trace::times_logged(node, text) > 0)
        {
            self.kill(node);
        }
    }

    /// Ends every fault, and starts every node.
    pub fn heal(&mut self) {
        trace::note("everything heals");
        self.net.mend(|_| true);
        for node in self.nodes() {
            self.net.slow_down(node, 0);
            self.end_stutter(node);
            self.mend_disk(node);
            self.disk(node).mend_sectors();
        }
        // A node that has met a bad disk may still be on its way out.
        self.run_for(100);
        self.run_until("the nodes that were asked to have stopped", |it| {
            !it.nodes().into_iter().any(|node| it.is_stopping(node))
        });
        for node in self.nodes() {
            self.start(node);
            self.machine(node).has_bad_disk = false;
        }
    }
}
