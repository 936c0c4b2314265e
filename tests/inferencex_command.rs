//! The replay command is what the checkout's own library builds, and each departure from it is listed.

use serde_json::{Value, json};

use crate::support::inferencex::{HARNESS, Layout, checkout};
use crate::support::{Ended, Project, repository};

fn e2e() -> Project {
    let project = Project::empty();
    checkout(&project, Layout::E2e);
    project
}

/// As the ready pipeline has it, so that the two cannot drift apart.
fn pin() -> String {
    let pipeline = std::fs::read_to_string(repository().join("pipelines/parts/inferencex.toml")).unwrap();
    pipeline.parse::<toml::Table>().unwrap()["params"]["inferencex_commit"].as_str().unwrap().to_owned()
}

fn command(project: &Project, more: &[&str]) -> Ended {
    let pin = pin();
    let args = ["inferencex", "command", "ix", "--commit", &pin, "--model", "example/Tiny", "--framework", "vllm"];
    project.pipe(&[&args, more].concat())
}

fn line(command: &Value) -> String {
    command["argv"].as_array().unwrap().iter().map(|word| word.as_str().unwrap()).collect::<Vec<_>>().join(" ")
}

#[test]
fn both_bash_layouts_give_the_canonical_command() {
    for (layout, name, client, requirements) in [
        (Layout::Legacy, "legacy", "utils/aiperf", json!(["tiktoken", "datasets>=4.7.0", "requests"])),
        (Layout::E2e, "e2e", "inferencex-e2e/utils/aiperf", json!(["datasets>=4.7.0", "requests"])),
    ] {
        let project = Project::empty();
        checkout(&project, layout);
        let found = project.pipe(&["inferencex", "layout", "ix"]).ok().json();
        assert_eq!(
            [&found["layout"], &found["client"], &found["requirements"]],
            [&json!(name), &json!(client), &requirements]
        );

        let built = command(&project, &[]).ok().json();
        assert_eq!(built["differences"], json!([]));
        assert_eq!(built["corpus"], "semianalysisai/cc-traces-weka-062126");
        assert_eq!(built["env"]["AIPERF_DATASET_CONFIGURATION_TIMEOUT"], "1800");
        let line = line(&built);
        assert!(line.starts_with("profile --scenario inferencex-agentx-mvp --url {url} "), "{line}");
        assert!(
            line.contains("--concurrency {conc} --benchmark-duration 3600 --warmup-requests-per-lane 10"),
            "{line}"
        );
    }
}

#[test]
fn the_command_follows_the_checkout_and_not_the_caller_s_environment() {
    let project = e2e();
    project.write(
        "ix/inferencex-e2e/benchmarks/runtime_settings.sh",
        "export AIPERF_WARMUP_REQUESTS_PER_LANE=7 AIPERF_LIVE_FAILED_REQUEST_THRESHOLD=0.10",
    );
    let mut pipe = project.command(&["inferencex", "command", "ix", "--model", "a/$(b);c", "--framework", "vllm"]);
    let built = Ended::from(pipe.env("AIPERF_UNSAFE_OVERRIDE", "true").output().unwrap()).ok().json();
    assert!(line(&built).contains("--warmup-requests-per-lane 7") && !line(&built).contains("unsafe"), "{built}");
    assert!(line(&built).contains("--model a/$(b);c --tokenizer a/$(b);c"), "{built}");
    assert_eq!(built["corpus"], "semianalysisai/cc-traces-weka-062126-256k");
    assert_eq!(built["differences"], json!([format!("InferenceX is at an unknown commit, not at the pin {}", pin())]));
}

#[test]
fn each_departure_is_a_difference() {
    let project = e2e();
    for (flags, difference) in [
        (&["--fast"][..], "--warmup-requests-per-lane is 1; InferenceX has it 10"),
        (&["--duration", "1800"], "--benchmark-duration is 1800; InferenceX has it 3600"),
        (&["--context", "262144"], "--max-context-length is 262144; InferenceX has it unset"),
        (&["--max-error-rate", "0.5"], "--failed-request-threshold is 0.5; InferenceX has it 0.10"),
        (&["--local-corpus"], "the corpus is a local copy, of no known revision"),
        (&["--recipe", r#"{"differences": ["no router"]}"#], "no router"),
        (&["--local-traces"], "the traces are local, not semianalysisai/cc-traces-weka-062126"),
        (&["--env", r#"{"AIPERF_DATASET_X": 1}"#], "AIPERF_DATASET_X is 1; InferenceX has it unset"),
    ] {
        let built = command(&project, flags).ok().json();
        assert!(built["differences"].as_array().unwrap().contains(&json!(difference)), "{flags:?}: {built}");
    }
}

#[test]
fn another_family_s_corpus_is_a_difference_and_has_its_own_window() {
    let built = command(&e2e(), &["--model-prefix", "short", "--context", "262144"]).ok().json();
    let corpus = "semianalysis_cc_traces_weka_062126";
    assert_eq!(built["differences"], json!([format!("--public-dataset is {corpus}_256k; InferenceX has it {corpus}")]));
}

#[test]
fn what_a_recipe_or_the_server_needs_is_no_difference() {
    let recipe = r#"{"env": {"AIPERF_APPLY_CHAT_TEMPLATE": "true", "AIPERF_BENCHMARK_GRACE_PERIOD": "1800"}}"#;
    let transport = r#"{"AIPERF_HTTP_TCP_USER_TIMEOUT": 900000}"#;
    let flags = ["--recipe", recipe, "--env", transport, "--context", "1048576"];
    let built = command(&e2e(), &flags).ok().json();
    assert_eq!(built["differences"], json!([]));
    assert_eq!(built["env"]["AIPERF_HTTP_TCP_USER_TIMEOUT"], "900000");
    assert!(line(&built).ends_with("--apply-chat-template --benchmark-grace-period 1800"), "{built}");
}

#[test]
fn a_broken_environment_contract_is_refused() {
    let project = e2e();
    command(&project, &["--env", r#"{"CONC": 4}"#]).exits(2).says("may not set CONC");
    command(&project, &["--fast", "--duration", "60"]).exits(2).says("fast mode has a fixed duration");
    project.write("ix/inferencex-e2e/benchmarks/runtime_settings.sh", "");
    command(&project, &[]).exits(2).says("refused to build the command").says("AIPERF_WARMUP_REQUESTS_PER_LANE");
}

#[test]
fn an_unknown_layout_is_refused_by_name() {
    let project = e2e();
    let layout = |path| project.pipe(&["inferencex", "layout", path]).exits(2);
    layout(".").says("it has none of benchmarks/benchmark_lib.sh (legacy), inferencex-e2e/");
    project.write("ix/inferencex-e2e/benchmarks/benchmark_lib.sh", "install_agentic_deps() { :; }");
    layout("ix").says("does not define resolve_trace_source");
    project.write("ix/benchmarks/benchmark_lib.sh", "");
    layout("ix").says("both benchmarks/benchmark_lib.sh and inferencex-e2e/");
}

#[test]
fn the_python_client_is_asked_for_its_command_and_magpies_pin_is_no_difference() {
    let project = Project::empty();
    checkout(&project, Layout::Python);
    let found = project.pipe(&["inferencex", "layout", "ix"]).ok().json();
    let expected = json!(["python", null, [HARNESS, "datasets>=4.7.0"]]);
    assert_eq!(json!([found["layout"], found["client"], found["requirements"]]), expected);

    let modern = "inferencex command ix --commit 404c7e1ad2350dce1db7aa99acb5cd87a583a38c --model a/b --framework vllm";
    let built = project.pipe(&modern.split(' ').collect::<Vec<_>>()).ok().json();
    assert_eq!(
        [&built["differences"], &built["corpus"]],
        [&json!([]), &json!("semianalysisai/cc-traces-weka-062126-256k")]
    );
    assert!(line(&built).contains("--concurrency {conc} ") && line(&built).ends_with("--scenario agentx"), "{built}");
    assert!(line(&command(&project, &["--local-traces"]).ok().json()).ends_with("--unsafe-override"));
    let limited = command(&project, &["--context", "8192"]).ok().json();
    assert_eq!(limited["differences"], json!(["--max-context-length is 8192; InferenceX has it unset"]));
    command(&project, &["--env", r#"{"AIPERF_WARMUP_REQUESTS_PER_LANE": 1}"#])
        .exits(2)
        .says("does not read AIPERF_WARMUP");

    project.write("ix/inferencex-e2e/infx/bench/agentic/requirements.txt", "datasets\r\n");
    assert_eq!(project.pipe(&["inferencex", "layout", "ix"]).ok().json()["client"], "inferencex-e2e/utils/aiperf");
    project.write("ix/inferencex-e2e/benchmarks/runtime_settings.sh", "");
    command(&project, &[]).exits(2).says("refused to build the command").says("AIPERF_DYNAMO_SESSION_TIMEOUT_SECONDS");
}
