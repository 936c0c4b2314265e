//! The vllm preset against real vLLM, on the CPU.

use serde_json::Value;

use crate::support::serving::{assert_stopped_well, fresh, on_real_engine, receipt};

#[test]
#[ignore = "installs vLLM (6 GB)"]
fn a_changed_server_argument_reaches_the_process_and_reruns_only_its_trial() {
    let project = on_real_engine(
        "vllm",
        "duration = 6
        expect_metrics = ['vllm:prompt_tokens_total.* [1-9]']
        # Beside other tests, one request can outlast the usual 30 s.
        client_args = { benchmark-grace-period = 600 }",
    );
    let fresh = fresh(&project);
    let cached = project.run(&["--set", &fresh]).ok();
    assert_stopped_well(&cached);
    let server = receipt(&cached, "services/server");
    assert!(server["facts"]["engine"].as_str().unwrap().starts_with("vllm 0.32.0+cpu (files "), "{server}");
    assert_eq!(server["process"]["env"]["OMP_NUM_THREADS"], "1");
    let rollup = &cached.stage("rollup")["data"];
    assert_eq!(rollup["verdict"], "valid");
    assert!(rollup["figures"]["cache_hit_rate"].as_f64().unwrap() > 0.0, "{rollup}");
    assert!(project.run(&["--set", &fresh]).ok().ran().is_empty());

    let uncached = project.run(&["--set", &fresh, "--set", "server_args.enable-prefix-caching=false"]).ok();
    assert_eq!(uncached.ran(), ["measure", "power", "rollup", "server", "warmup"]);
    let argv = &receipt(&uncached, "services/server")["process"]["argv"];
    assert!(argv.as_array().unwrap().contains(&"--no-enable-prefix-caching".into()), "{argv}");
    let hits = &uncached.stage("rollup")["data"]["figures"]["cache_hit_rate"];
    assert_eq!(hits.as_f64().unwrap_or(0.0), 0.0, "vLLM still cached prefixes");
}

#[test]
#[ignore = "installs vLLM (6 GB)"]
fn two_captures_of_real_vllm_are_never_early_and_leave_the_plain_measurement_cached() {
    let project = on_real_engine(
        "vllm",
        "duration = 25
        num_steps = 3
        num_profiles = 2
        start_seconds = 2
        interval_seconds = 2
        # vLLM starts its profiler between two steps, and on a CPU a whole prefill takes seconds.
        server_args = { enforce-eager = true, max-num-batched-tokens = 8, max-num-seqs = 4 }",
    );
    let fresh = fresh(&project);
    let profiled = project.run(&["--set", &fresh, "--set", "profile=true"]).ok();
    assert_eq!(profiled.stage("rollup")["data"]["verdict"], "diagnostic");
    let [first, second] = ["profile_001", "profile_002"].map(|folder| {
        let folder = profiled.results().join(profiled.stage("profile")["kept"].as_str().unwrap()).join(folder);
        let checked = project.pipe(&["profile", "check", folder.as_str(), "--ranks", "1", "--json"]).ok().json();
        let manifest: Value = serde_json::from_str(&project.read(folder.join("capture.json"))).unwrap();
        assert_eq!((&checked["ranks"][0]["steps"], manifest["trace_files"].as_array().unwrap().len()), (&3.into(), 1));
        let seconds = |time: &Value| time.as_f64().unwrap() / 1e9;
        (
            seconds(&manifest["phase_start_ns"]),
            seconds(&checked["ranks"][0]["start_ns"]),
            seconds(&manifest["flushed_ns"]),
        )
    });
    let ((measured, first_trace, first_flush), (_, second_trace, _)) = (first, second);
    let lateness = [first_trace - (measured + 2.0), second_trace - (first_flush + 2.0)];
    eprintln!("the traces began {lateness:?} s after they were due");
    // How late depends on the machine's load, since vLLM starts its profiler between two steps.
    assert!(lateness.iter().all(|late| *late >= 0.0), "{lateness:?}");

    let plain = project.run(&["--set", &fresh]).ok();
    assert_eq!(plain.stage("rollup")["data"]["verdict"], "valid");
    assert!(project.run(&["--set", &fresh, "--set", "profile=true"]).ok().ran().is_empty());
    assert!(project.run(&["--set", &fresh, "--set", "num_steps=9"]).ok().ran().is_empty());
}
