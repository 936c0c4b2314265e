//! `pipe logs`.

use std::fs::File;
use std::io::Write;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, bail};
use camino::{Utf8Path, Utf8PathBuf};

use crate::graph::member_folder;
use crate::pipeline::problem::suggest;
use crate::results::{RunRecord, is_running, live_log};

#[derive(clap::Args)]
pub struct Args {
    /// A stage's name, or one instance such as measure@conc=8
    stage: String,
    /// A run's id or folder, or a pipeline's name [default: the latest run]
    #[arg(long)]
    run: Option<String>,
    /// Wait for the stage to start, and keep printing until it ends
    #[arg(short, long)]
    follow: bool,
    /// The folder that holds each pipeline's runs
    #[arg(long, value_name = "DIR", default_value = "results")]
    results: Utf8PathBuf,
}

const POLL: Duration = Duration::from_millis(200);

struct Log {
    id: String,
    path: Utf8PathBuf,
    is_live: bool,
}

impl Log {
    /// A receipt is written when its stage has ended.
    fn has_receipt(&self) -> bool {
        self.path.with_file_name("receipt.json").exists()
    }

    /// Goes on until its stage ends, for as long as `follows` holds.
    fn copy_to(&self, out: &mut impl Write, follows: impl Fn() -> bool) -> anyhow::Result<()> {
        // Its stage printed nothing.
        if !self.path.exists() && self.has_receipt() {
            return Ok(());
        }
        let mut file = File::open(&self.path)
            .with_context(|| format!("{} did not start, or its log has been evicted", self.id))?;
        loop {
            // Asked before the copy, so that the last lines are not missed.
            let may_grow = self.is_live && follows() && self.path.exists() && !self.has_receipt();
            std::io::copy(&mut file, out)?;
            out.flush()?;
            if !may_grow {
                return Ok(());
            }
            std::thread::sleep(POLL);
        }
    }
}

/// Every log of a run: in the results once its stage has ended, and in the cache before that or for a hit.
fn logs(run: &Utf8Path) -> anyhow::Result<Vec<Log>> {
    let (store, mut logs) = (crate::places::store()?, Vec::new());
    for stage in RunRecord::read(run)?.stages {
        let in_cache = || {
            let attempt = store.attempt(stage.attempt?);
            Some(if stage.trial.is_some() { attempt.join(member_folder(stage.kind, &stage.name)) } else { attempt })
        };
        let folder = stage.record.as_ref().map(|record| run.join(record)).or_else(in_cache);
        logs.extend(folder.map(|folder| Log { id: stage.id, path: folder.join("log"), is_live: false }));
    }
    let ended: rustc_hash::FxHashSet<_> = logs.iter().map(|log| log.id.clone()).collect();
    let mut live: Vec<_> =
        live_log(run).into_iter().filter(|(id, path)| !ended.contains(id) && path.exists()).collect();
    live.dedup_by(|later, earlier| later.0 == earlier.0);
    logs.extend(live.into_iter().map(|(id, path)| Log { id, path, is_live: true }));
    Ok(logs)
}

pub fn run(args: &Args) -> anyhow::Result<ExitCode> {
    let run = crate::domain::find_run(&args.results, args.run.as_deref())?;
    let is_wanted = |log: &Log| log.id == args.stage || log.id.split('@').next() == Some(&args.stage);
    let mut found = logs(&run)?;
    while args.follow && !found.iter().any(is_wanted) && is_running(&run) {
        std::thread::sleep(POLL);
        found = logs(&run)?;
    }
    if !found.iter().any(is_wanted) {
        bail!("{run} has no log of `{}`; {}", args.stage, suggest(&args.stage, found.iter().map(|log| &*log.id)));
    }
    found.retain(is_wanted);
    let mut stdout = std::io::stdout().lock();
    for log in &found {
        if found.len() > 1 {
            writeln!(stdout, "==> {} <==", log.id)?;
        }
        log.copy_to(&mut stdout, || args.follow && is_running(&run))?;
    }
    Ok(ExitCode::SUCCESS)
}
