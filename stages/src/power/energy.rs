//! The energy of a span of time, by InferenceX's rules: the trapezoid rule for each GPU, and no figure if in doubt.

use std::collections::BTreeMap;
use std::ops::Range;

use super::Fault;
use super::samples::Sample;

const LONGEST_GAP_SECONDS: f64 = 3.0;

#[derive(Clone, Copy)]
struct Point {
    time: f64,
    watts: f64,
}

/// The joules that `gpus` GPUs used in a window of Unix seconds, or the first fault of each kind.
pub fn joules(samples: &[Sample], window: &Range<f64>, gpus: u64) -> Result<f64, Vec<Fault>> {
    let mut faults: Vec<Fault> = Vec::new();
    let mut note = |fault: Fault| {
        if faults.iter().all(|known| known.code != fault.code) {
            faults.push(fault);
        }
    };
    let near = window.start - LONGEST_GAP_SECONDS..=window.end + LONGEST_GAP_SECONDS;
    let mut curves: BTreeMap<&str, Vec<Point>> = BTreeMap::new();
    for Sample { time, gpu, watts, line } in samples {
        let bad_row = |code, what| Fault::new(code, format!("line {line} of the samples has no {what}"));
        match (*time, *watts) {
            (None, _) => note(bad_row("invalid_timestamp_sample", "time")),
            (Some(time), _) if !near.contains(&time) => {}
            (_, None) => note(bad_row("invalid_power_sample", "power")),
            _ if gpu.is_empty() => note(bad_row("gpu_identity_missing", "GPU")),
            (Some(time), Some(watts)) => curves.entry(gpu).or_default().push(Point { time, watts }),
        }
    }
    if curves.is_empty() {
        note(Fault::new("no_usable_power_samples", "no sample lies in the measured phase"));
    } else if curves.len() as u64 != gpus {
        note(Fault::new("expected_gpu_count_mismatch", format!("{} GPUs were sampled and {gpus} used", curves.len())));
    }
    let energies = curves.into_iter().filter_map(|(gpu, curve)| integrate(gpu, curve, window).map_err(&mut note).ok());
    let total = energies.sum();
    if faults.is_empty() && total == 0.0 {
        faults.push(Fault::new("invalid_power_sample", "every sample is 0 W"));
    }
    if faults.is_empty() { Ok(total) } else { Err(faults) }
}

fn integrate(gpu: &str, mut curve: Vec<Point>, window: &Range<f64>) -> Result<f64, Fault> {
    curve.sort_by(|a, b| a.time.total_cmp(&b.time));
    // amd-smi stamps whole seconds, so two readings can share one.
    let average = |same: &[Point]| same.iter().map(|point| point.watts).sum::<f64>() / same.len() as f64;
    let curve: Vec<_> = curve
        .chunk_by(|a, b| a.time == b.time)
        .map(|same| Point { time: same[0].time, watts: average(same) })
        .collect();
    let [first, .., last] = curve[..] else {
        return Err(Fault::new("insufficient_power_samples", format!("GPU {gpu} has only one sample")));
    };
    if first.time > window.start || last.time < window.end {
        let message = format!("the samples of GPU {gpu} do not span the measured phase");
        return Err(Fault::new("benchmark_window_not_bracketed", message));
    }
    let mut joules = 0.0;
    for (before, after) in curve.iter().zip(&curve[1..]) {
        let (from, to, gap) = (before.time.max(window.start), after.time.min(window.end), after.time - before.time);
        if from >= to {
            continue;
        }
        if gap > LONGEST_GAP_SECONDS {
            return Err(Fault::new("sampling_gap_exceeded", format!("GPU {gpu} has no sample for {gap:.1} s")));
        }
        let watts_at = |time: f64| before.watts + (after.watts - before.watts) * (time - before.time) / gap;
        joules += (to - from) * (watts_at(from) + watts_at(to)) / 2.0;
    }
    Ok(joules)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sampled(gpu: &str, times: impl IntoIterator<Item = i32>, watts: impl Fn(f64) -> f64) -> Vec<Sample> {
        let sample = |time: f64| Sample { time: Some(time), gpu: gpu.into(), watts: Some(watts(time)), line: 1 };
        times.into_iter().map(f64::from).map(sample).collect()
    }

    fn codes(samples: &[Sample], gpus: u64) -> Vec<String> {
        joules(samples, &(10.5..20.5), gpus).err().unwrap_or_default().into_iter().map(|fault| fault.code).collect()
    }

    #[test]
    fn a_ramp_and_a_constant_give_their_known_integrals() {
        let mut samples = sampled("0", (0..40).rev(), |time| 10.0 * time);
        samples.extend(sampled("1", 0..40, |_| 200.0));
        let ramp = 5.0 * (20.25_f64.powi(2) - 10.5_f64.powi(2));
        assert_eq!(joules(&samples, &(10.5..20.25), 2), Ok(ramp + 200.0 * 9.75));
    }

    #[test]
    fn readings_of_one_instant_are_averaged() {
        let mut samples = sampled("0", 0..3, |_| 100.0);
        samples.extend(sampled("0", 0..3, |_| 300.0));
        assert_eq!(joules(&samples, &(0.0..2.0), 1), Ok(400.0));
    }

    #[test]
    fn only_a_gap_of_over_three_seconds_inside_the_window_counts() {
        assert!(codes(&sampled("0", (0..13).chain(15..22).chain(35..40), |_| 1.0), 1).is_empty());
        assert_eq!(codes(&sampled("0", (0..13).chain(16..40), |_| 1.0), 1), ["sampling_gap_exceeded"]);
    }

    #[test]
    fn an_unknown_reading_counts_only_near_the_window() {
        let mut samples = sampled("0", 0..40, |_| 1.0);
        samples[2].watts = None;
        assert!(codes(&samples, 1).is_empty());
        samples[15].watts = None;
        samples[16].watts = None;
        assert_eq!(codes(&samples, 1), ["invalid_power_sample"]);
    }

    #[test]
    fn samples_that_do_not_cover_the_run_give_no_figure() {
        assert_eq!(codes(&sampled("0", 0..21, |_| 1.0), 1), ["benchmark_window_not_bracketed"]);
        assert_eq!(codes(&sampled("0", 11..40, |_| 1.0), 1), ["benchmark_window_not_bracketed"]);
        assert_eq!(codes(&sampled("0", 30..40, |_| 1.0), 1), ["no_usable_power_samples"]);
        assert_eq!(codes(&sampled("0", 0..40, |_| 1.0), 4), ["expected_gpu_count_mismatch"]);
        assert_eq!(codes(&sampled("0", 0..40, |_| 0.0), 1), ["invalid_power_sample"]);
    }
}
