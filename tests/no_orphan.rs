//! Every process ends with its stage, however that ends.

use rustix::process::Signal;

use crate::support::processes::Background;
use crate::support::{Project, eventually};

/// Leaves children that are detached, deaf to SIGTERM, and holding the log open.
const LITTER: &str = "setsid sleep 1000 & (setsid bash -c \"trap '' TERM; while :; do sleep 1; done\" &); sleep 0.1";

fn littering(then: &str) -> Project {
    Project::new(&format!(
        r#"
        [stages.server]
        kind = "service"
        run = '''{LITTER}; echo up; sleep 1000'''
        ready = {{ log = "up" }}
        stop_timeout = "300ms"
        [stages.measure]
        needs = ["server"]
        secrets = ["HOME"]
        run = '''{LITTER}; touch $SCRATCH/running; {then}'''
        stop_timeout = "300ms"
        timeout = "5s"
        "#
    ))
}

#[test]
fn nothing_is_left_after_success_failure_or_timeout() {
    for (then, code) in [("true", 0), ("false", 1), ("sleep 1000", 1)] {
        let project = littering(then);
        project.start(&[]).wait().exits(code);
        assert_eq!(project.survivors(), [""; 0], "{then}");
    }
}

#[test]
fn nothing_is_left_after_any_signal() {
    for signal in [Signal::INT, Signal::TERM, Signal::HUP, Signal::KILL] {
        let project = littering("sleep 1000");
        // The tests may themselves run under nohup.
        let pipe = project.command(&["run", "p.toml"]);
        let mut command = std::process::Command::new("env");
        command.arg("--default-signal=HUP").arg(pipe.get_program()).args(pipe.get_args()).current_dir(&project.dir);
        command.envs(pipe.get_envs().filter_map(|(name, value)| Some((name, value?))));
        let running = Background::start(command);
        project.until_exists("running");
        assert!(project.survivors().len() >= 6);
        running.signal(signal);
        let ended = running.wait();
        if signal == Signal::KILL {
            eventually("all have ended", || project.survivors().is_empty());
            assert!(project.pipe(&["runs"]).stdout.contains("killed"));
        } else {
            ended.exits(128 + signal.as_raw());
            assert_eq!(project.survivors(), [""; 0], "{signal:?}");
        }
    }
}

#[test]
fn a_second_interrupt_ends_the_grace() {
    let project = Project::new(
        "[stages.s]\nrun = \"trap 'touch $SCRATCH/asked' TERM; touch $SCRATCH/running; while :; do sleep 1 || :; done\"\nstop_timeout = '1h'",
    );
    let running = project.start(&[]);
    for mark in ["running", "asked"] {
        project.until_exists(mark);
        running.signal(Signal::INT);
    }
    running.wait().exits(130);
}

#[test]
fn a_killed_runs_gpus_stay_leased_until_its_processes_have_ended() {
    let project = Project::new(
        r#"
        [params]
        first = true
        [stages.s]
        gpus = 1
        run = """
        {% if params.first %}trap '' TERM; echo $$ > $SCRATCH/p; mv $SCRATCH/p $SCRATCH/pid; sleep 1000
        {% else %}test ! -e /proc/$(cat $SCRATCH/pid){% endif %}
        """
        "#,
    );
    let first = project.start(&["--gpus", "0"]);
    project.until_exists("pid");
    first.signal(Signal::KILL);
    project.run(&["--gpus", "0", "--set", "first=false"]).ok();
}

/// `PIPE_KILL_ROUNDS=1000` makes this a long soak.
#[test]
fn killing_pipe_at_random_moments_loses_and_leaves_nothing() {
    const PIPELINE: &str = r#"
        [params]
        conc = 1
        [sweep]
        conc = [1, 2, 3]
        [stages.client]
        run = "for i in 1 2 3; do echo $i > part$i; done"
        [stages.server]
        kind = "service"
        run = "setsid sleep 1000 & echo up; exec sleep 1000"
        ready = { log = "up" }
        [stages.measure]
        kind = "measure"
        needs = ["server"]
        run = "cat {{ stages.client.out }}/part* > result; sleep 0.01; echo {{ params.conc }} >> result"
        [stages.power]
        during = "measure"
        run = "echo watts | tee power; exec sleep 1000"
        ready = { log = "watts" }
        [stages.rollup]
        run = "cat {{ stages.measure.out }}/result {{ stages.power.out }}/power > row"
        [stages.table]
        run = "cat {% for p in points.rollup %}{{ p.out }}/row {% endfor %} > table"
    "#;
    let start = std::time::Instant::now();
    let clean = Project::new(PIPELINE).run(&[]).ok().stage("table")["key"].clone();
    let span = start.elapsed();
    let table: String = (1..=3).map(|conc| format!("1\n2\n3\n{conc}\nwatts\n")).collect();
    let rounds = std::env::var("PIPE_KILL_ROUNDS").map_or(20, |rounds| rounds.parse().unwrap());
    let (mut random, mut finished_before_a_kill) = (fastrand::Rng::with_seed(1), 0);
    for round in 0..rounds {
        let project = Project::new(PIPELINE);
        let running = project.start(&[]);
        std::thread::sleep(span.mul_f64(random.f64()));
        running.signal(random.choice([Signal::KILL, Signal::KILL, Signal::KILL, Signal::TERM]).unwrap());
        let killed = running.wait();
        eventually("all have ended", || project.survivors().is_empty());
        project.pipe(&["cache", "verify"]).ok();
        let next = project.run(&[]).ok();
        for id in killed.stderr.lines().filter_map(|line| line.strip_prefix("done")?.split_whitespace().next()) {
            assert!(next.with_status("cached").iter().any(|cached| cached == id), "round {round} lost {id}");
            finished_before_a_kill += usize::from(id.starts_with("measure"));
        }
        assert_eq!(
            (next.output("table", "table"), &next.stage("table")["key"]),
            (table.clone(), &clean),
            "round {round}"
        );
    }
    assert!(finished_before_a_kill > 0);
}
