//! The `[schedule]` and `[slurm]` tables.

use std::time::Duration;

use serde::de::DeserializeOwned;
use serde_json::Value as Json;

use super::node::{Node, Table, Value};
use super::problem::{Problem, Problems};
use super::source::At;
use crate::render::Command;

#[derive(Clone, Debug)]
pub struct Schedule {
    pub cron: String,
    pub timezone: Option<String>,
    pub deadline: Option<String>,
    /// An argv.
    pub notify: Option<Vec<String>>,
}

impl Schedule {
    pub fn read(table: &Table, problems: &mut Problems) -> Option<Schedule> {
        let first = table.0.first()?.at;
        let notify = match table.get("notify").map(|node| &node.value) {
            // The last word is the script's $0, so that the summary's path is its $1.
            Some(Value::Text(script)) => {
                Some([Command::Script(script.to_string()).argv(), vec!["notify".into()]].concat())
            }
            _ => read(table, "notify", "a command", problems),
        };
        let (timezone, deadline) =
            (read(table, "timezone", "a string", problems), read(table, "deadline", "a string", problems));
        let cron = table
            .get("cron")
            .ok_or_else(|| Problem::at(first, "[schedule] has no `cron`").help("add cron = \"0 2 * * *\""));
        let cron = problems.take(cron.and_then(Node::text))?.to_owned();
        let schedule = Schedule { cron, timezone, deadline, notify };
        let place = |field| table.get(field).map(|node| node.at);
        problems.take(crate::schedule::validate(&schedule).map_err(|(field, why)| Problem::new(place(field), why)))?;
        Some(schedule)
    }
}

#[derive(Clone, Debug)]
pub struct Slurm {
    pub partition: Option<String>,
    pub account: Option<String>,
    pub time: Option<Duration>,
    pub exclusive: bool,
    pub max_jobs: usize,
    pub setup_as_jobs: bool,
    pub directives: Vec<String>,
}

impl Slurm {
    pub fn read(table: &Table, problems: &mut Problems) -> Slurm {
        let setup =
            table.get("setup").and_then(|node| problems.take(one_of(node, "place for set-up", &["local", "jobs"])));
        let time = table.get("time").and_then(|node| problems.take(duration(&node.to_json(), node.at)));
        let max_jobs = read::<std::num::NonZeroUsize>(table, "max_jobs", "a positive integer", problems);
        let directives: Vec<String> = read(table, "directives", "a list of strings", problems).unwrap_or_default();
        if let Some(bad) = directives.iter().find(|text| !text.starts_with('-') || text.contains('\n')) {
            let at = table.get("directives").map(|node| node.at.narrow(bad));
            problems.push(
                Problem::new(at, format!("{bad:?} is not an sbatch option")).help("write it like \"--qos=high\""),
            );
        }
        Slurm {
            partition: read(table, "partition", "a string", problems),
            account: read(table, "account", "a string", problems),
            exclusive: read(table, "exclusive", "true or false", problems).unwrap_or(false),
            max_jobs: max_jobs.map_or(64, usize::from),
            setup_as_jobs: setup == Some("jobs"),
            time,
            directives,
        }
    }
}

fn read<T: DeserializeOwned>(table: &Table, name: &str, wanted: &str, problems: &mut Problems) -> Option<T> {
    let node = table.get(name)?;
    problems.take(serde_json::from_value(node.to_json()).map_err(|_| node.expected(wanted)))
}

pub fn one_of(node: &Node, what: &str, choices: &[&'static str]) -> Result<&'static str, Problem> {
    let text = node.text()?;
    choices
        .iter()
        .copied()
        .find(|choice| *choice == text)
        .ok_or_else(|| Problem::unknown(Some(node.at), what, text, choices.iter().copied()))
}

/// Anything longer could overflow when added to a clock.
const CENTURY: Duration = Duration::from_secs(100 * 365 * 24 * 3600);

/// Seconds as a number, or text such as "90s" or "1h30m".
pub fn duration(value: &Json, at: At) -> Result<Duration, Problem> {
    let parsed = match value {
        Json::Number(seconds) => seconds.as_f64().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok()),
        Json::String(text) => crate::units::parse_duration(text).ok(),
        _ => None,
    };
    let problem =
        || Problem::at(at, format!("{value} is not a duration")).help("write it like \"90s\", \"30m\" or \"1h30m\"");
    parsed.filter(|duration| *duration < CENTURY).ok_or_else(problem)
}
