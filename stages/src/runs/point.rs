//! A run as points: what was measured at each combination of params, and whether it counts as evidence.

use std::collections::BTreeSet;

use camino::Utf8PathBuf;
use jiff::Timestamp;
use rustc_hash::{FxHashMap, FxHashSet};
use serde::Deserialize;
use serde_json::{Map, Value};

use super::figure::{self, Better};
use super::record::{Params, Run, Stage, assignments, param};
use crate::outcome::{SIMULATED, Verdict};
use crate::stats::mean;
use crate::values::{distinct, grouped, plain};

pub struct Point {
    /// The measure stage, or a stage that reports figures without one.
    pub stage: String,
    pub params: Params,
    /// One a repeat, and never none.
    pub samples: Vec<Sample>,
}

/// One measurement, with all that its companions and summaries reported.
#[derive(Default)]
pub struct Sample {
    pub attempt: Option<String>,
    /// `None`: it was never measured, and `reasons` says why.
    pub verdict: Option<Verdict>,
    pub reasons: Vec<String>,
    pub warnings: Vec<String>,
    pub workload: Value,
    pub figures: Map<String, Value>,
    pub better: Map<String, Value>,
    pub settings: Map<String, Value>,
    pub captures: Vec<Value>,
    /// The folder of its receipts.
    pub record: Option<Utf8PathBuf>,
    pub taken: Option<Timestamp>,
    pub cached: bool,
}

impl Run {
    pub fn points(&self) -> Vec<Point> {
        let taking_part = self.stages.iter().filter(|stage| takes_part(stage));
        let subjects = grouped(taking_part, |stage| subject(stage));
        let reporting = subjects.iter().filter(|members| members.iter().any(|stage| reports(stage)));
        let reporting_names: FxHashSet<&String> = reporting.map(|members| &anchor(members).name).collect();

        let mut samples = Vec::new();
        for members in &subjects {
            let anchor = anchor(members);
            // A stage that reports at other points and did not finish here is a bad point, not an absent one.
            let is_lost = !matches!(anchor.status.as_str(), "ran" | "cached") && reporting_names.contains(&anchor.name);
            if is_lost || members.iter().any(|stage| reports(stage)) {
                for (params, members) in variants(anchor, members) {
                    samples.push((&anchor.name, params, self.sample(anchor, &members)));
                }
            }
        }
        let points = grouped(samples, |(stage, params, _)| (*stage, *params)).into_iter();
        points
            .map(|repeats| Point {
                stage: repeats[0].0.clone(),
                params: repeats[0].1.clone(),
                samples: repeats.into_iter().map(|(.., sample)| sample).collect(),
            })
            .collect()
    }

    fn sample(&self, anchor: &Stage, members: &[&Stage]) -> Sample {
        let mut sample = Sample {
            attempt: anchor.attempt.clone(),
            record: anchor.record.as_ref().map(|record| self.dir.join(record)),
            taken: anchor.taken,
            cached: anchor.status == "cached",
            ..Sample::default()
        };
        if !matches!(anchor.status.as_str(), "ran" | "cached" | "failed") {
            let cause = anchor.error.as_ref().or(anchor.reason.as_ref());
            sample.reasons.push(cause.map_or(anchor.status.clone(), |cause| format!("{}: {cause}", anchor.status)));
            return sample;
        }
        let is_judged = members.iter().any(|stage| !stage.data["verdict"].is_null());
        sample.verdict = Some(if is_judged { Verdict::Canonical } else { Verdict::Valid });
        members.iter().for_each(|stage| sample.absorb(stage, anchor));
        sample.reasons = distinct(sample.reasons);
        sample.warnings = distinct(sample.warnings);
        sample
    }
}

fn takes_part(stage: &Stage) -> bool {
    !matches!(stage.kind.as_str(), "service" | "warmup")
}

/// The id of the stage whose work this one describes.
fn subject(stage: &Stage) -> &str {
    let upstream = stage.trial.as_ref().or(stage.measurement.as_ref());
    upstream.filter(|_| stage.kind != "measure").unwrap_or(&stage.id)
}

fn has_figures(stage: &Stage) -> bool {
    stage.data["figures"].as_object().is_some_and(|figures| !figures.is_empty())
}

fn reports(stage: &Stage) -> bool {
    stage.kind == "measure" || has_figures(stage) || stage.data["verdict"] == "invalid"
}

/// Of the stages that share a subject, the subject itself.
fn anchor<'a>(members: &[&'a Stage]) -> &'a Stage {
    members.iter().find(|stage| stage.id == subject(stage)).unwrap_or(&members[0])
}

/// A summary can read swept params that its measurement does not. Each such variant is a point, made of the members
/// that agree with its params.
fn variants<'a>(anchor: &'a Stage, members: &[&'a Stage]) -> Vec<(&'a Params, Vec<&'a Stage>)> {
    let same_params = grouped(0..members.len(), |&index| &members[index].params);
    let positions: FxHashMap<_, _> = same_params.iter().map(|same| (&members[same[0]].params, same)).collect();
    let shapes = distinct(positions.keys().map(|params| params.keys().collect::<Vec<_>>()));
    let agreeing = |params: &Params| -> Vec<&'a Stage> {
        let part = |names: &Vec<&String>| -> Option<Params> {
            names.iter().map(|&name| Some((name.clone(), params.get(name)?.clone()))).collect()
        };
        let found = shapes.iter().filter_map(|names| positions.get(&part(names)?).copied());
        BTreeSet::from_iter(found.flatten()).into_iter().map(|&index| members[index]).collect()
    };
    let with_figures = members.iter().copied().filter(|stage| has_figures(stage));
    let candidates = distinct(with_figures.chain([anchor]).map(|stage| &stage.params));
    let mut variants: Vec<_> = candidates.into_iter().map(|params| (params, agreeing(params))).collect();
    let mut narrower = FxHashSet::default();
    for (params, members) in &variants {
        narrower.extend(members.iter().map(|stage| &stage.params).filter(|own| own.len() < params.len()));
    }
    variants.retain(|(params, _)| !narrower.contains(params));
    variants
}

impl Sample {
    fn absorb(&mut self, stage: &Stage, anchor: &Stage) {
        let list = |name: &str| stage.data[name].as_array().into_iter().flatten();
        let table = |name: &str| stage.data[name].as_object().cloned().unwrap_or_default();
        self.reasons.extend(list("reasons").map(plain));
        self.warnings.extend(list("warnings").map(plain));
        match Option::<Verdict>::deserialize(&stage.data["verdict"]) {
            Ok(None) => {}
            Ok(verdict) => self.verdict = self.verdict.min(verdict),
            Err(error) => self.invalidate(format!("the verdict of {}: {error}", stage.name)),
        }
        if stage.status == "failed" && stage.data["verdict"] != "invalid" {
            let cause = format!("{} failed: {}", stage.name, stage.error.as_deref().unwrap_or("see its log"));
            if stage.id == anchor.id || has_figures(stage) { self.invalidate(cause) } else { self.warnings.push(cause) }
        }
        if !stage.data["workload"].is_null() {
            self.workload = stage.data["workload"].clone();
        }
        for (name, value) in table("figures") {
            let taken = self.figure(&name).is_some_and(|earlier| value.as_f64() != Some(earlier));
            self.figures.insert(if taken { format!("{}.{name}", stage.name) } else { name }, value);
        }
        self.better.extend(table("better"));
        self.settings.extend(table("settings"));
        if list("captures").next().is_some() {
            self.captures = list("captures").cloned().collect();
        }
    }

    fn invalidate(&mut self, reason: String) {
        self.verdict = Some(Verdict::Invalid);
        self.reasons.push(reason);
    }

    pub fn is_evidence(&self) -> bool {
        self.verdict >= Some(Verdict::Valid)
    }

    pub fn figure(&self, name: &str) -> Option<f64> {
        self.figures.get(name)?.as_f64()
    }

    pub fn better(&self, figure: &str) -> Option<Better> {
        self.better.get(figure).map_or_else(|| figure::better(figure), |declared| Better::deserialize(declared).ok())
    }

    /// The figures that verdicts rest on, the leading one first.
    pub fn deciding_figures(&self) -> Vec<(&str, Better)> {
        let known = self.figures.iter().filter(|(_, value)| value.is_number());
        let mut directed = known.filter_map(|(name, _)| Some((name.as_str(), self.better(name)?)));
        let leading = directed.next();
        let others = directed.filter(|(name, _)| figure::DECIDING.contains(name) || self.better.contains_key(*name));
        leading.into_iter().chain(others).collect()
    }
}

pub fn verdict_name(verdict: Option<Verdict>) -> &'static str {
    match verdict {
        None => "not measured",
        Some(Verdict::Invalid) => "invalid",
        Some(Verdict::Diagnostic) => "diagnostic",
        Some(Verdict::Valid) => "valid",
        Some(Verdict::Canonical) => "canonical",
    }
}

pub fn values(samples: &[&Sample], figure: &str) -> Vec<f64> {
    samples.iter().filter_map(|sample| sample.figure(figure)).collect()
}

pub fn mean_of(samples: &[&Sample], figure: &str) -> Option<f64> {
    Some(values(samples, figure)).filter(|values| !values.is_empty()).map(|values| mean(&values))
}

impl Point {
    /// The valid samples, each execution once.
    pub fn evidence(&self) -> Vec<&Sample> {
        let valid = self.samples.iter().enumerate().filter(|(_, sample)| sample.is_evidence());
        let executions = grouped(valid, |(index, sample)| sample.attempt.as_ref().ok_or(*index));
        executions.iter().map(|same| same[0].1).collect()
    }

    /// The samples that stand for this point: its evidence, or failing that all of them.
    pub fn shown(&self) -> Vec<&Sample> {
        Some(self.evidence()).filter(|valid| !valid.is_empty()).unwrap_or_else(|| self.samples.iter().collect())
    }

    pub fn verdict(&self) -> Option<Verdict> {
        self.shown().iter().filter_map(|sample| sample.verdict).min()
    }

    pub fn value(&self, figure: &str) -> Option<f64> {
        mean_of(&self.shown(), figure)
    }

    pub fn has_evidence(&self) -> bool {
        self.samples.iter().any(Sample::is_evidence)
    }

    pub fn label(&self, with_stage: bool) -> String {
        label(&self.stage, &self.params, with_stage)
    }

    /// Equal for points of any run that agree on `axes`, whether that run swept them or fixed them.
    pub fn identity(&self, axes: &[&str], fixed: &Params) -> String {
        let values: Vec<_> = axes.iter().map(|axis| self.params.get(*axis).or_else(|| param(fixed, axis))).collect();
        serde_json::json!([self.stage, values]).to_string()
    }
}

/// A point's params, after its stage's name where that is needed to tell it from another.
pub fn label(stage: &str, params: &Params, with_stage: bool) -> String {
    match (params.is_empty(), with_stage) {
        (true, _) => stage.to_owned(),
        (false, true) => format!("{stage} {}", assignments(params)),
        (false, false) => assignments(params),
    }
}

/// What must be said beside these points, if a simulated server gave any of them.
pub fn simulation_note<'a>(points: impl IntoIterator<Item = &'a Point>) -> Option<String> {
    let mut samples = points.into_iter().flat_map(|point| &point.samples);
    samples.any(|sample| sample.workload["simulated"] == true).then(|| SIMULATED.into())
}

pub fn several_stages<'a>(points: impl IntoIterator<Item = &'a Point>) -> bool {
    distinct(points.into_iter().map(|point| &point.stage)).len() > 1
}

/// The names of the params that any of these points has.
pub fn axes<'a>(points: impl IntoIterator<Item = &'a Point>) -> Vec<&'a str> {
    distinct(points.into_iter().flat_map(|point| point.params.keys().map(String::as_str)))
}
