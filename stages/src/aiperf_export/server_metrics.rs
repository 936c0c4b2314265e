//! `server_metrics_export.json`: what AIPerf scraped from the server in the measured phase. It can reach several GiB.

use std::collections::BTreeMap;
use std::io::Read;

use serde::Deserialize;

use crate::json_outline::Outline;

pub const FILE: &str = "server_metrics_export.json";

/// By name. The name of a counter has lost its `_total`.
#[derive(Default, Deserialize)]
pub struct Scraped {
    #[serde(default)]
    pub metrics: BTreeMap<String, Metric>,
}

#[derive(Deserialize)]
pub struct Metric {
    #[serde(default)]
    series: Vec<Series>,
}

#[derive(Deserialize)]
pub struct Series {
    pub endpoint_url: Option<Box<str>>,
    labels: Option<Labels>,
    stats: Option<Stats>,
}

/// Those that tell workers and kinds of tokens apart.
#[derive(Deserialize)]
pub struct Labels {
    pub source: Option<Box<str>>,
    pub cache_source: Option<Box<str>>,
    pub mode: Option<Box<str>>,
    pub dynamo_component: Option<Box<str>>,
    pub component: Option<Box<str>>,
    pub worker_id: Option<Box<str>>,
    pub dp_rank: Option<Box<str>>,
    pub engine: Option<Box<str>>,
}

#[derive(Deserialize)]
struct Stats {
    total: Option<f64>,
    sum: Option<f64>,
    max: Option<f64>,
    avg: Option<f64>,
}

impl Scraped {
    pub fn read(file: impl Read) -> anyhow::Result<Self> {
        Ok(serde_json::from_reader(Outline::buffered(file)?)?)
    }

    pub fn series(&self, name: &str) -> &[Series] {
        self.metrics.get(name).map_or(&[], |metric| &metric.series)
    }

    pub fn has_prefix(&self, prefix: &str) -> bool {
        self.metrics.keys().any(|name| name.starts_with(prefix))
    }
}

/// A series is read as a counter or as a gauge. Each reading has InferenceX's fallbacks for the other kinds.
impl Series {
    pub fn label(&self, pick: impl Fn(&Labels) -> &Option<Box<str>>) -> Option<&str> {
        pick(self.labels.as_ref()?).as_deref()
    }

    pub fn count(&self) -> Option<f64> {
        self.stats.as_ref().and_then(|stats| stats.total.or(stats.sum).or(stats.max).or(stats.avg))
    }

    pub fn peak(&self) -> Option<f64> {
        self.stats.as_ref().and_then(|stats| stats.max.or(stats.avg).or(stats.total))
    }

    pub fn average(&self) -> Option<f64> {
        self.stats.as_ref().and_then(|stats| stats.avg.or(stats.max).or(stats.total))
    }
}
