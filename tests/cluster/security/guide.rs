//! Runs the steps of docs/security.md as they are written, on free ports.

use std::path::Path;
use std::process::Command;

use crate::harness::{HIGHWATER, Port, Process};

/// Nodes stop when the test closes the script's input, however it ends.
const PRELUDE: &str = r#"
set -euo pipefail
exec 3<&0 </dev/null
highwater() {
    if [[ $1 == serve ]]; then exec "$HIGHWATER" "$@" --stop-with-parent <&3; else "$HIGHWATER" "$@"; fi
}
trap 'kill -KILL $(jobs -p)' EXIT
"#;

/// The guide's port is a prefix and the node's number, so each prefix needs three free neighbours.
fn three_in_a_row() -> (u16, Vec<Port>) {
    let pick = || {
        let prefix = Port::pick().unwrap().number / 10;
        Some((prefix, (1..=3).map(|node| Port::claim(prefix * 10 + node).ok()).collect::<Option<_>>()?))
    };
    std::iter::repeat_with(pick).flatten().next().unwrap()
}

#[test]
fn the_guide_sets_up_a_cluster_that_serves_its_users_and_nobody_else() {
    let guide =
        std::fs::read_to_string(Path::new(env!("CARGO_MANIFEST_DIR")).join("docs/security.md")).unwrap();
    let steps = guide.split("\n## ").find(|it| it.starts_with("A secured cluster")).unwrap();
    let mut script =
        String::from_iter(steps.split("```sh\n").skip(1).map(|it| it.split_once("```").unwrap().0));
    let prefixes = ["1909", "2909", "3909"].map(|written| (written, three_in_a_row()));
    for (written, (prefix, _)) in &prefixes {
        script = script.replace(&format!("localhost:{written}"), &format!("localhost:0{prefix}"));
    }
    let dir = tempfile::tempdir().unwrap();
    let mut bash = Command::new("bash");
    bash.arg("-c").arg(PRELUDE.to_owned() + &script).env("HIGHWATER", &*HIGHWATER).current_dir(&dir);
    let mut shell = Process::start(bash.env_remove("HIGHWATER_BOOTSTRAP_SERVER"));
    let (status, output) = (shell.wait(), shell.stdout() + &shell.stderr());
    assert!(status.success(), "{output}");
    let logs = String::from_iter(
        (1..=3).map(|it| std::fs::read_to_string(dir.path().join(format!("node{it}.log"))).unwrap()),
    );
    for block in steps.split("```text\n").skip(1) {
        let expected = block.split_once("```").unwrap().0;
        assert!(output.contains(expected) || logs.contains(expected), "{expected} is not in:\n{output}");
    }
    assert!(!logs.contains("no authentication") && !logs.contains("-secret"), "{logs}");
}
