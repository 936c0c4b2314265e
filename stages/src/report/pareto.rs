//! The Pareto fronts of a chart's valid marks.

use rustc_hash::FxHashMap;
use serde_json::Value;

use super::plot::{Line, Mark};

/// A curve that shares no workload with another is tried on this many fronts, so that a sweep of workloads stays quick.
const MOST_TRIED: usize = 16;

/// Marks that may share a front, and the workload that they ran at each step of the load.
#[derive(Default)]
struct Rivals<'a> {
    workloads: FxHashMap<usize, &'a Value>,
    marks: Vec<&'a Mark>,
}

/// `asked` gives a mark's step of the load and its workload. Curves with different workloads at one step are no rivals.
pub fn fronts<'a>(lines: &'a [Line], asked: impl Fn(&Mark) -> (usize, &'a Value)) -> Vec<Vec<Mark>> {
    let mut groups: Vec<Rivals> = Vec::new();
    let mut group_of = FxHashMap::default();
    for line in lines {
        let valid: Vec<&Mark> = line.marks.iter().filter(|mark| mark.evidence).collect();
        let steps: Vec<_> = valid.iter().map(|mark| asked(mark)).collect();
        let fits = |rivals: &Rivals| {
            steps.iter().all(|(step, own)| rivals.workloads.get(step).is_none_or(|other| other == own))
        };
        let sharing = steps.iter().filter_map(|step| group_of.get(step).copied());
        let fitting = sharing.chain(0..groups.len().min(MOST_TRIED)).find(|&group| fits(&groups[group]));
        let group = fitting.unwrap_or_else(|| {
            groups.push(Rivals::default());
            groups.len() - 1
        });
        group_of.extend(steps.iter().map(|step| (*step, group)));
        groups[group].workloads.extend(steps);
        groups[group].marks.extend(valid);
    }
    groups.into_iter().map(|rivals| front(rivals.marks)).collect()
}

/// The marks that no other beats on both axes, from right to left.
fn front(mut marks: Vec<&Mark>) -> Vec<Mark> {
    marks.sort_by(|a, b| b.x.total_cmp(&a.x).then(b.y.total_cmp(&a.y)));
    let mut front: Vec<Mark> = Vec::new();
    for mark in marks {
        if front.last().is_none_or(|best| mark.y > best.y) {
            front.push(mark.clone());
        }
    }
    front
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::outcome::Verdict::{self, Invalid, Valid};
    use crate::report::{Report, charts};
    use crate::runs::point::{Point, Sample};

    fn point(engine: &str, conc: u32, [intvty, tput]: [u32; 2], verdict: Verdict, isl: u32) -> Point {
        let object = |value: Value| value.as_object().unwrap().clone();
        let figures = object(json!({ "tput_per_gpu": tput, "intvty_p90": intvty }));
        let sample = Sample { verdict: Some(verdict), figures, workload: json!([isl, conc]), ..Sample::default() };
        Point {
            stage: "measure".into(),
            params: object(json!({ "conc": conc, "engine": engine })),
            samples: vec![sample],
        }
    }

    #[test]
    fn the_front_holds_unbeaten_valid_points_of_one_workload() {
        let points = vec![
            point("a", 1, [70, 1000], Valid, 8),
            point("a", 8, [20, 3000], Valid, 8),
            point("a", 64, [90, 9000], Invalid, 8),
            point("b", 1, [60, 900], Valid, 8),
            point("b", 8, [30, 4000], Valid, 8),
            point("longer prompts", 1, [10, 500], Valid, 64),
        ];
        let charts = charts::of(&Report { run: Default::default(), points });
        assert_eq!(charts.on_front, [true, false, false, false, true, true]);
    }
}
