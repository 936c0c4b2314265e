//! What `notify` is told about a run.

use camino::Utf8Path;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::job::Job;
use crate::domain::{Regression, SIMULATED};

/// A chat message should not list all of a sweep that failed for one reason.
const MOST_LINES: usize = 20;

#[derive(Serialize)]
pub struct Summary {
    format: u32,
    pipeline: String,
    /// `ok`, `regression` or `failed`.
    status: &'static str,
    pub exit: u8,
    /// All of it for people. Chat webhooks read a field of this name.
    text: String,
    run: Value,
    results: Value,
    report: Option<String>,
    failures: Vec<Failure>,
    regressions: Vec<Regression>,
}

#[derive(Serialize)]
struct Failure {
    stage: Option<String>,
    error: String,
}

impl Summary {
    /// `record` is null when the run left none, and `cause` then says why if that is known.
    pub fn new(job: &Job, exit: u8, record: &Value, cause: Option<String>) -> Self {
        let text_of = |value: &Value| value.as_str().map(str::to_owned);
        let stages = || record["stages"].as_array().into_iter().flatten();
        let failed = stages().filter(|stage| stage["status"] == "failed");
        let mut failures: Vec<_> = failed
            .map(|stage| Failure { stage: text_of(&stage["id"]), error: text_of(&stage["error"]).unwrap_or_default() })
            .collect();
        if failures.is_empty() && !matches!(exit, 0 | 3) {
            let unknown = || format!("`pipe run {}` exited {exit}; the scheduler's log says why", job.file);
            failures.push(Failure { stage: None, error: cause.unwrap_or_else(unknown) });
        }
        let report = record["results"].as_str().map(|results| Utf8Path::new(results).join("report.html"));
        let mut summary = Self {
            format: 1,
            pipeline: job.name.clone(),
            status: match exit {
                0 => "ok",
                3 => "regression",
                _ => "failed",
            },
            exit,
            text: String::new(),
            run: record["id"].clone(),
            results: record["results"].clone(),
            report: report.filter(|report| report.exists()).map(String::from),
            failures,
            regressions: Vec::deserialize(&record["regressions"]).unwrap_or_default(),
        };
        let failures = summary.failures.iter().map(|Failure { stage, error }| match stage {
            Some(stage) => format!("{stage}: {}", error.lines().next().unwrap_or("failed")),
            None => error.clone(),
        });
        let is_simulated = stages().any(|stage| stage["data"]["workload"]["simulated"] == true);
        let notes = is_simulated.then(|| SIMULATED.to_owned()).into_iter();
        let details = notes.chain(failures).chain(summary.regressions.iter().map(ToString::to_string)).take(MOST_LINES);
        summary.text =
            [format!("{}: {}", job.name, summary.headline())].into_iter().chain(details).collect::<Vec<_>>().join("\n");
        summary
    }

    pub fn headline(&self) -> String {
        match self.report.as_deref().or(self.results.as_str()) {
            Some(place) => format!("{}, {place}", self.status),
            None => self.status.to_owned(),
        }
    }
}
