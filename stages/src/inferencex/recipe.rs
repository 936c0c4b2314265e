//! Resolving one point of a master config's entry to a server and its client's environment.

use anyhow::{Context, bail, ensure};
use camino::Utf8PathBuf;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use super::acceptance::{self, Draft};
use super::checkout::{Checkout, Layout};
use super::library::Env;
use super::master::{self, Arm, Entry};
use super::srt::{self, Variant};
use crate::yaml::plain;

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
    /// An entry of its master configs; `*` matches any text
    name: String,
    #[arg(long)]
    conc: u64,
    /// An arm's label, some words of it, or a recipe's override, where several have this concurrency
    #[arg(long, default_value = "", hide_default_value = true)]
    variant: String,
    /// Consider only entries for this engine
    #[arg(long)]
    engine: Option<String>,
    /// Consider only entries for this model
    #[arg(long)]
    model: Option<String>,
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

struct Point<'a> {
    arm: &'a Arm,
    file: &'a str,
    variant: Variant,
    dram_gb: u64,
}

pub fn resolve(args: &Args) -> anyhow::Result<Value> {
    let checkout = Checkout::open(&args.checkout)?;
    let (name, entry) = choose_entry(&checkout, args)?;
    ensure!(
        checkout.layout == Layout::E2e,
        "{name} has no recipe file: the legacy layout keeps server arguments in bash, under \
         benchmarks/single_node/agentic/. Use a commit that has inferencex-e2e/, or set server_args yourself"
    );
    let point =
        choose_point(&checkout, &entry, args).with_context(|| format!("{name} at concurrency {}", args.conc))?;
    describe(&checkout, &name, &entry, &point, args)
        .with_context(|| format!("cannot serve {}:{}", point.file, point.variant.name))
}

fn choose_entry(checkout: &Checkout, args: &Args) -> anyhow::Result<(String, Entry)> {
    let entries = master::read_all(checkout)?;
    let wanted = [("framework", &args.engine), ("model", &args.model)];
    let differing = |entry: &Value| {
        wanted.iter().find_map(|(key, value)| Some((*key, value.as_ref().filter(|value| entry[key] != **value)?)))
    };
    if let Some(raw) = entries.get(&args.name) {
        let entry = Entry::parse(&args.name, raw)?;
        if let Some((key, value)) = differing(raw) {
            let param = if key == "model" { key } else { "preset" };
            bail!("{} is not for {value}: set {param} = {}", args.name, raw[key]);
        }
        return Ok((args.name.clone(), entry));
    }
    let pattern = regex::Regex::new(&format!("^{}$", regex::escape(&args.name).replace(r"\*", ".*")))?;
    let fits = |entry: &Value| master::is_agentx(entry) && entry["multinode"] != true && differing(entry).is_none();
    let matching: Vec<_> = entries.iter().filter(|(name, entry)| pattern.is_match(name) && fits(entry)).collect();
    let scope: String = wanted.iter().filter_map(|(key, value)| Some(format!(", {key} {}", value.as_ref()?))).collect();
    match matching[..] {
        [(name, raw)] => Ok((name.clone(), Entry::parse(name, raw)?)),
        [] => bail!(
            "no single-node AgentX entry matches {}{scope}. The nearest are:{}",
            args.name,
            master::nearest(&entries, &args.name)
        ),
        _ => {
            let names: String = matching.iter().map(|(name, _)| format!("\n  {name}")).collect();
            bail!("several entries match {}{scope}. Set recipe to one of:{names}", args.name)
        }
    }
}

fn choose_point<'a>(checkout: &Checkout, entry: &'a Entry, args: &Args) -> anyhow::Result<Point<'a>> {
    let by_override = args.variant == "base" || args.variant.contains("override_");
    let by_label = entry.arms().any(|(_, arm)| arm.label() == args.variant);
    let mut points = Vec::new();
    // Arms that no variant describes still count as choices, so that a point is never picked by another's fault.
    let mut unresolved = Vec::new();
    for (scenario, arm) in entry.arms() {
        let named = if by_label { arm.label() == args.variant } else { by_override || arm.has_words(&args.variant) };
        if !named || !arm.concurrencies().contains(&args.conc) {
            continue;
        }
        let reference =
            arm.srt_recipe.as_deref().with_context(|| format!("the arm {} has no srt-recipe", arm.label()))?;
        let (file, selector) = reference.split_once(':').unwrap_or((reference, ""));
        let dram_gb = entry.dram_gb(scenario, arm, &checkout.root)?;
        let mut variants = srt::variants(&checkout.root.join(file))?;
        let only_base = variants.len() == 1;
        variants.retain(|variant| match selector {
            "" => only_base || variant.name != "base",
            _ => variant.name == selector || variant.name.starts_with(&format!("{selector}[")),
        });
        variants.retain(|variant| !by_override || variant.name == args.variant);
        let (found_before, mut reasons) = (points.len(), String::new());
        for variant in variants {
            match variant.mismatch(entry, arm, args.conc, dram_gb)? {
                Some(reason) => reasons += &format!("\n  {}: {reason}", variant.name),
                None => points.push(Point { arm, file, variant, dram_gb }),
            }
        }
        if points.len() == found_before {
            let named = if by_override { format!(" named {}", args.variant) } else { String::new() };
            unresolved.push((arm, format!("no variant{named} in {reference} fits the arm {}{reasons}", arm.label())));
        }
    }
    if points.len() == 1 && (by_override || unresolved.is_empty()) {
        return Ok(points.remove(0));
    }
    if !points.is_empty() {
        let resolved = points.iter().map(|point| format!("\n  {} (or {})", point.arm.label(), point.variant.name));
        let choices: String =
            resolved.chain(unresolved.iter().map(|(arm, _)| format!("\n  {}", arm.label()))).collect();
        bail!("several points match. Set variant to one of:{choices}");
    }
    if !unresolved.is_empty() {
        bail!("{}", unresolved.into_iter().map(|(_, reasons)| reasons).collect::<Vec<_>>().join("\n"));
    }
    let arms: String = entry.arms().map(|(_, arm)| format!("\n  {}: {:?}", arm.label(), arm.concurrencies())).collect();
    let named = if args.variant.is_empty() { String::new() } else { format!(" for the variant {}", args.variant) };
    bail!("no such point{named}. The variants and their concurrencies are:{arms}")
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

    let mut options = variant.args();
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
        Some(draft) => draft.length(&checkout.root, &entry.model_prefix, &args.thinking)?,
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
    client_env.retain(|name, _| ["AIPERF_", "AGENTIC_", "WEKA_"].iter().any(|start| name.starts_with(start)));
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
