//! Helpers for the tests of servers and replays.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpListener;

use camino::Utf8PathBuf;
use serde_json::Value;

use super::{Ended, Project};

pub const SHA256_OF_ABC: &str = "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad";

/// The main job in smoke mode, on an engine that is installed for the CPU. `more` goes on from within `[params]`.
pub fn on_real_engine(engine: &str, more: &str) -> Project {
    let project = Project::with_lasting_cache();
    let extends = format!("extends = ['builtin:agentx', '$FIXTURES/{engine}-cpu/server.toml']");
    project.write("p.toml", &format!("{extends}\n[params]\nmode = 'smoke'\n{more}\n"));
    project
}

/// A `--set` that makes the trial new to a lasting cache, and leaves its set-up cached.
pub fn fresh(project: &Project) -> String {
    format!("server_env.TEST_RUN={}", project.scratch.file_name().unwrap())
}

fn record(run: &Ended) -> Utf8PathBuf {
    run.results().join(run.stage("measure")["record"].as_str().unwrap())
}

/// A receipt in the record of the run's measurement: its own (""), or such as that of "services/server".
pub fn receipt(run: &Ended, of: &str) -> Value {
    let path = record(run).join(of).join("receipt.json");
    serde_json::from_slice(&std::fs::read(&path).unwrap_or_else(|error| panic!("{path}: {error}"))).unwrap()
}

/// The log of the server that the run's measurement had.
pub fn server_log(run: &Ended) -> String {
    std::fs::read_to_string(record(run).join("services/server/log")).unwrap()
}

/// The server was released before the client's export, and ended in good order.
#[track_caller]
pub fn assert_stopped_well(run: &Ended) {
    assert!(run.stderr.contains("measure  finishing"), "the server was not released:\n{}", run.stderr);
    let client = run.output("measure", "aiperf_artifacts/logs/aiperf.log");
    let (_, after_release) = client.split_once("INFO - All results received, initiating shutdown\n").unwrap();
    assert!(after_release.contains("Exporting all records") && !client.contains("Failed to capture final"), "{client}");
    let log = server_log(run);
    let crash = ["Traceback", "crashed", "died unexpectedly", "SIGQUIT"].into_iter().find(|word| log.contains(word));
    assert_eq!((crash, &receipt(run, "services/server")["exit"]), (None, &0.into()), "{log}");
}

pub struct Request {
    pub method: String,
    pub path: String,
    /// Null unless it is JSON.
    pub body: Value,
}

/// The URL of a server that gives `answer`'s status and body, for the faults that a real one will not show on demand.
pub fn answering(mut answer: impl FnMut(Request) -> (u16, String) + Send + 'static) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    std::thread::spawn(move || {
        for stream in listener.incoming().flatten() {
            let mut reader = BufReader::new(&stream);
            let head: Vec<_> =
                (&mut reader).lines().map_while(Result::ok).take_while(|line| !line.is_empty()).collect();
            let mut words = head.iter().take(1).flat_map(|line| line.split(' ').map(str::to_owned));
            let (Some(method), Some(path)) = (words.next(), words.next()) else { continue };
            let length = head.iter().find_map(|line| line.strip_prefix("content-length: ")?.parse().ok());
            let body = serde_json::from_reader(reader.take(length.unwrap_or(0))).unwrap_or_default();
            let (status, body) = answer(Request { method, path, body });
            let length = body.len();
            _ = write!(&stream, "HTTP/1.1 {status} -\r\ncontent-length: {length}\r\nconnection: close\r\n\r\n{body}");
        }
    });
    url
}

/// Fixed replies by path.
pub fn canned(replies: &'static [(&str, u16, &str)]) -> String {
    answering(|request| {
        let (_, status, body) = replies.iter().find(|(path, ..)| *path == request.path).unwrap_or(&("", 404, ""));
        (*status, body.to_string())
    })
}

/// Writes `engines/`, with a module that is merely healthy in the place of each engine that needs a GPU, and `model/`.
pub fn stand_in_engines(project: &Project) {
    const HEALTHY: &str = r#"
import http.server, sys
class Healthy(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.end_headers()
port = next(sys.argv[i + 1] for i, word in enumerate(sys.argv) if word in ["--port", "--server-port"])
http.server.HTTPServer(("127.0.0.1", int(port)), Healthy).serve_forever()
"#;
    project.write("model/config.json", "{}");
    for module in ["vllm/entrypoints/cli/main", "sglang/launch_server", "atom/entrypoints/openai_server"] {
        project.write(&format!("engines/{module}.py"), HEALTHY);
        project.write(&format!("engines/{}/__init__.py", module.split('/').next().unwrap()), "");
    }
}
