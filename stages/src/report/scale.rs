//! Mapping values onto an axis, with round ticks.

use crate::runs::figure::number;

pub struct Scale {
    low: f64,
    high: f64,
    logarithmic: bool,
    pub ticks: Vec<(f64, String)>,
}

pub fn extent(values: impl IntoIterator<Item = f64>) -> [f64; 2] {
    values.into_iter().fold([f64::INFINITY, f64::NEG_INFINITY], |[low, high], value| [low.min(value), high.max(value)])
}

impl Scale {
    /// It includes zero, so that a small difference looks small.
    pub fn linear(values: impl IntoIterator<Item = f64>) -> Self {
        let [low, high] = extent(values.into_iter().chain([0.0]));
        let high = if high == low { 1.0 } else { high };
        let least = (high - low) / 6.0;
        let power = 10_f64.powf(least.log10().floor());
        let step = [1.0, 2.0, 5.0].into_iter().find(|factor| factor * power >= least).unwrap_or(10.0) * power;
        let (first, last) = ((low / step).floor(), (high / step - 1e-9).ceil());
        let ticks =
            (0..=(last - first).min(12.0) as u32).map(|index| tick((first + f64::from(index)) * step)).collect();
        Self { low: first * step, high: last * step, logarithmic: false, ticks }
    }

    /// Logarithmic when the small values would otherwise lie flat on the axis.
    pub fn fitting(values: &[f64]) -> Self {
        let [low, high] = extent(values.iter().copied());
        if low <= 0.0 || high / low < 40.0 {
            return Self::linear(values.iter().copied());
        }
        let (first, last) = (low.log10().floor() as i32, high.log10().ceil() as i32);
        let ticks =
            (first..=last).step_by((last - first) as usize / 7 + 1).map(|power| tick(10_f64.powi(power))).collect();
        Self { low: 10_f64.powi(first), high: 10_f64.powi(last), logarithmic: true, ticks }
    }

    /// Evenly spaced names, at 0, 1, 2 and so on.
    pub fn categories(names: &[String]) -> Self {
        let ticks = names.iter().enumerate().step_by(names.len().div_ceil(9).max(1));
        let ticks = ticks.map(|(index, name)| (index as f64, name.clone())).collect();
        Self { low: -0.4, high: names.len() as f64 - 0.6, logarithmic: false, ticks }
    }

    pub fn is_logarithmic(&self) -> bool {
        self.logarithmic
    }

    /// From 0 at the low end to 1 at the high end.
    pub fn share(&self, value: f64) -> f64 {
        let position = |value: f64| if self.logarithmic { value.ln() } else { value };
        (position(value) - position(self.low)) / (position(self.high) - position(self.low))
    }
}

fn tick(value: f64) -> (f64, String) {
    let text = number(value);
    (value, if text.contains('.') { text.trim_end_matches('0').trim_end_matches('.').to_owned() } else { text })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn labels(scale: Scale) -> Vec<String> {
        scale.ticks.into_iter().map(|(_, label)| label).collect()
    }

    #[test]
    fn ticks_are_round_and_cover_the_values() {
        assert_eq!(labels(Scale::linear([1350.0, 4328.0])), ["0", "1,000", "2,000", "3,000", "4,000", "5,000"]);
        assert_eq!(labels(Scale::linear([0.28])), ["0", "0.05", "0.1", "0.15", "0.2", "0.25", "0.3"]);
        assert_eq!(labels(Scale::linear([0.0])).last().unwrap(), "1");
        assert_eq!(labels(Scale::fitting(&[2.1, 210.0])), ["1", "10", "100", "1,000"]);
    }
}
