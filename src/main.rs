//! `pipe`: a pipeline engine for benchmarking LLM servers. `docs/architecture.md` is the map.

mod commands;
mod domain;
mod graph;
mod host;
mod pipeline;
mod places;
mod process;
mod render;
mod results;
mod run;
mod schedule;
mod slurm;
mod template;
mod ui;
mod units;

use std::process::ExitCode;

use clap::Parser;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const REFUSED: u8 = 2;

fn main() -> ExitCode {
    if std::env::args_os().next().is_some_and(|name| name == process::supervisor::NAME) {
        let served =
            places::variable("SCRATCH").is_some_and(|scratch| process::supervisor::main(scratch.as_ref()).is_ok());
        return if served { ExitCode::SUCCESS } else { ExitCode::FAILURE };
    }
    if let Some(level) = places::variable("PIPE_LOG").and_then(|level| level.parse::<tracing::Level>().ok()) {
        tracing_subscriber::fmt().with_max_level(level).with_writer(std::io::stderr).init();
    }
    commands::Cli::parse().run().unwrap_or_else(|error| {
        let is_closed_stdout = |cause: &(dyn std::error::Error + 'static)| {
            let kind = cause.downcast_ref::<std::io::Error>().map(std::io::Error::kind);
            kind.or_else(|| cause.downcast_ref::<serde_json::Error>()?.io_error_kind())
                == Some(std::io::ErrorKind::BrokenPipe)
        };
        if error.chain().any(is_closed_stdout) {
            return ExitCode::SUCCESS;
        }
        ui::say(&if error.is::<pipeline::Problems>() { error.to_string() } else { format!("error: {error:#}") });
        ExitCode::from(REFUSED)
    })
}
