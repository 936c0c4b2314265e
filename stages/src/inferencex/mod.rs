//! `pipe inferencex`: what a checkout of InferenceX says about a benchmark. Each command prints JSON.

pub(crate) mod acceptance;
mod checkout;
mod choose;
mod client;
mod command;
mod library;
pub mod master;
mod recipe;
mod srt;

use std::io::Write;
use std::process::ExitCode;

use camino::Utf8PathBuf;
use serde_json::{Value, json};

use checkout::Checkout;

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    question: Question,
}

#[derive(clap::Subcommand)]
enum Question {
    /// Its layout, and what its client needs beside AIPerf
    Layout {
        /// An InferenceX checkout
        checkout: Utf8PathBuf,
    },
    /// The AIPerf command that its build_replay_cmd gives
    Command(command::Args),
    /// The server and client settings of one point of a master config's entry
    Recipe(recipe::Args),
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let answer = match args.question {
        Question::Layout { checkout } => layout(&Checkout::open(&checkout)?)?,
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

fn layout(checkout: &Checkout) -> anyhow::Result<Value> {
    let answer = library::ask(checkout, &library::canonical_env("model", "custom", "vllm"))?;
    Ok(json!({
        "format": 1,
        "layout": checkout.layout,
        "client": checkout.submodule(),
        "python": answer.env.get("AIPERF_PYTHON_VERSION").map_or("3.11", String::as_str),
        "requirements": answer.requirements(checkout)?,
    }))
}
