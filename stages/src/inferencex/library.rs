//! Asking InferenceX's bash library what it would install and run, without letting it do either.

use std::collections::BTreeMap;

use anyhow::{Context, bail, ensure};

use super::checkout::{Checkout, LIBRARY};

pub type Env = BTreeMap<String, String>;

/// What the library is told of every run. `pipe replay` fills the placeholders.
const FIXED: [(&str, &str); 10] = [
    ("AIPERF_SERVER_URL", "{url}"),
    ("AIPERF_SERVER_METRICS_URLS", "{metrics_urls}"),
    ("CONC", "{conc}"),
    ("RESULT_DIR", "{out}"),
    ("RESULT_FILENAME", "aggregate"),
    ("PORT", "8888"),
    ("EVAL_ONLY", "false"),
    ("IS_MULTINODE", "false"),
    ("REQUIRE_POWER", "0"),
    ("KV_OFFLOADING", "none"),
];

#[derive(Debug)]
pub struct Answer {
    install_function: String,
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

pub fn ask(checkout: &Checkout, env: &Env) -> anyhow::Result<Answer> {
    let scratch = tempfile::tempdir()?;
    let given = env.iter().map(|(name, value)| (name.as_str(), value.as_str()));
    let output = std::process::Command::new("bash")
        .args(["-c", include_str!("ask.sh"), "InferenceX", checkout.root.as_str()])
        .args(given.chain(FIXED).map(|(name, value)| format!("{name}={value}")))
        .env_clear()
        .envs(std::env::var_os("PATH").map(|path| ("PATH", path)))
        .envs(["TMPDIR", "PYTHONPYCACHEPREFIX"].map(|name| (name, scratch.path())))
        .current_dir(&scratch)
        .output()
        .context("cannot run bash")?;
    let said = String::from_utf8_lossy(&output.stderr);
    ensure!(output.status.success(), "InferenceX's {LIBRARY} refused to build the command:\n{}", said.trim());

    let printed = String::from_utf8(output.stdout)?;
    let fields: Vec<&str> = printed.split_terminator('\0').collect();
    let [install_function, corpus, command, variables @ ..] = &fields[..] else {
        bail!("InferenceX's {LIBRARY} ended the shell early:\n{}", said.trim());
    };
    // InferenceX splits its command on white space too.
    let words: Vec<&str> = command.split_whitespace().collect();
    let ["aiperf", argv @ ..] = &words[..] else {
        bail!("build_replay_cmd built no command for $AIPERF_CLI: {command:?}");
    };
    ensure!(!corpus.is_empty(), "resolve_trace_source named no corpus to $AIPERF_HF_CLI");
    for placeholder in ["{url}", "{conc}", "{out}"] {
        ensure!(command.contains(placeholder), "build_replay_cmd left no place for {placeholder}: {command}");
    }
    let env = variables
        .iter()
        .filter_map(|variable| variable.split_once('='))
        .filter(|(name, _)| name.starts_with("AIPERF_") && !is_fixed(name))
        .map(|(name, value)| (name.to_owned(), value.to_owned()));
    Ok(Answer {
        install_function: install_function.to_string(),
        corpus: corpus.to_string(),
        argv: argv.iter().map(|word| word.to_string()).collect(),
        env: env.collect(),
    })
}

impl Answer {
    /// What InferenceX installs beside AIPerf, read from the text of its `uv pip install` line.
    pub fn requirements(&self, checkout: &Checkout) -> anyhow::Result<Vec<String>> {
        let install = self.install_function.lines().find_map(|line| Some(line.split_once(" pip install ")?.1));
        let words = install.and_then(|line| shlex::split(line.trim_end_matches(';')));
        let mut words = words.context("install_agentic_deps has no `pip install` line")?.into_iter();
        let mut requirements = Vec::new();
        while let Some(word) = words.next() {
            match word.as_str() {
                "||" | "&&" => break,
                "--python" | "-e" => drop(words.next()),
                "-r" => {
                    let file = words.next().unwrap_or_default().replace("$AGENTIC_DIR", "utils/agentic-benchmark");
                    requirements.extend(crate::text::read(&checkout.root.join(file))?.lines().map(str::to_owned));
                }
                _ if word.starts_with('-') || word.contains('$') => {
                    bail!("install_agentic_deps passes {word} to pip, which pipe does not understand")
                }
                _ => requirements.push(word),
            }
        }
        Ok(requirements)
    }
}
