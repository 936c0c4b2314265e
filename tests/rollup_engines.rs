//! Each engine's own metrics and settings reach the rollup in one form.

use serde_json::{Value, json};

use crate::support::export::{Recorded, SERVER_METRICS, assert_close};

/// `server_metrics` of a run that scraped these series: a name, labels and stats each.
fn server_metrics(series: &[(&str, Value, Value)], log: &str) -> Value {
    let run = Recorded::copy("mooncake-clean");
    let mut metrics = json!({});
    for (name, labels, stats) in series {
        let metric = metrics.as_object_mut().unwrap().entry(*name).or_insert(json!({ "series": [] }));
        metric["series"].as_array_mut().unwrap().push(json!({ "labels": labels, "stats": stats }));
    }
    run.0.write(SERVER_METRICS, &json!({ "metrics": metrics }).to_string());
    run.0.write("run/server.log", log);
    run.rollup(&[]).ok().json()["server_metrics"].take()
}

fn counter(name: &str, labels: Value, total: u64) -> (&str, Value, Value) {
    (name, labels, json!({ "total": total }))
}

fn gauge(name: &str, max: f64) -> (&str, Value, Value) {
    (name, Value::Null, json!({ "max": max, "avg": max / 2.0 }))
}

fn hit_rates(server: &Value) -> Value {
    json!(["gpu", "cpu", "overall"].map(|level| &server["cache"][format!("{level}_cache_hit_rate")]))
}

#[test]
fn sglang_splits_hits_between_device_and_host() {
    let series = [
        counter("sglang:prompt_tokens", json!({}), 1000),
        counter("sglang:cached_tokens", json!({ "cache_source": "device" }), 500),
        counter("sglang:cached_tokens", json!({ "cache_source": "host" }), 200),
        counter("sglang:cached_tokens", json!({ "cache_source": "storage" }), 100),
        counter("sglang:realtime_tokens", json!({ "mode": "prefill_compute" }), 210),
        counter("sglang:realtime_tokens", json!({ "mode": "decode" }), 70),
        gauge("sglang:token_usage", 0.4),
        gauge("sglang:max_total_num_tokens", 5000.0),
        gauge("sglang:hicache_host_used_tokens", 10.0),
        gauge("sglang:hicache_host_total_tokens", 40.0),
    ];
    let server = server_metrics(&series, "");
    assert_eq!((&server["adapter"], hit_rates(&server)), (&json!("sglang"), json!([0.5, 0.2, 0.8])));
    assert_eq!(server["tokens"]["prompt_by_source"]["computed"], 210);
    let kv_cache = json!({
        "gpu_usage_pct": 0.4, "gpu_total_tokens": 5000, "cpu_usage_pct": 0.25, "cpu_used_tokens": 10, "cpu_total_tokens": 40,
    });
    assert_eq!(server["kv_cache"], kv_cache);
    assert_eq!(server_metrics(&series, "max_total_num_tokens=777, x=1")["kv_cache"]["gpu_total_tokens"], 777);
}

#[test]
fn vllms_newer_names_for_offloading_are_read() {
    let series = [
        counter("vllm:kv_offload_store_bytes", json!({}), 600),
        counter("vllm:kv_offload_store_time", json!({}), 3),
        counter("vllm:kv_offload_load_bytes", json!({}), 50),
        gauge("vllm:kv_offload_cpu_cache_usage_perc", 0.25),
    ];
    let server = server_metrics(&series, "");
    let offload = &server["kv_offload"];
    let read = [
        &offload["bandwidth_gpu_to_cpu_bytes_per_second"],
        &offload["bytes_cpu_to_gpu"],
        &server["kv_cache"]["cpu_usage_pct"],
    ];
    assert_eq!(json!(read), json!([200, 50, 0.25]));
}

#[test]
fn dynamo_lists_its_workers_and_counts_tokens_at_the_frontend() {
    let [prefill, decode] = ["prefill", "backend"].map(|role| json!({ "dynamo_component": role, "worker_id": "w" }));
    let series = [
        counter("dynamo_frontend_input_sequence_tokens", json!({}), 1000),
        counter("dynamo_frontend_cached_tokens", json!({}), 750),
        counter("vllm:prompt_tokens", prefill.clone(), 1000),
        counter("vllm:prompt_tokens", decode, 1000),
        counter("vllm:prefix_cache_hits", prefill.clone(), 600),
        counter("vllm:prefix_cache_queries", prefill, 1000),
        gauge("dynamo_component_gpu_cache_usage_percent", 35.0),
    ];
    let server = server_metrics(&series, "(EngineCore pid=1) GPU KV cache size: 1,234 tokens");
    assert_eq!((&server["adapter"], hit_rates(&server)), (&json!("dynamo-vllm"), json!([0.6, null, 0.6])));
    assert_eq!(
        json!([server["tokens"]["prompt_total"], server["cache"]["frontend_cache_hit_rate"]]),
        json!([1000, 0.75])
    );
    assert_eq!(
        json!([server["kv_cache"]["gpu_usage_pct"], server["kv_cache"]["gpu_total_tokens"]]),
        json!([0.35, 1234])
    );
    let workers = server["sources"].as_array().unwrap().iter();
    let workers: Value = workers.map(|worker| json!([worker["id"], worker["prefix_cache_hit_rate"]])).collect();
    assert_eq!(workers, json!([["decode|worker_id=w", null], ["prefill|worker_id=w", 0.6]]));
}

#[test]
fn the_logs_of_slurm_s_workers_are_found_above_a_relative_folder() {
    let run = Recorded::copy("mooncake-clean");
    run.0.write("run/server.log", "");
    run.0.write("../watchtower-1.out", "GPU KV cache size: 1,234 tokens");
    assert_eq!(run.rollup(&[]).ok().json()["kv_cache_pool_tokens"], 1234);
}

#[test]
fn atom_is_read_in_both_spellings_and_loaded_tokens_count_once() {
    let series = [
        counter("atom:prefix_cache_cached_tokens", json!({}), 300),
        counter("atom_prefix_cache_cached_tokens_total", json!({}), 300),
        counter("atom:prefix_cache_full_tokens", json!({}), 1000),
        counter("atom_lmcache_loaded_tokens", json!({}), 100),
    ];
    let server = server_metrics(&series, "");
    assert_eq!((&server["adapter"], hit_rates(&server)), (&json!("atom"), json!([0.6, 0.1, 0.6])));
}

#[test]
fn an_unknown_engine_still_gets_a_row() {
    let server = server_metrics(&[counter("other:tokens", json!({}), 1)], "");
    assert_eq!(json!([server["adapter"], server["tokens"]["prompt_total"]]), json!(["none", 10_691]));
}

#[test]
fn llama_cpp_s_hit_rate_comes_from_its_replies_with_or_without_metrics() {
    let run = Recorded::copy("llamacpp-clean");
    let reported = &run.json(crate::support::export::SUMMARY)["overall_usage_prompt_cache_read_pct"]["avg"];
    let hit_rate = reported.as_f64().unwrap() / 100.0;
    assert!(hit_rate > 0.3);
    let server = &run.rollup(&[]).ok().json()["server_metrics"];
    assert_eq!(server["adapter"], "llamacpp");
    assert_close(&server["cache"]["overall_cache_hit_rate"], hit_rate);

    std::fs::remove_file(run.path(SERVER_METRICS)).unwrap();
    run.rollup(&[]).ok();
    assert_close(&run.data()["figures"]["cache_hit_rate"], hit_rate);
}

#[test]
fn the_record_gives_settings_and_the_gpus_that_were_leased() {
    let run = Recorded::copy("llamacpp-clean");
    let receipt = json!({
        "format": 1, "argv": ["start.sh"], "gpus": ["2", "3"], "url": "http://127.0.0.1:1",
        "env": { "OMP_NUM_THREADS": "1", "TMPDIR": "/tmp/a" }, "declared_env": ["OMP_NUM_THREADS"],
        "process": { "argv": ["llama-server", "--port", "1", "-c", "8192", "--metrics", "-m", "/a/m.gguf"] },
        "facts": { "model_revision": "abc", "packages": { "zstd": "1.5" } },
    });
    run.0.write("record/services/server/receipt.json", &receipt.to_string());
    run.0.write("record/services/server/log", &run.0.read("run/server.log"));
    run.0.write("record/services/warmup/receipt.json", r#"{"format": 1, "argv": ["curl", "--fail"]}"#);
    run.rollup(&["--record", "record", "--tp", "1"]).ok().says("count the 2 GPUs leased");
    let settings = json!({
        "context_length": 4096, "max_running_requests": 2, "model_revision": "abc",
        "-c": "8192", "--metrics": true, "-m": ".../m.gguf", "OMP_NUM_THREADS": "1",
    });
    assert_eq!((&run.data()["settings"], &run.data()["figures"]["gpus"]), (&settings, &json!(2)));
}
