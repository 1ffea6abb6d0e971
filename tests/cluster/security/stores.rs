//! Stores as `keytool` and OpenSSL write them. `tests/fixtures/keys/make` made them.

use super::{AUTHORIZER, Secured};
use crate::harness::{highwater, run};

const KEYS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/keys");

fn client(keystore: &str) -> String {
    format!(
        "security.protocol=SSL\nssl.truststore.location={KEYS}/trust.jks\nssl.keystore.location={KEYS}/{keystore}\n\
         ssl.keystore.password=store-secret\nssl.key.password=key-secret"
    )
}

#[test]
fn jks_stores_keytools_ec_keys_triple_des_and_t61_subjects_work() {
    let settings = format!(
        "listener.security.protocol.map=PLAINTEXT:SSL,CONTROLLER:SSL\nssl.client.auth=required\n\
         ssl.keystore.location={KEYS}/node.jks\nssl.keystore.password=store-secret\nssl.key.password=key-secret\n\
         ssl.truststore.location={KEYS}/trust.jks\nssl.truststore.password=store-secret\nsuper.users=User:CN=node"
    );
    let mut cluster = Secured::start(1, &[&settings, AUTHORIZER], &client("node.p12"));
    cluster.run_as(&client("pbe-sha1-3des.pem"), "status", "").fails(1, &["CLUSTER_AUTHORIZATION_FAILED"]);
    assert!(cluster.log().contains("User:CN=zoë_t61 at 127.0.0.1 is denied"), "{}", cluster.log());
}

#[test]
fn rsa_and_ed25519_keys_work() {
    for kind in ["rsa-2048", "ed25519"] {
        let stores =
            format!("ssl.keystore.location={KEYS}/{kind}.pem\nssl.truststore.location={KEYS}/{kind}.pem");
        let listeners =
            "listener.security.protocol.map=PLAINTEXT:SSL,CONTROLLER:SSL\nssl.client.auth=required";
        let client = format!("security.protocol=SSL\n{stores}");
        Secured::start(1, &[listeners, &stores], &client).run_as(&client, "status", "").succeeds();
    }
}

#[test]
fn a_store_that_cannot_be_used_is_refused_by_its_true_fault() {
    for (setting, fault) in [
        ("ssl.keystore.password=guess".into(), "cannot be opened as JKS; check its password"),
        ("ssl.key.password=guess".into(), "check ssl.key.password"),
        (format!("ssl.keystore.location={KEYS}/p521.p12"), "of the kind P-521"),
        (format!("ssl.keystore.location={KEYS}/rsa-1024.pem"), "of the kind RSA with 1024 bits"),
        (format!("ssl.keystore.location={KEYS}/pbe-md5-des.pem"), "encrypted with PBE-MD5-DES"),
        (format!("ssl.truststore.location={KEYS}/trust.jceks"), "in the JCEKS format"),
        // Each holds the authority, but only as part of its key's chain.
        (format!("ssl.truststore.location={KEYS}/node.p12"), "holds no certificate to trust"),
        (format!("ssl.truststore.location={KEYS}/node.jks"), "holds no certificate to trust"),
    ] {
        let mut command = highwater("serve --check");
        let sound = format!(
            "listeners=SSL://localhost:9092\nlistener.security.protocol.map=CONTROLLER:SSL\n\
             ssl.keystore.location={KEYS}/node.jks\nssl.keystore.password=store-secret\nssl.key.password=key-secret\n\
             ssl.truststore.password=store-secret"
        );
        command.args(sound.lines().chain([&*setting]).flat_map(|it| ["--config", it]));
        run(&mut command, "").fails(1, &[fault]);
    }
}
