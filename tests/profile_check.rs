//! `pipe profile check`.

use serde_json::{Value, json};

use crate::support::torch::{event, gpu_events, recorded, save, zipped};
use crate::support::{Ended, Project};

fn check(files: &[(&str, &[u8])], args: &[&str]) -> Ended {
    let project = Project::empty();
    files.iter().for_each(|(name, bytes)| save(project.dir.join(name), bytes));
    project.pipe(&[&["profile", "check", ".", "--json"], args].concat())
}

#[track_caller]
fn assert_near(value: &Value, expected: f64) {
    assert!((value.as_f64().unwrap() - expected).abs() < 1e-6 * expected, "{value} is not {expected}");
}

#[test]
fn a_capture_of_vllm_on_a_cpu_is_summarised() {
    let files = [("rank0.1.pt.trace.json.gz", &recorded("three-steps")[..])];
    let report = check(&files, &["--ranks", "1"]).ok().json();
    let summary = &report["summary"];
    assert_eq!((&summary["device"], &summary["top"][0]["name"]), (&json!("cpu"), &json!("_C::onednn_mm")));
    assert_eq!((&summary["steps"][0]["count"], &summary["steps"][1]["count"]), (&json!(2), &json!(1)));
    assert_near(&summary["steps"][0]["max_ms"], 63.091);
    assert_near(&summary["steps"][1]["p50_ms"], 19.216231);
    assert_eq!(report["ranks"][0]["start_ns"].as_u64().unwrap() / 1000, 1798746264000000 + 152635112144);
    assert_eq!(report["warnings"], json!([]));
    check(&files, &["--device", "gpu"]).exits(1).says("rank 0 has an idle trace, with no kernels");
}

#[test]
fn an_operators_time_is_without_those_that_it_calls() {
    let op = |name, start, duration| event("cpu_op", name, start, duration, 0);
    let events = [op("linear", 0, 100), op("mm", 10, 70), op("copy", 10, 20), op("copy", 85, 15), op("mm", 300, 100)];
    let report = check(&[("x.trace.json.gz", &zipped(&events))], &["--device", "cpu"]).ok().json();
    let top = report["summary"]["top"].as_array().unwrap().iter().map(|top| json!([top["name"], top["ms"]]));
    assert_eq!(top.collect::<Value>(), json!([["mm", 0.15], ["copy", 0.035], ["linear", 0.015]]));
    assert_eq!(report["summary"]["busy_share"], 0.5);
}

#[test]
fn the_slowest_rank_is_the_one_that_the_others_wait_for() {
    let mut overlapping = gpu_events(600);
    overlapping.insert(0, event("gpu_memcpy", "Memcpy HtoD", 1700, 200, 0));
    let files =
        [("1.5-TP-0.trace.json.gz", &zipped(&gpu_events(200))[..]), ("1.5-TP-1.trace.json.gz", &zipped(&overlapping))];
    let report = check(&files, &["--ranks", "2"]).ok().json();
    let summary = &report["summary"];
    assert_eq!((&summary["slowest_rank"], &summary["step_clock"]), (&json!(1), &json!("gpu")));
    assert_near(&report["ranks"][0]["busy_share"], 2400.0 / 2800.0);
    assert_near(&report["ranks"][1]["busy_share"], 2490.0 / 2800.0);
    assert_near(&summary["communication_share"], 0.5);
    assert_eq!((&summary["steps"][0]["count"], &summary["top"][0]["calls"]), (&json!(3), &json!(6)));
    assert_near(&summary["steps"][0]["p50_ms"], 0.8);
    assert_eq!(report["warnings"], json!([]));
}

#[test]
fn only_a_workers_own_trace_stands_for_a_rank() {
    let good = zipped(&gpu_events(200));
    let start_up = zipped(&[event("user_annotation", "capture_32_FULL", 0, 9, 0), event("kernel", "k", 1, 1, 1)]);
    let mut files = vec![
        ("rank_0/m_ts_1.pt.trace.json.gz", &good[..]),
        ("rank_0/m_ts_2.pt.trace.json.gz", &good),
        ("rank_1/capture_traces/bs_1_rank1.trace.json.gz", &good),
        ("rank_1/other.pt.trace.json.gz", &start_up),
        ("graph_capture_rank_1.1.pt.trace.json.gz", &good),
        ("merged-1.5-TP-1.trace.json.gz", &good),
        ("host_9.async_llm.1.pt.trace.json.gz", b"still being written"),
    ];
    check(&files, &["--ranks", "2"]).exits(1).says("rank 1 has no whole trace").says("is a graph capture");
    files.push(("rank_1/m_ts_1.pt.trace.json.gz", &good));
    check(&files, &["--ranks", "2"]).ok();
    check(&files, &["--ranks", "1"]).exits(1).says("is of rank 1, not below 1");
    check(&[("a.trace.json.gz", &good), ("b.trace.json.gz", &good)], &["--ranks", "2"]).exits(1).says("which rank");
}

#[test]
fn a_cut_damaged_or_idle_trace_is_not_enough() {
    let whole = recorded("three-steps");
    let rank0 = |bytes: &[u8]| check(&[("rank0.1.pt.trace.json.gz", bytes)], &["--ranks", "1"]).exits(1);
    for length in [0, whole.len() / 2, whole.len() - 4] {
        rank0(&whole[..length]).says("cannot be read: it is cut short");
    }
    let mut damaged = whole.clone();
    damaged[whole.len() - 6] ^= 1;
    rank0(&damaged).says("checksum");
    rank0(&recorded("idle")).says("rank 0 has an idle trace, with no CPU operators");
    rank0(&zipped(&[event("cpu_op", "aten::mm", 0, 5, 0)])).says("with no kernels");
    check(&[("rank1.1.pt.trace.json.gz", &whole)], &[]).exits(1).says("named for rank 1 but was written by rank 0");
    check(&[], &["--ranks", "1"]).exits(1).says("there is no rank's");
    check(&[("a/capture.json", b"{}"), ("b/capture.json", b"{}")], &[]).exits(2).says("holds 2 captures");
}

#[test]
fn each_doubt_about_a_trace_is_a_warning() {
    let warnings =
        |events: Vec<Value>| check(&[("x.trace.json.gz", &zipped(&events))], &[]).ok().json()["warnings"].clone();
    let without = |category: &str| gpu_events(200).into_iter().filter(|event| event["cat"] != category).collect();
    let with = |more: &[Value]| [&gpu_events(200), more].concat();
    let graph = |id| event("cuda_runtime", "hipGraphLaunch", 0, 1, id);
    let late_steps = (5..8).map(|index| event("user_annotation", "decode[bs=1]", index * 1000, 50, 0)).collect();
    for (events, expected) in [
        (without("user_annotation"), "no recognised step annotations"),
        (gpu_events(200)[..16].to_vec(), "fewer than 3 steps"),
        (without("cpu_op"), "no kernel that correlates"),
        (with(&[event("kernel", "late", 20_000, 1, 0)]), "idle for 80%"),
        (with(&[graph(1), graph(90), graph(91)]), "fewer than half of the graph launches"),
        ([without("user_annotation"), late_steps].concat(), "no step that launches a kernel"),
    ] {
        let warnings = warnings(events);
        assert!(matches!(&warnings.as_array().unwrap()[..], [one] if one.to_string().contains(expected)), "{warnings}");
    }
    assert_eq!(warnings(with(&[graph(1), graph(90)])), json!([]));
}
