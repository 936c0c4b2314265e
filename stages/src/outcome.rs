//! What a stage reports in its `data.json`. The closing table, `compare` and `report` read only this.

use std::process::ExitCode;

use anyhow::Context;
use camino::Utf8Path;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

/// The warning of a result that a simulated server gave. It is repeated wherever such figures are shown.
pub const SIMULATED: &str = "these figures are of a simulated server";

/// Ordered from worst to best, so the verdict of several findings is their minimum.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Verdict {
    Invalid,
    Diagnostic,
    Valid,
    Canonical,
}

/// When the server got its first request and gave its last response, in Unix nanoseconds.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Busy {
    pub start_ns: u64,
    pub end_ns: u64,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Outcome {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub verdict: Option<Verdict>,
    /// Why the verdict is not better.
    pub reasons: Vec<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub warnings: Vec<String>,
    /// What was asked of the server. Results are comparable only when this is equal.
    #[serde(skip_serializing_if = "Value::is_null")]
    pub workload: Value,
    /// Numbers (or null when unknown) by name, the most important first.
    #[serde(skip_serializing_if = "Map::is_empty")]
    pub figures: Map<String, Value>,
    /// The engine derives the server's idle time from this.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub busy: Option<Busy>,
    /// Anything else that later stages read as `stages.NAME.data`.
    #[serde(flatten)]
    pub details: Map<String, Value>,
}

impl Outcome {
    /// Lowers the verdict to at most `verdict`, and records why.
    pub fn demote(&mut self, verdict: Verdict, reason: impl Into<String>) {
        self.verdict = Some(self.verdict.map_or(verdict, |current| current.min(verdict)));
        self.reasons.push(reason.into());
    }

    pub fn read(folder: &Utf8Path) -> anyhow::Result<Self> {
        crate::text::read_json(&folder.join("data.json"))
    }

    pub fn write(&self, folder: &Utf8Path) -> anyhow::Result<()> {
        let path = folder.join("data.json");
        std::fs::write(&path, serde_json::to_vec_pretty(self)?).with_context(|| format!("cannot write {path}"))
    }

    pub fn exit_code(&self) -> ExitCode {
        if self.verdict == Some(Verdict::Invalid) { ExitCode::FAILURE } else { ExitCode::SUCCESS }
    }

    /// Ends a stage: writes `data.json`, and says why if it fails.
    pub fn conclude(&self, folder: &Utf8Path) -> anyhow::Result<ExitCode> {
        std::fs::create_dir_all(folder).with_context(|| format!("cannot create {folder}"))?;
        self.write(folder)?;
        if self.verdict == Some(Verdict::Invalid) {
            crate::text::remark(&self.reasons.join("\n"));
        }
        Ok(self.exit_code())
    }
}
