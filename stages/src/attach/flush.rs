//! Emptying an engine's prefix cache. Only a reply that says so is believed.

use std::time::Duration;

use anyhow::{Context, bail};
use serde_json::Value;
use ureq::Agent;

use super::gauges::Engine;

const ATTEMPTS: u32 = 120;

enum Reply {
    Flushed,
    /// As an engine does while it still holds cache blocks.
    Declined(String),
}

pub fn flush(http: &Agent, engine: Engine, metrics_url: &str, pause: Duration) -> anyhow::Result<()> {
    let base = metrics_url.trim_end_matches('/');
    let base = base.strip_suffix("/metrics").unwrap_or(base);
    let mut last_reply = String::new();
    for _ in 0..ATTEMPTS {
        match attempt(http, engine, base).with_context(|| format!("cannot flush {base}"))? {
            Reply::Declined(reply) => last_reply = reply,
            Reply::Flushed => {
                eprintln!("flushed {base}");
                return Ok(());
            }
        }
        std::thread::sleep(pause);
    }
    bail!("{base} declined to flush its cache {ATTEMPTS} times: {last_reply:.200}")
}

fn attempt(http: &Agent, engine: Engine, base: &str) -> anyhow::Result<Reply> {
    let post = |path: &str| -> anyhow::Result<(u16, String)> {
        let request = http.post(format!("{base}{path}"));
        let request = if engine == Engine::Sglang { crate::http::as_sglang_admin(request) } else { request };
        let mut reply = request.send_empty()?;
        Ok((reply.status().as_u16(), reply.body_mut().read_to_string()?))
    };
    let success = |body: &str| serde_json::from_str::<Value>(body).unwrap_or_default()["success"].take();
    match engine {
        Engine::Vllm => match post("/reset_prefix_cache?reset_external=true")? {
            (404, _) => bail!("vLLM has /reset_prefix_cache only when started with VLLM_SERVER_DEV_MODE=1"),
            (200, body) if success(&body) == true => Ok(Reply::Flushed),
            (200, body) if success(&body) == false => Ok(Reply::Declined(body)),
            (status, body) => bail!("the reply does not say that it worked: {status} {body:.200}"),
        },
        Engine::Sglang => match post("/flush_cache")? {
            (200, body) if body.starts_with("Cache flushed") => Ok(Reply::Flushed),
            (401 | 403, _) => bail!("SGLang wants its admin key: set SGLANG_ADMIN_API_KEY"),
            // Some versions send the same text with this status.
            (400, body) => Ok(Reply::Declined(body)),
            (status, body) => bail!("the reply does not say that it worked: {status} {body:.200}"),
        },
        // llama.cpp confirms that it erased a slot, and then restores the prompt from a cache in host memory.
        Engine::Llama | Engine::TensorRt | Engine::Atom | Engine::Dynamo => {
            bail!("pipe knows no flush of {engine:?} whose reply can be trusted; it flushes vLLM and SGLang")
        }
    }
}
