//! `pipe trace`: what a request trace will ask of a server, known before one starts.

pub mod model;
mod mooncake;
mod prefixes;
mod sizes;
mod source;
mod weka;

use std::process::ExitCode;

use anyhow::Context;
use camino::{Utf8Path, Utf8PathBuf};
use serde::{Deserialize, Serialize};

use self::sizes::{ChatTemplate, Sizes};
use self::source::Source;
use crate::outcome::{Outcome, Verdict};
use crate::text;

#[derive(clap::Args)]
pub struct Args {
    /// A mooncake_trace JSONL file, or a Weka file or folder. `PATH#N` takes its first N records
    #[arg(value_name = "PATH[#N]")]
    path: String,
    /// The server's context window. Exits 1 if any request is over it
    #[arg(long, value_name = "TOKENS", value_parser = clap::value_parser!(u64).range(1..))]
    window: Option<u64>,
    /// A model's folder. Without --window, its config.json gives the window
    #[arg(long, value_name = "FOLDER")]
    model: Option<Utf8PathBuf>,
    /// Also exit 1 if the window has no room for the chat template
    #[arg(long)]
    allow_for_template: bool,
    #[command(flatten)]
    template: ChatTemplate,
    /// Tokens that a hash id of a mooncake trace stands for [default: what the records imply, else 512]
    #[arg(long, value_name = "TOKENS", value_parser = clap::value_parser!(u64).range(1..=1 << 30))]
    block_size: Option<u64>,
    /// Write the records as AIPerf reads them, and data.json, into this folder
    #[arg(long, value_name = "FOLDER")]
    out: Option<Utf8PathBuf>,
    /// Leave the sessions that do not fit out of that copy, and describe the rest
    #[arg(long, requires_all = ["out", "allow_for_template"])]
    drop_unfit: bool,
    /// Print the figures as JSON
    #[arg(long)]
    json: bool,
}

/// Named as AIPerf's `--custom-dataset-type` names it.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
enum Kind {
    #[serde(rename = "mooncake_trace")]
    Mooncake,
    #[serde(rename = "weka_trace")]
    Weka,
}

/// One request as the server sees it. Lengths are in tokens.
#[derive(Clone, Copy, Debug, PartialEq)]
struct Request {
    session: usize,
    /// How many requests of its conversation came before it.
    turn: u64,
    prompt: u64,
    output: u64,
    /// The part of the prompt that a cache which never evicts would hold.
    cached: u64,
}

struct Trace {
    kind: Kind,
    requests: Vec<Request>,
    sessions: usize,
    block_size: u64,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let (path, first) = split_count(&args.path)?;
    let window = match &args.model {
        Some(model) if args.window.is_none() => model::window(model, &serde_json::Value::Null)?,
        _ => args.window,
    };
    let source = Source::open(path)?;
    let trace = source.parse(first, args.block_size)?;
    let mut sizes = Sizes::of(&trace, window, args.template);
    if let Some(out) = &args.out {
        let keep = sizes::sessions_that_fit(&trace, window.filter(|_| args.drop_unfit), args.template);
        let copy = source.write_copy(&trace, &keep, out)?;
        let dropped = keep.iter().filter(|keep| !**keep).count();
        // With nothing left, the figures of the whole trace say which window it needs.
        if dropped > 0 && dropped < trace.sessions {
            let rest = Source::open(&copy)?.parse(usize::MAX, Some(trace.block_size))?;
            sizes = Sizes { dropped, ..Sizes::of(&rest, window, args.template) };
        }
        outcome(&sizes, &copy, sizes.refusal(args.allow_for_template))?.write(out)?;
    }
    let figures = if args.json { serde_json::to_string_pretty(&sizes)? } else { sizes.to_string() };
    text::print(&(figures + "\n"))?;
    let Some(refusal) = sizes.refusal(args.allow_for_template) else { return Ok(ExitCode::SUCCESS) };
    text::remark(&refusal);
    Ok(ExitCode::FAILURE)
}

/// The largest prompt plus output of a trace.
pub fn largest_context(path: &Utf8Path) -> anyhow::Result<u64> {
    Ok(sizes::max_context(&Source::open(path)?.parse(usize::MAX, None)?))
}

fn outcome(sizes: &Sizes, copy: &Utf8Path, refusal: Option<String>) -> anyhow::Result<Outcome> {
    let mut outcome = Outcome { details: serde_json::from_value(serde_json::to_value(sizes)?)?, ..Outcome::default() };
    outcome.details.insert("path".into(), copy.file_name().into());
    if sizes.dropped > 0 {
        let (dropped, all) = (sizes.dropped, sizes.dropped + sizes.sessions);
        outcome.reasons.push(format!("{dropped} of {all} sessions were left out, for not fitting the window"));
    }
    if let Some(refusal) = refusal {
        outcome.demote(Verdict::Invalid, refusal);
    }
    Ok(outcome)
}

/// A file whose own name ends in `#N` is taken whole.
fn split_count(argument: &str) -> anyhow::Result<(&Utf8Path, usize)> {
    match argument.rsplit_once('#') {
        Some((path, count)) if !Utf8Path::new(argument).exists() && Utf8Path::new(path).exists() => {
            let first = count.parse().ok().filter(|first| *first > 0);
            Ok((path.into(), first.with_context(|| format!("#{count} is not a number of records, as in {path}#100"))?))
        }
        _ => Ok((argument.into(), usize::MAX)),
    }
}

/// A length in tokens. Data frames write `117.0` for 117, and AIPerf takes that too.
#[derive(Clone, Copy, Default, Deserialize)]
#[serde(try_from = "f64")]
struct Tokens(u32);

impl TryFrom<f64> for Tokens {
    type Error = String;

    fn try_from(number: f64) -> Result<Self, String> {
        let tokens = number as u32;
        if f64::from(tokens) == number { Ok(Self(tokens)) } else { Err(format!("{number} is not a number of tokens")) }
    }
}
