//! From matched points to one verdict. `Comparison` is also the JSON that `--json` prints.

use rustc_hash::FxHashSet;
use serde::Serialize;

use super::estimate::{Estimate, Finding};
use super::pairs::{Pair, Side, pair};
use crate::runs::figure::{Better, percent_change};
use crate::runs::point::{Point, mean_of, several_stages, values};
use crate::runs::receipt::{Difference, Facts};
use crate::runs::record::{Params, distinct, grouped};

/// The chance that an interval misses the true change.
const RISK: f64 = 0.05;

pub struct Rules<'a> {
    /// The figures that decide. With none, each point's own.
    pub figures: &'a [String],
    pub margin: f64,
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
    broke: bool,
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
        Self {
            figure: figure.to_owned(),
            baseline: None,
            candidate: None,
            change: estimate.as_ref().map(Estimate::change),
            interval: estimate.as_ref().and_then(|estimate| estimate.interval(risk)),
            better,
            decides: true,
            verdict: estimate
                .as_ref()
                .zip(better)
                .map(|(estimate, better)| estimate.finding(better, risk, rules.margin)),
            estimate,
        }
    }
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
    let (verdict, reasons) = decide(&points, &overall, rules);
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
    let matched = Point { stage: pair.baseline.stage.clone(), params: pair.params.clone(), samples: Vec::new() };
    PointChange {
        point: matched.label(with_stage),
        figures: names
            .into_iter()
            .map(change)
            .filter(|change| change.baseline.or(change.candidate).is_some())
            .collect(),
        stage: matched.stage,
        params: matched.params,
        samples: [before.len(), after.len()],
        differences: facts[0].differences(&facts[1]),
        broke: pair.candidate_broke(),
        excluded,
    }
}

fn deciding(points: &[PointChange]) -> impl Iterator<Item = (&PointChange, &Change)> {
    let all = points.iter().flat_map(|point| point.figures.iter().map(move |change| (point, change)));
    all.filter(|(_, change)| change.decides && change.verdict.is_some())
}

fn decide(points: &[PointChange], overall: &[Change], rules: &Rules) -> (Finding, Vec<String>) {
    // A gain must show over the whole sweep. A loss counts at a single point too, once it is clear even
    // allowing for the number of points looked at.
    let risk = RISK / deciding(points).count() as f64;
    let clear = |change: &Change| Some(change.estimate.as_ref()?.finding(change.better?, risk, rules.margin));
    let describe = |change: &Change| format!("{} {}", change.figure, percent_change(change.change.unwrap_or_default()));
    let with = |finding| overall.iter().filter(move |change| change.verdict == Some(finding));
    let mut changed: Vec<(Finding, String)> = Vec::new();
    for finding in [Finding::Better, Finding::Worse] {
        changed.extend(with(finding).map(|change| (finding, describe(change))));
        let locally = deciding(points).filter(|(_, change)| clear(change) == Some(finding));
        let unlike_sweep = locally.filter(|(_, change)| with(finding).all(|whole| whole.figure != change.figure));
        changed
            .extend(unlike_sweep.map(|(point, change)| (finding, format!("{} at {}", describe(change), point.point))));
    }
    let any = |finding| changed.iter().any(|(found, _)| *found == finding);
    let (gained, lost) = (any(Finding::Better), any(Finding::Worse));
    let broke = points.iter().find(|point| point.broke);

    let (verdict, lead) = match broke {
        _ if lost && !gained => (Finding::Worse, None),
        _ if lost => (Finding::Inconclusive, Some("a trade-off; --figure chooses what decides".to_owned())),
        Some(point) => {
            (Finding::Inconclusive, Some(format!("at {}, not every sample of the candidate is valid", point.point)))
        }
        None if with(Finding::Better).next().is_some() => (Finding::Better, None),
        None if !gained && !overall.is_empty() && with(Finding::Same).count() == overall.len() => {
            (Finding::Same, Some(format!("every deciding figure is within {}%", rules.margin * 100.0)))
        }
        None => (Finding::Inconclusive, Some(why_unknown(points, overall))),
    };
    let mut reasons: Vec<String> = lead.into_iter().chain(changed.into_iter().map(|(_, text)| text)).collect();
    let counted =
        points.iter().filter(|point| point.figures.iter().any(|change| change.decides && change.interval.is_some()));
    let left_out = points.len() - counted.count();
    if left_out > 0 && left_out < points.len() {
        reasons.push(format!("{left_out} of {} points gave no evidence", points.len()));
    }
    (verdict, reasons)
}

fn why_unknown(points: &[PointChange], overall: &[Change]) -> String {
    match points.first().map(|point| &point.excluded) {
        None => "no point is on both sides".into(),
        Some(Some(reason)) if points.iter().all(|point| point.excluded.is_some()) => reason.clone(),
        _ if overall.is_empty() => "no figure says which way is better; add `better` to the stage's data.json".into(),
        _ if overall.iter().all(|change| change.interval.is_none()) => {
            "without repeats a change cannot be told from noise; run both sides with --repeat 3".into()
        }
        _ => "over the whole sweep the change is within the noise; more repeats would narrow it".into(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::outcome::Verdict;
    use crate::runs::point::Sample;
    use crate::stats::simulation::noisy;

    /// Three repeats a point, with 2% noise around these throughputs and steady latencies.
    fn sweep(rng: &mut fastrand::Rng, throughputs: &[f64]) -> Vec<Point> {
        let point = |(conc, &level): (usize, &f64)| {
            let sample = |_| {
                let figures = [("tput_per_gpu", level), ("intvty_p90", 50.0), ("ttft_p50_s", 1.0)];
                let figures =
                    figures.into_iter().map(|(name, level)| (name.into(), noisy(rng, level, 0.02).into())).collect();
                Sample { verdict: Some(Verdict::Valid), figures, ..Sample::default() }
            };
            let params = Params::from_iter([("conc".into(), conc.into())]);
            Point { stage: "measure".into(), params, samples: (0..3).map(sample).collect() }
        };
        throughputs.iter().enumerate().map(point).collect()
    }

    /// How many of 100 seeded comparisons with a flat sweep give one of these verdicts.
    fn count(candidate: &[f64], verdicts: &[Finding]) -> usize {
        let (mut rng, fixed) = (fastrand::Rng::with_seed(11), Params::new());
        let hit = |_: &u32| {
            let sweeps = [sweep(&mut rng, &vec![100.0; candidate.len()]), sweep(&mut rng, candidate)];
            let [a, b] = sweeps.each_ref().map(|points| Side {
                name: String::new(),
                points: points.iter().collect(),
                fixed: &fixed,
            });
            verdicts.contains(&compare(&a, &b, &Rules { figures: &[], margin: 0.02 }).verdict)
        };
        (0..100).filter(hit).count()
    }

    #[test]
    fn many_points_do_not_turn_noise_into_a_verdict() {
        assert!(count(&[100.0; 20], &[Finding::Better, Finding::Worse]) <= 5);
    }

    #[test]
    fn a_small_gain_at_every_point_adds_up() {
        assert!(count(&[104.0; 10], &[Finding::Better]) >= 93);
    }

    #[test]
    fn a_collapse_at_one_point_is_never_better() {
        assert_eq!(count(&[150.0, 150.0, 150.0, 150.0, 40.0], &[Finding::Better]), 0);
    }
}
