//! A context window that the workload would overflow is refused before a server starts.

use serde_json::json;

use crate::support::inferencex::{Layout, repository};
use crate::support::serving::{canned, stand_in_engines};
use crate::support::{Ended, Project, fixture};

/// `pipe check-window` for a model of 40,960 tokens and the corpus that is cut to 256k.
fn check(argv: &[&str], args: &[&str]) -> Ended {
    let project = Project::empty();
    project.write("config.json", r#"{"max_position_embeddings": 40960}"#);
    project.write("local/traces.jsonl", &project.read(fixture("inputs/weka/trace_0000.json")));
    project.write("damaged/traces.jsonl", "{\"requests\": [");
    let argv = [&["--url", "{url}", "--output-artifact-dir", "{out}/aiperf_artifacts"], argv].concat();
    let command = json!({"format": 1, "argv": argv, "differences": [], "corpus": "org/corpus-256k"}).to_string();
    project.pipe(&[&["check-window", "--model", ".", "--command", &command], args].concat())
}

#[test]
fn the_refusal_names_what_gives_the_window_and_the_size_needed() {
    let needs = "tokens, and org/corpus-256k has requests of 256000. Use a model with a window of 262144";
    check(&[], &[]).exits(1).says(&format!("the model's config.json gives a context window of 40960 {needs}"));
    check(&[], &["--recipe-context", "131072"])
        .exits(1)
        .says(&format!("the recipe gives a context window of 131072 {needs}"));
    let url = canned(&[(
        "/v1/models",
        200,
        r#"{"data": [{"id": "a", "max_model_len": 999999}, {"id": "b", "max_model_len": 8192}]}"#,
    )]);
    check(&[], &["--url", &url, "--name", "a"]).ok();
    check(&[], &["--url", &url, "--name", "b", "--context", "262144"])
        .exits(1)
        .says("/v1/models gives a context window of 8192");
    check(&[], &["--url", &canned(&[]), "--name", "a"]).exits(1).says("config.json");
}

#[test]
fn a_window_that_was_extended_or_a_load_that_was_cut_to_it_passes() {
    let yarn = json!([{"hf_overrides": {"rope_scaling": {"rope_type": "yarn", "factor": 8, "original_max_position_embeddings": 32768}}}]);
    check(&[], &["--server-args", &yarn.to_string()]).ok();
    check(&[], &["--recipe-context", "262144"]).ok();
    check(&["--max-context-length", "40960"], &["--context", "40960"]).ok();
    check(&[], &["--corpus", "local"]).ok();
    check(&[], &["--corpus", "local", "--recipe-context", "100"]).exits(1).says("window of 100 tokens");
    check(&[], &["--corpus", "damaged"]).exits(2).says("cannot read damaged/traces.jsonl");
}

#[test]
#[ignore = "installs the client"]
fn a_gpu_run_of_a_model_with_a_short_window_starts_no_server() {
    let project = Project::with_lasting_cache();
    let inferencex = repository(&project, Layout::Python);
    stand_in_engines(&project);
    project.write("model/config.json", r#"{"max_position_embeddings": 40960}"#);
    project.write(
        "p.toml",
        &format!(
            "extends = 'builtin:agentx'
            params = {{ preset = 'vllm', model_path = 'model', inferencex_repo = '{inferencex}', inferencex_commit = 'HEAD' }}
            stages = {{ corpus.when = false, dataset.when = false }}"
        ),
    );
    let run = project.run(&["--gpus", "0", "--sweep", "conc=4,16"]).exits(1).says("062126-256k has requests of 256000");
    assert_eq!(run.with_status("failed"), ["context_window"]);
    assert!(run.stages("server").iter().all(|server| server["status"] == "blocked"));
}

#[test]
fn fixed_lengths_and_an_attached_server_are_checked_too() {
    let project = Project::with_lasting_cache();
    let url = canned(&[("/v1/models", 200, r#"{"data": [{"id": "m", "max_model_len": 256}]}"#)]);
    let attached = format!("builtin:replay --preset attach --set tp=1 --set served_model=m --set url={url}");
    for (options, reason) in [
        ("builtin:throughput --set isl=4090", "window of 4096 tokens, and the workload needs 4106"),
        (&attached, "/v1/models gives a context window of 256 tokens"),
    ] {
        let (file, options) = options.split_once(' ').unwrap();
        let args: Vec<_> = ["run", file, "context_window"].into_iter().chain(options.split(' ')).collect();
        project.pipe(&args).exits(1).says(reason);
    }
}
