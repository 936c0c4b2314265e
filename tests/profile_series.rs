//! The capture companion, against AIPerf's recorded replies and stand-ins for engines that need a GPU or misbehave.

use std::process::{Child, Stdio};
use std::sync::{Arc, Mutex};
use std::thread::{sleep, spawn};
use std::time::Duration;

use camino::{Utf8Path, Utf8PathBuf};
use serde_json::{Value, json};

use crate::support::serving::{Request, answering};
use crate::support::torch::{gpu_events, recorded, save, zipped};
use crate::support::{Ended, Project, eventually, fixture};

/// Timelines are replayed this much faster than they were recorded.
const SPEED: f64 = 5.0;
/// The clean AgentX run without its end, so that a busy machine fails no test that is about something else.
const ENDLESS: &str = "endless";

fn now_ns() -> u64 {
    jiff::Timestamp::now().as_nanosecond() as u64
}

/// Replays a timeline from the first request on, with its measured phase moved to the present.
fn aiperf(timeline: &str) -> String {
    let (timeline, is_endless) = if timeline == ENDLESS { ("agentx-clean", true) } else { (timeline, false) };
    let file = std::fs::File::open(fixture(&format!("progress/timeline-{timeline}.jsonl.gz"))).unwrap();
    let changes = serde_json::Deserializer::from_reader(flate2::read::GzDecoder::new(file)).into_iter();
    let mut changes: Vec<Value> = changes.map(Result::unwrap).collect();
    changes.retain(|change| !is_endless || change["body"]["phases"]["profiling"]["sent_end_ns"].is_null());
    let time = |change: &Value| change["t"].as_f64().unwrap() / SPEED;
    let measured = changes.iter().find(|change| change["body"]["phases"]["profiling"].is_object()).map(time);
    let mut launched = None;
    answering(move |_| {
        let launched_ns = *launched.get_or_insert_with(now_ns);
        let elapsed = (now_ns() - launched_ns) as f64 / 1e9;
        let Some(change) = changes.iter().rfind(|change| time(change) <= elapsed) else { return (503, String::new()) };
        let mut body = change["body"].clone();
        if let Some(phase) = body["phases"].get_mut("profiling") {
            phase["start_ns"] = json!(launched_ns + (measured.unwrap() * 1e9) as u64);
            let seconds = phase["expected_duration_sec"].as_f64().filter(|_| !is_endless);
            phase["expected_duration_sec"] = json!(seconds.map(|seconds| seconds / SPEED));
        }
        (200, body.to_string())
    })
}

struct Series {
    project: Project,
    child: Child,
    /// Each request to the engine.
    requests: Arc<Mutex<Vec<(String, Value)>>>,
}

/// `engine` gets the route, the number of the capture and the folder for traces, and returns the status.
fn start(
    timeline: &str,
    options: &str,
    mut engine: impl FnMut(&str, usize, &Utf8Path) -> u16 + Send + 'static,
) -> Series {
    let project = Project::empty();
    let (requests, traces) = (Arc::<Mutex<Vec<(String, Value)>>>::default(), project.dir.join("traces"));
    let (seen, folder) = (requests.clone(), traces.clone());
    let server = answering(move |Request { path, body, .. }| {
        let route = path.as_str();
        let mut seen = seen.lock().unwrap();
        seen.push((route.into(), body));
        let number = seen.iter().filter(|(route, _)| route == "/start_profile").count();
        (engine(route, number, &folder), String::new())
    });
    let client = aiperf(timeline);
    let mut args = vec!["profile", "capture", "--out", "out", "--url", &server, "--client-url", &client];
    args.extend(["--traces", traces.as_str()].into_iter().chain(options.split(' ')));
    let defaults = "--engine=vllm --device=gpu --ranks=1 --num-steps=3 --num-profiles=1 --start-seconds=0 \
        --interval-seconds=1 --capture-seconds=60 --flush-seconds=60";
    args.extend(defaults.split(' ').filter(|default| !options.contains(default.split('=').next().unwrap())));
    let child = project.command(&args).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    Series { project, child, requests }
}

struct Done {
    project: Project,
    data: Value,
    requests: Vec<(String, Value)>,
}

impl Series {
    #[track_caller]
    fn exits(self, code: i32) -> Done {
        Ended::from(self.child.wait_with_output().unwrap()).exits(code);
        let data = serde_json::from_str(&self.project.read("out/data.json")).unwrap();
        Done { project: self.project, data, requests: self.requests.lock().unwrap().clone() }
    }
}

impl Done {
    fn routes(&self) -> String {
        self.requests.iter().map(|(route, _)| route.trim_end_matches("_profile")).collect()
    }

    fn manifest(&self, number: usize) -> Value {
        serde_json::from_str(&self.project.read(format!("out/profile_00{number}/capture.json"))).unwrap()
    }

    fn ns(&self, number: usize, name: &str) -> u64 {
        self.manifest(number)[name].as_u64().unwrap()
    }

    #[track_caller]
    fn fails_because(&self, reason: &str) {
        assert!(
            self.data["verdict"] == "invalid" && self.data["reasons"].to_string().contains(reason),
            "{}",
            self.data
        );
    }
}

fn good() -> Vec<u8> {
    zipped(&gpu_events(200))
}

fn rank_file(folder: &Utf8Path, rank: usize, number: usize) -> Utf8PathBuf {
    folder.join(format!("rank{rank}.{number}.pt.trace.json.gz"))
}

/// Writes one trace at each start, and like vLLM refuses a start that follows no stop.
fn vllm(trace: Vec<u8>) -> impl FnMut(&str, usize, &Utf8Path) -> u16 {
    let mut is_active = false;
    move |route, number, folder| {
        let was_active = std::mem::replace(&mut is_active, route == "/start_profile");
        if is_active && !was_active {
            save(rank_file(folder, 0, number), &trace);
        }
        if is_active && was_active { 409 } else { 200 }
    }
}

#[test]
fn captures_count_from_the_measured_phase_and_from_each_flush() {
    let options = "--device=cpu --num-profiles=2 --start-seconds=0.5 --interval-seconds=0.7";
    let done = start(ENDLESS, options, vllm(recorded("three-steps"))).exits(0);
    assert_eq!(done.routes(), "/start/stop/start/stop");
    assert_eq!(done.ns(1, "due_ns"), done.ns(1, "phase_start_ns") + 500_000_000);
    assert_eq!(done.ns(2, "due_ns"), done.ns(1, "flushed_ns") + 700_000_000);
    for number in [1, 2] {
        assert!(done.ns(number, "started_ns") >= done.ns(number, "due_ns"));
        assert_eq!(done.manifest(number)["trace_files"], json!([format!("rank0.{number}.pt.trace.json.gz")]));
    }
    assert_eq!((&done.data["verdict"], &done.data["stop_reason"]), (&json!("diagnostic"), &json!("completed")));
}

#[test]
fn the_series_ends_with_the_measurement_and_says_why() {
    // The measured phases last 6 s, 4 s before a long grace period, and until a number of requests.
    let series = [
        ("agentx-clean", "--num-profiles=5 --interval-seconds=6", 1, "duration_cap"),
        ("agentx-overflow", "--num-profiles=5 --interval-seconds=3.99", 2, "insufficient_measurement_time"),
        ("mooncake-clean", "--num-profiles=5 --interval-seconds=60", 5, "replay_finished"),
    ];
    let series = series.map(|(timeline, options, planned, why)| (start(timeline, options, vllm(good())), planned, why));
    for (series, planned, why) in series {
        let data = series.exits(0).data;
        assert_eq!((&data["planned"], &data["stop_reason"]), (&json!(planned), &json!(why)));
        assert_eq!(data["warnings"], json!(["the measurement had room for 1 of 5 captures"]));
    }
}

#[test]
fn nothing_is_captured_without_a_measurement() {
    let failed_warmup = start("agentx-warmup-failed", "--start-seconds=0", vllm(good()));
    let too_late = start("mooncake-clean", "--start-seconds=600", vllm(good()));
    for (series, reason) in [(failed_warmup, "ended before its measured phase"), (too_late, "before the first capture")]
    {
        let done = series.exits(1);
        done.fails_because(reason);
        assert_eq!(done.routes(), "");
    }
}

#[test]
fn sglang_gets_its_bound_in_each_request_and_stops_itself() {
    let options = "--engine=sglang --ranks=2 --num-profiles=2 --interval-seconds=0 --detailed-annotations";
    let done = start(ENDLESS, options, |_, number, folder| {
        (0..2).for_each(|rank| save(folder.join(format!("p-{number}.5-TP-{rank}.trace.json.gz")), &good()));
        200
    })
    .exits(0);
    assert_eq!(done.routes(), "/start/start");
    let expected = json!({
        "num_steps": 3, "output_dir": done.project.dir.join("traces"), "activities": ["CPU", "GPU"],
        "profile_prefix": "profile_002", "record_shapes": true, "with_stack": true,
        "detailed_annotations": true, "shape_discovery": true,
    });
    assert_eq!(done.requests[1].1, expected);
}

#[test]
fn atom_is_stopped_after_a_time_and_keeps_its_rank_folders() {
    let options = "--engine=atom --ranks=2 --num-profiles=2 --interval-seconds=0 --capture-seconds=0.2";
    let done = start(ENDLESS, options, |route, number, folder| {
        for folder in ["rank_0", "rank_1"].map(|name| folder.join(name)) {
            if route == "/stop_profile" {
                std::fs::write(folder.join(format!("model_ts_{number}.pt.trace.json.gz")), good()).unwrap();
            } else if number == 1 {
                std::fs::create_dir_all(folder).unwrap();
            }
        }
        200
    })
    .exits(0);
    assert_eq!(done.routes(), "/start/stop/start/stop");
    assert_eq!(done.manifest(2)["ranks"][1]["file"], "rank_1/model_ts_2.pt.trace.json.gz");
}

#[test]
fn a_slow_flush_is_awaited() {
    let finished = Arc::new(Mutex::new(u64::MAX));
    let finishing = finished.clone();
    let done = start(ENDLESS, "--ranks=2 --capture-seconds=0.1", move |route, number, folder| {
        let ([first, second], finishing) = ([0, 1].map(|rank| rank_file(folder, rank, number)), finishing.clone());
        if route == "/stop_profile" {
            spawn(move || {
                save(first, &good());
                sleep(Duration::from_millis(500));
                save(&second, &good()[..100]);
                sleep(Duration::from_millis(500));
                *finishing.lock().unwrap() = now_ns();
                save(second, &good());
            });
        }
        200
    })
    .exits(0);
    assert!(done.ns(1, "flushed_ns") > *finished.lock().unwrap());
    assert_eq!(done.manifest(1)["ranks"].as_array().unwrap().len(), 2);
}

#[test]
fn a_failed_capture_stops_the_profiler_and_keeps_its_files_and_reason() {
    let series = [
        ("--ranks=2", good(), "rank 1 has no whole trace"),
        ("--ranks=2 --engine=sglang", good(), "rank 1 has no whole trace"),
        ("--ranks=1", good()[..100].to_vec(), "it is cut short"),
        ("--device=cpu", recorded("idle"), "rank 0 has an idle trace"),
    ];
    let options = |more| format!("{more} --num-profiles=2 --capture-seconds=0.3 --flush-seconds=1");
    for (series, reason) in series.map(|(more, trace, why)| (start(ENDLESS, &options(more), vllm(trace)), why)) {
        let done = series.exits(1);
        done.fails_because(reason);
        assert_eq!((done.routes(), &done.data["stop_reason"]), ("/start/stop".into(), &json!("capture_failed")));
        assert!(rank_file(&done.project.dir.join("out/profile_001"), 0, 1).exists());
    }
    let done = start(ENDLESS, "--ranks=1", |_, _, _| 404).exits(1);
    done.fails_because("/start_profile answered 404");
    assert_eq!(done.routes(), "/start/stop");
}

#[test]
fn a_signal_stops_the_profiler_and_saves_what_it_has() {
    let series = start(ENDLESS, "--num-steps=50 --num-profiles=2", |route, number, folder| {
        if route == "/stop_profile" {
            save(rank_file(folder, 0, number), &good());
        }
        200
    });
    eventually("the capture starts", || !series.requests.lock().unwrap().is_empty());
    rustix::process::kill_process(rustix::process::Pid::from_child(&series.child), rustix::process::Signal::TERM)
        .unwrap();
    let done = series.exits(0);
    assert_eq!(done.routes(), "/start/stop");
    assert_eq!(done.manifest(1)["warnings"], json!(["it holds 3 of the 50 steps asked for"]));
}

#[test]
fn tracelens_gets_the_first_rank_and_a_pattern_for_all() {
    let done = start(ENDLESS, "--ranks=2", |_, number, folder| {
        (0..2).for_each(|rank| save(rank_file(folder, rank, number), &good()));
        200
    })
    .exits(0);
    // TraceLens is not on PyPI, so this stands in for its Python. It lists the files that it is given.
    done.project.write("python", "#!/bin/sh\necho \"$3\" $(basename -a $(realpath -e $5)) \"$7\"\n");
    std::fs::set_permissions(done.project.dir.join("python"), std::os::unix::fs::PermissionsExt::from_mode(0o755))
        .unwrap();
    let tracelens = |python| done.project.pipe(&["profile", "tracelens", "out", "--python", python, "--out", "csv"]);
    assert_eq!(
        tracelens("./python").ok().stdout,
        "TraceLens.Reporting.generate_perf_report_pytorch rank0.1.pt.trace.json.gz csv/profile_001/rank0\n\
         TraceLens.Reporting.generate_multi_rank_collective_report_pytorch rank0.1.pt.trace.json.gz rank1.1.pt.trace.json.gz 2\n"
    );
    tracelens("false").exits(1).says("profile_001: TraceLens.Reporting.generate_perf_report_pytorch failed");
}
