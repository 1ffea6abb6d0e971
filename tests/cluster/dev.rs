//! `highwater dev`.

use std::fs;
use std::net::TcpListener;
use std::path::Path;
use std::process::Command;

use rustix::process::{Pid, Signal, kill_process};

use crate::harness::{HIGHWATER, Port, Process, highwater, run, wait_until};

/// Runs a script in which `$0` is `highwater`.
fn dev_with_script(flags: &str, script: &str, dir: &Path) -> Command {
    let mut command = highwater(&format!("dev {flags} -- sh -ec"));
    command.args([script, &HIGHWATER]).current_dir(dir).env("TMPDIR", dir);
    command
}

/// Three ports in a row, below those that `Port::pick` hands to the other tests.
fn three_free_ports() -> u16 {
    let mut firsts =
        (0..300).map(|step| 9300 + (std::process::id() + step) % 300 * 3).map(|port| port as u16);
    firsts.find(|&first| (first..first + 3).all(|port| Port::claim(port).is_ok())).unwrap()
}

/// An orphan stays a zombie where nothing reaps it, as in some containers.
fn is_alive(pid: Pid) -> bool {
    if cfg!(target_os = "linux") {
        fs::read_to_string(format!("/proc/{pid}/stat")).is_ok_and(|stat| !stat.contains(") Z "))
    } else {
        rustix::process::test_kill_process(pid).is_ok()
    }
}

/// Brokers first, as `dev` lists them.
fn await_nodes(dev: &mut Process) -> Vec<Pid> {
    dev.await_output("Ctrl-C stops");
    let output = dev.stdout();
    let rows = output.lines().filter(|line| line.starts_with("broker ") || line.starts_with("controller "));
    rows.map(|row| Pid::from_raw(row.rsplit(' ').next().unwrap().parse().unwrap()).unwrap()).collect()
}

#[test]
fn a_command_gets_a_throwaway_cluster_and_its_exit_code_is_returned() {
    let dir = tempfile::tempdir().unwrap();
    let script = r#"
        "$0" topics create orders --partitions 3 --replication-factor 3 >&2
        echo paid | "$0" produce orders >&2
        "$0" consume orders --from-beginning --max-messages 1
        exit 7"#;
    // A variable that was meant for another broker must not reach the nodes.
    let done = run(dev_with_script("", script, dir.path()).env("KAFKA_NODE_ID", "9"), "");
    assert_eq!((done.code, &*done.stdout), (Some(7), "paid\n"), "{}", done.stderr);
    assert_eq!(fs::read_dir(&dir).unwrap().count(), 0);
}

#[test]
fn a_signal_is_passed_on_to_the_command() {
    let dir = tempfile::tempdir().unwrap();
    let mut dev = Process::start(&mut dev_with_script("--brokers 1", "echo running; exec cat", dir.path()));
    dev.await_output("running");
    dev.signal(Signal::TERM);
    assert_eq!(dev.wait().code(), Some(143));
    assert_eq!(fs::read_dir(&dir).unwrap().count(), 0);
}

#[test]
fn three_controllers_find_each_other_again_on_new_ports() {
    let dir = tempfile::tempdir().unwrap();
    let flags = "--brokers 2 --controllers 3 --data-dir kept";
    run(&mut dev_with_script(flags, r#"echo kept | "$0" produce notes"#, dir.path()), "").succeeds();
    let read = r#""$0" consume notes --from-beginning --max-messages 1"#;
    assert_eq!(run(&mut dev_with_script("--data-dir kept", read, dir.path()), "").succeeds(), "kept\n");
}

#[test]
fn data_is_kept_and_no_node_outlives_dev() {
    let dir = tempfile::tempdir().unwrap();
    let port = three_free_ports();
    let start = || Process::start(highwater(&format!("dev --port {port}")).current_dir(&dir));
    let bootstrap = format!("127.0.0.1:{}", port + 2);
    let client =
        |arguments, input| run(highwater(arguments).env("HIGHWATER_BOOTSTRAP_SERVER", &bootstrap), input);

    let mut dev = start();
    let nodes = await_nodes(&mut dev);
    assert_eq!(nodes.iter().filter(|&&pid| is_alive(pid)).count(), 4);
    client("produce notes", "first\n").succeeds();
    run(highwater("dev --data-dir highwater-data/dev -- true").current_dir(&dir), "").fails(1, &["another"]);
    dev.signal(Signal::KILL);
    wait_until("the nodes to follow their parent", || !nodes.iter().copied().any(is_alive));

    let mut dev = start();
    let nodes = await_nodes(&mut dev);
    client("produce notes", "second\n").succeeds();
    wait_until("every replica to be in sync", || client("status", "").code == Some(0));
    kill_process(nodes[0], Signal::KILL).unwrap();
    dev.await_output("broker 1 stopped");
    client("produce notes", "third\n").succeeds();
    assert_eq!(client("consume notes --from-beginning --until-end", "").succeeds(), "first\nsecond\nthird\n");
    dev.signal(Signal::INT);
    assert_eq!(dev.wait().code(), Some(0));
    assert!(!nodes.into_iter().any(is_alive));
}

#[test]
fn mistakes_are_named_before_anything_is_written() {
    let dir = tempfile::tempdir().unwrap();
    let dev =
        |flags: &str| run(highwater(&format!("dev --data-dir data {flags} -- true")).current_dir(&dir), "");
    let squatter = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = squatter.local_addr().unwrap().port();
    dev(&format!("--brokers 1 --port {port}")).fails(1, &[&port.to_string(), "--port"]);
    dev("--config replication.factor=3").fails(1, &["default.replication.factor"]);
    dev("--config node.id=7").fails(2, &["node.id"]);
    dev("--port 65535").fails(2, &["--port"]);
    assert_eq!(fs::read_dir(&dir).unwrap().count(), 0);
}
