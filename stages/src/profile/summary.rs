//! Where the time of a capture went, and what may make it misleading.

use std::collections::BTreeMap;
use std::fmt::{self, Write};
use std::sync::LazyLock;

use camino::{Utf8Path, Utf8PathBuf};
use regex::Regex;
use serde::{Deserialize, Serialize};

use super::Device;
use super::tally::{Facts, Step};
use crate::stats::{mean, percentile};

/// NCCL and RCCL, the engines' own all-reduce kernels, DeepEP and MoRI, and torch's collectives on a CPU.
static COMMUNICATION: LazyLock<Regex> = LazyLock::new(|| {
    let collectives = "all_?reduce|all_?gather|reduce_?scatter|all_?to_?all|all2all";
    Regex::new(&format!("(?i)[nr]ccl|cross_device_reduce|quickreduce|deep_ep|mori::|^c10d::|{collectives}")).unwrap()
});
const TOP: usize = 10;
/// Templated kernel names run to thousands of characters.
const LONGEST_NAME: usize = 200;
/// TraceLens needs this many to find a steady state.
const FEWEST_STEPS: usize = 3;

#[derive(Debug, Serialize, Deserialize)]
pub struct Rank {
    pub rank: usize,
    /// The rank's largest trace, which all its figures are from.
    pub file: Utf8PathBuf,
    pub start_ns: Option<u64>,
    pub span_ms: f64,
    pub busy_share: f64,
    pub compute_ms: f64,
    pub communication_ms: f64,
    pub steps: usize,
    pub kernels_correlate: bool,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Summary {
    pub device: Device,
    pub busy_share: f64,
    pub communication_share: f64,
    /// The one with the most compute. The others wait for it in their collectives, so step times cannot tell.
    pub slowest_rank: usize,
    /// Which side timed the steps: the CPU only queues a GPU's work.
    pub step_clock: Device,
    pub steps: Vec<Steps>,
    /// Kernels or CPU operators, added up over the ranks.
    pub top: Vec<Top>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Steps {
    /// `prefill` (with or without decodes in the batch) or `decode`.
    pub kind: String,
    pub count: usize,
    pub p50_ms: f64,
    pub mean_ms: f64,
    pub max_ms: f64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Top {
    pub name: String,
    pub calls: u64,
    pub ms: f64,
    pub share: f64,
}

fn share(part: f64, whole: f64) -> f64 {
    if whole > 0.0 { (part / whole).clamp(0.0, 1.0) } else { 0.0 }
}

impl Rank {
    pub fn new(rank: usize, file: &Utf8Path, facts: &Facts, device: Device) -> Self {
        let work = facts.work(device);
        let ms = |communicates: bool| {
            let totals = work.by_name.iter().filter(|total| COMMUNICATION.is_match(&total.name) == communicates);
            totals.fold(0.0, |sum, total| sum + total.time) / 1e3
        };
        Self {
            rank,
            file: file.into(),
            start_ns: facts.start_ns,
            span_ms: work.span / 1e3,
            busy_share: share(work.busy, work.span),
            compute_ms: ms(false),
            communication_ms: ms(true),
            steps: facts.host_steps.len(),
            kernels_correlate: facts.kernels_correlate,
        }
    }
}

impl Steps {
    fn of<'a>(kind: &str, steps: impl Iterator<Item = &'a Step>) -> Option<Self> {
        let mut ms: Vec<_> = steps.map(|step| (step.end - step.start) / 1e3).collect();
        ms.sort_by(f64::total_cmp);
        let max_ms = *ms.last()?;
        Some(Self { kind: kind.into(), count: ms.len(), p50_ms: percentile(&ms, 50.0), mean_ms: mean(&ms), max_ms })
    }
}

impl Summary {
    pub fn new(ranks: &[(Rank, &Facts)], device: Device) -> Option<Self> {
        // Reversed, so that the first of equal ranks is named.
        let (slowest, facts) = ranks.iter().rev().max_by(|(a, _), (b, _)| a.compute_ms.total_cmp(&b.compute_ms))?;
        let sum = |figure: fn(&Rank) -> f64| ranks.iter().map(|(rank, _)| figure(rank)).sum::<f64>();
        let total_ms = sum(|rank| rank.compute_ms + rank.communication_ms);
        let (step_clock, steps) =
            if facts.gpu_steps.is_empty() { (Device::Cpu, &facts.host_steps) } else { (Device::Gpu, &facts.gpu_steps) };
        let prefill = Steps::of("prefill", steps.iter().filter(|step| !step.is_decode));
        let decode = Steps::of("decode", steps.iter().filter(|step| step.is_decode));
        Some(Self {
            device,
            busy_share: sum(|rank| rank.busy_share) / ranks.len() as f64,
            communication_share: share(sum(|rank| rank.communication_ms), total_ms),
            slowest_rank: slowest.rank,
            step_clock,
            steps: prefill.into_iter().chain(decode).collect(),
            top: top(ranks, device, total_ms),
        })
    }
}

fn top(ranks: &[(Rank, &Facts)], device: Device, total_ms: f64) -> Vec<Top> {
    let mut by_name = BTreeMap::<&str, (u64, f64)>::new();
    for total in ranks.iter().flat_map(|(_, facts)| &facts.work(device).by_name) {
        let (calls, ms) = by_name.entry(&total.name).or_default();
        *calls += total.calls;
        *ms += total.time / 1e3;
    }
    let entry = |(name, (calls, ms))| Top { name: shorten(name, LONGEST_NAME), calls, ms, share: share(ms, total_ms) };
    let mut top: Vec<_> = by_name.into_iter().map(entry).collect();
    top.sort_by(|a, b| b.ms.total_cmp(&a.ms));
    top.truncate(TOP);
    top
}

pub fn warnings(ranks: &[(Rank, &Facts)], device: Device) -> Vec<String> {
    type Finding = (&'static str, fn(&Facts) -> bool);
    let anywhere: [Finding; 2] = [
        ("no recognised step annotations", |facts| facts.host_steps.is_empty()),
        ("fewer than 3 steps, too few for TraceLens to find a steady state", |facts| {
            (1..FEWEST_STEPS).contains(&facts.host_steps.len())
        }),
    ];
    let on_gpu: [Finding; 4] = [
        ("a GPU that is idle for 80% of the time or more", |facts| facts.kernels.busy <= 0.2 * facts.kernels.span),
        ("kernels for fewer than half of the graph launches, so GPU time is under-recorded", |facts| {
            facts.graph_launches_with_kernels * 2 < facts.graph_launches
        }),
        ("no kernel that correlates to an operator, which TraceLens needs", |facts| !facts.kernels_correlate),
        ("no step that launches a kernel", |facts| !facts.host_steps.is_empty() && !facts.steps_launch_kernels),
    ];
    let findings = anywhere.into_iter().chain(on_gpu.into_iter().filter(|_| device == Device::Gpu));
    let warning = |(text, applies): Finding| {
        let affected: Vec<_> = ranks.iter().filter(|(_, facts)| applies(facts)).map(|(rank, _)| rank.rank).collect();
        of_ranks(&affected, text)
    };
    findings.filter_map(warning).collect()
}

/// "ranks 1, 3 have WHAT", if there are any.
pub fn of_ranks(ranks: &[usize], what: &str) -> Option<String> {
    let list = ranks.iter().map(usize::to_string).collect::<Vec<_>>().join(", ");
    match ranks {
        [] => None,
        [_] => Some(format!("rank {list} has {what}")),
        _ => Some(format!("ranks {} have {what}", shorten(&list, LONGEST_NAME))),
    }
}

/// Also without control characters, which a terminal would act on.
fn shorten(text: &str, longest: usize) -> String {
    let kept = text.chars().take(longest).map(|letter| if letter.is_control() { ' ' } else { letter });
    kept.chain(text.chars().nth(longest).map(|_| '…')).collect()
}

pub fn render(summary: &Summary, ranks: &[Rank]) -> Result<String, fmt::Error> {
    let mut out = String::new();
    let Summary { device, slowest_rank, step_clock, .. } = *summary;
    let (busy, communication) = (summary.busy_share * 100.0, summary.communication_share * 100.0);
    let name = |device| if device == Device::Gpu { "GPU" } else { "CPU" };
    writeln!(out, "{} busy {busy:.1}%, communication {communication:.1}%, slowest rank {slowest_rank}", name(device))?;
    let clock = name(step_clock);
    for Steps { kind, count, p50_ms, max_ms, .. } in &summary.steps {
        writeln!(out, "{kind} steps: {count}, median {p50_ms:.2} ms, longest {max_ms:.2} ms on the {clock}")?;
    }
    writeln!(out, "\nrank    busy  compute ms     comm ms  file")?;
    for Rank { rank, busy_share, compute_ms, communication_ms, file, .. } in ranks {
        writeln!(out, "{rank:>4}  {:>5.1}%  {compute_ms:>10.2}  {communication_ms:>10.2}  {file}", busy_share * 100.0)?;
    }
    writeln!(out, "\n share          ms     calls  {}", if device == Device::Gpu { "kernel" } else { "operator" })?;
    for Top { name, calls, ms, share } in &summary.top {
        writeln!(out, "{:>5.1}%  {ms:>10.2}  {calls:>8}  {}", share * 100.0, shorten(name, 88))?;
    }
    Ok(out)
}
