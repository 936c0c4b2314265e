//! The latest entry of each stage of a pipeline: what a miss is compared with, and where estimates come from.

use std::fs::File;
use std::io::Write;
use std::sync::OnceLock;

use camino::Utf8PathBuf;
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use crate::{AttemptId, Digest, Store, write_atomically};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Past {
    pub stage: String,
    /// The stage at one point of a sweep.
    pub instance: String,
    pub attempt: AttemptId,
    pub taken_ms: i64,
    pub took_ms: u64,
    pub gpus: u32,
}

/// As it stood when it was loaded. It is advice only, so errors in reading or writing it are ignored.
pub struct History {
    path: Utf8PathBuf,
    file: OnceLock<Option<File>>,
    by_instance: FxHashMap<String, Past>,
    by_stage: FxHashMap<String, Past>,
}

impl History {
    pub fn load(store: &Store, pipeline: &str) -> Self {
        let path = store.bucket.join("history").join(Digest::of(pipeline).short());
        let text = std::fs::read_to_string(&path).unwrap_or_default();
        let mut history =
            Self { path, file: OnceLock::new(), by_instance: FxHashMap::default(), by_stage: FxHashMap::default() };
        for past in text.lines().filter_map(|line| serde_json::from_str::<Past>(line).ok()) {
            history.by_stage.insert(past.stage.clone(), past.clone());
            history.by_instance.insert(past.instance.clone(), past);
        }
        if text.lines().count() > 2 * history.by_instance.len() + 1000 {
            let mut latest: Vec<_> = history.by_instance.values().collect();
            latest.sort_by_key(|past| past.taken_ms);
            let _ = write_atomically(&history.path, latest.into_iter().map(line).collect::<String>().as_bytes());
        }
        history
    }

    pub fn of_instance(&self, instance: &str) -> Option<&Past> {
        self.by_instance.get(instance)
    }

    /// For a new point, the stage's latest entry at any point.
    pub fn nearest(&self, stage: &str, instance: &str) -> Option<&Past> {
        self.of_instance(instance).or_else(|| self.by_stage.get(stage))
    }

    pub fn append(&self, past: &Past) {
        let file = self.file.get_or_init(|| File::options().append(true).create(true).open(&self.path).ok());
        let _ = file.as_ref().map(|mut file| file.write_all(line(past).as_bytes()));
    }
}

fn line(past: &Past) -> String {
    serde_json::to_string(past).expect("plain data") + "\n"
}
