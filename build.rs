//! Names the commit that the binary is built from.

use std::process::Command;

fn git(arguments: &[&str]) -> Option<String> {
    let output = Command::new("git").args(arguments).output().ok().filter(|it| it.status.success())?;
    Some(String::from_utf8(output.stdout).ok()?.trim().to_owned())
}

fn main() {
    // A source archive or an image build has no repository, and may give the commit itself.
    println!("cargo::rerun-if-env-changed=HIGHWATER_COMMIT");
    let commit = std::env::var("HIGHWATER_COMMIT").ok().filter(|it| !it.is_empty()).or_else(|| {
        git(&["ls-files", "--error-unmatch", "build.rs"])?;
        println!("cargo::rerun-if-changed={}", git(&["rev-parse", "--git-path", "logs/HEAD"])?);
        git(&["rev-parse", "--short=12", "HEAD"])
    });
    println!("cargo::rustc-env=HIGHWATER_COMMIT={}", commit.as_deref().unwrap_or("unknown commit"));
}
