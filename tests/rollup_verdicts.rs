//! A run that measured the wrong thing is never green, though its row is still printed.

use serde_json::json;

use crate::support::export::{RECORDS, Recorded, SERVER_METRICS, SUMMARY};
use crate::support::fixture;

#[track_caller]
fn assert_invalid(run: &Recorded, reason: &str) {
    assert!(run.rollup(&[]).exits(1).says(reason).json()["request_metrics"].is_object());
    assert_eq!(run.data()["verdict"], "invalid");
}

#[test]
fn runs_that_aiperf_called_a_success_are_invalid() {
    assert_invalid(&Recorded::copy("agentx-overflow"), "13 of 111 measured requests (11.71%) overflowed");
    assert_invalid(&Recorded::copy("agentx-aborted"), "the run was cancelled");
    assert_invalid(&Recorded::copy("mooncake-errors"), "6 of 24 measured requests (25%) failed");
}

#[test]
fn an_export_cut_anywhere_is_invalid() {
    let cut = |file, shorten: fn(&str) -> usize| {
        let run = Recorded::copy("agentx-clean");
        run.edit(file, |text| text[..shorten(&text)].to_owned());
        run
    };
    assert_invalid(&cut(RECORDS, |text| text.len() - 100), "is cut off in line 169");
    assert_invalid(&cut(RECORDS, |text| text.trim_end().rfind('\n').unwrap() + 1), "holds 112 of the 113");
    assert_invalid(&cut(RECORDS, |_| 0), "no measured request succeeded");
    assert_invalid(&cut(SUMMARY, |text| text.len() / 2), "profile_export_aiperf.json is cut off");

    let killed = Recorded::copy("agentx-clean");
    std::fs::remove_file(killed.path(SUMMARY)).unwrap();
    assert_invalid(&killed, "the client did not finish");
}

#[test]
fn cut_server_metrics_cost_only_the_server_s_figures() {
    let run = Recorded::copy("agentx-clean");
    run.edit(SERVER_METRICS, |text| text[..text.len() / 3].to_owned());
    let row = run.rollup(&[]).ok().says("server_metrics_export.json is cut off").json();
    assert_eq!(row["request_metrics"], run.json("run/expected.json")["request_metrics"]);
    assert_eq!(row["server_metrics"]["cache"]["gpu_cache_hit_rate"], json!(null));
}

#[test]
fn a_short_counted_replay_is_invalid() {
    let run = Recorded::copy("mooncake-clean");
    run.rollup(&["--expected-requests", "24"]).ok();
    run.rollup(&["--expected-requests", "25"]).exits(1).says("only 24 of the 25");
}

#[test]
fn the_measure_stage_s_verdict_stands_unless_the_files_show_worse() {
    let claim = json!({ "verdict": "canonical", "workload": { "conc": 2 } }).to_string();
    let run = Recorded::copy("agentx-clean");
    run.rollup(&[]).ok().says("verdict: valid").says("unsafe_override");
    run.0.write("run/data.json", &claim);
    run.rollup(&[]).ok();
    let data = run.data();
    assert_eq!(json!([data["verdict"], data["reasons"], data["workload"]]), json!(["canonical", [], { "conc": 2 }]));
    run.0.write("run/data.json", r#"{"verdict": "invalid", "reasons": ["the server died"]}"#);
    assert_invalid(&run, "the server died");

    let overflowed = Recorded::copy("agentx-overflow");
    overflowed.0.write("run/data.json", &claim);
    assert_invalid(&overflowed, "overflowed");
}

#[test]
fn the_error_limit_is_the_one_that_the_measurement_used() {
    let run = Recorded::copy("mooncake-errors");
    run.edit(SUMMARY, |text| text.replace("context_overflow_count", "other_count"));
    run.0.write("run/data.json", r#"{"verdict": "valid", "max_error_rate": 0.3}"#);
    run.rollup(&[]).ok().says("warning: 6 of 24 measured requests (25%) failed");
    run.rollup(&["--max-error-rate", "0.2"]).exits(1).says("the limit is 20%");
}

#[test]
fn records_without_token_counts_or_beyond_the_summary_are_warned_of() {
    let run = Recorded::copy("mooncake-clean");
    run.edit(RECORDS, |text| text.replacen("output_sequence_length", "other", 2));
    run.rollup(&[]).ok().says("2 of 24 requests lack a token count");
    run.edit(RECORDS, |text| text.replace("put_sequence_length", "other").repeat(2));
    run.rollup(&[]).ok().says("48 successes in the records, 24 in the summary");
    assert_eq!(run.data()["figures"].get("tput_per_gpu"), Some(&json!(null)));
}

#[test]
fn a_reader_who_stops_early_changes_no_exit_code() {
    let run = Recorded::copy("agentx-overflow");
    let (trace, capture) = (fixture("inputs/moon.jsonl"), fixture("torch-trace/three-steps"));
    for (args, code) in [
        (&["rollup", "run"][..], 1),
        (&["trace", trace.as_str(), "--window", "10"], 1),
        (&["profile", "check", capture.as_str(), "--ranks", "2"], 1),
        (&["profile", "check", capture.as_str(), "--ranks", "1"], 0),
    ] {
        let (_, closed) = std::io::pipe().unwrap();
        let status = run.0.command(args).stdout(closed.try_clone().unwrap()).stderr(closed).status().unwrap();
        assert_eq!(status.code(), Some(code), "{args:?}");
    }
}
