//! `pipe hub-resolve`: the commit that a branch or tag of a Hugging Face repository names now.

use std::io::Write;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, bail};
use camino::Utf8PathBuf;
use serde_json::Value;

#[derive(clap::Args)]
pub struct Args {
    #[arg(value_parser = ["model", "dataset"])]
    kind: String,
    repo: String,
    revision: String,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let offline =
        variable("HF_HUB_OFFLINE").is_some_and(|value| ["1", "on", "yes", "true"].contains(&&*value.to_lowercase()));
    let commit = if offline { last_known(&args) } else { ask_hub(&args) };
    let commit = commit.with_context(|| format!("cannot resolve `{}` of {}", args.revision, args.repo))?;
    writeln!(std::io::stdout(), "{}", commit.trim())?;
    Ok(ExitCode::SUCCESS)
}

fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

fn home() -> Utf8PathBuf {
    let cache =
        variable("XDG_CACHE_HOME").unwrap_or_else(|| format!("{}/.cache", variable("HOME").unwrap_or_default()));
    variable("HF_HOME").unwrap_or_else(|| format!("{cache}/huggingface")).into()
}

fn last_known(Args { kind, repo, revision }: &Args) -> anyhow::Result<String> {
    let cache = variable("HF_HUB_CACHE").map_or_else(|| home().join("hub"), Into::into);
    crate::text::read(&cache.join(format!("{kind}s--{}/refs/{revision}", repo.replace('/', "--"))))
        .context("HF_HUB_OFFLINE is set and the cache does not know it; give the commit instead")
}

fn ask_hub(Args { kind, repo, revision }: &Args) -> anyhow::Result<String> {
    let endpoint = variable("HF_ENDPOINT").unwrap_or_else(|| "https://huggingface.co".into());
    let revision = revision.replace('/', "%2F");
    let url = format!("{}/api/{kind}s/{repo}/revision/{revision}", endpoint.trim_end_matches('/'));
    let mut request = crate::http::agent(Duration::from_secs(30)).get(&url);
    if let Some(token) = variable("HF_TOKEN").or_else(|| crate::text::read(&home().join("token")).ok()) {
        request = request.header("authorization", format!("Bearer {}", token.trim()));
    }
    let mut reply = request.call().context("the hub cannot be reached; a commit needs no network")?;
    match reply.status().as_u16() {
        200 => {}
        status @ (401 | 403 | 404) => bail!("the hub answered {status}: check the name, and HF_TOKEN if it is private"),
        status => bail!("the hub answered {status}"),
    }
    let info: Value = reply.body_mut().with_config().limit(256 << 20).read_json()?;
    Ok(info["sha"].as_str().context("the hub's reply has no commit")?.into())
}
