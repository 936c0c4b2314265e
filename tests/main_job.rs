//! The main job for real: AIPerf's AgentX scenario against llama.cpp.

use std::net::TcpListener;

use serde_json::{Value, json};

use crate::support::serving::{assert_stopped_well, fresh, receipt};
use crate::support::{Ended, Project, repository};

fn agentx(project: &Project, args: &[&str]) -> std::process::Command {
    let file = repository().join("pipelines/agentx.toml");
    project.command(&[&["run", file.as_str(), "--json", "--set", "duration=6"], args].concat())
}

fn ended(mut command: std::process::Command) -> Ended {
    command.output().unwrap().into()
}

#[test]
fn it_measures_a_real_server_once_and_then_only_what_changed() {
    let project = Project::with_lasting_cache();
    let fresh = fresh(&project);
    let first = ended(agentx(&project, &["--set", &fresh])).ok().says("the command is pipe's own");
    let (measure, rollup) = (first.stage("measure"), first.stage("rollup")["data"].clone());
    assert_eq!(measure["status"], "ran");
    assert_eq!(rollup["verdict"], "valid");
    assert!(rollup["reasons"].to_string().contains("6 s, not 3600 s"), "{rollup}");
    assert!(rollup["figures"]["requests"].as_f64().unwrap() > 0.0, "{rollup}");
    assert!(rollup["figures"]["cache_hit_rate"].as_f64().unwrap() > 0.0, "{rollup}");
    assert!(measure["idle_seconds"].as_f64().unwrap() > 0.0);
    let record = first.results().join(measure["record"].as_str().unwrap());
    assert!(project.read(record.join("log")).contains("cache HIT"), "the prepared dataset was not used");
    let server = receipt(&first, "services/server");
    assert_eq!(server["facts"]["model_revision"], "12fd25f77366fa6b3b4b768ec3050bf629380bac");
    assert!(server["process"]["executable"].as_str().unwrap().ends_with("llama-server"), "{server}");
    assert_stopped_well(&first);
    assert!(project.read(first.out("client").join("bin/agentx")).contains("agentx_cli"), "it is not InferenceX's fork");
    assert_eq!(receipt(&first, "")["facts"]["client_lock_sha256"].as_str().unwrap().len(), 64);

    let elsewhere = Project::with_lasting_cache();
    let proxy = TcpListener::bind("127.0.0.1:0").unwrap();
    proxy.set_nonblocking(true).unwrap();
    let mut again = agentx(&elsewhere, &["--set", &fresh]);
    again.envs(["http_proxy", "https_proxy"].map(|name| (name, format!("http://{}", proxy.local_addr().unwrap()))));
    let again = ended(again).ok();
    assert!(again.ran().is_empty(), "{:?}", again.ran());
    assert!(proxy.accept().is_err(), "an unchanged run used the network");
    assert_eq!(again.stage("rollup")["data"], rollup);

    let busier = ended(agentx(&project, &["--set", &fresh, "--set", "conc=3"])).ok();
    assert_eq!(busier.ran(), ["measure", "power", "rollup", "server", "warmup"]);
    assert_eq!(busier.stage("rollup")["data"]["workload"]["conc"], json!(3));
}

/// If the time ran out in such a pause, AIPerf would hold the server for its whole grace period.
#[test]
fn no_subagent_of_the_bundled_traces_pauses() {
    let mut pauses = Vec::new();
    for file in repository().join("pipelines/traces/weka").read_dir().unwrap() {
        let trace: Value = serde_json::from_slice(&std::fs::read(file.unwrap().path()).unwrap()).unwrap();
        for turns in trace["requests"].as_array().unwrap().iter().filter_map(|entry| entry["requests"].as_array()) {
            let seconds = |turn: &Value, name: &str| turn[name].as_f64().unwrap();
            let pause =
                |pair: &[Value]| seconds(&pair[1], "t") - seconds(&pair[0], "t") - seconds(&pair[0], "api_time");
            pauses.extend(turns.windows(2).map(pause));
        }
    }
    assert!(!pauses.is_empty() && pauses.iter().all(|pause| pause.abs() < 1e-9), "{pauses:?}");
}

#[test]
fn a_server_whose_log_lacks_what_was_expected_is_not_measured() {
    let project = Project::with_lasting_cache();
    let expected = r#"expect_log=["listening on", "KV offload is on"]"#;
    let run = ended(agentx(&project, &["--set", expected])).exits(1).says("has no match for `KV offload is on`\n");
    assert_eq!(run.stage("warmup")["status"], "failed");
    assert!(run.stage("measure").get("data").is_none());
}

#[test]
fn a_window_that_is_too_small_stops_the_run_before_any_server() {
    let project = Project::with_lasting_cache();
    let run = ended(agentx(&project, &["--set", "context=512"])).exits(1);
    assert_eq!(run.stage("trace")["status"], "failed");
    assert_eq!(run.stage("server")["status"], "blocked");
}

#[test]
fn a_warmup_that_the_server_fails_is_named_as_the_cause() {
    let project = Project::with_lasting_cache();
    project.write("p.toml", "extends = 'builtin:agentx'\nparams.context = 128\nstages.trace.with.window = 4096");
    let reasons = &project.run(&[]).exits(1).stage("measure")["data"]["reasons"];
    assert!(
        reasons[0].as_str().unwrap().starts_with("warmup_failure: the server failed a warmup request"),
        "{reasons}"
    );
}

/// The corpus is a folder of our own traces under the real one's name, loaded by AIPerf's own loader for it.
#[test]
fn a_corpus_is_prepared_offline_from_its_snapshot_and_dropped_traces_are_told() {
    let project = Project::with_lasting_cache();
    let traces = repository().join("pipelines/traces/weka").read_dir_utf8().unwrap();
    let rows: Vec<_> = traces.map(|trace| project.read(trace.unwrap().path()).trim().to_owned()).collect();
    project.write("corpus/traces.jsonl", &rows.join("\n"));
    project.write(
        "p.toml",
        r#"
        extends = "builtin:agentx"
        [params.client_args]
        custom-dataset-type = false
        input-file = false
        public-dataset = "semianalysis_cc_traces_weka_062126"
        max-context-length = 700
        [stages.dataset.with]
        command = "{{ dict(stages.command.data, corpus='semianalysisai/cc-traces-weka-062126') }}"
        corpus = "{{ file('corpus') }}"
        "#,
    );
    let reasons = &project.run(&["dataset"]).ok().stage("dataset")["data"]["reasons"];
    assert_eq!(*reasons, json!(["2 of 8 traces were left out, for needing more than 700 tokens of context"]));
}

#[test]
fn an_option_that_the_client_lacks_fails_before_any_server() {
    let project = Project::with_lasting_cache();
    let run = ended(agentx(&project, &["--set", "client_args.no-such-option=1"])).exits(1).says("no-such-option");
    assert_eq!(run.stage("dataset")["status"], "failed");
    assert_eq!(run.stage("server")["status"], "blocked");
}
