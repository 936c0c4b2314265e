//! Each engine's metrics, read as InferenceX reads them. llama.cpp, which it does not know, is added.

mod readings;
mod vllm;

use self::readings::{average, fraction, peak, rate, sum, total, totals_by, whole};
use self::vllm::{dynamo, vllm};
use super::server::{Cache, KvCache, PromptBySource, ServerMetrics};
use super::server_log::ServerLog;
use crate::aiperf_export::records::Records;
use crate::aiperf_export::server_metrics::{Scraped, Series};

#[derive(Clone, Copy, PartialEq)]
pub enum Engine {
    Dynamo,
    Atom,
    Sglang,
    Vllm,
    LlamaCpp,
}

impl Engine {
    /// The first that matches. Without any metrics, the `FRAMEWORK` label decides.
    pub fn detect(scraped: &Scraped, framework: &str) -> Option<Self> {
        let framework = framework.to_lowercase();
        let is = |prefix: &str| match scraped.metrics.is_empty() {
            true => framework == prefix.trim_end_matches([':', '_']),
            false => scraped.has_prefix(prefix),
        };
        [
            (Self::Dynamo, framework.starts_with("dynamo") || is("dynamo_")),
            (Self::Atom, is("atom:") || is("atom_")),
            (Self::Sglang, is("sglang:")),
            (Self::Vllm, is("vllm:")),
            (Self::LlamaCpp, is("llamacpp:")),
        ]
        .into_iter()
        .find_map(|(engine, matches)| matches.then_some(engine))
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Dynamo => "dynamo-vllm",
            Self::Atom => "atom",
            Self::Sglang => "sglang",
            Self::Vllm => "vllm",
            Self::LlamaCpp => "llamacpp",
        }
    }
}

pub fn server_metrics(
    engine: Option<Engine>,
    scraped: &Scraped,
    records: &Records,
    logs: &[ServerLog],
) -> ServerMetrics {
    let present = !scraped.metrics.is_empty();
    let mut server =
        ServerMetrics { present, adapter: "none", metric_count: scraped.metrics.len(), ..ServerMetrics::default() };
    if let Some(engine) = engine.filter(|_| present) {
        server.adapter = engine.name();
        match engine {
            Engine::Dynamo => dynamo(scraped, &mut server),
            Engine::Atom => atom(scraped, &mut server),
            Engine::Sglang => sglang(scraped, &mut server),
            Engine::Vllm => vllm(scraped, &mut server),
            Engine::LlamaCpp => llama_cpp(scraped, records, &mut server),
        }
    }
    let logged_capacity = logs.iter().filter_map(|log| match engine? {
        Engine::Vllm | Engine::Dynamo => log.vllm_kv_tokens(),
        Engine::Sglang => log.sglang_kv_tokens(),
        Engine::Atom | Engine::LlamaCpp => None,
    });
    server.kv_cache.gpu_total_tokens = logged_capacity.reduce(u64::saturating_add).or(server.kv_cache.gpu_total_tokens);
    let tokens = &mut server.tokens;
    tokens.prompt_total = tokens.prompt_total.or_else(|| records.tokens(|request| request.input_tokens));
    tokens.generation_total = tokens.generation_total.or_else(|| records.tokens(|request| request.output_tokens));
    tokens.requests_completed = records.requests.len();
    server
}

fn sglang(scraped: &Scraped, server: &mut ServerMetrics) {
    let series = |name: &str| scraped.series(&format!("sglang:{name}"));
    let prompt = total(series("prompt_tokens"));
    server.tokens.prompt_total = whole(prompt);
    server.tokens.generation_total = whole(total(series("generation_tokens")));

    let raw = totals_by(series("cached_tokens"), |labels| &labels.cache_source);
    let (device, host) = (raw.get("device").copied(), raw.get("host").copied());
    server.cache = Cache {
        gpu_cache_hit_rate: rate(device, prompt),
        cpu_cache_hit_rate: rate(host, prompt),
        external_cache_hit_rate: rate(host, prompt),
        overall_cache_hit_rate: rate(sum(raw.values().copied()), prompt)
            .or(fraction(average(series("cache_hit_rate")))),
        cached_tokens_by_source: raw.clone(),
        ..Cache::default()
    };
    let computed = totals_by(series("realtime_tokens"), |labels| &labels.mode).remove("prefill_compute");
    server.tokens.prompt_by_source =
        PromptBySource { gpu_cache_hit: device, cpu_or_external_cache_hit: host, computed, raw };

    let (host_used, host_total) = (peak(series("hicache_host_used_tokens")), peak(series("hicache_host_total_tokens")));
    server.kv_cache = KvCache {
        gpu_usage_pct: fraction(peak(series("token_usage"))),
        gpu_total_tokens: whole(sum(series("max_total_num_tokens").iter().filter_map(Series::peak))),
        cpu_usage_pct: rate(host_used, host_total),
        cpu_used_tokens: host_used,
        cpu_total_tokens: host_total,
    };
}

fn atom(scraped: &Scraped, server: &mut ServerMetrics) {
    // ATOM's router respells `atom:` as `atom_`, and a counter may keep its `_total`.
    let series =
        |name: String| [':', '_'].into_iter().flat_map(move |mark| scraped.series(&format!("atom{mark}{name}")));
    let count = |name: &str| total(series(name.into()).chain(series(format!("{name}_total"))));
    server.tokens.prompt_total = whole(count("prompt_tokens"));
    server.tokens.generation_total = whole(count("generation_tokens"));
    let (cached, loaded) = (count("prefix_cache_cached_tokens"), count("lmcache_loaded_tokens"));
    let queried = count("prefix_cache_full_tokens");
    server.cache = Cache {
        gpu_cache_hit_rate: rate(cached, queried),
        cpu_cache_hit_rate: rate(loaded, queried),
        external_cache_hit_rate: rate(loaded, queried),
        // Loaded tokens may be among the cached ones already.
        overall_cache_hit_rate: rate(cached, queried),
        prefix_cache_hits: cached,
        prefix_cache_queries: queried,
        external_prefix_cache_hits: loaded,
        external_prefix_cache_queries: queried,
        ..Cache::default()
    };
    server.kv_cache.gpu_usage_pct = fraction(peak(series("kv_cache_usage_ratio".into())));
}

/// Its metrics have no cache hits, and its `prompt_tokens` counts only those computed. Each reply has both.
fn llama_cpp(scraped: &Scraped, records: &Records, server: &mut ServerMetrics) {
    let (cached, prompt) = cached_and_prompt_tokens(records);
    server.tokens.generation_total = whole(total(scraped.series("llamacpp:tokens_predicted")));
    server.tokens.prompt_by_source.gpu_cache_hit = cached;
    server.tokens.prompt_by_source.computed = total(scraped.series("llamacpp:prompt_tokens"));
    server.cache = Cache {
        gpu_cache_hit_rate: rate(cached, prompt),
        overall_cache_hit_rate: rate(cached, prompt),
        prefix_cache_hits: cached,
        prefix_cache_queries: cached.and(prompt),
        ..Cache::default()
    };
    server.kv_cache.gpu_usage_pct = fraction(peak(scraped.series("llamacpp:kv_cache_usage_ratio")));
}

fn cached_and_prompt_tokens(records: &Records) -> (Option<f64>, Option<f64>) {
    let cached = records.tokens(|request| request.cached_tokens);
    let prompt = records.tokens(|request| request.input_tokens);
    (cached.map(|tokens| tokens as f64), prompt.map(|tokens| tokens as f64))
}

/// The share of prompt tokens that came from any cache: by the server's counters, else by its replies.
pub fn cache_hit_rate(cache: &Cache, records: &Records) -> Option<f64> {
    let (cached, prompt) = cached_and_prompt_tokens(records);
    let counted = cache.overall_cache_hit_rate.or(cache.frontend_cache_hit_rate);
    counted.or(rate(cached, prompt)).or(cache.router_shared_cache_hit_rate)
}
