//! Running AIPerf offline, on exactly the tokenizer and corpus that it is given.
//!
//! AIPerf takes both by name and with no revision. Rather than rewrite the command, which may be InferenceX's own,
//! the names are made to lead to the given folders.

use std::os::unix::fs::symlink;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anyhow::{Context, ensure};
use camino::{Utf8Component, Utf8Path, Utf8PathBuf};
use rustix::process::{Pid, Signal};

use super::command::{Blanks, Command};

/// AIPerf's own log, under the folder that `{out}` stands for.
pub const LOG: &str = "aiperf_artifacts/logs/aiperf.log";

#[derive(clap::Args)]
pub struct Inputs {
    /// The `aiperf` executable
    #[arg(long, default_value = "aiperf")]
    pub aiperf: Utf8PathBuf,
    /// Its command line with placeholders, as JSON
    #[arg(long, value_name = "JSON")]
    pub command: Command,
    /// The folder that the command's `--tokenizer` stands for
    #[arg(long, value_name = "FOLDER", value_parser = existing)]
    pub tokenizer: Utf8PathBuf,
    /// What `{traces}` stands for
    #[arg(long, value_name = "PATH", value_parser = existing)]
    pub traces: Option<Utf8PathBuf>,
    /// The snapshot of the command's corpus
    #[arg(long, value_name = "FOLDER", value_parser = existing)]
    pub corpus: Option<Utf8PathBuf>,
    /// Where to write
    #[arg(long, value_name = "FOLDER", default_value = ".", value_parser = existing)]
    pub out: Utf8PathBuf,
}

/// AIPerf runs in another folder, so it needs absolute paths.
pub fn existing(path: &str) -> std::io::Result<Utf8PathBuf> {
    std::fs::metadata(path).and_then(|_| camino::absolute_utf8(path))
}

/// AIPerf's working folder, removed on drop.
pub struct Scratch {
    pub path: Utf8PathBuf,
    _folder: tempfile::TempDir,
}

impl Scratch {
    /// It lies in `out`, where AIPerf can hard-link a prepared dataset of many gigabytes instead of copying it.
    pub fn new(inputs: &Inputs) -> anyhow::Result<Self> {
        let folder = tempfile::Builder::new().prefix("scratch").tempdir_in(&inputs.out)?;
        let scratch = Self { path: folder.path().to_owned().try_into()?, _folder: folder };
        let options = inputs.command.options();
        let name = options.value("--tokenizer").or(options.value("--model")).context("the command has no --model")?;
        ensure!(is_hub_name(name), "the tokenizer must be named like a hub repository, not `{name}`");
        let repository = Utf8PathBuf::from(format!("hub/models--{}", name.replace('/', "--")));
        let commit = "0".repeat(40);
        scratch.link(&repository.join("snapshots").join(&commit), &inputs.tokenizer)?;
        std::fs::create_dir(scratch.path.join(&repository).join("refs"))?;
        std::fs::write(scratch.path.join(&repository).join("refs/main"), commit)?;
        if let Some(name) = &inputs.command.corpus {
            ensure!(is_hub_name(name), "`{name}` is not the name of a data set");
            let snapshot = inputs.corpus.as_ref().with_context(|| format!("{name} was not given with --corpus"))?;
            // The `datasets` library prefers a folder of that relative name to the hub.
            scratch.link(name.as_ref(), snapshot)?;
        }
        Ok(scratch)
    }

    pub fn link(&self, name: &Utf8Path, target: &Utf8Path) -> anyhow::Result<()> {
        let link = self.path.join(name);
        std::fs::create_dir_all(link.parent().unwrap_or(&self.path))?;
        symlink(target, &link).with_context(|| format!("cannot link {link}"))
    }
}

fn is_hub_name(name: &str) -> bool {
    Utf8Path::new(name).components().all(|part| matches!(part, Utf8Component::Normal(_)))
}

/// A running AIPerf, killed on drop. Its services end with it.
pub struct Client {
    process: duct::Handle,
    cancelled: Arc<AtomicBool>,
}

impl Client {
    pub fn start(inputs: &Inputs, scratch: &Scratch, blanks: &Blanks, env: &[(&str, &str)]) -> anyhow::Result<Self> {
        let cancelled = Arc::new(AtomicBool::new(false));
        for signal in [signal_hook::consts::SIGTERM, signal_hook::consts::SIGINT, signal_hook::consts::SIGHUP] {
            signal_hook::flag::register(signal, cancelled.clone())?;
        }
        let argv = inputs.command.fill(blanks)?;
        eprintln!("{} {}", inputs.aiperf, shlex::try_join(argv.iter().map(String::as_str))?);
        let program = match inputs.aiperf.as_str() {
            path if path.contains('/') => std::path::absolute(path)?.into_os_string(),
            name => name.into(),
        };
        let mut expression = duct::cmd(program, argv).dir(&scratch.path).stdin_null().unchecked();
        // With duct, the first value given to a variable is the one that counts.
        for (name, value) in env.iter().copied().chain([
            ("HF_HUB_CACHE", scratch.path.join("hub").as_str()),
            ("HF_DATASETS_CACHE", scratch.path.join("datasets").as_str()),
            ("AIPERF_DATASET_MMAP_BASE_PATH", scratch.path.as_str()),
            ("HF_HUB_OFFLINE", "1"),
            ("HF_HUB_DISABLE_TELEMETRY", "1"),
            ("PYTHONDONTWRITEBYTECODE", "1"),
            ("PYTHONUNBUFFERED", "1"),
        ]) {
            expression = expression.env(name, value);
        }
        for (name, value) in &inputs.command.env {
            expression = expression.env(name, value.as_str().map_or_else(|| value.to_string(), str::to_owned));
        }
        let process = expression.start().with_context(|| format!("cannot start {}", inputs.aiperf))?;
        Ok(Self { process, cancelled })
    }

    /// How it ended, if it does so within `limit`.
    pub fn wait(&self, limit: Duration) -> anyhow::Result<Option<std::process::ExitStatus>> {
        let status = self.process.wait_timeout(limit)?.map(|output| output.status);
        ensure!(!self.cancelled.load(Ordering::Relaxed), "cancelled");
        Ok(status)
    }

    /// Asks it to export what it has and exit.
    pub fn interrupt(&self) {
        for pid in self.process.pids().into_iter().filter_map(|pid| Pid::from_raw(pid as i32)) {
            // It fails only when the process has ended already.
            let _ = rustix::process::kill_process(pid, Signal::INT);
        }
    }
}

impl Drop for Client {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}
