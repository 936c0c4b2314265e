//! `profile_export_aiperf.json`: AIPerf's own account of the measured phase.

use std::io::Read;

use serde_json::Value;

/// Kept untyped, because its layout differs between AIPerf's versions and forks.
#[derive(Default)]
pub struct Summary(pub Value);

impl Summary {
    pub fn read(file: impl Read) -> anyhow::Result<Self> {
        let text = std::io::read_to_string(file)?;
        Ok(Self(Value::Object(serde_json::from_str(text.trim_start_matches('\u{feff}'))?)))
    }

    pub fn average(&self, metric: &str) -> Option<f64> {
        self.0[metric]["avg"].as_f64()
    }

    /// AIPerf leaves out a counter that is zero.
    pub fn count(&self, metric: &str) -> u64 {
        self.average(metric).unwrap_or(0.0) as u64
    }

    pub fn submission_invalid_reasons(&self) -> Vec<&str> {
        let reasons = self.0["metadata"]["submission_invalid_reasons"].as_array();
        reasons.into_iter().flatten().filter_map(Value::as_str).collect()
    }
}
