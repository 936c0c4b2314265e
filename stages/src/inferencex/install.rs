//! What InferenceX would install as its client, found without letting it install anything.

use anyhow::{Context, bail};
use regex::Regex;
use serde::Serialize;

use super::checkout::{Checkout, Layout, PYTHON_CLIENT};
use super::library;

const USUAL_PYTHON: &str = "3.11";
/// InferenceX's fork of AIPerf, as it is published.
const HARNESS: &str = "agentx-harness";

#[derive(Serialize)]
pub struct Install {
    format: u32,
    layout: Layout,
    /// The AIPerf submodule, unless the client is among the requirements.
    client: Option<String>,
    python: String,
    requirements: Vec<String>,
}

impl Install {
    pub fn of(checkout: &Checkout) -> anyhow::Result<Self> {
        let (python, requirements) = match checkout.layout {
            Layout::Python => of_python_client(checkout)?,
            Layout::Legacy | Layout::E2e => {
                let mut answer = library::ask(checkout, &library::canonical_env("model", "custom", "vllm"), None)?;
                (answer.env.remove("AIPERF_PYTHON_VERSION"), pip_arguments(&answer.install_function, checkout)?)
            }
        };
        let is_published = requirements.iter().any(|requirement| requirement.starts_with(HARNESS));
        Ok(Self {
            format: 1,
            layout: checkout.layout,
            client: (!is_published).then(|| checkout.submodule()),
            python: python.unwrap_or_else(|| USUAL_PYTHON.into()),
            requirements,
        })
    }
}

/// Its files are read and not imported, since there may be no Python yet that is new enough.
fn of_python_client(checkout: &Checkout) -> anyhow::Result<(Option<String>, Vec<String>)> {
    let read = |name| crate::text::read(&checkout.root.join(PYTHON_CLIENT).join(name));
    let venv = read("venv.py")?;
    let python = Regex::new(r#"(?m)^PYTHON_VERSION\b.*"([\d.]+)""#)?.captures(&venv).map(|found| found[1].to_owned());
    Ok((python, requirement_lines(&read("requirements.txt")?).collect()))
}

fn requirement_lines(file: &str) -> impl Iterator<Item = String> {
    file.lines().map(str::trim).filter(|line| !line.is_empty() && !line.starts_with('#')).map(str::to_owned)
}

/// What the `uv pip install` line of a bash function installs beside the submodule.
fn pip_arguments(function: &str, checkout: &Checkout) -> anyhow::Result<Vec<String>> {
    let install = function.lines().find_map(|line| Some(line.split_once(" pip install ")?.1));
    let words = install.and_then(|line| shlex::split(line.trim_end_matches(';')));
    let mut words = words.context("install_agentic_deps has no `pip install` line")?.into_iter();
    let mut requirements = Vec::new();
    while let Some(word) = words.next() {
        match word.as_str() {
            "||" | "&&" => break,
            "--python" | "-e" => drop(words.next()),
            "-r" => {
                let file = words.next().unwrap_or_default().replace("$AGENTIC_DIR", "utils/agentic-benchmark");
                requirements.extend(requirement_lines(&crate::text::read(&checkout.root.join(file))?));
            }
            _ if word.starts_with('-') || word.contains('$') => {
                bail!("install_agentic_deps passes {word} to pip, which pipe does not understand")
            }
            _ => requirements.push(word),
        }
    }
    Ok(requirements)
}
