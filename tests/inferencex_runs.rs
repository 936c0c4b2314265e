//! Canonical mode from fetch to verdict, in each layout, with InferenceX's published fork of AIPerf.

use serde_json::{Value, json};

use crate::support::inferencex::{HARNESS, Layout, commit, repository};
use crate::support::serving::{fresh, receipt};
use crate::support::{Ended, Project};

fn pipeline(project: &Project, extends: &str, params: &str) {
    let repo = project.dir.join("ix");
    project.write(
        "p.toml",
        &format!("extends = [{extends}]\n[params]\ninferencex_repo = '{repo}'\ninferencex_commit = 'HEAD'\n{params}"),
    );
}

fn write_corpus(project: &Project) {
    let traces =
        (0..8).map(|index| project.read(crate::support::fixture(&format!("inputs/weka/trace_000{index}.json"))));
    let lines: String = traces.map(|trace| format!("{}\n", serde_json::from_str::<Value>(&trace).unwrap())).collect();
    project.write("corpus/traces.jsonl", &lines);
}

#[track_caller]
fn reasons_of_valid(run: &Ended) -> String {
    let rollup = &run.stage("rollup")["data"];
    assert_eq!(rollup["verdict"], "valid", "{rollup}");
    rollup["reasons"].to_string()
}

#[test]
#[ignore = "installs the client"]
fn the_legacy_layout_replays_local_traces_and_is_not_called_canonical() {
    let project = Project::with_lasting_cache();
    repository(&project, Layout::Legacy);
    let params = "mode = 'canonical'\nduration = 6\ntraces = '$FIXTURES/inputs/weka'\n\
                  client_env = { AIPERF_WARMUP_REQUESTS_PER_LANE = 1 }";
    pipeline(&project, "'builtin:agentx'", params);
    let run = project.run(&["--set", &fresh(&project)]).ok();

    let reasons = reasons_of_valid(&run);
    for difference in
        ["not at the pin", "--benchmark-duration is 6", "the traces are local", "--warmup-requests-per-lane is 1"]
    {
        assert!(reasons.contains(difference), "{reasons}");
    }
    let lock = run.results().join(run.stage("client_lock")["kept"].as_str().unwrap()).join("client.lock");
    let locked = project.read(&lock);
    assert!([HARNESS, "tiktoken==", "--hash=sha256:"].iter().all(|line| locked.contains(line)), "{locked}");
    let installed = run.out("client").join("lib/python3.11/site-packages/aiperf_fork/__init__.py");
    assert!(installed.is_file(), "the submodule is not installed as a copy");
    let facts = &receipt(&run, "")["facts"];
    assert_eq!(facts["aiperf_commit"], run.stage("inferencex")["data"]["submodules"]["utils/aiperf"]);
    assert_eq!(facts["aiperf_commit"].as_str().unwrap().len(), 40);

    let other_point = project.run(&["dataset", "--set", "conc=1", "--set", "duration=900"]).ok();
    assert!(
        other_point.ran().iter().all(|stage| stage == "canonical" || stage == "command"),
        "{:?}",
        other_point.ran()
    );
    let relocked = project.run(&["client_lock", "--set", &format!("client_lock={lock}")]).ok();
    assert_eq!(relocked.output("client_lock", "client.lock"), locked);
}

#[test]
#[ignore = "installs vLLM (6 GB) and the client"]
fn a_recipe_of_the_e2e_layout_starts_vllm_and_replays_the_corpus() {
    let project = Project::with_lasting_cache();
    repository(&project, Layout::E2e);
    write_corpus(&project);
    let params = "recipe = 'smol-*'\ncontext = 0\nduration = 6\ncorpus_path = 'corpus'\n\
                  client_env = { AIPERF_WARMUP_REQUESTS_PER_LANE = 1 }";
    pipeline(&project, "'builtin:agentx', '$FIXTURES/vllm-cpu/server.toml'", params);
    let run = project.run(&["--set", &fresh(&project)]).ok();

    assert!(reasons_of_valid(&run).contains("the corpus is a local copy"));
    let server = receipt(&run, "services/server");
    let argv = server["process"]["argv"].to_string();
    assert!(argv.contains(r#""--max-model-len","4096""#) && argv.contains(r#""--max-num-seqs","7""#), "{argv}");
    assert_eq!(server["facts"]["recipe"], "recipes/vllm.yaml:override_cpu");
    assert_eq!(receipt(&run, "")["facts"]["corpus"], "semianalysisai/cc-traces-weka-062126-256k");
    let row: Value = serde_json::from_str(&run.output("rollup", "aggregate.json")).unwrap();
    assert_eq!(json!([row["precision"], row["infmax_model_prefix"], row["tp"]]), json!(["bf16", "smol", 1]));
}

#[test]
#[ignore = "installs SGLang (4 GB) and the client"]
fn the_python_layout_needs_no_submodule_and_replays_the_corpus_against_sglang() {
    let project = Project::with_lasting_cache();
    repository(&project, Layout::Python);
    write_corpus(&project);
    let params = "context = 0\nduration = 6\ncorpus_path = 'corpus'\nclient_args = { warmup-requests-per-lane = 1 }";
    pipeline(&project, "'builtin:agentx', '$FIXTURES/sglang-cpu/server.toml'", params);
    let run = project.run(&["--set", &fresh(&project)]).ok();

    assert!(reasons_of_valid(&run).contains("the corpus is a local copy"));
    assert!(run.output("client_lock", "client.lock").contains(&format!("{HARNESS} \\\n    --hash=sha256:")));
    assert_eq!(run.stage("rollup")["data"]["workload"]["scenario"], "agentx");
    let facts = &receipt(&run, "")["facts"];
    assert_eq!((facts.get("aiperf_commit"), &facts["context_window"]), (None, &json!(8192)));
}

#[test]
fn a_client_that_lacks_a_flag_stops_the_run_before_any_server() {
    let project = Project::with_lasting_cache();
    repository(&project, Layout::E2e);
    let stock = crate::support::repository().join("pipelines/locks/aiperf.txt");
    let params = format!("mode = 'fast'\n[stages.client.with]\nlock = '{stock}'\nwheels = ''\npython = '>=3.11,<3.14'");
    pipeline(&project, "'builtin:agentx'", &params);
    let run = project.run(&["canonical"]).exits(1).says("it lacks --warmup-requests-per-lane");
    assert_eq!(run.with_status("failed"), ["canonical"]);
}

#[test]
fn a_fetched_checkout_of_an_unknown_layout_is_refused() {
    let project = Project::empty();
    let repo = repository(&project, Layout::Legacy);
    std::fs::rename(repo.join("benchmarks"), repo.join("moved")).unwrap();
    commit(&repo);
    pipeline(&project, "'builtin:agentx'", "mode = 'canonical'");
    project.run(&["layout"]).exits(1).says("unknown InferenceX layout");
}
