//! The ACLs of restoring and purging a deleted topic.

use super::{Secured, plain};

#[test]
fn a_restore_under_another_name_shows_nobody_records_that_they_could_not_read() {
    let cluster = Secured::with_acls("");
    cluster.admin("topics create payroll");
    cluster.admin("topics delete payroll --yes");
    let bob = |command: &str| cluster.run_as(&plain("bob"), command, "");
    let allow =
        |what: &str| cluster.admin(&format!("acls add --allow-principal User:bob --operation {what}"));
    allow("All --topic mine");
    bob("topics restore payroll --as mine").fails(1, &["no such topic"]);
    allow("Describe --topic payroll");
    let id = bob("topics list --deleted --json").json()[0]["id"].as_str().unwrap().to_owned();
    bob(&format!("topics delete payroll --purge --id {id} --yes")).fails(1, &["ACL"]);
    allow("Delete --topic payroll");
    bob("topics restore payroll --as mine").fails(1, &["ACL"]);
    bob("topics restore payroll").fails(1, &["ACL"]);
    allow("Read --topic payroll");
    bob("topics restore payroll --as mine").succeeds();
}
