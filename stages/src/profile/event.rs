//! The events of a torch trace, parsed on all cores.

use std::borrow::Cow;

use rayon::prelude::*;
use serde::Deserialize;
use serde_json::value::RawValue;

/// Something that took time. Times are in microseconds.
#[derive(Debug, PartialEq)]
pub struct Event<'a> {
    pub category: Cow<'a, str>,
    pub name: Cow<'a, str>,
    pub thread: &'a str,
    pub start: f64,
    pub duration: f64,
    /// The id that a kernel shares with the call that launched it.
    pub correlation: Option<u64>,
}

/// An item of `traceEvents`. Most are of no interest, so their fields stay unparsed.
#[derive(Deserialize)]
#[serde(expecting = "a trace event")]
pub struct Item<'a> {
    #[serde(borrow, default)]
    ph: Cow<'a, str>,
    #[serde(borrow, default)]
    cat: Cow<'a, str>,
    #[serde(borrow, default)]
    name: Cow<'a, str>,
    tid: Option<&'a RawValue>,
    ts: Option<&'a RawValue>,
    dur: Option<&'a RawValue>,
    args: Option<&'a RawValue>,
}

impl<'a> Item<'a> {
    /// `None` for an item without a time, as any time given to it would distort the trace's span.
    pub fn into_event(self) -> Option<Event<'a>> {
        #[derive(Deserialize)]
        struct Args {
            correlation: Option<u64>,
        }
        if self.ph != "X" || self.cat == "python_function" {
            return None;
        }
        let args = self.args.filter(|_| self.cat == "kernel" || self.cat.starts_with("cuda_"));
        Some(Event {
            thread: self.tid.map_or("", RawValue::get),
            start: number(self.ts)?,
            duration: number(self.dur).unwrap_or(0.0).max(0.0),
            correlation: args.and_then(|args| serde_json::from_str::<Args>(args.get()).ok()?.correlation),
            category: self.cat,
            name: self.name,
        })
    }
}

fn number(raw: Option<&RawValue>) -> Option<f64> {
    raw?.get().trim_matches('"').parse().ok().filter(|number: &f64| number.is_finite())
}

/// Parses as many leading `ITEM,` as it easily can, and returns their length in bytes.
///
/// The parts are cut where an item seems to end. A cut is proved when the part before it, which began at a proved
/// place, parses exactly up to it; nothing after a cut that fails is used.
pub fn parse_leading(json: &[u8], part_size: usize, on_event: &mut impl FnMut(&Event)) -> usize {
    let seems_to_end_item = |at: &usize| {
        json[..*at].trim_ascii_end().ends_with(b"}") && json[at + 1..].trim_ascii_start().starts_with(b"{")
    };
    let next_cut = |cut: &usize| {
        let from = cut + part_size;
        memchr::memchr_iter(b',', json.get(from..)?).map(|at| from + at).find(seems_to_end_item).map(|at| at + 1)
    };
    let mut cuts: Vec<_> = std::iter::successors(Some(0), next_cut).collect();
    cuts.push(json.len());
    let parts: Vec<_> = cuts.par_windows(2).map(|cut| (parse_part(&json[cut[0]..cut[1]]), cut[1])).collect();
    let mut done = 0;
    for ((events, length), end) in parts {
        events.iter().for_each(&mut *on_event);
        done += length;
        if done != end {
            break;
        }
    }
    done
}

fn parse_part(part: &[u8]) -> (Vec<Event<'_>>, usize) {
    // Checked once here, Serde need not check each key. The last part may end within a character.
    let text = str::from_utf8(part).unwrap_or_else(|_| part.utf8_chunks().next().map_or("", |chunk| chunk.valid()));
    let (mut events, mut rest) = (Vec::new(), text);
    loop {
        let mut items = serde_json::Deserializer::from_str(rest).into_iter::<Item>();
        let Some(Ok(item)) = items.next() else { break };
        let Some(after) = rest[items.byte_offset()..].trim_ascii_start().strip_prefix(',') else { break };
        events.extend(item.into_event());
        rest = after;
    }
    (events, text.len() - rest.len())
}
