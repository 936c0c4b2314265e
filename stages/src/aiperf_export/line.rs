//! One line of `profile_export.jsonl`, as far as it is read.

use serde::Deserialize;
use serde_json::Value;

use crate::outcome::Busy;
use crate::text::{Borrowed, parse_record};

/// llama.cpp's wording, which AIPerf does not know as an overflow.
const UNCOUNTED_OVERFLOW: &str = "exceeds the available context size";

/// A request that succeeded. Times are in milliseconds, and 0 when not recorded.
#[derive(Debug, Default)]
pub struct Request {
    pub start_ns: u64,
    pub end_ns: u64,
    pub ttft_ms: f64,
    pub latency_ms: f64,
    pub itl_ms: f64,
    pub full_response_itl_ms: f64,
    pub input_tokens: Option<u32>,
    pub output_tokens: Option<u32>,
    pub cached_tokens: Option<u32>,
    /// The trace, and the turn of its conversation.
    pub turn: Option<(Box<str>, u32)>,
}

#[derive(Deserialize)]
pub struct Line<'a> {
    #[serde(borrow)]
    metadata: Metadata<'a>,
    #[serde(default)]
    metrics: Metrics,
    #[serde(default)]
    error: Value,
}

#[derive(Deserialize)]
struct Metadata<'a> {
    #[serde(borrow)]
    benchmark_phase: Option<Borrowed<'a>>,
    #[serde(borrow)]
    conversation_id: Option<Borrowed<'a>>,
    turn_index: Option<u32>,
    request_start_ns: Option<u64>,
    request_end_ns: Option<u64>,
}

#[derive(Default, Deserialize)]
struct Metrics {
    time_to_first_token: Option<Metric>,
    request_latency: Option<Metric>,
    inter_token_latency: Option<Metric>,
    full_response_inter_token_latency: Option<Metric>,
    input_sequence_length: Option<Metric>,
    output_sequence_length: Option<Metric>,
    usage_prompt_cache_read_tokens: Option<Metric>,
}

#[derive(Deserialize)]
struct Metric {
    value: Option<f64>,
}

impl<'a> Line<'a> {
    pub fn parse(line: &'a [u8]) -> anyhow::Result<Self> {
        // One check of the whole line is quicker than serde_json's check of each key.
        parse_record(std::str::from_utf8(line)?)
    }

    pub fn is_measured(&self) -> bool {
        self.metadata.benchmark_phase.as_ref().is_none_or(|phase| phase.0 == "profiling")
    }

    pub fn busy(&self) -> Option<Busy> {
        let start_ns = self.metadata.request_start_ns.filter(|ns| *ns > 0)?;
        Some(Busy { start_ns, end_ns: self.metadata.request_end_ns.unwrap_or(0).max(start_ns) })
    }

    /// `None` if it succeeded.
    pub fn error_category(&self) -> Option<String> {
        is_present(&self.error).then(|| category(&self.error))
    }

    pub fn is_uncounted_overflow(&self) -> bool {
        self.error.to_string().contains(UNCOUNTED_OVERFLOW)
    }

    pub fn into_request(self) -> Request {
        let Self { metadata, metrics, .. } = self;
        let time = |metric: Option<Metric>| metric.and_then(|metric| metric.value).unwrap_or(0.0);
        let tokens = |metric: Option<Metric>| metric.and_then(|metric| metric.value).map(|count| count as u32);
        let trace = metadata.conversation_id.map(|id| id.0.split("::").next().unwrap_or_default().into());
        Request {
            start_ns: metadata.request_start_ns.unwrap_or(0),
            end_ns: metadata.request_end_ns.unwrap_or(0),
            ttft_ms: time(metrics.time_to_first_token),
            latency_ms: time(metrics.request_latency),
            itl_ms: time(metrics.inter_token_latency),
            full_response_itl_ms: time(metrics.full_response_inter_token_latency),
            input_tokens: tokens(metrics.input_sequence_length),
            output_tokens: tokens(metrics.output_sequence_length),
            cached_tokens: tokens(metrics.usage_prompt_cache_read_tokens),
            turn: trace.zip(metadata.turn_index),
        }
    }
}

fn is_present(value: &Value) -> bool {
    !(value.is_null() || value == "" || value == false || value.as_object().is_some_and(|fields| fields.is_empty()))
}

/// The name under which InferenceX counts an error.
fn category(error: &Value) -> String {
    let text = |value: &Value| value.as_str().map_or_else(|| value.to_string(), str::to_owned);
    let first_of = |keys: &[&str]| keys.iter().map(|key| &error[key]).find(|value| is_present(value)).map(text);
    first_of(&["type", "error_type", "code", "class", "status"]).unwrap_or_else(|| {
        let message = if error.is_object() { first_of(&["message", "error"]).unwrap_or_default() } else { text(error) };
        let head = message.trim().split([':', '\n', '\r']).next().filter(|head| !head.is_empty());
        head.unwrap_or("unknown").chars().take(120).collect()
    })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn errors_are_named_as_inferencex_names_them() {
        assert_eq!(category(&json!({ "type": "", "code": 503 })), "503");
        assert_eq!(category(&json!({ "message": " Reset: by peer" })), "Reset");
        assert_eq!(category(&json!("first\nsecond: x")), "first");
        assert_eq!(category(&json!({ "other": 1 })), "unknown");
    }
}
