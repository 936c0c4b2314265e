//! The replay command as InferenceX builds it, and how the run asked for differs from a canonical one.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, bail, ensure};
use camino::{Utf8Path, Utf8PathBuf};
use serde_json::{Map, Value, json};

use super::checkout::Checkout;
use super::library::{self, Answer, Env};
use super::recipe::ForClient;
use crate::judge::Rules;
use crate::options::Options;
use crate::values::plain;
use crate::window::Corpus;

/// The commits whose results are called canonical: the default, and the one that Magpie takes for the Python client.
const PINS: [&str; 2] = ["408c015be4b22d14c69518643609669405507077", "404c7e1ad2350dce1db7aa99acb5cd87a583a38c"];

#[derive(clap::Args)]
pub struct Args {
    /// An InferenceX checkout
    checkout: Utf8PathBuf,
    /// The commit that it is at. Any but a pin is a difference
    #[arg(long, default_value = "an unknown commit", hide_default_value = true)]
    commit: String,
    /// The model's name on the hub, which is also the tokenizer's
    #[arg(long)]
    model: String,
    /// InferenceX's name for the model family, such as dsv4. It chooses the corpus [default: looked up by --model]
    #[arg(long, default_value = "", hide_default_value = true)]
    model_prefix: String,
    /// InferenceX's name for the server, such as sglang or dynamo-vllm
    #[arg(long)]
    framework: String,
    /// InferenceX's fast mode
    #[arg(long)]
    fast: bool,
    /// Seconds to measure; 0 for the mode's
    #[arg(long, default_value_t = 0)]
    duration: u64,
    /// The server's context window; 0 for the model's
    #[arg(long, default_value_t = 0)]
    context: u64,
    /// The share of requests that may fail before AIPerf gives up, if more than InferenceX allows
    #[arg(long, default_value_t = 0.0, hide_default_value = true)]
    max_error_rate: f64,
    /// Replay a local folder of Weka traces in place of the corpus
    #[arg(long)]
    local_traces: bool,
    /// The corpus is a folder of no known revision
    #[arg(long)]
    local_corpus: bool,
    /// The `client` that `pipe inferencex recipe` printed
    #[arg(long, value_name = "JSON", default_value = "{}", value_parser = |json: &str| serde_json::from_str::<ForClient>(json))]
    recipe: ForClient,
    /// Your own variables, as a JSON object
    #[arg(long, value_name = "JSON", default_value = "{}", value_parser = variables)]
    env: Env,
    /// An aiperf executable, which must know every flag of the command
    #[arg(long)]
    client: Option<Utf8PathBuf>,
}

fn variables(json: &str) -> anyhow::Result<Env> {
    let table: Map<String, Value> = serde_json::from_str(json)?;
    Ok(table.iter().map(|(name, value)| (name.clone(), plain(value))).collect())
}

pub fn build(args: &Args) -> anyhow::Result<Value> {
    let checkout = Checkout::open(&args.checkout)?;
    ensure!(!args.model.contains(char::is_whitespace), "InferenceX's command cannot hold a model name with a space");
    let known_prefix = match args.recipe.model_prefix.as_str() {
        "" => super::master::prefix_of(&checkout, &args.model)?,
        of_recipe => Some(of_recipe.to_owned()),
    };
    let given_prefix = Some(args.model_prefix.as_str()).filter(|prefix| !prefix.is_empty());
    let prefix = given_prefix.or(known_prefix.as_deref()).unwrap_or("custom");
    let env_for = |prefix: &str| -> Env {
        library::canonical_env(&args.model, prefix, &args.framework)
            .into_iter()
            .chain(args.recipe.env.clone())
            .collect()
    };
    let launch = |env: &Env| launch(&checkout, env, args.client.as_deref().and_then(Utf8Path::parent));
    // The prefix chooses the corpus, so where InferenceX knows the model, only its own choice is canonical.
    let canonical = launch(&env_for(known_prefix.as_deref().unwrap_or(prefix)))?;

    let mut env = env_for(prefix);
    env.extend(changes(args)?);
    let mut run = launch(&env)?;
    // A limit drops the traces that exceed it. In the window that a corpus is cut to fit, it would drop none.
    if args.context != 0 && (args.local_traces || args.context < Corpus::named(&run.corpus).window) {
        env.insert("AIPERF_MAX_CONTEXT_LENGTH".into(), args.context.to_string());
        run = launch(&env)?;
    }
    let is_ignored =
        |name: &&String| is_library_input(name) && run.read.as_ref().is_some_and(|read| !read.contains(*name));
    if let Some(name) = args.env.keys().find(is_ignored) {
        bail!("this InferenceX does not read {name}: give AIPerf's own option in client_args");
    }
    // InferenceX exports its own value of some variables, whatever it was given.
    run.env.extend(args.env.clone().into_iter().filter(|(name, _)| !is_library_input(name)));
    let mut differences = args.recipe.differences.clone();
    if !PINS.contains(&args.commit.as_str()) {
        differences.push(format!("InferenceX is at {}, not at the pin {}", args.commit, PINS[0]));
    }
    differences.extend(compare(&canonical, &run));
    if args.local_traces {
        differences.push(format!("the traces are local, not {}", canonical.corpus));
        use_local_traces(&mut run.argv)?;
    } else if args.local_corpus {
        differences.push("the corpus is a local copy, of no known revision".into());
    }
    if let Some(client) = &args.client {
        super::client::check_flags(client, &run.argv)?;
    }
    let corpus = (!args.local_traces).then_some(run.corpus);
    Ok(json!({
        "format": 1,
        "argv": run.argv,
        "env": run.env,
        "differences": differences,
        "corpus": corpus,
        "model_prefix": prefix,
    }))
}

/// The variables by which this run departs from a canonical one.
fn changes(args: &Args) -> anyhow::Result<Env> {
    let canonical = library::canonical_env("", "", "");
    if let Some(name) = args.env.keys().find(|name| library::is_fixed(name) || canonical.contains_key(*name)) {
        bail!("the client's environment may not set {name}, which pipe derives from the params");
    }
    let mut env = args.env.clone();
    if args.fast {
        ensure!(args.duration == 0, "fast mode has a fixed duration: to choose one, use canonical mode");
        env.insert("AIPERF_EXPERIMENTAL_FAST".into(), "1".into());
    } else if args.duration != 0 {
        env.insert("DURATION".into(), args.duration.to_string());
    }
    if args.max_error_rate > Rules::default().max_error_rate {
        env.insert("AIPERF_LIVE_FAILED_REQUEST_THRESHOLD".into(), args.max_error_rate.to_string());
    }
    Ok(env)
}

/// The library's command, with the two flags that InferenceX's launcher adds to it.
fn launch(checkout: &Checkout, env: &Env, tools: Option<&Utf8Path>) -> anyhow::Result<Answer> {
    let mut answer = library::ask(checkout, env, tools)?;
    answer.env.retain(|name, _| !is_library_input(name));
    let mut add = |words: &[&str]| {
        if !answer.argv.iter().any(|word| word == words[0]) {
            answer.argv.extend(words.iter().map(|word| word.to_string()));
        }
    };
    if env.get("AIPERF_APPLY_CHAT_TEMPLATE").is_some_and(|value| value == "true") {
        add(&["--apply-chat-template"]);
    }
    if let Some(seconds) = env.get("AIPERF_BENCHMARK_GRACE_PERIOD") {
        add(&["--benchmark-grace-period", seconds]);
    }
    Ok(answer)
}

fn use_local_traces(argv: &mut Vec<String>) -> anyhow::Result<()> {
    let at = argv.windows(2).position(|pair| pair[0] == "--public-dataset");
    let at = at.context("InferenceX's command has no --public-dataset to replace with local traces")?;
    argv.splice(at..at + 2, ["--custom-dataset-type", "weka_trace", "--input-file", "{traces}"].map(String::from));
    // Always last, since a short duration adds it too and every duration should share one prepared dataset.
    argv.retain(|word| word != "--unsafe-override");
    argv.push("--unsafe-override".into());
    Ok(())
}

fn is_library_input(name: &str) -> bool {
    LIBRARY_INPUTS.contains(&name) || name.starts_with("AGENTIC_") || name.starts_with("WEKA_")
}

/// Variables that InferenceX's scripts read and AIPerf does not. What they change shows in the flags.
const LIBRARY_INPUTS: [&str; 13] = [
    "AIPERF_APPLY_CHAT_TEMPLATE",
    "AIPERF_BENCHMARK_GRACE_PERIOD",
    "AIPERF_DYNAMO_SESSION_TIMEOUT_SECONDS",
    "AIPERF_EXPERIMENTAL_FAST",
    "AIPERF_EXTRA_INPUTS",
    "AIPERF_FAILED_REQUEST_THRESHOLD",
    "AIPERF_LIVE_FAILED_REQUEST_THRESHOLD",
    "AIPERF_MAX_CONTEXT_LENGTH",
    "AIPERF_PYTHON_VERSION",
    "AIPERF_TRACE_IDLE_GAP_CAP_SECONDS",
    "AIPERF_UNSAFE_OVERRIDE",
    "AIPERF_USE_DYNAMO_CONV_AWARE_ROUTING",
    "AIPERF_WARMUP_REQUESTS_PER_LANE",
];

/// How requests reach the server belongs to the deployment, and InferenceX's recipes vary it too.
const TRANSPORT: [&str; 3] = ["AIPERF_HTTP_", "--use-dynamo-conv-aware-routing", "--dynamo-session-timeout-seconds"];

fn compare(canonical: &Answer, run: &Answer) -> Vec<String> {
    let (wanted, got) = (settings(canonical), settings(run));
    let names: BTreeSet<&String> = wanted.keys().chain(got.keys()).collect();
    let show = |value: Option<&String>| value.map_or("unset", String::as_str).to_owned();
    names
        .into_iter()
        .filter(|name| wanted.get(*name) != got.get(*name) && !TRANSPORT.iter().any(|start| name.starts_with(start)))
        .map(|name| format!("{name} is {}; InferenceX has it {}", show(got.get(name)), show(wanted.get(name))))
        .collect()
}

/// Each flag with its values, and each variable that AIPerf itself reads.
fn settings(answer: &Answer) -> BTreeMap<String, String> {
    let variables = answer.env.clone().into_iter().filter(|(name, _)| name.starts_with("AIPERF_"));
    Options::parse(&answer.argv).summary().into_iter().chain(variables).collect()
}
