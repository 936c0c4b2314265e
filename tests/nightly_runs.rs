//! `pipe schedule` with the real clock and real runs. Its unit tests cover the calendar.

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::support::processes::Background;
use crate::support::sweep::{project, set};
use crate::support::{Ended, Project, eventually};

const NOTIFY: &str =
    "[schedule]\ncron = '0 2 * * *'\nnotify = 'cp \"$1\" told.json; cmp \"$PIPE_SUMMARY\" told.json'\n";

fn once(project: &Project) -> Ended {
    project.pipe(&["schedule", "p.toml", "--once"])
}

fn latest(project: &Project) -> Value {
    serde_json::from_str(&project.read("results/p/latest/run.json")).unwrap()
}

fn take_notice(project: &Project) -> Option<Value> {
    let notice = std::fs::read(project.dir.join("told.json")).ok()?;
    std::fs::remove_file(project.dir.join("told.json")).unwrap();
    Some(serde_json::from_slice(&notice).unwrap())
}

fn statuses(record: &Value, stage: &str) -> Vec<Value> {
    let stages = record["stages"].as_array().unwrap().iter();
    stages.filter(|found| found["name"] == stage).map(|found| found["status"].clone()).collect()
}

fn start(project: &Project) -> Background {
    Background::start(project.command(&["schedule", "p.toml"]))
}

fn lines(project: &Project, name: &str) -> Vec<String> {
    std::fs::read_to_string(project.scratch.join(name)).unwrap_or_default().lines().map(String::from).collect()
}

#[test]
fn the_real_scheduler_fires_twice_and_measures_anew() {
    let pipeline = "[schedule]\ncron = '*/2 * * * * *'\n[stages.setup]\nrun = 'echo >> $SCRATCH/setups'
        [stages.measure]\nkind = 'measure'\nneeds = ['setup']\nrun = 'echo >> $SCRATCH/measurements'\n";
    let project = Project::new(pipeline);
    let scheduler = start(&project);
    eventually("two runs", || lines(&project, "measurements").len() >= 2);
    project.write("next.toml", &pipeline.replace("measurements", "edited"));
    std::fs::rename(project.dir.join("next.toml"), project.dir.join("p.toml")).unwrap();
    eventually("a run of the edited file", || !lines(&project, "edited").is_empty());
    scheduler.signal(Signal::TERM);
    scheduler.wait().exits(143).says("p: next run at");
    assert_eq!(lines(&project, "setups").len(), 1);
}

#[test]
fn a_run_ends_with_its_scheduler_and_never_overlaps_another() {
    for signal in [Signal::TERM, Signal::KILL] {
        let project = Project::new(
            "[schedule]\ncron = '* * * * * *'\n[stages.a]\nrun = 'echo $$ >> $SCRATCH/pids; exec sleep 600'",
        );
        let scheduler = start(&project);
        eventually("a run", || !lines(&project, "pids").is_empty());
        once(&project).exits(2).says("runs never overlap");
        scheduler.signal(signal);
        let stage = format!("/proc/{}", lines(&project, "pids")[0]);
        eventually("the run's end", || !std::fs::exists(&stage).unwrap() && latest(&project)["status"] == "cancelled");
    }
}

#[test]
fn a_regression_exits_3_and_is_told_with_its_cause() {
    let project = project(NOTIFY);
    for _ in 0..5 {
        once(&project).ok();
    }
    // Neither an experiment by hand nor another workload is history.
    for _ in 0..3 {
        project.run(&["--remeasure", "--set", "boost=9"]).ok();
        project.pipe(&["schedule", "p.toml", "--once", "--", "--set", "isl=1", "--set", "boost=9"]).ok();
    }
    once(&project).ok();
    let good = latest(&project);
    assert_eq!([statuses(&good, "setup"), statuses(&good, "measure")].concat(), ["cached", "ran", "ran"]);
    assert_eq!(take_notice(&project), None);

    set(&project, "speed", "90");
    set(&project, "version", "engine 1.1");
    once(&project).exits(3).says("conc=4: tput_per_gpu is 36");
    let notice = take_notice(&project).unwrap();
    let first = &notice["regressions"][0];
    assert_eq!(
        [&notice["status"], &first["point"], &first["last_good_run"]],
        [&json!("regression"), &json!("conc=1"), &good["id"]]
    );
    assert_eq!(first["nights"], 6);
    let listed = project.pipe(&["runs", "builtin:p", "-n", "1", "--json"]).ok().json();
    assert_eq!(listed["status"], "regression");
    assert_eq!(
        first["differences"],
        json!([{ "what": "server probe 1", "baseline": "engine 1.0", "candidate": "engine 1.1" }])
    );
    let page = std::fs::read_to_string(notice["report"].as_str().unwrap()).unwrap();
    assert!(page.contains("Worse than recent nights") && page.contains("<ins>engine 1.1</ins>"));
}

#[test]
fn a_failure_is_told() {
    let project = project(NOTIFY);
    std::fs::remove_file(project.scratch.join("speed")).unwrap();
    once(&project).exits(1);
    let notice = take_notice(&project).unwrap();
    assert_eq!([&notice["status"], &notice["failures"][0]["stage"]], ["failed", "measure@conc=1"]);

    project.pipe(&["schedule", "p.toml", "--once", "--", "--set", "nothing=1"]).exits(2);
    assert!(take_notice(&project).unwrap()["text"].as_str().unwrap().contains("exited 2"));
}

#[test]
fn under_a_deadline_the_points_take_turns() {
    let pipeline = "[params]\nn = 1\n[sweep]\nn = [1, 2, 3]\n[schedule]\ncron = '@daily'\ndeadline = '1h'
        [stages.measure]\nkind = 'measure'\nrun = 'echo {{ params.n }} >> $SCRATCH/order; sleep 2'\n";
    let project = Project::new(pipeline);
    once(&project).ok();
    // Each point is known to take 2 s now, so one fits, however slowly `pipe` starts, and two never do.
    project.write("p.toml", &pipeline.replace("1h", "3.9s"));
    once(&project).ok();
    once(&project).ok();
    assert_eq!(lines(&project, "order"), ["1", "2", "3", "1", "2"]);
    assert_eq!(statuses(&latest(&project), "measure"), ["cancelled", "ran", "cancelled"]);
}

#[test]
fn times_are_listed_and_mistakes_are_placed() {
    let project = project("[schedule]\ncron = '30 2 * * MON'\ntimezone = 'Asia/Tokyo'\n");
    let listed = project.pipe(&["schedule", "p.toml", "--next", "3"]).ok().stdout;
    assert_eq!(listed.lines().filter(|line| line.starts_with("Mon ") && line.ends_with(" 02:30:00 JST  p")).count(), 3);
    assert!(!project.dir.join("results").exists());

    project.write("p.toml", "[stages.a]\nrun = 'true'\n[schedule]\ncron = '@daily'\ntimezone = 'Mars/Olympus'\n");
    project.pipe(&["check", "p.toml"]).exits(2).says("p.toml:5").says("is not a time zone");
    project.write("p.toml", "[stages.a]\nrun = 'true'\n");
    project.pipe(&["schedule", "p.toml"]).exits(2).says("has no [schedule]");
}

#[test]
#[ignore = "needs systemd-analyze"]
fn systemd_accepts_the_unit() {
    let project = Project::empty();
    let unit =
        project.pipe(&["schedule", "builtin:nightly", "--unit", "--", "--set", "hardware=50% \"$rack\""]).ok().stdout;
    project.write("nightly.service", &unit);
    let verify =
        std::process::Command::new("systemd-analyze").arg("verify").arg(project.dir.join("nightly.service")).output();
    let verified = Ended::from(verify.unwrap()).ok();
    assert!(!verified.stderr.contains("nightly.service"), "{}", verified.stderr);
}

#[test]
fn notify_is_told_of_a_simulated_server() {
    let stage = r#"[stages.measure]
        run = """echo '{"verdict": "invalid", "workload": {"simulated": true}}' > data.json""""#;
    let project = Project::new(&format!("{NOTIFY}{stage}"));
    once(&project).exits(1);
    assert!(project.read("told.json").contains("these figures are of a simulated server"));
}
