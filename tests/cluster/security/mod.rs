//! Secured clusters: logins, certificates, ACLs, quotas and limits.

mod acls;
mod certificates;
mod clients;
mod deletion;
mod denials;
mod every_request;
mod guide;
mod limits;
mod logins;
mod memory;
mod mirrors;
mod queues;
mod raw;
mod rows;
mod stores;
mod undo;

use std::ops::{Deref, DerefMut};
use std::path::PathBuf;

pub use raw::Raw;
use rows::{allow, batch, fetch, produce};
use tempfile::TempDir;

use crate::harness::{Cluster, Finished, highwater, run, wait_until};

const AUTHORIZER: &str = "authorizer.class.name=org.apache.kafka.metadata.authorizer.StandardAuthorizer";
/// Each user's password is its name and `-secret`.
const PLAIN: &str = "\
listener.security.protocol.map=PLAINTEXT:SASL_PLAINTEXT,CONTROLLER:SASL_PLAINTEXT
sasl.enabled.mechanisms=PLAIN
sasl.mechanism.inter.broker.protocol=PLAIN
sasl.mechanism.controller.protocol=PLAIN
sasl.jaas.config=org.apache.kafka.common.security.plain.PlainLoginModule required username=node \
  password=node-secret user_admin=admin-secret user_alice=alice-secret user_bob=bob-secret;
super.users=User:admin
offsets.topic.num.partitions=1
share.coordinator.state.topic.num.partitions=1
transaction.state.log.num.partitions=1";

pub fn login(mechanism: &str, user: &str, password: &str) -> String {
    let module = if mechanism == "PLAIN" { "plain.Plain" } else { "scram.Scram" };
    format!(
        "security.protocol=SASL_PLAINTEXT\nsasl.mechanism={mechanism}\nsasl.jaas.config=\
         org.apache.kafka.common.security.{module}LoginModule required username=\"{user}\" password=\"{password}\";"
    )
}

fn plain(user: &str) -> String {
    login("PLAIN", user, &format!("{user}-secret"))
}

struct Files(TempDir);

impl Files {
    fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    /// Replaces it at one stroke, as a node may be reading it.
    fn save(&self, name: &str, contents: impl AsRef<[u8]>) -> String {
        let [draft, path]: [PathBuf; 2] = ["draft", name].map(|it| self.0.path().join(it));
        std::fs::write(&draft, contents).unwrap();
        std::fs::rename(draft, &path).unwrap();
        path.display().to_string()
    }
}

struct Secured {
    cluster: Cluster,
    files: Files,
}

impl Secured {
    /// `admin` is the properties of a client that may describe the cluster.
    fn start(count: i32, settings: &[&str], admin: &str) -> Self {
        let ids = Vec::from_iter(1..=count);
        let mut secured = Self { cluster: Cluster::prepare(&ids, &ids, settings), files: Files::new() };
        ids.iter().for_each(|&id| secured.node(id).start());
        for id in ids {
            let address = secured.node(id).address();
            wait_until("the cluster to be healthy", || {
                let status =
                    secured.run_as(admin, &format!("status --json --bootstrap-server {address}"), "");
                status.code == Some(0) && status.json()["brokers"].as_array().unwrap().len() == count as usize
            });
        }
        secured
    }

    fn with_acls(settings: &str) -> Self {
        Self::start(1, &[PLAIN, AUTHORIZER, settings], &plain("admin"))
    }

    fn run_as(&self, properties: &str, arguments: &str, input: &str) -> Finished {
        let mut command = highwater(arguments);
        command.env("HIGHWATER_BOOTSTRAP_SERVER", self.bootstrap());
        run(command.arg("--command-config").arg(self.files.save("client.properties", properties)), input)
    }

    #[track_caller]
    fn admin(&self, arguments: &str) -> String {
        self.run_as(&plain("admin"), arguments, "").succeeds()
    }

    fn connect(&mut self, user: &str) -> Raw {
        Raw::logged_in(&self.node(1).address(), user)
    }

    fn log(&mut self) -> String {
        self.node(1).process().stderr()
    }
}

impl Deref for Secured {
    type Target = Cluster;

    fn deref(&self) -> &Cluster {
        &self.cluster
    }
}

impl DerefMut for Secured {
    fn deref_mut(&mut self) -> &mut Cluster {
        &mut self.cluster
    }
}
