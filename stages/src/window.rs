//! `pipe check-window`: refuses a context window that the workload would overflow, before any server is started for it.

use std::process::ExitCode;
use std::time::Duration;

use camino::Utf8PathBuf;
use serde_json::{Value, json};

use crate::options::Options;
use crate::outcome::{Outcome, Verdict};
use crate::replay::command::Command;
use crate::trace;

/// The sizes of one of InferenceX's corpora, in tokens.
pub struct Corpus {
    /// The length that its publisher cut the requests to. A shorter window is sure to overflow.
    longest: u64,
    /// The window that it is meant for, which has room for replies and the chat template too.
    pub window: u64,
}

impl Corpus {
    pub fn named(name: &str) -> Self {
        match name.ends_with("-256k") {
            true => Self { longest: 256_000, window: 262_144 },
            false => Self { longest: 990_016, window: 1_048_576 },
        }
    }
}

#[derive(clap::Args)]
pub struct Args {
    /// The tokens of the longest request, unless the command names a corpus
    #[arg(long, default_value_t = 0)]
    needed: u64,
    /// The AIPerf command, as JSON
    #[arg(long, value_name = "JSON")]
    command: Command,
    /// A local folder that stands for the command's corpus
    #[arg(long, value_name = "FOLDER")]
    corpus: Option<Utf8PathBuf>,
    /// A server that is already up, whose own word counts first
    #[arg(long, requires = "name")]
    url: Option<String>,
    /// The name that it serves the model under
    #[arg(long)]
    name: Option<String>,
    /// The window that the params set, or 0
    #[arg(long, default_value_t = 0)]
    context: u64,
    /// The window that a recipe sets, or 0
    #[arg(long, default_value_t = 0)]
    recipe_context: u64,
    /// The model's folder
    #[arg(long, value_name = "FOLDER")]
    model: Utf8PathBuf,
    /// The server's options, as a JSON list of tables. They may override the model's config
    #[arg(long, value_name = "JSON", default_value = "[]", value_parser = options)]
    server_args: Options,
}

fn options(json: &str) -> anyhow::Result<Options> {
    Options::of_layers(&serde_json::from_str::<Vec<Value>>(json)?)
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let window = args.window()?;
    let mut outcome = Outcome::default();
    outcome.details.extend([("format".into(), json!(1)), ("window".into(), json!(window.map(|(tokens, _)| tokens)))]);
    if let Some((window, source)) = window
        && let Some(needed) = args.needed_beyond(window)?
    {
        let need = match &args.command.corpus {
            Some(name) => format!(
                "{name} has requests of {needed}. Use a model with a window of {}, or set context = {window} to leave \
                 out the traces that do not fit",
                Corpus::named(name).window
            ),
            None => format!("the workload needs {needed}"),
        };
        outcome.demote(Verdict::Invalid, format!("{source} gives a context window of {window} tokens, and {need}"));
    }
    outcome.conclude(".".into())
}

impl Args {
    /// With what states it. `None` if nothing does.
    fn window(&self) -> anyhow::Result<Option<(u64, &'static str)>> {
        let stated = [
            (self.served_window().unwrap_or(0), "the server's /v1/models"),
            (self.context, "the param `context`"),
            (self.recipe_context, "the recipe"),
        ];
        if let Some(stated) = stated.into_iter().find(|(window, _)| *window > 0) {
            return Ok(Some(stated));
        }
        let overrides =
            ["hf-overrides", "json-model-override-args"].into_iter().find_map(|flag| self.server_args.value(flag));
        let overrides = overrides.and_then(|json| serde_json::from_str(json).ok()).unwrap_or_default();
        Ok(trace::model::window(&self.model, &overrides)?.map(|window| (window, "the model's config.json")))
    }

    /// A server that does not answer is left for its trial to report.
    fn served_window(&self) -> Option<u64> {
        let request = crate::http::agent(Duration::from_secs(30)).get(format!("{}/v1/models", self.url.as_ref()?));
        let listed: Value = request.call().ok()?.body_mut().read_json().ok()?;
        let model = listed["data"].as_array()?.iter().find(|model| model["id"].as_str() == self.name.as_deref())?;
        // The first is vLLM's and SGLang's, and the second Dynamo's.
        model["max_model_len"].as_u64().or(model["context_window"].as_u64())
    }

    /// The tokens of the longest request, if that is more than `window`.
    fn needed_beyond(&self, window: u64) -> anyhow::Result<Option<u64>> {
        let stated = self.command.corpus.as_deref().map_or(self.needed, |name| Corpus::named(name).longest);
        // AIPerf leaves out the traces that exceed this.
        let limit = self.command.options().value("--max-context-length").and_then(|limit| limit.parse().ok());
        let mut needed = stated.min(limit.unwrap_or(u64::MAX));
        // A local corpus may hold other traces than the published one. It is large, so it is read only if that matters.
        let local = self.corpus.as_ref().map(|folder| folder.join("traces.jsonl"));
        if let Some(traces) = local.filter(|traces| needed > window && traces.exists()) {
            needed = needed.min(trace::largest_context(&traces)?);
        }
        Ok((needed > window).then_some(needed))
    }
}
