//! What a Magpie benchmark changes in the server's options, and in the server's and the client's variables.

use anyhow::{Context, ensure};
use toml::{Table, Value};

use super::config::Config;
use crate::import::draft::Section;
use crate::inferencex::is_client_variable;
use crate::options::Options;
use crate::secret;
use crate::values::grouped;

const OVERRIDES: &str = "agentx.launch_overrides";

/// Variables that Magpie keeps from the server, and that `pipe` derives or has no use for.
const RESERVED: [&str; 25] = [
    "MODEL",
    "FRAMEWORK",
    "IMAGE",
    "PRECISION",
    "EXP_NAME",
    "TP",
    "PP",
    "PP_SIZE",
    "EP",
    "EP_SIZE",
    "DCP_SIZE",
    "PCP_SIZE",
    "DP_ATTENTION",
    "SPEC_DECODING",
    "TOTAL_CPU_DRAM_GB",
    "THINKING_MODE",
    "RUN_EVAL",
    "EVAL_ONLY",
    "PORT",
    "ISL",
    "OSL",
    "RANDOM_RANGE_RATIO",
    "ENABLE_AGENTX_POWER",
    "REQUIRE_POWER",
    "BENCHMARK_BASE_URL",
];

pub fn convert(config: &mut Config, framework: &str, params: &mut Section) -> anyhow::Result<()> {
    config.take(&format!("{OVERRIDES}.version"));
    let extra = format!("envs.EXTRA_{}_ARGS", framework.to_uppercase());
    let extra_words = shlex::split(&config.text(&extra).unwrap_or_default());
    let extra_words = extra_words.with_context(|| format!("benchmark.{extra} has an unclosed quote"))?;

    let mut server_args = Table::new();
    for option in config.list(&format!("{OVERRIDES}.remove_args"))? {
        let name = option.trim_start_matches("--");
        // There `false` would give `--no-enable-x`, while Magpie leaves the feature at the engine's default.
        let is_negated = framework != "sglang" && name.starts_with("enable");
        server_args.insert(name.to_owned(), if is_negated { Value::Array(Vec::new()) } else { false.into() });
    }
    let added = [extra_words, config.list(&format!("{OVERRIDES}.append_args"))?];
    server_args.extend(options(&added, params)?);
    params.set_table("server_args", server_args);

    variables(config, params)?;

    let present = config.table(&format!("{OVERRIDES}.source_files"))?;
    let absent = config.list(&format!("{OVERRIDES}.absent_source_files"))?;
    let files = present.into_iter().chain(absent.into_iter().map(|path| (path, "absent".into())));
    params.set_table("overlays", files.map(|(path, sha256)| (path, sha256.into())).collect());
    Ok(())
}

fn variables(config: &mut Config, params: &mut Section) -> anyhow::Result<()> {
    let (mut server_env, mut client_env) = (Table::new(), Table::new());
    for table in ["envs".to_owned(), format!("{OVERRIDES}.env")] {
        for (name, value) in config.table(&table)? {
            let is_magpies = RESERVED.contains(&&*name)
                || ["KV_OFFLOAD", "AGENTX_", "SCENARIO_"].iter().any(|start| name.starts_with(start));
            if is_secret(&name, &value) {
                params.leave_out(format!("benchmark.{table}.{name}; secrets are taken from your environment"));
            } else if name.ends_with("_VISIBLE_DEVICES") {
                params.leave_out(format!("benchmark.{table}.{name}; use `pipe run --gpus`"));
            } else if is_magpies || (name.starts_with("EXTRA_") && name.ends_with("_ARGS")) {
                params.leave_out(format!("benchmark.{table}.{name}"));
            } else if is_client_variable(&name) {
                client_env.insert(name, value.into());
            } else {
                server_env.insert(name, value.into());
            }
        }
    }
    params.set_table("server_env", server_env);
    params.set_table("client_env", client_env);
    Ok(())
}

fn is_secret(name: &str, value: &str) -> bool {
    secret::is_named(name) || secret::masked(value) != value
}

/// `--a 1 --b --c=x --c y` as the table `{ a = "1", b = true, c = [["x"], ["y"]] }`.
fn options(lists: &[Vec<String>], params: &mut Section) -> anyhow::Result<Table> {
    let lists: Vec<_> = lists.iter().map(|words| Options::parse(words)).collect();
    ensure!(lists.iter().all(|list| list.leading().is_empty()), "server arguments should start with an option");
    let mut table = Table::new();
    for same in grouped(lists.iter().flat_map(Options::iter), |(flag, _)| *flag) {
        let flag = same[0].0;
        let uses: Vec<Vec<String>> = same.iter().map(|(_, values)| values.to_vec()).collect();
        if is_secret(flag, &uses.concat().join(" ")) {
            params.leave_out(format!("the server option {flag}, which is a secret"));
            continue;
        }
        let value = match same[..] {
            [(_, [])] => true.into(),
            [(_, [value])] => value.as_str().into(),
            [(_, values)] => values.to_vec().into(),
            _ => uses.into(),
        };
        table.insert(flag.strip_prefix("--").unwrap_or(flag).to_owned(), value);
    }
    Ok(table)
}
