//! `pipe rollup` gives InferenceX's rows. Each `expected.json` is the output of InferenceX's own aggregator.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use crate::support::export::{RECORDS, Recorded, SERVER_METRICS, SUMMARY, assert_close};
use crate::support::fixture;

fn rollup_as_recorded(run: &Recorded, more: &[(&str, &str)], args: &[&str]) -> Value {
    let labels: BTreeMap<String, String> = serde_json::from_value(run.json("run/env.json")).unwrap();
    let labels = labels.iter().map(|(name, value)| (name.as_str(), value.as_str()));
    run.rollup_with(&labels.chain(more.iter().copied()).collect::<Vec<_>>(), args).json()
}

#[test]
fn the_aggregate_equals_inferencex_for_every_recorded_run() {
    for name in ["agentx-clean", "agentx-overflow", "agentx-aborted", "mooncake-clean", "mooncake-errors"] {
        let run = Recorded::copy(name);
        assert_eq!(rollup_as_recorded(&run, &[], &[]), run.json("run/expected.json"), "{name}");
        assert_eq!(run.json("out/aggregate.json"), run.json("run/expected.json"), "{name}");
    }
}

#[test]
fn expected_output_lengths_come_from_the_traces_or_the_cached_corpus() {
    let run = Recorded::copy("agentx-clean");
    let (traces, expected) = (fixture("inputs/weka"), run.json("run/expected.with-traces.json"));
    assert_eq!(rollup_as_recorded(&run, &[], &["--traces", traces.as_str()]), expected);

    let files = traces.read_dir().unwrap().map(|file| std::fs::read_to_string(file.unwrap().path()).unwrap() + "\n");
    run.0.write("hub/datasets--semianalysisai--cc-traces-weka-1/snapshots/a/traces.jsonl", &files.collect::<String>());
    assert_eq!(rollup_as_recorded(&run, &[("HF_HUB_CACHE", "hub")], &[]), expected);

    let other = r#""dataset": {"hf_dataset_name": "semianalysisai/cc-traces-weka-1-256k"}, "submission_valid""#;
    run.edit(SUMMARY, |text| text.replace(r#""submission_valid""#, other));
    let row = rollup_as_recorded(&run, &[("HF_HUB_CACHE", "hub")], &[]);
    assert_eq!(row["request_metrics"]["tokens"]["output_expected"], json!({}), "it used another corpus's lengths");
}

#[test]
fn files_as_people_keep_them_give_the_same_row() {
    let run = Recorded::copy("agentx-clean");
    for file in [RECORDS, SUMMARY, SERVER_METRICS] {
        run.edit(file, |text| format!("\u{feff}{}", text.trim_end().replace('\n', "\r\n\r\n")));
    }
    let row = run.rollup(&[]).ok().json();
    assert_eq!(row["request_metrics"], run.json("run/expected.json")["request_metrics"]);

    std::fs::remove_dir_all(run.path("run/aiperf_artifacts")).unwrap();
    std::fs::create_dir(run.path("run/aiperf_artifacts")).unwrap();
    std::os::unix::fs::symlink(fixture("agentx-clean/aiperf_artifacts"), run.path("run/aiperf_artifacts/nested"))
        .unwrap();
    assert_eq!(run.rollup(&[]).ok().json(), row, "gzipped, and a folder deeper");
}

#[test]
fn with_no_labels_the_export_supplies_what_it_can() {
    let run = Recorded::copy("agentx-clean");
    let row = run.rollup_with(&[("TP", ""), ("CONC", "")], &[]).ok().says("assume one GPU").json();
    let labels = json!([row["model"], row["conc"], row["framework"], row["kv_offloading"]]);
    assert_eq!(labels, json!(["HuggingFaceTB/SmolLM2-135M-Instruct", 2, "vllm", "none"]));
}

#[test]
fn figures_agree_with_aiperf_and_are_divided_among_the_gpus() {
    let run = Recorded::copy("agentx-clean");
    run.rollup_with(&[("TP", "8"), ("PP_SIZE", "2"), ("EP_SIZE", "4")], &["--tp", "2"]).ok().says("ttft_p99_s");
    let (figures, summary) = (&run.data()["figures"], run.json(SUMMARY));
    let seconds = |metric: &str, statistic: &str| summary[metric][statistic].as_f64().unwrap() / 1000.0;
    assert_eq!(json!([figures["gpus"], figures["requests"], figures["power_w"]]), json!([4, 113, null]));
    assert_close(&figures["tput_per_gpu"], 1066.12589 / 4.0);
    assert_close(&figures["ttft_p99_s"], seconds("time_to_first_token", "p99"));
    assert_close(&figures["e2el_p99_s"], seconds("request_latency", "p99"));
    assert_close(&figures["intvty_p90"], 1.0 / seconds("inter_token_latency", "p90"));
    assert_close(&figures["cache_hit_rate"], 18_688.0 / 30_765.0);
    assert_close(&figures["best_cache_hit_rate"], 1965.0 / 2454.0);
}

#[test]
fn full_response_times_are_preferred_as_on_the_dashboard() {
    let run = Recorded::copy("agentx-clean");
    let with_full = r#""metrics":{"full_response_inter_token_latency":{"value":50.0},"#;
    run.edit(RECORDS, |text| text.replace(r#""metrics":{"#, with_full));
    let latency = &run.rollup(&[]).ok().json()["request_metrics"]["latency"];
    assert_eq!(json!([latency["full_response_intvty"]["p90"], latency["intvty"]["p90"]]), json!([20, 37.5436]));
    assert_close(&run.data()["figures"]["intvty_p90"], 20.0);
}

#[test]
fn the_bmk_row_has_aiperf_s_own_statistics_in_seconds() {
    let run = Recorded::copy("mooncake-clean");
    let row = run.rollup(&["--format", "bmk", "--tp", "2", "--osl", "512", "--best-cache-hit-rate", "0.6"]).ok().json();
    let summary = run.json(SUMMARY);
    let reported = |metric: &str, statistic: &str| summary[metric][statistic.replace("mean", "avg")].as_f64().unwrap();
    for statistic in ["mean", "p50", "p75", "p90", "p95", "p99"] {
        let field = |name| &row[format!("{statistic}_{name}")];
        assert_close(field("ttft"), reported("time_to_first_token", statistic) / 1000.0);
        assert_close(field("e2el"), reported("request_latency", statistic) / 1000.0);
        assert_close(field("itl"), reported("inter_token_latency", statistic) / 1000.0);
        assert_close(field("intvty"), 1000.0 / reported("inter_token_latency", statistic));
        assert_eq!(field("tpot"), field("itl"));
    }
    assert_close(&row["tput_per_gpu"], reported("total_token_throughput", "mean") / 2.0);
    assert_close(&row["input_tput_per_gpu"], reported("input_token_throughput", "mean") / 2.0);
    assert_close(&row["cache_hit_rate"], 5376.0 / 10_691.0);
    assert_eq!(json!([row["isl"], row["osl"], row["best_cache_hit_rate"]]), json!([445, 512, 0.6]));
    assert_eq!(run.data()["figures"]["tput_per_gpu"], row["tput_per_gpu"]);
    assert_eq!(run.data()["warnings"], Value::Null);
}

#[test]
fn a_cold_cache_and_wrong_output_lengths_are_warned_of() {
    let run = Recorded::copy("mooncake-clean");
    let counter = |total| json!({ "series": [{ "stats": { "total": total } }] });
    let metrics = json!({ "vllm:prefix_cache_hits": counter(0), "vllm:prefix_cache_queries": counter(900) });
    run.0.write(SERVER_METRICS, &json!({ "metrics": metrics }).to_string());
    run.rollup(&["--best-cache-hit-rate", "0.6"]).ok().says("prefix caching seems off");
    Recorded::copy("mooncake-errors").rollup(&[]).says("output lengths differ from those asked for in 1 of 18");
}

#[test]
fn workers_are_counted_by_role() {
    let run = Recorded::copy("mooncake-clean");
    let labels = [
        ("IS_MULTINODE", "true"),
        ("PREFILL_NUM_WORKERS", "2"),
        ("PREFILL_TP", "2"),
        ("PREFILL_PP_SIZE", "3"),
        ("DECODE_NUM_WORKERS", "1"),
        ("DECODE_TP", "8"),
        ("DECODE_EP", "8"),
        ("DECODE_DP_ATTN", "true"),
    ];
    let shape = |row: &Value| json!([row["tp"], row["ep"], row["num_prefill_gpu"], row["num_decode_gpu"]]);
    let row = run.rollup_with(&labels, &[]).ok().json();
    assert_eq!((shape(&row), &row["dp_attention"]), (json!([10, 8, 12, 8]), &json!("true")));
    assert_eq!(run.data()["figures"]["gpus"], 20);
    assert_eq!(shape(&run.rollup_with(&labels, &["--decode-workers", "0"]).ok().json()), json!([2, 1, 12, 0]));

    let row = run.rollup_with(&labels, &["--format", "bmk"]).ok().json();
    assert_close(&row["tput_per_gpu"], 1377.095 / 20.0);
    assert_close(&row["input_tput_per_gpu"], 1343.296 / 12.0);
    assert_close(&row["output_tput_per_gpu"], 33.799 / 8.0);

    run.rollup_with(&labels, &["--multinode", "false"]).ok().says("assume one GPU");
    for unset in ["--decode-workers=", "--decode-tp="] {
        run.rollup_with(&labels, &[unset]).exits(2).says("give both of DECODE_NUM_WORKERS and DECODE_TP");
    }
}

#[test]
fn bad_labels_and_wrong_folders_are_refused() {
    let run = Recorded::copy("mooncake-clean");
    for (label, message) in [
        (("TP", "four"), "TP must be a whole number"),
        (("PP_SIZE", "0"), "PP_SIZE must be at least 1"),
        (("DISAGG", "maybe"), "DISAGG must be true or false"),
        (("IS_MULTINODE", "true"), "PREFILL_NUM_WORKERS"),
        (("KV_OFFLOAD_BACKEND", "lmcache"), "KV_OFFLOADING cannot be none"),
        (("ROUTER_METADATA", "router"), "ROUTER_METADATA must be JSON"),
    ] {
        assert_eq!(run.rollup_with(&[label], &[]).exits(2).says(message).stdout, "");
    }
    run.0.pipe(&["rollup", "."]).exits(2).says("holds neither aiperf_artifacts/");
    run.0.pipe(&["rollup", "run", "--out", "run/."]).exits(2).says("--out must be another folder");
}
