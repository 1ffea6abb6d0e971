//! The failures that a drill can cause. `scripts` plays them.

use serde::Serialize;

#[derive(Clone, Copy, PartialEq, Serialize, clap::ValueEnum)]
#[serde(rename_all = "kebab-case")]
pub enum Scenario {
    /// The leader dies, a moment after its last records stopped reaching its followers
    LeaderCrash,
    /// A follower falls behind until it leaves the ISR, and the leader dies before it has caught up
    SlowFollower,
    /// The leader's rack loses its network, and then its power
    RackOutage,
    /// Each broker is stopped and started, once the one before it is ready
    RollingRestart,
    /// The replicas die one after another, and the first to die is the first to return
    AllReplicasDown,
    /// Every node loses power at the same moment
    PowerCut,
    /// The leader stops for 300 ms in every 400, and never for long enough to be declared down
    StutteringNode,
    /// Each sync of the leader's disk takes 300 ms
    SlowDisk,
    /// The leader's disk runs out of room
    FullDisk,
}

impl Scenario {
    /// `--config` overrides these settings.
    pub fn node_settings(self) -> &'static [(&'static str, &'static str)] {
        match self {
            // The default would make the drill stand still for 30 s.
            Self::SlowFollower => {
                &[("replica.lag.time.max.ms", "1000"), ("replica.fetch.wait.max.ms", "200")]
            }
            _ => &[],
        }
    }
}
