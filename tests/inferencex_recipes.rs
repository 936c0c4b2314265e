//! A master config's entry, a concurrency and a variant resolve to one server, or to a reason.

use serde_json::json;

use crate::support::inferencex::{Layout, checkout};
use crate::support::{Ended, Project};

const SGLANG: &str = "tiny-fp8-h100-sglang-agentic";
const VLLM: &str = "tiny-fp8-h100-vllm-agentic";

fn recipe(name: &str, conc: &str, more: &[&str]) -> Ended {
    let project = Project::empty();
    checkout(&project, Layout::E2e);
    project.pipe(&[&["inferencex", "recipe", "ix", name, "--conc", conc], more].concat())
}

#[test]
fn a_point_gives_the_server_the_client_and_the_labels() {
    let point = recipe(SGLANG, "4", &["--variant", "tp4-ep4-mtp-hicache"]).ok().json();
    assert_eq!(point["source"], "recipes/sglang.yaml:override_hicache");
    assert_eq!(
        json!([point["image"], point["gpus"], point["tp"], point["ep"], point["context"]]),
        json!(["example/sglang:1", 4, 4, 4, 1_048_576])
    );
    assert_eq!(
        point["args"],
        json!({"speculative-algorithm": "EAGLE", "speculative-num-steps": 3, "enable-hierarchical-cache": true})
    );
    assert_eq!(
        point["env"],
        json!({"NCCL_DEBUG": "WARN", "SGLANG_SIMULATE_ACC_LEN": "2.75", "SGLANG_SIMULATE_ACC_METHOD": "match-expected",
            "SGLANG_SIMULATE_ACC_TOKEN_MODE": "real-draft-token"})
    );
    assert_eq!(point["client"]["env"], json!({"AIPERF_APPLY_CHAT_TEMPLATE": "true"}));
    assert_eq!(point["expect_metrics"], json!(["sglang:"]));
    assert_eq!(json!([point["kv_offload_backend"], point["dram_gb"]]), json!(["hicache", 256]));
}

#[test]
fn a_variant_is_a_label_some_of_its_words_or_an_override() {
    for (variant, source) in [
        ("tp8-mtp", "zip_override_tp8[1]"),
        ("tp8", "zip_override_tp8[1]"),
        ("dram", "override_hicache"),
        ("override_hicache", "override_hicache"),
    ] {
        let point = recipe(SGLANG, "4", &["--variant", variant]).ok().json();
        assert_eq!(point["source"], format!("recipes/sglang.yaml:{source}"));
    }
    assert_eq!(recipe(SGLANG, "1", &[]).ok().json()["args"]["max-running-requests"], 2);
    // A whole label means that arm alone, though its words are also another arm's.
    recipe(SGLANG, "64", &["--variant", "tp8-mtp"]).exits(2).says("no such point");
}

#[test]
fn vllm_spreads_attention_over_data_parallel_ranks_and_simulates_acceptance() {
    let point = recipe(VLLM, "16", &["--prepared"]).ok().json();
    assert_eq!(json!([point["gpus"], point["tp"], point["draft_model"]]), json!([4, 1, "example/Tiny-Draft"]));
    assert_eq!(point["ready_timeout"], "3600s");
    assert_eq!(
        point["speculation_args"]["speculative-config"],
        json!({"method": "mtp", "model": "{draft}", "num_speculative_tokens": 2, "rejection_sample_method": "synthetic",
            "synthetic_acceptance_length": 2.25})
    );
}

#[test]
fn acceptance_follows_an_edit_of_the_draft() {
    let edited = |edits| recipe(SGLANG, "1", &["--server-args", edits]);
    assert_eq!(edited(r#"{"speculative_num_steps": 1}"#).ok().json()["env"]["SGLANG_SIMULATE_ACC_LEN"], "1.5");
    edited(r#"{"speculative-num-steps": 9}"#).exits(2).says("no thinking_on length for 9 draft tokens");
    edited(r#"{"speculative-algorithm": "DSPARK"}"#).exits(2).says("no acceptance table");
    let plain = edited(r#"{"speculative-algorithm": false}"#).ok().json();
    assert_eq!([&plain["env"], &plain["spec_decoding"]], [&json!({"NCCL_DEBUG": "WARN"}), &json!("none")]);
    recipe(SGLANG, "1", &["--server-env", r#"{"SGLANG_SIMULATE_ACC_LEN": 4}"#]).exits(2).says("InferenceX's tables");
}

#[test]
fn an_ambiguous_match_lists_the_choices() {
    recipe(SGLANG, "4", &[]).exits(2).says("tp8-mtp (or zip_override_tp8[1])").says("tp4-ep4-mtp-hicache");
    recipe("*-fp8-*", "1", &["--engine", "sglang"]).exits(2).says(SGLANG).says("tiny-fp8-b200-sglang-agentic");
    assert_eq!(recipe("*-h100-*", "1", &["--engine", "sglang"]).ok().json()["name"], SGLANG);
}

#[test]
fn no_match_says_what_there_is() {
    recipe(SGLANG, "5", &[]).exits(2).says("tp8-mtp: [1, 4]");
    recipe("tiny-fp8-h100-sglang-agentc", "1", &[]).exits(2).says(&format!("The nearest are:\n  {SGLANG}"));
    recipe(SGLANG, "1", &["--model", "other/Model"]).exits(2).says(r#"set model = "example/Tiny""#);
    recipe("tiny-fp8-b200-sglang-agentic", "1", &[]).exits(2).says("zip_override_tp8[0]: gpus is 8, not 2");
}

#[test]
fn an_unsupported_recipe_says_what_is_missing() {
    recipe(SGLANG, "64", &[]).exits(2).says("a router").says("install-router.sh").says("--preset attach");
    recipe(VLLM, "8", &[]).exits(2).says("it installs lmcache");
    recipe("tiny-fp8-gb200-dynamo-vllm-agentic", "48", &[]).exits(2).says("multi-node");
    let legacy = Project::empty();
    checkout(&legacy, Layout::Legacy);
    legacy.pipe(&["inferencex", "recipe", "ix", SGLANG, "--conc", "1"]).exits(2).says("server arguments in bash");
}

#[test]
fn a_fragment_is_found_in_its_folder_and_takes_its_gpus_and_memory_from_the_arm() {
    let project = Project::empty();
    checkout(&project, Layout::Python);
    let recipe =
        |conc, variant| project.pipe(&["inferencex", "recipe", "ix", "*-atom-*", "--conc", conc, "--variant", variant]);
    let point = recipe("1", "tp4").ok().json();
    assert_eq!(point["source"], "benchmarks/single_node/srt-slurm-recipes/tiny/atom/agentic.yaml:override_tp4_c1");
    assert_eq!(
        json!([point["gpus"], point["tp"], point["dram_gb"], point["acceptance_length"]]),
        json!([4, 4, 1623, 2.25])
    );
    let connector = json!({"kv_connector": "lmcache_offload", "kv_role": "offload"});
    assert_eq!(point["args"], json!({"method": "mtp", "num-speculative-tokens": 2, "kv-transfer-config": connector}));
    assert_eq!(recipe("1", "tp2").ok().json()["gpus"], 2);
    recipe("2", "tp4").exits(2).says("an LMCache server and its cluster's @fabric.nic");
}
