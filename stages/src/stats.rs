//! Descriptive statistics, defined as InferenceX defines them.

/// Interpolates linearly at index `(n - 1) * percent / 100` of values that are sorted and not empty.
pub fn percentile(sorted: &[f64], percent: f64) -> f64 {
    let index = (sorted.len() - 1) as f64 * (percent / 100.0);
    let (below, above) = (sorted[index.floor() as usize], sorted[index.ceil() as usize]);
    below + index.fract() * (above - below)
}

pub fn mean(values: &[f64]) -> f64 {
    values.iter().sum::<f64>() / values.len() as f64
}
