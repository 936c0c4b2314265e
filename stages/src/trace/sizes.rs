//! The figures of a trace, and whether it fits a context window.

use std::fmt;

use serde::Serialize;

use super::{Kind, Request, Trace};
use crate::stats::{mean, percentile};

// A trace counts only the text of its messages; the server wraps them in the model's chat template.
#[derive(clap::Args, Clone, Copy)]
pub struct ChatTemplate {
    /// Room for what the chat template adds once, such as a default system prompt
    #[arg(long = "template-tokens", value_name = "TOKENS", default_value_t = 128)]
    once: u32,
    /// Room for what it adds around each earlier turn and its reply
    #[arg(long = "template-tokens-per-turn", value_name = "TOKENS", default_value_t = 16)]
    per_turn: u32,
}

impl ChatTemplate {
    fn window_for(self, request: &Request) -> u64 {
        context(request) + u64::from(self.once) + u64::from(self.per_turn) * request.turn
    }
}

fn context(request: &Request) -> u64 {
    request.prompt + request.output
}

pub fn max_context(trace: &Trace) -> u64 {
    trace.requests.iter().map(context).max().unwrap_or(0)
}

pub fn sessions_that_fit(trace: &Trace, window: Option<u64>, template: ChatTemplate) -> Vec<bool> {
    let mut fits = vec![true; trace.sessions];
    for request in &trace.requests {
        fits[request.session] &= window.is_none_or(|window| template.window_for(request) <= window);
    }
    fits
}

#[derive(Serialize)]
pub struct Lengths {
    mean: f64,
    p50: f64,
    p90: f64,
    p99: f64,
    max: u64,
    total: u64,
}

impl Lengths {
    fn of(trace: &Trace, length: impl Fn(&Request) -> u64) -> Self {
        let mut lengths: Vec<_> = trace.requests.iter().map(length).collect();
        lengths.sort_unstable();
        let (max, total) = (lengths[lengths.len() - 1], lengths.iter().fold(0, |sum: u64, n| sum.saturating_add(*n)));
        let sorted: Vec<_> = lengths.into_iter().map(|length| length as f64).collect();
        let [p50, p90, p99] = [50.0, 90.0, 99.0].map(|percent| percentile(&sorted, percent));
        Self { mean: mean(&sorted), p50, p90, p99, max, total }
    }
}

#[derive(Serialize)]
pub struct Sizes {
    pub format: u32,
    pub kind: Kind,
    pub requests: usize,
    pub sessions: usize,
    pub block_size: u64,
    /// With the earlier turns of the conversation, as the server sees it.
    pub prompt_tokens: Lengths,
    pub output_tokens: Lengths,
    pub best_cache_hit_rate: f64,
    /// The largest prompt plus output.
    pub max_context: u64,
    /// The same with room for the chat template.
    pub window_needed: u64,
    pub window: Option<u64>,
    pub over_window: Option<usize>,
    /// For Weka traces, how many AIPerf's `--max-context-length` would drop.
    pub sessions_over_window: Option<usize>,
    /// Sessions that were left out. The other figures do not count them.
    pub dropped: usize,
}

impl Sizes {
    /// The trace must hold a request.
    pub fn of(trace: &Trace, window: Option<u64>, template: ChatTemplate) -> Self {
        let requests = || trace.requests.iter();
        let (prompt_tokens, output_tokens) = rayon::join(
            || Lengths::of(trace, |request| request.prompt),
            || Lengths::of(trace, |request| request.output),
        );
        let cached: f64 = requests().map(|request| request.cached as f64).sum();
        let no_template = ChatTemplate { once: 0, per_turn: 0 };
        Self {
            format: 1,
            kind: trace.kind,
            requests: trace.requests.len(),
            sessions: trace.sessions,
            block_size: trace.block_size,
            best_cache_hit_rate: cached / prompt_tokens.total.max(1) as f64,
            prompt_tokens,
            output_tokens,
            max_context: max_context(trace),
            window_needed: requests().map(|request| template.window_for(request)).max().unwrap_or(0),
            window,
            over_window: window.map(|window| requests().filter(|request| context(request) > window).count()),
            sessions_over_window: window
                .map(|_| sessions_that_fit(trace, window, no_template).iter().filter(|fits| !**fits).count()),
            dropped: 0,
        }
    }

    /// Why the window is too small, if it is.
    pub fn refusal(&self, allow_for_template: bool) -> Option<String> {
        let (window, over) = self.window.zip(self.over_window)?;
        let Self { requests, max_context, window_needed, .. } = *self;
        let problem = if over > 0 {
            format!("{over} of {requests} requests are over the context window of {window} tokens")
        } else if allow_for_template && window_needed > window {
            format!("the context window of {window} tokens leaves no room for the chat template")
        } else {
            return None;
        };
        Some(format!("{problem}: the largest context is {max_context}, and a window of {window_needed} would do"))
    }
}

impl fmt::Display for Sizes {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let kind = if self.kind == Kind::Mooncake { "Mooncake" } else { "Weka" };
        let Self { requests, sessions, block_size, .. } = self;
        writeln!(f, "{kind} trace: {requests} requests in {sessions} sessions, blocks of {block_size} tokens\n")?;
        writeln!(f, "tokens {:>9} {:>9} {:>9} {:>9} {:>9}", "mean", "p50", "p90", "p99", "max")?;
        for (name, lengths) in [("prompt", &self.prompt_tokens), ("output", &self.output_tokens)] {
            let Lengths { mean, p50, p90, p99, max, .. } = lengths;
            writeln!(f, "{name} {mean:>9.0} {p50:>9.0} {p90:>9.0} {p99:>9.0} {max:>9}")?;
        }
        writeln!(f, "\nbest cache hit rate  {:.1}%", self.best_cache_hit_rate * 100.0)?;
        writeln!(f, "largest context      {}", self.max_context)?;
        write!(f, "window needed        {} (with the chat template)", self.window_needed)?;
        if let Some((over, sessions)) = self.over_window.zip(self.sessions_over_window) {
            write!(f, "\nover the window      {over} requests in {sessions} sessions")?;
        }
        if self.dropped > 0 {
            write!(f, "\ndropped              {} sessions that do not fit", self.dropped)?;
        }
        Ok(())
    }
}
