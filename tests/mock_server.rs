//! The preset `mock`: Dynamo's real frontend and simulated engine.

use serde_json::{Value, json};

use crate::support::Project;
use crate::support::serving::fresh;

/// Lists the addresses that the trial's two services listen on.
const LISTENERS: &str = r#"
    [stages.listeners]
    kind = "warmup"
    needs = ["server"]
    run = """
    for port in {{ stages.server.port }} {{ stages.mock_worker.port }}; do
      pid=$(ss -Hltnp "sport = $port" | grep -o 'pid=[0-9]*,')
      ss -Hltunp | grep -F "$pid" | awk '{ print $5 }'
    done > $SCRATCH/listeners"""
"#;

#[test]
#[ignore = "installs Dynamo"]
fn a_session_beyond_the_models_window_is_replayed_and_the_result_says_that_it_is_simulated() {
    let project = Project::with_lasting_cache();
    let turn = |index: u32| {
        let blocks = 1400 + index;
        json!({"t": f64::from(index) / 2.0, "type": "s", "model": "m", "in": blocks * 64, "out": 20, "api_time": 0.1,
            "hash_ids": Vec::from_iter(1..=blocks)})
    };
    let trace = json!({"id": "long", "models": ["m"], "block_size": 64, "hash_id_scope": "local",
        "requests": Vec::from_iter((0..12).map(turn))});
    project.write("traces/long.json", &trace.to_string());
    let params = "params = { preset = 'mock', mode = 'smoke', traces = 'traces', conc = 1, duration = 6 }";
    project.write("p.toml", &format!("extends = 'builtin:agentx'\n{params}\n{LISTENERS}"));
    let run = project.run(&["--set", &fresh(&project)]).ok().says("warning: these figures are of a simulated server");

    let rollup = &run.stage("rollup")["data"];
    assert_eq!([&rollup["verdict"], &rollup["reasons"][0]], ["valid", "the server is simulated"]);
    assert!(rollup["figures"]["cache_hit_rate"].as_f64().unwrap() > 0.3, "{rollup}");
    let row: Value = serde_json::from_str(&run.output("rollup", "aggregate.json")).unwrap();
    assert_eq!([&row["hw"], &row["framework"]], ["simulated", "mock"]);
    assert!(row["request_metrics"]["tokens"]["input"]["mean"].as_f64().unwrap() > 85_000.0, "{row}");
    let listeners = project.lines("listeners");
    assert!(listeners.len() >= 2 && listeners.iter().all(|address| address.starts_with("127.0.0.1:")), "{listeners:?}");
}

#[test]
#[ignore = "installs Dynamo"]
fn it_is_no_evidence_beside_a_real_server() {
    let project = Project::with_lasting_cache();
    project.write("p.toml", "extends = 'builtin:throughput'\nparams = { rounds = 2 }\nsweep = { conc = [1] }");
    let [real, simulated] = ["", "mock"].map(|preset| project.run(&["--preset", preset]).ok().results());
    let compared = project.pipe(&["compare", real.as_str(), simulated.as_str()]);
    assert!(compared.stdout.contains("the workloads differ (workload.simulated"), "{}", compared.stdout);
    let [markdown, html] = ["markdown", "html"].map(|format| {
        project.pipe(&["report", simulated.as_str(), "--format", format, "-o", "page"]).ok();
        project.read("page")
    });
    let header = html.split_once("</header>").unwrap().0;
    assert!([&compared.stdout, &markdown, header].iter().all(|text| text.contains("of a simulated server")));
}

#[test]
fn what_a_simulation_cannot_answer_is_refused() {
    for (pipeline, setting, reason) in [
        ("builtin:agentx", "gate=true", "no accuracy to score"),
        ("builtin:gsm8k", "tp=1", "no accuracy to score"),
        ("builtin:agentx", "profile=true", "can be profiled"),
        ("builtin:agentx", "run_mode=docker", "runs on this host"),
        ("builtin:agentx", "server_args.max-model-l=9", "cannot be set directly"),
    ] {
        Project::empty().pipe(&["check", pipeline, "--preset", "mock", "--set", setting]).exits(2).says(reason);
    }
}
