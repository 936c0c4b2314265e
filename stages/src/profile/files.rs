//! Which files of a capture are a rank's trace, and whose.

use std::os::unix::fs::MetadataExt;
use std::sync::LazyLock;

use anyhow::bail;
use camino::{Utf8Path, Utf8PathBuf};
use regex::Regex;

static NO_RANK: LazyLock<Regex> = LazyLock::new(|| {
    let folders = "(^|/)(capture_traces|graph_capture_profile|trace_split)/";
    let names = r"(^|/)(graph_capture_|capture_graph|merged-|\._)[^/]*$|[._]async_llm\.[^/]*$";
    Regex::new(&format!("{folders}|{names}")).unwrap()
});
static RANK: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"(?i)(?:^|[-_.])rank[-_]?(\d+)(?:[-_.]|$)|^r(\d+)[-.]").unwrap());
static TP_RANK: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"(?i)(?:^|[-_.])tp[-_]?(\d+)(?:[-_.]|$)").unwrap());
/// Beyond the first pipeline stage or replica, a name's rank counts only within that one.
static LATER_GROUP: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"(?i)(?:^|[-_.])[dp]p[-_]?[1-9]").unwrap());

/// A file at one moment. It differs from an earlier one if the file has been written since.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct TraceFile {
    /// Relative to the capture's folder.
    pub name: Utf8PathBuf,
    pub bytes: u64,
    changed: (i64, i64),
}

/// Every file below a folder, but for links and what vanishes meanwhile.
pub fn all(folder: &Utf8Path) -> Vec<TraceFile> {
    let entries = walkdir::WalkDir::new(folder).min_depth(1).sort_by_file_name().into_iter().flatten();
    let files = entries.filter(|entry| entry.file_type().is_file()).filter_map(|entry| {
        let (name, metadata) = (Utf8Path::from_path(entry.path().strip_prefix(folder).ok()?)?, entry.metadata().ok()?);
        Some(TraceFile { name: name.into(), bytes: metadata.len(), changed: (metadata.ctime(), metadata.ctime_nsec()) })
    });
    files.collect()
}

/// The workers' traces, without those of the front end, merged ones, and those of graph capture at start-up.
pub fn traces(folder: &Utf8Path) -> Vec<TraceFile> {
    all(folder).into_iter().filter(|file| is_rank_trace(file.name.as_str())).collect()
}

fn is_rank_trace(name: &str) -> bool {
    name.trim_end_matches(".gz").ends_with(".trace.json") && !NO_RANK.is_match(name)
}

/// The global rank, from the file's name, its folder's name, and the trace's `distributedInfo`.
pub fn rank(name: &Utf8Path, stated: Option<usize>) -> anyhow::Result<Option<usize>> {
    let names = || name.iter().rev().take(2);
    let find = |pattern: &Regex| {
        let found = names().find_map(|name| pattern.captures(name))?;
        found.iter().skip(1).flatten().next()?.as_str().parse().ok()
    };
    let named = find(&RANK);
    match named.zip(stated) {
        Some((named, stated)) if named != stated && !names().any(|name| LATER_GROUP.is_match(name)) => {
            bail!("is named for rank {named} but was written by rank {stated}")
        }
        _ => Ok(stated.or(named).or_else(|| find(&TP_RANK))),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ranks_are_read_from_each_engines_names() {
        for (name, stated, expected) in [
            ("rank3.1787731397790965374.pt.trace.json.gz", None, Some(3)),
            ("q_fp8_dp0_pp0_tp1_dcp0_ep1_rank1.17881.pt.trace.json.gz", Some(1), Some(1)),
            ("dp1_pp0_tp0_dcp0_ep2_rank0.17881.pt.trace.json.gz", Some(2), Some(2)),
            ("1786734684.9990146-TP-2-DECODE.trace.json.gz", None, Some(2)),
            ("1786734684.9990146-TP-0-PP-1.trace.json.gz", Some(4), Some(4)),
            ("rank_5/DeepSeek-R1_ts_20270102_101010_123.pt.trace.json.gz", None, Some(5)),
            ("rank_5/Model-TP-8_ts_1.pt.trace.json.gz", None, Some(5)),
            ("pp1_rank_0/model_ts_1.pt.trace.json.gz", Some(2), Some(2)),
            ("r7-host.trace.json", None, Some(7)),
            ("frank1_991.17881.pt.trace.json", None, None),
        ] {
            assert!(is_rank_trace(name), "{name}");
            assert_eq!(rank(name.into(), stated).unwrap(), expected, "{name}");
        }
        assert!(rank("dp0_pp0_tp1_rank1.1.pt.trace.json".into(), Some(0)).is_err());
    }

    #[test]
    fn other_files_are_no_ranks() {
        for name in [
            "node0_84217.async_llm.1787731415290283310.pt.trace.json.gz",
            "merged-1786734684.trace.json.gz",
            "graph_capture_rank_0.17737.pt.trace.json.gz",
            "rank_0/capture_graph_model_ts_1.pt.trace.json.gz",
            "capture_traces/bs_32_rank0.trace.json.gz",
            "a/trace_split/rank0.trace.json",
            "rank0.profiler_out.txt",
        ] {
            assert!(!is_rank_trace(name), "{name}");
        }
    }
}
