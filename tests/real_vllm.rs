//! The vllm preset against real vLLM, on the CPU.

use crate::support::Project;
use crate::support::serving::{fresh, receipt};

#[test]
#[ignore = "installs vLLM (6 GB)"]
fn a_changed_server_argument_reaches_the_process_and_reruns_only_its_trial() {
    let project = Project::with_lasting_cache();
    project.write(
        "p.toml",
        r#"
        extends = ["builtin:agentx", "$FIXTURES/vllm-cpu/server.toml"]
        [params]
        mode = "smoke"
        duration = 6
        expect_metrics = ["vllm:prompt_tokens_total.* [1-9]"]
        # Beside other tests, one request can outlast the usual 30 s.
        client_args = { benchmark-grace-period = 600 }
        "#,
    );
    let fresh = fresh(&project);
    let cached = project.run(&["--set", &fresh]).ok();
    let server = receipt(&cached, "services/server");
    assert!(server["facts"]["engine"].as_str().unwrap().starts_with("vllm 0.32.0 (files "), "{server}");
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
