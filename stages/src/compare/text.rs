//! A comparison for a terminal.

use super::comparison::{Change, Comparison, PointChange};
use super::estimate::Finding;
use crate::runs::figure::{number, percent_change};
use crate::runs::receipt::Difference;

pub fn render(comparison: &Comparison, all_figures: bool) -> String {
    let mut lines = vec![format!("baseline   {}", comparison.baseline), format!("candidate  {}", comparison.candidate)];
    let points = &comparison.points;
    if !points.is_empty() {
        lines.push(String::new());
        lines.extend(aligned(&figure_rows(comparison, all_figures), 2..5));
    }
    let excluded = points.iter().filter_map(|point| Some(format!("{}: {}", point.point, point.excluded.as_ref()?)));
    section(&mut lines, "No evidence", excluded.collect());
    section(&mut lines, "Only in the baseline", comparison.only_in_baseline.clone());
    section(&mut lines, "Only in the candidate", comparison.only_in_candidate.clone());
    section(&mut lines, "What differed", difference_lines(points));
    lines.push(String::new());
    lines.push(format!("verdict: {}", word(comparison.verdict)));
    lines.extend(comparison.reasons.iter().map(|reason| format!("  {reason}")));
    // Names and receipts are other people's text, which must not steer the terminal.
    lines.iter().map(|line| line.replace(char::is_control, " ") + "\n").collect()
}

fn word(finding: Finding) -> &'static str {
    match finding {
        Finding::Better => "better",
        Finding::Worse => "worse",
        Finding::Same => "same",
        Finding::Inconclusive => "inconclusive",
    }
}

fn figure_rows(comparison: &Comparison, all_figures: bool) -> Vec<Vec<String>> {
    let heading = ["point", "figure", "baseline", "candidate", "change", "95% interval", ""];
    let mut rows = vec![heading.map(String::from).to_vec()];
    let mut add = |label: &str, changes: Vec<&Change>| {
        for (index, change) in changes.into_iter().enumerate() {
            let from_nothing = change.baseline == Some(0.0) && change.candidate != Some(0.0);
            let interval =
                change.interval.map(|[low, high]| format!("{} to {}", percent_change(low), percent_change(high)));
            rows.push(vec![
                if index == 0 { label.to_owned() } else { String::new() },
                change.figure.clone(),
                change.baseline.map(number).unwrap_or_default(),
                change.candidate.map(number).unwrap_or_default(),
                change.change.filter(|_| !from_nothing).map(percent_change).unwrap_or_default(),
                interval.filter(|_| !from_nothing).unwrap_or_default(),
                change.interval.and(change.verdict).map(word).unwrap_or_default().to_owned(),
            ]);
        }
    };
    for point in &comparison.points {
        let shown =
            point.figures.iter().enumerate().filter(|(index, change)| all_figures || *index < 6 || change.decides);
        add(&point.point, shown.map(|(_, change)| change).collect());
    }
    if comparison.points.len() > 1 {
        add("all points", comparison.overall.iter().collect());
    }
    rows
}

/// What every point shares comes once, and the rest under its point.
fn difference_lines(points: &[PointChange]) -> Vec<String> {
    let all = points.first().into_iter().flat_map(|point| &point.differences);
    let shared: Vec<_> =
        all.filter(|difference| points.iter().all(|point| point.differences.contains(difference))).collect();
    let row = |place: String, difference: &Difference| {
        let sides = [&difference.baseline, &difference.candidate].map(|side| side.as_deref().unwrap_or("(absent)"));
        [vec![format!("{place}{}", difference.what)], excerpts(sides).to_vec()].concat()
    };
    let mut rows: Vec<_> = shared.iter().map(|difference| row(String::new(), difference)).collect();
    for point in points {
        let own = point.differences.iter().filter(|difference| !shared.contains(difference));
        rows.extend(own.map(|difference| row(format!("{}: ", point.point), difference)));
    }
    if !rows.is_empty() {
        rows.insert(0, ["", "baseline", "candidate"].map(String::from).to_vec());
    }
    aligned(&rows, 0..0)
}

/// Of long texts, the part around where they first differ. `--json` has them whole.
fn excerpts(texts: [&str; 2]) -> [String; 2] {
    const LENGTH: usize = 44;
    let common = texts[0].chars().zip(texts[1].chars()).take_while(|(a, b)| a == b).count();
    texts.map(|text| {
        let count = text.chars().count();
        let start = common.saturating_sub(LENGTH / 3).min(count.saturating_sub(LENGTH));
        let dots = |is_cut| if is_cut { "…" } else { "" };
        let part: String = text.chars().skip(start).take(LENGTH).collect();
        format!("{}{part}{}", dots(start > 0), dots(start + LENGTH < count))
    })
}

fn section(lines: &mut Vec<String>, title: &str, body: Vec<String>) {
    if !body.is_empty() {
        lines.extend([String::new(), title.to_owned()]);
        lines.extend(body.iter().map(|line| format!("  {line}")));
    }
}

fn aligned(rows: &[Vec<String>], to_the_right: std::ops::Range<usize>) -> Vec<String> {
    let width = |column: usize| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0);
    let widths: Vec<usize> = (0..rows.first().map_or(0, Vec::len)).map(width).collect();
    let cell = |(column, text): (usize, &String)| {
        let padding = " ".repeat(widths[column] - text.chars().count());
        if to_the_right.contains(&column) { padding + text } else { text.clone() + &padding }
    };
    rows.iter()
        .map(|row| row.iter().enumerate().map(cell).collect::<Vec<_>>().join("  ").trim_end().to_owned())
        .collect()
}
