//! TLS, with certificates as principals.

use p12_keystore::{KeyStore, KeyStoreEntry, PrivateKey, PrivateKeyChain};
use rcgen::{
    BasicConstraints, Certificate, CertificateParams, CertifiedIssuer, DistinguishedName, DnType, IsCa,
    KeyPair,
};
use rustix::process::Signal;

use super::{AUTHORIZER, Files, Secured};
use crate::harness::{highwater, run, wait_until};

struct Authority(CertifiedIssuer<'static, KeyPair>);

fn params(name: &str, host: &str) -> CertificateParams {
    let mut params = CertificateParams::new([host.into()]).unwrap();
    params.distinguished_name = DistinguishedName::new();
    params.distinguished_name.push(DnType::OrganizationName, "Shop, Inc.");
    params.distinguished_name.push(DnType::CommonName, name);
    params
}

impl Authority {
    fn new(name: &str) -> Self {
        let mut params = params(name, "authority");
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        Self(CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap())
    }

    fn issue(&self, name: &str, host: &str) -> (KeyPair, Certificate) {
        let key = KeyPair::generate().unwrap();
        let certificate = params(name, host).signed_by(&key, &self.0).unwrap();
        (key, certificate)
    }

    fn pem(&self, name: &str, host: &str) -> String {
        let (key, certificate) = self.issue(name, host);
        key.serialize_pem() + &certificate.pem()
    }

    fn pkcs12(&self, name: &str, password: &str) -> Vec<u8> {
        let ((key, certificate), mut store) = (self.issue(name, "127.0.0.1"), KeyStore::new());
        let chain = [p12_keystore::Certificate::from_der(certificate.der()).unwrap()];
        let key = PrivateKey::from_der(&key.serialize_der()).unwrap();
        store.add_entry(name, KeyStoreEntry::PrivateKeyChain(PrivateKeyChain::new(name, key, chain)));
        store.writer(password).encryption_iterations(100).mac_iterations(100).write().unwrap()
    }

    /// With the authority as text on one line, as a properties file has it.
    fn client(&self, more: &str) -> String {
        format!(
            "security.protocol=SSL\nssl.truststore.certificates={}\n{more}",
            self.0.pem().replace('\n', " ")
        )
    }
}

#[test]
fn a_certificate_names_its_user_and_only_a_trusted_one_gets_in() {
    let (authority, files) = (Authority::new("authority"), Files::new());
    let settings = format!(
        "listener.security.protocol.map=PLAINTEXT:SSL,CONTROLLER:SSL\nssl.client.auth=required\n\
         ssl.keystore.location={}\nssl.keystore.password=hush\nssl.truststore.location={}\n\
         ssl.principal.mapping.rules=RULE:CN=(admin),.*/$1/,RULE:CN=(node|bob).*/$0/\nsuper.users=User:admin",
        files.save("node.p12", authority.pkcs12("node", "hush")),
        files.save("authority.pem", authority.0.pem()),
    );
    let with = |name: &str, pem: String| {
        authority.client(&format!("ssl.keystore.location={}", files.save(name, pem)))
    };
    let [admin, bob, nameless] = ["admin", "bob", "carol"].map(|it| with(it, authority.pem(it, "client")));
    let mut cluster = Secured::start(2, &[&settings, AUTHORIZER], &admin);
    cluster
        .run_as(&admin, "topics create orders --replication-factor 2 --config min.insync.replicas=2", "")
        .succeeds();
    let large = "x".repeat(900_000) + "\n";
    cluster.run_as(&admin, "produce orders", &large.repeat(3)).succeeds();
    assert!(
        cluster.run_as(&admin, "consume orders --from-beginning --max-messages 3", "").succeeds()
            == large.repeat(3)
    );

    let address = cluster.node(1).address();
    let status = format!("status --bootstrap-server {address}");
    cluster.run_as(&bob, &status, "").fails(1, &["CLUSTER_AUTHORIZATION_FAILED"]);
    assert!(cluster.log().contains(r"User:CN=bob,O=Shop\, Inc. at 127.0.0.1 is denied Describe on Cluster"));
    for (client, why) in [
        (nameless, "no rule of ssl.principal.mapping.rules matches"),
        (with("forged", Authority::new("other").pem("admin", "client")), "UnknownIssuer"),
        (authority.client(""), "peer sent no certificates"),
        (String::new(), "corrupt message"),
    ] {
        assert_ne!(cluster.run_as(&client, &status, "").code, Some(0));
        cluster.node(1).process().await_output(why);
    }
}

#[test]
fn a_new_certificate_is_used_without_a_restart_and_a_broken_one_is_not() {
    let (old, new, files) = (Authority::new("old"), Authority::new("new"), Files::new());
    let keystore = format!("ssl.keystore.location={}", files.save("node.pem", old.pem("node", "127.0.0.1")));
    let mut cluster = Secured::start(
        1,
        &["listener.security.protocol.map=PLAINTEXT:SSL,CONTROLLER:PLAINTEXT", &keystore],
        &old.client(""),
    );
    cluster.run_as(&new.client(""), "status", "").fails(1, &["TLS failed", "UnknownIssuer"]);

    files.save("node.pem", "half a file");
    wait_until("the node to notice", || {
        cluster.run_as(&old.client(""), "status", "").succeeds();
        cluster.log().contains("the earlier TLS certificates stay in use")
    });
    files.save("node.pem", new.pem("node", "elsewhere"));
    cluster.node(1).process().signal(Signal::HUP);
    cluster.node(1).process().await_output("new TLS certificates are in use");
    let any_host = "ssl.endpoint.identification.algorithm=";
    wait_until("the new certificate", || cluster.run_as(&new.client(any_host), "status", "").code == Some(0));
    cluster.run_as(&new.client(""), "status", "").fails(1, &["not valid for name"]);
    cluster.run_as(&old.client(any_host), "status", "").fails(1, &["UnknownIssuer"]);
}

#[test]
fn a_keystore_that_cannot_be_used_is_refused_with_its_remedy() {
    let (authority, files) = (Authority::new("authority"), Files::new());
    let [(key, certificate), (other_key, _)] = ["a", "b"].map(|it| authority.issue(it, "localhost"));
    for (contents, remedy) in [
        (b"\xfe\xed\xfe\xed\0\0\0\x02".to_vec(), "damaged JKS file"),
        (authority.pkcs12("node", "hush"), "check its password"),
        (key.serialize_pem().into(), "put the chain after the key"),
        (certificate.pem().into(), "holds no private key"),
        ((other_key.serialize_pem() + &certificate.pem()).into(), "cannot be used together"),
    ] {
        let keystore = format!("ssl.keystore.location={}", files.save("keystore", contents));
        run(highwater("serve --check --config listeners=SSL://localhost:9092 --config listener.security.protocol.map=CONTROLLER:SSL --config").arg(keystore), "")
            .fails(1, &[remedy]);
    }
}

#[test]
fn a_certificate_that_is_no_authority_vouches_for_itself_alone() {
    let (authority, unknown, files) = (Authority::new("authority"), Authority::new("unknown"), Files::new());
    let mut leaf = params("billing", "client");
    leaf.is_ca = IsCa::ExplicitNoCa;
    let billing = Authority(CertifiedIssuer::self_signed(leaf, KeyPair::generate().unwrap()).unwrap());
    let (key, signed) = unknown.issue("shop", "client");
    let settings = format!(
        "listener.security.protocol.map=PLAINTEXT:SSL,CONTROLLER:PLAINTEXT\nssl.client.auth=required\n\
         ssl.keystore.location={}\nssl.truststore.location={}",
        files.save("node.pem", authority.pem("node", "127.0.0.1")),
        files.save("pinned.pem", billing.0.pem() + &signed.pem()),
    );
    let with =
        |name, pem: String| authority.client(&format!("ssl.keystore.location={}", files.save(name, pem)));
    let pinned = with("billing", billing.0.key().serialize_pem() + &billing.0.pem());
    let cluster = Secured::start(1, &[&settings], &pinned);
    cluster.run_as(&with("shop", key.serialize_pem() + &signed.pem()), "status", "").succeeds();
    for signer in [billing, unknown] {
        let forged = with("admin", signer.pem("admin", "client"));
        assert_ne!(cluster.run_as(&forged, "status", "").code, Some(0));
    }
}
