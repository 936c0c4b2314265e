//! Asking InferenceX's library, in bash or in Python, what it would run.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, bail, ensure};
use camino::Utf8Path;
use serde::Deserialize;

use super::checkout::{Checkout, LIBRARY, Layout, PYTHON_CLIENT};
use crate::options::Options;

pub type Env = BTreeMap<String, String>;

/// The library refuses a concurrency that is no number, so this one stands for `{conc}`.
const ANY_CONC: &str = "19937";

/// What the library is told of every run. `pipe replay` fills the placeholders.
const FIXED: [(&str, &str); 10] = [
    ("AIPERF_SERVER_URL", "{url}"),
    ("AIPERF_SERVER_METRICS_URLS", "{metrics_urls}"),
    ("CONC", ANY_CONC),
    ("RESULT_DIR", "{out}"),
    ("RESULT_FILENAME", "aggregate"),
    ("PORT", "8888"),
    ("EVAL_ONLY", "false"),
    ("IS_MULTINODE", "false"),
    ("REQUIRE_POWER", "0"),
    ("KV_OFFLOADING", "none"),
];

#[derive(Debug, Deserialize)]
pub struct Answer {
    /// The text of the bash library's `install_agentic_deps`.
    #[serde(default)]
    pub install_function: String,
    /// The variables that the library looked at, where that can be seen.
    pub read: Option<BTreeSet<String>>,
    pub corpus: String,
    /// Without the executable.
    pub argv: Vec<String>,
    /// The `AIPERF_*` variables that the client would get.
    pub env: Env,
}

/// A run by InferenceX's own rules.
pub fn canonical_env(model: &str, prefix: &str, framework: &str) -> Env {
    let pairs = [
        ("MODEL", model),
        ("MODEL_PREFIX", prefix),
        ("FRAMEWORK", framework),
        ("DURATION", "3600"),
        ("AIPERF_EXPERIMENTAL_FAST", "0"),
    ];
    pairs.into_iter().map(|(name, value)| (name.to_owned(), value.to_owned())).collect()
}

pub fn is_fixed(name: &str) -> bool {
    FIXED.iter().any(|(fixed, _)| *fixed == name)
}

/// `tools` is a folder with a Python that is new enough for the library.
pub fn ask(checkout: &Checkout, env: &Env, tools: Option<&Utf8Path>) -> anyhow::Result<Answer> {
    let mut answer = match checkout.layout {
        Layout::Python => from_python(&printed(checkout, env, tools)?)?,
        Layout::Legacy | Layout::E2e => from_bash(&printed(checkout, env, None)?)?,
    };
    let mut options = Options::parse(&answer.argv);
    let line = answer.argv.join(" ");
    ensure!(options.value("--concurrency") == Some(ANY_CONC), "InferenceX's command does not pass $CONC on: {line}");
    options.replace("--concurrency", vec![vec!["{conc}".into()]]);
    answer.argv = options.into_words();
    for placeholder in ["{url}", "{out}"] {
        ensure!(line.contains(placeholder), "InferenceX's command has no place for {placeholder}: {line}");
    }
    answer.env.retain(|name, _| name.starts_with("AIPERF_") && !is_fixed(name));
    Ok(answer)
}

fn printed(checkout: &Checkout, env: &Env, tools: Option<&Utf8Path>) -> anyhow::Result<String> {
    let (library, program) =
        if checkout.layout == Layout::Python { (PYTHON_CLIENT, include_str!("ask.py")) } else { (LIBRARY, "") };
    let scratch = tempfile::tempdir()?;
    let given = env.iter().map(|(name, value)| (name.as_str(), value.as_str()));
    let path = std::env::var_os("PATH").unwrap_or_default();
    let path = std::env::join_paths(tools.map(Into::into).into_iter().chain(std::env::split_paths(&path)))?;
    let output = std::process::Command::new("bash")
        .args(["-c", include_str!("ask.sh"), "InferenceX", checkout.root.as_str(), program])
        .args(given.chain(FIXED).map(|(name, value)| format!("{name}={value}")))
        .env_clear()
        .env("PATH", path)
        .envs(["TMPDIR", "PYTHONPYCACHEPREFIX"].map(|name| (name, scratch.path())))
        .current_dir(&scratch)
        .output()
        .context("cannot run bash")?;
    let said = String::from_utf8_lossy(&output.stderr);
    let has_answered = output.status.success() && !output.stdout.is_empty();
    ensure!(has_answered, "InferenceX's {library} refused to build the command:\n{}", said.trim());
    Ok(String::from_utf8(output.stdout)?)
}

fn from_bash(printed: &str) -> anyhow::Result<Answer> {
    let fields: Vec<&str> = printed.split_terminator('\0').collect();
    let [install_function, corpus, command, variables @ ..] = &fields[..] else {
        bail!("InferenceX's {LIBRARY} ended the shell early");
    };
    // InferenceX splits its command on white space too.
    let words: Vec<&str> = command.split_whitespace().collect();
    let ["aiperf", argv @ ..] = &words[..] else {
        bail!("build_replay_cmd built no command for $AIPERF_CLI: {command:?}");
    };
    ensure!(!corpus.is_empty(), "resolve_trace_source named no corpus to $AIPERF_HF_CLI");
    let variables = variables.iter().filter_map(|variable| variable.split_once('='));
    Ok(Answer {
        install_function: install_function.to_string(),
        read: None,
        corpus: corpus.to_string(),
        argv: argv.iter().map(|word| word.to_string()).collect(),
        env: variables.map(|(name, value)| (name.to_owned(), value.to_owned())).collect(),
    })
}

fn from_python(printed: &str) -> anyhow::Result<Answer> {
    let mut answer: Answer = serde_json::from_str(printed).context("InferenceX's Python client gave no command")?;
    // A command with no scenario is for the program `agentx`, which is `aiperf` with this one as its default.
    if !Options::parse(&answer.argv).has("--scenario") {
        answer.argv.extend(["--scenario", "agentx"].map(String::from));
    }
    Ok(answer)
}
