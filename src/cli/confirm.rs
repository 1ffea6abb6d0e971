//! Asks for confirmation before a command destroys or moves data.

use std::io::{self, IsTerminal, Write};

use super::{Context, Failure, Outcome};

/// `action` is what would be done, such as "delete topic orders".
pub fn confirm(action: &str) -> Outcome {
    ask(action, ", and cannot be undone")
}

/// As `confirm`, for an action that destroys nothing.
pub fn confirm_move(action: &str) -> Outcome {
    ask(action, "")
}

fn ask(action: &str, warning: &str) -> Outcome {
    if !io::stdin().is_terminal() {
        return Err(Failure::usage(format!("this would {action}; add --yes to do it without a terminal")));
    }
    _ = write!(io::stderr(), "This will {action}{warning}. Go on? [y/N] ");
    let mut answer = String::new();
    io::stdin().read_line(&mut answer).context("cannot read the answer")?;
    match answer.trim().to_lowercase().as_str() {
        "y" | "yes" => Ok(()),
        _ => Err(Failure::refused("nothing was changed, because the answer was not yes")),
    }
}
