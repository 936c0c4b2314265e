//! `pipe drain` against scripted replies: faults, and engines that need a GPU. `attach.rs` drains real ones.

use std::sync::{Arc, Mutex};

use crate::support::serving::{Request, answering};
use crate::support::{Ended, Project, fixture};

const IDLE: &str = "sglang:num_running_reqs 0\nsglang:num_queue_reqs 0\n";
const BUSY: &str = "sglang:num_running_reqs 0\nsglang:num_queue_reqs 2\n";

type Script = Vec<(u16, &'static str)>;

struct Scripted {
    url: String,
    requests: Arc<Mutex<Vec<String>>>,
}

/// Answers GETs and POSTs from a script each, and repeats its last reply.
fn serve(gets: Script, posts: Script) -> Scripted {
    let requests = Arc::<Mutex<Vec<String>>>::default();
    let (seen, mut scripts) = (requests.clone(), [gets, posts]);
    let url = answering(move |Request { method, path, .. }| {
        let script = &mut scripts[usize::from(method == "POST")];
        let (status, body) = if script.len() > 1 { script.remove(0) } else { script[0] };
        seen.lock().unwrap().push(format!("{method} {path}"));
        (status, body.into())
    });
    Scripted { url, requests }
}

impl Scripted {
    fn drain(&self, more: &[&str]) -> Ended {
        Project::empty().pipe(&[&["drain", &self.url, "--interval", "1ms"], more].concat())
    }

    fn requests(&self) -> Vec<String> {
        self.requests.lock().unwrap().clone()
    }
}

fn page(engine: &str) -> &'static str {
    std::fs::read_to_string(fixture("metrics").join(engine)).unwrap().leak()
}

#[test]
fn idle_means_three_zero_readings_in_a_row() {
    let readings = vec![(200, IDLE), (200, IDLE), (200, BUSY), (200, IDLE), (200, IDLE), (500, IDLE), (200, IDLE)];
    let server = serve(readings, vec![]);
    server.drain(&[]).ok().says("2 in flight").says("answers 500").says("drained");
    assert_eq!(server.requests(), ["GET /metrics"; 9]);
}

#[test]
fn a_server_that_stays_busy_fails() {
    serve(vec![(200, BUSY)], vec![]).drain(&["--timeout", "50ms"]).exits(1).says("not drained after 50ms: 2 in flight");
}

#[test]
fn a_missing_gauge_is_never_idle() {
    for reply in [(200, "process_cpu_seconds_total 1\n"), (404, "")] {
        serve(vec![reply], vec![]).drain(&[]).exits(1).says("cannot tell whether the server is idle");
    }
}

#[test]
fn a_router_without_gauges_is_judged_by_every_worker() {
    let router = serve(vec![(404, "")], vec![]);
    let [idle, busy, silent] =
        [page("vllm.txt"), BUSY, ""].map(|page| serve(vec![(200, page)], vec![]).url + "/metrics");
    router.drain(&["--metrics", &idle]).ok();
    router.drain(&["--timeout", "50ms", "--metrics", &idle, &busy]).exits(1).says("2 in flight");
    router.drain(&["--metrics", &idle, &silent]).exits(1).says(&format!("{silent} shows no in-flight gauges"));
    let queueing = serve(vec![(200, "dynamo_frontend_active_requests 1\n")], vec![]);
    queueing.drain(&["--timeout", "50ms", "--metrics", &idle]).exits(1).says("1 in flight");
}

#[test]
fn a_declined_flush_is_tried_again() {
    let sglang = serve(vec![(200, IDLE)], vec![(400, "Cache flushed.\n"), (200, "Cache flushed.\n")]);
    sglang.drain(&["--flush"]).ok().says("flushed");
    assert_eq!(sglang.requests()[3..], ["POST /flush_cache"; 2]);
    let vllm = serve(vec![(200, page("vllm.txt"))], vec![(200, r#"{"success":false}"#), (200, r#"{"success":true}"#)]);
    vllm.drain(&["--flush", "--metrics", &format!("{}/metrics/", vllm.url)]).ok();
    assert_eq!(vllm.requests()[6..], ["POST /reset_prefix_cache?reset_external=true"; 2]);
}

#[test]
fn a_flush_is_believed_only_when_the_reply_says_so() {
    for (page, reply, reason) in [
        (page("vllm.txt"), (200, ""), "does not say that it worked"),
        (page("vllm.txt"), (200, r#"{"success":false}"#), "declined to flush"),
        (page("vllm.txt"), (404, ""), "VLLM_SERVER_DEV_MODE"),
        (IDLE, (200, "OK"), "does not say that it worked"),
        (page("llamacpp.txt"), (200, "{}"), "knows no flush of Llama"),
        ("dynamo_frontend_active_requests 0\n", (200, "{}"), "knows no flush of Dynamo"),
    ] {
        serve(vec![(200, page)], vec![reply]).drain(&["--flush"]).exits(1).says(reason);
    }
}
