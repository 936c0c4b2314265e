//! The parts of `run.json` that comparisons and reports read.

use anyhow::ensure;
use camino::{Utf8Path, Utf8PathBuf};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::regression::Regression;
use crate::secret;

pub type Params = Map<String, Value>;

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Run {
    #[serde(skip)]
    pub dir: Utf8PathBuf,
    pub format: u32,
    pub id: String,
    pub pipeline: String,
    pub status: String,
    pub started: Timestamp,
    pub seconds: f64,
    pub saved_seconds: f64,
    pub scheduled: bool,
    /// Those that are the same at every point.
    pub params: Params,
    pub host: Host,
    pub stages: Vec<Stage>,
    pub regressions: Vec<Regression>,
}

#[derive(Clone, Default, Deserialize, Serialize)]
#[serde(default)]
pub struct Host {
    pub name: Option<String>,
    pub cpu: Option<String>,
    pub gpus: Vec<String>,
    pub driver: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Stage {
    pub name: String,
    pub id: String,
    pub kind: String,
    pub status: String,
    /// The swept params that it depends on.
    pub params: Params,
    pub sample: Option<u32>,
    pub reason: Option<String>,
    pub error: Option<String>,
    pub started: Option<Timestamp>,
    pub seconds: f64,
    pub taken: Option<Timestamp>,
    /// Equal only for the very same execution.
    pub attempt: Option<String>,
    /// For a service, warmup or companion: the id of its consumer.
    pub trial: Option<String>,
    /// The id of the one measure stage upstream.
    pub measurement: Option<String>,
    pub idle_seconds: Option<f64>,
    pub ready_seconds: Option<f64>,
    pub record: Option<Utf8PathBuf>,
    /// Its `data.json`, which for a user's stage may have any shape.
    pub data: Value,
}

impl Run {
    pub fn read(dir: &Utf8Path) -> anyhow::Result<Self> {
        let run: Self = crate::text::read_json(&dir.join("run.json"))?;
        ensure!(run.format == 1, "{dir}/run.json has format {}, and this pipe reads format 1", run.format);
        Ok(Self { dir: dir.canonicalize_utf8()?, ..run })
    }
}

impl Host {
    /// Such as `8 × H200`.
    pub fn gpu_summary(&self) -> Option<String> {
        let models = self.gpus.chunk_by(|a, b| a == b).map(|same| format!("{} × {}", same.len(), same[0]));
        Some(models.collect::<Vec<_>>().join(", ")).filter(|text| !text.is_empty())
    }
}

/// The value of a param, or of one key of it: a sweep calls that `table.key`.
pub fn param<'a>(params: &'a Params, name: &str) -> Option<&'a Value> {
    params.get(name).or_else(|| name.split_once('.').and_then(|(table, key)| params.get(table)?.get(key)))
}

/// Such as `engine=vllm conc=8`. It is masked, so different params can read the same.
pub fn assignments<'a>(params: impl IntoIterator<Item = (&'a String, &'a Value)>) -> String {
    params
        .into_iter()
        .map(|(name, value)| format!("{name}={}", secret::shown_swept(name, value)))
        .collect::<Vec<_>>()
        .join(" ")
}
