//! The files that an AIPerf run leaves in its artifact folder.

mod line;
pub mod records;
pub mod server_metrics;
pub mod summary;

use std::fs::File;
use std::io::Read;

use anyhow::Context;
use camino::{Utf8Path, Utf8PathBuf};
use flate2::read::MultiGzDecoder;

use records::Records;
use summary::Summary;

pub const RECORDS: &str = "profile_export.jsonl";
pub const SUMMARY: &str = "profile_export_aiperf.json";

/// Whatever a run left. A run that died leaves less, which is for the judge to weigh, so it is no error here.
pub struct Export {
    pub folder: Utf8PathBuf,
    pub records: Records,
    /// Empty when the file is missing or cut.
    pub summary: Summary,
    /// Each file that is missing, cut or damaged.
    pub damage: Vec<String>,
}

impl Export {
    pub fn read(artifacts: &Utf8Path) -> anyhow::Result<Self> {
        let folder = run_folder(artifacts).unwrap_or_else(|| artifacts.to_owned());
        let mut damage = Vec::new();
        let records = match open(&folder.join(RECORDS))? {
            Some(file) => Records::read(file),
            None => Records { damage: Some("is missing".into()), ..Records::default() },
        };
        damage.extend(records.damage.iter().map(|fault| format!("{RECORDS} {fault}")));
        let summary = match open(&folder.join(SUMMARY))? {
            Some(file) => Summary::read(file).map_err(|error| format!("{SUMMARY} is cut off or damaged: {error}")),
            None => Err(format!("{SUMMARY} is missing, so the client did not finish")),
        };
        let summary = summary.map_err(|fault| damage.push(fault)).unwrap_or_default();
        Ok(Self { folder, records, summary, damage })
    }
}

/// The folder that holds the records: this one, or its first child that does, as AIPerf sometimes nests a run.
fn run_folder(artifacts: &Utf8Path) -> Option<Utf8PathBuf> {
    if holds_records(artifacts) {
        return Some(artifacts.to_owned());
    }
    artifacts.read_dir_utf8().ok()?.flatten().map(|child| child.into_path()).filter(|child| holds_records(child)).min()
}

pub fn holds_records(folder: &Utf8Path) -> bool {
    stored(&folder.join(RECORDS)).is_some()
}

fn stored(path: &Utf8Path) -> Option<Utf8PathBuf> {
    [path.to_owned(), format!("{path}.gz").into()].into_iter().find(|path| path.is_file())
}

/// Opens a file of the export, or `NAME.gz` in its place, as archives keep the large ones. `None` if it has neither.
pub fn open(path: &Utf8Path) -> anyhow::Result<Option<Box<dyn Read + Send>>> {
    let Some(path) = stored(path) else { return Ok(None) };
    let file = File::open(&path).with_context(|| format!("cannot read {path}"))?;
    Ok(Some(if path.extension() == Some("gz") { Box::new(MultiGzDecoder::new(file)) } else { Box::new(file) }))
}
