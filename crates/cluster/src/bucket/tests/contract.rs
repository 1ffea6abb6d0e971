//! What every bucket promises.

use std::io::ErrorKind;

use bytes::Bytes;
use futures_util::{StreamExt, stream};
use wire::platform::{Bucket, LISTED_AT_ONCE, os};

use super::config;
use crate::bucket::open;

async fn list_all(bucket: &dyn Bucket, folder: &str) -> Vec<String> {
    let mut names: Vec<String> = Vec::new();
    loop {
        let page = bucket.list(folder, names.last().map_or("", String::as_str)).await.unwrap();
        assert!(page.len() <= LISTED_AT_ONCE);
        let is_last = page.len() < LISTED_AT_ONCE;
        names.extend(page);
        if is_last {
            return names;
        }
    }
}

/// Both are empty before and after. The neighbour's prefix begins with the bucket's.
pub async fn check(bucket: &dyn Bucket, neighbour: &dyn Bucket) {
    neighbour.put("a/one", vec!["theirs".into()]).await.unwrap();
    assert_eq!(bucket.get("a/one", None).await.unwrap_err().kind(), ErrorKind::NotFound);
    assert_eq!(list_all(bucket, "").await, [""; 0]);
    check_objects(bucket).await;
    check_listing(bucket).await;
    assert_eq!(list_all(bucket, "").await, [""; 0]);
    assert_eq!(neighbour.get("a/one", None).await.unwrap(), "theirs");
    neighbour.delete("a/one").await.unwrap();
}

async fn check_objects(bucket: &dyn Bucket) {
    bucket.put("a/one", Vec::new()).await.unwrap();
    assert_eq!(bucket.get("a/one", None).await.unwrap(), "");
    bucket.put("a/one", vec!["0123".into(), Bytes::new(), "456789".into()]).await.unwrap();
    assert_eq!(bucket.get("a/one", None).await.unwrap(), "0123456789");
    assert_eq!(bucket.get("a/one", Some(3..10)).await.unwrap(), "3456789");
    for range in [3..11, 10..11, 0..u64::MAX] {
        assert_ne!(bucket.get("a/one", Some(range)).await.unwrap_err().kind(), ErrorKind::NotFound);
    }
    assert_eq!(bucket.get("a/two", Some(0..1)).await.unwrap_err().kind(), ErrorKind::NotFound);
    for name in ["", "../a", "/a", "a//b", "a b"] {
        assert_eq!(bucket.put(name, Vec::new()).await.unwrap_err().kind(), ErrorKind::InvalidInput);
    }

    let large = Bytes::from_iter((0..20_000_000).map(|it| (it % 251) as u8));
    bucket.put("a/one", vec![large.slice(..77), large.slice(77..)]).await.unwrap();
    assert!(bucket.get("a/one", None).await.unwrap() == large);
    assert!(bucket.get("a/one", Some(5..9_000_000)).await.unwrap() == large.slice(5..9_000_000));

    for _ in 0..2 {
        bucket.delete("a/one").await.unwrap();
        assert_eq!(bucket.get("a/one", None).await.unwrap_err().kind(), ErrorKind::NotFound);
    }
}

async fn check_listing(bucket: &dyn Bucket) {
    let mut names: Vec<_> = (0..1010).map(|it| format!("t/b/{it:04}")).collect();
    names.extend(["s", "t/a/x/1", "t/a/y", "t/b0", "t/c/1", "tt/1"].map(String::from));
    names.sort();
    let put = async |name: &String| bucket.put(name, vec!["x".into()]).await.unwrap();
    stream::iter(&names).for_each_concurrent(8, put).await;

    assert_eq!(list_all(bucket, "").await, names);
    for folder in ["t", "t/"] {
        assert_eq!(list_all(bucket, folder).await, names[1..names.len() - 1]);
    }
    assert_eq!(bucket.list("t", "t/b/1008x").await.unwrap(), ["t/b/1009", "t/b0", "t/c/1"]);
    assert_eq!(bucket.list("t/a", "s").await.unwrap(), ["t/a/x/1", "t/a/y"]);
    for (folder, after) in [("t/a", "t/b"), ("none", ""), ("s", "")] {
        assert_eq!(bucket.list(folder, after).await.unwrap(), [""; 0], "{folder}");
    }
    stream::iter(&names).for_each_concurrent(8, async |name| bucket.delete(name).await.unwrap()).await;
}

#[tokio::test]
#[ignore = "tests/tiering/run starts its S3 server"]
async fn an_s3_server_keeps_the_contract() {
    let endpoint = format!("http://127.0.0.1:{}", std::env::var("HIGHWATER_S3_PORT").unwrap());
    let at = |url: &str| {
        let settings = [
            ("url", url),
            ("endpoint", &endpoint),
            ("access.key.id", "tester"),
            ("secret.access.key", "hushed"),
        ];
        open(&os::platform(), &config(&settings).unwrap()).unwrap()
    };
    let absent = at("s3://absent/p");
    assert_ne!(absent.get("a", None).await.unwrap_err().kind(), ErrorKind::NotFound);
    assert_ne!(absent.list("", "").await.unwrap_err().kind(), ErrorKind::NotFound);
    check(&*at("s3://highwater/p=1"), &*at("s3://highwater/p=12")).await;
}
