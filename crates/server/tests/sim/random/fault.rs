//! The kinds of fault.

use crate::check::budget::Harm;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    Kill,
    Stop,
    Pause,
    /// The process stops for 300 ms in every 400.
    Stutter,
    PowerCut,
    PowerCutInDiskCall,
    PowerCutOfRack,
    PowerCutOfAll,
    Wipe,
    FlipBit,
    SpoilSector,
    DiskErrors,
    SlowDisk,
    SlowSyncs,
    HungDisk,
    FullDisk,
    ClockJump,
    Isolate,
    Split,
    CutLink,
    CutOneWay,
    /// One kind of exchange stalls, as when only its connection suffers.
    Stall,
    Delay,
    Reset,
    PreferredElection,
    ChangeMinIsr,
    ChangeDirectory,
}

/// With their weights.
pub const FAULTS: [(Fault, u32); 27] = [
    (Fault::Kill, 6),
    (Fault::Stop, 5),
    (Fault::Pause, 4),
    (Fault::Stutter, 3),
    (Fault::PowerCut, 6),
    (Fault::PowerCutInDiskCall, 4),
    (Fault::PowerCutOfRack, 1),
    (Fault::PowerCutOfAll, 1),
    (Fault::Wipe, 2),
    (Fault::FlipBit, 12),
    (Fault::SpoilSector, 4),
    (Fault::DiskErrors, 2),
    (Fault::SlowDisk, 3),
    (Fault::SlowSyncs, 2),
    (Fault::HungDisk, 2),
    (Fault::FullDisk, 2),
    (Fault::ClockJump, 1),
    (Fault::Isolate, 5),
    (Fault::Split, 3),
    (Fault::CutLink, 4),
    (Fault::CutOneWay, 3),
    (Fault::Stall, 10),
    (Fault::Delay, 3),
    (Fault::Reset, 3),
    (Fault::PreferredElection, 2),
    (Fault::ChangeMinIsr, 2),
    (Fault::ChangeDirectory, 4),
];

impl Fault {
    /// `None` if the node's replicas stay as good as they were.
    pub fn harm(self) -> Option<Harm> {
        use Fault::*;
        match self {
            // A node may give up on a full disk.
            Kill | FullDisk => Some(Harm::UncleanStop),
            PowerCut | PowerCutInDiskCall | PowerCutOfRack | PowerCutOfAll | DiskErrors => {
                Some(Harm::LossOfUnsyncedData)
            }
            Wipe => Some(Harm::LossOfAnything),
            _ => None,
        }
    }

    pub fn loses_data(self) -> bool {
        self.harm() > Some(Harm::UncleanStop)
    }
}
