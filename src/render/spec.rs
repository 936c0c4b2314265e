//! A stage with its templates rendered and its fields typed.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::Serialize;
use serde_json::{Map, Value as Json};

use super::given::Given;
use crate::pipeline::Problem;
use crate::pipeline::settings::duration;
use crate::pipeline::source::At;
use crate::pipeline::stage::{Kind, Stage};
use crate::template::{as_text, from_json};

pub const BASH: [&str; 3] = ["bash", "-euo", "pipefail"];

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize)]
#[serde(untagged)]
pub enum Command {
    Script(String),
    Argv(Vec<String>),
}

impl Command {
    pub fn argv(&self) -> Vec<String> {
        match self {
            Command::Script(script) => BASH.iter().chain(&["-c", script]).map(|word| word.to_string()).collect(),
            Command::Argv(argv) => argv.clone(),
        }
    }

    /// As it would be typed.
    pub fn text(&self) -> String {
        match self {
            Command::Script(script) => script.trim().to_owned(),
            Command::Argv(argv) => shlex::try_join(argv.iter().map(String::as_str)).unwrap_or_else(|_| argv.join(" ")),
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Container {
    pub image: String,
    pub mounts: Vec<String>,
    pub args: Vec<String>,
    pub as_root: bool,
}

/// Every condition given must hold.
#[derive(Clone, Debug, Serialize)]
pub struct Ready {
    pub http: Option<String>,
    pub tcp: bool,
    pub log: Option<String>,
    pub run: Option<Command>,
    #[serde(skip)]
    pub timeout: Duration,
}

impl Ready {
    pub fn has_condition(&self) -> bool {
        self.http.is_some() || self.tcp || self.log.is_some() || self.run.is_some()
    }
}

impl Default for Ready {
    fn default() -> Self {
        Self { http: None, tcp: false, log: None, run: None, timeout: Duration::from_secs(600) }
    }
}

#[derive(Clone, Debug, Default)]
pub struct Spec {
    pub run: Option<Command>,
    pub env: BTreeMap<String, String>,
    pub pass_env: Vec<String>,
    pub secrets: Vec<String>,
    /// One that renders to `none` keeps its place, so that `probed[N]` is stable.
    pub probes: Vec<Option<Command>>,
    /// The fields left out, since they read what is not known yet.
    pub unknown: Vec<&'static str>,
    pub gpus: u32,
    pub port: Option<u16>,
    pub container: Option<Container>,
    pub timeout: Option<Duration>,
    stop_timeout: Option<Duration>,
    pub retries: u32,
    pub always_runs: bool,
    pub fingerprints_inputs: bool,
    pub valid_while: Option<Command>,
    pub keep: Option<bool>,
    pub precious: bool,
    pub partial: bool,
    pub receipt: Map<String, Json>,
    pub ready: Option<Box<Ready>>,
    pub url: Option<String>,
    pub between: Option<Command>,
}

impl Spec {
    pub fn with_env(env: BTreeMap<String, String>) -> Self {
        Self { env, ..Self::default() }
    }

    /// Someone else's service.
    pub fn is_external(&self) -> bool {
        self.run.is_none() && self.url.is_some()
    }

    pub fn url_port(&self) -> Option<u16> {
        let url: ureq::http::Uri = self.url.as_ref()?.parse().ok()?;
        Some(url.port_u16().unwrap_or(if url.scheme_str() == Some("https") { 443 } else { 80 }))
    }

    pub fn stop_timeout(&self) -> Duration {
        self.stop_timeout.unwrap_or(Duration::from_secs(10))
    }

    pub(super) fn set(&mut self, name: &str, value: Json, at: At) -> Result<(), Problem> {
        if value.is_null() {
            return Ok(());
        }
        let given = Given { name, value, at };
        match name {
            "run" => self.run = given.command()?,
            "valid_while" => self.valid_while = given.command()?,
            "between" => self.between = given.command()?,
            "probes" => self.probes = given.items().map(Given::command).collect::<Result<_, _>>()?,
            "env" => given.table()?.iter().try_for_each(|(variable, value)| self.set_variable(variable, value, at))?,
            "receipt" => self.receipt.extend(given.table()?.into_iter().filter(|(_, fact)| !fact.is_null())),
            "pass_env" => self.pass_env = given.variable_names()?,
            "secrets" => self.secrets = given.variable_names()?,
            "gpus" => self.gpus = given.count(4096)?,
            "retries" => self.retries = given.count(1000)?,
            "port" => self.port = Some(given.count(u16::MAX.into())? as u16).filter(|port| *port > 0),
            "timeout" => self.timeout = Some(duration(&given.value, at)?),
            "stop_timeout" => self.stop_timeout = Some(duration(&given.value, at)?),
            "cache" => self.always_runs = !given.flag()?,
            "keep" => self.keep = Some(given.flag()?),
            "precious" => self.precious = given.flag()?,
            "partial" => self.partial = given.flag()?,
            "container" => self.container = given.container()?,
            "ready" => self.ready = Some(Box::new(given.ready()?)),
            "url" => self.url = given.url()?,
            "fingerprint" => self.fingerprints_inputs = given.choice(["inputs", "output"])? == "inputs",
            _ => unreachable!("unknown fields were dropped when the file was read"),
        }
        Ok(())
    }

    pub(super) fn set_variable(&mut self, name: &str, value: &Json, at: At) -> Result<(), Problem> {
        if name.is_empty() || name.contains(['=', '\0']) {
            return Err(Problem::at(at, format!("{name:?} cannot name a variable")));
        }
        match value {
            Json::Null => self.env.remove(name),
            value => self.env.insert(name.into(), as_text(&from_json(value))),
        };
        Ok(())
    }

    pub(super) fn check_whole(&self, stage: &Stage) -> Result<(), Problem> {
        if self.run.is_none() && self.url.is_none() {
            let help = if stage.kind == Kind::Service {
                "add `run`, or the `url` of a service that is already up"
            } else {
                "add `run` or `uses`"
            };
            return Err(Problem::at(stage.at, format!("stage `{}` has nothing to run", stage.name)).help(help));
        }
        Ok(())
    }

    pub(super) fn rendered_bytes(&self) -> usize {
        let commands = [&self.run, &self.valid_while, &self.between].into_iter().chain(&self.probes).flatten();
        let of_command = |command: &Command| match command {
            Command::Script(script) => script.len(),
            Command::Argv(argv) => argv.iter().map(|word| word.len() + 1).sum(),
        };
        commands
            .map(of_command)
            .chain(self.env.values().map(String::len))
            .chain(self.receipt.values().map(|fact| fact.to_string().len()))
            .sum()
    }
}
