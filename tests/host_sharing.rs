//! GPU leases, quiet measurements, and several `pipe`s on one cache.

use crate::support::processes::Background;
use crate::support::{Ended, Project};

/// Each point waits until all have started, if `together` is set.
const POINTS: &str = r#"
[params]
n = 1
together = false
[sweep]
n = [1, 2]
[stages.measure]
kind = "measure"
gpus = 2
pass_env = ["CUDA_*", "PIPE_*"]
timeout = "60s"
run = """
echo start $CUDA_VISIBLE_DEVICES {{ gpus | join('+') }} >> $SCRATCH/order; : {{ params.n }}
{% if params.together %}until test $(grep -c start $SCRATCH/order) = 2; do sleep 0.01; done{% else %}sleep 0.2{% endif %}
echo end >> $SCRATCH/order
"""
"#;

#[test]
fn measurements_take_turns_unless_packed_on_different_gpus() {
    let project = Project::new(POINTS);
    project.run(&["--gpus", "4,5,6,7", "-j", "2"]).ok();
    assert_eq!(project.lines("order"), ["start 4,5 4+5", "end", "start 4,5 4+5", "end"]);
    assert_eq!(
        project.run(&["--gpus", "0,1,2", "-j", "2", "--pack"]).ok().stage("measure")["reason"],
        "--pack: false -> true"
    );
    assert_eq!(project.lines("order")[4..], ["start 0,1 0+1", "end", "start 0,1 0+1", "end"], "a lease is all or none");

    let project = Project::new(POINTS);
    project.run(&["--gpus", "4,5,6,7", "-j", "2", "--pack", "--set", "together=true"]).ok();
    let mut order = project.lines("order");
    order.sort();
    assert_eq!(order[2..], ["start 4,5 4+5", "start 6,7 6+7"]);
}

#[test]
fn a_point_that_can_never_fit_is_refused_at_the_start() {
    let project = Project::new(&format!("{POINTS}[stages.first]\nrun = 'touch $SCRATCH/ran'"));
    let run = Ended::from(project.command(&["run", "p.toml"]).env("CUDA_VISIBLE_DEVICES", "3").output().unwrap());
    run.exits(2).says("measure@n=1 needs 2 GPUs, and this run can use 1").says("p.toml:9");
    assert!(!project.scratch.join("ran").exists());
    project.pipe(&["check", "p.toml"]).ok();
}

#[test]
fn a_measurement_waits_for_running_work_and_later_work_waits_for_it() {
    let stage = |name: &str, kind: &str| {
        format!(
            "[stages.{name}]\nkind = '{kind}'\nrun = 'echo {name} >> $SCRATCH/order; touch $SCRATCH/{name}; until test -e $SCRATCH/go; do sleep 0.01; done; echo end >> $SCRATCH/order'"
        )
    };
    let project = Project::empty();
    let start = |name: &str, kind: &str| {
        project.write(&format!("{name}.toml"), &stage(name, kind));
        let mut command = project.command(&["run", &format!("{name}.toml")]);
        command.env("PIPE_CACHE_DIR", project.scratch.join(format!("cache-{name}")));
        Background::start(command)
    };
    let before = start("before", "task");
    project.until_exists("before");
    let measure = start("quiet", "measure");
    measure.until_it_says("waiting for running work to end");
    let after = start("after", "task");
    after.until_it_says(&format!("waiting for the measurement quiet of quiet (pid {})", measure.pid()));
    project.touch("go");
    [before, measure, after].into_iter().for_each(|run| drop(run.wait().ok()));
    assert_eq!(project.lines("order"), ["before", "end", "quiet", "end", "after", "end"]);
}

#[test]
fn a_pipe_started_by_a_measurement_inherits_its_hold() {
    let project = Project::new(
        "[stages.outer]\nkind = 'measure'\ngpus = 1\ntimeout = '60s'\nrun = \"{{ pipe }} run {{ file('inner.toml') }}\"",
    );
    project.write(
        "inner.toml",
        "[stages.inner]\nkind = 'measure'\ngpus = 1\nrun = 'echo $CUDA_VISIBLE_DEVICES > $SCRATCH/seen'",
    );
    project.run(&["--gpus", "5"]).ok();
    assert_eq!(project.lines("seen"), ["5"]);
}

#[test]
fn a_link_in_the_host_folder_is_not_followed() {
    let project = Project::new("[stages.s]\nkind = 'measure'\nrun = 'true'");
    project.write("precious", "mine");
    std::fs::create_dir(project.scratch.join("host")).unwrap();
    std::fs::hard_link(project.dir.join("precious"), project.scratch.join("host/gate")).unwrap();
    project.run(&[]).ok();
    std::fs::remove_file(project.scratch.join("host/gate")).unwrap();
    std::os::unix::fs::symlink(project.dir.join("precious"), project.scratch.join("host/gate")).unwrap();
    project.run(&["--remeasure"]).exits(1).says("cannot open the lock");
    assert_eq!(project.read("precious"), "mine");
}

#[test]
fn sixteen_processes_on_one_cache_build_each_key_once() {
    let stages = (0..8).map(|index| {
        let earlier = if index < 2 { String::new() } else { format!("cat {{{{ stages.s{}.out }}}}/x", index - 2) };
        format!("[stages.s{index}]\nrun = 'echo {index} | tee x >> $SCRATCH/built; sleep 0.05; {earlier}'\n")
    });
    let project = Project::new(&stages.collect::<String>());
    let all: Vec<_> = (0..16).map(|_| project.start(&[])).collect();
    assert_eq!(all.into_iter().map(|run| run.wait().ok().ran().len()).sum::<usize>(), 8);
    assert_eq!(project.lines("built").len(), 8);
}

/// Stands in for two GPUs. GPU 0 is in use for as long as `$SCRATCH/busy` exists.
const NVIDIA_SMI: &str = r#"
used=0; test -e $SCRATCH/busy && used=70000
case $1 in
--query-gpu=index,uuid,name,driver_version) for i in 0 1; do echo "$i, GPU-aaa$i, NVIDIA H100 80GB HBM3, $(cat $SCRATCH/work/driver)"; done;;
--query-gpu=index,uuid,memory.used,memory.total) echo "0, GPU-aaa0, $used, 81559"; echo "1, GPU-aaa1, 4, 81559";;
--query-compute-apps=*) test $used = 0 || echo "GPU-aaa0, 4242, VLLM::EngineCore, $used";;
*) exit 2;;
esac"#;

#[test]
fn occupied_gpus_are_avoided_then_waited_for_then_blamed() {
    let project = Project::new(
        "[params]\nn = 1\n[stages.s]\nkind = 'measure'\ngpus = '{{ params.n }}'\nrun = 'echo $CUDA_VISIBLE_DEVICES > x'",
    );
    project.write("driver", "580.1");
    project.touch("busy");
    let start = |args: &[&str], drain: &str| {
        let mut command = project.with_tool(
            project.command(&[&["run", "p.toml", "--json"], args].concat()),
            "nvidia-smi",
            NVIDIA_SMI,
        );
        command.env("PIPE_GPU_DRAIN", drain);
        Background::start(command)
    };
    assert_eq!(start(&[], "0s").wait().ok().output("s", "x"), "1\n");
    start(&["--set", "n=2"], "200ms").wait().exits(1).says("GPU 0 has 68.4 GiB in use by VLLM::EngineCore (pid 4242)");
    start(&["--gpus", "7"], "0s").wait().exits(2).says("there is no GPU 7");

    let waiting = start(&["--set", "n=2", "--gpus", "GPU-aaa1,0"], "1h");
    waiting.until_it_says("waiting for GPU memory to drain");
    std::fs::remove_file(project.scratch.join("busy")).unwrap();
    assert_eq!(waiting.wait().ok().output("s", "x"), "1,0\n");

    project.write("driver", "590.2");
    assert_eq!(start(&["--set", "n=2"], "0s").wait().ok().stage("s")["reason"], "host driver: 580.1 -> 590.2");
}

#[test]
fn amd_gpus_are_detected_and_leased() {
    let amd_smi = r#"
    case $1 in
    static) echo '{"gpu_data": [{"gpu": 0, "asic": {"market_name": "MI355X"}, "driver": {"version": "6.14"}}, {"gpu": 1, "asic": {"market_name": "MI355X"}}]}';;
    metric) echo '[{"gpu": 0, "mem_usage": {"used_vram": {"value": 200000, "unit": "MB"}, "total_vram": {"value": 294896, "unit": "MB"}}},
                   {"gpu": 1, "mem_usage": {"used_vram": {"value": 283, "unit": "MB"}, "total_vram": {"value": 294896, "unit": "MB"}}}]';;
    process) echo '[{"gpu": 0, "process_list": [{"process_info": {"name": "sglang", "pid": 77}}]}]';;
    esac"#;
    let project = Project::new(
        "[params]\nn = 1\n[stages.s]\nkind = 'measure'\ngpus = '{{ params.n }}'\nrun = 'echo $ROCR_VISIBLE_DEVICES $HIP_VISIBLE_DEVICES > x'",
    );
    let run = |count: &str| {
        let mut command =
            project.with_tool(project.command(&["run", "p.toml", "--json", "--set", count]), "amd-smi", amd_smi);
        Ended::from(command.env("PIPE_GPU_DRAIN", "0").output().unwrap())
    };
    let one = run("n=1").ok();
    assert_eq!(
        (one.output("s", "x").as_str(), &one.json()["host"]["gpus"]),
        ("1 0\n", &serde_json::json!(["MI355X", "MI355X"]))
    );
    run("n=2").exits(1).says("in use by sglang (pid 77)");
}

#[test]
fn the_callers_visible_devices_are_leased_from_and_never_passed_over_the_lease() {
    let project = Project::new(POINTS);
    Ended::from(project.command(&["run", "p.toml"]).env("CUDA_VISIBLE_DEVICES", "3,4,5").output().unwrap()).ok();
    assert_eq!(project.lines("order")[0], "start 3,4 3+4");
}
