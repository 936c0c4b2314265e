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

/// Not a number for fewer than two values.
pub fn sample_variance(values: &[f64]) -> f64 {
    let mean = mean(values);
    values.iter().map(|value| (value - mean).powi(2)).sum::<f64>() / (values.len().max(1) - 1) as f64
}

pub fn median(values: impl IntoIterator<Item = f64>) -> f64 {
    let mut values: Vec<f64> = values.into_iter().collect();
    values.sort_by(f64::total_cmp);
    percentile(&values, 50.0)
}

#[cfg(test)]
pub mod simulation {
    /// A normal draw whose standard deviation is the share `noise` of `level`.
    pub fn noisy(rng: &mut fastrand::Rng, level: f64, noise: f64) -> f64 {
        let radius = (-2.0 * (1.0 - rng.f64()).ln()).sqrt();
        level * (1.0 + noise * radius * (std::f64::consts::TAU * rng.f64()).cos())
    }
}
