//! What a measurement's record folder says of its trial: the services' GPUs and settings, and the companions' verdicts.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::ensure;
use camino::Utf8Path;
use serde::Deserialize;
use serde_json::{Map, Value};

use super::children;
use super::server_log::ServerLog;
use crate::options::Options;
use crate::outcome::Outcome;

/// These differ between any two trials, or are secrets. vLLM also takes them with underscores.
const NOT_SETTINGS: &[&str] = &["--host", "--port", "--api-key", "--admin-api-key", "--hf-token"];

#[derive(Default)]
pub struct Trial {
    pub logs: Vec<ServerLog>,
    pub gpus: u64,
    pub settings: Map<String, Value>,
    pub companions: Vec<Outcome>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Receipt {
    argv: Vec<String>,
    env: BTreeMap<String, Value>,
    declared_env: Vec<String>,
    /// Only a service that was started has one.
    process: Option<Process>,
    image: Value,
    facts: Map<String, Value>,
    gpus: Vec<String>,
    host: Value,
    url: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Process {
    argv: Vec<String>,
}

impl Trial {
    pub fn read(record: &Utf8Path) -> anyhow::Result<Self> {
        ensure!(record.is_dir(), "{record} is not a measurement's record folder");
        let mut trial = Self::default();
        let (mut gpus, mut settings) = (BTreeSet::new(), Vec::new());
        for folder in children(&record.join("services")).iter().filter(|folder| folder.join("receipt.json").is_file()) {
            let receipt: Receipt = crate::text::read_json(&folder.join("receipt.json"))?;
            let is_warmup = receipt.url.is_none() && receipt.process.is_none();
            if is_warmup {
                continue;
            }
            let log = folder.join("log").is_file().then(|| ServerLog::read(&folder.join("log"))).transpose()?;
            gpus.extend(receipt.gpus.iter().map(|gpu| (receipt.host["name"].to_string(), gpu.clone())));
            let mut own = log.as_ref().map(ServerLog::settings).unwrap_or_default();
            own.extend(receipt.settings());
            settings.push((folder.file_name().unwrap_or_default().to_owned(), own));
            trial.logs.extend(log);
        }
        let several = settings.len() > 1;
        for (service, own) in settings {
            let named = |name| if several { format!("{service}: {name}") } else { name };
            trial.settings.extend(own.into_iter().map(|(name, value)| (named(name), value)));
        }
        trial.gpus = gpus.len() as u64;
        let companions = children(&record.join("companions"));
        trial.companions = companions.iter().filter_map(|folder| Outcome::read(&folder.join("out")).ok()).collect();
        Ok(trial)
    }
}

impl Receipt {
    fn settings(self) -> Map<String, Value> {
        let mut settings = self.facts;
        // Tables, such as the list of installed packages, are for the receipt's own readers.
        settings.retain(|_, fact| !fact.is_object());
        settings.extend(self.image.get("name").map(|name| ("image".into(), name.clone())));
        // The running process tells the truth about a wrapper script, unless the engine has retitled itself.
        let running = self.process.map(|process| options(&process.argv)).filter(|options| !options.is_empty());
        settings.extend(running.unwrap_or_else(|| options(&self.argv)));
        settings.extend(self.env.into_iter().filter(|(name, _)| self.declared_env.contains(name)));
        let port = self.url.as_deref().and_then(|url| url.rsplit(':').next());
        settings.retain(|name, value| !(name.to_lowercase().ends_with("port") && value.as_str() == port));
        // The folders of a path are mostly the cache's, and differ between equal servers.
        for value in settings.values_mut() {
            if let Some(path) = value.as_str().map(Utf8Path::new).filter(|path| path.is_absolute()) {
                *value = format!(".../{}", path.file_name().unwrap_or_default()).into();
            }
        }
        settings
    }
}

/// Each option of a command with the words after it, or `true` if there are none.
fn options(argv: &[String]) -> Map<String, Value> {
    let options = Options::of_command(argv);
    let settings = options.iter().filter(|(flag, _)| !NOT_SETTINGS.contains(&flag.replace('_', "-").as_str()));
    let value = |words: &[String]| if words.is_empty() { true.into() } else { words.join(" ").into() };
    settings.map(|(flag, words)| (flag.to_owned(), value(words))).collect()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn options_are_read_from_argv_or_from_a_shell_line() {
        let line = "serve m --port 8001 --eager -np 4 --sizes 1 2 --budget -1 --dtype=fp8 --api_key k --name 'a b'";
        let expected = json!({ "--eager": true, "-np": "4", "--sizes": "1 2", "--budget": "-1", "--dtype": "fp8", "--name": "a b" });
        assert_eq!(Value::from(options(&shlex::split(line).unwrap())), expected);
        assert_eq!(Value::from(options(&["bash", "-euo", "pipefail", "-c", line].map(String::from))), expected);
    }

    #[test]
    fn the_options_of_a_launcher_are_not_the_servers() {
        for line in ["mkdir -p a\nexec /env/python3.12 -I -B /env/serve --tp 2", "python3 -m engine.server --tp 2"] {
            assert_eq!(Value::from(options(&["bash", "-c", line].map(String::from))), json!({ "--tp": "2" }));
        }
        let wrapped = ["bash", "-c", "test -e x; exec \"$@\"", "check", "python3", "-m", "engine", "--tp", "2"];
        assert_eq!(Value::from(options(&wrapped.map(String::from))), json!({ "--tp": "2" }));
    }
}
