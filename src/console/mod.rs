//! The web console: pages, and the JSON behind them. It is a client of the cluster, like the command line.

pub mod http;
