//! A mirror from a secured cluster: the rights that it needs, the ACLs that it brings, and its secrets.

use super::{Secured, plain};

#[test]
fn a_mirror_needs_only_to_read_brings_the_acls_and_shows_no_secret() {
    let (source, mut target) = (Secured::with_acls(""), Secured::with_acls(""));
    source.admin("topics create orders");
    source.run_as(&plain("admin"), "produce orders", "paid\n").succeeds();
    source.run_as(&plain("admin"), "users set shop", "shop-secret").succeeds();
    source.admin("users quota shop --producer-byte-rate 1000000");
    source.admin("acls add --allow-principal User:shop --producer --topic orders");
    target.admin("acls add --allow-principal User:alice --operation Describe --cluster");
    let create = |login: &str, flags: &str| {
        let file = target
            .files
            .save("source.properties", format!("bootstrap.servers={}\n{login}", source.bootstrap()));
        target.run_as(&plain("admin"), &format!("mirrors create move --source-config {file} {flags}"), "")
    };
    create(&plain("bob").replace("bob-secret", "wrong"), "").fails(1, &["the login to the source fails"]);
    source
        .admin("acls add --allow-principal User:bob --operation Read --operation DescribeConfigs --topic *");
    source.admin("acls add --allow-principal User:bob --operation Describe --group *");
    create(&plain("bob"), "").fails(1, &["Describe and DescribeConfigs on the cluster"]);
    source.admin(
        "acls add --allow-principal User:bob --operation Describe --operation DescribeConfigs --cluster",
    );
    assert!(create(&plain("bob"), "").succeeds().contains(r#"the SCRAM password of user "shop""#));

    target.admin("mirrors wait move");
    assert_eq!(target.admin("consume orders --from-beginning --until-end"), "paid\n");
    assert!(
        target.admin("acls list").contains("User:shop")
            && target.admin("users list --json").contains("1000000")
    );
    source.admin("acls remove --allow-principal User:shop --producer --topic orders --yes");
    target.admin("mirrors wait move");
    let acls = target.admin("acls list");
    assert!(!acls.contains("User:shop") && acls.contains("User:alice"), "{acls}");

    source.admin("groups reset billing orders --to-latest --yes");
    assert!(target.admin("mirrors wait move").contains("1 group"));
    source.admin("acls add --deny-principal User:bob --operation Describe --group billing");
    target.run_as(&plain("admin"), "mirrors wait move", "").fails(1, &["Describe on the group"]);

    let as_alice = |arguments| target.run_as(&plain("alice"), arguments, "");
    assert!(!as_alice("mirrors describe move --json").succeeds().contains("orders"));
    as_alice("mirrors pause move").fails(1, &["no ACL allows"]);
    let image = target
        .connect("admin")
        .call(&wire::inspect::DescribeImageRequest { format: 2, ..Default::default() });
    let image = String::from_utf8_lossy(&image.snapshot).into_owned();
    assert!(image.contains("move"));
    let shown = [image, target.admin("mirrors describe move --json"), target.admin("events"), target.log()];
    assert!(shown.iter().all(|text| !text.contains("bob-secret")));
}

#[test]
fn the_acls_of_a_moved_application_stay_and_a_standby_follows_the_others_after_a_drill() {
    let (home, standby) = (Secured::with_acls(""), Secured::with_acls(""));
    let rule = |user: &str| format!("--allow-principal User:{user} --consumer --topic {user} --group {user}");
    for user in ["orders", "audit"] {
        home.admin(&format!("topics create {user}"));
        home.admin(&format!("acls add {}", rule(user)));
    }
    let create = |target: &Secured, source: &Secured, arguments: &str| {
        let file = target.files.save(
            "source.properties",
            format!("bootstrap.servers={}\n{}", source.bootstrap(), plain("admin")),
        );
        target.admin(&format!("mirrors create {arguments} --yes --source-config {file}"));
    };
    let count =
        |cluster: &Secured, user: &str| cluster.admin("acls list").matches(&format!("User:{user}")).count();
    create(&standby, &home, "dr");
    standby.admin("mirrors promote dr --topics orders --yes --quiet-for 100ms");
    home.admin(&format!("acls remove {} --yes", rule("orders")));
    standby.admin("mirrors promote dr --yes --quiet-for 100ms");
    assert_eq!(count(&standby, "orders"), count(&home, "audit"));

    create(&home, &standby, "back --failback");
    home.admin("mirrors promote back --yes --quiet-for 100ms");
    create(&standby, &home, "again --failback");
    standby.admin("mirrors wait again");
    home.admin(&format!("acls remove {} --yes", rule("audit")));
    standby.admin("mirrors wait again");
    assert_eq!((count(&standby, "audit"), count(&standby, "orders") > 0), (0, true));
}
