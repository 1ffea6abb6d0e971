//! The flags of `highwater dev`.

use std::ffi::OsString;
use std::path::PathBuf;

use crate::cli::options;

#[derive(clap::Args, Default)]
pub struct Arguments {
    /// How many brokers, spread over racks a, b and c [default: 3, or as in the last run]
    #[arg(long, value_name = "COUNT", value_parser = clap::value_parser!(u16).range(1..=100))]
    pub(super) brokers: Option<u16>,

    /// How many controllers, apart from the brokers [default: 1, or as in the last run]
    #[arg(long, value_name = "COUNT", value_parser = clap::value_parser!(u16).range(1..=9))]
    pub(super) controllers: Option<u16>,

    /// The first broker's port; the others follow [default: 9092, or free ports with a COMMAND]
    #[arg(long, value_parser = clap::value_parser!(u16).range(1..))]
    pub(super) port: Option<u16>,

    /// The console's port, on 127.0.0.1 [default: 9080, or a free one with --port or a COMMAND]
    #[arg(long, value_name = "PORT", value_parser = clap::value_parser!(u16).range(1..))]
    pub(super) console_port: Option<u16>,

    /// Where data and logs are kept [default: highwater-data/dev, or a temporary one with a COMMAND]
    #[arg(long, value_name = "DIR")]
    pub(super) data_dir: Option<PathBuf>,

    /// Accept clients on every interface, and tell them to use this host
    #[arg(long, value_name = "HOST")]
    pub(super) advertise: Option<String>,

    /// Give the cluster a bucket, which is the folder `bucket` in --data-dir. It is kept for later runs
    #[arg(long)]
    pub(super) tiered: bool,

    /// A setting for every node
    #[arg(long, value_name = "NAME=VALUE", value_parser = options::setting)]
    pub(super) config: Vec<(String, String)>,

    /// Run this with the address in HIGHWATER_BOOTSTRAP_SERVER, then stop and return its exit code
    #[arg(last = true)]
    pub(super) command: Vec<OsString>,

    #[arg(skip)]
    pub(super) is_drill: bool,
}

impl Arguments {
    pub fn for_drill(brokers: u16, config: Vec<(String, String)>) -> Self {
        Self { brokers: Some(brokers), config, is_drill: true, ..Self::default() }
    }

    /// Whether `dev` may pick any free ports, because nobody needs to know them in advance.
    pub(super) fn is_unattended(&self) -> bool {
        self.is_drill || !self.command.is_empty()
    }
}
