//! `pipe power`: samples the power of some GPUs until it is told to stop.
//!
//! It never costs a measurement: whatever goes wrong with the vendor's tool is recorded, and it exits 0.

pub mod energy;
pub mod samples;
mod tool;

use std::collections::HashSet;
use std::fs::File;
use std::io::{ErrorKind, Write};
use std::process::ExitCode;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use anyhow::Context;
use camino::{Utf8Path, Utf8PathBuf};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};

use tool::{TOOLS, Watch};

/// InferenceX's name for the file, so that its tools find it too.
pub const SAMPLES: &str = "gpu_metrics.csv";
const SAMPLING: &str = "sampling.json";
const FIRST_SAMPLE_WITHIN: Duration = Duration::from_secs(20);
const LAST_SAMPLE_WITHIN: Duration = Duration::from_secs(3);

#[derive(clap::Args)]
pub struct Args {
    /// The GPUs to sample: indices or UUIDs, as nvidia-smi or amd-smi names them
    #[arg(value_name = "GPU", value_delimiter = ',')]
    gpus: Vec<String>,
    /// Where to write gpu_metrics.csv and sampling.json
    #[arg(long, value_name = "FOLDER", default_value = ".")]
    out: Utf8PathBuf,
}

/// Why there is no power figure: InferenceX's code where it has one, and a sentence.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Fault {
    pub code: String,
    pub message: String,
}

impl Fault {
    pub const NO_GPUS: &str = "no_gpus_leased";

    pub fn new(code: &str, message: impl Into<String>) -> Self {
        Self { code: code.into(), message: message.into() }
    }
}

/// The sampler's account of itself, kept beside the samples.
#[derive(Serialize, Deserialize)]
pub struct Sampling {
    format: u32,
    gpus: Vec<String>,
    pub fault: Option<Fault>,
}

impl Sampling {
    /// `None` for samples that something else took.
    pub fn read(folder: &Utf8Path) -> Option<Self> {
        crate::text::read_json(&folder.join(SAMPLING)).ok()
    }
}

pub fn run(Args { mut gpus, out }: Args) -> anyhow::Result<ExitCode> {
    let stop = Arc::new(AtomicBool::new(false));
    for signal in [SIGTERM, SIGINT, SIGHUP] {
        signal_hook::flag::register(signal, stop.clone())?;
    }
    let mut seen = HashSet::new();
    gpus.retain(|gpu| !gpu.is_empty() && seen.insert(gpu.clone()));
    std::fs::create_dir_all(&out).with_context(|| format!("cannot make {out}"))?;
    let path = out.join(SAMPLES);
    let mut file = File::create_new(&path).with_context(|| format!("cannot start {path}"))?;
    writeln!(file, "timestamp,gpu,power_w")?;

    let fault = sample(&gpus, &mut file, &stop).err();
    let sampling = Sampling { format: 1, gpus, fault };
    std::fs::write(out.join(SAMPLING), serde_json::to_vec_pretty(&sampling)?)?;
    if let Some(fault) = sampling.fault {
        eprintln!("power: not sampling: {}", fault.message);
    }
    Ok(ExitCode::SUCCESS)
}

/// Uses the first tool that gives a reading, since a host may have one vendor's tool and the other's GPUs.
fn sample(gpus: &[String], file: &mut File, stop: &AtomicBool) -> Result<(), Fault> {
    if gpus.is_empty() {
        return Err(Fault::new(Fault::NO_GPUS, "the server was given no GPU"));
    }
    let mut failures = Vec::new();
    for tool in TOOLS {
        let mut readings = 0;
        let followed = match tool.watch(gpus) {
            Err(error) if error.kind() == ErrorKind::NotFound => continue,
            watch => watch.context("cannot start").and_then(|watch| follow(watch, gpus, file, stop, &mut readings)),
        };
        match followed {
            Ok(()) => return Ok(()),
            Err(error) => failures.push(format!("{} {error:#}", tool.program)),
        }
        if readings > 0 {
            break;
        }
    }
    Err(match failures.is_empty() {
        true => Fault::new("sampler_missing", "neither nvidia-smi nor amd-smi is on the PATH"),
        false => Fault::new("sampler_failed", failures.join("; ")),
    })
}

fn follow(
    mut watch: Watch,
    gpus: &[String],
    file: &mut File,
    stop: &AtomicBool,
    readings: &mut u64,
) -> anyhow::Result<()> {
    let started = Instant::now();
    let mut stopped = None;
    // Each GPU needs a reading after the stop, or the end of the measurement could lie past its last one.
    let mut read_since_stop = HashSet::new();
    while read_since_stop.len() < gpus.len() {
        if stop.load(Ordering::Relaxed) {
            let (since, _) = stopped.get_or_insert_with(|| (Instant::now(), Timestamp::now()));
            anyhow::ensure!(since.elapsed() < LAST_SAMPLE_WITHIN, "stopped giving readings");
        }
        let Some(reading) = watch.next(Duration::from_millis(100))? else {
            anyhow::ensure!(*readings > 0 || started.elapsed() < FIRST_SAMPLE_WITHIN, "gave no reading in time");
            continue;
        };
        let watts = reading.watts.map_or("N/A".into(), |watts| watts.to_string());
        // One write a row, so that no row is torn if this process is killed.
        let row = format!("{:.3},{},{watts}\n", reading.time, reading.gpu);
        file.write_all(row.as_bytes()).context("gave a reading that could not be saved")?;
        *readings += 1;
        if *readings == gpus.len() as u64 {
            eprintln!("power: sampling GPU {}", gpus.join(", "));
        }
        if stopped.is_some_and(|(_, time)| reading.time >= time) {
            read_since_stop.insert(reading.gpu);
        }
    }
    Ok(())
}
