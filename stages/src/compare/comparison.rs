//! The change in each figure, at each point and over the sweep. `Comparison` is also the JSON that `--json` prints.

use rustc_hash::FxHashSet;
use serde::Serialize;

use super::estimate::{Estimate, Finding};
use super::pairs::{Pair, Side, pair};
use super::verdict::decide;
use crate::runs::figure::Better;
use crate::runs::point::{Point, label, mean_of, several_stages, simulation_note, values};
use crate::runs::receipt::{Difference, Facts};
use crate::runs::record::Params;
use crate::values::{distinct, grouped};

/// The chance that an interval misses the true change.
pub const RISK: f64 = 0.05;

pub struct Rules<'a> {
    /// The figures that decide. With none, each point's own.
    pub figures: &'a [String],
    pub margin_percent: f64,
}

#[derive(Serialize)]
pub struct Comparison {
    format: u32,
    pub verdict: Finding,
    pub reasons: Vec<String>,
    pub baseline: String,
    pub candidate: String,
    /// Each deciding figure over the whole sweep.
    pub overall: Vec<Change>,
    pub points: Vec<PointChange>,
    pub only_in_baseline: Vec<String>,
    pub only_in_candidate: Vec<String>,
}

#[derive(Serialize)]
pub struct PointChange {
    pub point: String,
    stage: String,
    params: Params,
    /// Why this pair is no evidence. Its figures then have no change.
    pub excluded: Option<String>,
    pub samples: [usize; 2],
    pub figures: Vec<Change>,
    pub differences: Vec<Difference>,
    #[serde(skip)]
    pub broke: bool,
}

#[derive(Serialize)]
pub struct Change {
    pub figure: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub baseline: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub candidate: Option<f64>,
    pub change: Option<f64>,
    pub interval: Option<[f64; 2]>,
    pub better: Option<Better>,
    pub decides: bool,
    pub verdict: Option<Finding>,
    #[serde(skip)]
    estimate: Option<Estimate>,
}

impl Change {
    fn new(figure: &str, estimate: Option<Estimate>, better: Option<Better>, risk: f64, rules: &Rules) -> Self {
        let change = Self {
            figure: figure.to_owned(),
            baseline: None,
            candidate: None,
            change: estimate.as_ref().map(Estimate::change),
            interval: estimate.as_ref().and_then(|estimate| estimate.interval(risk)),
            better,
            decides: true,
            verdict: None,
            estimate,
        };
        Self { verdict: change.finding(risk, rules), ..change }
    }

    pub fn finding(&self, risk: f64, rules: &Rules) -> Option<Finding> {
        Some(self.estimate.as_ref()?.finding(self.better?, risk, rules.margin_percent / 100.0))
    }
}

pub fn deciding(points: &[PointChange]) -> impl Iterator<Item = (&PointChange, &Change)> {
    let all = points.iter().flat_map(|point| point.figures.iter().map(move |change| (point, change)));
    all.filter(|(_, change)| change.decides && change.verdict.is_some())
}

pub fn compare(baseline: &Side, candidate: &Side, rules: &Rules) -> Comparison {
    let pairs = pair(baseline, candidate);
    let with_stage = several_stages(baseline.points.iter().chain(&candidate.points).copied());
    let points: Vec<_> =
        pairs.iter().map(|pair| compare_pair(pair, [baseline, candidate], with_stage, rules)).collect();

    let by_figure = grouped(deciding(&points).map(|(_, change)| change), |change| &change.figure);
    let whole_sweep = |changes: &Vec<&Change>| {
        let estimates: Vec<_> = changes.iter().filter_map(|change| change.estimate.as_ref()).collect();
        let risk = RISK / by_figure.len() as f64;
        Change::new(&changes[0].figure, Some(Estimate::across(&estimates)), changes[0].better, risk, rules)
    };
    let overall: Vec<_> = by_figure.iter().map(whole_sweep).collect();

    let paired: FxHashSet<*const Point> =
        pairs.iter().flat_map(|pair| [pair.baseline, pair.candidate]).map(std::ptr::from_ref).collect();
    let alone = |side: &Side| {
        let points = side.points.iter().filter(|point| !paired.contains(&std::ptr::from_ref(**point)));
        points.map(|point| point.label(with_stage)).collect()
    };
    let (verdict, mut reasons) = decide(&points, &overall, rules);
    for (role, side) in [("baseline", baseline), ("candidate", candidate)] {
        reasons.extend(simulation_note(side.points.iter().copied()).map(|note| format!("in the {role}, {note}")));
    }
    Comparison {
        format: 1,
        verdict,
        reasons,
        baseline: baseline.name.clone(),
        candidate: candidate.name.clone(),
        overall,
        points,
        only_in_baseline: alone(baseline),
        only_in_candidate: alone(candidate),
    }
}

fn compare_pair(pair: &Pair, sides: [&Side; 2], with_stage: bool, rules: &Rules) -> PointChange {
    let evidence = pair.evidence();
    let excluded = evidence.as_ref().err().cloned();
    let [before, after] = evidence.unwrap_or_else(|_| [pair.baseline.shown(), pair.candidate.shown()]);
    let own_choice = before[0].deciding_figures();
    let change = |figure: &String| {
        let estimate = Estimate::new(&values(&before, figure), &values(&after, figure)).filter(|_| excluded.is_none());
        Change {
            baseline: mean_of(&before, figure),
            candidate: mean_of(&after, figure),
            decides: match rules.figures {
                [] => own_choice.iter().any(|(name, _)| name == figure),
                chosen => chosen.contains(figure),
            },
            ..Change::new(figure, estimate, before[0].better(figure), RISK, rules)
        }
    };
    let names = distinct(before.iter().chain(&after).flat_map(|sample| sample.figures.keys()));
    let facts = [(before[0], sides[0], pair.baseline), (after[0], sides[1], pair.candidate)]
        .map(|(sample, side, point)| Facts::new(sample, &[side.fixed, &point.params]));
    PointChange {
        point: label(&pair.baseline.stage, &pair.params, with_stage),
        figures: names
            .into_iter()
            .map(change)
            .filter(|change| change.baseline.or(change.candidate).is_some())
            .collect(),
        stage: pair.baseline.stage.clone(),
        params: pair.params.clone(),
        samples: [before.len(), after.len()],
        differences: facts[0].differences(&facts[1]),
        broke: pair.candidate_broke(),
        excluded,
    }
}
