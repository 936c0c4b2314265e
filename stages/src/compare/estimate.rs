//! A relative change with its uncertainty.

use serde::Serialize;
use statrs::distribution::{ContinuousCDF, StudentsT};

use crate::runs::figure::Better;
use crate::stats::{mean, sample_variance};

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Finding {
    Better,
    Worse,
    Same,
    Inconclusive,
}

/// The logarithm of the ratio of two means.
#[derive(Clone)]
pub struct Estimate {
    log_ratio: f64,
    /// The variance that each mean adds, with its degrees of freedom. `None` without repeats on both sides.
    spread: Option<Vec<(f64, f64)>>,
}

/// Stands in for a mean of zero, as a share of the other mean.
const NEARLY_NOTHING: f64 = 1e-6;

impl Estimate {
    /// `None` where a ratio means nothing: a side has no values, or a negative mean.
    pub fn new(baseline: &[f64], candidate: &[f64]) -> Option<Self> {
        let (before, after) = (mean(baseline), mean(candidate));
        if ![before, after].iter().all(|mean| (0.0..f64::INFINITY).contains(mean)) {
            return None;
        }
        let floor = (before.max(after) * NEARLY_NOTHING).max(f64::MIN_POSITIVE);
        let log_ratio = (after.max(floor) / before.max(floor)).ln();
        // The ratio to a stand-in is so large that any spread would look small beside it. Stretched by as much, the
        // interval leaves out "no change" only when the other mean is itself surely above zero.
        let stretch = if before.min(after) < floor { log_ratio.powi(2) } else { 1.0 };
        let spread = |values: &[f64]| {
            let (count, centre) = (values.len() as f64, mean(values).max(floor));
            (count > 1.0).then(|| (stretch * sample_variance(values) / centre / centre / count, count - 1.0))
        };
        Some(Self { log_ratio, spread: [baseline, candidate].into_iter().map(spread).collect() })
    }

    /// The geometric mean of independent estimates. Those without repeats count only when none has them.
    pub fn across(all: &[&Self]) -> Self {
        let repeated = all.iter().any(|estimate| estimate.has_repeats());
        let used: Vec<_> = all.iter().filter(|estimate| estimate.has_repeats() == repeated).collect();
        let count = used.len() as f64;
        let parts = used.iter().flat_map(|estimate| estimate.spread.iter().flatten());
        Self {
            log_ratio: used.iter().map(|estimate| estimate.log_ratio).sum::<f64>() / count,
            spread: repeated.then(|| parts.map(|(variance, freedom)| (variance / count.powi(2), *freedom)).collect()),
        }
    }

    pub fn has_repeats(&self) -> bool {
        self.spread.is_some()
    }

    pub fn change(&self) -> f64 {
        self.log_ratio.exp_m1()
    }

    /// Welch's interval for the change, which misses it with the chance `risk`.
    pub fn interval(&self, risk: f64) -> Option<[f64; 2]> {
        let parts = self.spread.as_ref()?;
        let variance: f64 = parts.iter().map(|(variance, _)| variance).sum();
        let freedom =
            variance.powi(2) / parts.iter().map(|(variance, freedom)| variance.powi(2) / freedom).sum::<f64>();
        // Identical repeats leave no variance and no degrees of freedom.
        let t = StudentsT::new(0.0, 1.0, freedom).map_or(0.0, |student| student.inverse_cdf(1.0 - risk / 2.0));
        Some([-t, t].map(|t| (self.log_ratio + t * variance.sqrt()).exp_m1().min(f64::MAX)))
    }

    /// A change that surely stays within `margin` is none, even when it surely is not zero.
    pub fn finding(&self, better: Better, risk: f64, margin: f64) -> Finding {
        match self.interval(risk) {
            Some([low, high]) if -margin <= low && high <= margin => Finding::Same,
            Some([low, high]) if low > 0.0 || high < 0.0 => {
                if self.log_ratio * better.sign() > 0.0 {
                    Finding::Better
                } else {
                    Finding::Worse
                }
            }
            _ => Finding::Inconclusive,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::stats::simulation::noisy;

    #[test]
    fn the_interval_is_the_textbook_one() {
        // Both sides have a relative variance of 1e-4, so there are 4 degrees of freedom and t is 2.7764.
        let [low, high] = Estimate::new(&[99.0, 100.0, 101.0], &[108.9, 110.0, 111.1]).unwrap().interval(0.05).unwrap();
        let half = 2.776445 * (2e-4_f64 / 3.0).sqrt();
        assert!((low - (1.1 / half.exp() - 1.0)).abs() < 1e-6 && (high - (1.1 * half.exp() - 1.0)).abs() < 1e-6);
    }

    #[test]
    fn the_interval_covers_the_true_change() {
        let mut rng = fastrand::Rng::with_seed(3);
        let covers = |_: &u32| {
            let baseline = [0; 4].map(|_| noisy(&mut rng, 100.0, 0.02));
            let candidate = [0; 5].map(|_| noisy(&mut rng, 110.0, 0.05));
            let [low, high] = Estimate::new(&baseline, &candidate).unwrap().interval(0.05).unwrap();
            (low..high).contains(&0.1)
        };
        let covered = (0..2000).filter(covers).count();
        assert!((1870..1940).contains(&covered), "{covered} of 2000");
    }

    #[test]
    fn findings() {
        let find = |a: &[f64], b: &[f64]| Estimate::new(a, b).unwrap().finding(Better::Higher, 0.05, 0.02);
        let steady = [100.0, 100.2, 99.8];
        assert_eq!(find(&steady, &[110.0, 110.2, 109.8]), Finding::Better);
        assert_eq!(find(&steady, &[0.0, 0.0]), Finding::Worse);
        assert_eq!(find(&steady, &[101.0, 101.2, 100.8]), Finding::Same);
        assert_eq!(find(&[0.0, 0.0], &[0.0, 0.0]), Finding::Same);
        assert_eq!(find(&[0.0; 3], &[0.0, 0.0, 0.01]), Finding::Inconclusive);
        assert_eq!(find(&steady, &[80.0, 130.0, 105.0]), Finding::Inconclusive);
        assert_eq!(find(&steady, &[200.0]), Finding::Inconclusive);
        assert!(Estimate::new(&steady, &[]).is_none());
    }
}
