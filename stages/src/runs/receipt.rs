//! What ran for a sample, as named facts, and how two samples differ in them.

use std::fmt;
use std::sync::LazyLock;

use camino::Utf8Path;
use regex::Regex;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::point::Sample;
use super::record::{Host, Params};
use crate::options::Options;
use crate::secret;
use crate::values::{distinct, plain};

/// The receipts of a sample by stage name: its services first, then the measurement.
///
/// Their `env` keeps only what the stage declared. The rest is the caller's, with its proxy and index addresses.
pub fn read(sample: &Sample) -> Vec<(String, Value)> {
    let Some(record) = &sample.record else { return Vec::new() };
    let mut folders: Vec<_> = record
        .join("services")
        .read_dir_utf8()
        .into_iter()
        .flatten()
        .flatten()
        .map(|entry| entry.into_path())
        .collect();
    folders.sort();
    folders.push(record.clone());
    let receipt = |folder: &Utf8Path| {
        let mut receipt: Value = crate::text::read_json(&folder.join("receipt.json")).ok()?;
        let declared = Vec::<String>::deserialize(&receipt["declared_env"]).unwrap_or_default();
        if let Some(env) = receipt.get_mut("env").and_then(Value::as_object_mut) {
            env.retain(|name, _| declared.contains(name));
        }
        let stage = receipt["stage"].as_str().or(folder.file_name())?;
        Some((stage.split(['@', '#']).next()?.to_owned(), receipt))
    };
    folders.iter().filter_map(|folder| receipt(folder)).collect()
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Difference {
    pub what: String,
    pub baseline: Option<String>,
    pub candidate: Option<String>,
}

impl fmt::Display for Difference {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let side = |value: &Option<String>| value.clone().unwrap_or_else(|| "(absent)".into());
        write!(f, "{}: {} -> {}", self.what, side(&self.baseline), side(&self.candidate))
    }
}

/// Everything known about how a sample was taken, less what differs between any two runs.
#[derive(Default)]
pub struct Facts(Map<String, Value>);

impl Facts {
    pub fn new(sample: &Sample, params: &[&Params]) -> Self {
        let mut facts = Self::default();
        for (name, value) in params.iter().copied().flatten() {
            facts.add(&format!("params.{name}"), value);
        }
        for (name, value) in &sample.settings {
            facts.add(&format!("settings.{name}"), value);
        }
        let receipts = read(sample);
        let ports: Vec<_> = receipts.iter().filter_map(|(_, receipt)| port(receipt)).collect();
        for (stage, receipt) in &receipts {
            facts.add_receipt(stage, receipt, &ports);
        }
        facts
    }

    pub fn of_value(name: &str, value: &Value) -> Self {
        let mut facts = Self::default();
        facts.add(name, value);
        facts
    }

    pub fn of_table(table: &Map<String, Value>) -> Self {
        let mut facts = Self::default();
        table.iter().for_each(|(name, value)| facts.add(name, value));
        facts
    }

    pub fn rows(&self) -> Vec<(String, String)> {
        self.0.iter().map(|(name, value)| (name.clone(), plain(value))).collect()
    }

    pub fn differences(&self, candidate: &Self) -> Vec<Difference> {
        let names = distinct(self.0.keys().chain(candidate.0.keys())).into_iter();
        names
            .filter(|name| self.0.get(*name) != candidate.0.get(*name))
            .map(|name| Difference {
                what: name.clone(),
                baseline: self.0.get(name).map(plain),
                candidate: candidate.0.get(name).map(plain),
            })
            .collect()
    }

    fn add(&mut self, name: &str, value: &Value) {
        match value {
            Value::Null => {}
            Value::Object(table) => table.iter().for_each(|(key, value)| self.add(&format!("{name}.{key}"), value)),
            _ => drop(self.0.insert(name.to_owned(), secret::shown(name, value).into())),
        }
    }

    fn add_receipt(&mut self, stage: &str, receipt: &Value, ports: &[&str]) {
        let mut add = |name: &str, text: &str| self.add(&format!("{stage} {name}"), &steady(name, text, ports).into());
        let table = |name: &str| receipt[name].as_object().into_iter().flatten().filter(|(_, value)| !value.is_null());
        table("image").for_each(|(key, value)| add(&format!("image {key}"), &plain(value)));
        table("facts").for_each(|(key, value)| add(key, &plain(value)));
        for (index, probe) in receipt["probes"].as_array().into_iter().flatten().enumerate() {
            add(&format!("probe {}", index + 1), &plain(&probe["output"]));
        }
        // Option by option, so that one changed argument is one difference.
        let options = Options::of_command(&argv(receipt));
        add("command", &options.leading().join(" "));
        options.summary().iter().for_each(|(name, value)| add(name, value));
        for (name, value) in table("env") {
            add(&format!("${name}"), &plain(value));
        }
        let host = Host::deserialize(&receipt["host"]).unwrap_or_default();
        let gpus = host.gpu_summary();
        self.add(
            "host",
            &serde_json::json!({ "name": host.name, "cpu": host.cpu, "gpus": gpus, "driver": host.driver }),
        );
    }
}

fn port(receipt: &Value) -> Option<&str> {
    receipt["url"].as_str()?.strip_prefix("http://127.0.0.1:")
}

/// Hides the free ports and the attempt's folders, which are new in every trial.
fn steady(name: &str, text: &str, ports: &[&str]) -> String {
    static ADDRESS: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"(127\.0\.0\.1|localhost):\d+").unwrap());
    static ATTEMPT: LazyLock<Regex> = LazyLock::new(|| Regex::new(r#"/[^\s"'=:,]*/attempts/[^\s"'/:,]+"#).unwrap());
    if name.to_lowercase().rsplit(['-', '_', '$']).next() == Some("port") {
        return "PORT".into();
    }
    let text = ADDRESS.replace_all(text, "$1:PORT");
    let text = ATTEMPT.replace_all(&text, "CACHE");
    text.split(' ').map(|word| if ports.contains(&word) { "PORT" } else { word }).collect::<Vec<_>>().join(" ")
}

pub fn argv(receipt: &Value) -> Vec<String> {
    receipt["argv"].as_array().into_iter().flatten().map(plain).collect()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn facts(script: &str, port: &str, driver: &str) -> Facts {
        let receipt = json!({
            "argv": ["bash", "-euo", "pipefail", "-c", script],
            "env": { "URL": format!("http://127.0.0.1:{port}/v1") },
            "host": { "driver": driver },
        });
        let mut facts = Facts::default();
        facts.add_receipt("server", &receipt, &[port]);
        facts
    }

    #[test]
    fn ports_and_attempt_folders_are_no_difference() {
        let baseline = facts("serve 4001 --api-port 5001 --log /c/attempts/aa/out/log --batch 32", "4001", "570");
        let candidate =
            facts("serve 4002 --api-port 5002 --log /c/attempts/bb/out/log --batch=64 --eager", "4002", "580");
        let found: Vec<_> = baseline.differences(&candidate).iter().map(ToString::to_string).collect();
        assert_eq!(found, ["server --batch: 32 -> 64", "host.driver: 570 -> 580", "server --eager: (absent) -> set"]);
    }
}
