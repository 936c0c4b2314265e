//! A deployment that someone else started: where it is, and waiting until it is idle.

pub mod drain;
mod flush;
mod gauges;

use std::io::Write;
use std::process::ExitCode;

use anyhow::{Context, ensure};
use serde::Serialize;

#[derive(clap::Args)]
#[group(id = "deployment")]
pub struct Args {
    /// The server [default: $AIPERF_SERVER_URL, or srt-slurm's $SRT_FRONTEND_HOST and $SRT_FRONTEND_PORT]
    url: Option<String>,
    /// Each worker's Prometheus page [default: srt-slurm's workers if it also gave the URL, or else URL/metrics]
    #[arg(long, value_name = "URL", num_args = 0..)]
    metrics: Vec<String>,
}

#[derive(Debug, PartialEq, Serialize)]
struct Deployment {
    format: u32,
    url: String,
    metrics_urls: Vec<String>,
}

impl Deployment {
    fn own_metrics_url(&self) -> String {
        format!("{}/metrics", self.url)
    }
}

/// `pipe locate`: prints the deployment as JSON.
pub fn locate(args: Args) -> anyhow::Result<ExitCode> {
    writeln!(std::io::stdout(), "{}", serde_json::to_string_pretty(&args.find()?)?)?;
    Ok(ExitCode::SUCCESS)
}

impl Args {
    fn find(&self) -> anyhow::Result<Deployment> {
        self.find_in(&|name| std::env::var(name).ok().filter(|value| !value.is_empty()))
    }

    fn find_in(&self, env: &dyn Fn(&str) -> Option<String>) -> anyhow::Result<Deployment> {
        let given = self.url.clone().filter(|url| !url.is_empty());
        let mut metrics_urls = self.metrics.clone();
        // The variables describe one deployment, so they add no workers to a URL that came from elsewhere.
        if given.is_none() && metrics_urls.is_empty() {
            metrics_urls = srt_workers(env);
        }
        let url = given
            .or_else(|| env("AIPERF_SERVER_URL"))
            .or_else(|| Some(format!("http://{}:{}", env("SRT_FRONTEND_HOST")?, env("SRT_FRONTEND_PORT")?)))
            .context("no server to attach to: give its url, or run under srt-slurm, which sets SRT_FRONTEND_HOST")?;
        for url in metrics_urls.iter().chain([&url]) {
            let uri: ureq::http::Uri = url.parse().with_context(|| format!("{url:?} is not a URL"))?;
            ensure!(
                matches!(uri.scheme_str(), Some("http" | "https")),
                "{url:?} should start with http:// or https://"
            );
        }
        // OpenAI clients are given the base with /v1, and the replay adds its own.
        let url = url.trim_end_matches('/').trim_end_matches("/v1").to_owned();
        let mut deployment = Deployment { format: 1, url, metrics_urls };
        if deployment.metrics_urls.is_empty() {
            deployment.metrics_urls.push(deployment.own_metrics_url());
        }
        Ok(deployment)
    }
}

fn srt_workers(env: &dyn Fn(&str) -> Option<String>) -> Vec<String> {
    let list = |name: &str| -> Vec<String> {
        let items = env(name).unwrap_or_default();
        items.split(',').filter(|item| !item.is_empty()).map(str::to_owned).collect()
    };
    let urls = list("AIPERF_SERVER_METRICS_URLS");
    if !urls.is_empty() {
        return urls;
    }
    let endpoints = ["SRT_AGG_ENDPOINTS", "SRT_PREFILL_ENDPOINTS", "SRT_DECODE_ENDPOINTS"].into_iter().flat_map(list);
    endpoints.map(|endpoint| format!("http://{endpoint}/metrics")).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    const SRT: [(&str, &str); 4] = [
        ("SRT_FRONTEND_HOST", "head"),
        ("SRT_FRONTEND_PORT", "8000"),
        ("SRT_PREFILL_ENDPOINTS", "a:1,b:2,"),
        ("SRT_DECODE_ENDPOINTS", "c:3"),
    ];

    fn find(url: Option<&str>, env: &[(&str, &str)]) -> anyhow::Result<Deployment> {
        let args = Args { url: url.map(str::to_owned), metrics: Vec::new() };
        args.find_in(&|name| env.iter().find(|(known, _)| *known == name).map(|(_, value)| value.to_string()))
    }

    #[test]
    fn srt_slurm_names_the_frontend_and_the_workers() {
        let found = find(None, &SRT).unwrap();
        assert_eq!(found.url, "http://head:8000");
        assert_eq!(found.metrics_urls, ["http://a:1/metrics", "http://b:2/metrics", "http://c:3/metrics"]);
    }

    #[test]
    fn a_given_url_ignores_srt_slurm_s_workers() {
        let found = find(Some("http://mine:9/v1/"), &SRT).unwrap();
        assert_eq!((&*found.url, &*found.metrics_urls), ("http://mine:9", &["http://mine:9/metrics".to_owned()][..]));
    }

    #[test]
    fn there_is_no_default_server() {
        assert!(find(None, &[]).unwrap_err().to_string().contains("no server to attach to"));
        assert!(find(Some("mine:9"), &[]).unwrap_err().to_string().contains("http://"));
    }
}
