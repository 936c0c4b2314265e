//! What `pipe replay` and `pipe warmup` make of a client or a server that goes wrong.

use std::os::unix::fs::PermissionsExt;

use serde_json::{Value, json};

use crate::support::serving::canned;
use crate::support::{Ended, Project, eventually};

/// `pipe replay` with a script in AIPerf's place. `$ARTIFACTS` is where that must export.
fn replay_with(project: &Project, script: &str, url: &str, args: &[&str]) -> std::process::Command {
    project.write("aiperf", &format!("#!/bin/bash\nARTIFACTS=$2\n{script}\n"));
    std::fs::set_permissions(project.dir.join("aiperf"), PermissionsExt::from_mode(0o755)).unwrap();
    let argv = ["--output-artifact-dir", "{out}/aiperf_artifacts", "--url", "{url}", "--model", "m"];
    let command = json!({"format": 1, "argv": argv, "differences": ["a stand-in"]}).to_string();
    let line =
        ["replay", "--aiperf", "./aiperf", "--tokenizer", ".", "--conc", "2", "--url", url, "--command", &command];
    project.command(&[&line, args].concat())
}

fn replay(script: &str, args: &[&str]) -> (Ended, Value) {
    let project = Project::empty();
    let url = canned(&[("/metrics", 200, "# HELP sglang:x\nvllm:kv_offload_bytes 0\nvllm:hits 7\n")]);
    let ended = replay_with(&project, script, &url, args).output().unwrap().into();
    (ended, serde_json::from_str(&project.read("data.json")).unwrap())
}

fn exporting(fixture: &str) -> String {
    format!("cp -r $FIXTURES/{fixture}/aiperf_artifacts \"$ARTIFACTS\"")
}

#[test]
fn a_client_that_exits_0_is_still_judged() {
    assert_eq!(replay(&exporting("agentx-clean"), &[]).1["verdict"], "valid");
    for (script, reason) in [
        (exporting("agentx-overflow"), "overflowed the context window"),
        (exporting("agentx-aborted"), "cancelled"),
        ("true".into(), "no measured request succeeded"),
    ] {
        let (ended, outcome) = replay(&script, &[]);
        ended.exits(1).says(reason);
        assert_eq!(outcome["verdict"], "invalid");
    }
}

#[test]
fn a_client_that_fails_after_a_good_export_is_invalid() {
    replay(&format!("{}; exit 3", exporting("agentx-clean")), &[]).0.exits(1).says("AIPerf failed (exit status: 3)");
}

#[test]
fn responses_that_stop_early_are_excused_only_by_a_profiler() {
    let objection = r#"s/"unsafe_override"$/"insufficient_profile_metric_coverage"/"#;
    let script = format!("{}; sed -i '{objection}' $ARTIFACTS/*_aiperf.json; exit 1", exporting("agentx-clean"));
    replay(&script, &[]).0.exits(1).says("responses stopped before the end");
    replay(&format!("{}; exit 1", exporting("agentx-clean")), &["--diagnostic", "profiled"]).0.exits(1);

    let project = Project::empty();
    Ended::from(replay_with(&project, &script, &canned(&[]), &["--diagnostic", "profiled"]).output().unwrap()).ok();
    project.pipe(&["rollup", "."]).ok().says("verdict: diagnostic").says("warning: responses stopped before the end");
}

#[test]
fn a_client_that_makes_no_progress_is_ended() {
    replay("exec sleep 600", &["--stall-timeout", "1"]).0.exits(1).says("no progress for 1 s while starting");
}

#[test]
fn expected_metrics_must_start_a_line() {
    let clean = exporting("agentx-clean");
    replay(&clean, &["--expect-metrics", "vllm:", "--expect-metrics", "vllm:hits [1-9]"]).0.ok();
    for pattern in ["sglang:", "vllm:kv_offload_bytes [1-9]"] {
        replay(&clean, &["--expect-metrics", pattern]).0.exits(1).says(&format!("starts with `{pattern}`"));
    }
}

#[test]
fn the_server_is_released_once_the_client_shuts_down_and_not_before() {
    let script = r#"
        cp -r $FIXTURES/agentx-clean/aiperf_artifacts "$ARTIFACTS"; mkdir -p "$ARTIFACTS/logs"; exec 3> "$ARTIFACTS/logs/aiperf.log"
        printf '0 - system_controller - INFO - %s' $'Waiting for result domains: server_metrics\n' 'All results received,' >&3
        sleep 0.3; test ! -e "$PIPE_RELEASE" || exit 4
        echo ' initiating shutdown' >&3; until test -e "$PIPE_RELEASE"; do sleep 0.01; done"#;
    let project = Project::empty();
    let mut replay = replay_with(&project, script, &canned(&[]), &["--stall-timeout", "60"]);
    Ended::from(replay.env("PIPE_RELEASE", project.scratch.join("release")).output().unwrap()).ok();
}

#[test]
fn the_fork_releases_it_as_it_begins_to_sum_up_since_its_last_scrape_comes_first() {
    let script = r#"
        cp -r $FIXTURES/agentx-clean/aiperf_artifacts "$ARTIFACTS"; mkdir -p "$ARTIFACTS/logs"; exec 3> "$ARTIFACTS/logs/aiperf.log"
        log() { echo "0 - $1 - INFO - Waiting 2.0s for server metrics flush period..."; echo '0 - records_manager - INFO - Processing records results...'; }
        log server_metrics_manager >&3; sleep 0.3; test ! -e "$PIPE_RELEASE" || exit 4
        log records_manager >&3; until test -e "$PIPE_RELEASE"; do sleep 0.01; done"#;
    let project = Project::empty();
    let mut replay = replay_with(&project, script, &canned(&[]), &["--stall-timeout", "60"]);
    Ended::from(replay.env("PIPE_RELEASE", project.scratch.join("release")).output().unwrap()).ok();
}

#[test]
fn a_grace_period_with_nothing_in_flight_is_told() {
    for (in_flight, is_told) in [(0, true), (10, false)] {
        let line = "0 - PhaseRunner - WARNING - Phase profiling timed out, cancelling all credits. Stats: cancelled=0,";
        let log = format!("mkdir -p $ARTIFACTS/logs; echo '{line} in_flight={in_flight}' > $ARTIFACTS/logs/aiperf.log");
        let (_, outcome) = replay(&format!("{}; {log}", exporting("agentx-clean")), &[]);
        assert_eq!(outcome["verdict"], "valid");
        assert_eq!(outcome["warnings"].to_string().contains("sat out its grace period"), is_told, "{outcome}");
    }
}

#[test]
fn a_cancelled_replay_ends_its_client_and_leaves_no_scratch() {
    let project = Project::empty();
    let script = "echo $$ > $SCRATCH/new && mv $SCRATCH/new $SCRATCH/pid; exec sleep 600";
    let mut replay = replay_with(&project, script, &canned(&[]), &[]).spawn().unwrap();
    eventually("the client starts", || project.scratch.join("pid").exists());
    rustix::process::kill_process(rustix::process::Pid::from_child(&replay), rustix::process::Signal::TERM).unwrap();
    assert!(!replay.wait().unwrap().success());
    assert!(!std::fs::exists(format!("/proc/{}", project.read("../pid").trim())).unwrap());
    assert_eq!(project.dir.read_dir().unwrap().count(), 1, "only the stand-in may be left");
}

#[test]
fn warmup_refuses_another_model_and_a_server_that_cannot_answer() {
    const MODELS: (&str, u16, &str) = ("/v1/models", 200, r#"{"data": [{"id": "small"}]}"#);
    const CHAT: &str = "/v1/chat/completions";
    let warmup = |replies, model| Project::empty().pipe(&["warmup", "--url", &canned(replies), "--model", model]);
    let sound = &[MODELS, (CHAT, 200, r#"{"usage": {"completion_tokens": 2}}"#)];
    warmup(sound, "small").ok();
    warmup(sound, "large").exits(1).says(r#"serves ["small"], not large"#);
    warmup(&[MODELS, (CHAT, 500, "out of memory")], "small").exits(1).says("out of memory");
    warmup(&[MODELS, (CHAT, 200, r#"{"choices": []}"#)], "small").exits(1).says("no generated token");
}
