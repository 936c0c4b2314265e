//! `pipe profile check`: does every rank have a whole trace with work in it?

use std::collections::{BTreeMap, HashMap};
use std::io::Write;
use std::process::ExitCode;

use anyhow::{Context, ensure};
use camino::{Utf8Path, Utf8PathBuf};
use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use super::Device;
use super::files::{self, TraceFile};
use super::summary::{self, Rank, Summary};
use super::tally::{self, Facts};

pub const MOST_RANKS: usize = 1 << 16;

#[derive(clap::Args)]
pub struct Args {
    /// The folder of one capture
    dir: Utf8PathBuf,
    /// How many ranks the server has (TP x PP) [default: the world size in the traces]
    #[arg(long, value_name = "N", value_parser = rank_count)]
    ranks: Option<usize>,
    /// Whether work means kernels or CPU operators [default: gpu if a trace shows one]
    #[arg(long)]
    device: Option<Device>,
    /// Print the result as JSON
    #[arg(long)]
    json: bool,
}

pub fn rank_count(text: &str) -> Result<usize, String> {
    text.parse().ok().filter(|count| (1..=MOST_RANKS).contains(count)).ok_or(format!("must be from 1 to {MOST_RANKS}"))
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Status {
    Complete,
    #[default]
    Failed,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Report {
    pub status: Status,
    /// Why it is not complete.
    pub reasons: Vec<String>,
    pub warnings: Vec<String>,
    /// Of the ranks that have a good trace.
    pub summary: Option<Summary>,
    pub ranks: Vec<Rank>,
    /// Every rank has written all that it will, so waiting changes nothing.
    #[serde(skip)]
    pub is_final: bool,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let dir = &args.dir;
    dir.read_dir_utf8().with_context(|| format!("cannot read the folder {dir}"))?;
    // Else one capture's trace could stand in for a rank that another lacks.
    let manifests = files::all(dir).into_iter().filter(|file| file.name.ends_with("capture.json"));
    let captures = manifests.filter(|file| file.name != "capture.json").count();
    ensure!(captures < 2, "{dir} holds {captures} captures; check the folder of one");

    let report = Checker::new(args.ranks, args.device).check(dir, &files::traces(dir));
    if args.json {
        let mut json = serde_json::to_value(&report)?;
        json["format"] = 1.into();
        writeln!(std::io::stdout(), "{json:#}")?;
    } else if let Some(summary) = &report.summary {
        summary::print(&mut std::io::stdout(), summary, &report.ranks)?;
    }
    report.warnings.iter().for_each(|warning| eprintln!("warning: {warning}"));
    report.reasons.iter().for_each(|reason| eprintln!("incomplete: {reason}"));
    Ok(if report.status == Status::Complete { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

/// Remembers what it has read, so that watching a capture flush reads each finished file once.
pub struct Checker {
    ranks: Option<usize>,
    device: Option<Device>,
    read: HashMap<TraceFile, anyhow::Result<Facts>>,
}

impl Checker {
    pub fn new(ranks: Option<usize>, device: Option<Device>) -> Self {
        Self { ranks, device, read: HashMap::new() }
    }

    pub fn check(&mut self, folder: &Utf8Path, files: &[TraceFile]) -> Report {
        if files.is_empty() {
            return Report { reasons: vec!["there is no rank's *.trace.json[.gz] file".into()], ..Report::default() };
        }
        self.read.retain(|file, _| files.contains(file));
        let new = files.par_iter().filter(|file| !self.read.contains_key(file));
        let new: Vec<_> = new.map(|file| (file.clone(), tally::read(&folder.join(&file.name)))).collect();
        self.read.extend(new);

        let whole = || self.read.values().flatten();
        let shows_gpu =
            |facts: &Facts| facts.header.lists_gpus || facts.calls_gpu_runtime || !facts.kernels.by_name.is_empty();
        let device = self.device.unwrap_or(if whole().any(shows_gpu) { Device::Gpu } else { Device::Cpu });
        let (mut reasons, mut fragments) = (Vec::new(), Vec::new());
        let mut by_rank = BTreeMap::<_, Vec<_>>::new();
        for file in files {
            match &self.read[file] {
                Err(error) => reasons.push(format!("{} cannot be read: {error:#}", file.name)),
                Ok(facts) if facts.captures_graphs && facts.host_steps.is_empty() => {
                    fragments.push(format!("{} is a graph capture from start-up, not a rank's trace", file.name));
                }
                Ok(facts) => match files::rank(&file.name, facts.header.rank) {
                    Ok(rank) => by_rank.entry(rank).or_default().push((file, facts)),
                    Err(error) => reasons.push(format!("{} {error}", file.name)),
                },
            }
        }
        let world_size = whole().filter_map(|facts| facts.header.world_size);
        let seen = by_rank.keys().flatten().map(|rank| rank.saturating_add(1));
        let count = self.ranks.or(world_size.chain(seen).max()).unwrap_or(1).clamp(1, MOST_RANKS);
        if count == 1
            && let Some(unranked) = by_rank.remove(&None)
        {
            by_rank.entry(Some(0)).or_default().extend(unranked);
        }
        let missing: Vec<_> = (0..count).filter(|rank| !by_rank.contains_key(&Some(*rank))).collect();
        let is_final = reasons.is_empty() && missing.is_empty();
        reasons.extend(summary::of_ranks(&missing, "no whole trace"));
        reasons.extend(fragments.into_iter().filter(|_| !missing.is_empty()));

        let (mut good, mut idle) = (Vec::new(), Vec::new());
        for (rank, traces) in by_rank {
            let busy = traces.into_iter().filter(|(_, facts)| !summary::work(facts, device).by_name.is_empty());
            match (rank, busy.max_by_key(|(file, _)| file.bytes)) {
                (Some(rank), Some((file, facts))) if rank < count => good.push((rank, &*file.name, facts)),
                (Some(rank), None) if rank < count => idle.push(rank),
                (Some(rank), Some((file, _))) => {
                    reasons.push(format!("{} is of rank {rank}, not below {count}", file.name))
                }
                (None, Some((file, _))) => reasons.push(format!("{} does not say which rank wrote it", file.name)),
                (_, None) => {}
            }
        }
        let work = if device == Device::Gpu { "kernels" } else { "CPU operators" };
        reasons.extend(summary::of_ranks(&idle, &format!("an idle trace, with no {work}")));
        let ranks: Vec<_> = good.iter().map(|&(rank, file, facts)| Rank::new(rank, file, facts, device)).collect();
        let facts: Vec<_> = good.iter().map(|&(rank, _, facts)| (rank, facts)).collect();
        Report {
            status: if reasons.is_empty() { Status::Complete } else { Status::Failed },
            reasons,
            warnings: summary::warnings(&facts, device),
            summary: Summary::new(&facts, &ranks, device),
            ranks,
            is_final,
        }
    }
}
