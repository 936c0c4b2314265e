//! The presets' command lines and keys. Stand-ins take the place of engines that need a GPU.

use serde_json::Value;

use crate::support::inferencex::{Layout, checkout, commit};
use crate::support::serving::{SHA256_OF_ABC, receipt, stand_in_engines};
use crate::support::{Ended, Project};

fn project() -> Project {
    let project = Project::with_lasting_cache();
    project.write(
        "p.toml",
        r#"
        extends = "builtin:parts/server"
        params = { model = "org/big", model_path = "model", server_env = { PYTHONPATH = "$SCRATCH/work/engines" } }
        stages.warmup.when = false
        stages.measure = { kind = "measure", needs = ["server"], run = "true" }
        "#,
    );
    stand_in_engines(&project);
    project
}

fn run(project: &Project, preset: &str, sets: &[&str]) -> Ended {
    let sets = sets.iter().flat_map(|set| ["--set", set]);
    project.run(&["--preset", preset, "--gpus", "0,1,2,3"].into_iter().chain(sets).collect::<Vec<_>>())
}

fn line(server: &Value) -> String {
    server["process"]["argv"]
        .as_array()
        .unwrap()
        .iter()
        .map(|word| word.as_str().unwrap())
        .collect::<Vec<_>>()
        .join(" ")
}

#[test]
fn each_engine_gets_its_own_spelling_of_the_params() {
    let project = project();
    for (preset, expected) in [
        ("vllm", "--tensor-parallel-size 2 --pipeline-parallel-size 2 --enable-expert-parallel --max-model-len 9000"),
        (
            "sglang",
            "--tensor-parallel-size 2 --pipeline-parallel-size 2 --expert-parallel-size 2 --context-length 9000",
        ),
        ("atom", "--tensor-parallel-size 2 --pipeline-parallel-size 2 --enable-expert-parallel --max-model-len 9000"),
    ] {
        let server = receipt(&run(&project, preset, &["tp=2", "pp=2", "ep=2", "context=9000"]).ok(), "services/server");
        let line = line(&server);
        assert!(line.contains(&format!("{expected} --host 127.0.0.1")), "{line}");
        assert!(line.contains("--served-model-name org/big"), "{line}");
        assert_eq!(server["gpus"].as_array().unwrap().len(), 4);
        assert_eq!(server["process"]["env"]["HF_HUB_OFFLINE"], "1");
    }
}

#[test]
fn data_parallel_replicas_are_leased_their_gpus() {
    let project = project();
    for (preset, sets) in
        [("vllm", ["server_args.data_parallel_size=2", "ep=4"]), ("sglang", ["server_args.dp=2", "ep=2"])]
    {
        assert_eq!(run(&project, preset, &["tp=2", sets[0], sets[1]]).ok().stage("measure")["gpus"], 4);
    }
}

#[test]
fn each_engine_is_started_as_its_installation_expects_and_keeps_idle_connections() {
    let project = project();
    let server = |preset| receipt(&run(&project, preset, &[]).ok(), "services/server");
    let (vllm, sglang) = (server("vllm"), server("sglang"));
    assert!(line(&vllm).contains("-m vllm.entrypoints.cli.main serve /"), "{vllm}");
    assert_eq!(vllm["process"]["env"]["VLLM_HTTP_TIMEOUT_KEEP_ALIVE"], "900");
    assert!(line(&sglang).contains("-m sglang.launch_server --model-path"), "{sglang}");
    assert_eq!(sglang["process"]["env"]["SGLANG_TIMEOUT_KEEP_ALIVE"], "900");
    assert!(!line(&server("atom")).contains("keep-alive"), "an older ATOM would refuse it");
    project.write("engines/atom/entrypoints/openai/api_server.py", "OPTION = '--timeout-keep-alive'");
    assert!(line(&server("atom")).contains("--timeout-keep-alive 900"));
}

#[test]
fn a_local_server_gets_its_pythons_tools_and_the_tuning_around_it() {
    let project = project();
    duct::cmd!("python3", "-m", "venv", "--without-pip", project.dir.join("venv")).run().unwrap();
    let run = |channels: &str| {
        let python = format!("server_python={}/venv/bin/python", project.dir);
        let mut command = project.command(&["run", "p.toml", "--json", "--preset=vllm", "--gpus=0", "--set", &python]);
        let withheld = [("HIP_VISIBLE_DEVICES", "5"), ("VLLM_API_KEY", "k"), ("SGLANG_SIMULATE_ACC_LEN", "3")];
        command.env("NCCL_MIN_NCHANNELS", channels).env("TORCHINDUCTOR_MAX_AUTOTUNE", "1").envs(withheld);
        Ended::from(command.output().unwrap()).ok().says("VLLM_API_KEY is set, but no stage receives it")
    };
    let env = &receipt(&run("112"), "services/server")["process"]["env"];
    assert!(env["PATH"].as_str().unwrap().starts_with(&format!("{}/venv/bin:", project.dir)), "{env}");
    assert_eq!([&env["NCCL_MIN_NCHANNELS"], &env["TORCHINDUCTOR_MAX_AUTOTUNE"]], ["112", "1"]);
    assert_eq!([env.get("HIP_VISIBLE_DEVICES"), env.get("SGLANG_SIMULATE_ACC_LEN")], [None, None]);
    assert!(run("64").stage("measure")["reason"].as_str().unwrap().contains("NCCL_MIN_NCHANNELS: 112 -> 64"));
}

#[test]
fn a_recipe_gives_the_server_its_gpus_options_acceptance_and_draft_model() {
    let project = project();
    commit(&checkout(&project, Layout::E2e));
    project.write(
        "p.toml",
        r#"
        extends = "builtin:agentx"
        stages.warmup.when = false
        stages.probe = { kind = "measure", needs = ["server"], run = "true" }
        stages.ask = { kind = "measure", needs = ["gate_server"], run = "true" }
        [params]
        gate = true
        mode = "smoke"
        model = "example/Tiny"
        model_path = "model"
        inferencex_repo = "$SCRATCH/work/ix"
        inferencex_commit = "HEAD"
        recipe = "tiny-fp8-h100-*"
        server_env = { PYTHONPATH = "$SCRATCH/work/engines" }
        "#,
    );
    // The command line and environment of the measured server, then of the accuracy gate's.
    let servers = |preset: &str, sets: [&str; 2]| {
        let run = project
            .run(&["probe", "ask", "--preset", preset, "--gpus=0,1,2,3", "--set", sets[0], "--set", sets[1]])
            .ok();
        [("probe", "server"), ("ask", "gate_server")].map(|(stage, server)| {
            let record = run.results().join(run.stage(stage)["record"].as_str().unwrap());
            let receipt = project.read(record.join("services").join(server).join("receipt.json"));
            let server: Value = serde_json::from_str(&receipt.replace(run.out("draft").as_str(), "DRAFT")).unwrap();
            assert_eq!(server["gpus"].as_array().unwrap().len(), 4);
            (line(&server), server["process"]["env"].clone())
        })
    };

    let [(line, env), (_, gate_env)] = servers("sglang", ["conc=4", "variant=dram"]);
    assert!(line.contains("--tensor-parallel-size 4 --pipeline-parallel-size 1 --expert-parallel-size 4"), "{line}");
    assert!(line.ends_with("--speculative-num-steps 3 --enable-hierarchical-cache"), "{line}");
    assert_eq!([&env["SGLANG_SIMULATE_ACC_LEN"], &env["NCCL_DEBUG"]], ["2.75", "WARN"]);
    assert_eq!(gate_env.get("SGLANG_SIMULATE_ACC_LEN"), None);

    let draft = r#"{ method = "mtp", num_speculative_tokens = 1, model = "HuggingFaceTB/SmolLM2-135M-Instruct" }"#;
    let [(line, _), (gate_line, _)] = servers("vllm", ["conc=8", &format!("server_args.speculative-config={draft}")]);
    assert!(line.contains("--tensor-parallel-size 1 --pipeline-parallel-size 1 --enable-expert-parallel"), "{line}");
    let simulated = r#""DRAFT/snapshot","rejection_sample_method":"synthetic","synthetic_acceptance_length":1.5}"#;
    assert!(line.contains("--data-parallel-size 4") && line.ends_with(simulated), "{line}");
    assert!(gate_line.contains("DRAFT/snapshot") && !gate_line.contains("synthetic"), "{gate_line}");
}

#[test]
fn server_args_append_replace_and_remove() {
    let edits = r#"server_args={ host = "localhost", enable-metrics = false, json = { a = "$(x) y" } }"#;
    let line = line(&receipt(&run(&project(), "sglang", &[edits]).ok(), "services/server"));
    assert!(line.ends_with(r#"--host localhost --enable-cache-report --json {"a":"$(x) y"}"#), "{line}");
}

#[test]
fn settings_that_would_mislabel_a_result_are_refused_before_anything_runs() {
    let project = project();
    for (preset, set, message) in [
        ("vllm", "server_args.tensor_parallel_size=2", "cannot be set directly"),
        ("sglang", "server_args.tp-size=2", "cannot be set directly"),
        ("sglang", "server_args.tensor-parallel=2", "cannot be set directly"),
        ("sglang", "server_args.context-len=9", "cannot be set directly"),
        ("atom", "server_args.max_model=9", "cannot be set directly"),
        ("vllm", "server_args.data-parallel-size=0", "needs a positive whole number"),
        ("sglang", "server_args.enable-metric=false", "did you mean --enable-metrics?"),
        ("vllm", "server_env.CUDA_VISIBLE_DEVICES=7", "--gpus"),
        ("vllm", "ep=4", "ep must be 1 or tp"),
        ("vllm", "tp=0", "at least 1"),
        ("vllm", "gguf_path=p.toml", "only for llama.cpp"),
        ("vllm", "run_mode=docker", "needs an image"),
        ("vllm", "image=vllm", "only with run_mode docker"),
        ("vllm", "run_mode=podman", "local or docker"),
        ("", "context=0", "needs a context"),
        ("", "tp=2", "llama.cpp has no tp"),
    ] {
        run(&project, preset, &[set]).exits(2).says(message);
    }
}

#[test]
fn an_edit_to_the_engine_is_a_miss_and_its_bytecode_is_not() {
    let project = project();
    let measured = || run(&project, "vllm", &[]).ok().stage("measure")["status"] == "ran";
    assert!(measured());
    project.write("engines/vllm/__pycache__/stray.pyc", "");
    assert!(!measured());
    project.write("engines/vllm/kernels/tuning.json", "{}");
    assert!(measured());
}

#[test]
fn an_upgraded_or_editable_dependency_is_a_miss() {
    let project = project();
    let measured = || run(&project, "vllm", &[]).ok().stage("measure")["status"] == "ran";
    let install =
        |version| project.write("engines/ops.dist-info/METADATA", &format!("Name: ops\nVersion: {version}\n"));
    install(1);
    let origin = r#"{"url": "file://$SCRATCH/work/my%20ops", "dir_info": {"editable": true}}"#;
    project.write("engines/ops.dist-info/direct_url.json", origin);
    project.write("my ops/src/ops/__init__.py", "FAST = 0");
    assert!(measured());
    project.write("my ops/notes.txt", "not code");
    assert!(!measured());
    project.write("my ops/src/ops/__init__.py", "FAST = 1");
    assert!(measured());
    install(2);
    assert!(measured());
}

#[test]
fn a_missing_engine_is_named() {
    run(&project(), "atom", &["server_env.PYTHONPATH=/nowhere"]).exits(1).says("has no atom: install it");
}

#[test]
fn overlays_are_verified_even_when_the_measurement_is_cached() {
    let project = project();
    project.write("patch.py", "abc");
    let overlays =
        format!(r#"overlays={{ "{0}/patch.py" = "{SHA256_OF_ABC}", "{0}/old.py" = "absent" }}"#, project.dir);
    let server = receipt(&run(&project, "vllm", &[&overlays]).ok(), "services/server");
    assert_eq!(server["facts"]["overlays"][project.dir.join("patch.py").as_str()], SHA256_OF_ABC);
    project.write("old.py", "");
    run(&project, "vllm", &[&overlays]).exits(1).says("old.py");
    std::fs::remove_file(project.dir.join("old.py")).unwrap();
    project.write("patch.py", "abd");
    run(&project, "vllm", &[&overlays]).exits(1).says("patch.py");
}

#[test]
fn profiling_reaches_each_engine_and_detailed_annotations_need_its_support() {
    let project = project();
    let profile = "stages.server.with.profile = { num_steps = 7, detailed_annotations = true }";
    project.write("p.toml", &format!("{}\n{profile}", project.read("p.toml")));
    for (preset, support, expected) in [
        ("vllm", "detailed_trace_annotation = capture_torch_profiler = 0", r#"/traces","max_iterations":7"#),
        ("sglang", "detailed_annotations = 0", "--enable-profile-cuda-graph"),
        ("atom", "ATOM_ENABLE_DETAILED_ANNOTATION = 0", "--torch-profiler-dir /"),
    ] {
        let refused = run(&project, preset, &[]).exits(1).says("has no detailed annotations");
        assert!(refused.stage("server")["started"].is_null());
        project.write(&format!("engines/{preset}/config/options.py"), support);
        let line = line(&receipt(&run(&project, preset, &[]).ok(), "services/server"));
        assert!(line.contains(expected) && !line.contains("shape-discovery"), "{line}");
    }
    project.write("engines/sglang/srt/server_args.py", "enable_shape_discovery_for_cuda_graph_profile = False");
    assert!(line(&receipt(&run(&project, "sglang", &[]).ok(), "services/server")).contains("--enable-shape-discovery"));
}
