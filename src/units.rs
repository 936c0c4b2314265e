//! Durations and sizes, as people write and read them.

use std::time::Duration;

/// "90s", "1h30m", "7d", or a bare number of seconds.
pub fn parse_duration(text: &str) -> Result<Duration, String> {
    let seconds = text.trim().parse::<f64>().ok().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    let span = || {
        let span = text.trim().parse::<jiff::Span>().ok()?;
        let signed = span.to_duration(jiff::SpanRelativeTo::days_are_24_hours()).ok()?;
        signed.try_into().ok()
    };
    seconds.or_else(span).ok_or_else(|| format!("{text:?} is not a duration such as 90s, 30m or 7d"))
}

pub fn duration(seconds: f64) -> String {
    match seconds.round() as u64 {
        _ if seconds < 1.0 => format!("{seconds:.2}s"),
        ..60 => format!("{seconds:.1}s"),
        whole @ ..3600 => format!("{}m{:02}s", whole / 60, whole % 60),
        whole => format!("{}h{:02}m", whole / 3600, whole % 3600 / 60),
    }
}

const PREFIXES: [&str; 5] = ["", "K", "M", "G", "T"];

/// "500M", "20GiB" or "1.5 GB", all in powers of 1,024.
pub fn parse_size(text: &str) -> Result<u64, String> {
    let upper = text.trim().to_uppercase();
    let (number, unit) = upper.split_at(upper.find(char::is_alphabetic).unwrap_or(upper.len()));
    let power = PREFIXES.iter().position(|prefix| *prefix == unit.trim_end_matches('B').trim_end_matches('I'));
    let number = number.trim().parse::<f64>().ok().filter(|number| *number >= 0.0);
    let bytes = number.zip(power).map(|(number, power)| (number * 1024f64.powi(power as i32)) as u64);
    bytes.ok_or_else(|| format!("{text:?} is not a size such as 500M or 20G"))
}

pub fn size(bytes: u64) -> String {
    match (bytes.max(1).ilog(1024) as usize).min(PREFIXES.len() - 1) {
        0 => format!("{bytes} B"),
        power => format!("{:.1} {}iB", bytes as f64 / 1024f64.powi(power as i32), PREFIXES[power]),
    }
}

/// A time in the reader's zone, to the minute.
pub fn local_time(time: jiff::Timestamp) -> String {
    time.to_zoned_datetime(jiff::tz::TimeZone::system()).strftime("%Y-%m-%d %H:%M").to_string()
}

pub fn plural(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn durations_and_sizes_are_read_as_people_write_them() {
        for (text, seconds) in
            [("90", 90.0), ("90s", 90.0), ("1h30m", 5400.0), ("500ms", 0.5), ("1.5h", 5400.0), ("7d", 604_800.0)]
        {
            assert_eq!(parse_duration(text).unwrap().as_secs_f64(), seconds, "{text}");
        }
        for (text, bytes) in [("0", 0), ("2k", 2048), ("1.5 GB", 3 << 29), ("20GiB", 20 << 30)] {
            assert_eq!(parse_size(text), Ok(bytes), "{text}");
        }
        assert!(["soon", "-5s", ""].iter().all(|text| parse_duration(text).is_err() && parse_size(text).is_err()));
    }
}
