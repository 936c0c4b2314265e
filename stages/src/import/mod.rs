//! `pipe import`: a pipeline from another tool's benchmark config.

mod draft;
mod magpie;
mod master;

use std::io::Write;
use std::process::ExitCode;

use anyhow::{bail, ensure};
use camino::Utf8PathBuf;
use serde_json::Value;

use crate::inferencex::master::{is_agentx, nearest};

#[derive(clap::Args)]
pub struct Args {
    /// A Magpie benchmark YAML, or an InferenceX master config
    file: Utf8PathBuf,
    /// The master config's entry
    entry: Option<String>,
}

pub fn run(Args { file, entry }: Args) -> anyhow::Result<ExitCode> {
    let config = match crate::yaml::read(&file)? {
        Value::Object(config) => config,
        _ => bail!("{file} holds no YAML mapping"),
    };
    let draft = if config.get("schema").is_some() || config.get("base").is_some_and(|base| base.get("roles").is_some())
    {
        bail!(
            "{file} is an srt-slurm recipe: import the master config's entry that names it, or use `--preset attach`"
        );
    } else if config.get("benchmark").is_some_and(Value::is_object) {
        ensure!(entry.is_none(), "{file} is a Magpie benchmark, which has no entries to choose from");
        magpie::convert(Value::Object(config))?
    } else {
        let names: String =
            config.iter().filter(|(_, entry)| is_agentx(entry)).map(|(name, _)| format!("\n  {name}")).collect();
        match entry.as_ref().map(|name| (name, config.get(name))) {
            Some((name, Some(raw))) => master::convert(name, raw)?,
            _ if names.is_empty() => bail!("{file} has neither Magpie's `benchmark` nor an AgentX entry of InferenceX"),
            Some((name, None)) => bail!("{file} has no entry {name}. The nearest are:{}", nearest(&config, name)),
            None => bail!("name one of the AgentX entries of {file}:{names}"),
        }
    };
    write!(std::io::stdout(), "{draft}")?;
    for key in draft.all_left_out() {
        eprintln!("not carried over: {key}");
    }
    Ok(ExitCode::SUCCESS)
}
