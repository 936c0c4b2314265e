//! `run.json`. `docs/formats.md` describes each field.

use std::sync::Arc;

use camino::Utf8PathBuf;
use jiff::Timestamp;
use pipe_cache::{AttemptId, Digest};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value as Json};

use crate::host::Description;
use crate::pipeline::stage::{Kind, Stage};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Status {
    #[default]
    Ran,
    /// In a plan.
    Run,
    /// In a plan: it depends on an output still to come.
    Maybe,
    Cached,
    /// A service or warmup whose trial hit.
    Unneeded,
    Failed,
    Blocked,
    Cancelled,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum RunStatus {
    Running,
    Ok,
    Failed,
    Cancelled,
}

impl std::fmt::Display for Status {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.pad(&format!("{self:?}").to_lowercase())
    }
}

/// `S` is a stage's record: borrowed for writing, owned for reading.
#[derive(Serialize, Deserialize)]
pub struct RunRecord<S> {
    pub format: u32,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub id: String,
    pub pipeline: String,
    pub file: Utf8PathBuf,
    pub status: RunStatus,
    /// Absent in a plan.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub results: Option<Utf8PathBuf>,
    pub started: Timestamp,
    pub seconds: f64,
    pub scheduled: bool,
    pub saved_seconds: f64,
    /// Those that are the same at every point.
    pub params: Map<String, Json>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub host: Option<Description>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub regressions: Vec<Json>,
    /// In a plan for Slurm: the batch script of each job, by its stage's id.
    #[serde(default, skip_serializing_if = "Map::is_empty")]
    pub scripts: Map<String, Json>,
    pub stages: Vec<S>,
}

impl<S> RunRecord<S> {
    pub const FORMAT: u32 = 1;
}

impl RunRecord<StageRecord> {
    pub fn read(run: &camino::Utf8Path) -> anyhow::Result<Self> {
        use anyhow::Context;
        let path = run.join("run.json");
        let record: Self =
            serde_json::from_slice(&std::fs::read(&path)?).with_context(|| format!("cannot read {path}"))?;
        anyhow::ensure!(record.format <= Self::FORMAT, "{path} has format {}, which needs a newer pipe", record.format);
        Ok(record)
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub struct EarlierTry {
    /// The member that failed.
    pub stage: String,
    pub error: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub record: Option<String>,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct StageRecord {
    pub name: String,
    pub id: String,
    pub kind: Kind,
    pub params: Map<String, Json>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub sample: Option<u32>,
    pub status: Status,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub key: Option<Digest>,
    /// In the cache.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub out: Option<Utf8PathBuf>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
    /// The member of its trial whose failure is its own.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub failed_with: Option<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub earlier_tries: Vec<EarlierTry>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub started: Option<Timestamp>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub seconds: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ready_seconds: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub idle_seconds: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub saved_seconds: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub estimated_seconds: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub taken: Option<Timestamp>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub attempt: Option<AttemptId>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub trial: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub measurement: Option<String>,
    /// For the lead of a trial, those of all its members.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub gpus: u32,
    /// Relative to the run's folder, as is `record`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub kept: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub record: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub data: Option<Arc<Json>>,
}

fn is_zero(count: &u32) -> bool {
    *count == 0
}

impl StageRecord {
    pub fn new(stage: &Stage, id: String, status: Status) -> Self {
        Self { name: stage.name.into(), kind: stage.kind, id, status, ..Self::default() }
    }

    /// An earlier cause stays.
    pub fn fail(&mut self, error: String) {
        self.status = Status::Failed;
        self.error.get_or_insert(error);
    }
}
