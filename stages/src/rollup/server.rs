//! `server_metrics` of the aggregate: what the server itself counted, in one form for every engine.

use std::collections::BTreeMap;

use serde::Serialize;

/// Whatever is unknown is null.
#[derive(Default, Serialize)]
pub struct ServerMetrics {
    pub present: bool,
    pub adapter: &'static str,
    pub metric_count: usize,
    pub cache: Cache,
    pub kv_cache: KvCache,
    pub kv_offload: KvOffload,
    pub tokens: Tokens,
    pub sources: Vec<Source>,
}

#[derive(Default, Serialize)]
pub struct Cache {
    pub gpu_cache_hit_rate: Option<f64>,
    pub cpu_cache_hit_rate: Option<f64>,
    pub external_cache_hit_rate: Option<f64>,
    pub overall_cache_hit_rate: Option<f64>,
    pub prefix_cache_hits: Option<f64>,
    pub prefix_cache_queries: Option<f64>,
    pub external_prefix_cache_hits: Option<f64>,
    pub external_prefix_cache_queries: Option<f64>,
    pub cached_tokens_by_source: BTreeMap<String, f64>,
    pub frontend_cache_hit_rate: Option<f64>,
    pub router_kv_hit_rate: Option<f64>,
    pub router_shared_cache_hit_rate: Option<f64>,
    pub frontend_cached_tokens: Option<f64>,
    pub frontend_input_tokens: Option<f64>,
}

/// A `_pct` is a fraction, whatever its name says.
#[derive(Default, Serialize)]
pub struct KvCache {
    pub gpu_usage_pct: Option<f64>,
    pub gpu_total_tokens: Option<u64>,
    pub cpu_usage_pct: Option<f64>,
    pub cpu_used_tokens: Option<f64>,
    pub cpu_total_tokens: Option<f64>,
}

#[derive(Default, Serialize)]
pub struct KvOffload {
    pub bytes_gpu_to_cpu: Option<f64>,
    pub bytes_cpu_to_gpu: Option<f64>,
    pub time_gpu_to_cpu: Option<f64>,
    pub time_cpu_to_gpu: Option<f64>,
    pub bandwidth_gpu_to_cpu_bytes_per_second: Option<f64>,
    pub bandwidth_cpu_to_gpu_bytes_per_second: Option<f64>,
}

#[derive(Default, Serialize)]
pub struct Tokens {
    pub prompt_total: Option<u64>,
    pub generation_total: Option<u64>,
    pub requests_completed: usize,
    pub prompt_by_source: PromptBySource,
}

#[derive(Default, Serialize)]
pub struct PromptBySource {
    pub gpu_cache_hit: Option<f64>,
    pub cpu_or_external_cache_hit: Option<f64>,
    pub computed: Option<f64>,
    pub raw: BTreeMap<String, f64>,
}

/// One worker of vLLM.
#[derive(Serialize)]
pub struct Source {
    pub id: String,
    pub role: &'static str,
    pub prompt_tokens: Option<f64>,
    pub generation_tokens: Option<f64>,
    pub prefix_cache_hit_rate: Option<f64>,
    pub gpu_kv_cache_usage_pct: Option<f64>,
}
