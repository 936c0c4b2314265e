//! `--set profile=true` in the shipped pipelines.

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
