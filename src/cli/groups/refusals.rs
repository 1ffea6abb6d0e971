//! Why a command will not act on a group.

use cluster::client::Group;

use crate::cli::output::counted;
use crate::cli::{Failure, Outcome};

pub fn missing(group: &Group) -> Failure {
    Failure::refused(format!("there is no group {}; see `highwater groups list`", group.id))
}

pub fn check_empty(group: &Group, members: usize) -> Outcome {
    match members {
        0 => Ok(()),
        _ => Err(Failure::refused(format!(
            "group {} has {}; stop its consumers first",
            group.id,
            counted(members, "member")
        ))),
    }
}
