//! The preset `attach`: against a real Dynamo frontend with its mock worker, and what it refuses.

use std::net::TcpListener;
use std::process::Command;
use std::time::Duration;

use camino::Utf8Path;
use serde_json::json;

use crate::support::processes::Background;
use crate::support::{Ended, Project, eventually};

const PIPELINE: &str = r#"
    extends = "builtin:agentx"
    [params]
    preset = "attach"
    tp = 2
    mode = "smoke"
    duration = 4
    served_model = "mock"
    framework = "dynamo-vllm"
    drain_interval = "200ms"
"#;

/// A frontend and a worker that listen on loopback alone, and need no etcd or NATS.
fn dynamo(python: &Utf8Path, model: &Utf8Path, state: &Utf8Path, [frontend, worker]: &[String; 2]) -> [Background; 2] {
    let start = |args: &[&str], env: &[(&str, &str)]| {
        let hosts = ["DYN_TCP_RPC_HOST", "DYN_TCP_RESPONSE_STREAM_HOST", "DYN_SYSTEM_HOST", "DYN_HTTP_HOST"];
        let mut command = Command::new(python);
        command.args(["-B", "-m"]).args(args).envs(hosts.map(|name| (name, "127.0.0.1"))).envs(env.iter().copied());
        command.envs([("DYN_DISCOVERY_BACKEND", "file"), ("HF_HUB_OFFLINE", "1"), ("DO_NOT_TRACK", "1")]);
        command.env("DYN_FILE_KV", state.join("dynamo")).env("HOME", state);
        // With no broker, event publishers listen on every interface.
        command.env("DYN_ZMQ_BROKER_URL", format!("xsub=ipc://{state}/xsub , xpub=ipc://{state}/xpub"));
        Background::start(command)
    };
    [
        start(&["dynamo.frontend", "--http-port", frontend], &[]),
        start(
            &["dynamo.mocker", "--model-path", model.as_str(), "--model-name", "mock"],
            &[("DYN_SYSTEM_PORT", worker)],
        ),
    ]
}

#[test]
#[ignore = "installs Dynamo"]
fn a_dynamo_deployment_is_measured_and_drained() {
    let project = Project::with_lasting_cache();
    let install = r#"[stages]
        dynamo = { uses = "python-env", with = { lock = "$FIXTURES/../../stages/library/locks/dynamo.txt" } }"#;
    project.write("p.toml", &format!("{PIPELINE}{install}"));
    let set_up = project.run(&["dynamo", "model", "dataset"]).ok();
    // Dynamo reads a worker's port as a signed 16-bit number, which the ports that the system hands out exceed.
    let mut free = (21_000..32_768).filter(|port| TcpListener::bind(("127.0.0.1", *port)).is_ok());
    let ports = [(); 2].map(|()| free.next().unwrap().to_string());
    let (python, model) = (set_up.out("dynamo").join("bin/python"), set_up.out("model").join("snapshot"));
    let deployment = dynamo(&python, &model, &project.scratch, &ports);
    let (url, http) = (format!("http://127.0.0.1:{}", ports[0]), pipe_stages::http::agent(Duration::from_secs(600)));
    eventually("Dynamo lists the model", || {
        deployment.iter().map(Background::stderr).for_each(|log| assert!(!log.contains("Traceback"), "{log}"));
        let models =
            http.get(format!("{url}/v1/models")).call().and_then(|mut reply| reply.body_mut().read_to_string());
        models.is_ok_and(|models| models.contains("mock"))
    });

    // As srt-slurm starts a custom benchmark.
    let worker = format!("127.0.0.1:{}", ports[1]);
    let srt = [("SRT_FRONTEND_HOST", "127.0.0.1"), ("SRT_FRONTEND_PORT", &ports[0]), ("SRT_AGG_ENDPOINTS", &worker)];
    let run = |args: &[&str]| {
        Ended::from(project.command(&[&["run", "p.toml", "--json"], args].concat()).envs(srt).output().unwrap())
    };
    let sweep = run(&["--sweep", "conc=1,2"]).ok();
    assert_eq!(sweep.stages("rollup").len(), 2);
    for rollup in sweep.stages("rollup") {
        let data = &rollup["data"];
        assert_eq!([&data["verdict"], &data["figures"]["gpus"]], [&json!("valid"), &json!(2)], "{data}");
    }
    let scraped = sweep.output("measure", "aiperf_artifacts/server_metrics_export.json");
    assert!(scraped.contains(&worker), "the worker's metrics were not collected");

    let long = json!({"model": "mock", "messages": [{"role": "user", "content": "Go on."}], "stream": true,
        "max_tokens": 8000, "ignore_eos": true});
    let straggler = http.post(format!("{url}/v1/chat/completions")).send_json(long).unwrap();
    let busy = run(&["--set", "drain_timeout=1s"]).exits(1).says("not drained after 1s: 1 in flight");
    assert!(!busy.ran().contains(&"measure".to_owned()));
    drop(straggler);
    run(&["--set", "flush=true"]).exits(1).says("drained after").says("knows no flush of Dynamo");
}

#[test]
fn settings_that_could_not_take_effect_are_refused() {
    let project = Project::new(PIPELINE);
    let check = |setting: &str| project.pipe(&["check", "p.toml", "--set", setting]);
    check("flush=true").ok();
    check("tp=0").exits(2).says("set tp to the number of GPUs");
    check("server_args.max-num-seqs=4").exits(2).says("pipe does not start it");
    check("recipe=any").exits(2).says("a recipe needs the preset");
    project
        .pipe(&["check", "builtin:agentx", "--set", "url=http://127.0.0.1:1"])
        .exits(2)
        .says("need the preset attach");
}
