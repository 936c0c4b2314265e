//! InferenceX's two kinds of result: the AgentX aggregate, and the `bmk` row of trace and fixed-length runs.

use serde_json::{Map, Value, json};

use super::measurement::Measurement;
use super::{fields, power::Use};

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Format {
    /// The nested aggregate of an AgentX run
    Agentx,
    /// The flat row of a trace replay or a fixed-length run
    Bmk,
}

pub fn row(measurement: &Measurement) -> anyhow::Result<Map<String, Value>> {
    let mut row = measurement.labels.identity()?;
    row.extend(measurement.shape.fields.clone());
    row.extend(match measurement.format {
        Format::Agentx => aggregate(measurement)?,
        Format::Bmk => bmk(measurement)?,
    });
    row.extend(measurement.power.iter().flat_map(|power| power.fields()));
    Ok(row)
}

fn aggregate(measurement: &Measurement) -> anyhow::Result<Map<String, Value>> {
    let Measurement { export, server, .. } = measurement;
    let (records, kept) = (&export.records, export.records.requests.len() as u64);
    let mut row = measurement.labels.offloading()?;
    row.extend(fields(json!({
        "scenario_type": "agentic-coding",
        "num_requests_total": records.total,
        "num_requests_successful": kept,
        "request_accounting": {
            "records_total": records.total,
            "records_profiled": kept,
            "records_dropped_total": records.total - kept,
            "records_warmup_dropped": records.warmup,
            "records_error_dropped": records.errors.values().sum::<u64>(),
            "error_categories": records.errors,
        },
        "request_metrics": measurement.requests.metrics(measurement.gpus, measurement.best_cache_hit_rate),
        "server_metrics": server,
        "kv_cache_pool_tokens": server.kv_cache.gpu_total_tokens,
    })));
    if let dataset @ Value::Object(_) = &export.summary.0["metadata"]["dataset"] {
        row.insert("dataset".into(), dataset.clone());
    }
    if !server.present {
        row.insert("warnings".into(), json!(["server_metrics_export.json missing or empty"]));
    }
    row.values_mut().for_each(round_floats);
    Ok(row)
}

fn bmk(measurement: &Measurement) -> anyhow::Result<Map<String, Value>> {
    let Measurement { labels, requests, server, shape, power, .. } = measurement;
    let mean_length = |mean: Option<f64>| mean.map(|mean| mean.round() as u64);
    let throughput = measurement.throughput();
    // Unlike the aggregate, this row credits input to the GPUs that prefill and output to those that decode.
    let (gpus, decode_gpus) = (measurement.gpus as f64, shape.decode_gpus as f64);
    let mut row = fields(json!({
        "benchmark_client": "aiperf",
        "isl": labels.number("ISL")?.or(mean_length(requests.input.mean())),
        "osl": labels.number("OSL")?.or(mean_length(requests.output.mean())),
        "tput_per_gpu": throughput.map(|tokens| tokens.total / gpus),
        "output_tput_per_gpu": throughput.map(|tokens| tokens.output / if decode_gpus > 0.0 { decode_gpus } else { gpus }),
        "input_tput_per_gpu": throughput.map(|tokens| tokens.input / (gpus - decode_gpus)),
        "duration": throughput.map(|tokens| tokens.seconds),
    }));
    let latencies =
        [("ttft", &requests.ttft), ("tpot", &requests.itl), ("itl", &requests.itl), ("e2el", &requests.e2el)];
    for (name, latency) in latencies {
        let percentiles = [50, 75, 90, 95, 99].map(|percent| (format!("p{percent}"), latency.percentile(percent)));
        for (statistic, seconds) in [("mean".into(), latency.mean())].into_iter().chain(percentiles) {
            row.insert(format!("{statistic}_{name}"), seconds.into());
            if name == "tpot" {
                row.insert(format!("{statistic}_intvty"), seconds.map(f64::recip).into());
            }
        }
    }
    row.extend(fields(json!({
        "cache_hit_rate": measurement.cache_hit_rate(),
        "best_cache_hit_rate": measurement.best_cache_hit_rate,
        "server_gpu_cache_hit_rate": server.cache.gpu_cache_hit_rate,
        "server_cpu_cache_hit_rate": server.cache.cpu_cache_hit_rate,
    })));
    if let Some(power) = power {
        row.insert("mean_power_w".into(), power.value(Use::watts).map(|watts| rounded(watts, 3)).into());
        row.insert("tok_per_watt".into(), power.value(Use::tokens_per_watt).map(|rate| rounded(rate, 4)).into());
    }
    Ok(row)
}

/// Rounds the exact value, as Python does. Scaling by a power of ten first would move some ties.
pub fn rounded(value: f64, decimals: usize) -> f64 {
    format!("{value:.decimals$}").parse().unwrap_or(value)
}

/// To five decimals, and a whole number other than zero to an integer.
fn round_floats(value: &mut Value) {
    match value {
        Value::Number(number) if number.is_f64() => {
            let number = rounded(number.as_f64().unwrap_or_default(), 5);
            let is_whole = number.fract() == 0.0 && (1.0..i64::MAX as f64).contains(&number.abs());
            *value = if is_whole { (number as i64).into() } else { number.into() };
        }
        Value::Array(items) => items.iter_mut().for_each(round_floats),
        Value::Object(fields) => fields.values_mut().for_each(round_floats),
        _ => {}
    }
}
