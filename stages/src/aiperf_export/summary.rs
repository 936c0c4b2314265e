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

    /// The prefix-cache hit rate that the replayed traces allow. Only Weka traces give one.
    pub fn best_cache_hit_rate(&self) -> Option<f64> {
        let hits = &self.0["theoretical_prefix_cache_hit"];
        match (hits["sum"].as_f64(), hits["count"].as_f64()) {
            (Some(sum), Some(count)) if count > 0.0 => Some(sum / count),
            _ => Some(hits["avg"].as_f64()? / if hits["unit"] == "%" { 100.0 } else { 1.0 }),
        }
    }

    pub fn model(&self) -> Option<&str> {
        let config = &self.0["input_config"];
        config["models"]["items"][0]["name"].as_str().or(config["endpoint"]["model_names"][0].as_str())
    }

    pub fn concurrency(&self) -> Option<u64> {
        let config = &self.0["input_config"];
        let measured = config["phases"].as_array().into_iter().flatten().find(|phase| phase["name"] == "profiling");
        measured.unwrap_or(&config["loadgen"])["concurrency"].as_u64()
    }
}
