//! A client of AIPerf's `GET /api/progress`, the only live view of where warmup ends and measurement begins.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::Deserialize;

/// The measured phase. `system_state` has this value too, but already during warmup.
const MEASURED: &str = "profiling";

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Progress {
    pub phases: BTreeMap<String, Phase>,
    /// `initializing`, `configuring`, `profiling`, `processing` or `shutdown`. A poll can miss any of them.
    pub system_state: Option<String>,
}

/// Times are Unix nanoseconds.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Phase {
    pub start_ns: Option<u64>,
    pub sent_end_ns: Option<u64>,
    pub requests_end_ns: Option<u64>,
    pub was_cancelled: bool,
    /// Alternates between its value and null from one reply to the next.
    pub expected_duration_sec: Option<f64>,
    pub requests_completed: Option<u64>,
    pub request_errors: Option<u64>,
}

impl Phase {
    fn has_begun(&self) -> bool {
        self.start_ns.is_some_and(|start| start > 0)
    }
}

impl Progress {
    /// The measured phase, once it has begun.
    pub fn measured(&self) -> Option<&Phase> {
        self.phases.get(MEASURED).filter(|phase| phase.has_begun())
    }

    /// Whether no more measured requests will be sent, be it because the run never got that far.
    pub fn load_has_ended(&self) -> bool {
        matches!(self.system_state.as_deref(), Some("processing" | "shutdown"))
            || self.phases.get(MEASURED).is_some_and(|phase| {
                phase.was_cancelled || phase.sent_end_ns.is_some() || phase.requests_end_ns.is_some()
            })
    }

    /// A word for the current step and the requests that it has completed, as `progress::report` takes them.
    pub fn status(&self) -> (&'static str, Option<u64>) {
        let warmup = self.phases.values().filter(|phase| phase.has_begun()).max_by_key(|phase| phase.start_ns);
        match (self.measured(), warmup) {
            (Some(phase), _) if phase.requests_end_ns.is_some() => ("exporting", phase.requests_completed),
            (Some(phase), _) => ("measuring", phase.requests_completed),
            (None, Some(phase)) => ("warming up", phase.requests_completed),
            (None, None) => ("preparing", None),
        }
    }
}

pub struct Client {
    agent: ureq::Agent,
    url: String,
}

impl Client {
    /// `base_url` is `http://HOST:PORT`, from AIPerf's `--api-host` and `--api-port`.
    pub fn new(base_url: &str) -> Self {
        let url = format!("{}/api/progress", base_url.trim_end_matches('/'));
        Self { agent: crate::http::agent(Duration::from_secs(2)), url }
    }

    /// Errors are routine: the API is up from a few seconds after AIPerf's launch until its exit.
    pub fn get(&self) -> anyhow::Result<Progress> {
        let mut reply = self.agent.get(&self.url).call()?;
        anyhow::ensure!(reply.status().is_success(), "{} answered {}", self.url, reply.status());
        Ok(reply.body_mut().read_json()?)
    }
}

#[cfg(test)]
mod tests {
    use std::io::{BufRead, BufReader};

    use super::*;

    fn timeline(name: &str) -> Vec<Progress> {
        #[derive(Deserialize)]
        struct Change {
            body: Progress,
        }
        let path = format!("{}/../tests/fixtures/progress/timeline-{name}.jsonl.gz", env!("CARGO_MANIFEST_DIR"));
        let lines = BufReader::new(flate2::read::GzDecoder::new(std::fs::File::open(path).unwrap())).lines();
        lines.map(|line| serde_json::from_str::<Change>(&line.unwrap()).unwrap().body).collect()
    }

    fn steps(name: &str) -> Vec<&'static str> {
        let mut steps: Vec<_> = timeline(name).iter().map(|progress| progress.status().0).collect();
        steps.dedup();
        steps
    }

    #[test]
    fn warmup_is_told_from_measurement() {
        assert_eq!(steps("agentx-clean"), ["preparing", "warming up", "measuring", "exporting"]);
        assert_eq!(steps("mooncake-clean"), ["preparing", "measuring", "exporting"]);
        let first = timeline("agentx-clean").into_iter().find_map(|progress| progress.measured().cloned());
        assert_eq!(first.unwrap().start_ns, Some(1798899805988629405));
    }

    #[test]
    fn the_load_ends_before_the_grace_period() {
        let ended = timeline("agentx-overflow").into_iter().find(Progress::load_has_ended).unwrap();
        assert_eq!(ended.status().0, "measuring");
    }

    #[test]
    fn a_failed_warmup_ends_without_a_measurement() {
        let timeline = timeline("agentx-warmup-failed");
        assert!(timeline.iter().all(|progress| progress.measured().is_none()));
        assert!(timeline.last().unwrap().load_has_ended());
    }
}
