//! `pipe prepare-dataset`: fills AIPerf's dataset cache while no server is waiting.
//!
//! AIPerf has no command for this. So the real command runs against a port that is held here, up to its first request.

use std::io::{Read, Write};
use std::net::TcpListener;
use std::process::ExitCode;
use std::sync::mpsc;
use std::time::Duration;

use anyhow::bail;
use camino::{Utf8Path, Utf8PathBuf};

use super::client::{Client, Inputs, LOG, Scratch};
use super::command::Blanks;
use crate::outcome::Outcome;

pub type Args = Inputs;

pub fn run(inputs: Args) -> anyhow::Result<ExitCode> {
    let listener = TcpListener::bind("127.0.0.1:0")?;
    let url = format!("http://{}", listener.local_addr()?);
    let (requested, first_request) = mpsc::channel();
    std::thread::spawn(move || {
        for mut connection in listener.incoming().flatten() {
            let mut head = [0; 4096];
            if connection.read(&mut head).is_ok() && head.starts_with(b"POST ") {
                // Left unanswered, so that AIPerf has no failure to report before it is ended.
                let _ = requested.send(connection);
            } else {
                let _ =
                    connection.write_all(b"HTTP/1.1 404 Not Found\r\ncontent-length: 0\r\nconnection: close\r\n\r\n");
            }
        }
    });

    let scratch = Scratch::new(&inputs)?;
    let blanks = Blanks {
        url: &url,
        metrics_urls: &[format!("{url}/metrics")],
        conc: 1,
        out: scratch.path.as_str(),
        traces: inputs.traces.as_deref().map(Utf8Path::as_str),
    };
    let cache = scratch.path.join("prepared");
    let client = Client::start(&inputs, &scratch, &blanks, &[("AIPERF_DATASET_MMAP_CACHE_DIR", cache.as_str())])?;
    crate::progress::report("tokenizing", None);
    while first_request.try_recv().is_err() {
        if let Some(status) = client.wait(Duration::from_millis(50))? {
            bail!("AIPerf ended before its first request ({status}); its reason is above");
        }
    }
    drop(client);

    let log = std::fs::read_to_string(scratch.path.join(LOG)).unwrap_or_default();
    Outcome { reasons: dropped_traces(&log).into_iter().collect(), ..Outcome::default() }.write(&inputs.out)?;
    let entries = entries(&cache)?;
    if entries.is_empty() {
        eprintln!("AIPerf does not cache this kind of dataset, so each replay will build its own");
    }
    for entry in entries {
        std::fs::rename(cache.join(&entry), inputs.out.join(&entry))?;
    }
    Ok(ExitCode::SUCCESS)
}

/// AIPerf leaves out the traces that are too long, and says so only in its log, and only while it builds the dataset.
fn dropped_traces(log: &str) -> Option<String> {
    let summary = regex::Regex::new(r"scanned ([\d,]+), rejected_by_maxctx ([1-9][\d,]*) \(--max-context-length=(\d+)");
    let (_, [scanned, dropped, window]) = summary.ok()?.captures(log)?.extract();
    Some(format!("{dropped} of {scanned} traces were left out, for needing more than {window} tokens of context"))
}

/// The names of the whole entries of a dataset cache. AIPerf writes the manifest last.
pub fn entries(cache: &Utf8Path) -> anyhow::Result<Vec<Utf8PathBuf>> {
    let mut names = Vec::new();
    for entry in cache.read_dir_utf8().into_iter().flatten() {
        let entry = entry?;
        if entry.path().join("manifest.json").is_file() {
            names.push(entry.file_name().into());
        }
    }
    Ok(names)
}
