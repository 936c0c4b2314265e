//! The functions that library stages call in their templates.

use anyhow::{Context, bail};
use minijinja::value::{Kwargs, Serde};
use minijinja::{Environment, Error, ErrorKind};
use serde_json::{Value, json};

use crate::gpu_count::gpu_count;
use crate::inferencex::acceptance::without_simulation;
use crate::options::Options;
use crate::replay::command::Command;

pub fn add_template_functions(environment: &mut Environment) {
    environment.add_function("flags", |layers: minijinja::Value, kwargs: Kwargs| {
        let keyword = |name| kwargs.get::<Option<minijinja::Value>>(name).map(Option::unwrap_or_default);
        let (fixed, reserved) = (keyword("fixed")?, keyword("reserved")?);
        let parser = Parser { negates: keyword("negate")?.is_true(), abbreviates: keyword("abbreviate")?.is_true() };
        kwargs.assert_all_used()?;
        returned(|| flags(read(&layers)?, read(&fixed)?, read(&reserved)?, parser))
    });
    environment.add_function("gpu_count", |engine: &str, tp: i64, pp: i64, layers: minijinja::Value| {
        // Sizes below 1 have a message of their own.
        let [tp, pp] = [tp, pp].map(|size| size.max(1) as u64);
        returned(|| gpu_count(engine, tp, pp, &Options::of_layers(&read::<Vec<_>>(&layers)?)?))
    });
    environment.add_function("acceptance", |settings: minijinja::Value, simulated: bool| {
        returned(|| if simulated { read(&settings) } else { without_simulation(read(&settings)?) })
    });
    environment.add_function("vllm_profiler", |profile: minijinja::Value, folder: &str| {
        returned(|| Ok(vllm_profiler(&read(&profile)?, folder)))
    });
    environment.add_function("dynamo_on_loopback", |folder: &str| returned(|| Ok(dynamo_on_loopback(folder))));
    environment
        .add_filter("regex", |pattern: String| returned(|| Ok(regex::Regex::new(&pattern).map(|_| pattern.clone())?)));
    environment.add_test("commit", crate::git::is_commit);
    environment.add_function("without_timing", |command: minijinja::Value| {
        returned(|| Ok(read::<Command>(&command)?.without_timing()))
    });
}

fn read<T: serde::de::DeserializeOwned>(value: &minijinja::Value) -> anyhow::Result<T> {
    serde_json::from_value(serde_json::to_value(value)?).with_context(|| format!("cannot use {value}"))
}

fn returned<T: serde::Serialize>(call: impl FnOnce() -> anyhow::Result<T>) -> Result<minijinja::Value, Error> {
    call().map(|value| Serde(value).into()).map_err(|e| Error::new(ErrorKind::InvalidOperation, format!("{e:#}")))
}

/// How a program reads its options.
struct Parser {
    /// It turns features on by itself, so a false `enable-x` must be `--no-enable-x`.
    negates: bool,
    /// It takes the start of an option's name for the whole.
    abbreviates: bool,
}

/// The words of `layers`, later ones winning, after those of `fixed`. No layer may name an option of `fixed`, nor one
/// of their other spellings in `reserved`.
fn flags(
    layers: Vec<Value>,
    fixed: Value,
    reserved: Option<Vec<String>>,
    parser: Parser,
) -> anyhow::Result<Vec<String>> {
    let mut options = Options::default();
    for layer in &layers {
        options.apply(layer)?;
        for (name, value) in layer.as_object().into_iter().flatten() {
            let name = name.trim_start_matches('-');
            if parser.negates && value == false && name.starts_with("enable") {
                options.replace(&format!("--no-{name}"), vec![Vec::new()]);
            }
        }
    }
    let fixed_names = fixed.as_object().into_iter().flat_map(|table| table.keys());
    let is_set =
        |name: &&String| options.has(name) || (parser.abbreviates && options.find_abbreviated(&[name]).is_some());
    if let Some(name) = fixed_names.chain(reserved.iter().flatten()).find(is_set) {
        bail!(
            "the option `{name}` cannot be set directly, or the result would be labelled wrongly; \
             use the params model, model_path, tp, pp, ep and context"
        );
    }
    let mut first = Options::default();
    first.apply(&fixed)?;
    Ok([first.into_words(), options.into_words()].concat())
}

/// vLLM's options for a server stage's `profile` input. It takes the bound on a capture's steps only at launch.
fn vllm_profiler(profile: &Value, folder: &str) -> Option<Value> {
    let detailed = profile["detailed_annotations"] == true;
    let mut config = json!({
        "profiler": "torch",
        "torch_profiler_dir": folder,
        "max_iterations": profile.get("num_steps")?,
        "ignore_frontend": true,
        "torch_profiler_use_gzip": true,
        "torch_profiler_record_shapes": true,
        "torch_profiler_with_stack": detailed,
    });
    if detailed {
        config["detailed_trace_annotation"] = true.into();
        config["capture_torch_profiler"] = true.into();
    }
    Some(json!({ "profiler-config": config }))
}

/// The variables with which Dynamo's processes find each other through a folder, and listen on loopback alone.
fn dynamo_on_loopback(folder: &str) -> Value {
    json!({
        "DYN_DISCOVERY_BACKEND": "file",
        "DYN_FILE_KV": format!("{folder}/discovery"),
        "DYN_HTTP_HOST": "127.0.0.1",
        "DYN_SYSTEM_HOST": "127.0.0.1",
        "DYN_TCP_RPC_HOST": "127.0.0.1",
        "DYN_TCP_RESPONSE_STREAM_HOST": "127.0.0.1",
        // Unless they are told of a broker, event publishers listen on every interface. Nothing needs their events.
        "DYN_ZMQ_BROKER_URL": "xsub=ipc:///dev/null/xsub , xpub=ipc:///dev/null/xpub",
        "HF_HUB_OFFLINE": "1",
        "DO_NOT_TRACK": "1",
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn render(expression: &str) -> Result<String, Error> {
        let mut environment = Environment::new();
        add_template_functions(&mut environment);
        environment.render_str(&format!("{{{{ {expression} | join(' ') }}}}"), ())
    }

    #[test]
    fn fixed_options_come_first_and_cannot_be_overridden() {
        assert_eq!(render("flags([{'a': 1}, none], fixed={'port': 80, 'len': none})").unwrap(), "--port 80 --a 1");
        for layer in ["{'max_len': 1}", "['-tp', '2']"] {
            let error = render(&format!("flags([{layer}], fixed={{'max-len': none}}, reserved=['tp'])")).unwrap_err();
            assert!(error.to_string().contains("cannot be set directly"), "{error}");
        }
    }

    #[test]
    fn a_feature_that_is_on_by_default_is_turned_off_aloud() {
        let layers = "[{'enable-cache': true, 'eager': true}, {'enable-cache': false, 'eager': false}]";
        assert_eq!(render(&format!("flags({layers}, negate=true)")).unwrap(), "--no-enable-cache");
        assert_eq!(render(&format!("flags({layers})")).unwrap(), "");
        assert_eq!(render("flags([{'enable-cache': true}, {'enable-cache': []}], negate=true)").unwrap(), "");
    }
}
