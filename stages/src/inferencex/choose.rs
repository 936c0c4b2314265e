//! From a name, a concurrency and a variant to one point of a master config, or to the choices.

use anyhow::bail;
use serde_json::Value;

use super::checkout::Checkout;
use super::master::{self, Arm, Entry};
use super::srt::{self, Variant};

#[derive(clap::Args)]
pub struct Wanted {
    /// An entry of its master configs; `*` matches any text
    pub name: String,
    /// The concurrency
    #[arg(long)]
    pub conc: u64,
    /// An arm's label, some words of it, or a recipe's override, where several have this concurrency
    #[arg(long, default_value = "", hide_default_value = true)]
    variant: String,
    /// Consider only entries for this engine
    #[arg(long)]
    engine: Option<String>,
    /// Consider only entries for this model
    #[arg(long)]
    model: Option<String>,
}

pub struct Point<'a> {
    pub arm: &'a Arm,
    pub file: String,
    pub variant: Variant,
    pub dram_gb: u64,
}

pub fn entry(checkout: &Checkout, wanted: &Wanted) -> anyhow::Result<(String, Entry)> {
    let entries = master::read_all(checkout)?;
    let required = [("framework", &wanted.engine), ("model", &wanted.model)];
    let differing = |entry: &Value| {
        required.iter().find_map(|(key, value)| Some((*key, value.as_ref().filter(|value| entry[key] != **value)?)))
    };
    if let Some(raw) = entries.get(&wanted.name) {
        let entry = Entry::parse(&wanted.name, raw)?;
        if let Some((key, value)) = differing(raw) {
            let param = if key == "model" { key } else { "preset" };
            bail!("{} is not for {value}: set {param} = {}", wanted.name, raw[key]);
        }
        return Ok((wanted.name.clone(), entry));
    }
    let pattern = super::wildcard(&wanted.name)?;
    let fits = |entry: &Value| master::is_agentx(entry) && entry["multinode"] != true && differing(entry).is_none();
    let matching: Vec<_> = entries.iter().filter(|(name, entry)| pattern.is_match(name) && fits(entry)).collect();
    let scope: String =
        required.iter().filter_map(|(key, value)| Some(format!(", {key} {}", value.as_ref()?))).collect();
    match matching[..] {
        [(name, raw)] => Ok((name.clone(), Entry::parse(name, raw)?)),
        [] => bail!(
            "no single-node AgentX entry matches {}{scope}. The nearest are:{}",
            wanted.name,
            master::nearest(&entries, &wanted.name)
        ),
        _ => {
            let names: String = matching.iter().map(|(name, _)| format!("\n  {name}")).collect();
            bail!("several entries match {}{scope}. Set recipe to one of:{names}", wanted.name)
        }
    }
}

pub fn point<'a>(checkout: &Checkout, entry: &'a Entry, wanted: &Wanted) -> anyhow::Result<Point<'a>> {
    let by_override = wanted.variant == "base" || wanted.variant.contains("override_");
    let by_label = entry.arms().any(|(_, arm)| arm.label() == wanted.variant);
    let mut points = Vec::new();
    // Arms that no variant describes still count as choices, so that a point is never picked by another's fault.
    let mut unresolved = Vec::new();
    for (scenario, arm) in entry.arms() {
        let named =
            if by_label { arm.label() == wanted.variant } else { by_override || arm.has_words(&wanted.variant) };
        if !named || !arm.concurrencies().contains(&wanted.conc) {
            continue;
        }
        let (file, selector) = entry.recipe_of(arm)?;
        let dram_gb = entry.dram_gb(scenario, arm, &checkout.root)?;
        let mut variants = srt::selected(&checkout.root.join(&file), selector)?;
        variants.retain(|variant| !by_override || variant.name == wanted.variant);
        let (found_before, mut reasons) = (points.len(), String::new());
        for variant in variants {
            match variant.mismatch(entry, arm, wanted.conc, scenario.dram_utilization.map(|_| dram_gb))? {
                Some(reason) => reasons += &format!("\n  {}: {reason}", variant.name),
                None => points.push(Point { arm, file: file.clone(), variant, dram_gb }),
            }
        }
        if points.len() == found_before {
            let named = if by_override { format!(" named {}", wanted.variant) } else { String::new() };
            unresolved.push((arm, format!("no variant{named} in {file} fits the arm {}{reasons}", arm.label())));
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
    let named = if wanted.variant.is_empty() { String::new() } else { format!(" for the variant {}", wanted.variant) };
    bail!("no such point{named}. The variants and their concurrencies are:{arms}")
}
