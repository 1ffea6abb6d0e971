//! `highwater completions` and `highwater man`, made from the commands' own definitions.

use std::path::PathBuf;

use clap_complete::Shell;

use super::{Context, Outcome, output};

#[derive(clap::Args)]
pub struct Completions {
    shell: Shell,
}

#[derive(clap::Args)]
pub struct Man {
    /// Where to write a page for every command. Without it, the main page is printed
    dir: Option<PathBuf>,
}

impl Completions {
    pub fn run(self, mut command: clap::Command) -> Outcome {
        let mut script = Vec::new();
        clap_complete::generate(self.shell, &mut command, "highwater", &mut script);
        output::bytes(&script)
    }
}

impl Man {
    pub fn run(self, command: clap::Command) -> Outcome {
        let Some(dir) = self.dir else {
            let mut page = Vec::new();
            clap_mangen::Man::new(command).render(&mut page).context("cannot make the page")?;
            return output::bytes(&page);
        };
        let written = std::fs::create_dir_all(&dir).and_then(|()| clap_mangen::generate_to(command, &dir));
        written.context(format!("cannot write to {}", dir.display()))
    }
}
