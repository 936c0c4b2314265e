//! `pipe plan` says what `pipe run` will do.

use crate::no_lost_measurement::SWEEP;
use crate::support::{Ended, Project};

fn plan(project: &Project, args: &[&str]) -> Ended {
    project.pipe(&[&["plan", "p.toml", "--json"], args].concat()).ok()
}

#[test]
fn a_plan_runs_nothing_and_gives_the_runs_reasons_and_an_estimate() {
    let project = Project::new(&SWEEP.replace("ready =", "gpus = 2\nready =").replace("date +%N", "sleep 1; date +%N"));
    assert_eq!(plan(&project, &["--gpus", "0,1"]).stage("measure")["reason"], "first run");
    assert!(project.lines("servers").is_empty() && !project.dir.join("results").exists());
    project.run(&["--gpus", "0,1"]).ok();

    let tweak = ["--gpus", "0,1", "--set", "conc=64"];
    let planned = plan(&project, &tweak);
    assert_eq!([planned.with_status("run"), planned.with_status("maybe")], [vec!["measure", "server"], vec!["rollup"]]);
    assert_eq!(planned.stage("measure")["reason"], "params.conc: 1 -> 64");
    assert!(planned.stage("measure")["estimated_seconds"].as_f64().unwrap() >= 1.0);
    assert!(project.pipe(&[&["plan", "p.toml"], &tweak[..]].concat()).stdout.contains("GPU-hours"));

    let run = project.run(&tweak).ok();
    assert_eq!(
        (&run.stage("measure")["reason"], &run.stage("measure")["key"]),
        (&planned.stage("measure")["reason"], &planned.stage("measure")["key"])
    );
    project.run(&tweak).ok().says("the cache saved");
}

#[test]
fn an_evicted_output_runs_only_if_something_needs_it() {
    let project = Project::new(
        "[params]\nn = 1\n[stages.env]\nrun = 'head -c 1000000 /dev/zero > big'\n[stages.use]\nrun = 'wc -c < {{ stages.env.out }}/big > n{{ params.n }}'",
    );
    project.run(&[]).ok();
    assert!(project.pipe(&["cache", "gc", "--max-size", "500K"]).ok().stdout.starts_with("evicted 1 output"));
    assert_eq!(plan(&project, &[]).with_status("cached"), ["env", "use"]);
    assert_eq!(plan(&project, &["--set", "n=2"]).stage("env")["reason"], "evicted");
    assert!(project.run(&[]).ok().ran().is_empty());
    assert_eq!(project.run(&["--set", "n=2"]).ok().stage("env")["reason"], "evicted");
}

#[test]
fn a_deadline_starts_no_trial_that_would_end_after_it() {
    let project = Project::new(SWEEP);
    let run = project.run(&["--deadline", "2020-01-01T00:00:00Z"]).ok();
    assert_eq!(run.with_status("cancelled"), ["measure", "rollup", "server"]);
    assert_eq!(run.stage("measure")["reason"], "it would end after the deadline");
}

#[test]
fn a_scheduled_run_measures_the_stalest_points_first() {
    let project = Project::new(&SWEEP.replace("date +%N", "echo {{ params.conc }} >> $SCRATCH/order; date +%N"));
    project.run(&["--sweep", "conc=2,1"]).ok();
    project.run(&["--sweep", "conc=1,2,3", "--scheduled"]).ok();
    assert_eq!(project.lines("order"), ["2", "1", "3", "2", "1"]);
}
