//! An AIPerf command line with placeholders, so that one serves every point of a sweep.

use std::collections::BTreeMap;

use anyhow::{Context, ensure};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::options::Options;

/// Options that say how long to replay. They do not change the prepared dataset; any allowed value stands in.
const TIMING: [(&str, &str); 3] =
    [("--benchmark-duration", "3600"), ("--warmup-requests-per-lane", "1"), ("--agentic-cache-warmup-duration", "1")];

/// Options that say whom to ask and what to record, rather than what to ask.
const NOT_WORKLOAD: [&str; 17] = [
    "--url",
    "--model",
    "--tokenizer",
    "--tokenizer-trust-remote-code",
    "--concurrency",
    "--input-file",
    "--output-artifact-dir",
    "--server-metrics",
    "--no-server-metrics",
    "--no-gpu-telemetry",
    "--connection-reuse-strategy",
    "--use-dynamo-conv-aware-routing",
    "--dynamo-session-timeout-seconds",
    "--failed-request-threshold",
    "--stats-interval",
    "--slice-duration",
    "--ui",
];

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Command {
    pub format: u32,
    /// The words after `aiperf`, with `{url}`, `{conc}`, `{out}`, `{traces}` and `{metrics_urls}`.
    pub argv: Vec<String>,
    #[serde(default)]
    pub env: BTreeMap<String, Value>,
    /// How this departs from InferenceX's rules. Only a command with none can give a canonical result.
    pub differences: Vec<String>,
    /// The Hugging Face data set that `--public-dataset` loads.
    #[serde(default)]
    pub corpus: Option<String>,
    #[serde(default)]
    pub expected_requests: Option<u64>,
}

/// What the placeholders stand for in one run.
pub struct Blanks<'a> {
    pub url: &'a str,
    pub metrics_urls: &'a [String],
    pub conc: u32,
    pub out: &'a str,
    pub traces: Option<&'a str>,
}

impl std::str::FromStr for Command {
    type Err = anyhow::Error;

    fn from_str(json: &str) -> anyhow::Result<Self> {
        let command: Self = serde_json::from_str(json)?;
        ensure!(command.format == 1, "format {} is not known to this pipe", command.format);
        let options = command.options();
        for (flag, blank) in [("--url", "{url}"), ("--output-artifact-dir", "{out}/aiperf_artifacts")] {
            ensure!(options.value(flag) == Some(blank), "the command must have `{flag} {blank}`");
        }
        ensure!(
            options.value("--concurrency").is_none_or(|conc| conc == "{conc}"),
            "the command's concurrency must be `{{conc}}`, or the result would be labelled wrongly"
        );
        Ok(command)
    }
}

impl Command {
    pub fn options(&self) -> Options {
        Options::parse(&self.argv)
    }

    /// The same for every duration and warmup, so that they share one prepared dataset.
    pub fn without_timing(self) -> Self {
        let mut options = self.options();
        for (flag, value) in TIMING {
            if options.has(flag) {
                options.replace(flag, vec![vec![value.into()]]);
            }
        }
        Self { argv: options.into_words(), differences: Vec::new(), ..self }
    }

    pub fn fill(&self, blanks: &Blanks) -> anyhow::Result<Vec<String>> {
        let placeholder = regex::Regex::new(r"\{(url|conc|out|traces)\}")?;
        let mut words = Vec::new();
        for word in &self.argv {
            if word == "{metrics_urls}" {
                words.extend_from_slice(blanks.metrics_urls);
                continue;
            }
            let traces = if word.contains("{traces}") { blanks.traces } else { Some("") };
            let traces = traces.context("the command replays {traces}, but none were given")?;
            // One pass, so that a path which happens to hold a placeholder stays as it is.
            let filled = placeholder.replace_all(word, |found: &regex::Captures| match &found[1] {
                "url" => blanks.url.to_owned(),
                "conc" => blanks.conc.to_string(),
                "out" => blanks.out.to_owned(),
                _ => traces.to_owned(),
            });
            words.push(filled.into_owned());
        }
        Ok(words)
    }

    /// The options and variables that shape the load, by name.
    pub fn workload(&self) -> Map<String, Value> {
        let mut shape = BTreeMap::<String, Vec<String>>::new();
        for (flag, values) in self.options().iter().filter(|(flag, _)| !NOT_WORKLOAD.contains(flag)) {
            shape.entry(flag.trim_start_matches('-').into()).or_default().extend_from_slice(values);
        }
        let options = shape.into_iter().map(|(name, values)| match values.as_slice() {
            [] => (name, true.into()),
            values => (name, values.join(" ").into()),
        });
        let shapes_load = |name: &str| !["TIMEOUT", "SERVER_METRICS", "_UI_"].iter().any(|part| name.contains(part));
        options.chain(self.env.clone().into_iter().filter(|(name, _)| shapes_load(name))).collect()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn command(more: &str) -> anyhow::Result<Command> {
        let line = format!("profile --url {{url}} --output-artifact-dir {{out}}/aiperf_artifacts {more}");
        json!({"format": 1, "argv": line.split_whitespace().collect::<Vec<_>>(), "differences": []}).to_string().parse()
    }

    #[test]
    fn placeholders_are_filled_once() {
        let command = command("--concurrency {conc} --input-file {traces} --server-metrics {metrics_urls}").unwrap();
        let metrics_urls = ["http://a/m".into(), "http://b/m".into()];
        let blanks = Blanks { url: "http://a", metrics_urls: &metrics_urls, conc: 3, out: "/{conc}", traces: None };
        assert!(command.fill(&blanks).unwrap_err().to_string().contains("none were given"));
        assert_eq!(
            command.fill(&Blanks { traces: Some("/t"), ..blanks }).unwrap().join(" "),
            "profile --url http://a --output-artifact-dir /{conc}/aiperf_artifacts --concurrency 3 --input-file /t \
             --server-metrics http://a/m http://b/m"
        );
    }

    #[test]
    fn a_command_cannot_name_its_own_server_or_concurrency() {
        assert!(command("--url http://elsewhere").is_err());
        assert!(command("--concurrency 4").is_err());
    }

    #[test]
    fn durations_share_a_dataset_but_not_a_workload() {
        let [short, long] = ["1200", "3600"].map(|time| command(&format!("--benchmark-duration {time}")).unwrap());
        assert_ne!(short.workload(), long.workload());
        assert_eq!(short.without_timing(), long.without_timing());
        let [one, two] = ["1", "2"].map(|seed| command(&format!("--random-seed {seed}")).unwrap().without_timing());
        assert_ne!(one, two);
    }

    #[test]
    fn engines_and_models_share_a_workload() {
        let llama = command("--model a --streaming --connection-reuse-strategy never").unwrap();
        assert_eq!(llama.workload(), command("--streaming --model b").unwrap().workload());
    }
}
