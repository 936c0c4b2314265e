//! The power fields of a row: samples integrated over the measured phase, and related to its tokens.

use std::fs::File;
use std::ops::Range;

use camino::Utf8Path;
use jiff::tz::Offset;
use serde_json::{Map, Value, json};

use super::rows::rounded;
use crate::aiperf_export::Export;
use crate::power::{Fault, SAMPLES, Sampling, energy, samples};

/// Written by InferenceX beside its samples, since nvidia-smi names no zone.
const ZONE_FILE: &str = "agentic_power_timezone_offset.txt";

pub struct Power(Result<Use, Vec<Fault>>);

#[derive(Clone, Copy)]
pub struct Use {
    joules: f64,
    seconds: f64,
    gpus: f64,
    requests: f64,
    input_tokens: f64,
    output_tokens: f64,
}

impl Use {
    /// Of all GPUs together.
    pub fn watts(self) -> f64 {
        self.joules / self.seconds
    }

    /// Tokens a second per watt are tokens per joule.
    pub fn tokens_per_watt(self) -> f64 {
        (self.input_tokens + self.output_tokens) / self.joules
    }

    pub fn output_tokens_per_watt(self) -> f64 {
        self.output_tokens / self.joules
    }
}

impl Power {
    /// `path` is a file of samples or its folder. Only the GPUs in `only` count, unless that is empty.
    pub fn measure(path: &Utf8Path, only: &[String], export: &Export, gpus: u64) -> Self {
        let file = if path.is_dir() { path.join(SAMPLES) } else { path.to_owned() };
        Self(integrate(&file, only, export, gpus).map_err(|faults| {
            // What stopped the sampler is the cause of whatever the samples lack.
            match Sampling::read(&file.with_file_name("")).and_then(|sampling| sampling.fault) {
                Some(cause) => vec![cause],
                None => faults,
            }
        }))
    }

    pub fn faults(&self) -> &[Fault] {
        self.0.as_ref().err().map_or(&[], Vec::as_slice)
    }

    pub fn value(&self, figure: fn(Use) -> f64) -> Option<f64> {
        self.0.as_ref().ok().copied().map(figure)
    }

    pub fn fields(&self) -> Map<String, Value> {
        let field = |decimals, figure| self.value(figure).map(|value| rounded(value, decimals));
        super::fields(json!({
            "power_metric_schema_version": 2,
            "power_valid": u8::from(self.0.is_ok()),
            "power_invalid_reasons": self.faults().iter().map(|fault| &fault.code).collect::<Vec<_>>(),
            "avg_power_w": field(3, |used| used.watts() / used.gpus),
            "avg_total_gpu_power_w": field(3, Use::watts),
            "total_gpu_energy_j": field(3, |used| used.joules),
            "joules_per_successful_query": field(6, |used| used.joules / used.requests),
            "joules_per_input_token": field(6, |used| used.joules / used.input_tokens),
            "joules_per_output_token": field(6, |used| used.joules / used.output_tokens),
            "joules_per_total_token": field(6, |used| used.tokens_per_watt().recip()),
            "tok_per_watt_total": field(4, Use::tokens_per_watt),
            "tok_per_watt_output": field(4, Use::output_tokens_per_watt),
        }))
    }
}

fn integrate(file: &Utf8Path, only: &[String], export: &Export, gpus: u64) -> Result<Use, Vec<Fault>> {
    let fault = |code, message: String| vec![Fault::new(code, message)];
    let text =
        File::open(file).map_err(|error| fault("telemetry_file_missing", format!("cannot read {file}: {error}")))?;
    let (window, client_zone) = measured_phase(export)
        .ok_or_else(|| fault("profile_window_missing", "the export does not say when it was measured".into()))?;
    let zone = match crate::text::read(&file.with_file_name(ZONE_FILE)) {
        Ok(zone) => parse_offset(zone.trim()).ok_or_else(|| {
            fault("profile_timezone_offset_invalid", format!("{ZONE_FILE} holds no offset like +0900"))
        })?,
        Err(_) => client_zone,
    };
    let mut samples = samples::read(text, zone).map_err(|fault| vec![fault])?;
    samples.retain(|sample| only.is_empty() || only.contains(&sample.gpu));
    let joules = energy::joules(&samples, &window, gpus)?;

    let requests = &export.records.requests;
    let tokens = requests.iter().try_fold((0.0, 0.0), |(input, output), request| {
        Some((input + f64::from(request.input_tokens?), output + f64::from(request.output_tokens?)))
    });
    let (input_tokens, output_tokens) = tokens
        .filter(|(input, output)| input * output > 0.0)
        .ok_or_else(|| fault("incomplete_token_accounting", "some requests have no token counts".into()))?;
    let (seconds, requests) = (window.end - window.start, requests.len() as f64);
    Ok(Use { joules, seconds, gpus: gpus as f64, requests, input_tokens, output_tokens })
}

fn parse_offset(text: &str) -> Option<Offset> {
    jiff::fmt::strtime::parse("%z", text.replace(':', "")).ok()?.offset()
}

/// The measured phase in Unix seconds, and the zone of the client's clock.
///
/// AIPerf gives the phase in local time without a zone, but its requests in Unix time. Zones are multiples of a
/// quarter of an hour and the first request opens the phase, so the two together give the zone.
fn measured_phase(export: &Export) -> Option<(Range<f64>, Offset)> {
    const SLACK_SECONDS: f64 = 60.0;
    let as_if_utc = |field| samples::unix_seconds(export.summary.0[field].as_str()?, Offset::UTC);
    let (start, end) = (as_if_utc("start_time")?, as_if_utc("end_time")?);
    let requests = export.records.measured_ns()?;
    let (first_request, last_response) = (requests.start as f64 / 1e9, requests.end as f64 / 1e9);
    let zone = ((start - first_request - SLACK_SECONDS) / 900.0).ceil() * 900.0;
    // Summer time may have begun or ended during the run.
    let zone_at_end = zone + ((end - zone - last_response + SLACK_SECONDS) / 3600.0).floor() * 3600.0;
    let window = start - zone..end - zone_at_end;
    (!window.is_empty()).then_some((window, Offset::from_seconds(zone as i32).ok()?))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::aiperf_export::records::{Records, Request};
    use crate::aiperf_export::summary::Summary;

    /// Of a run whose requests lie between 00:00:03 and 00:28:00 UTC on the second day of 1970.
    fn phase(start_time: &str, end_time: &str) -> (Range<f64>, i32) {
        let request = Request { start_ns: 86_403_000_000_000, end_ns: 88_080_000_000_000, ..Request::default() };
        let records = Records { requests: vec![request], ..Records::default() };
        let summary = Summary(json!({ "start_time": start_time, "end_time": end_time }));
        let (window, zone) = measured_phase(&Export { folder: "".into(), records, summary, damage: vec![] }).unwrap();
        (window, zone.seconds())
    }

    #[test]
    fn the_phase_is_the_same_in_every_zone() {
        let window = 86_400.5..88_200.0;
        assert_eq!(phase("1970-01-02T00:00:00.5", "1970-01-02T00:30:00"), (window.clone(), 0));
        assert_eq!(phase("1970-01-02T05:45:00.5", "1970-01-02T06:15:00"), (window.clone(), 20_700));
        assert_eq!(phase("1970-01-01T16:00:00.5", "1970-01-01T16:30:00"), (window, -28_800));
    }

    #[test]
    fn a_clock_change_during_the_run_does_not_stretch_it() {
        assert_eq!(phase("1970-01-02T01:00:00.5", "1970-01-02T02:30:00").0, 86_400.5..88_200.0);
        assert_eq!(phase("1970-01-02T02:00:00.5", "1970-01-02T01:30:00").0, 86_400.5..88_200.0);
    }
}
