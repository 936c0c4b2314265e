//! GSM8K by the real lm-eval, against llama.cpp.

use std::os::unix::fs::PermissionsExt;

use serde_json::json;

use crate::support::Project;

/// Every answer is 7, which even the default model picks up from five examples. The files are as Windows saves them.
fn write_questions(project: &Project) {
    let line = |answer: &str| format!("{}\r\n\r\n", json!({ "question": "Which number is 7?", "answer": answer }));
    project.write("questions/train.jsonl", &format!("\u{feff}{}", line("#### 7").repeat(5)));
    project.write("questions/test.jsonl", &[line("#### 7"), line("#### 8")].concat());
}

#[test]
#[ignore = "installs lm-eval"]
fn the_pipeline_runs_with_no_options_and_names_a_bad_question() {
    let project = Project::with_lasting_cache();
    let run = project.pipe(&["run", "builtin:gsm8k", "--json", "--remeasure"]).ok();
    assert_eq!(run.stage("accuracy")["data"]["figures"]["questions"], 6);
    assert_eq!(run.stage("accuracy")["data"]["warnings"], json!(["the pass mark is 0, so any score passes"]));

    write_questions(&project);
    project.write("questions/test.jsonl", "\n{\"question\": \"What?\"}\n");
    project.pipe(&["run", "builtin:gsm8k", "--set", "questions=questions"]).exits(1).says("test.jsonl line 2 needs");
}

#[test]
#[ignore = "installs lm-eval"]
fn a_low_score_fails_the_run_and_a_new_mark_asks_nothing_again() {
    let project = Project::with_lasting_cache();
    project.write(
        "p.toml",
        "extends = 'builtin:agentx'\n[params]\ngate = true\nquestions = 'questions'\neval_max_tokens = 4\n",
    );
    write_questions(&project);
    let low = project.run(&["accuracy", "--remeasure"]).exits(1).says("score of 50% is under the pass mark of 90%");
    assert_eq!(low.stage("gate_server")["status"], "ran");
    assert_eq!(project.run(&["accuracy", "--set", "pass_mark=0.5"]).ok().stage("gsm8k")["status"], "cached");
}

#[test]
fn no_stage_needs_the_gate() {
    let project = Project::empty();
    let graph = |gate| project.pipe(&["graph", "builtin:agentx", "--set", gate]).ok().stdout.replace(' ', "");
    let (without, with) = (graph("gate=false"), graph("gate=true"));
    assert!(with.contains("accuracy<-gsm8k") && !without.contains("gsm8k"), "{with}");
    assert!(without.lines().all(|stage| with.lines().any(|other| other == stage)), "{with}");
}

#[test]
fn the_model_family_chooses_the_gates_mark_in_every_mode() {
    let project = Project::new(
        "extends = 'builtin:agentx'\nparams = { gate = true, model_prefix = 'glm5' }
        [stages.accuracy]\nwith.results = 'none'\nrun = 'echo {{ inputs.model_prefix }} > family'",
    );
    assert_eq!(project.run(&["accuracy"]).ok().output("accuracy", "family"), "glm5\n");
}

/// The engine here only says how it was started: these three need GPUs.
#[test]
fn the_gates_server_starts_without_simulated_acceptance() {
    let cases = [
        ("vllm", "args = [{ speculative-config = { method = 'mtp', synthetic_acceptance_length = 2.71 } }]"),
        ("sglang", "env = { SGLANG_SIMULATE_ACC_LEN = '2.71' }"),
        ("atom", "args = [['--spec-decode-acceptance-length', '2.71']]"),
    ];
    for (engine, simulation) in cases {
        let project = Project::new(&format!(
            "[stages.server]\nuses = '{engine}-server'
            with = {{ model = 'm', name = 'm', program = '$SCRATCH/work/python', {simulation} }}
            [stages.gate_server]\nlike = 'server'\nwith = {{ simulate = false }}
            [stages.measure]\nneeds = ['server']\nrun = 'true'
            [stages.gate]\nneeds = ['gate_server']\nrun = 'true'"
        ));
        project.write("python", "#!/bin/sh\necho \"$* $SGLANG_SIMULATE_ACC_LEN\" > $SCRATCH/work/started\necho 1.0\n");
        std::fs::set_permissions(project.dir.join("python"), PermissionsExt::from_mode(0o755)).unwrap();
        for (target, simulates) in [("measure", true), ("gate", false)] {
            project.run(&[target]).exits(1);
            let started = project.read("started");
            assert!(started.contains(&format!("serve.py {engine} ")), "{started}");
            assert_eq!(started.contains("2.71"), simulates, "{started}");
        }
    }
    let attached = ["check", "builtin:agentx", "--preset", "attach", "--set", "tp=1", "--set", "gate=true"];
    Project::empty().pipe(&attached).exits(2).says("the gate needs a server of its own");
}
