//! How a command ends when it does not succeed.

use std::fmt::Display;
use std::process::ExitCode;

use cluster::client::ClusterError;
use wire::ApiError;

pub type Outcome<T = ()> = Result<T, Failure>;

#[derive(Debug)]
pub struct Failure {
    code: u8,
    message: Option<String>,
}

impl Failure {
    pub fn refused(message: impl Display) -> Self {
        Self { code: 1, message: Some(message.to_string()) }
    }

    pub fn usage(message: impl Display) -> Self {
        Self { code: 2, message: Some(message.to_string()) }
    }

    pub fn unreachable(message: impl Display) -> Self {
        Self { code: 3, message: Some(message.to_string()) }
    }

    /// Ends the command when everything has been said already.
    pub fn silent(code: u8) -> Self {
        Self { code, message: None }
    }

    /// Turns exit code 1 of an error into 3, for a command that reserves code 1 for its printed verdict.
    pub fn inconclusive(self) -> Self {
        Self { code: if self.code == 1 && self.message.is_some() { 3 } else { self.code }, ..self }
    }

    /// Adds a line to the message.
    pub fn and(self, line: impl Display) -> Self {
        Self { message: self.message.map(|message| format!("{message}\n{line}")), ..self }
    }

    pub fn into_message(self) -> String {
        self.message.unwrap_or_default()
    }

    pub fn message(&self) -> Option<&str> {
        self.message.as_deref()
    }

    pub fn exit_code(&self) -> ExitCode {
        self.code.into()
    }
}

impl From<ApiError> for Failure {
    fn from(error: ApiError) -> Self {
        Self::refused(error)
    }
}

impl From<ClusterError> for Failure {
    fn from(error: ClusterError) -> Self {
        let is_denial = error.is_denial();
        match error {
            ClusterError::Refused(error) => error.into(),
            ClusterError::Unreachable(failures) if is_denial => {
                let lines = failures.iter().map(|(address, why)| format!("\n  {address}: {why}"));
                Self::refused(format!("cannot log in; check the file given as --command-config{}", String::from_iter(lines)))
            }
            ClusterError::Unreachable(_) => Self::unreachable(error).and(
                "Start a cluster with `highwater dev`, or name a running one with --bootstrap-server. If that is \
                 not the address you gave, check the broker's advertised.listeners. A listener with TLS or SASL needs \
                 --command-config.",
            ),
        }
    }
}

pub trait Context<T> {
    /// Says what was being done, in front of the system's own words.
    fn context(self, what: impl Display) -> Outcome<T>;
}

impl<T> Context<T> for std::io::Result<T> {
    fn context(self, what: impl Display) -> Outcome<T> {
        self.map_err(|error| Failure::refused(format!("{what}: {error}")))
    }
}
