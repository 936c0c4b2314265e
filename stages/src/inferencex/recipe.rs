//! One point of a master config's entry as a server and its client's environment.

use anyhow::{Context, bail, ensure};
use camino::Utf8PathBuf;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use super::acceptance::{self, Draft};
use super::acceptance_tables;
use super::checkout::{Checkout, Layout};
use super::choose::{self, Point, Wanted};
use super::library::Env;
use super::master::Entry;
use crate::values::plain;

/// Options that a server stage derives from inputs of its own.
const SERVER_INPUTS: [&str; 8] = [
    "served-model-name",
    "tensor-parallel-size",
    "pipeline-parallel-size",
    "expert-parallel-size",
    "ep-size",
    "enable-expert-parallel",
    "context-length",
    "max-model-len",
];

#[derive(clap::Args)]
pub struct Args {
    /// An InferenceX checkout
    checkout: Utf8PathBuf,
    #[command(flatten)]
    wanted: Wanted,
    /// Your edits of the recipe's options, as a JSON object. They may change how the server speculates
    #[arg(long, value_name = "JSON", default_value = "{}", value_parser = object)]
    server_args: Map<String, Value>,
    /// Your edits of the recipe's variables, as a JSON object
    #[arg(long, value_name = "JSON", default_value = "{}", value_parser = object)]
    server_env: Map<String, Value>,
    /// The column of the acceptance tables
    #[arg(long, default_value = "thinking_on", value_parser = ["thinking_on", "thinking_off"])]
    thinking: String,
    /// The server already has the packages that the recipe would install at its start
    #[arg(long)]
    prepared: bool,
}

fn object(json: &str) -> serde_json::Result<Map<String, Value>> {
    serde_json::from_str(json)
}

/// What a recipe asks of the replay command.
#[derive(Clone, Default, Deserialize, Serialize)]
#[serde(default)]
pub struct ForClient {
    pub model_prefix: String,
    pub env: Env,
    pub differences: Vec<String>,
}

pub fn resolve(args: &Args) -> anyhow::Result<Value> {
    let checkout = Checkout::open(&args.checkout)?;
    let (name, entry) = choose::entry(&checkout, &args.wanted)?;
    ensure!(
        checkout.layout != Layout::Legacy,
        "{name} has no recipe file: the legacy layout keeps server arguments in bash, under \
         benchmarks/single_node/agentic/. Use a commit that has inferencex-e2e/, or set server_args yourself"
    );
    let point = choose::point(&checkout, &entry, &args.wanted)
        .with_context(|| format!("{name} at concurrency {}", args.wanted.conc))?;
    describe(&checkout, &name, &entry, &point, args)
        .with_context(|| format!("cannot serve {}:{}", point.file, point.variant.name))
}

fn describe(checkout: &Checkout, name: &str, entry: &Entry, point: &Point, args: &Args) -> anyhow::Result<Value> {
    let Point { arm, variant, .. } = point;
    variant.check_supported()?;
    if let Some(packages) = variant.setup_packages().filter(|_| !args.prepared) {
        bail!(
            "it installs {packages} as it starts, and servers start offline: add that to {} and set image",
            entry.image
        );
    }
    ensure!(arm.pp == 1 && arm.pcp_size == 1, "InferenceX's single-node recipes have no pp or pcp-size above 1");

    let mut options = variant.engine_args();
    let tp = options.get("tensor-parallel-size").and_then(Value::as_u64);
    let tp = tp.unwrap_or(if entry.framework == "vllm" { 1 } else { arm.tp });
    let context = options.get("context-length").or(options.get("max-model-len")).map_or("0".into(), plain);
    let context: u64 = context.parse().with_context(|| format!("its context length is {context}"))?;
    options.retain(|name, _| !SERVER_INPUTS.contains(&name.as_str()) && !acceptance::is_simulation(name));
    let mut env = variant.server_env();
    env.retain(|name, _| !acceptance::is_simulation(name));

    // A changed draft length has its own acceptance, so the caller's edits count here.
    if let Some(name) =
        args.server_args.keys().chain(args.server_env.keys()).find(|name| acceptance::is_simulation(name))
    {
        bail!("{name} cannot be set beside a recipe, whose acceptance comes from InferenceX's tables");
    }
    let edited = options.iter().chain(&args.server_args);
    let edited = edited.map(|(name, value)| (name.trim_start_matches('-').replace('_', "-"), value.clone())).collect();
    let draft = Draft::of(&entry.framework, &edited)?;
    let length = match &draft {
        Some(draft) => acceptance_tables::length(draft, &checkout.root, &entry.model_prefix, &args.thinking)?,
        None => None,
    };
    let (mut speculation_args, acceptance_env) = acceptance::simulation(&entry.framework, length, &edited)?;
    env.extend(acceptance_env);
    let draft_model = draft.as_ref().and_then(Draft::hub_model);
    if draft_model.is_some() {
        acceptance::place_draft(&entry.framework, &mut speculation_args);
    }
    let spec_decoding = match (draft.is_some(), Draft::of(&entry.framework, &variant.args())?.is_some()) {
        (false, true) => "none",
        (true, false) => "mtp",
        _ => &arm.spec_decoding,
    };

    // The rest of a recipe's client variables only label the point, and would make each point's command a new one.
    let mut client_env = variant.client_env();
    let metric_prefix = client_env.remove("AIPERF_REQUIRED_SERVER_METRIC_PREFIX");
    client_env.retain(|name, _| super::is_client_variable(name));
    let router =
        variant.has_idle_router().then_some("ATOM is measured directly; InferenceX measures it through atomesh");
    let differences = Vec::from_iter(router.map(str::to_owned));
    let client = ForClient { model_prefix: entry.model_prefix.clone(), env: client_env, differences };
    Ok(json!({
        "format": 1,
        "name": name,
        "variant": arm.label(),
        "source": format!("{}:{}", point.file, variant.name),
        "engine": entry.framework,
        "model": entry.model,
        "image": entry.image,
        "gpus": arm.gpus(),
        "tp": tp,
        "ep": arm.ep,
        "context": context,
        "args": options,
        "env": env,
        "draft_model": draft_model,
        "acceptance_length": length,
        "speculation_args": speculation_args,
        "ready_timeout": variant.ready_seconds().map(|seconds| format!("{seconds}s")),
        "client": client,
        "expect_metrics": Vec::from_iter(metric_prefix.as_deref().map(regex::escape)),
        "precision": entry.precision,
        "dcp": arm.dcp_size,
        "dp_attention": arm.dp_attn,
        "spec_decoding": spec_decoding,
        "kv_offloading": arm.kv_offloading,
        "kv_offload_backend": arm.backend(),
        "kv_offload_metadata": arm.kv_offload_backend,
        "dram_gb": point.dram_gb,
    }))
}
