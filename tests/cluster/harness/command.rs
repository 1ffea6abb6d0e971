//! Runs the `highwater` command to its end.

use std::process::Command;
use std::sync::LazyLock;

use super::Process;

/// The binary under test. The release gate names the packaged one.
pub static HIGHWATER: LazyLock<String> =
    LazyLock::new(|| std::env::var("HIGHWATER").unwrap_or(env!("CARGO_BIN_EXE_highwater").into()));

/// Takes arguments separated by spaces, and inherits nothing that Highwater would read as a setting.
pub fn highwater(arguments: &str) -> Command {
    let mut command = Command::new(&*HIGHWATER);
    command.args(arguments.split_whitespace());
    for (name, _) in std::env::vars_os() {
        let text = name.to_string_lossy();
        if text.starts_with("KAFKA_")
            || text == "CLUSTER_ID"
            || ["HIGHWATER_BOOTSTRAP_SERVER", "HIGHWATER_COMMAND_CONFIG", "HIGHWATER_LAB"].contains(&&*text)
        {
            command.env_remove(name);
        }
    }
    command
}

pub fn run(command: &mut Command, input: impl AsRef<[u8]>) -> Finished {
    let mut process = Process::start_with_input(command, input.as_ref());
    Finished { code: process.wait().code(), stdout: process.stdout(), stderr: process.stderr() }
}

#[derive(Debug)]
#[must_use]
pub struct Finished {
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Finished {
    /// Returns what it printed.
    #[track_caller]
    pub fn succeeds(self) -> String {
        assert_eq!(self.code, Some(0), "{}{}", self.stdout, self.stderr);
        self.stdout
    }

    #[track_caller]
    pub fn json(self) -> serde_json::Value {
        serde_json::from_str(&self.succeeds()).unwrap()
    }

    #[track_caller]
    pub fn fails(self, code: i32, mentions: &[&str]) {
        assert_eq!(self.code, Some(code), "{}{}", self.stdout, self.stderr);
        for words in mentions {
            assert!(self.stderr.contains(words), "'{words}' is not in: {}", self.stderr);
        }
    }
}
