//! Reading a `gpu_metrics.csv`: the one of `pipe power`, or InferenceX's, which is the raw output of a vendor's tool.

use std::io::Read;

use csv::StringRecord;
use jiff::Timestamp;
use jiff::civil::DateTime;
use jiff::tz::Offset;

use super::Fault;

pub struct Sample {
    /// Unix seconds.
    pub time: Option<f64>,
    pub gpu: String,
    pub watts: Option<f64>,
    pub line: u64,
}

#[derive(Clone, Copy)]
pub struct Columns {
    time: usize,
    pub gpu: usize,
    pub power: usize,
}

impl Columns {
    /// Finds them by InferenceX's rules.
    pub fn of(header: &StringRecord) -> Result<Self, Fault> {
        let find = |code, what, matches: &dyn Fn(&str) -> bool| {
            let position = header.iter().position(|name| matches(&name.to_lowercase()));
            position.ok_or_else(|| {
                Fault::new(code, format!("the first line of the samples, split at commas, names no {what} column"))
            })
        };
        Ok(Self {
            time: find("timestamp_column_missing", "time", &|name| name.contains("time"))?,
            power: find("power_column_missing", "power", &|name| {
                name.contains("power") && !["limit", "cap", "max", "min"].iter().any(|word| name.contains(word))
            })?,
            gpu: find("gpu_identity_column_missing", "GPU", &|name| {
                ["index", "gpu", "gpu_id", "gpu_index", "card", "device"].contains(&name)
            })?,
        })
    }
}

pub fn reader<R: Read>(text: R) -> csv::Reader<R> {
    csv::ReaderBuilder::new().has_headers(false).flexible(true).trim(csv::Trim::All).from_reader(text)
}

/// `zone` is that of times which name none.
pub fn read(text: impl Read, zone: Offset) -> Result<Vec<Sample>, Fault> {
    let unreadable = |error: csv::Error| Fault::new("telemetry_file_unreadable", format!("the samples: {error}"));
    let is_blank = |row: &StringRecord| row.iter().all(str::is_empty);
    let mut rows = reader(text).into_records().filter(|row| !row.as_ref().is_ok_and(is_blank));
    let header = rows.next().ok_or_else(|| Fault::new("telemetry_file_empty", "the file of samples is empty"))?;
    let header = header.map_err(unreadable)?;
    let columns = Columns::of(&header)?;
    let mut samples = Vec::new();
    for row in rows {
        let row = row.map_err(unreadable)?;
        let cell = |column| row.get(column).unwrap_or_default();
        // amd-smi repeats its header.
        if cell(columns.time) != &header[columns.time] {
            samples.push(Sample {
                time: unix_seconds(cell(columns.time), zone),
                gpu: cell(columns.gpu).to_owned(),
                watts: watts(cell(columns.power)),
                line: row.position().map_or(0, csv::Position::line),
            });
        }
    }
    Ok(samples)
}

/// From `412.34 W` or `238`. `None` for `[N/A]` and anything else that is no power.
pub fn watts(cell: &str) -> Option<f64> {
    cell.trim_end_matches([' ', 'W']).parse().ok().filter(|watts: &f64| watts.is_finite() && *watts >= 0.0)
}

/// From Unix seconds or milliseconds, RFC 3339, or a local time such as nvidia-smi's `2025/01/15 12:34:56.789`.
pub fn unix_seconds(cell: &str, zone: Offset) -> Option<f64> {
    if let Ok(number) = cell.parse::<f64>() {
        return Some(if number > 1e12 { number / 1000.0 } else { number }).filter(|seconds| seconds.is_finite());
    }
    let local = || zone.to_timestamp(cell.replace('/', "-").parse::<DateTime>().ok()?).ok();
    Some(cell.parse::<Timestamp>().ok().or_else(local)?.as_duration().as_secs_f64())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn rows(text: &str, zone: Offset) -> Vec<(Option<f64>, String, Option<f64>)> {
        read(text.as_bytes(), zone).unwrap().into_iter().map(|sample| (sample.time, sample.gpu, sample.watts)).collect()
    }

    #[test]
    fn nvidia_smi_writes_local_times_and_units() {
        let text = "timestamp, index, power.limit [W], power.draw [W]\n\
                    1970/01/02 09:00:00.250, 3, 700.00 W, 412.34 W\n\
                    1970/01/02 09:00:01.250, 3, 700.00 W, [N/A]\n";
        let expected = [(Some(86_400.25), "3".into(), Some(412.34)), (Some(86_401.25), "3".into(), None)];
        assert_eq!(rows(text, Offset::constant(9)), expected);
    }

    #[test]
    fn amd_smi_writes_quoted_lists_blank_lines_and_its_header_again() {
        let header = "timestamp,gpu,mm_activity,vcn_activity,socket_power,power_management\r\n";
        let row = |time, watts| format!("{time},0,N/A,\"['N/A', 'N/A']\",{watts},ENABLED\r\n\n");
        let text = format!("\u{feff}{header}{}  \n{header}{}", row(100, "238"), row(101, "N/A"));
        assert_eq!(
            rows(&text, Offset::constant(9)),
            [(Some(100.0), "0".into(), Some(238.0)), (Some(101.0), "0".into(), None)]
        );
    }

    #[test]
    fn a_time_with_a_zone_keeps_it() {
        assert_eq!(unix_seconds("1970-01-01T00:01:00.5Z", Offset::constant(-5)), Some(60.5));
        assert_eq!(unix_seconds("1970-01-01T02:01:00+02:00", Offset::constant(-5)), Some(60.0));
        assert_eq!(unix_seconds("1786553852500", Offset::UTC), Some(1_786_553_852.5));
        assert_eq!(unix_seconds("NaN", Offset::UTC), None);
    }

    #[test]
    fn a_file_of_something_else_says_what_it_lacks() {
        let code = |text: &str| read(text.as_bytes(), Offset::UTC).err().unwrap().code;
        assert_eq!(code("\n"), "telemetry_file_empty");
        assert_eq!(code("timestamp,gpu,power_cap\n"), "power_column_missing");
    }
}
