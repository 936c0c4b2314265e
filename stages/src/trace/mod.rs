//! `pipe trace`: what a request trace will ask of a server, known before one starts.

mod model;
mod mooncake;
mod prefixes;
mod sizes;
mod weka;

use std::io::Write;
use std::process::ExitCode;

use anyhow::{Context, bail, ensure};
use camino::{Utf8Path, Utf8PathBuf};
use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};

use self::sizes::{ChatTemplate, Sizes};
use crate::outcome::{Outcome, Verdict};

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
        Some(model) if args.window.is_none() => model::window(model)?,
        _ => args.window,
    };
    let mut trace = read(path, first, args.block_size)?;
    let mut sizes = Sizes::of(&trace, window, args.template);
    let mut copy = None;
    if let Some(out) = &args.out {
        let keep = sizes::sessions_that_fit(&trace, window.filter(|_| args.drop_unfit), args.template);
        let name = write_copy(path, &trace, &keep, out)?;
        let dropped = keep.iter().filter(|keep| !**keep).count();
        if (1..keep.len()).contains(&dropped) {
            trace = read(&out.join(name), usize::MAX, Some(trace.block_size))?;
            sizes = Sizes { dropped, ..Sizes::of(&trace, window, args.template) };
        }
        copy = Some((out, name));
    }
    let refusal = sizes.refusal(args.allow_for_template);
    if let Some((out, name)) = copy {
        let mut outcome =
            Outcome { details: serde_json::from_value(serde_json::to_value(&sizes)?)?, ..Outcome::default() };
        outcome.details.insert("path".into(), name.into());
        if sizes.dropped > 0 {
            let (dropped, all) = (sizes.dropped, sizes.dropped + sizes.sessions);
            outcome.reasons.push(format!("{dropped} of {all} sessions were left out, for not fitting the window"));
        }
        if let Some(refusal) = &refusal {
            outcome.demote(Verdict::Invalid, refusal);
        }
        outcome.write(out)?;
    }
    let text = if args.json { serde_json::to_string_pretty(&sizes)? } else { sizes.to_string() };
    writeln!(std::io::stdout(), "{text}")?;
    Ok(refusal.map_or(ExitCode::SUCCESS, |refusal| {
        eprintln!("{refusal}");
        ExitCode::FAILURE
    }))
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

fn read(path: &Utf8Path, first: usize, block_size: Option<u64>) -> anyhow::Result<Trace> {
    #[derive(Deserialize)]
    struct FirstRecord {
        requests: Option<IgnoredAny>,
    }
    let trace = if path.is_dir() {
        weka::read_folder(path, first)?
    } else {
        let text = crate::text::read(path)?;
        match serde_json::Deserializer::from_str(&text).into_iter::<FirstRecord>().next() {
            Some(Ok(FirstRecord { requests: Some(_) })) => weka::read_file(&text, first),
            Some(Err(error)) if path.extension() == Some("json") => Err(error.into()),
            _ => mooncake::read(&text, first, block_size),
        }
        .with_context(|| format!("cannot read {path}"))?
    };
    ensure!(!trace.requests.is_empty(), "{path} holds no requests");
    Ok(trace)
}

/// AIPerf stops at a byte-order mark and knows nothing of `#N`, so it replays this copy. Returns the copy's name.
fn write_copy(path: &Utf8Path, trace: &Trace, keep: &[bool], out: &Utf8Path) -> anyhow::Result<&'static str> {
    let name = if trace.kind == Kind::Mooncake { "trace.jsonl" } else { "traces" };
    let copy = out.join(name);
    if copy.exists() {
        bail!("{copy} exists already; give --out a new folder");
    }
    std::fs::create_dir_all(out).with_context(|| format!("cannot create {out}"))?;
    match trace.kind {
        Kind::Mooncake => mooncake::copy(path, trace.requests.iter().map(|request| keep[request.session]), &copy),
        Kind::Weka => weka::copy(path, keep, &copy),
    }
    .with_context(|| format!("cannot write {copy}"))?;
    Ok(name)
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
