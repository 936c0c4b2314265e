//! `pipe accuracy`: holds lm-eval's GSM8K score against a pass mark, and writes `data.json`.

use std::process::ExitCode;

use anyhow::{Context, ensure};
use camino::{Utf8Path, Utf8PathBuf};
use serde_json::{Value, json};

use crate::judge::percent;
use crate::outcome::{Outcome, Verdict};

const QUESTIONS_IN_GSM8K: u64 = 1319;

#[derive(clap::Args)]
pub struct Args {
    /// The folder of lm-eval's result file
    folder: Utf8PathBuf,
    /// The share of questions to get right [default: InferenceX's mark for the model]
    #[arg(long)]
    pass_mark: Option<f64>,
    /// InferenceX's name for the model family
    #[arg(long, default_value = "")]
    model_prefix: String,
}

/// As of August 2026.
fn inferencex_mark(model_prefix: &str) -> f64 {
    match model_prefix {
        "glm5" | "qwen3.5" => 0.94,
        "glm5.1" => 0.93,
        "minimaxm2.5" => 0.92,
        "dsr1" | "dsv4" | "gptoss" => 0.91,
        _ => 0.90,
    }
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let mark = args.pass_mark.unwrap_or_else(|| inferencex_mark(&args.model_prefix));
    ensure!((0.0..=1.0).contains(&mark), "the pass mark is a share, from 0 to 1");
    let files = args.folder.read_dir_utf8().with_context(|| format!("cannot read {}", args.folder))?;
    let file = files.flatten().map(|entry| entry.into_path()).find(|path| path.extension() == Some("json"));
    let file = file.with_context(|| format!("{} holds no result of lm-eval", args.folder))?;
    let outcome = judge(&crate::text::read_json(&file)?, mark).with_context(|| format!("{file} has no GSM8K score"))?;
    outcome.conclude(Utf8Path::new("."))
}

/// Both ways of finding the answer in a reply must reach the mark, as in InferenceX.
fn judge(results: &Value, mark: f64) -> Option<Outcome> {
    let score = |name: &str| results["results"]["gsm8k"][name].as_f64();
    let (strict, flexible) = (score("exact_match,strict-match")?, score("exact_match,flexible-extract")?);
    let questions = results["n-samples"]["gsm8k"]["effective"].as_u64()?;
    let figures = json!({
        "accuracy": strict,
        "accuracy_flexible": flexible,
        "questions": questions,
        "pass_mark": mark,
        "standard_error": score("exact_match_stderr,strict-match"),
    });
    let mut outcome = Outcome {
        verdict: Some(Verdict::Valid),
        figures: figures.as_object()?.clone(),
        workload: json!({
            "task": "gsm8k",
            "prompts": results["task_hashes"]["gsm8k"],
            "generation": results["configs"]["gsm8k"]["generation_kwargs"],
        }),
        ..Outcome::default()
    };
    for (name, score) in [("strict", strict), ("flexible", flexible)].into_iter().filter(|(_, score)| *score < mark) {
        let reason = format!("the {name} score of {} is under the pass mark of {}", percent(score), percent(mark));
        outcome.demote(Verdict::Invalid, reason);
    }
    if questions != QUESTIONS_IN_GSM8K {
        outcome.reasons.push(format!("it asked {questions} questions, not GSM8K's {QUESTIONS_IN_GSM8K}"));
    }
    if mark == 0.0 {
        outcome.warnings.push("the pass mark is 0, so any score passes".into());
    }
    Some(outcome)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn judged(strict: f64, flexible: f64, mark: f64) -> Outcome {
        let scores = json!({ "exact_match,strict-match": strict, "exact_match,flexible-extract": flexible });
        judge(&json!({ "results": { "gsm8k": scores }, "n-samples": { "gsm8k": { "effective": 1319 } } }), mark)
            .unwrap()
    }

    #[test]
    fn both_scores_must_reach_the_mark() {
        assert_eq!(judged(0.9, 0.95, 0.9).verdict, Some(Verdict::Valid));
        assert_eq!(judged(0.89, 0.95, 0.9).verdict, Some(Verdict::Invalid));
        let low = judged(0.95, 0.93, inferencex_mark("glm5"));
        assert_eq!(low.reasons, ["the flexible score of 93% is under the pass mark of 94%"]);
    }

    #[test]
    fn a_missing_score_is_no_pass() {
        assert!(judge(&json!({ "results": { "gsm8k": {} } }), 0.0).is_none());
    }
}
