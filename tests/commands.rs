//! The commands that only look: `graph`, `runs`, `logs`, `stages`, `schema`, `completions`; and `init`.

use crate::no_lost_measurement::SWEEP;
use crate::support::processes::Background;
use crate::support::{Project, eventually};

#[test]
fn the_graph_comes_as_text_mermaid_and_dot() {
    let project = Project::new(SWEEP);
    let graph = |format| project.pipe(&["graph", "p.toml", "--sweep", "conc=1,2", "--format", format]).ok().stdout;
    assert_eq!(
        graph("text"),
        "server (service) x2\nmeasure (measure) x2  <- server\nrollup x2             <- measure\n"
    );
    assert!(
        graph("mermaid").starts_with("flowchart LR\n  s0[\"server (service) x2\"]")
            && graph("mermaid").ends_with("  s0 --> s1\n  s1 --> s2\n")
    );
    assert!(graph("dot").ends_with("  s1 -> s2;\n}\n"));
}

#[test]
fn a_log_and_its_progress_can_be_followed_while_the_stage_runs() {
    let project = Project::new(
        r#"
        [stages.s]
        run = """echo early; echo '{"phase": "measuring", "done": 12}' >> $PIPE_PROGRESS; until test -e $SCRATCH/go; do sleep 0.01; done; echo late"""
        "#,
    );
    let running = project.start(&[]);
    running.until_it_says("s  measuring, 12 requests done");
    assert!(project.pipe(&["runs"]).ok().stdout.contains("running"));
    let following = Background::start(project.command(&["logs", "s", "--follow"]));
    eventually("the first line", || following.stdout() == "early\n");
    project.touch("go");
    assert_eq!(following.wait().ok().stdout, "early\nlate\n");
    let first = running.wait().ok().json()["id"].clone();

    project.run(&[]).ok();
    assert_eq!(
        project.pipe(&["logs", "s"]).ok().stdout,
        "early\nlate\n",
        "a hit shows the log of the attempt that it reused"
    );
    project.pipe(&["logs", "z"]).exits(2).says("did you mean `s`?");
    let runs = project.pipe(&["runs", "p.toml"]).ok().stdout;
    assert!(
        runs.lines().nth(1).unwrap().ends_with("1 cached")
            && runs.lines().nth(2).unwrap().starts_with(first.as_str().unwrap()),
        "{runs}"
    );
}

#[test]
fn init_writes_a_pipeline_whose_every_line_can_be_uncommented() {
    let project = Project::empty();
    project.pipe(&["run"]).exits(2).says("`pipe init` starts");
    project.pipe(&["run", "agentx"]).exits(2).says("builtin:agentx");
    project.pipe(&["init"]).ok();
    let text = project.read("pipeline.toml");
    assert!(text.starts_with("#:schema ./.pipe.schema.json\n"));
    assert!(
        text.contains("# a folder that holds the model already\n") && text.find("# tp =") < text.find("# gate ="),
        "{text}"
    );
    assert_eq!(project.read(".pipe.schema.json"), project.pipe(&["schema"]).stdout);
    let graph = project.pipe(&["graph"]).ok().stdout;
    project.pipe(&["init"]).exits(2).says("cannot create pipeline.toml");

    let (head, params) = text.split_once("[params]").unwrap();
    project.write("pipeline.toml", &format!("{head}[params]{}", params.replace("\n# ", "\n")));
    assert_eq!(project.pipe(&["graph"]).ok().stdout, graph);
}

#[test]
fn the_schema_library_and_completions_describe_this_build() {
    let project = Project::empty();
    let schema = project.pipe(&["schema"]).ok().json();
    assert_eq!(schema["properties"]["stages"]["additionalProperties"]["properties"]["kind"]["enum"][1], "service");
    assert!(project.pipe(&["stages"]).ok().stdout.contains("  python-env "));
    assert!(project.pipe(&["stages", "python-env"]).ok().stdout.contains("(required)"));
    project.write("completions", &project.pipe(&["completions", "bash"]).ok().stdout);
    let complete =
        "source ./completions; COMP_WORDS=(pipe run --rem); COMP_CWORD=2; _pipe pipe --rem run; echo ${COMPREPLY[@]}";
    assert_eq!(duct::cmd!("bash", "-c", complete).dir(&project.dir).read().unwrap(), "--remeasure");
}

#[test]
fn every_built_in_pipeline_passes_its_check_under_every_preset() {
    let project = Project::empty();
    let files =
        crate::support::repository().join("pipelines").read_dir_utf8().unwrap().map(|entry| entry.unwrap().into_path());
    for file in files.filter(|file| file.extension() == Some("toml")) {
        // A preset chooses the engine, which that pipeline sweeps.
        let presets = ["", "vllm", "sglang", "atom"]
            .into_iter()
            .filter(|preset| preset.is_empty() || file.file_stem() != Some("compare-engines"));
        for preset in presets {
            project.pipe(&["check", &format!("builtin:{}", file.file_stem().unwrap()), "--preset", preset]).ok();
        }
    }
}

#[test]
fn a_reader_that_has_gone_hides_no_verdict() {
    let project = Project::new(
        r#"params.speed = 9
        stages.m.kind = "measure"
        stages.m.run = """echo '{"figures": {"tput": {{ params.speed }} }}' > data.json""""#,
    );
    project.run(&["--repeat=3"]).ok();
    std::fs::write(project.run(&["--repeat=3", "--set=speed=1"]).ok().out("m").join("data.json"), "damaged").unwrap();
    project.write("probed.toml", "stages.s = { run = 'true', probes = ['false'] }");
    for (args, code) in [(&["compare", "p~1", "p"][..], 3), (&["cache", "verify"], 1), (&["plan", "probed.toml"], 1)] {
        let (_, closed) = std::io::pipe().unwrap();
        assert_eq!(project.command(args).stdout(closed).output().unwrap().status.code(), Some(code), "{args:?}");
    }
}

#[test]
fn a_value_that_the_client_would_refuse_is_refused_before_a_server_starts() {
    for (pipeline, set, message) in [
        ("agentx", "conc=0", "conc must be at least 1"),
        ("agentx", "duration=-1", "duration is negative"),
        ("agentx", "max_error_rate=10", "from 0 to 1"),
        ("agentx", "stall_timeout=-1", "stall_timeout must be"),
        ("agentx", "expect_log=['(on']", "unclosed group"),
        ("agentx", "expect_metrics=['(on']", "unclosed group"),
        ("throughput", "osl=0", "at least 1"),
    ] {
        Project::empty().pipe(&["check", &format!("builtin:{pipeline}"), "--set", set]).exits(2).says(message);
    }
}
