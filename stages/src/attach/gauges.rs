//! Reading from a Prometheus page how many requests an engine still holds.

use std::collections::HashMap;

use prometheus_parse::{Scrape, Value};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Engine {
    Vllm,
    Sglang,
    TensorRt,
    Llama,
    Atom,
    Dynamo,
}

/// Each row is a set of gauges that together account for every request. A colon in a name is read as `_`.
/// Dynamo comes first because its workers also show their engine's gauges, but not its routes.
const GAUGES: [(Engine, &[&str]); 9] = [
    (Engine::Dynamo, &["dynamo_frontend_active_requests"]),
    (Engine::Dynamo, &["dynamo_frontend_inflight_requests"]),
    // The only one that a frontend shows before its first request.
    (Engine::Dynamo, &["dynamo_request_plane_inflight_requests"]),
    (Engine::Dynamo, &["dynamo_component_inflight_requests"]),
    (Engine::Vllm, &["vllm_num_requests_running", "vllm_num_requests_waiting"]),
    (Engine::Sglang, &["sglang_num_running_reqs", "sglang_num_queue_reqs"]),
    (Engine::TensorRt, &["trtllm_num_requests_running", "trtllm_num_requests_waiting"]),
    (Engine::Llama, &["llamacpp_requests_processing", "llamacpp_requests_deferred"]),
    (Engine::Atom, &["atom_requests_running", "atom_requests_waiting"]),
];

#[derive(Debug, PartialEq)]
pub struct Load {
    pub engine: Engine,
    pub requests: f64,
}

/// `None` when the page lacks a whole set of gauges: that is unknown, not idle.
pub fn read(page: &str) -> Option<Load> {
    let scrape = Scrape::parse(page.lines().map(|line| Ok(line.to_owned()))).ok()?;
    let mut totals = HashMap::<String, f64>::new();
    for sample in scrape.samples {
        // A Dynamo worker's other endpoints serve its peers, not the benchmark.
        let serves_peers = sample.labels.get("dynamo_endpoint").is_some_and(|endpoint| endpoint != "generate");
        if let Value::Gauge(value) | Value::Untyped(value) = sample.value
            && !(serves_peers && sample.metric == "dynamo_component_inflight_requests")
        {
            *totals.entry(sample.metric.replace(':', "_")).or_default() += value.abs();
        }
    }
    let in_transfer: f64 = totals.iter().filter(|(name, _)| is_transfer_queue(name)).map(|(_, total)| total).sum();
    let loads = GAUGES.iter().filter_map(|&(engine, names)| {
        let requests = names.iter().map(|name| totals.get(*name)).sum::<Option<f64>>()? + in_transfer;
        requests.is_finite().then_some(Load { engine, requests })
    });
    // The sets count the same requests, so they are not added.
    loads.reduce(|first, next| Load { requests: first.requests.max(next.requests), ..first })
}

/// With prefill and decode apart, SGLang holds requests in further queues.
fn is_transfer_queue(name: &str) -> bool {
    (name.starts_with("sglang_num_prefill_") || name.starts_with("sglang_num_decode_")) && name.ends_with("_queue_reqs")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn requests(page: &str) -> Option<f64> {
        read(page).map(|load| load.requests)
    }

    #[test]
    fn every_engine_is_seen_busy() {
        for (engine, running, waiting) in [
            (Engine::Vllm, "vllm:num_requests_running", "vllm:num_requests_waiting"),
            (Engine::Sglang, "sglang:num_running_reqs", "sglang:num_queue_reqs"),
            (Engine::TensorRt, "trtllm_num_requests_running", "trtllm_num_requests_waiting"),
            (Engine::Llama, "llamacpp:requests_processing", "llamacpp:requests_deferred"),
            (Engine::Atom, "atom:requests_running", "atom:requests_waiting"),
        ] {
            let page =
                format!("{running}{{rank=\"0\"}} 2.0\n{running}{{rank=\"1\"}} 1\n{waiting} 4\n{waiting}_by_reason 4\n");
            assert_eq!(read(&page), Some(Load { engine, requests: 7.0 }));
        }
    }

    #[test]
    fn a_missing_gauge_is_unknown() {
        assert_eq!(requests(""), None);
        assert_eq!(requests("<html>Welcome</html>"), None);
        assert_eq!(requests("# TYPE sglang:num_running_reqs gauge\n# TYPE sglang:num_queue_reqs gauge\n"), None);
        assert_eq!(requests("vllm:num_requests_running 0\n"), None);
        assert_eq!(requests("vllm:num_requests_running 0\nvllm:num_requests_waiting NaN\n"), None);
    }

    #[test]
    fn requests_between_prefill_and_decode_count() {
        let page = "sglang:num_running_reqs 0\nsglang:num_queue_reqs 0\nsglang:num_decode_transfer_queue_reqs 3\n";
        assert_eq!(requests(page), Some(3.0));
    }

    #[test]
    fn a_dynamo_worker_counts_each_generation_once() {
        let page = "dynamo_component_inflight_requests{dynamo_endpoint=\"generate\"} 1\n\
                    dynamo_component_inflight_requests{dynamo_endpoint=\"kv_query\"} 5\n\
                    vllm:num_requests_running 1\nvllm:num_requests_waiting 0\n";
        assert_eq!(read(page), Some(Load { engine: Engine::Dynamo, requests: 1.0 }));
    }
}
