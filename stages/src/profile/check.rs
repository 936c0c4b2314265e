//! `pipe profile check`: does every rank have a whole trace with work in it?

use std::collections::{BTreeMap, HashMap};
use std::process::ExitCode;

use anyhow::{Context, ensure};
use camino::{Utf8Path, Utf8PathBuf};
use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use super::Device;
use super::files::{self, TraceFile};
use super::summary::{self, Rank, Summary};
use super::tally::{self, Facts};
use crate::text;

const MOST_RANKS: usize = 1 << 16;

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
        text::print(&format!("{json:#}\n"))?;
    } else if let Some(summary) = &report.summary {
        text::print(&summary::render(summary, &report.ranks)?)?;
    }
    report.warnings.iter().for_each(|warning| text::remark(&format!("warning: {warning}")));
    report.reasons.iter().for_each(|reason| text::remark(&format!("incomplete: {reason}")));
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
        self.read_changed(folder, files);
        let shows_gpu = self.whole().any(Facts::shows_gpu);
        let device = self.device.unwrap_or(if shows_gpu { Device::Gpu } else { Device::Cpu });
        let Sorted { mut by_rank, mut reasons, graph_captures } = self.sort(files);
        let world_size = self.whole().filter_map(|facts| facts.header.world_size);
        let seen = by_rank.keys().flatten().map(|rank| rank.saturating_add(1));
        let count = self.ranks.or(world_size.chain(seen).max()).unwrap_or(1).clamp(1, MOST_RANKS);
        if count == 1
            && let Some(unranked) = by_rank.remove(&None)
        {
            by_rank.entry(Some(0)).or_default().extend(unranked);
        }
        let missing: Vec<_> = (0..count).filter(|rank| !by_rank.contains_key(&Some(*rank))).collect();
        let is_final = reasons.is_empty() && missing.is_empty();
        if !missing.is_empty() {
            reasons.extend(summary::of_ranks(&missing, "no whole trace"));
            reasons.extend(graph_captures);
        }

        let (mut good, mut idle) = (Vec::new(), Vec::new());
        for (rank, traces) in by_rank {
            let busy = traces.into_iter().filter(|(_, facts)| !facts.work(device).by_name.is_empty());
            let Some((TraceFile { name, .. }, facts)) = busy.max_by_key(|(file, _)| file.bytes) else {
                idle.extend(rank.filter(|rank| *rank < count));
                continue;
            };
            match rank {
                Some(rank) if rank < count => good.push((Rank::new(rank, name, facts, device), facts)),
                Some(rank) => reasons.push(format!("{name} is of rank {rank}, not below {count}")),
                None => reasons.push(format!("{name} does not say which rank wrote it")),
            }
        }
        let work = if device == Device::Gpu { "kernels" } else { "CPU operators" };
        reasons.extend(summary::of_ranks(&idle, &format!("an idle trace, with no {work}")));
        Report {
            status: if reasons.is_empty() { Status::Complete } else { Status::Failed },
            reasons,
            warnings: summary::warnings(&good, device),
            summary: Summary::new(&good, device),
            ranks: good.into_iter().map(|(rank, _)| rank).collect(),
            is_final,
        }
    }

    fn read_changed(&mut self, folder: &Utf8Path, files: &[TraceFile]) {
        self.read.retain(|file, _| files.contains(file));
        let new = files.par_iter().filter(|file| !self.read.contains_key(file));
        let new: Vec<_> = new.map(|file| (file.clone(), tally::read(&folder.join(&file.name)))).collect();
        self.read.extend(new);
    }

    fn whole(&self) -> impl Iterator<Item = &Facts> {
        self.read.values().flatten()
    }

    fn sort<'a>(&'a self, files: &'a [TraceFile]) -> Sorted<'a> {
        let mut sorted = Sorted::default();
        for file @ TraceFile { name, .. } in files {
            match &self.read[file] {
                Err(error) => sorted.reasons.push(format!("{name} cannot be read: {error:#}")),
                Ok(facts) if facts.captures_graphs && facts.host_steps.is_empty() => {
                    sorted.graph_captures.push(format!("{name} is a graph capture from start-up, not a rank's trace"));
                }
                Ok(facts) => match files::rank(name, facts.header.rank) {
                    Ok(rank) => sorted.by_rank.entry(rank).or_default().push((file, facts)),
                    Err(error) => sorted.reasons.push(format!("{name} {error}")),
                },
            }
        }
        sorted
    }
}

#[derive(Default)]
struct Sorted<'a> {
    /// Under `None`, those that name no rank.
    by_rank: BTreeMap<Option<usize>, Vec<(&'a TraceFile, &'a Facts)>>,
    reasons: Vec<String>,
    /// Reasons only when a rank lacks a trace.
    graph_captures: Vec<String>,
}
