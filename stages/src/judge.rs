//! Whether an AIPerf export is a sound measurement. AIPerf exits 0 on cancelled and overflowing runs.

use camino::Utf8Path;
use serde_json::{Value, json};

use crate::aiperf_export::{Export, RECORDS};
use crate::outcome::{Outcome, Verdict};

const MAX_OVERFLOW_RATE: f64 = 0.01;
/// AIPerf's objection to a measured phase whose last 5% had no response. It then exits 1, after a whole export.
pub const LOW_COVERAGE: &str = "insufficient_profile_metric_coverage";

#[derive(Clone, Copy, Debug)]
pub struct Rules {
    /// The share of measured requests that may fail. Exactly this share passes.
    pub max_error_rate: f64,
    /// How many requests a counted replay asked for.
    pub expected_requests: Option<u64>,
    /// A server that is writing a capture answers nothing, so its responses may stop early.
    pub is_profiled: bool,
}

impl Default for Rules {
    fn default() -> Self {
        Self { max_error_rate: 0.10, expected_requests: None, is_profiled: false }
    }
}

/// Judges the folder that AIPerf wrote: `Invalid` with reasons, or `Valid`. Missing and damaged files are reasons.
pub fn judge(artifacts: &Utf8Path, rules: &Rules) -> anyhow::Result<Outcome> {
    Ok(judge_export(&Export::read(artifacts)?, rules))
}

pub fn judge_export(export: &Export, rules: &Rules) -> Outcome {
    let counts = Counts::of(export);
    let mut reasons = [unfinished(export), counts.breaches(rules)].concat();
    let stopped_early = export.summary.submission_invalid_reasons().contains(&LOW_COVERAGE);
    let stopped_early = stopped_early.then(|| "responses stopped before the end of the measured phase".to_owned());
    reasons.extend(stopped_early.clone().filter(|_| !rules.is_profiled));
    let verdict = if reasons.is_empty() { Verdict::Valid } else { Verdict::Invalid };
    let mut outcome = Outcome { verdict: Some(verdict), reasons, busy: export.records.busy, ..Outcome::default() };
    if verdict == Verdict::Valid {
        outcome.warnings.extend((counts.errors > 0).then(|| counts.failed()));
        outcome.warnings.extend((counts.overflows > 0).then(|| counts.overflowed()));
        outcome.warnings.extend(stopped_early);
        outcome.warnings.extend(surplus(export));
        outcome.warnings.extend(uncounted_tokens(export));
    }
    let details = [
        ("submission_valid", export.summary.0["metadata"]["submission_valid"].clone()),
        ("submission_invalid_reasons", json!(export.summary.submission_invalid_reasons())),
        ("max_error_rate", json!(rules.max_error_rate)),
    ];
    outcome.details.extend(details.map(|(name, value)| (name.to_owned(), value)));
    outcome
}

fn unfinished(Export { folder, records, summary, damage }: &Export) -> Vec<String> {
    let mut reasons = damage.clone();
    let flagged = |reason| summary.submission_invalid_reasons().contains(&reason);
    let marker: Value = crate::text::read_json(&folder.join(".aiperf_results_ready.json")).unwrap_or_default();
    if summary.0["was_cancelled"] == true || marker["was_cancelled"] == true || flagged("run_cancelled") {
        reasons.push("the run was cancelled".into());
    } else if summary.0["is_complete"] == false || marker["partial"] == true {
        let why = summary.0["incomplete_reason"].as_str().unwrap_or("it gives no reason");
        reasons.push(format!("the client marked its export as partial: {why}"));
    }
    let (kept, counted) = (records.requests.len() as u64, summary.count("request_count"));
    if kept < counted && records.damage.is_none() {
        reasons.push(format!("{RECORDS} is cut off: it holds {kept} of the {counted} requests that succeeded"));
    }
    reasons
}

/// A new run into the same folder replaces the records at once, but the summary only if it finishes.
fn surplus(Export { records, summary, .. }: &Export) -> Option<String> {
    let (kept, counted) = (records.requests.len() as f64, summary.average("request_count")?);
    (kept > counted)
        .then(|| format!("the files may be of two runs: {kept} successes in the records, {counted} in the summary"))
}

fn uncounted_tokens(Export { records, .. }: &Export) -> Option<String> {
    let uncounted = records.requests.iter().filter(|request| request.input_tokens.and(request.output_tokens).is_none());
    let (uncounted, all) = (uncounted.count(), records.requests.len());
    (uncounted > 0).then(|| format!("{uncounted} of {all} requests lack a token count, which throughput leaves out"))
}

/// What became of the requests of the measured phase.
pub struct Counts {
    successes: u64,
    errors: u64,
    overflows: u64,
    /// The AgentX scenario leaves overflows out of its records and its errors.
    hidden_overflows: u64,
}

impl Counts {
    pub fn of(Export { records, summary, .. }: &Export) -> Self {
        let errors = records.measured_errors.max(summary.count("error_request_count"));
        let overflows = summary.count("context_overflow_count").max(records.uncounted_overflows);
        let hidden_overflows = summary.count("skipped_context_overflow_count").max(overflows.saturating_sub(errors));
        Self {
            successes: records.requests.len() as u64,
            errors,
            overflows: overflows.max(hidden_overflows),
            hidden_overflows,
        }
    }

    fn completed(&self) -> u64 {
        self.successes.saturating_add(self.errors)
    }

    fn sent(&self) -> u64 {
        self.completed().saturating_add(self.hidden_overflows)
    }

    /// The share of requests that got no answer, hidden overflows included.
    pub fn unanswered_rate(&self) -> Option<f64> {
        (self.sent() > 0).then(|| (self.sent() - self.successes) as f64 / self.sent() as f64)
    }

    fn failed(&self) -> String {
        format!("{} failed", share(self.errors, self.completed()))
    }

    fn overflowed(&self) -> String {
        format!("{} overflowed the context window", share(self.overflows, self.sent()))
    }

    fn breaches(&self, rules: &Rules) -> Vec<String> {
        let mut reasons = Vec::new();
        if self.successes == 0 {
            reasons.push("no measured request succeeded".into());
        }
        if self.errors as f64 / self.completed() as f64 > rules.max_error_rate {
            reasons.push(format!("{}; the limit is {}", self.failed(), percent(rules.max_error_rate)));
        }
        if self.overflows as f64 / self.sent() as f64 > MAX_OVERFLOW_RATE {
            reasons.push(format!("{}; the limit is {}", self.overflowed(), percent(MAX_OVERFLOW_RATE)));
        }
        if let Some(expected) = rules.expected_requests.filter(|expected| self.sent() < *expected) {
            reasons.push(format!("only {} of the {expected} requests asked for were made", self.sent()));
        }
        reasons
    }
}

fn share(part: u64, whole: u64) -> String {
    format!("{part} of {whole} measured requests ({})", percent(part as f64 / whole as f64))
}

pub fn percent(rate: f64) -> String {
    format!("{}%", (rate * 10_000.0).round() / 100.0)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::aiperf_export::records::{Records, Request};
    use crate::aiperf_export::summary::Summary;

    fn export(successes: usize, measured_errors: u64, summary: Value) -> Export {
        let request = || Request { input_tokens: Some(9), output_tokens: Some(1), ..Request::default() };
        let requests = std::iter::repeat_with(request).take(successes).collect();
        let records = Records { requests, measured_errors, ..Records::default() };
        Export { folder: "absent".into(), records, summary: Summary(summary), damage: Vec::new() }
    }

    fn reasons(export: &Export) -> Vec<String> {
        let outcome = judge_export(export, &Rules::default());
        assert_eq!(outcome.verdict == Some(Verdict::Valid), outcome.reasons.is_empty());
        outcome.reasons
    }

    #[test]
    fn exactly_the_error_limit_passes_with_a_warning() {
        let outcome = judge_export(&export(90, 10, json!({})), &Rules::default());
        assert_eq!(outcome.verdict, Some(Verdict::Valid));
        assert_eq!(outcome.warnings, ["10 of 100 measured requests (10%) failed"]);
        assert_eq!(reasons(&export(89, 11, json!({}))), ["11 of 100 measured requests (11%) failed; the limit is 10%"]);
    }

    #[test]
    fn hidden_overflows_count_towards_their_own_limit() {
        let overflows = |count: u64| json!({ "context_overflow_count": { "avg": count } });
        assert!(reasons(&export(99, 0, overflows(1))).is_empty());
        assert!(reasons(&export(98, 0, overflows(2)))[0].starts_with("2 of 100 measured requests (2%) overflowed"));
    }

    #[test]
    fn llama_cpp_overflows_count_though_aiperf_calls_them_errors() {
        let mut export = export(95, 5, json!({}));
        assert!(reasons(&export).is_empty());
        export.records.uncounted_overflows = 5;
        assert!(reasons(&export)[0].contains("overflowed"));
    }

    #[test]
    fn a_run_that_did_not_finish_is_invalid() {
        let coverage =
            json!({ "metadata": { "submission_invalid_reasons": ["insufficient_profile_metric_coverage"] } });
        for (summary, reason) in [
            (json!({ "was_cancelled": true }), "cancelled"),
            (json!({ "is_complete": false }), "partial"),
            (json!({ "request_count": { "avg": 6 } }), "holds 5 of the 6"),
            (coverage, "responses stopped"),
        ] {
            assert!(reasons(&export(5, 0, summary))[0].contains(reason), "{reason}");
        }
        assert_eq!(reasons(&export(0, 0, json!({}))), ["no measured request succeeded"]);
    }

    #[test]
    fn a_counted_replay_must_make_every_request() {
        let rules = Rules { expected_requests: Some(24), ..Rules::default() };
        assert_eq!(judge_export(&export(23, 1, json!({})), &rules).verdict, Some(Verdict::Valid));
        let short = judge_export(&export(23, 0, json!({})), &rules);
        assert_eq!(short.reasons, ["only 23 of the 24 requests asked for were made"]);
    }

    #[test]
    fn a_folder_with_nothing_in_it_is_invalid_and_no_error() {
        let outcome = judge("absent".into(), &Rules::default()).unwrap();
        assert_eq!(outcome.verdict, Some(Verdict::Invalid));
        assert_eq!(outcome.reasons[0], "profile_export.jsonl is missing");
    }
}
