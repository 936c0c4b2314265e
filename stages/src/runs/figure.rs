//! What figures mean: their titles, their units, and which way is better.

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Better {
    Higher,
    Lower,
}

impl Better {
    /// Turns a change into a gain.
    pub fn sign(self) -> f64 {
        if self == Self::Higher { 1.0 } else { -1.0 }
    }
}

/// The library's figures that decide a verdict. Tail percentiles are too noisy for that.
pub const DECIDING: [&str; 4] = ["tput_per_gpu", "intvty_p90", "ttft_p50_s", "accuracy"];

/// Read from the words of the name. A stage overrides it with `better` in its `data.json`.
pub fn better(name: &str) -> Option<Better> {
    let has = |words: &[&str]| name.split(['_', '.', '-']).any(|word| words.contains(&word));
    if has(&["best"]) {
        None
    } else if has(&["ttft", "itl", "tpot", "e2el", "latency", "error", "errors"]) {
        Some(Better::Lower)
    } else {
        (has(&["tput", "throughput", "tps", "intvty", "accuracy", "hit"]) || name.ends_with("tok_per_watt"))
            .then_some(Better::Higher)
    }
}

/// A title and a unit. A figure that is not the library's keeps its name.
pub fn describe(name: &str) -> (String, &'static str) {
    let (title, unit) = match name {
        "tput_per_gpu" => ("Throughput", "tok/s/GPU"),
        "output_tput_per_gpu" => ("Output", "tok/s/GPU"),
        "cache_hit_rate" => ("Cache hits", "%"),
        "best_cache_hit_rate" => ("Best possible hits", "%"),
        "error_rate" => ("Errors", "%"),
        "accuracy" => ("Accuracy", "%"),
        "requests" => ("Requests", ""),
        "gpus" => ("GPUs", ""),
        "power_w" => ("Power", "W"),
        "tok_per_watt" => ("Efficiency", "tok/s/W"),
        "output_tok_per_watt" => ("Output efficiency", "tok/s/W"),
        _ => {
            return match name.split('_').collect::<Vec<_>>()[..] {
                ["intvty", statistic] => (format!("Interactivity {statistic}"), "tok/s/user"),
                [latency @ ("ttft" | "itl" | "e2el"), statistic, "s"] => {
                    (format!("{} {statistic}", latency.to_uppercase()), "s")
                }
                _ => (name.to_owned(), ""),
            };
        }
    };
    (title.to_owned(), unit)
}

/// In the unit that `describe` gives.
pub fn in_unit(name: &str, value: f64) -> f64 {
    if describe(name).1 == "%" { value * 100.0 } else { value }
}

pub fn show(name: &str, value: Option<f64>) -> String {
    value.map_or_else(|| "–".to_owned(), |value| number(in_unit(name, value)))
}

/// Such as `1,350 tok/s/GPU`.
pub fn with_unit(name: &str, value: f64) -> String {
    let unit = describe(name).1;
    let space = if matches!(unit, "" | "%") { "" } else { " " };
    format!("{}{space}{unit}", number(in_unit(name, value)))
}

/// At least three significant digits, with thousands grouped.
pub fn number(value: f64) -> String {
    let decimals = if value.fract() == 0.0 { 0.0 } else { (2.0 - value.abs().log10().floor()).clamp(0.0, 9.0) };
    let mut text = format!("{value:.0$}", decimals as usize);
    let first_digit = usize::from(text.starts_with('-'));
    let mut end = text.find('.').unwrap_or(text.len());
    while end > first_digit + 3 {
        end -= 3;
        text.insert(end, ',');
    }
    text
}

pub fn percent_change(change: f64) -> String {
    format!("{:+.1}%", change * 100.0)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_keep_three_digits() {
        let shown = [0.0, 0.012345, 9.8765, 42.0, 999.6, -123456.7, 1234567.0].map(number);
        assert_eq!(shown, ["0", "0.0123", "9.88", "42", "1,000", "-123,457", "1,234,567"]);
    }

    #[test]
    fn direction_comes_from_whole_words() {
        assert_eq!(better("output_tput_per_gpu"), Some(Better::Higher));
        assert_eq!(better("cache_hit_latency_ms"), Some(Better::Lower));
        assert_eq!(["output_tokens", "title", "best_cache_hit_rate", "power_w"].map(better), [None; 4]);
    }
}
