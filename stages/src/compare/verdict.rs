//! From the changes at each point, and over the sweep, to one verdict with its reasons.

use super::comparison::{Change, PointChange, RISK, Rules, deciding};
use super::estimate::Finding;
use crate::runs::figure::percent_change;

/// A gain must show over the whole sweep. A loss counts at a single point too.
pub fn decide(points: &[PointChange], overall: &[Change], rules: &Rules) -> (Finding, Vec<String>) {
    let [gains, losses] = [Finding::Better, Finding::Worse].map(|finding| clear(finding, points, overall, rules));
    let over_sweep = |finding| overall.iter().filter(|change| change.verdict == Some(finding)).count();

    let (verdict, lead) = if !losses.is_empty() && gains.is_empty() {
        (Finding::Worse, None)
    } else if !losses.is_empty() {
        (Finding::Inconclusive, Some("a trade-off; --figure chooses what decides".to_owned()))
    } else if let Some(point) = points.iter().find(|point| point.broke) {
        (Finding::Inconclusive, Some(format!("at {}, not every sample of the candidate is valid", point.point)))
    } else if over_sweep(Finding::Better) > 0 {
        (Finding::Better, None)
    } else if gains.is_empty() && !overall.is_empty() && over_sweep(Finding::Same) == overall.len() {
        (Finding::Same, Some(format!("every deciding figure is within {}%", rules.margin_percent)))
    } else {
        (Finding::Inconclusive, Some(why_unknown(points, overall)))
    };
    let mut reasons: Vec<String> = lead.into_iter().chain(gains).chain(losses).collect();
    let counts = |point: &PointChange| point.figures.iter().any(|change| change.decides && change.interval.is_some());
    let left_out = points.iter().filter(|point| !counts(point)).count();
    if left_out > 0 && left_out < points.len() {
        reasons.push(format!("{left_out} of {} points gave no evidence", points.len()));
    }
    (verdict, reasons)
}

/// The figures with this finding over the sweep, then those that have it only at a point. There it must be clear
/// even allowing for the number of points looked at.
fn clear(finding: Finding, points: &[PointChange], overall: &[Change], rules: &Rules) -> Vec<String> {
    let describe = |change: &Change| format!("{} {}", change.figure, percent_change(change.change.unwrap_or_default()));
    let over_sweep: Vec<_> = overall.iter().filter(|change| change.verdict == Some(finding)).collect();
    let risk = RISK / deciding(points).count() as f64;
    let at_a_point = deciding(points)
        .filter(|(_, change)| over_sweep.iter().all(|whole| whole.figure != change.figure))
        .filter(|(_, change)| change.finding(risk, rules) == Some(finding))
        .map(|(point, change)| format!("{} at {}", describe(change), point.point));
    over_sweep.iter().map(|change| describe(change)).chain(at_a_point).collect()
}

fn why_unknown(points: &[PointChange], overall: &[Change]) -> String {
    match points.first().map(|point| &point.excluded) {
        None => "no point is on both sides".into(),
        Some(Some(reason)) if points.iter().all(|point| point.excluded.is_some()) => reason.clone(),
        _ if overall.is_empty() => {
            "no deciding figure can be compared; `better` in a stage's data.json names one".into()
        }
        _ if overall.iter().all(|change| change.interval.is_none()) => {
            "without repeats a change cannot be told from noise; run both sides with --repeat 3".into()
        }
        _ => "over the whole sweep the change is within the noise; more repeats would narrow it".into(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::compare::comparison::compare;
    use crate::compare::pairs::Side;
    use crate::outcome::Verdict;
    use crate::runs::point::{Point, Sample};
    use crate::runs::record::Params;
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

    fn verdict(sweeps: &[Vec<Point>; 2]) -> Finding {
        let fixed = Params::new();
        let [a, b] = sweeps.each_ref().map(|points| Side {
            name: String::new(),
            points: points.iter().collect(),
            fixed: &fixed,
        });
        compare(&a, &b, &Rules { figures: &[], margin_percent: 2.0 }).verdict
    }

    /// How many of 100 seeded comparisons with a flat sweep give one of these verdicts.
    fn count(candidate: &[f64], verdicts: &[Finding]) -> usize {
        let (mut rng, flat) = (fastrand::Rng::with_seed(11), vec![100.0; candidate.len()]);
        let found = (0..100).map(|_| verdict(&[sweep(&mut rng, &flat), sweep(&mut rng, candidate)]));
        found.filter(|found| verdicts.contains(found)).count()
    }

    #[test]
    fn a_candidate_that_fails_more_often_is_never_better() {
        let with_failures = |counts: [usize; 2]| {
            let mut rng = fastrand::Rng::with_seed(11);
            let mut sweeps = [100.0, 150.0].map(|level| sweep(&mut rng, &[level; 4]));
            for (points, count) in sweeps.iter_mut().zip(counts) {
                points[0].samples[..count].iter_mut().for_each(|sample| sample.verdict = Some(Verdict::Invalid));
            }
            verdict(&sweeps)
        };
        assert_eq!([[1, 1], [1, 3]].map(with_failures), [Finding::Better, Finding::Inconclusive]);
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
