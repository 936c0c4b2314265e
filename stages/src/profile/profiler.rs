//! The profiler routes of each engine.

use std::io::ErrorKind;
use std::net::TcpStream;
use std::time::Duration;

use anyhow::{Context, ensure};
use camino::Utf8PathBuf;
use serde_json::{Value, json};

#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum)]
pub enum Engine {
    /// Counts steps as told at launch, but refuses the next start until it is stopped.
    Vllm,
    /// Counts steps as told in each request, and answers a stop after that with an error.
    Sglang,
    /// Counts no steps, so it is stopped after a time.
    Atom,
}

#[derive(clap::Args)]
pub struct Profiler {
    #[arg(long)]
    pub engine: Engine,
    /// The server
    #[arg(long)]
    url: String,
    /// The folder that the server writes its traces into
    #[arg(long)]
    pub traces: Utf8PathBuf,
    #[arg(long, value_parser = clap::value_parser!(u32).range(1..))]
    pub num_steps: u32,
    #[arg(long)]
    detailed_annotations: bool,
}

impl Profiler {
    pub fn start(&self, capture: &str, timeout: Duration) -> anyhow::Result<()> {
        let mut body = json!({});
        if self.engine == Engine::Sglang {
            body = json!({
                "num_steps": self.num_steps,
                "output_dir": self.traces,
                "activities": ["CPU", "GPU"],
                "profile_prefix": capture,
                "record_shapes": true,
                "with_stack": self.detailed_annotations,
            });
            if self.detailed_annotations {
                body["detailed_annotations"] = true.into();
                body["shape_discovery"] = true.into();
            }
        }
        self.post("start_profile", &body, timeout)
    }

    /// The reply may wait for the traces to be written, but does not mean that they are.
    pub fn stop(&self, timeout: Duration) -> anyhow::Result<()> {
        self.post("stop_profile", &json!({}), timeout)
    }

    /// Asks the kernel, since a server that is writing traces may not answer for minutes.
    pub fn has_exited(&self) -> bool {
        let Ok(url) = self.url.parse::<ureq::http::Uri>() else { return false };
        let address = url.authority().map_or("", |authority| authority.as_str());
        TcpStream::connect(address).is_err_and(|error| error.kind() == ErrorKind::ConnectionRefused)
    }

    fn post(&self, route: &str, body: &Value, timeout: Duration) -> anyhow::Result<()> {
        let request = crate::http::agent(timeout).post(format!("{}/{route}", self.url.trim_end_matches('/')));
        let request = if self.engine == Engine::Sglang { crate::http::as_sglang_admin(request) } else { request };
        let mut reply = request.send_json(body).with_context(|| format!("/{route} got no answer"))?;
        let text: String = reply.body_mut().read_to_string().unwrap_or_default().chars().take(300).collect();
        ensure!(reply.status().is_success(), "/{route} answered {}: {}", reply.status(), text.trim());
        Ok(())
    }
}
