//! A finished trial is saved at once, and results are the user's own.

use std::os::unix::fs::{MetadataExt, PermissionsExt};

use rustix::process::Signal;

use crate::support::Project;

pub const SWEEP: &str = r#"
[params]
conc = 1
[stages.server]
kind = "service"
run = "echo up | tee -a $SCRATCH/servers; sleep 1000"
ready = { log = "up" }
[stages.measure]
kind = "measure"
needs = ["server"]
run = """
if test -e $SCRATCH/hang{{ params.conc }}; then touch $SCRATCH/hanging; sleep 1000; fi
test ! -e $SCRATCH/fail{{ params.conc }}
date +%N > noise; echo {{ params.conc }} > result
"""
[stages.rollup]
run = """
test ! -e $SCRATCH/broken
echo "{\\"verdict\\": \\"valid\\", \\"figures\\": {\\"tput\\": $(cat {{ stages.measure.out }}/result)}}" > data.json
"""
"#;

#[test]
fn a_rollup_that_fails_after_a_good_measurement_reruns_without_a_server() {
    let project = Project::new(SWEEP);
    project.touch("broken");
    assert_eq!(project.run(&[]).exits(1).with_status("failed"), ["rollup"]);
    std::fs::remove_file(project.scratch.join("broken")).unwrap();
    let run = project.run(&[]).ok();
    assert_eq!(
        [run.ran(), run.with_status("cached"), run.with_status("unneeded")],
        [["rollup"], ["measure"], ["server"]]
    );
    assert_eq!(project.lines("servers").len(), 1);
}

#[test]
fn an_interrupted_sweep_has_its_finished_points_and_resumes_with_them() {
    let project = Project::new(SWEEP);
    project.touch("hang3");
    let running = project.start(&["--sweep", "conc=1,2,3,4"]);
    project.until_exists("hanging");
    running.signal(Signal::INT);
    let cut = running.wait().exits(130);
    assert_eq!(cut.json()["status"], "cancelled");
    assert_eq!(
        cut.stages("rollup")[1]["data"]["figures"]["tput"],
        2,
        "each point is summarised before the next is measured"
    );

    std::fs::remove_file(project.scratch.join("hang3")).unwrap();
    let resumed = project.run(&["--sweep", "conc=1,2,3,4"]).ok();
    assert_eq!(resumed.with_status("cached"), ["measure@conc=1", "measure@conc=2", "rollup@conc=1", "rollup@conc=2"]);
}

#[test]
fn results_outlive_the_cache_and_share_no_file_with_it() {
    let project = Project::new(SWEEP);
    let (first, second) = (project.run(&[]).ok(), project.run(&[]).ok());
    let [a, b] = [&first, &second].map(|run| run.results().join("outputs/measure/result"));
    assert_eq!(a.metadata().unwrap().ino(), b.metadata().unwrap().ino(), "an unchanged output is not copied again");
    assert!(b.metadata().unwrap().permissions().readonly());
    assert_eq!(second.stage("measure")["taken"], first.stage("measure")["taken"]);

    std::fs::set_permissions(&b, PermissionsExt::from_mode(0o644)).unwrap();
    std::fs::write(&b, "9\n").unwrap();
    let third = project.run(&[]).ok();
    assert!(third.ran().is_empty());
    std::fs::remove_dir_all(&project.cache).unwrap();
    std::fs::remove_dir_all(first.results()).unwrap();
    assert_eq!(project.read("results/p/latest/outputs/measure/result"), "1\n");
    assert_eq!(project.read("results/p/latest/records/measure/services/server/log"), "up\n");
}

#[test]
fn a_kept_link_into_the_cache_becomes_a_file() {
    let project = Project::new(
        "[stages.a]\nrun = 'echo a > x'\n[stages.b]\nrun = 'ln -s {{ stages.a.out }}/x link; ln -s link again'",
    );
    project.run(&[]).ok();
    std::fs::remove_dir_all(&project.cache).unwrap();
    assert_eq!(project.read("results/p/latest/outputs/b/again"), "a\n");
}

#[test]
fn another_build_of_pipe_reruns_what_probes_it_and_no_measurement() {
    let project = Project::new(&format!(
        "{}probes = [['{{{{ pipe }}}}', 'build-id']]",
        SWEEP.replace("date +%N", "{{ pipe }} --version")
    ));
    project.run(&[]).ok();
    let upgraded = project.scratch.join("pipe");
    duct::cmd!("sh", "-c", "cp \"$0\" \"$1\" && echo >> \"$1\"", crate::support::PIPE, &upgraded).run().unwrap();
    let usual = project.command(&[]);
    let mut command = std::process::Command::new(upgraded);
    command
        .args(["run", "p.toml", "--json"])
        .current_dir(&project.dir)
        .envs(usual.get_envs().filter_map(|(name, value)| Some((name, value?))));
    assert_eq!(crate::support::Ended::from(command.output().unwrap()).ok().ran(), ["rollup"]);
}
