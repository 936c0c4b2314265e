//! `pipe profile tracelens`: AMD's TraceLens reports for each capture of a series.

use std::process::ExitCode;

use anyhow::{Context, bail, ensure};
use camino::{Utf8Path, Utf8PathBuf};
use serde_json::json;

use super::Device;
use super::capture::Manifest;
use super::check::{Report, Status};
use crate::outcome::{Outcome, Verdict};

#[derive(clap::Args)]
pub struct Args {
    /// The output of `pipe profile capture`
    captures: Utf8PathBuf,
    /// A Python that can import TraceLens
    #[arg(long)]
    python: Utf8PathBuf,
    /// TraceLens's description of the GPU, which adds roofline bounds
    #[arg(long)]
    gpu_arch: Option<Utf8PathBuf>,
    #[arg(long)]
    out: Utf8PathBuf,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let captures = args.captures.canonicalize_utf8().with_context(|| format!("cannot read {}", args.captures))?;
    let mut outcome = Outcome::default();
    let mut reports = Vec::new();
    for manifest in super::files::all(&captures).iter().filter(|file| file.name.ends_with("capture.json")) {
        let name = manifest.name.parent().unwrap_or("".into());
        let Manifest { report, .. } = crate::text::read_json(&captures.join(&manifest.name))?;
        match analyse(&args, &captures.join(name), &report, &args.out.join(name)) {
            Ok(()) => reports.push(name.to_owned()),
            Err(error) if report.status == Status::Failed => outcome.warnings.push(format!("{name}: {error:#}")),
            Err(error) => outcome.demote(Verdict::Invalid, format!("{name}: {error:#}")),
        }
    }
    if reports.is_empty() && outcome.reasons.is_empty() {
        outcome.demote(Verdict::Invalid, "there is no complete capture");
    }
    outcome.details.extend([("format".into(), json!(1)), ("reports".into(), json!(reports))]);
    outcome.conclude(&args.out)
}

fn analyse(args: &Args, capture: &Utf8Path, report: &Report, out: &Utf8Path) -> anyhow::Result<()> {
    let (Status::Complete, Some(summary), [first, others @ ..]) = (report.status, &report.summary, &report.ranks[..])
    else {
        bail!("the capture is not complete");
    };
    ensure!(summary.device == Device::Gpu, "TraceLens reads only GPU traces");
    ensure!(first.kernels_correlate, "no kernel correlates to an operator, which TraceLens needs");
    let (trace, csvs) = (capture.join(&first.file), out.join("rank0"));
    let mut options =
        vec!["--profile_json_path", trace.as_str(), "--output_csvs_dir", csvs.as_str(), "--enable_kernel_summary"];
    options.extend(args.gpu_arch.iter().flat_map(|path| ["--gpu_arch_json_path", path.as_str()]));
    generate(args, "perf_report_pytorch", &options)?;
    if others.is_empty() || summary.communication_share == 0.0 {
        return Ok(());
    }

    // TraceLens finds the ranks by one pattern, but the engines put a time into each name.
    let links = tempfile::tempdir()?;
    let links = Utf8Path::from_path(links.path()).context("the temporary folder's name is not UTF-8")?;
    let extension = if first.file.extension() == Some("gz") { "json.gz" } else { "json" };
    for rank in &report.ranks {
        std::os::unix::fs::symlink(capture.join(&rank.file), links.join(format!("rank-{}.{extension}", rank.rank)))?;
    }
    let (pattern, csvs) = (links.join(format!("rank-*.{extension}")), out.join("collectives"));
    let world_size = report.ranks.len().to_string();
    let options =
        ["--trace_pattern", pattern.as_str(), "--world_size", &world_size, "--output_csvs_dir", csvs.as_str()];
    generate(args, "multi_rank_collective_report_pytorch", &options)
}

fn generate(args: &Args, report: &str, options: &[&str]) -> anyhow::Result<()> {
    let module = format!("TraceLens.Reporting.generate_{report}");
    let command = duct::cmd(args.python.as_str(), [&["-B", "-m", &module], options].concat());
    let status = command.stdin_null().unchecked().run().with_context(|| format!("cannot run {}", args.python))?.status;
    ensure!(status.success(), "{module} failed ({status})");
    Ok(())
}
