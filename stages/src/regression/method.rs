//! The test behind a nightly alarm. `docs/nightly.md` explains it.
//!
//! All of it works on logarithms, so that noise and change are relative.

use statrs::distribution::{ContinuousCDF, StudentsT};

use crate::runs::figure::Better;
use crate::stats::{mean, median, sample_variance};
use crate::values::grouped;

/// The chance of a false alarm in a night, shared by the leading figures of all points, and by all the others.
const FALSE_ALARMS_LEADING: f64 = 0.01;
const FALSE_ALARMS_OTHER: f64 = 0.001;
const FEWEST_NIGHTS: usize = 3;
/// A smaller loss is never an alarm, however quiet the history.
const SMALLEST_LOSS: f64 = 0.03;
/// A few equal readings do not prove that there is no noise.
const LEAST_NOISE: f64 = 0.003;
/// The median of this many last nights is the current level, so a new level takes over after three.
const LEVEL_NIGHTS: usize = 5;
/// A night is off the level when it is further away than both of these.
const OFF_LEVEL_DEVIATIONS: f64 = 4.0;
const OFF_LEVEL_CHANGE: f64 = 0.08;

/// One figure of one point.
pub struct Series<'a> {
    pub figure: &'a str,
    pub better: Better,
    /// It is its point's most important figure.
    pub leads: bool,
    /// Oldest first.
    pub history: Vec<f64>,
    pub value: f64,
}

pub struct Alarm {
    pub series: usize,
    pub baseline: f64,
    pub noise: f64,
    pub nights: usize,
    /// The position in the history of the baseline's latest night.
    pub last_good: usize,
}

/// The nights at a series' current level.
struct Baseline {
    series: usize,
    mean: f64,
    variance: f64,
    nights: usize,
    last: usize,
}

impl Baseline {
    fn freedom(&self) -> f64 {
        self.nights as f64 - 1.0
    }
}

pub fn judge(all: &[Series]) -> Vec<Alarm> {
    let judged = || all.iter().enumerate().filter(|(_, series)| series.history.len() >= FEWEST_NIGHTS);
    let leading = judged().filter(|(_, series)| series.leads).count();
    let (leading, other) = (leading as f64, (judged().count() - leading) as f64);

    let mut alarms = Vec::new();
    for same_figure in grouped(judged(), |(_, series)| series.figure) {
        let baselines = baselines(&same_figure);
        let (pooled, borrowed) = shared_noise(&baselines);
        for baseline in baselines {
            let series = &all[baseline.series];
            let loss = (baseline.mean - log(series.value)) * series.better.sign();
            if loss < SMALLEST_LOSS {
                continue;
            }
            let freedom = baseline.freedom() + borrowed;
            let noise = ((baseline.variance * baseline.freedom() + pooled * borrowed) / freedom).sqrt();
            let t = loss / (noise * (1.0 + 1.0 / baseline.nights as f64).sqrt());
            let chance = StudentsT::new(0.0, 1.0, freedom).map_or(1.0, |distribution| distribution.sf(t));
            if chance < if series.leads { FALSE_ALARMS_LEADING / leading } else { FALSE_ALARMS_OTHER / other } {
                let Baseline { series, mean, nights, last, .. } = baseline;
                alarms.push(Alarm { series, baseline: mean.exp(), noise, nights, last_good: last });
            }
        }
    }
    alarms.sort_by_key(|alarm| alarm.series);
    alarms
}

/// Zero is very far below any level, but not infinitely so.
fn log(value: f64) -> f64 {
    value.max(1e-12).ln()
}

fn baselines(same_figure: &[(usize, &Series)]) -> Vec<Baseline> {
    let logs: Vec<Vec<f64>> =
        same_figure.iter().map(|(_, series)| series.history.iter().copied().map(log).collect()).collect();
    // Steps between neighbours show the noise whatever the level did. Their median size is 0.954 deviations.
    let rough = |logs: &[f64]| median(logs.windows(2).map(|pair| (pair[1] - pair[0]).abs())) / 0.954;
    let typical = median(logs.iter().map(|logs| rough(logs)));
    let with_logs = same_figure.iter().zip(&logs);
    with_logs.filter_map(|((series, _), logs)| baseline(*series, logs, rough(logs).max(typical))).collect()
}

/// Leaves out odd nights, and everything before a change of level: either would pass for noise and hide a loss.
fn baseline(series: usize, logs: &[f64], rough_noise: f64) -> Option<Baseline> {
    let recent = logs.len().saturating_sub(LEVEL_NIGHTS);
    let level = median(logs[recent..].iter().copied());
    let reach = (OFF_LEVEL_DEVIATIONS * rough_noise).max(OFF_LEVEL_CHANGE);
    let is_off = |night: usize| (logs[night] - level).abs() > reach;
    let start = (1..recent).rfind(|&night| is_off(night) && is_off(night - 1)).unwrap_or(0);
    let nights: Vec<usize> = (start..logs.len()).filter(|&night| !is_off(night)).collect();
    let values: Vec<f64> = nights.iter().map(|&night| logs[night]).collect();
    if values.len() < FEWEST_NIGHTS {
        return None;
    }
    let variance = sample_variance(&values).max(LEAST_NOISE.powi(2));
    Some(Baseline { series, mean: mean(&values), variance, nights: values.len(), last: *nights.last()? })
}

/// The pooled variance of a figure, and how many degrees of freedom a point may borrow from it: all of the
/// others' when the points' variances differ only by chance, and next to none when they truly differ.
fn shared_noise(baselines: &[Baseline]) -> (f64, f64) {
    let count = baselines.len() as f64;
    if count < 2.0 {
        return (0.0, 0.0);
    }
    let sum = |term: &dyn Fn(&Baseline) -> f64| baselines.iter().map(term).sum::<f64>();
    let freedom = sum(&Baseline::freedom);
    let pooled = sum(&|baseline| baseline.variance * baseline.freedom()) / freedom;
    let scatter = sum(&|baseline| (baseline.variance / pooled - 1.0).powi(2)) / (count - 1.0);
    let by_chance = sum(&|baseline| 2.0 / baseline.freedom()) / count;
    // The scatter is itself uncertain, so only what exceeds two of its standard errors counts as real.
    let real = scatter - by_chance * (1.0 + 2.0 * (2.0 / (count - 1.0)).sqrt());
    (pooled, (2.0 / real.max(0.0)).min(freedom * (count - 1.0) / count))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::stats::simulation::noisy;

    const FIGURES: [(&str, Better); 3] =
        [("tput", Better::Higher), ("intvty", Better::Higher), ("ttft", Better::Lower)];

    /// A sweep with one noise level a point and three figures, each with noise of its own.
    fn sweep(rng: &mut fastrand::Rng, nights: usize, noises: &[f64]) -> Vec<Series<'static>> {
        let mut all = Vec::new();
        for (point, &noise) in noises.iter().enumerate() {
            for (figure, better) in FIGURES {
                let level = 100.0 * (point + 1) as f64;
                let history = (0..nights).map(|_| noisy(rng, level, noise)).collect();
                all.push(Series { figure, better, leads: figure == "tput", history, value: noisy(rng, level, noise) });
            }
        }
        all
    }

    /// The share of seeded nights on which `holds` is true of a fresh sweep.
    fn share(runs: usize, nights: usize, noises: &[f64], holds: impl Fn(Vec<Series>) -> bool) -> f64 {
        let mut rng = fastrand::Rng::with_seed(7);
        (0..runs).filter(|_| holds(sweep(&mut rng, nights, noises))).count() as f64 / runs as f64
    }

    fn flags_a_drop(mut all: Vec<Series>) -> bool {
        all[0].value *= 0.9;
        judge(&all).iter().any(|alarm| alarm.series == 0)
    }

    fn any_alarm(all: Vec<Series>) -> bool {
        !judge(&all).is_empty()
    }

    #[test]
    fn two_percent_noise_meets_both_error_rates() {
        let runs = std::env::var("SIMULATED_NIGHTS").map_or(6000, |count| count.parse().unwrap());
        for nights in [5, 14, 30] {
            let (found, false_alarms) =
                (share(runs, nights, &[0.02; 20], flags_a_drop), share(runs, nights, &[0.02; 20], any_alarm));
            println!("{nights} nights: found {found}, false alarms {false_alarms}");
            assert!(found >= if nights < 14 { 0.85 } else { 0.95 } && false_alarms < 0.02);
        }
    }

    #[test]
    fn a_single_point_is_judged_as_well() {
        assert!(share(2000, 14, &[0.02], flags_a_drop) >= 0.95);
        assert!(share(2000, 14, &[0.02], any_alarm) < 0.02);
    }

    #[test]
    fn noisy_points_neither_cry_wolf_nor_hide_a_quiet_one() {
        let noises: Vec<f64> = (0..20).map(|point| if point % 4 == 3 { 0.06 } else { 0.01 }).collect();
        assert!(share(500, 30, &noises, any_alarm) < 0.03);
        assert!(share(500, 30, &noises, flags_a_drop) > 0.99);
    }

    fn is_alarm(better: Better, history: &[f64], value: f64) -> bool {
        !judge(&[Series { figure: "x", better, leads: true, history: history.to_vec(), value }]).is_empty()
    }

    const STEADY: [f64; 8] = [100.0, 101.0, 99.0, 100.5, 99.5, 100.0, 101.0, 99.0];

    #[test]
    fn only_a_loss_that_matters_is_an_alarm() {
        assert!(is_alarm(Better::Higher, &STEADY, 0.0) && is_alarm(Better::Lower, &STEADY, 110.0));
        assert!(!is_alarm(Better::Higher, &STEADY, 150.0) && !is_alarm(Better::Lower, &STEADY, 50.0));
        assert!(!is_alarm(Better::Higher, &[100.0; 30], 98.0));
        assert!(!is_alarm(Better::Higher, &STEADY[..2], 50.0));
    }

    #[test]
    fn an_odd_night_or_an_old_level_does_not_hide_a_loss() {
        assert!(is_alarm(Better::Higher, &[&STEADY[..], &[40.0], &STEADY].concat(), 90.0));
        assert!(is_alarm(Better::Higher, &[STEADY.map(|value| value * 0.7), STEADY].concat(), 90.0));
    }

    #[test]
    fn a_lasting_loss_is_an_alarm_for_three_nights() {
        let alarms =
            [0, 1, 2, 3, 4].map(|low| is_alarm(Better::Higher, &[&STEADY[..], &vec![80.0; low]].concat(), 80.0));
        assert_eq!(alarms, [true, true, true, false, false]);
    }
}
