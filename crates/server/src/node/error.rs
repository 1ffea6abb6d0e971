//! Why a node cannot start, or cannot go on.

use std::io;
use std::path::PathBuf;

use cluster::membership::MetadataError;
use log::OpenError;
use wire::NodeId;
use wire::platform::Address;

#[derive(Debug, thiserror::Error)]
pub enum NodeError {
    #[error(transparent)]
    Directory(#[from] OpenError),
    #[error("cannot listen on {address}: {error}; stop what uses that port, or change {name} in `listeners`")]
    Listen { name: String, address: Address, error: io::Error },
    #[error("cannot listen on {address}: {error}; stop what uses that port, or change http.listener")]
    ListenHttp { address: Address, error: io::Error },
    #[error("{0}")]
    Security(String),
    #[error("{0}")]
    Bucket(String),
    #[error("cannot use {}: {error}", dir.display())]
    Storage { dir: PathBuf, error: io::Error },
    #[error("this node cannot take part in the metadata quorum: {0}")]
    Quorum(String),
    #[error(transparent)]
    Metadata(#[from] MetadataError),
    #[error("the controller refused this broker: {0}")]
    Refused(String),
    #[error("another process has registered as broker {0}; give each node its own node.id")]
    Replaced(NodeId),
    #[error("an operator has unregistered broker {0}; start it again if it should rejoin the cluster")]
    Unregistered(NodeId),
    #[error("every log directory has failed; mend or replace the disks, and start again")]
    NoDisk,
    #[error("the logs could not all be synced ({0}), so the next start will treat this stop as a crash")]
    Unsynced(io::Error),
}
