//! `pipe import` prints a pipeline that passes `pipe check`, and names what it left out.

use toml::{Table, toml};

use crate::support::inferencex::{Layout, checkout, commit};
use crate::support::{Ended, Project, fixture};

const SGLANG: &str = "tiny-fp8-h100-sglang-agentic";

fn ours(name: &str) -> String {
    std::fs::read_to_string(fixture("inferencex").join(name)).unwrap()
}

fn import(project: &Project, config: &str, entry: &[&str]) -> Ended {
    project.write("config.yaml", config);
    project.pipe(&[&["import", "config.yaml"], entry].concat())
}

/// Imports into p.toml, and returns that with the keys that it names as left out.
#[track_caller]
fn checked(project: &Project, config: &str, entry: &[&str]) -> (Table, Vec<String>) {
    let printed = import(project, config, entry).ok().stdout;
    project.write("p.toml", &printed);
    project.pipe(&["check", "p.toml"]).ok();
    let left_out = printed.lines().filter_map(|line| line.strip_prefix("# Not carried over: "));
    (printed.parse().unwrap(), left_out.map(|note| note.split([';', ',']).next().unwrap().to_owned()).collect())
}

/// Runs p.toml's recipe stage against our small checkout.
fn resolve(project: &Project) -> Ended {
    let repo = checkout(project, Layout::E2e);
    commit(&repo);
    let repo = format!("inferencex_repo={repo}");
    project.run(&["recipe", "--set", &repo, "--set", "inferencex_commit=HEAD", "--set", "mode=smoke"])
}

#[test]
fn an_entry_with_recipes_sweeps_each_arm() {
    let project = Project::empty();
    let (pipeline, left_out) = checked(&project, &ours("master.yaml"), &[SGLANG]);
    let expected = toml! {
        extends = "builtin:agentx"
        description = "InferenceX's tiny-fp8-h100-sglang-agentic"
        params = { preset = "sglang", model = "example/Tiny", run_mode = "docker", recipe = SGLANG }
        sweep = [
            { variant = ["tp8-mtp"], conc = [1, 4] },
            { variant = ["tp4-ep4-mtp-hicache"], conc = [4] },
            { variant = ["tp8-dpa-mtp-router"], conc = [64] },
        ]
    };
    assert_eq!(pipeline, expected);
    assert_eq!(left_out, ["scenarios.fixed-seq-len", "router of the arm tp8-dpa-mtp-router"]);
    let points = resolve(&project).exits(1).says("it needs a router");
    let gpus: Vec<_> = points.stages("recipe").iter().map(|point| point["data"]["gpus"].as_u64()).collect();
    assert_eq!(gpus, [Some(8), Some(8), Some(4), None]);
}

#[test]
fn a_legacy_entry_keeps_its_topology_and_names_the_rest() {
    let legacy = ours("master.yaml").replace(", srt-recipe: recipes/sglang.yaml", "");
    let (pipeline, left_out) = checked(&Project::empty(), &legacy, &[SGLANG]);
    assert_eq!(pipeline["params"]["image"].as_str(), Some("example/sglang:1"));
    assert_eq!(pipeline["sweep"][1], toml! { tp = [4] ep = [4] conc = [4] }.into());
    for key in ["the server's arguments", "spec-decoding: mtp", "kv-offloading: dram", "dp-attn: true"] {
        assert!(left_out.iter().any(|note| note == key), "{key} is not among {left_out:?}");
    }
}

#[test]
fn a_magpie_benchmark_becomes_params() {
    let project = Project::empty();
    let (pipeline, mut left_out) = checked(&project, &ours("magpie.yaml"), &[]);
    let expected = toml! {
        preset = "sglang"
        model = "example/Tiny"
        run_mode = "docker"
        image = "example/sglang:2"
        recipe = "*-fp8-h100-*"
        variant = "tp4-dram"
        mode = "fast"
        max_error_rate = 0.05
        ready_timeout = "900s"
        overlays = { "/opt/sglang/old.py" = "absent" }
        server_env = { SGLANG_BANNER = "{{ it's \"text\" }}\n[stages]", SGLANG_USE_AITER = "1" }
        [server_args]
        enable-hierarchical-cache = false
        schedule-policy = "lpm"
        cuda-graph-bs = ["1", "2"]
        page-size = "64"
        enable-mixed-chunk = true
    };
    assert_eq!(pipeline["params"], expected.into());
    left_out.sort();
    let keys = ["agentx.launch_overrides.unset_env", "envs.HF_TOKEN", "envs.PORT", "timeout_seconds"];
    assert_eq!(left_out, keys.map(|key| format!("benchmark.{key}")));
    assert!(!project.read("p.toml").contains("hf_do_not_print"));
    assert_eq!(resolve(&project).ok().stage("recipe")["data"]["source"], "recipes/sglang.yaml:override_hicache");
}

#[test]
fn magpie_s_profiler_becomes_a_capture() {
    let on =
        "{ enabled: true, num_steps: 5, interval_seconds: 30 }\n    tracelens: { enabled: true, export_format: excel }";
    let config = ours("magpie.yaml").replace("{ enabled: false, num_steps: 20 }", on);
    let (pipeline, left_out) = checked(&Project::empty(), &config, &[]);
    for (name, value) in toml! { profile = true num_steps = 5 interval_seconds = 30.0 tracelens = true } {
        assert_eq!(pipeline["params"][&name], value);
    }
    assert!(left_out.contains(&"benchmark.profiler.tracelens.export_format".to_owned()), "{left_out:?}");
}

#[test]
fn options_and_variables_keep_their_meaning() {
    let config = "benchmark:
  framework: vllm
  model: example/Tiny
  agentx:
    enabled: yes
    launch_overrides:
      append_args: [--middleware, b, --header, 'Authorization: Bearer hunter2']
      remove_args: [--enable-prefix-caching]
  envs:
    EXTRA_VLLM_ARGS: --middleware a
    EXTRA_SGLANG_ARGS: --page-size 64
    UCX_MEMTYPE_CACHE: n
    MASK: 010
    PIP_INDEX_URL: https://me:hunter2@example.com/simple
  profiler: { torch_profiler: { enabled: 'true' } }";
    let (pipeline, left_out) = checked(&Project::empty(), config, &[]);
    let expected = toml! {
        server_args = { enable-prefix-caching = [], middleware = [["a"], ["b"]] }
        server_env = { UCX_MEMTYPE_CACHE = "n", MASK = "010" }
        profile = true
    };
    for (name, value) in expected {
        assert_eq!(pipeline["params"][&name], value);
    }
    let keys = ["the server option --header", "benchmark.envs.EXTRA_SGLANG_ARGS", "benchmark.envs.PIP_INDEX_URL"];
    assert_eq!(left_out, keys);
}

#[test]
fn a_file_saved_on_windows_gives_the_same_pipeline() {
    let (project, clean) = (Project::empty(), ours("magpie.yaml"));
    let saved = format!("\u{feff}{}\r\n\r\n", clean.replace('\n', "\r\n"));
    assert_eq!(import(&project, &saved, &[]).ok().stdout, import(&project, &clean, &[]).ok().stdout);
}

#[test]
fn what_cannot_be_imported_is_refused_with_a_reason() {
    let (project, master, magpie) = (Project::empty(), ours("master.yaml"), ours("magpie.yaml"));
    for (config, entry, reason) in [
        (master.clone(), &[][..], SGLANG),
        (master.clone(), &["tiny-fp8-h100-sglang"], "The nearest are"),
        (master.clone(), &["tiny-fp8-gb200-dynamo-vllm-agentic"], "multi-node"),
        (master.replace("framework: sglang", "framework: trt"), &[SGLANG], "served by trt"),
        (master.replace("conc-list: [1, 4]", "conc-list: []"), &[SGLANG], "needs a conc-list"),
        (magpie.replace("mode: fast", "enabled: false"), &[], "does not enable `agentx`"),
        (magpie.replace("enabled: false", "enabled: ture"), &[], "enabled is ture, not true or false"),
        (magpie.replace("CONC: 4", "CONC: many"), &[], "benchmark.envs.CONC cannot be many"),
        (magpie.replace("CONC: 4", "CONC: 0"), &[], "benchmark.envs.CONC cannot be 0"),
        (ours("sglang.yaml"), &[], "srt-slurm recipe"),
        ("a: [1".into(), &[], "line 1"),
        (String::new(), &[], "no YAML mapping"),
        ("#".repeat(17 << 20), &[], "limit of 16 MiB"),
    ] {
        assert_eq!(import(&project, &config, entry).exits(2).says(reason).stdout, "");
    }
}
