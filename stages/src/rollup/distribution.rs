//! The statistics of one quantity over the measured requests.

use serde_json::{Map, Value};

use crate::stats;

/// Those of InferenceX's aggregate, besides the mean and the standard deviation.
const PERCENTILES: [u8; 4] = [50, 75, 90, 95];

pub struct Distribution {
    sorted: Vec<f64>,
}

impl FromIterator<f64> for Distribution {
    fn from_iter<I: IntoIterator<Item = f64>>(values: I) -> Self {
        let mut sorted: Vec<_> = values.into_iter().collect();
        sorted.sort_unstable_by(f64::total_cmp);
        Self { sorted }
    }
}

impl Distribution {
    pub fn is_empty(&self) -> bool {
        self.sorted.is_empty()
    }

    pub fn mean(&self) -> Option<f64> {
        (!self.is_empty()).then(|| stats::mean(&self.sorted))
    }

    pub fn percentile(&self, percent: u8) -> Option<f64> {
        (!self.is_empty()).then(|| stats::percentile(&self.sorted, percent.into()))
    }

    /// Empty when there are no values.
    pub fn block(&self) -> Map<String, Value> {
        self.block_of(|value| value)
    }

    /// For times a token: the rates at those times, so that p90 is still the slow tail.
    pub fn inverse_block(&self) -> Map<String, Value> {
        self.block_of(f64::recip)
    }

    fn block_of(&self, convert: fn(f64) -> f64) -> Map<String, Value> {
        let Some(mean) = self.mean() else { return Map::new() };
        let mut block = Map::from_iter([("mean".into(), convert(mean).into())]);
        block.extend(PERCENTILES.map(|percent| (format!("p{percent}"), self.percentile(percent).map(convert).into())));
        block.insert("std".into(), population_deviation(self.sorted.iter().copied().map(convert).collect()).into());
        block
    }
}

fn population_deviation(mut values: Vec<f64>) -> f64 {
    let mean = stats::mean(&values);
    values.iter_mut().for_each(|value| *value = (*value - mean).powi(2));
    stats::mean(&values).sqrt()
}
