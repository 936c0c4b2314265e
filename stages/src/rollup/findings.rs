//! A measurement's `data.json`: its verdict, its figures, and what deserves a second look.

use serde_json::{Map, Value, json};

use super::measurement::Measurement;
use super::power::Use;
use super::rows::Format;
use crate::judge::{Counts, Rules, judge_export, percent};
use crate::outcome::{Outcome, Verdict};
use crate::power::Fault;

/// `claimed` is what the measure stage reported. It stands unless the files show worse.
pub fn outcome(measurement: &Measurement, claimed: Outcome, rules: &Rules) -> Outcome {
    let mut outcome = judge_export(&measurement.export, rules);
    if outcome.verdict == Some(Verdict::Valid) {
        match claimed.verdict {
            Some(verdict) => outcome.verdict = Some(verdict),
            None => outcome.reasons.extend(not_canonical(measurement)),
        }
    }
    add_new(&mut outcome.reasons, claimed.reasons);
    add_new(&mut outcome.warnings, claimed.warnings);
    outcome.workload = claimed.workload;
    outcome.details = claimed.details.into_iter().chain(outcome.details).collect();
    outcome.busy = None;

    // A capture disturbs the measurement whether or not it succeeds.
    let disturbs = |companion: &Outcome| companion.verdict.is_some_and(|verdict| verdict <= Verdict::Diagnostic);
    if outcome.verdict > Some(Verdict::Diagnostic) && measurement.trial.companions.iter().any(disturbs) {
        outcome.demote(Verdict::Diagnostic, "it was profiled");
    }
    for fault in measurement.power.iter().flat_map(|power| power.faults()) {
        let finding = format!("no power figures: {} ({})", fault.message, fault.code);
        if measurement.require_power {
            outcome.demote(Verdict::Invalid, finding);
        } else if fault.code != Fault::NO_GPUS {
            outcome.warnings.push(finding);
        }
    }
    outcome.warnings.extend(measurement.warnings.iter().cloned());
    outcome.warnings.extend(cache_warning(measurement.cache_hit_rate(), measurement.best_cache_hit_rate));
    outcome.warnings.extend(length_warning(measurement));
    outcome.figures = figures(measurement);
    if !measurement.trial.settings.is_empty() {
        outcome.details.insert("settings".into(), measurement.trial.settings.clone().into());
    }
    outcome
}

fn add_new(known: &mut Vec<String>, mut more: Vec<String>) {
    more.retain(|line| !known.contains(line));
    known.extend(more);
}

/// Files alone cannot show which client made them, so they are never canonical.
fn not_canonical(measurement: &Measurement) -> Vec<String> {
    let objections = measurement.export.summary.submission_invalid_reasons();
    let mut reasons = vec!["no record shows that InferenceX's client and corpus were used".into()];
    reasons.extend(
        (!objections.is_empty()).then(|| format!("AIPerf rejects it as a submission: {}", objections.join(", "))),
    );
    reasons
}

fn cache_warning(measured: Option<f64>, best: Option<f64>) -> Option<String> {
    // Below this, a chat template and the size of the cache's blocks explain any difference.
    let best = best.filter(|best| *best >= 0.1)?;
    let allowed = format!("the trace allows {}", percent(best));
    match measured {
        None => Some(format!("the cache hit rate is unknown, as neither metrics nor replies give one; {allowed}")),
        Some(rate) if rate < best / 10.0 => {
            Some(format!("prefix caching seems off, or its cache far too small: {} hit, and {allowed}", percent(rate)))
        }
        Some(_) => None,
    }
}

fn length_warning(Measurement { export, .. }: &Measurement) -> Option<String> {
    let (differing, all) = (export.summary.count("osl_mismatch_count"), export.summary.count("request_count"));
    (differing > 0).then(|| format!("output lengths differ from those asked for in {differing} of {all} requests"))
}

fn figures(measurement: &Measurement) -> Map<String, Value> {
    let Measurement { requests, export, power, .. } = measurement;
    // InferenceX's row has 0 where no tokens were counted.
    let throughput = measurement.throughput().filter(|tokens| tokens.total > 0.0);
    let gpus = measurement.gpus as f64;
    // InferenceX's dashboard plots AgentX by the full response wherever the client recorded that.
    let by_full_response = measurement.format == Format::Agentx && !requests.full_response_itl.is_empty();
    let itl = if by_full_response { &requests.full_response_itl } else { &requests.itl };
    let power = |figure| power.as_ref().and_then(|power| power.value(figure));
    // The most important come first, so some of the percentiles below are named here too.
    let mut figures = super::fields(json!({
        "tput_per_gpu": throughput.map(|tokens| tokens.total / gpus),
        "output_tput_per_gpu": throughput.map(|tokens| tokens.output / gpus),
        "intvty_p90": itl.percentile(90).map(f64::recip),
        "ttft_p50_s": requests.ttft.percentile(50),
        "ttft_p99_s": requests.ttft.percentile(99),
        "cache_hit_rate": measurement.cache_hit_rate(),
        "requests": export.records.requests.len(),
        "intvty_p50": itl.percentile(50).map(f64::recip),
    }));
    for (name, latency) in [("ttft", &requests.ttft), ("itl", itl), ("e2el", &requests.e2el)] {
        figures
            .extend([50, 90, 99].map(|percent| (format!("{name}_p{percent}_s"), latency.percentile(percent).into())));
    }
    figures.extend(super::fields(json!({
        "best_cache_hit_rate": measurement.best_cache_hit_rate,
        "error_rate": Counts::of(export).unanswered_rate(),
        "power_w": power(Use::watts),
        "tok_per_watt": power(Use::tokens_per_watt),
        "output_tok_per_watt": power(Use::output_tokens_per_watt),
        "gpus": measurement.gpus,
    })));
    figures
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_cache_is_doubted_only_when_the_trace_could_have_hit_it() {
        assert!(cache_warning(Some(0.02), Some(0.8)).unwrap().contains("2% hit, and the trace allows 80%"));
        assert!(cache_warning(None, Some(0.8)).unwrap().contains("is unknown"));
        assert_eq!(cache_warning(Some(0.5), Some(0.8)), None);
        assert_eq!(cache_warning(Some(0.0), Some(0.03)), None);
        assert_eq!(cache_warning(Some(0.0), None), None);
    }
}
