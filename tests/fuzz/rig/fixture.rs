//! The fixtures of the newest format, which hold something of every kind that a node stores.

#![expect(clippy::disallowed_methods, reason = "these tests stand outside the product")]

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;
use std::process::Command;
use std::sync::LazyLock;

use bytes::Bytes;
use cluster::metadata::FORMAT;

/// By their relative paths.
pub type Files = BTreeMap<String, Bytes>;

pub static DATA: LazyLock<Files> = LazyLock::new(|| unpack(""));
pub static BUCKET: LazyLock<Files> = LazyLock::new(|| unpack("-bucket"));

fn unpack(suffix: &str) -> Files {
    let archive =
        Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("tests/fixtures/format-{FORMAT}{suffix}.tar.gz"));
    let dir = tempfile::tempdir().unwrap();
    let listed = Command::new("tar").arg("-xvzf").arg(archive).current_dir(&dir).output().unwrap();
    assert!(listed.status.success(), "{listed:?}");
    let names = str::from_utf8(&listed.stdout).unwrap().lines().filter(|name| !name.ends_with('/'));
    let file =
        |name: &str| (name.trim_start_matches("./").into(), fs::read(dir.path().join(name)).unwrap().into());
    names.map(file).collect()
}
