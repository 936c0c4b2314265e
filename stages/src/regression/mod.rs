//! Judging each point of a scheduled run against its own recent history.

mod method;

use std::fmt;

use camino::Utf8Path;
use serde::{Deserialize, Serialize};

use crate::runs::figure::{number, percent_change};
use crate::runs::history;
use crate::runs::point::{mean_of, several_stages};
use crate::runs::receipt::{Difference, Facts};
use crate::runs::record::{Params, Run};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Regression {
    pub point: String,
    pub stage: String,
    pub params: Params,
    pub figure: String,
    pub value: f64,
    /// The level of the earlier nights.
    pub baseline: f64,
    /// Of `value` from `baseline`, as a fraction.
    pub change: f64,
    /// The night-to-night standard deviation, as a fraction.
    pub noise: f64,
    pub nights: usize,
    /// The latest run at that level, and what is different since.
    pub last_good_run: String,
    pub differences: Vec<Difference>,
}

impl fmt::Display for Regression {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let Self { point, figure, nights, .. } = self;
        let (value, baseline, change) = (number(self.value), number(self.baseline), percent_change(self.change));
        let noise = self.noise * 100.0;
        write!(f, "{point}: {figure} is {value}, {change} from {baseline} over {nights} runs (noise {noise:.1}%)")?;
        self.differences.iter().try_for_each(|difference| write!(f, "\n  {difference}"))
    }
}

/// The figures of this run's new, valid measurements that are worse than their history can explain.
pub fn judge_run(run_dir: &Utf8Path) -> anyhow::Result<Vec<Regression>> {
    let run = Run::read(run_dir)?;
    let points = run.points();
    let histories = history::of(&run, &points);

    let (mut series, mut subjects) = (Vec::new(), Vec::new());
    for (point, nights) in points.iter().zip(&histories) {
        let mut tonight = point.evidence();
        tonight.retain(|sample| !sample.cached);
        let Some(&sample) = tonight.first() else { continue };
        for (rank, (figure, better)) in sample.deciding_figures().into_iter().enumerate() {
            let Some(value) = mean_of(&tonight, figure) else { continue };
            let known = nights.iter().filter_map(|night| Some((night, mean_of(&night.samples(), figure)?)));
            let (nights, history): (Vec<_>, Vec<_>) = known.unzip();
            series.push(method::Series { figure, better, leads: rank == 0, history, value });
            subjects.push((point, sample, nights));
        }
    }

    let with_stage = several_stages(&points);
    let regressions = method::judge(&series).into_iter().map(|alarm| {
        let (series, (point, sample, nights)) = (&series[alarm.series], &subjects[alarm.series]);
        let good = nights[alarm.last_good];
        let before = Facts::new(good.samples()[0], &[&good.params, &point.params]);
        Regression {
            point: point.label(with_stage),
            stage: point.stage.clone(),
            params: point.params.clone(),
            figure: series.figure.to_owned(),
            value: series.value,
            baseline: alarm.baseline,
            change: series.value / alarm.baseline - 1.0,
            noise: alarm.noise,
            nights: alarm.nights,
            last_good_run: good.run.clone(),
            differences: before.differences(&Facts::new(sample, &[&run.params, &point.params])),
        }
    });
    Ok(regressions.collect())
}
