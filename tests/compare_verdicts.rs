//! `pipe compare` on runs that the engine made.

use serde_json::{Value, json};

use crate::support::Project;
use crate::support::sweep::{project, set};

const THRICE: [&str; 3] = ["--remeasure", "--repeat", "3"];

fn run(project: &Project, more: &[&str]) {
    project.run(&[&THRICE, more].concat()).ok();
}

fn last_two(project: &Project, exit: i32) -> Value {
    project.pipe(&["compare", "p~1", "p", "--json"]).exits(exit).json()
}

#[test]
fn a_change_gets_an_interval_a_verdict_and_its_cause() {
    let project = project("");
    run(&project, &[]);
    run(&project, &[]);
    let same = last_two(&project, 0);
    assert_eq!((&same["verdict"], &same["points"][0]["differences"]), (&json!("same"), &json!([])));

    set(&project, "version", "engine 1.1");
    run(&project, &["--set", "boost=2"]);
    let better = last_two(&project, 0);
    assert_eq!(better["verdict"], "better");
    assert_eq!(better["points"][1]["params"], json!({ "conc": 4 }));
    let throughput = &better["points"][1]["figures"][0];
    let [low, high] = [0, 1].map(|end| throughput["interval"][end].as_f64().unwrap());
    assert!(0.98 < low && low < 1.0 && 1.0 < high && high < 1.02, "{throughput}");
    let differences = better["points"][0]["differences"].as_array().unwrap();
    assert!(differences.contains(&json!({ "what": "server --boost", "baseline": "1", "candidate": "2" })));
    assert!(differences.iter().any(|difference| difference["candidate"] == "engine 1.1"));

    let worse = project.pipe(&["compare", "latest", "latest~1"]).exits(3).stdout;
    assert!(worse.contains("verdict: worse\n  tput_per_gpu -50.0%") && worse.contains("server --boost"), "{worse}");
}

#[test]
fn one_run_is_split_by_a_param() {
    let project = project("");
    run(&project, &["--sweep", "boost=1,2,3"]);
    project.pipe(&["compare", "--by", "boost"]).exits(2).says("has the values 1, 2, 3; choose with --candidate");
    project.pipe(&["compare", "--by", "isl"]).exits(2).says("did not measure two values of `isl`");
    project.pipe(&["compare", "--by", "boost", "--figure", "power_w"]).exits(2).says("`power_w` cannot decide");
    let found = project.pipe(&["compare", "--by", "boost", "--candidate", "3", "--json"]).ok().json();
    assert_eq!([&found["baseline"], &found["candidate"], &found["verdict"]], ["boost=1", "boost=3", "better"]);
    assert!((found["overall"][0]["change"].as_f64().unwrap() - 2.0).abs() < 0.01);
}

#[test]
fn a_trade_off_is_for_the_user_to_settle() {
    let project = project("");
    run(&project, &[]);
    assert_eq!(project.pipe(&["compare", "--by", "conc", "--json"]).ok().json()["verdict"], "inconclusive");
    project.pipe(&["compare", "--by", "conc", "--figure", "intvty_p90"]).exits(3);
}

#[test]
fn a_fixed_param_matches_the_same_value_in_a_sweep() {
    let project = project("");
    run(&project, &[]);
    run(&project, &["--set", "conc=4"]);
    let found = last_two(&project, 0);
    assert_eq!([&found["verdict"], &found["points"][0]["point"]], ["same", "conc=4"]);
    assert_eq!(found["only_in_baseline"], json!(["conc=1"]));
}

#[test]
fn a_fixed_key_of_a_table_matches_the_same_value_in_a_sweep() {
    let project =
        Project::new("params.args = { size = 1 }\n[stages.m]\nkind = 'measure'\nrun = 'echo {{ params.args.size }}'");
    project.run(&["--sweep", "args.size=1,2"]).ok();
    project.run(&["--set", "args.size=2"]).ok();
    let found = last_two(&project, 0);
    assert_eq!(found["points"][0]["point"], "args.size=2");
    assert_eq!(found["only_in_baseline"], json!(["args.size=1"]));
}

#[test]
fn a_task_that_fails_at_one_point_is_an_invalid_point() {
    let project = Project::new(
        r#"params = { n = 1, most = 2 }
        sweep.n = [1, 2]
        stages.score.run = """(( {{ params.n }} <= {{ params.most }} )); echo '{"figures": {"tput": 1}}' > data.json""""#,
    );
    project.run(&[]).ok();
    project.run(&["--set", "most=1"]).exits(1);
    assert_eq!(last_two(&project, 0)["reasons"], json!(["at n=2, not every sample of the candidate is valid"]));
}

#[test]
fn what_is_no_evidence_gives_no_verdict() {
    let cases: [(&[&str], i32, &str); 5] = [
        (&["--repeat", "3"], 0, "the same cached measurement"),
        (&["--set", "boost=2"], 0, "without repeats"),
        (&["--repeat", "3", "--set", "boost=2", "--set", "isl=64"], 0, "workload.isl: 128 -> 64"),
        (&["--repeat", "3", "--set", "boost=2", "--set", "verdict=diagnostic"], 0, "the candidate is diagnostic"),
        (&["--repeat", "3", "--set", "boost=2", "--set", "verdict=invalid"], 1, "the candidate is invalid"),
    ];
    let project = project("");
    let baseline = project.run(&THRICE).ok().results();
    for (options, exit, reason) in cases {
        project.run(options).exits(exit);
        let text = project.pipe(&["compare", baseline.as_str(), "latest"]).ok().stdout;
        assert!(text.contains("verdict: inconclusive") && text.contains(reason), "{text}");
    }
}
