//! `pipe compare`: is the candidate better than the baseline?

mod comparison;
mod estimate;
mod pairs;
mod text;
mod verdict;

use std::process::ExitCode;

use anyhow::{Context, bail, ensure};
use camino::Utf8PathBuf;

use self::comparison::{Rules, compare};
use self::estimate::Finding;
use self::pairs::Side;
use crate::runs::point::{Point, axes};
use crate::runs::record::Run;
use crate::values::{distinct, plain};

#[derive(clap::Args)]
pub struct Args {
    /// The baseline and the candidate, or with --by the one run: a folder, a run id, a pipeline's name or `latest`.
    /// `NAME~1` is the run before
    #[arg(value_name = "RUN", num_args = 0..=2)]
    runs: Vec<String>,
    /// Compare two values of this swept param within one run
    #[arg(long, value_name = "PARAM")]
    by: Option<String>,
    /// The baseline's value of that param [default: the first]
    #[arg(long, value_name = "VALUE", requires = "by")]
    baseline: Option<String>,
    /// The candidate's value of that param [default: the other]
    #[arg(long, value_name = "VALUE", requires = "by")]
    candidate: Option<String>,
    /// Let only this figure decide; may be repeated
    #[arg(long = "figure", value_name = "NAME")]
    figures: Vec<String>,
    /// A change that is surely smaller than this counts as the same
    #[arg(long, value_name = "PERCENT", default_value_t = 2.0)]
    margin: f64,
    /// Show every figure, not only the first six
    #[arg(long)]
    all: bool,
    /// The folder of stored runs
    #[arg(long, value_name = "DIR", default_value = "results")]
    results: Utf8PathBuf,
    /// Print the comparison as JSON
    #[arg(long)]
    json: bool,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    ensure!((0.0..100.0).contains(&args.margin), "--margin is a percentage, from 0 to under 100");
    let names = match (&args.by, &args.runs[..]) {
        (None, [baseline, candidate]) => vec![Some(baseline.as_str()), Some(candidate.as_str())],
        (Some(_), [] | [_]) => vec![args.runs.first().map(String::as_str)],
        _ => bail!("give two runs (`pipe compare latest~1 latest`), or --by PARAM and at most one"),
    };
    let runs = names.into_iter().map(|name| Run::read(&crate::runs::find(&args.results, name)?));
    let runs = runs.collect::<anyhow::Result<Vec<_>>>()?;
    let points: Vec<_> = runs.iter().map(Run::points).collect();
    for (run, points) in runs.iter().zip(&points) {
        ensure!(!points.is_empty(), "{} has no measurement, and no stage with `figures` in its data.json", run.dir);
    }
    check_figures(&args.figures, &points[0])?;

    let [baseline, candidate] = match &args.by {
        Some(param) => split(&runs[0], &points[0], param, &args)?,
        None => [0, 1].map(|index| whole(&runs[index], &points[index])),
    };
    let comparison = compare(&baseline, &candidate, &Rules { figures: &args.figures, margin_percent: args.margin });
    let output =
        if args.json { serde_json::to_string_pretty(&comparison)? + "\n" } else { text::render(&comparison, args.all) };
    crate::text::print(&output)?;
    Ok(ExitCode::from(if comparison.verdict == Finding::Worse { 3 } else { 0 }))
}

fn whole<'a>(run: &'a Run, points: &'a [Point]) -> Side<'a> {
    Side { name: format!("{}/{}", run.pipeline, run.id), points: points.iter().collect(), fixed: &run.params }
}

fn split<'a>(run: &'a Run, points: &'a [Point], param: &str, args: &Args) -> anyhow::Result<[Side<'a>; 2]> {
    let value_at = |point: &Point| point.params.get(param).map(plain);
    let values = distinct(points.iter().filter_map(value_at));
    if values.len() < 2 {
        let swept = Some(axes(points).join(", ")).filter(|names| !names.is_empty()).unwrap_or("nothing".into());
        bail!("run {} did not measure two values of `{param}`; it swept {swept}", run.id);
    }
    let listed = values.join(", ");
    for value in [&args.baseline, &args.candidate].into_iter().flatten() {
        ensure!(values.contains(value), "`{param}` was never {value}; its values are {listed}");
    }
    let other_than = |taken: Option<&String>| values.iter().find(|value| Some(*value) != taken);
    let baseline = args.baseline.as_ref().or(other_than(args.candidate.as_ref()));
    let candidate = args.candidate.as_ref().or(other_than(baseline).filter(|_| values.len() == 2));
    let (baseline, candidate) = baseline
        .zip(candidate)
        .with_context(|| format!("`{param}` has the values {listed}; choose with --candidate and --baseline"))?;
    Ok([baseline, candidate].map(|value| Side {
        name: format!("{param}={value}"),
        points: points.iter().filter(|point| value_at(point).as_ref() == Some(value)).collect(),
        fixed: &run.params,
    }))
}

fn check_figures(chosen: &[String], points: &[Point]) -> anyhow::Result<()> {
    let samples = points.iter().flat_map(|point| &point.samples);
    let directed = samples.flat_map(|sample| sample.figures.keys().filter(|name| sample.better(name).is_some()));
    let directed = distinct(directed.map(String::as_str));
    match chosen.iter().find(|name| !directed.contains(&name.as_str())) {
        Some(name) => bail!("`{name}` cannot decide; the figures with a better direction are: {}", directed.join(", ")),
        None => Ok(()),
    }
}
