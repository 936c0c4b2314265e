//! gc, and a cache that is full or cannot be written.

use std::process::Command;

use crate::support::{Ended, Project};

fn present(project: &Project) -> Vec<String> {
    let lines = project.pipe(&["cache", "ls", "--json"]).ok().stdout;
    let entries = lines.lines().map(|line| serde_json::from_str::<serde_json::Value>(line).unwrap());
    let mut names: Vec<_> = entries
        .filter(|entry| entry["evicted"] == false)
        .map(|entry| entry["stage"].as_str().unwrap().to_owned())
        .collect();
    names.sort();
    names
}

const BIG: &str = "head -c 1000000 /dev/zero > big";

#[test]
fn gc_evicts_by_last_use() {
    let project = Project::new(&format!(
        "[stages.a]\nrun = '{BIG}; : a'\n[stages.b]\nrun = '{BIG}; : b'\n[stages.c]\nrun = '{BIG}; : c'"
    ));
    for target in ["a", "b", "c", "a"] {
        project.run(&[target]).ok();
        std::thread::sleep(std::time::Duration::from_millis(20));
    }
    project.pipe(&["cache", "gc", "--older-than", "1d"]).ok();
    assert_eq!(present(&project), ["a", "b", "c"]);
    project.pipe(&["cache", "gc", "--max-size", "2.5M"]).ok();
    assert_eq!(present(&project), ["a", "c"]);
    project.pipe(&["cache", "gc", "--older-than", "0s"]).ok();
    assert_eq!(present(&project), [""; 0]);
}

#[test]
fn the_automatic_gc_spares_measurements_locks_and_the_latest_run() {
    let project = Project::new(&format!(
        r#"
        [params]
        n = 1
        [stages.env]
        run = "{BIG}; echo {{{{ params.n }}}} > n"
        [stages.lock]
        run = "echo {{{{ params.n }}}} > lock"
        precious = true
        [stages.measure]
        kind = "measure"
        run = "echo {{{{ stages.env.out }}}} > used"
        "#
    ));
    let run = |sweep: &str| {
        Ended::from(
            project
                .command(&["run", "p.toml", "--json", "--sweep", sweep])
                .env("PIPE_CACHE_MAX_SIZE", "1K")
                .output()
                .unwrap(),
        )
        .ok()
    };
    run("n=1");
    run("n=2").says("cache: freed");
    assert_eq!(present(&project), ["env@n=2", "lock@n=1", "lock@n=2", "measure@n=1", "measure@n=2"]);
    assert!(run("n=1").ran().is_empty(), "an evicted output keeps its digest");
}

#[test]
fn nothing_is_left_pointing_into_an_evicted_output() {
    let project = Project::new(&format!(
        r#"
        [params]
        n = 1
        [stages.python]
        run = "{BIG}"
        [stages.venv]
        run = "echo {{{{ stages.python.out }}}}/big > home"
        [stages.use]
        run = "wc -c < $(cat {{{{ stages.venv.out }}}}/home) > n{{{{ params.n }}}}"
        "#
    ));
    project.run(&[]).ok();
    project.pipe(&["cache", "gc", "--max-size", "500K"]).ok();
    assert_eq!(present(&project), ["use"]);
    assert_eq!(project.run(&["--set", "n=2"]).ok().output("use", "n2"), "1000000\n");
}

#[test]
fn gc_during_a_run_leaves_what_that_run_uses() {
    let project = Project::new(
        r#"
        [stages.other]
        run = "true"
        [stages.env]
        run = "echo env > x"
        [stages.slow]
        run = "echo begun > y; touch $SCRATCH/running; until test -e $SCRATCH/go; do sleep 0.01; done; cat {{ stages.env.out }}/x >> y"
        "#,
    );
    project.run(&["env", "other"]).ok();
    let running = project.start(&["slow"]);
    project.until_exists("running");
    project.pipe(&["cache", "gc", "--max-size", "0"]).ok();
    assert_eq!(present(&project), ["env"]);
    project.touch("go");
    assert_eq!(running.wait().ok().output("slow", "y"), "begun\nenv\n");
}

/// Runs `script` with its own mounts, where `$0` is `pipe`.
fn with_mounts(project: &Project, script: &str) -> Ended {
    let pipe = project.command(&[]);
    let mut command = Command::new("unshare");
    command
        .args(["--map-root-user", "--mount", "bash", "-euc", script])
        .arg(pipe.get_program())
        .current_dir(&project.dir);
    command.envs(pipe.get_envs().filter_map(|(name, value)| Some((name, value?)))).output().unwrap().into()
}

#[test]
#[ignore = "needs leave to mount in a user namespace"]
fn a_full_disk_fails_the_stage_and_publishes_nothing() {
    // `|| true` is a tool that does not notice that its output was cut.
    for fill in ["head -c 3000000 /dev/zero > big", "head -c 3000000 /dev/zero > big || true"] {
        let project = Project::new(&format!("[stages.s]\nrun = '{fill}'"));
        let script = r#"
            mkdir $PIPE_CACHE_DIR; mount -t tmpfs -o size=1m none $PIPE_CACHE_DIR
            "$0" run p.toml && exit 9 || test $? = 1
            "$0" cache verify >&2
            mount -o remount,size=10m $PIPE_CACHE_DIR
            "$0" run p.toml --json"#;
        let run = with_mounts(&project, script).ok().says("pipe cache gc");
        assert_eq!(run.results().join("outputs/s/big").metadata().unwrap().len(), 3_000_000);
    }
}

#[test]
#[ignore = "needs leave to mount in a user namespace"]
fn a_read_only_cache_serves_hits_and_explains_a_miss() {
    let project = Project::new("[params]\nn = 1\n[stages.s]\nrun = 'echo {{ params.n }} > x'");
    project.run(&[]).ok();
    let read_only = "mount --bind -o ro $PIPE_CACHE_DIR $PIPE_CACHE_DIR; \"$0\" run p.toml --json";
    assert_eq!(with_mounts(&project, read_only).ok().with_status("cached"), ["s"]);
    with_mounts(&project, &format!("{read_only} --set n=2"))
        .exits(1)
        .says("PIPE_CACHE_DIR")
        .says("Read-only file system");
}

#[test]
#[ignore = "needs 11 GB of disk"]
fn a_stage_that_prints_ten_gigabytes_leaves_memory_flat() {
    // A secret sends the output through the supervisor, which is the harder way.
    let project = Project::new(
        r#"
        [stages.flood]
        run = "head -c 10000000000 /dev/zero; echo; echo the end; grep VmHWM /proc/$PPID/status > supervisor"
        secrets = ["HOME"]
        [stages.after]
        run = "cat {{ stages.flood.out }}/supervisor > peaks; grep VmHWM /proc/$(cut -d' ' -f4 /proc/$PPID/stat)/status >> peaks"
        "#,
    );
    let run = project.run(&[]).ok();
    let peaks: Vec<u64> =
        run.output("after", "peaks").split_whitespace().filter_map(|word| word.parse().ok()).collect();
    assert!(peaks.len() == 2 && peaks.iter().all(|kib| *kib < 60_000), "{peaks:?}");
    let log = run.results().join("records/flood/log");
    assert!(log.metadata().unwrap().len() < 300 << 20);
    assert_eq!(duct::cmd!("tail", "-c", "8", log).read().unwrap(), "the end");
}
