//! `replay` and `throughput` against the default server.

use serde_json::{Value, json};

use crate::support::serving::fresh;
use crate::support::{Ended, Project};

/// The measured requests, as AIPerf recorded them.
fn requests(run: &Ended) -> Vec<Value> {
    let export = run.output("measure", "aiperf_artifacts/profile_export.jsonl");
    let records = export.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
    records.filter(|record| record["metadata"]["benchmark_phase"] == "profiling").collect()
}

fn metric(request: &Value, name: &str) -> u64 {
    request["metrics"][name]["value"].as_f64().unwrap() as u64
}

fn row(run: &Ended) -> Value {
    serde_json::from_str(&run.output("rollup", "aggregate.json")).unwrap()
}

#[test]
fn a_trace_as_people_save_it_is_replayed_each_record_once() {
    let project = Project::with_lasting_cache();
    let records =
        [("é", 70, 2), ("会话", 80, 3), ("é", 20, 4), ("big", 5000, 1), ("é", 30, 5), ("c", 90, 6), ("c", 9, 7)];
    let line = |(id, input, output)| json!({"session_id": id, "input_length": input, "output_length": output});
    project.write(
        "my trace.jsonl",
        &format!("\u{feff}{}", records.map(|record| format!("{}\r\n\r\n", line(record))).concat()),
    );
    project.write("p.toml", "extends = 'builtin:replay'\nparams = { traces = 'my trace.jsonl#6' }");
    let fresh = fresh(&project);

    let refused = project.run(&["--set", &fresh]).exits(1).says("a window of 5129 would do");
    assert!(refused.stage("server")["started"].is_null());

    let run = project.run(&["--set", &fresh, "--set", "drop_unfit=true"]).ok();
    let mut sent: Vec<_> = requests(&run).iter().map(|request| metric(request, "output_sequence_length")).collect();
    sent.sort();
    assert_eq!(sent, [2, 3, 4, 5, 6]);
    let rollup = &run.stage("rollup")["data"];
    assert_eq!(rollup["verdict"], "valid");
    assert!(rollup["reasons"].to_string().contains("1 of 4 sessions were left out"), "{rollup}");
    let row = row(&run);
    assert_eq!(row["best_cache_hit_rate"], (72.0 + 96.0) / (70.0 + 80.0 + 92.0 + 126.0 + 90.0));
    assert!(row["cache_hit_rate"].as_f64().unwrap() > 0.0 && row["p99_ttft"].as_f64().unwrap() > 0.0, "{row}");
}

#[test]
fn without_a_context_the_models_own_window_is_checked() {
    let project = Project::with_lasting_cache();
    project.write("model/config.json", r#"{"max_position_embeddings": 512}"#);
    for pipeline in ["replay", "agentx'\nparams.mode = 'smoke"] {
        project.write("p.toml", &format!("extends = 'builtin:{pipeline}'"));
        let run = project.run(&["trace", "--preset", "vllm", "--gpus", "0", "--set", "model_path=model"]);
        run.exits(1).says("over the context window of 512 tokens");
    }
}

#[test]
fn fixed_lengths_are_sent_as_asked_and_never_twice() {
    let project = Project::with_lasting_cache();
    project.write("p.toml", "extends = 'builtin:throughput'\nparams = { osl = 4, rounds = 2, warmup_rounds = 1 }");
    let run = project.run(&["--set", &fresh(&project), "--set", "isl=48", "--set", "conc=2"]).ok();
    let requests = requests(&run);
    assert_eq!(requests.len(), 4);
    for request in &requests {
        // Text that was made from tokens does not always split into the same ones again.
        assert!(metric(request, "input_sequence_length").abs_diff(48) <= 2, "{request}");
        assert_eq!(metric(request, "output_sequence_length"), 4);
    }
    let row = row(&run);
    assert_eq!((&row["isl"], &row["osl"], &row["conc"]), (&json!(48), &json!(4), &json!(2)));
    assert!(row["cache_hit_rate"].as_f64().unwrap_or(0.0) < 0.1, "{row}");
}
