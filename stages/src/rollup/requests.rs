//! What the client saw of the measured requests: `request_metrics` of the aggregate.

use serde_json::{Value, json};

use super::distribution::Distribution;
use super::recorded_lengths::RecordedLengths;
use crate::aiperf_export::records::{Records, Request};

/// Bounds the work that a wild timestamp can cause.
const MOST_QPS_WINDOWS: f64 = 30.0 * 86_400.0;

/// Times are in seconds.
pub struct Requests {
    pub ttft: Distribution,
    pub e2el: Distribution,
    pub itl: Distribution,
    pub full_response_itl: Distribution,
    e2el_per_token: Distribution,
    pub input: Distribution,
    pub output: Distribution,
    expected_output: Distribution,
    qps: Value,
    pub throughput: Option<Throughput>,
}

/// Tokens a second.
#[derive(Clone, Copy)]
pub struct Throughput {
    pub input: f64,
    pub output: f64,
    pub total: f64,
    pub seconds: f64,
}

impl Requests {
    pub fn of(records: &Records, recorded: &RecordedLengths) -> Self {
        let requests = || records.requests.iter();
        let seconds =
            |ms: fn(&Request) -> f64| requests().map(ms).filter(|ms| *ms > 0.0).map(|ms| ms / 1000.0).collect();
        let per_token = |request: &Request| {
            let tokens = request.output_tokens.filter(|tokens| *tokens > 0 && request.latency_ms > 0.0)?;
            Some(request.latency_ms / 1000.0 / f64::from(tokens))
        };
        Self {
            ttft: seconds(|request| request.ttft_ms),
            e2el: seconds(|request| request.latency_ms),
            itl: seconds(|request| request.itl_ms),
            full_response_itl: seconds(|request| request.full_response_itl_ms),
            e2el_per_token: requests().filter_map(per_token).collect(),
            input: requests().filter_map(|request| request.input_tokens).map(f64::from).collect(),
            output: requests().filter_map(|request| request.output_tokens).map(f64::from).collect(),
            expected_output: requests().filter_map(|request| recorded.output_tokens(request)).collect(),
            qps: qps(requests().map(|request| request.end_ns)),
            throughput: Throughput::of(records),
        }
    }

    pub fn metrics(&self, gpus: u64, best_cache_hit_rate: Option<f64>) -> Value {
        let throughput = self.throughput.map_or(json!({}), |Throughput { input, output, total, seconds }| {
            let gpus = gpus as f64;
            json!({
                "input": { "tokens_per_second": input },
                "output": { "tokens_per_second": output },
                "total": { "tokens_per_second": total },
                "duration_seconds": seconds,
                "per_gpu": { "total_tput_tps": total / gpus, "output_tput_tps": output / gpus, "input_tput_tps": input / gpus },
            })
        });
        json!({
            "qps": self.qps,
            "latency": {
                "ttft": self.ttft.block(),
                "e2el": self.e2el.block(),
                "itl": self.itl.block(),
                "tpot": self.itl.block(),
                "intvty": self.itl.inverse_block(),
                "e2e_norm_intvty": self.e2el_per_token.inverse_block(),
                "full_response_itl": self.full_response_itl.block(),
                "full_response_intvty": self.full_response_itl.inverse_block(),
            },
            "tokens": {
                "input": self.input.block(),
                "output_actual": self.output.block(),
                "output_expected": self.expected_output.block(),
            },
            "throughput": throughput,
            "cache": { "theoretical_cache_hit_rate": best_cache_hit_rate },
        })
    }
}

impl Throughput {
    /// Over the time from the first request to the last response, which is not the configured duration.
    fn of(records: &Records) -> Option<Self> {
        let span = records.measured_ns()?;
        let seconds = (span.end - span.start) as f64 / 1e9;
        let input = records.tokens(|request| request.input_tokens).unwrap_or(0) as f64;
        let output = records.tokens(|request| request.output_tokens).unwrap_or(0) as f64;
        Some(Self { input: input / seconds, output: output / seconds, total: (input + output) / seconds, seconds })
    }
}

/// Completions in each whole second, counted from the first.
fn qps(ends_ns: impl Iterator<Item = u64>) -> Value {
    let mut ends: Vec<_> = ends_ns.filter(|ns| *ns > 0).map(|ns| ns as f64 / 1e9).collect();
    ends.sort_unstable_by(f64::total_cmp);
    let span = ends.first().zip(ends.last()).map_or(0.0, |(first, last)| last - first);
    if span == 0.0 || span > MOST_QPS_WINDOWS {
        return json!({});
    }
    if span < 1.0 {
        return json!({ "window_seconds": 1, "samples": 0, "mean": ends.len() as f64 / span });
    }
    let mut counts = vec![0.0; span as usize + 1];
    for end in &ends {
        counts[(end - ends[0]) as usize] += 1.0;
    }
    counts.pop();
    let mut block =
        serde_json::Map::from_iter([("window_seconds".into(), 1.into()), ("samples".into(), counts.len().into())]);
    block.extend(Distribution::from_iter(counts).block());
    block.into()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn qps_of(ends_ms: &[u64]) -> Value {
        qps(ends_ms.iter().map(|ms| ms * 1_000_000))
    }

    #[test]
    fn qps_counts_whole_half_open_seconds() {
        let block = qps_of(&[4_500, 1_000, 1_500, 2_000, 1_750, 4_000]);
        assert_eq!((&block["samples"], &block["mean"], &block["p50"]), (&json!(3), &json!(4.0 / 3.0), &json!(1.0)));
    }

    #[test]
    fn a_run_too_short_for_a_window_has_only_a_mean() {
        assert_eq!(qps_of(&[1_000, 1_500]), json!({ "window_seconds": 1, "samples": 0, "mean": 4.0 }));
        assert_eq!(qps_of(&[1_000]), json!({}));
        assert_eq!(qps_of(&[1, 1_800_000_000_000]), json!({}));
    }
}
