//! The sglang preset against real SGLang, on the CPU.

use serde_json::{Value, json};

use crate::support::serving::{assert_stopped_well, fresh, on_real_engine, receipt, server_log};

#[test]
#[ignore = "installs SGLang (4 GB)"]
fn its_metrics_and_its_log_reach_the_rollup_and_it_stops_in_good_order() {
    // Beside other tests, one request can outlast the usual 30 s.
    let project = on_real_engine("sglang", "duration = 8\nclient_args = { benchmark-grace-period = 600 }");
    let run = project.run(&["--set", &fresh(&project)]).ok();
    assert_stopped_well(&run);
    assert!(!server_log(&run).contains("is the recommended entrypoint"));
    assert!(receipt(&run, "services/server")["facts"]["engine"].as_str().unwrap().starts_with("sglang 1.0.1 (files "));

    let rollup = &run.stage("rollup")["data"];
    assert_eq!(rollup["verdict"], "valid");
    let settings =
        ["prefix_caching", "dtype", "kv_cache_dtype", "context_length"].map(|name| &rollup["settings"][name]);
    assert_eq!(json!(settings), json!([true, "auto", "auto", 4096]));
    let row: Value = serde_json::from_str(&run.output("rollup", "aggregate.json")).unwrap();
    let server = &row["server_metrics"];
    assert_eq!(json!([server["adapter"], server["kv_cache"]["gpu_total_tokens"]]), json!(["sglang", 20_000]));
    assert!(server["cache"]["cached_tokens_by_source"]["device"].as_f64().unwrap() > 0.0, "{server}");
    assert!(server["tokens"]["prompt_by_source"]["computed"].as_f64().unwrap() > 0.0, "{server}");
}

#[test]
#[ignore = "installs SGLang (4 GB)"]
fn a_capture_and_a_flush_use_an_admin_key_that_is_stored_nowhere() {
    let project = on_real_engine(
        "sglang",
        r#"duration = 12
        profile = true
        detailed_annotations = true
        num_steps = 3
        client_args = { benchmark-grace-period = 600 }
        [stages.flush]
        kind = "warmup"
        needs = ["warmup"]
        env.KEY = "{{ trial_secret }}"
        run = """
        flush() { {{ pipe }} drain {{ stages.server.url }} --interval 100ms --flush; }
        if flush; then exit 1; fi
        SGLANG_ADMIN_API_KEY=$KEY flush
        echo $KEY | tee $SCRATCH/key""""#,
    );
    let fresh = fresh(&project);
    let run = project.run(&["--set", &fresh]).ok();
    assert_eq!(run.stage("rollup")["data"]["verdict"], "diagnostic");
    let capture = run.results().join(run.stage("profile")["kept"].as_str().unwrap()).join("profile_001");
    let checked = project.pipe(&["profile", "check", capture.as_str(), "--ranks", "1", "--json"]).ok().json();
    assert_eq!(checked["ranks"][0]["steps"], 3, "{checked}");

    let (key, attempt) = (&project.lines("key")[0], run.out("measure").join(".."));
    assert_eq!(key.len(), 32);
    assert_eq!(duct::cmd!("grep", "-rl", key, run.results(), attempt).unchecked().read().unwrap(), "");
    assert!(project.run(&["--set", &fresh]).ok().ran().is_empty());
}
