//! A data directory, the folders of its logs, and the files that they keep open.

pub mod envelope;
pub mod folder;
pub mod handles;
pub mod identity;
pub mod log_dir;
pub mod redo;
pub mod sectors;

pub use folder::{Folder, Kind, Name};
pub use identity::{KAFKA_FILE, OWN_KAFKA_FILE, OpenError};
pub use log_dir::LogDir;
pub use redo::{CONCURRENT_SYNCS, Tail, background_syncs};
