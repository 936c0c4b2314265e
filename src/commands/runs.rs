//! `pipe runs`.

use std::process::ExitCode;

use camino::Utf8PathBuf;

use crate::results::{RunRecord, RunStatus, is_running};
use crate::{domain, ui, units};

#[derive(clap::Args)]
pub struct Args {
    /// Only this pipeline's runs: its name or its file
    pipeline: Option<Utf8PathBuf>,
    /// How many of the newest to list
    #[arg(short = 'n', long, value_name = "N", default_value_t = 20)]
    limit: usize,
    /// The folder that holds each pipeline's runs
    #[arg(long, value_name = "DIR", default_value = "results")]
    results: Utf8PathBuf,
    /// One JSON object a line
    #[arg(long)]
    json: bool,
}

pub fn run(args: &Args) -> anyhow::Result<ExitCode> {
    let file_name = args.pipeline.as_ref().and_then(|file| file.file_name());
    let wanted = file_name.map(|name| name.trim_start_matches("builtin:").trim_end_matches(".toml"));
    let mut rows = vec![["run", "pipeline", "started", "took", "status", "stages"].map(String::from).to_vec()];
    let mut lines = String::new();
    for folder in domain::stored_runs(&args.results, wanted).take(args.limit) {
        let Ok(record) = RunRecord::read(&folder).map_err(|error| ui::say(&format!("warning: {error:#}"))) else {
            continue;
        };
        let status = match record.status {
            RunStatus::Running if !is_running(&folder) => "killed".into(),
            _ if !record.regressions.is_empty() => "regression".into(),
            status => format!("{status:?}").to_lowercase(),
        };
        let line = serde_json::json!({
            "id": record.id, "pipeline": record.pipeline, "started": record.started, "seconds": record.seconds, "status": status, "results": folder,
        });
        lines += &format!("{line}\n");
        let counts = ui::summary::counts(&record.stages.iter().collect::<Vec<_>>());
        rows.push(vec![
            record.id,
            ui::printable(&record.pipeline),
            units::local_time(record.started),
            units::duration(record.seconds),
            status,
            counts,
        ]);
    }
    if rows.len() == 1 && !args.json {
        ui::say(&format!("no runs under {}", args.results));
        return Ok(ExitCode::SUCCESS);
    }
    super::print(&if args.json { lines } else { ui::table(&rows, 3..4) })
}
