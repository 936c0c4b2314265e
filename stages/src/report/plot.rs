//! Laying a chart out in pixels. The page's template draws the result, and so escapes all of its text.

use serde::Serialize;

use super::scale::Scale;

#[derive(Serialize)]
pub struct Line {
    /// Which colour: the number of its series.
    pub series: usize,
    /// Which dash pattern.
    pub dash: usize,
    pub marks: Vec<Mark>,
}

#[derive(Clone, Default, Serialize)]
pub struct Mark {
    pub x: f64,
    pub y: f64,
    /// The lowest and highest `y` among the repeats.
    pub range: Option<[f64; 2]>,
    /// The position of its point in the report.
    pub point: usize,
    /// A mark that is no evidence is hollow, and no line runs through it.
    pub evidence: bool,
    pub tip: String,
    pub label: Option<String>,
}

pub struct Chart {
    pub title: String,
    pub size: [f64; 2],
    pub x: (String, Scale),
    pub y: (String, Scale),
    pub lines: Vec<Line>,
    /// The name of each dash pattern, when there are several.
    pub dashes: Vec<String>,
    pub fronts: Vec<Vec<Mark>>,
}

#[derive(Serialize)]
pub struct Plot {
    title: String,
    size: [f64; 2],
    /// Left, top, right and bottom of the area inside the axes.
    area: [f64; 4],
    x_title: String,
    y_title: String,
    x_ticks: Vec<(f64, String)>,
    y_ticks: Vec<(f64, String)>,
    lines: Vec<Line>,
    dashes: Vec<String>,
    fronts: Vec<Vec<Mark>>,
    labels: Vec<(f64, f64, String)>,
}

const LETTER_WIDTH: f64 = 7.0;
const LINE_HEIGHT: f64 = 13.0;

impl Chart {
    pub fn lay_out(mut self) -> Plot {
        let widest = self.y.1.ticks.iter().map(|(_, label)| label.len()).max().unwrap_or(0);
        let area @ [left, top, right, bottom] =
            [12.0 + LETTER_WIDTH * widest as f64, 14.0, self.size[0] - 16.0, self.size[1] - 42.0];
        let tenth = |pixels: f64| (pixels * 10.0).round() / 10.0;
        let x = |value| tenth(left + self.x.1.share(value) * (right - left));
        let y = |value| tenth(bottom - self.y.1.share(value) * (bottom - top));
        for mark in self.lines.iter_mut().map(|line| &mut line.marks).chain(&mut self.fronts).flatten() {
            (mark.x, mark.y, mark.range) = (x(mark.x), y(mark.y), mark.range.map(|range| range.map(y)));
        }
        Plot {
            x_ticks: self.x.1.ticks.iter().map(|(value, label)| (x(*value), label.clone())).collect(),
            y_ticks: self.y.1.ticks.iter().map(|(value, label)| (y(*value), label.clone())).collect(),
            labels: place_labels(&self.lines.iter().flat_map(|line| &line.marks).collect::<Vec<_>>(), area),
            y_title: if self.y.1.is_logarithmic() { format!("{}, log scale", self.y.0) } else { self.y.0 },
            x_title: self.x.0,
            title: self.title,
            size: self.size,
            area,
            lines: self.lines,
            dashes: self.dashes,
            fronts: self.fronts,
        }
    }
}

/// Puts each label at the first free corner of its mark. One that fits nowhere is left to the tooltip.
fn place_labels(marks: &[&Mark], [left, top, right, bottom]: [f64; 4]) -> Vec<(f64, f64, String)> {
    const MOST_LABELS: usize = 80;
    let overlap = |a: &[f64; 4], b: &[f64; 4]| a[0] < b[2] && b[0] < a[2] && a[1] < b[3] && b[1] < a[3];
    let mut taken: Vec<[f64; 4]> =
        marks.iter().map(|mark| [mark.x - 5.0, mark.y - 5.0, mark.x + 5.0, mark.y + 5.0]).collect();
    let mut placed = Vec::new();
    for (mark, label) in marks.iter().filter_map(|mark| Some((mark, mark.label.as_ref()?))).take(MOST_LABELS) {
        let width = LETTER_WIDTH * label.chars().count() as f64;
        let corners = [(8.0, -7.0), (-8.0 - width, -7.0), (8.0, 18.0), (-8.0 - width, 18.0)];
        let boxes = corners.map(|(dx, dy)| [mark.x + dx, mark.y + dy - LINE_HEIGHT, mark.x + dx + width, mark.y + dy]);
        let inside = |b: &[f64; 4]| b[0] >= left && b[1] >= top - LINE_HEIGHT && b[2] <= right + 14.0 && b[3] <= bottom;
        if let Some(free) =
            boxes.into_iter().find(|corner| inside(corner) && !taken.iter().any(|other| overlap(corner, other)))
        {
            taken.push(free);
            placed.push((free[0], free[3], label.clone()));
        }
    }
    placed
}
