//! What an engine says of itself as it starts: the size of its KV cache, and the settings that it settled on.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{BufRead, BufReader, Read};
use std::sync::LazyLock;

use anyhow::Context;
use camino::{Utf8Path, Utf8PathBuf};
use regex::Regex;
use serde_json::{Map, Value};

const HEAD_BYTES: u64 = 64 << 20;

/// A name that holds for every engine, and the words that stand before its value in vLLM, SGLang and llama.cpp.
const SETTINGS: &[(&str, &str)] = &[
    ("context_length", r"\bmax_seq_len=|\bcontext_len=|new slot, n_ctx = "),
    ("max_running_requests", r"'max_num_seqs': |, max_running_requests=|\bn_slots = "),
    ("prefill_chunk_tokens", r"\bmax_num_batched_tokens=|\bchunked_prefill_size="),
    ("prefix_caching", r"\benable_prefix_caching="),
    ("radix_cache_disabled", r"\bdisable_radix_cache(?:=|': )"),
    ("kv_cache_tokens", r"\b[CG]PU KV cache size: |\bmax_total_num_tokens="),
    ("kv_cache_dtype", r"\bkv_cache_dtype(?:=|': )"),
    ("dtype", r", dtype=(?:torch\.)?|, 'dtype': "),
    ("quantization", r", quantization=|, 'quantization': "),
];

/// The lines of a log's head that say any of this.
pub struct ServerLog(Vec<String>);

impl ServerLog {
    pub fn read(path: &Utf8Path) -> anyhow::Result<Self> {
        File::open(path).and_then(Self::scan).with_context(|| format!("cannot read {path}"))
    }

    fn scan(log: impl Read) -> std::io::Result<Self> {
        static TELLING: LazyLock<regex::bytes::Regex> = LazyLock::new(|| {
            let words = "KV cache size|max_total_num_tokens=|dp_size|max_seq_len=|max_num_|disable_radix_cache|new slot|n_slots";
            regex::bytes::Regex::new(words).expect("it is a constant")
        });
        let mut lines = Vec::new();
        for line in BufReader::new(log.take(HEAD_BYTES)).split(b'\n') {
            let line = line?;
            if TELLING.is_match(&line) {
                lines.extend(String::from_utf8_lossy(&line).split('\r').map(str::to_owned));
            }
        }
        Ok(Self(lines))
    }

    /// Where InferenceX keeps logs: beside the artifacts, and for Slurm's workers up to three folders above.
    pub fn beside(results: &Utf8Path) -> Vec<Utf8PathBuf> {
        let results = results.canonicalize_utf8().unwrap_or_else(|_| results.into());
        let is_worker_log = |name: &str| name.starts_with("watchtower-") && name.ends_with(".out");
        let nearby = results.ancestors().take(4).flat_map(super::children);
        let logs =
            nearby.filter(|path| path.file_name().is_some_and(is_worker_log)).chain([results.join("server.log")]);
        // A log that is linked under a second name counts once.
        let mut paths: Vec<_> =
            logs.filter_map(|path| path.canonicalize_utf8().ok()).filter(|path| path.is_file()).collect();
        paths.sort();
        paths.dedup();
        paths
    }

    pub fn vllm_kv_tokens(&self) -> Option<u64> {
        let sizes = self.sizes(r"GPU KV cache size:\s*([\d,]+)\s*tokens", r"\((EngineCore(?:_DP\d+)?)\s+pid=\d+\)");
        sizes.into_iter().reduce(u64::saturating_add)
    }

    pub fn sglang_kv_tokens(&self) -> Option<u64> {
        match self.sizes(r"\bmax_total_num_tokens=(\d+)\b", r"\b(DP\d+\s+TP\d+\s+EP\d+)\b")[..] {
            // Some versions log only the first of several equal ranks.
            [size] => {
                let ranks = |name| self.captures(&format!(r"\b{name}(?:=|': )(\d+)\b")).first()?.0.parse().ok();
                // From 1.0 on, the groups of data-parallel attention are counted apart from replicas.
                Some(size.saturating_mul(ranks("dp_size").max(ranks("attn_dp_size")).unwrap_or(1).max(1)))
            }
            ref sizes => sizes.iter().copied().reduce(u64::saturating_add),
        }
    }

    /// Each rank's last size, or every size if none names its rank.
    fn sizes(&self, size: &str, rank: &str) -> Vec<u64> {
        let rank = pattern(rank);
        let (mut ranked, mut unranked) = (BTreeMap::new(), Vec::new());
        for (size, line) in self.captures(size) {
            let Ok(size @ 1..) = size.replace(',', "").parse::<u64>() else { continue };
            match rank.captures(line) {
                Some(rank) => _ = ranked.insert(rank[1].to_owned(), size),
                None => unranked.push(size),
            }
        }
        if ranked.is_empty() { unranked } else { ranked.into_values().collect() }
    }

    /// The first group of a pattern in each line that has it, with that line.
    fn captures(&self, regex: &str) -> Vec<(&str, &str)> {
        if self.0.is_empty() {
            return Vec::new();
        }
        let regex = pattern(regex);
        self.0.iter().filter_map(|line| Some((regex.captures(line)?.get(1)?.as_str(), line.as_str()))).collect()
    }

    /// The last value of each, since engines log what they were asked for and then what they made of it.
    pub fn settings(&self) -> Map<String, Value> {
        let last = |words| self.captures(&format!(r"(?:{words})'?(\d+(?:,\d{{3}})*\b|[\w.-]+)")).pop();
        let settings = SETTINGS.iter().filter_map(|(name, words)| Some((*name, python_value(last(words)?.0))));
        let settings = settings.map(|(name, value)| match name {
            "radix_cache_disabled" => ("prefix_caching".into(), (value == false).into()),
            _ => (name.into(), value),
        });
        settings.filter(|(_, value): &(_, Value)| !value.is_null()).collect()
    }
}

fn pattern(regex: &str) -> Regex {
    Regex::new(regex).expect("patterns are constants")
}

fn python_value(text: &str) -> Value {
    match text {
        "True" | "False" => (text == "True").into(),
        "None" => Value::Null,
        _ => text.replace(',', "").parse::<i64>().map_or(text.into(), Value::from),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn log(lines: &[&str]) -> ServerLog {
        ServerLog::scan(lines.join("\r\n").as_bytes()).unwrap()
    }

    #[test]
    fn vllm_engines_are_added_and_a_restarted_one_counts_once() {
        let log = log(&[
            "(EngineCore_DP0 pid=1) INFO GPU KV cache size: 9,999 tokens",
            "(EngineCore_DP0 pid=7) INFO GPU KV cache size: 1,000 tokens",
            "(EngineCore_DP1 pid=8) INFO GPU KV cache size: 2,000 tokens",
            "(Worker pid=9) INFO GPU KV cache size: 5 tokens",
        ]);
        assert_eq!(log.vllm_kv_tokens(), Some(3_000));
    }

    #[test]
    fn one_sglang_rank_stands_for_all() {
        let (arguments, first) = ("ServerArgs(tp_size=4, dp_size=4)", "[DP0 TP0 EP0] max_total_num_tokens=100, x=1");
        assert_eq!(log(&[arguments, first]).sglang_kv_tokens(), Some(400));
        assert_eq!(log(&[arguments, first, "[DP1 TP1 EP1] max_total_num_tokens=50"]).sglang_kv_tokens(), Some(150));
        assert_eq!(log(&[arguments]).sglang_kv_tokens(), None);
        for (replicas, groups) in [(4, 1), (1, 4)] {
            let table = format!("server_args={{'moe_dp_size': 9, 'dp_size': {replicas}, 'attn_dp_size': {groups}}}");
            assert_eq!(log(&[&table, first]).sglang_kv_tokens(), Some(400));
        }
    }

    #[test]
    fn settings_are_the_settled_ones_under_common_names() {
        let sglang = log(&[
            "ServerArgs(x=1, dtype='auto', quantization=None, max_running_requests=None, disable_radix_cache=True)",
            "max_total_num_tokens=665690, chunked_prefill_size=8192, max_running_requests=4096, context_len=65536, x=1",
        ]);
        let expected = json!({
            "context_length": 65536, "max_running_requests": 4096, "prefill_chunk_tokens": 8192,
            "prefix_caching": false, "kv_cache_tokens": 665_690, "dtype": "auto",
        });
        assert_eq!(Value::from(sglang.settings()), expected);
        let vllm = log(&[
            "with config: model='m', dtype=torch.bfloat16, max_seq_len=4096, enable_prefix_caching=True, x=1",
            "CPU KV cache size: 93,184 tokens, Maximum concurrency for 4,096 tokens per request: 22.75x",
        ]);
        let expected =
            json!({ "context_length": 4096, "prefix_caching": true, "kv_cache_tokens": 93_184, "dtype": "bfloat16" });
        assert_eq!(Value::from(vllm.settings()), expected);
    }
}
