//! `--executor slurm`, on a real Slurm.

use rustix::process::Signal;

use crate::support::processes::Background;
use crate::support::slurm::Slurm;
use crate::support::{Ended, Project, eventually};

const SWEEP: &str = r#"
[params]
conc = 1
gpus = 1
[stages.client]
run = "echo set-up >> $SCRATCH/order"
[stages.server]
kind = "service"
gpus = "{{ params.gpus }}"
run = "echo gpu $CUDA_VISIBLE_DEVICES >> $SCRATCH/order; exec $SERVER {{ port }}"
[stages.measure]
kind = "measure"
needs = ["client"]
timeout = "20m"
run = """
echo measuring >> $PIPE_PROGRESS; echo live; touch $SCRATCH/running{{ params.conc }}
while test -e $SCRATCH/hold; do sleep 0.1; done
curl -fsS {{ stages.server.url }} > pid; echo {{ params.conc }} > result
"""
[stages.rollup]
run = "cp {{ stages.measure.out }}/result ."
"#;

fn held(extra: &str) -> Project {
    let project = Project::new(&SWEEP.replace("timeout = \"20m\"", &format!("timeout = \"20m\"\n{extra}")));
    project.touch("hold");
    project
}

fn release(project: &Project) {
    std::fs::remove_file(project.scratch.join("hold")).unwrap();
}

#[test]
#[ignore = "needs Slurm and root"]
fn each_point_that_misses_is_one_job_and_they_run_side_by_side() {
    let (slurm, project) = (Slurm::start(), held(""));
    let running = slurm.run(&project, &["--sweep", "conc=1,2,3"]);
    running.until_it_says("pending: Resources");
    eventually("two run at once", || running.stderr().matches("  measuring").count() == 2);
    eventually("a job's log is live", || project.pipe(&["logs", "measure"]).stdout.contains("live"));
    release(&project);
    let first = running.wait().ok();
    let mut order = project.lines("order");
    order[1..3].sort();
    assert_eq!(order[..3], ["set-up", "gpu 0", "gpu 1"]);
    assert_eq!(project.read(first.results().join("outputs/measure@conc=2/result")), "2\n");
    assert_eq!(slurm.jobs(), ["COMPLETED"; 3]);

    let again = slurm.run(&project, &["--sweep", "conc=1,2,3"]).wait().ok();
    assert!(again.ran().is_empty());
    assert_eq!(again.stage("measure")["key"], first.stage("measure")["key"]);
    let added = slurm.run(&project, &["--sweep", "conc=1,2,3,4"]).wait().ok();
    assert_eq!(added.ran(), ["measure@conc=4", "rollup@conc=4", "server@conc=4"]);
    assert_eq!(slurm.jobs().len(), 4);
    slurm.run(&project, &["--set", "gpus=3"]).wait().exits(1).says("could not be submitted: sbatch: error");
}

#[test]
#[ignore = "needs Slurm and root"]
fn an_interrupt_cancels_running_and_pending_jobs() {
    let (slurm, project) = (Slurm::start(), held(""));
    let running = slurm.run(&project, &["--sweep", "conc=1,2", "--set", "gpus=2"]);
    running.until_it_says("pending: Resources");
    running.until_it_says("  measuring");
    running.signal(Signal::INT);
    let ended = running.wait().exits(130);
    assert!(ended.stages("measure").iter().all(|stage| stage["status"] == "cancelled"));
    assert_eq!(slurm.jobs(), ["CANCELLED"; 2]);
    assert_eq!(project.survivors(), [""; 0]);
}

#[test]
#[ignore = "needs Slurm and root"]
fn a_job_outlives_a_killed_pipe_and_the_next_run_adopts_it() {
    let (slurm, project) = (Slurm::start(), held(""));
    for signal in [Signal::KILL, Signal::HUP] {
        let running = slurm.run(&project, &[]);
        running.until_it_says("  measuring");
        running.signal(signal);
        drop(running);
        assert_eq!(slurm.jobs(), ["RUNNING"]);
    }
    let adopting = slurm.run(&project, &[]);
    adopting.until_it_says("adopted from an earlier run");
    release(&project);
    assert_eq!(adopting.wait().ok().output("rollup", "result"), "1\n");
    assert_eq!(slurm.jobs(), ["COMPLETED"]);
}

#[test]
#[ignore = "needs Slurm and root"]
fn each_way_that_slurm_ends_a_job_has_its_own_message_and_obeys_retries() {
    let (slurm, project) = (Slurm::start(), held("retries = 4"));
    let running = slurm.run(&project, &["--set", "gpus=2"]);
    let endings = [
        ("scontrol update job=$(squeue -h -o %i) EndTime=now+1second", "reached its time limit"),
        ("sbatch -p urgent --gres=gpu:2 -o /dev/null --wrap true", "was preempted"),
        ("scancel --partition=main", "was cancelled by someone else"),
        (
            "scontrol update node=localhost state=down reason=test; scontrol update node=localhost state=resume",
            "lost its node",
        ),
    ];
    for (end, message) in endings {
        project.until_exists("running1");
        std::fs::remove_file(project.scratch.join("running1")).unwrap();
        slurm.shell(end);
        running.until_it_says(message);
    }
    release(&project);
    assert_eq!(running.wait().ok().stage("measure")["earlier_tries"].as_array().unwrap().len(), 4);
}

#[test]
#[ignore = "needs Slurm and root"]
fn a_hit_from_one_kind_of_node_is_not_served_for_another() {
    let (slurm, project) = (Slurm::start(), Project::new(SWEEP));
    // Only a job finds GPUs, as on a cluster whose login host has none.
    let nvidia_smi = r#"test -n "$SLURM_JOB_ID" || exit 9
        test $1 != --query-gpu=index,uuid,name,driver_version || for i in 0 1; do echo "$i, GPU-$i, $(cat $SCRATCH/work/model), 580"; done"#;
    let run = |model: &str, args: &[&str]| {
        project.write("model", model);
        let command = slurm.command(&project, ["run", "p.toml"], &[&["--json"], args].concat());
        Background::start(project.with_tool(command, "nvidia-smi", nvidia_smi)).wait()
    };
    assert_eq!(run("H100", &[]).ok().json()["host"]["gpus"][0], "H100");
    run("B200", &["--sweep", "conc=1,2"]).exits(1).says("host GPUs: 1 x H100 -> 1 x B200");
    assert!(!project.scratch.join("running2").exists());
    let remeasured = run("B200", &[]).ok();
    assert_eq!(remeasured.stage("measure")["reason"], "host GPUs: 1 x H100 -> 1 x B200");
    assert_eq!(
        run("MI355X", &["--remeasure"]).ok().json()["host"]["gpus"][0],
        "MI355X",
        "with no hit to contradict, a change is accepted"
    );
}

#[test]
#[ignore = "needs Slurm and root"]
fn a_cache_that_the_nodes_cannot_see_is_named() {
    let project = Project::new(SWEEP);
    std::fs::create_dir(&project.cache).unwrap();
    let slurm = Slurm::hiding(Some(project.cache.as_str()));
    slurm
        .run(&project, &["--sweep", "conc=1,2,3"])
        .wait()
        .exits(1)
        .says(&format!("the nodes cannot see the cache at {}", project.cache));
}

#[test]
#[ignore = "needs Slurm and root"]
fn settings_come_from_the_user_and_the_pipeline_and_the_plan_shows_them() {
    let (slurm, project) =
        (Slurm::start(), Project::new(&format!("{SWEEP}[slurm]\naccount = 'mine'\nsetup = 'jobs'\nmax_jobs = 1")));
    project.write(
        "../config/pipe/config.toml",
        "[slurm]\naccount = 'lab'\npartition = 'urgent'\ndirectives = ['--comment=nightly']",
    );
    let plan = Ended::from(slurm.command(&project, ["plan", "p.toml"], &[]).output().unwrap()).ok().stdout;
    let script = plan.split("The job of measure:").nth(1).unwrap();
    for option in
        ["--partition=urgent", "--account=mine", "--gres=gpu:1", "--cpus-per-task=2", "--time=41", "--comment=nightly"]
    {
        assert!(script.contains(&format!("#SBATCH {option}\n")), "{option} is not in {script}");
    }
    assert!(slurm.jobs().is_empty());
    let run = slurm.run(&project, &["--sweep", "conc=1,2"]).wait().ok();
    assert_eq!(slurm.shell("squeue -h -t all -S i -o %j | cut -d- -f2 | xargs"), "client measure measure");
    assert!(run.stderr.find("done    measure") < run.stderr.rfind("submitted"), "one job at a time:\n{}", run.stderr);
}

/// A plan asks only `sinfo`, so a stand-in for that is enough.
#[test]
fn a_job_asks_for_its_share_of_memory_unless_a_directive_does() {
    let memory_options = |directive: &str| {
        let project = Project::new(&format!("{SWEEP}[slurm]\ndirectives = ['{directive}']"));
        let plan = project.command(&["plan", "p.toml", "--executor", "slurm"]);
        let mut plan = project.with_tool(plan, "sinfo", "echo 'main*|infinite|localhost|8|4000|gpu:4|(null)'");
        let script = Ended::from(plan.output().unwrap()).ok().stdout;
        script.split_whitespace().filter(|word| word.starts_with("--mem")).collect::<Vec<_>>().join(" ")
    };
    assert_eq!(memory_options("--mem-bind=local"), "--mem=900 --mem-bind=local");
    assert_eq!(memory_options("--mem-per-gpu=1G"), "--mem-per-gpu=1G");
}

/// Pyxis is not installed, so `srun` is a stand-in that runs the command without a container.
#[test]
#[ignore = "needs Slurm and root"]
fn a_container_is_a_squashfs_file_keyed_by_its_digest() {
    let (slurm, project) = (
        Slurm::start(),
        Project::new("[stages.s]\nrun = 'echo in > x'\ncontainer = { image = 'image.sqsh', mounts = ['/data'] }"),
    );
    let run = |content: &str| {
        project.write("image.sqsh", content);
        let srun = "echo \"$@\" > $SCRATCH/srun; while [[ $1 == -* ]]; do shift; done; exec \"$@\"";
        Background::start(project.with_tool(slurm.command(&project, ["run", "p.toml"], &["--json"]), "srun", srun))
            .wait()
            .ok()
    };
    assert_eq!(run("one").output("s", "x"), "in\n");
    let argv = &project.lines("srun")[0];
    assert!(
        argv.contains(&format!("--container-image={}/image.sqsh ", project.dir)) && argv.contains(",/data:/data "),
        "{argv}"
    );
    assert!(run("one").ran().is_empty());
    assert!(run("two").stage("s")["reason"].as_str().unwrap().starts_with("image: blake3:"));
}

#[test]
#[ignore = "needs Slurm and root"]
fn the_main_job_runs_through_slurm() {
    let (slurm, project) = (Slurm::start(), Project::with_lasting_cache());
    let fresh = crate::support::serving::fresh(&project);
    let run = || {
        let mut command =
            slurm.command(&project, ["run", "builtin:agentx"], &["--json", "--set", "duration=6", "--set", &fresh]);
        Ended::from(command.output().unwrap()).ok()
    };
    assert_eq!(run().stage("rollup")["data"]["verdict"], "valid");
    assert!(run().ran().is_empty());
    assert_eq!(slurm.jobs(), ["COMPLETED"]);
}

#[test]
#[ignore = "needs Slurm and root"]
fn a_variable_that_only_the_node_has_is_not_passed() {
    let slurm = Slurm::start();
    let project = Project::new(
        "[stages.measure]\nkind = 'measure'\npass_env = ['SLURM_JOB_ID', 'NCCL_*']\nrun = 'echo ${SLURM_JOB_ID:-none} $NCCL_A > x'",
    );
    let mut command = slurm.command(&project, ["run", "p.toml"], &["--json"]);
    assert_eq!(Ended::from(command.env("NCCL_A", "1").output().unwrap()).ok().output("measure", "x"), "none 1\n");
}
