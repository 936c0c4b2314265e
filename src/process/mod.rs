//! Starting, watching and ending processes, so that none outlives its stage or `pipe`.
//!
//! Every command runs under a [`supervisor`], a small process in its own session. `pipe` talks to it through a
//! [`Process`], and the socket closing is how a supervisor learns that `pipe` has died.

pub mod cancel;
pub mod container;
pub mod environment;
mod handle;
pub mod mask;
mod protocol;
pub mod secret;
pub mod supervisor;
pub mod table;
mod teardown;

pub use self::handle::{Pool, Process, Supervisor, TICK};
pub use self::protocol::{Exit, Job};

use std::ffi::OsString;

/// Runs a quick tool to its end and returns its stdout. The error holds what it wrote to stderr.
pub fn ask<S: Into<OsString>>(program: &str, args: impl IntoIterator<Item = S>) -> anyhow::Result<String> {
    output_of(program, duct::cmd(program, args))
}

fn output_of(program: &str, command: duct::Expression) -> anyhow::Result<String> {
    use anyhow::Context;
    let command = command.stdin_null().stdout_capture().stderr_capture().unchecked();
    let output = command.run().with_context(|| format!("cannot run {program}"))?;
    let [stdout, stderr] =
        [&output.stdout, &output.stderr].map(|bytes| String::from_utf8_lossy(bytes).trim().to_owned());
    anyhow::ensure!(output.status.success(), "{program} failed: {}", if stderr.is_empty() { stdout } else { stderr });
    Ok(stdout)
}
