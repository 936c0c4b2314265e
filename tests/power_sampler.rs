//! `pipe power` samples only the GPUs that it is given, and succeeds whatever becomes of the vendor's tool.
//! Scripts stand in for the tools, which need GPUs.

use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};

use jiff::Timestamp;
use rustix::process::{Pid, Signal, kill_process_group};
use serde_json::{Value, json};

use crate::support::export::{Recorded, assert_close};
use crate::support::{Ended, Project, eventually};

const NVIDIA: &str = r#"echo 'timestamp, index, power.draw [W]'
while :; do echo '2027/01/02 23:00:00.000, 4, 412.34 W'; echo '2027/01/02 23:00:00.000, 5, [N/A]'; /bin/sleep 0.1; done"#;
const AMD: &str = r#"echo "'CTRL' + 'C' to stop watching output:"
while :; do printf 'timestamp,gpu,busy,socket_power\r\n1786553852,4,"[0, 0]",238\r\n1786553852,5,"[0, 0]",242\r\n\n'; /bin/sleep 0.1; done"#;
const NO_DRIVER: &str = "echo 'could not reach the driver' >&2; exit 9";

/// Written by a child, since a file that another thread's fork holds open for writing cannot be run.
fn install(project: &Project, name: &str, script: &str) {
    let text = format!("#!/bin/sh\necho $$ \"$*\" > {}/{name}.started\n{script}\n", project.dir);
    let install = r#"mkdir -p bin && printf %s "$1" > bin/$0 && chmod +x bin/$0"#;
    assert!(
        Command::new("sh").args(["-c", install, name, &text]).current_dir(&project.dir).status().unwrap().success()
    );
}

fn start(project: &Project, tools: &[(&str, &str)], gpus: &str) -> Child {
    tools.iter().for_each(|(name, script)| install(project, name, script));
    let mut command = project.command(&["power", gpus, "--out", "power"]);
    command
        .env("PATH", project.dir.join("bin"))
        .env("TZ", "JST-9")
        .process_group(0)
        .stderr(Stdio::piped())
        .spawn()
        .unwrap()
}

fn rows(project: &Project) -> Vec<(Timestamp, String)> {
    let text = std::fs::read_to_string(project.dir.join("power/gpu_metrics.csv")).unwrap_or_default();
    let rows = text.lines().skip(1).filter_map(|row| row.split_once(','));
    rows.map(|(time, reading)| (time.parse().unwrap(), reading.to_owned())).collect()
}

/// As the engine does: by a signal to the whole group.
fn stop(project: &Project, sampler: Child) -> Ended {
    eventually("two samples of each GPU", || rows(project).len() >= 4);
    kill_process_group(Pid::from_child(&sampler), Signal::TERM).unwrap();
    finished(sampler)
}

fn finished(sampler: Child) -> Ended {
    Ended::from(sampler.wait_with_output().unwrap()).ok()
}

fn fault(project: &Project) -> Value {
    serde_json::from_str::<Value>(&project.read("power/sampling.json")).unwrap()["fault"]["code"].take()
}

#[test]
fn it_stamps_readings_in_utc_and_takes_a_last_one_after_the_stop() {
    let (project, before) = (Project::empty(), Timestamp::now());
    let sampler = start(&project, &[("nvidia-smi", NVIDIA)], "4,5");
    eventually("two samples of each GPU", || rows(&project).len() >= 4);
    let stopped = Timestamp::now();
    stop(&project, sampler).says("power: sampling GPU 4, 5");
    let rows = rows(&project);
    assert_eq!([&rows[0].1, &rows[1].1], ["4,412.34", "5,N/A"]);
    let [before, first, stopped, last] =
        [before, rows[0].0, stopped, rows.last().unwrap().0].map(Timestamp::as_millisecond);
    assert!([before, first, stopped, last, Timestamp::now().as_millisecond()].is_sorted(), "{rows:?}");
    assert_eq!(fault(&project), Value::Null);

    let started = project.read("nvidia-smi.started");
    assert!(started.ends_with(" --id=4,5\n"), "{started}");
    let command_line = format!("/proc/{}/cmdline", started.split(' ').next().unwrap());
    eventually("the tool's end", || std::fs::read(&command_line).unwrap_or_default().is_empty());
}

#[test]
fn amd_smi_is_used_where_nvidia_smi_finds_no_driver() {
    let project = Project::empty();
    stop(&project, start(&project, &[("nvidia-smi", NO_DRIVER), ("amd-smi", AMD)], "4,5"));
    assert_eq!([&rows(&project)[0].1, &rows(&project)[1].1], ["4,238", "5,242"]);
    assert!(project.read("amd-smi.started").ends_with(" --gpu 4 5\n"));
    assert_eq!(fault(&project), Value::Null);
}

#[test]
fn a_tool_that_never_flushes_and_then_hangs_loses_no_reading_and_does_not_hold_up_the_stop() {
    let project = Project::empty();
    let hangs = format!("({}; /bin/sleep 600) | /bin/sed ''", NVIDIA.replace("while :;", "for _ in 1 2;"));
    stop(&project, start(&project, &[("nvidia-smi", &hangs)], "4,5")).says("stopped giving readings");
    assert_eq!(fault(&project), "sampler_failed");
}

#[test]
fn without_a_working_tool_it_succeeds_and_the_rollup_says_why() {
    for (tools, gpus, code, message) in [
        (&[][..], "0", "sampler_missing", "neither nvidia-smi nor amd-smi"),
        (&[("nvidia-smi", NO_DRIVER)], "0", "sampler_failed", "nvidia-smi ended: could not reach the driver"),
        (&[("nvidia-smi", NVIDIA)], "", "no_gpus_leased", "the server was given no GPU"),
    ] {
        let run = Recorded::copy("agentx-clean");
        finished(start(&run.0, tools, gpus)).says("power: not sampling").says(message);
        assert_eq!(run.rollup(&["--power", "power"]).ok().json()["power_invalid_reasons"], json!([code]));
        run.rollup(&["--power", "power", "--require-power"]).exits(1).says(message);
    }
}

#[test]
fn earlier_samples_are_not_overwritten() {
    let project = Project::empty();
    project.write("gpu_metrics.csv", "an hour of samples");
    project.pipe(&["power", "0"]).exits(2).says("gpu_metrics.csv");
    assert_eq!(project.read("gpu_metrics.csv"), "an hour of samples");
}

/// A client that makes one request of 900 + 100 tokens in a second, and exports it as AIPerf would.
const PIPELINE: &str = r#"
[params]
gpus = 2
require_power = false

[stages.server]
kind = "service"
run = "echo up; exec sleep 600"
ready = { log = "up" }
env = { OMP_NUM_THREADS = "1" }
gpus = "{{ params.gpus }}"

[stages.measure]
kind = "measure"
needs = ["server"]
run = '''
start=$(date +%s%N) start_time=$(date +%FT%T.%6N)
sleep 1
printf '{"metadata": {"request_start_ns": %s, "request_end_ns": %s}, ' $start $(date +%s%N) > profile_export.jsonl
echo '"metrics": {"input_sequence_length": {"value": 900}, "output_sequence_length": {"value": 100} } }' >> profile_export.jsonl
printf '{"start_time": "%s", "end_time": "%s"}' $start_time $(date +%FT%T.%6N) > profile_export_aiperf.json
'''

[stages.power]
uses = "power"
during = "measure"
with = { gpus = "{{ stages.server.gpus }}" }

[stages.rollup]
uses = "rollup"

[stages.rollup.with]
measurement = "{{ stages.measure.out }}"
record = "{{ stages.measure.record }}"
power = "{{ stages.power.out }}"
require_power = "{{ params.require_power }}"
"#;

#[test]
fn a_server_on_part_of_a_host_gets_the_power_of_that_part() {
    let project = Project::new(PIPELINE);
    let sampled = r#"case $* in *--id=4,5) ;; *) exit 1 ;; esac"#;
    install(&project, "nvidia-smi", &format!("{sampled}\n{}", NVIDIA.replace("[N/A]", "87.66 W")));
    let mut command = project.command(&["run", "p.toml", "--json", "--gpus", "4,5,6,7", "--set", "require_power=true"]);
    command.env("PATH", format!("{}/bin:{}", project.dir, std::env::var("PATH").unwrap())).env("TZ", "JST-9");
    let figures = &Ended::from(command.output().unwrap()).ok().stage("rollup")["data"]["figures"];
    assert_eq!(figures["gpus"], 2);
    assert_close(&figures["power_w"], 500.0);
}

#[test]
fn without_gpus_the_measurement_succeeds_unless_power_is_required() {
    let project = Project::new(PIPELINE);
    let run = project.run(&["--set", "gpus=0"]).ok();
    assert!(run.output("rollup", "aggregate.json").contains("no_gpus_leased"));
    assert_eq!(run.stage("rollup")["data"]["settings"], json!({ "OMP_NUM_THREADS": "1" }));
    let strict = project.run(&["--set", "gpus=0", "--set", "require_power=true"]).exits(1).says("no_gpus_leased");
    assert_eq!(strict.stage("measure")["status"], "cached");
}
