//! `pipe report`: a run, or InferenceX's result files, as a page or a table.

mod aggregate;
mod charts;
mod page;
mod pareto;
mod plot;
mod scale;
mod table;
mod timeline;
mod trends;

use std::io::{IsTerminal, Write};
use std::os::unix::fs::PermissionsExt;
use std::process::ExitCode;

use anyhow::{Context, bail, ensure};
use camino::{Utf8Path, Utf8PathBuf};
use rustc_hash::FxHashMap;

use crate::runs::point::Point;
use crate::runs::record::Run;

#[derive(clap::Args)]
pub struct Args {
    /// A run (a folder, a run id or a pipeline's name), or result files that InferenceX wrote [default: the latest run]
    #[arg(value_name = "RUN|FILE")]
    sources: Vec<Utf8PathBuf>,
    /// Where to write it [default: report.html in the run's folder for a run's page, otherwise stdout]
    #[arg(short, long, value_name = "FILE")]
    output: Option<Utf8PathBuf>,
    /// [default: by the output's extension, otherwise html]
    #[arg(long)]
    format: Option<Format>,
    /// The folder of stored runs
    #[arg(long, value_name = "DIR", default_value = "results")]
    results: Utf8PathBuf,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Format {
    Html,
    #[value(alias = "md")]
    Markdown,
    Csv,
}

/// What is reported on. Result files make a run that has no folder and no stages.
struct Report {
    run: Run,
    points: Vec<Point>,
}

impl Report {
    fn of_run(dir: &Utf8Path) -> anyhow::Result<Self> {
        let run = Run::read(dir)?;
        Ok(Self { points: run.points(), run })
    }

    fn is_stored(&self) -> bool {
        !self.run.dir.as_str().is_empty()
    }

    /// For each point, the figures that regressed there.
    fn regressed(&self) -> Vec<Vec<&str>> {
        let mut figures: FxHashMap<_, Vec<&str>> = FxHashMap::default();
        for regression in &self.run.regressions {
            figures.entry((&regression.stage, &regression.params)).or_default().push(&regression.figure);
        }
        self.points.iter().map(|point| figures.remove(&(&point.stage, &point.params)).unwrap_or_default()).collect()
    }
}

/// Writes `report.html` into a run's folder, and returns its path.
pub fn write_for_run(run_dir: &Utf8Path) -> anyhow::Result<Utf8PathBuf> {
    write_page(&Report::of_run(run_dir)?)
}

fn write_page(report: &Report) -> anyhow::Result<Utf8PathBuf> {
    let (path, html) = (report.run.dir.join("report.html"), page::render(report)?);
    let replace = || -> std::io::Result<()> {
        let mut file =
            tempfile::Builder::new().permissions(PermissionsExt::from_mode(0o666)).tempfile_in(&report.run.dir)?;
        file.write_all(html.as_bytes())?;
        file.persist(&path)?;
        Ok(())
    };
    replace().with_context(|| format!("cannot write {path}"))?;
    Ok(path)
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let output = args.output.as_deref().filter(|path| *path != "-");
    let format = match (args.format, output.map(|path| path.extension().unwrap_or_default().to_lowercase()).as_deref())
    {
        (Some(format), _) => format,
        (None, None | Some("html" | "htm")) => Format::Html,
        (None, Some("md" | "markdown")) => Format::Markdown,
        (None, Some("csv")) => Format::Csv,
        (None, Some(_)) => bail!("name the output .html, .md or .csv, or give --format"),
    };
    let is_result_file = |path: &Utf8Path| path.extension() == Some("json") || (path.exists() && !path.is_dir());
    let report = match &args.sources[..] {
        [] => Report::of_run(&crate::runs::find(&args.results, None)?)?,
        [run] if run.file_name() == Some("run.json") || !is_result_file(run) => {
            Report::of_run(&crate::runs::find(&args.results, Some(run.as_str()))?)?
        }
        files => match files.iter().find(|path| !is_result_file(path)) {
            Some(other) => {
                bail!("{other} is not a file. A report covers one run or several files; `pipe compare` takes two runs")
            }
            None => aggregate::read(files)?,
        },
    };

    let mut stdout = std::io::stdout();
    if format == Format::Html && args.output.is_none() {
        if report.is_stored() {
            writeln!(stdout, "{}", write_page(&report)?)?;
            return Ok(ExitCode::SUCCESS);
        }
        ensure!(!stdout.is_terminal(), "say where the page goes: -o report.html");
    }
    let text = match format {
        Format::Html => page::render(&report)?,
        Format::Markdown => table::markdown(&report),
        Format::Csv => table::csv(&report)?,
    };
    match output {
        Some(path) => std::fs::write(path, text).with_context(|| format!("cannot write {path}"))?,
        None => stdout.write_all(text.as_bytes())?,
    }
    Ok(ExitCode::SUCCESS)
}
