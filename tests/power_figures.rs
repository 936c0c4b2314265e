//! Power samples become figures over the measured phase alone, or nulls and a reason.

use std::ops::Range;

use jiff::tz::Offset;
use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

use crate::support::export::{Recorded, SUMMARY, assert_close};

/// The measured phase of `agentx-clean`, which was recorded in UTC, and its tokens.
const START: &str = "2027-01-02T14:23:25.988629";
const END: &str = "2027-01-02T14:23:56.057437";
const SECONDS: f64 = 30.068808;
const TOKENS: f64 = 30_765.0 + 1281.0;

/// A header, and a row for each GPU and each second counted from the start of the phase.
fn samples(header: &str, gpus: u32, seconds: Range<i64>, row: impl Fn(Timestamp, i64, u32) -> String) -> String {
    let start: Timestamp = format!("{START}Z").parse().unwrap();
    let rows = seconds.flat_map(|second| (0..gpus).map(move |gpu| (second, gpu)));
    header.to_owned()
        + &rows.map(|(second, gpu)| row(start + SignedDuration::from_secs(second), second, gpu)).collect::<String>()
}

fn with_samples(gpus: u32, watts: impl Fn(i64, u32) -> Option<String>) -> Recorded {
    let run = Recorded::copy("agentx-clean");
    let row = |time, second, gpu| watts(second, gpu).map(|watts| format!("{time},{gpu},{watts}\n")).unwrap_or_default();
    run.0.write("run/gpu_metrics.csv", &samples("timestamp,gpu,power_w\n", gpus, -20..50, row));
    run
}

#[track_caller]
fn assert_no_power(run: &Recorded, args: &[&str], reason: &str) {
    let row = run.rollup(args).ok().json();
    assert_eq!(json!([row["power_valid"], row["power_invalid_reasons"]]), json!([0, [reason]]));
    for field in ["avg_power_w", "total_gpu_energy_j", "joules_per_output_token", "tok_per_watt_total"] {
        assert_eq!(row.get(field), Some(&Value::Null), "{field}");
    }
    assert_eq!(run.data()["figures"].get("tok_per_watt"), Some(&Value::Null));
    run.rollup(&[args, &["--require-power"]].concat()).exits(1).says(reason);
    run.rollup_with(&[("REQUIRE_POWER", "1")], args).exits(1);
    run.rollup_with(&[("REQUIRE_POWER", "0")], args).ok();
}

#[test]
fn a_known_integral_gives_every_field() {
    let run = with_samples(2, |second, gpu| Some(if gpu == 0 { 300 + 10 * second } else { 200 }.to_string()));
    let joules = 500.0 * SECONDS + 5.0 * SECONDS.powi(2);
    let row = run.rollup(&["--tp", "2", "--require-power"]).ok().json();
    assert_eq!(json!([row["power_valid"], row["power_metric_schema_version"]]), json!([1, 2]));
    for (field, expected) in [
        ("total_gpu_energy_j", joules),
        ("avg_total_gpu_power_w", joules / SECONDS),
        ("avg_power_w", joules / SECONDS / 2.0),
        ("joules_per_successful_query", joules / 113.0),
        ("joules_per_input_token", joules / 30_765.0),
        ("joules_per_output_token", joules / 1281.0),
        ("joules_per_total_token", joules / TOKENS),
        ("tok_per_watt_total", TOKENS / joules),
    ] {
        assert_close(&row[field], expected);
    }
    assert_close(&run.data()["figures"]["power_w"], joules / SECONDS);
    assert_close(&run.data()["figures"]["output_tok_per_watt"], 1281.0 / joules);
    assert_close(&run.rollup(&["--tp", "2", "--format", "bmk"]).ok().json()["mean_power_w"], joules / SECONDS);
}

#[test]
fn a_gap_an_unknown_reading_or_no_samples_give_nulls_and_a_reason() {
    assert_no_power(
        &with_samples(1, |second, _| (!(10..14).contains(&second)).then(|| "9".into())),
        &[],
        "sampling_gap_exceeded",
    );
    assert_no_power(
        &with_samples(1, |second, _| Some(if second == 9 { "N/A" } else { "9" }.into())),
        &[],
        "invalid_power_sample",
    );
    assert_no_power(&Recorded::copy("agentx-clean"), &["--power", "absent.csv"], "telemetry_file_missing");
    Recorded::copy("agentx-clean").rollup(&["--require-power"]).exits(1).says("telemetry_file_missing");
}

#[test]
fn samples_of_a_whole_host_count_once_the_gpus_in_use_are_named() {
    let run = with_samples(8, |_, gpu| Some(if gpu < 4 { "70" } else { "600" }.into()));
    assert_no_power(&run, &["--tp", "4"], "expected_gpu_count_mismatch");
    assert_close(&run.rollup(&["--tp", "4", "--power-gpus", "4,5,6,7"]).ok().json()["avg_power_w"], 600.0);
}

#[test]
fn inferencex_s_nvidia_samples_are_read_in_the_zone_that_they_were_taken_in() {
    let run = Recorded::copy("agentx-clean");
    let zone = Offset::from_seconds(-(3 * 3600 + 1800)).unwrap();
    let row = |time, second, gpu| {
        format!("{}, {gpu}, {} W\n", zone.to_datetime(time).strftime("%Y/%m/%d %T%.3f"), 300 + second)
    };
    run.0.write("run/gpu_metrics.csv", &samples("timestamp, index, power.draw [W]\n", 1, -5..35, row));
    let assert_read =
        || assert_close(&run.rollup_with(&[("TZ", "JST-9")], &[]).ok().json()["avg_power_w"], 300.0 + SECONDS / 2.0);

    run.0.write("run/agentic_power_timezone_offset.txt", "-0330\n");
    assert_read();
    let local = |time: &str| zone.to_datetime(format!("{time}Z").parse().unwrap()).to_string();
    run.edit(SUMMARY, |text| text.replace(START, &local(START)).replace(END, &local(END)));
    assert_read();
    std::fs::remove_file(run.path("run/agentic_power_timezone_offset.txt")).unwrap();
    assert_read();
}

#[test]
fn inferencex_s_amd_samples_are_read() {
    let run = Recorded::copy("agentx-clean");
    let header = "timestamp,gpu,mm_activity,vcn_activity,socket_power,gfx_voltage,power_management,gfx_0_min_clk\r\n";
    let row = |time: Timestamp, _, gpu| {
        let end = if gpu == 1 { "\r\n\n" } else { "\r\n" };
        format!("{},{gpu},N/A,\"['N/A', 'N/A']\",{},N/A,ENABLED,500{end}", time.as_second(), 238 + 4 * gpu)
    };
    run.0.write("run/gpu_metrics.csv", &samples(header, 2, -5..35, row));
    assert_close(&run.rollup(&["--tp", "2"]).ok().json()["avg_power_w"], 240.0);
}
