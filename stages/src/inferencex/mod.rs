//! `pipe inferencex`: what a checkout of InferenceX says about a benchmark. Each command prints JSON.

pub(crate) mod acceptance;
mod acceptance_tables;
mod checkout;
mod choose;
mod client;
mod command;
mod install;
mod library;
pub mod master;
mod recipe;
mod srt;

use std::io::Write;
use std::process::ExitCode;

use camino::Utf8PathBuf;
use serde_json::json;

use checkout::Checkout;
use install::Install;

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    question: Question,
}

#[derive(clap::Subcommand)]
enum Question {
    /// Its layout, and what it installs as its client
    Layout {
        /// An InferenceX checkout
        checkout: Utf8PathBuf,
    },
    /// The AIPerf command that it builds
    Command(command::Args),
    /// The server and client settings of one point of a master config's entry
    Recipe(recipe::Args),
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let answer = match args.question {
        Question::Layout { checkout } => json!(Install::of(&Checkout::open(&checkout)?)?),
        Question::Command(args) => command::build(&args)?,
        Question::Recipe(args) => recipe::resolve(&args)?,
    };
    writeln!(std::io::stdout(), "{answer:#}")?;
    Ok(ExitCode::SUCCESS)
}

/// Whether AIPerf or InferenceX's library reads this variable.
pub fn is_client_variable(name: &str) -> bool {
    ["AIPERF_", "AGENTIC_", "WEKA_"].iter().any(|start| name.starts_with(start))
}

/// A whole name, in which `*` stands for any text.
fn wildcard(pattern: &str) -> Result<regex::Regex, regex::Error> {
    regex::Regex::new(&format!("^{}$", regex::escape(pattern).replace(r"\*", ".*")))
}
