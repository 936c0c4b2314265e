//! The output lengths that Weka traces recorded, for `tokens.output_expected`.

use std::collections::HashMap;
use std::fs::File;

use anyhow::Context;
use camino::{Utf8Path, Utf8PathBuf};
use serde::Deserialize;

use super::children;
use crate::aiperf_export::records::Request;
use crate::aiperf_export::summary::Summary;
use crate::json_outline::Outline;

/// By trace, for each turn of its main agent.
#[derive(Default)]
pub struct RecordedLengths(HashMap<String, Vec<f64>>);

#[derive(Deserialize)]
struct Trace {
    id: Option<String>,
    #[serde(default)]
    requests: Vec<Entry>,
}

#[derive(Deserialize)]
struct Entry {
    #[serde(rename = "type")]
    kind: Option<String>,
    output_length: Option<f64>,
    out: Option<f64>,
}

impl RecordedLengths {
    /// Reads a file of traces, or every `.json` and `.jsonl` file of a folder.
    pub fn read(path: &Utf8Path) -> anyhow::Result<Self> {
        let mut lengths = Self::default();
        for file in if path.is_dir() { trace_files(path) } else { vec![path.to_owned()] } {
            lengths.add(&file).with_context(|| format!("cannot read {file}"))?;
        }
        Ok(lengths)
    }

    fn add(&mut self, file: &Utf8Path) -> anyhow::Result<()> {
        // The outline leaves out the hash ids, which are nearly all of a corpus.
        let json = Outline::buffered(File::open(file)?)?;
        for trace in serde_json::Deserializer::from_reader(json).into_iter() {
            let Trace { id, requests } = trace?;
            let turns = requests.iter().filter(|entry| matches!(entry.kind.as_deref(), Some("n" | "s")));
            let lengths = turns.map(|entry| entry.output_length.or(entry.out).unwrap_or(0.0)).collect();
            self.0.extend(id.map(|id| (id, lengths)));
        }
        Ok(())
    }

    /// As in InferenceX, a subagent's turn is looked up among its parent's.
    pub fn output_tokens(&self, request: &Request) -> Option<f64> {
        let (trace, turn) = request.turn.as_ref()?;
        self.0.get(&**trace)?.get(*turn as usize).copied()
    }
}

fn trace_files(folder: &Utf8Path) -> Vec<Utf8PathBuf> {
    children(folder).into_iter().filter(|path| matches!(path.extension(), Some("json" | "jsonl"))).collect()
}

/// The newest snapshot in the Hugging Face cache of the corpus that an AgentX run names, or of any if it names none.
pub fn cached_corpus(summary: &Summary) -> Option<Utf8PathBuf> {
    let metadata = &summary.0["metadata"];
    metadata.get("scenario")?;
    let variable = |name| std::env::var(name).ok().filter(|value| !value.is_empty()).map(Utf8PathBuf::from);
    let home = || variable("HF_HOME").or_else(|| Some(variable("HOME")?.join(".cache/huggingface")));
    let hub = variable("HF_HUB_CACHE").or_else(|| Some(home()?.join("hub")))?;
    let is_corpus = |name: &str| match metadata["dataset"]["hf_dataset_name"].as_str() {
        Some(corpus) => name == format!("datasets--{}", corpus.replace('/', "--")),
        None => name.starts_with("datasets--semianalysisai--cc-traces-weka"),
    };
    let corpora = children(&hub).into_iter().filter(|folder| folder.file_name().is_some_and(is_corpus));
    let snapshots = corpora.flat_map(|corpus| children(&corpus.join("snapshots")));
    let modified = |snapshot: &Utf8PathBuf| snapshot.metadata().and_then(|metadata| metadata.modified()).ok();
    snapshots.filter(|snapshot| !trace_files(snapshot).is_empty()).max_by_key(modified)
}
