//! The three clouds, on a network in memory.

use std::io::ErrorKind;
use std::sync::Arc;

use object_store::aws::AmazonS3ConfigKey;
use object_store::azure::AzureConfigKey;
use wire::platform::{Bucket, MAX_OBJECT_BYTES};

use super::config;
use super::server::Server;
use crate::bucket::open;
use crate::bucket::stores::role_options;
use crate::config::{BucketConfig, ROLE_VARIABLES, Secret};

const SCHEMES: [&str; 3] = ["s3", "gs", "az"];
const ENDPOINT: (&str, &str) = ("endpoint", "http://127.0.0.1:9");
const GOOGLE_KEY: &str =
    r#"{"private_key":"hush","private_key_id":"1","client_email":"a","disable_oauth":true}"#;

fn with_keys(scheme: &str) -> BucketConfig {
    let url = ("url", &*format!("{scheme}://b/p"));
    match scheme {
        "gs" => config(&[url, ENDPOINT, ("service.account.key", GOOGLE_KEY)]).unwrap(),
        _ => config(&[url, ENDPOINT, ("access.key.id", "me"), ("secret.access.key", "hush")]).unwrap(),
    }
}

fn opened(scheme: &str) -> (Server, Arc<dyn Bucket>) {
    let server = Server::default();
    let bucket = open(&server.platform(), &with_keys(scheme)).unwrap();
    (server, bucket)
}

fn page(names: &[&str], more: &str) -> String {
    let time = "<LastModified>2026-01-01T00:00:00Z</LastModified>";
    let entries: String =
        names.iter().map(|it| format!("<Contents><Key>{it}</Key><Size>1</Size>{time}</Contents>")).collect();
    format!("<ListBucketResult>{entries}{more}</ListBucketResult>")
}

#[tokio::test]
async fn without_keys_no_address_is_asked() {
    let server = Server::default();
    for scheme in SCHEMES {
        assert!(
            config(&[("url", &format!("{scheme}://b")), ENDPOINT]).unwrap_err().contains("no credentials")
        );
        let stripped = BucketConfig { login: None, ..with_keys(scheme) };
        assert!(open(&server.platform(), &stripped).is_err_and(|it| it.contains("no credentials")));
    }
    tokio::task::yield_now().await;
    assert_eq!(server.0.lock().dialled, [""; 0]);
}

#[tokio::test]
async fn with_keys_each_call_is_one_plain_request_to_the_endpoint() {
    for scheme in SCHEMES {
        let (server, bucket) = opened(scheme);
        assert_eq!(server.0.lock().dialled, [""; 0]);
        let empty = if scheme == "az" {
            "<EnumerationResults><Blobs/></EnumerationResults>".into()
        } else {
            page(&[], "")
        };
        // Longer than any answer but an object may be.
        let large = "x".repeat(9 << 20);
        for body in ["", &large, &empty, ""] {
            server.answer(200, "", body);
        }
        bucket.put("a", vec!["x".into()]).await.unwrap();
        assert_eq!(bucket.get("a", None).await.unwrap().len(), large.len());
        assert!(bucket.list("", "a").await.unwrap().is_empty());
        bucket.delete("a").await.unwrap();

        let script = server.0.lock();
        assert_eq!(script.dialled, ["127.0.0.1:9"; 2], "one for uploads, and one for the rest");
        let lines = script.requests.iter().map(|it| it.replace("%2F", "/"));
        let lines: Vec<_> =
            lines.map(|it| it.split(['?', ' ']).take(2).collect::<Vec<_>>().join(" ")).collect();
        assert_eq!(lines, ["PUT /b/p/a", "GET /b/p/a", "GET /b", "DELETE /b/p/a"], "{scheme}");
        assert!(script.requests.iter().all(|it| it.contains("host: 127.0.0.1:9") && !it.contains("hush")));
        assert!(scheme == "gs" || script.requests.iter().all(|it| it.contains("authorization: ")));
    }
}

#[tokio::test]
async fn only_a_missing_object_is_not_found_and_refused_keys_lead_nowhere_else() {
    for scheme in SCHEMES {
        let (server, bucket) = opened(scheme);
        let (no_object, no_bucket) = if scheme == "az" {
            ("BlobNotFound", "ContainerNotFound")
        } else {
            ("NoSuchKey", "NoSuchBucket")
        };
        for (status, code, kind, text) in [
            (404, no_object, ErrorKind::NotFound, "has no a"),
            (404, no_bucket, ErrorKind::Other, "create the bucket"),
            (404, "", ErrorKind::Other, "create the bucket"),
            (403, "AccessDenied", ErrorKind::PermissionDenied, "(AccessDenied); check the credentials"),
            (307, "", ErrorKind::Other, "remote.storage.region"),
        ] {
            let body = format!("<Error><Code>{code}</Code>\n<Message>hush</Message></Error>");
            (0..2).for_each(|_| server.answer(status, "location: http://127.0.0.2/\r\n", &body));
            let error = bucket.get("a", None).await.unwrap_err();
            assert!(error.kind() == kind && error.to_string().contains(text), "{scheme}: {error}");
            assert!(!error.to_string().contains("hush"));
            assert_eq!(bucket.delete("a").await.is_ok(), kind == ErrorKind::NotFound, "{scheme} {code}");
        }
        assert_eq!(server.0.lock().dialled, ["127.0.0.1:9"]);
    }
}

#[tokio::test]
async fn a_closed_connection_is_replaced_and_a_busy_store_is_asked_three_times() {
    let (server, bucket) = opened("az");
    server.answer(202, "", "");
    server.0.lock().answers.push_back(String::new());
    server.answer(202, "", "");
    // This call has no retries of `object_store` behind it.
    for _ in 0..2 {
        bucket.delete("a").await.unwrap();
    }
    assert_eq!(server.0.lock().dialled.len(), 2);

    (0..4).for_each(|_| server.answer(503, "", ""));
    assert_eq!(
        bucket.get("a", None).await.unwrap_err().to_string(),
        "127.0.0.1:9 answered 503 Service Unavailable"
    );
    assert_eq!(server.0.lock().answers.len(), 1);
}

#[tokio::test]
async fn an_answer_with_other_bytes_than_were_asked_for_fails() {
    let (server, bucket) = opened("s3");
    for (status, range, body) in [
        (200, "2-4/9", "234"),
        (206, "1-3/9", "123"),
        (206, "2-3/4", "23"),
        (206, "2-4/9", "23"),
        (206, "2-4/9", "2345"),
    ] {
        server.answer(status, &format!("content-range: bytes {range}\r\n"), body);
        assert_ne!(bucket.get("a", Some(2..5)).await.unwrap_err().kind(), ErrorKind::NotFound);
    }
    server.answer(206, "content-range: bytes 2-4/9\r\n", "234");
    assert_eq!(bucket.get("a", Some(2..5)).await.unwrap(), "234");

    let huge = format!("HTTP/1.1 200 OK\r\ncontent-length: {}\r\n\r\n", MAX_OBJECT_BYTES + 1);
    server.0.lock().answers.push_back(huge);
    assert!(bucket.get("a", None).await.unwrap_err().to_string().contains("is longer than"));
}

#[tokio::test]
async fn a_short_page_is_not_taken_for_the_last() {
    let (server, bucket) = opened("s3");
    server.answer(
        200,
        "",
        &page(&["p/t/1", "p/t/2", "p/t/not ours"], "<NextContinuationToken>n</NextContinuationToken>"),
    );
    server.answer(200, "", &page(&["p/t/3"], ""));
    assert_eq!(bucket.list("t", "t/1").await.unwrap(), ["t/2", "t/3"]);
}

#[tokio::test]
async fn a_listing_that_does_not_advance_is_given_up() {
    let (server, bucket) = opened("s3");
    for _ in 0..2 {
        server.answer(200, "", &page(&["p/t/1"], "<NextContinuationToken>n</NextContinuationToken>"));
    }
    assert!(bucket.list("t", "").await.unwrap_err().to_string().contains("the same page"));
}

#[tokio::test]
async fn a_key_or_truststore_that_cannot_be_used_is_refused_at_once() {
    let platform = Server::default().platform();
    let key = ("service.account.key", &*GOOGLE_KEY.replace("true", "false"));
    let error = open(&platform, &config(&[("url", "gs://b"), ENDPOINT, key]).unwrap()).err().unwrap();
    assert!(error.contains("valid key") && !error.contains("hush"));
    let untrusting = BucketConfig { truststore: Some("/no/such.pem".into()), ..with_keys("s3") };
    assert!(open(&platform, &untrusting).is_err_and(|it| it.contains("remote.storage.truststore.location")));
}

#[test]
fn the_builders_know_every_variable_of_a_role() {
    let variables = ROLE_VARIABLES.map(|name| (name.to_owned(), Secret::default()));
    let known = role_options::<AmazonS3ConfigKey>(&variables, "AWS_").count()
        + role_options::<AzureConfigKey>(&variables, "AZURE_").count();
    assert_eq!(known, variables.len());
}
