//! `--set profile=true` in the shipped pipelines.

use serde_json::Value;

use crate::support::Project;
use crate::support::serving::fresh;

#[test]
fn what_cannot_be_profiled_is_refused_before_anything_runs() {
    let project = Project::new("extends = 'builtin:agentx'\nparams = { profile = true }");
    for (options, reason) in [
        ("--set mode=smoke", "only a vllm, sglang or atom server"),
        ("--preset attach", "only a vllm, sglang or atom server"),
        ("--preset sglang --set server_args.nnodes=2", "several nodes"),
        ("--preset vllm --set mode=fast --set start_seconds=1200", "start_seconds must lie within the measurement"),
        ("--preset vllm --set num_steps=0", "num_steps must be at least 1"),
        ("--preset vllm --set tracelens=true --set profile=false", "tracelens needs profile"),
    ] {
        project
            .pipe(&["check", "p.toml"].into_iter().chain(options.split(' ')).collect::<Vec<_>>())
            .exits(2)
            .says(reason);
    }
    project
        .pipe(&["check", "p.toml", "--preset", "sglang", "--set", "tracelens=true", "--set", "start_seconds=1200"])
        .ok();
}

#[test]
fn a_failed_capture_keeps_the_measurement() {
    let project = Project::with_lasting_cache();
    // llama.cpp has no profiler, so it answers as a vLLM that was started without one does.
    project.write(
        "p.toml",
        r#"
        extends = "builtin:replay"
        params = { profile = true, traces = "$FIXTURES/inputs/moon.jsonl#3", conc = 1 }
        stages.profile.with.engine = "vllm"
        "#,
    );
    let run = project.run(&["--set", &fresh(&project)]).exits(1).says("/start_profile answered 404");
    assert_eq!(run.with_status("failed"), ["profile"]);
    let rollup = &run.stage("rollup")["data"];
    assert_eq!((&rollup["verdict"], &rollup["figures"]["requests"]), (&"diagnostic".into(), &3.into()));
}

#[test]
#[ignore = "installs vLLM (6 GB)"]
fn two_captures_of_real_vllm_are_never_early_and_leave_the_plain_measurement_cached() {
    let project = Project::with_lasting_cache();
    project.write(
        "p.toml",
        r#"
        extends = ["builtin:agentx", "$FIXTURES/vllm-cpu/server.toml"]
        [params]
        mode = "smoke"
        duration = 25
        num_steps = 3
        num_profiles = 2
        start_seconds = 2
        interval_seconds = 2
        # vLLM starts its profiler between two steps, and on a CPU a whole prefill takes seconds.
        server_args = { enforce-eager = true, max-num-batched-tokens = 8, max-num-seqs = 4 }
        "#,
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
