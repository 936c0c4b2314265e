//! vLLM's metrics, alone or behind Dynamo's frontend.

use std::collections::BTreeMap;

use super::readings::{average, fraction, peak, rate, sum, total, totals_by, whole};
use crate::aiperf_export::server_metrics::{Scraped, Series};
use crate::rollup::server::{Cache, KvOffload, PromptBySource, ServerMetrics, Source};

pub fn vllm(scraped: &Scraped, server: &mut ServerMetrics) {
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
    server.kv_cache.cpu_usage_pct =
        fraction(peak(series("cpu_kv_cache_usage_perc")).or(peak(series("kv_offload_cpu_cache_usage_perc"))));
    // InferenceX knows these by their direction, and vLLM 0.36 by what they do.
    let moved = |direction: &str, action: &str| {
        ["bytes", "time"].map(|unit| {
            count(&format!("kv_offload_{unit}_{direction}")).or(count(&format!("kv_offload_{action}_{unit}")))
        })
    };
    let ([bytes_out, time_out], [bytes_in, time_in]) = (moved("gpu_to_cpu", "store"), moved("cpu_to_gpu", "load"));
    server.kv_offload = KvOffload {
        bytes_gpu_to_cpu: bytes_out,
        bytes_cpu_to_gpu: bytes_in,
        time_gpu_to_cpu: time_out,
        time_cpu_to_gpu: time_in,
        bandwidth_gpu_to_cpu_bytes_per_second: rate(bytes_out, time_out),
        bandwidth_cpu_to_gpu_bytes_per_second: rate(bytes_in, time_in),
    };
    server.sources = workers(scraped);
}

fn workers(scraped: &Scraped) -> Vec<Source> {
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

pub fn dynamo(scraped: &Scraped, server: &mut ServerMetrics) {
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
