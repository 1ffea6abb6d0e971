//! Each file here is one target, and its first lines name the parsers that it reaches.

use crate::rig::Target;

macro_rules! targets {
    ($($name:ident),*) => {
        pub const ALL: [(&str, Make); 12] = [$((stringify!($name), $name::target)),*];
    };
}

mod batches;
mod bucket;
mod commands;
mod console;
mod coordinators;
mod handlers;
mod logs;
mod metadata;
mod mirrors;
mod requests;
mod security;
mod settings;

type Make = fn() -> Target;

targets!(
    batches,
    bucket,
    commands,
    console,
    coordinators,
    handlers,
    logs,
    metadata,
    mirrors,
    requests,
    security,
    settings
);

pub fn named(name: &str) -> Target {
    ALL.into_iter().find(|&(known, _)| known == name).expect("there is such a target").1()
}
