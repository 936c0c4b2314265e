//! Each engine's metrics, read as InferenceX reads them. llama.cpp, which it does not know, is added.

use std::collections::BTreeMap;

use super::server::{Cache, KvCache, KvOffload, PromptBySource, ServerMetrics, Source};
use super::server_log::ServerLog;
use crate::aiperf_export::records::Records;
use crate::aiperf_export::server_metrics::{Labels, Scraped, Series};
use crate::stats::mean;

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

fn vllm(scraped: &Scraped, server: &mut ServerMetrics) {
    let series = |name: &str| scraped.series(&format!("vllm:{name}"));
    let count = |name: &str| total(series(name));
    server.tokens.prompt_total = whole(count("prompt_tokens"));
    server.tokens.generation_total = whole(count("generation_tokens"));

    let (hits, queries) = (count("prefix_cache_hits"), count("prefix_cache_queries"));
    let (external_hits, external_queries) =
        (count("external_prefix_cache_hits"), count("external_prefix_cache_queries"));
    let raw = totals_by(series("prompt_tokens_by_source"), |labels| &labels.source);
    let (local, external) = (raw.get("local_cache_hit").copied(), raw.get("external_kv_transfer").copied());
    let share = |tokens| rate(tokens, sum(raw.values().copied()));
    let external_rate = share(external).or(rate(external_hits, external_queries));
    server.cache = Cache {
        gpu_cache_hit_rate: share(local).or(rate(hits, queries)),
        cpu_cache_hit_rate: external_rate,
        external_cache_hit_rate: external_rate,
        overall_cache_hit_rate: match raw.is_empty() {
            true => rate(hits, queries),
            false => share(Some(local.unwrap_or(0.0) + external.unwrap_or(0.0))),
        },
        prefix_cache_hits: hits,
        prefix_cache_queries: queries,
        external_prefix_cache_hits: external_hits,
        external_prefix_cache_queries: external_queries,
        ..Cache::default()
    };
    let computed = raw.get("local_compute").copied();
    server.tokens.prompt_by_source =
        PromptBySource { gpu_cache_hit: local, cpu_or_external_cache_hit: external, computed, raw };

    server.kv_cache.gpu_usage_pct =
        fraction(peak(series("kv_cache_usage_perc").iter().chain(series("gpu_cache_usage_perc"))));
    server.kv_cache.cpu_usage_pct = fraction(peak(series("cpu_kv_cache_usage_perc")));
    let (bytes_out, time_out) = (count("kv_offload_bytes_gpu_to_cpu"), count("kv_offload_time_gpu_to_cpu"));
    let (bytes_in, time_in) = (count("kv_offload_bytes_cpu_to_gpu"), count("kv_offload_time_cpu_to_gpu"));
    server.kv_offload = KvOffload {
        bytes_gpu_to_cpu: bytes_out,
        bytes_cpu_to_gpu: bytes_in,
        time_gpu_to_cpu: time_out,
        time_cpu_to_gpu: time_in,
        bandwidth_gpu_to_cpu_bytes_per_second: rate(bytes_out, time_out),
        bandwidth_cpu_to_gpu_bytes_per_second: rate(bytes_in, time_in),
    };
    server.sources = vllm_workers(scraped);
}

fn vllm_workers(scraped: &Scraped) -> Vec<Source> {
    const NAMES: [&str; 6] = [
        "prompt_tokens",
        "generation_tokens",
        "prefix_cache_hits",
        "prefix_cache_queries",
        "kv_cache_usage_perc",
        "prompt_tokens_by_source",
    ];
    let mut workers: BTreeMap<_, Vec<(&str, &Series)>> = BTreeMap::new();
    for name in NAMES {
        for series in scraped.series(&format!("vllm:{name}")) {
            workers.entry(worker(series)).or_default().push((name, series));
        }
    }
    // The gauge's older name adds to a worker, but does not make one.
    for series in scraped.series("vllm:gpu_cache_usage_perc") {
        workers.entry(worker(series)).and_modify(|known| known.push(("kv_cache_usage_perc", series)));
    }
    let sources = workers.into_iter().map(|((id, role), all)| {
        let series = |wanted| all.iter().filter(move |(name, _)| *name == wanted).map(|(_, series)| *series);
        Source {
            id,
            role,
            prompt_tokens: total(series("prompt_tokens")),
            generation_tokens: total(series("generation_tokens")),
            prefix_cache_hit_rate: rate(total(series("prefix_cache_hits")), total(series("prefix_cache_queries"))),
            gpu_kv_cache_usage_pct: fraction(peak(series("kv_cache_usage_perc"))),
        }
    });
    sources.collect()
}

/// The id and the role of the worker that a series came from.
fn worker(series: &Series) -> (String, &'static str) {
    let component = series.label(|labels| &labels.dynamo_component).filter(|name| !name.is_empty());
    let role = match component.or(series.label(|labels| &labels.component)) {
        Some("prefill") => "prefill",
        Some("backend" | "decode") => "decode",
        Some("frontend" | "router") => "router",
        _ => "combined",
    };
    let parts = [
        ("", series.endpoint_url.as_deref().filter(|url| !url.is_empty())),
        ("worker_id=", series.label(|labels| &labels.worker_id)),
        ("dp_rank=", series.label(|labels| &labels.dp_rank)),
        ("engine=", series.label(|labels| &labels.engine)),
    ];
    let parts = parts.into_iter().filter_map(|(key, value)| Some(format!("|{key}{}", value?)));
    (role.to_owned() + &parts.collect::<String>(), role)
}

fn dynamo(scraped: &Scraped, server: &mut ServerMetrics) {
    vllm(scraped, server);
    let series = |name: &str| scraped.series(&format!("dynamo_{name}"));
    let (cached, input) = (total(series("frontend_cached_tokens")), total(series("frontend_input_sequence_tokens")));
    server.tokens.prompt_total = whole(input).or(server.tokens.prompt_total);
    server.tokens.generation_total = whole(total(series("frontend_output_tokens"))).or(server.tokens.generation_total);
    server.kv_cache.gpu_usage_pct =
        server.kv_cache.gpu_usage_pct.or(fraction(peak(series("component_gpu_cache_usage_percent"))));
    server.cache.frontend_cache_hit_rate = rate(cached, input);
    server.cache.router_kv_hit_rate = fraction(average(series("component_router_kv_hit_rate")));
    server.cache.router_shared_cache_hit_rate = fraction(average(series("component_router_shared_cache_hit_rate")));
    server.cache.frontend_cached_tokens = cached;
    server.cache.frontend_input_tokens = input;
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

fn sum(values: impl Iterator<Item = f64>) -> Option<f64> {
    values.reduce(|sum, value| sum + value)
}

fn total<'a>(series: impl IntoIterator<Item = &'a Series>) -> Option<f64> {
    sum(series.into_iter().filter_map(Series::count))
}

fn totals_by(series: &[Series], label: fn(&Labels) -> &Option<Box<str>>) -> BTreeMap<String, f64> {
    let mut totals = BTreeMap::new();
    for (label, count) in series.iter().filter_map(|series| series.label(label).zip(series.count())) {
        *totals.entry(label.to_owned()).or_default() += count;
    }
    totals
}

fn peak<'a>(series: impl IntoIterator<Item = &'a Series>) -> Option<f64> {
    series.into_iter().filter_map(Series::peak).reduce(f64::max)
}

fn average(series: &[Series]) -> Option<f64> {
    let values: Vec<_> = series.iter().filter_map(Series::average).collect();
    (!values.is_empty()).then(|| mean(&values))
}

fn rate(part: Option<f64>, whole: Option<f64>) -> Option<f64> {
    Some(part? / whole.filter(|whole| *whole > 0.0)?)
}

/// Engines disagree on whether a gauge runs to 1 or to 100.
fn fraction(gauge: Option<f64>) -> Option<f64> {
    gauge.map(|value| if value > 1.5 { value / 100.0 } else { value })
}

fn whole(count: Option<f64>) -> Option<u64> {
    count.map(|count| count.round_ties_even() as u64)
}
