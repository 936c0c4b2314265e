//! Products, unions, presets, repeats, targets and gathering.

use serde_json::{Value, json};

use crate::no_lost_measurement::SWEEP;
use crate::support::Project;

fn conc(values: std::ops::RangeInclusive<u32>) -> String {
    format!("conc={}", values.map(|value| value.to_string()).collect::<Vec<_>>().join(","))
}

const TABLE: &str = "[stages.table]\nrun = 'echo {% for p in points.rollup %}{{ p.params.conc }}:{{ p.data.figures.tput if p.ok else \"-\" }} {% endfor %} > t'\n";

#[test]
fn adding_a_value_to_a_finished_sweep_runs_one_trial() {
    let project = Project::new(&format!("{SWEEP}{TABLE}"));
    project.run(&["--sweep", &conc(1..=20)]).ok();
    assert_eq!(project.lines("servers").len(), 20, "each point gets a fresh server");
    let run = project.run(&["--sweep", &conc(1..=21)]).ok();
    assert_eq!(run.ran(), ["measure@conc=21", "rollup@conc=21", "server@conc=21", "table"]);
    assert_eq!(run.stage("table")["params"], json!({}));
    assert!(run.output("table", "t").ends_with(" 20:20 21:21\n"));
}

#[test]
fn a_swept_stage_can_gather_the_sweep() {
    let project = Project::new(
        r#"
        [params]
        conc = 1
        [stages.load]
        run = "echo {{ params.conc }} > x"
        [stages.own]
        run = "echo {{ params.conc }}: > x"
        [stages.s]
        run = "echo $(cat {{ stages.own.out }}/x {% for p in points.load %}{{ p.out }}/x {% endfor %}) > x"
        "#,
    );
    assert_eq!(values(&project, &["s", "--sweep", &conc(1..=3)]), ["1: 1 2 3", "2: 1 2 3", "3: 1 2 3"]);
    let checked = project.pipe(&["check", "p.toml", "--sweep", &conc(1..=20_000)]).ok();
    assert_eq!(checked.stdout, "ok: 60000 stage instances at 20000 points\n");
}

#[test]
fn a_failing_point_leaves_the_others_measured_and_reported() {
    let project = Project::new(&format!("{SWEEP}{TABLE}"));
    project.touch("fail7");
    let run = project.run(&["--sweep", &conc(1..=20)]).exits(1);
    assert_eq!(
        (run.with_status("failed"), run.with_status("blocked")),
        (vec!["measure@conc=7".into()], vec!["rollup@conc=7".into(), "table".to_owned()])
    );
    assert_eq!(run.stderr.lines().filter(|line| line.starts_with("rollup@") && line.contains("valid")).count(), 19);

    project.write("p.toml", &format!("{SWEEP}{TABLE}partial = true"));
    let partial = project.run(&["--sweep", &conc(6..=8)]).exits(1);
    assert_eq!(partial.output("table", "t"), "6:6 7:- 8:8\n");
}

#[test]
fn repeats_are_independent_samples_and_remeasure_keeps_the_set_up() {
    let project = Project::new(&format!(
        "{}[stages.client]\nrun = 'true'",
        SWEEP.replace("[\"server\"]", "['server', 'client']")
    ));
    project.run(&[]).ok();
    let repeated = project.run(&["--repeat", "3"]).ok();
    let samples: Vec<_> =
        repeated.stages("measure").iter().map(|stage| (stage["sample"].clone(), stage["status"].clone())).collect();
    assert_eq!(samples, [(json!(1), json!("cached")), (json!(2), json!("ran")), (json!(3), json!("ran"))]);
    let again = project.run(&["--remeasure"]).ok();
    assert_eq!(again.ran(), ["measure", "rollup", "server"]);
    assert_eq!(project.run(&[]).ok().out("measure"), again.out("measure"), "the newest success is the hit");
    assert_eq!(project.run(&["--force", "server", "measure"]).ok().ran(), ["measure", "server"]);
    assert_eq!(project.run(&["client"]).ok().json()["stages"].as_array().unwrap().len(), 1);
}

fn values(project: &Project, args: &[&str]) -> Vec<String> {
    let read = |stage: &Value| project.read(format!("{}/x", stage["out"].as_str().unwrap())).trim().to_owned();
    project.run(args).ok().stages("s").iter().map(read).collect()
}

#[test]
fn later_wins_from_defaults_to_the_command_line() {
    let project = Project::new("extends = 'base.toml'\n[params]\nc = 'file'\nd = 'file'\n[sweep]\nd = ['sweep']");
    project.write(
        "base.toml",
        r#"
        [params]
        a = "default"
        b = "default"
        c = "default"
        d = "default"
        [presets.big]
        b = "preset"
        c = "preset"
        [stages.s]
        run = "echo {{ params.a }} {{ params.b }} {{ params.c }} {{ params.d }} > x"
        "#,
    );
    assert_eq!(values(&project, &["--preset", "big"]), ["default preset file sweep"]);
    assert_eq!(values(&project, &["--sweep", "d=1,2"]), ["default default file 1", "default default file 2"]);
    assert_eq!(values(&project, &["--sweep", "d=1,2", "--set", "d=set"]), ["default default file set"]);
    assert_eq!(
        values(&project, &["--sweep", "preset=['', 'big']"]),
        ["default default file sweep", "default preset file sweep"]
    );
}

#[test]
fn several_sweeps_are_a_union_and_a_stage_runs_once_for_what_it_reads() {
    let project = Project::new(
        r#"
        [params]
        tp = 1
        conc = 1
        [[sweep]]
        tp = [1, 2]
        conc = [4, 8]
        [[sweep]]
        tp = 2
        conc = [8, 16]
        [stages.build]
        run = "echo {{ params.tp }} > x"
        [stages.s]
        run = "echo $(cat {{ stages.build.out }}/x) {{ params.conc }} > x"
        "#,
    );
    assert_eq!(values(&project, &[]), ["1 4", "1 8", "2 4", "2 8", "2 16"]);
    let builds: Vec<_> = project.run(&[]).ok().stages("build").iter().map(|stage| stage["params"].clone()).collect();
    assert_eq!(builds, [json!({ "tp": 1 }), json!({ "tp": 2 })]);
}

#[test]
fn when_and_uses_are_decided_point_by_point() {
    let project = Project::new(
        r#"
        [params]
        engine = "a"
        extra = false
        [[sweep]]
        engine = ["a", "b"]
        [[sweep]]
        extra = true
        [stages.extra]
        when = "params.extra"
        run = "echo extra > x"
        [stages.s]
        uses = "./{{ params.engine }}.toml"
        with = { more = "{{ stages.extra.out ~ '/x' if stages.extra is defined }}" }
        env = { MINE = "mine" }
        "#,
    );
    for name in ["a", "b"] {
        let run = "echo $OWN $MINE $(cat {{ stages.tool.out }}/x {{ inputs.more }}) > x";
        let file = format!(
            "[inputs]\nmore = {{ default = '/dev/null' }}\n[stage]\nrun = '{run}'\nenv = {{ OWN = '{name}' }}\n[stages.tool]\nrun = 'echo tool > x'"
        );
        project.write(&format!("{name}.toml"), &file);
    }
    assert_eq!(values(&project, &[]), ["a mine tool", "b mine tool", "a mine tool extra"]);
}

#[test]
fn a_stage_like_another_follows_its_overrides() {
    let project = Project::new("extends = 'base.toml'\n[stages.first.env]\nA = 'edited'");
    project.write(
        "base.toml",
        "[stages.first]\nrun = 'echo $A $B > x'\nenv = { A = 'a', B = 'b' }\n[stages.s]\nlike = 'first'\nenv.B = 'own'",
    );
    assert_eq!(values(&project, &[]), ["edited own"]);
}

#[test]
fn a_chain_of_likes_holds_in_any_order() {
    let project = Project::new(
        "[stages.s]\nlike = 'b'\nrun = 'echo $A $B > x'\n[stages.b]\nlike = 'a'\nenv.B = 'b'\n[stages.a]\nrun = 'true'\nenv.A = 'a'",
    );
    assert_eq!(values(&project, &[]), ["a b"]);
}

#[test]
fn a_point_is_no_text_but_can_be_passed_to_a_stage_file() {
    let project =
        Project::new("[stages.a]\nrun = 'echo a > x'\n[stages.s]\nuses = './cat.toml'\nwith.all = '{{ points.a }}'");
    let stage_file = |item| format!("[inputs]\nall = []\n[stage]\nrun = 'cat {{{{ {item} }}}}/x > x'");
    project.write("cat.toml", &stage_file("inputs.all[0].out"));
    assert_eq!(values(&project, &[]), ["a"]);
    project.write("cat.toml", &stage_file("inputs.all[0]"));
    project.run(&[]).exits(1).says("write a part of it, such as `.out`");
}

#[test]
fn values_that_read_the_same_have_results_of_their_own() {
    let project =
        Project::new("[params]\no = {}\n[sweep]\no.a = [1, '1']\n[stages.s]\nrun = 'echo {{ params.o }} > x'");
    let results = project.run(&[]).ok().results();
    let kept = ["s@o.a=1", "s@o.a=1~2"].map(|id| project.read(results.join("outputs").join(id).join("x")));
    assert_eq!(kept, ["{\"a\":1}\n", "{\"a\":\"1\"}\n"]);
}

#[test]
fn one_key_of_a_table_is_set_or_swept() {
    let project = Project::new(
        "[params]\nargs = { a = 1 }\n[sweep]\nargs.max-seqs = [2, 4]\n[stages.s]\nrun = 'echo {{ params.args }} > x'",
    );
    assert_eq!(values(&project, &["--set", "args.a=x"]), [r#"{"a":"x","max-seqs":2}"#, r#"{"a":"x","max-seqs":4}"#]);
    assert_eq!(values(&project, &["--set", "args.max-seqs=8"]), [r#"{"a":1,"max-seqs":8}"#]);
    assert_eq!(project.run(&["--sweep", "args.max-seqs=16"]).ok().stage("s")["params"], json!({ "args.max-seqs": 16 }));
}

#[test]
fn the_record_holds_all_that_is_the_same_at_every_point() {
    let project = Project::new(
        "params = { args = { size = 1, mode = 'fast' }, threads = 1, batch = 1 }
        presets = { a = { threads = 4, batch = 2 }, b = { threads = 4, batch = 3 } }
        stages.s.run = 'echo {{ params.args }} {{ params.threads }} {{ params.batch }}'",
    );
    let record = project.run(&["--sweep", "args.size=1,2", "--sweep", "preset=a,b"]).ok().json();
    assert_eq!(record["params"], serde_json::json!({ "args": { "mode": "fast" }, "threads": 4 }));
}
