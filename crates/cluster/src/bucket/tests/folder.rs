#![expect(clippy::disallowed_methods, clippy::disallowed_types, reason = "the tests look at the real files")]

use std::fs::{self, File};
use std::io::ErrorKind;
use std::path::Path;
use std::sync::Arc;
use std::time::UNIX_EPOCH;

use futures_util::future::join_all;
use wire::platform::{Bucket, os};

use super::{config, contract};
use crate::bucket::open;

fn at(root: &Path) -> Arc<dyn Bucket> {
    open(&os::platform(), &config(&[("url", &format!("file://{}", root.display()))]).unwrap()).unwrap()
}

#[tokio::test]
async fn a_folder_keeps_the_contract_and_is_left_empty() {
    let top = tempfile::tempdir().unwrap();
    let roots = ["p", "p2"].map(|it| top.path().join(it));
    roots.iter().for_each(|it| fs::create_dir(it).unwrap());
    contract::check(&*at(&roots[0]), &*at(&roots[1])).await;
    assert_eq!(fs::read_dir(&roots[0]).unwrap().count(), 0);
}

#[tokio::test]
async fn every_call_fails_without_the_root_and_none_creates_it() {
    let top = tempfile::tempdir().unwrap();
    fs::write(top.path().join("file"), "").unwrap();
    for root in ["missing", "file"] {
        let bucket = at(&top.path().join(root));
        for error in [
            bucket.put("a/b", Vec::new()).await.unwrap_err(),
            bucket.get("a/b", None).await.unwrap_err(),
            bucket.list("a", "").await.unwrap_err(),
            bucket.delete("a/b").await.unwrap_err(),
        ] {
            assert!(error.kind() != ErrorKind::NotFound && error.to_string().contains("create or mount it"));
        }
    }
    assert_eq!(fs::read_dir(top.path()).unwrap().count(), 1);
}

#[tokio::test]
async fn a_draft_is_never_listed_and_a_writer_removes_it_once_it_is_old() {
    let root = tempfile::tempdir().unwrap();
    let [old, new] = ["~draft-1", "~draft-2"].map(|it| root.path().join(it));
    File::create(&old).unwrap().set_modified(UNIX_EPOCH).unwrap();
    File::create(&new).unwrap();
    let bucket = at(root.path());
    assert!(bucket.list("", "").await.unwrap().is_empty() && old.exists());
    bucket.put("a", Vec::new()).await.unwrap();
    assert!(!old.exists() && new.exists());
}

#[tokio::test]
async fn a_put_survives_the_removal_of_its_empty_folder() {
    let root = tempfile::tempdir().unwrap();
    let bucket = at(root.path());
    let come_and_go = async |name| {
        for _ in 0..50 {
            bucket.put(name, vec!["x".into()]).await.unwrap();
            assert_eq!(bucket.get(name, None).await.unwrap(), "x");
            bucket.delete(name).await.unwrap();
        }
    };
    join_all(["a/b/1", "a/b/2", "a/c/3"].map(come_and_go)).await;
    assert_eq!(fs::read_dir(root.path()).unwrap().count(), 0);
}

/// The contract leaves this out, because SeaweedFS lists `a/1` first.
#[tokio::test]
async fn a_subfolder_sorts_as_the_names_in_it_do() {
    let root = tempfile::tempdir().unwrap();
    let (bucket, names) = (at(root.path()), ["a-1", "a.1", "a/1", "a0"]);
    for name in names {
        bucket.put(name, Vec::new()).await.unwrap();
    }
    assert_eq!(bucket.list("", "").await.unwrap(), names);
    assert_eq!(bucket.list("", "a.1").await.unwrap(), names[2..]);
}
