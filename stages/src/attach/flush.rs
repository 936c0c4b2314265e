//! Emptying an engine's prefix cache. Only a reply that says so is believed.

use anyhow::bail;
use serde_json::Value;
use ureq::Agent;

use super::gauges::Engine;

/// `Ok(Some(reply))` when the engine declined, as it does while it still holds cache blocks.
pub fn attempt(http: &Agent, engine: Engine, base: &str) -> anyhow::Result<Option<String>> {
    let post = |path: &str| -> anyhow::Result<(u16, String)> {
        let mut reply = http.post(format!("{base}{path}")).send_empty()?;
        Ok((reply.status().as_u16(), reply.body_mut().read_to_string()?))
    };
    let success = |body: &str| serde_json::from_str::<Value>(body).unwrap_or_default()["success"].take();
    match engine {
        Engine::Vllm => match post("/reset_prefix_cache?reset_external=true")? {
            (404, _) => bail!("vLLM has /reset_prefix_cache only when started with VLLM_SERVER_DEV_MODE=1"),
            (200, body) if success(&body) == true => Ok(None),
            (200, body) if success(&body) == false => Ok(Some(body)),
            (status, body) => bail!("the reply does not say that it worked: {status} {body:.200}"),
        },
        Engine::Sglang => match post("/flush_cache")? {
            (200, body) if body.starts_with("Cache flushed") => Ok(None),
            // Some versions send the same text with this status.
            (400, body) => Ok(Some(body)),
            (status, body) => bail!("the reply does not say that it worked: {status} {body:.200}"),
        },
        // llama.cpp confirms that it erased a slot, and then restores the prompt from a cache in host memory.
        Engine::Llama | Engine::TensorRt | Engine::Atom | Engine::Dynamo => {
            bail!("pipe knows no flush of {engine:?} whose reply can be trusted; it flushes vLLM and SGLang")
        }
    }
}
