//! How many GPUs an engine takes, given its options as it reads them.

use anyhow::Context;

use crate::options::Options;

const DATA_PARALLEL: &[&str] = &["data-parallel-size", "dp-size", "dp"];
const PREFILL_CONTEXT_PARALLEL: &[&str] = &["prefill-context-parallel-size", "pcp"];

/// `tp` and `pp` are params, which the options may not set. An engine of unknown name is taken to count as vLLM does.
pub fn gpu_count(engine: &str, tp: u64, pp: u64, options: &Options) -> anyhow::Result<u64> {
    let size = |names| match options.find_abbreviated(names) {
        None => Ok(1),
        Some((flag, values)) => {
            let size = values.last().and_then(|value| value.parse::<u16>().ok()).filter(|size| *size > 0);
            size.map(u64::from).with_context(|| format!("{flag} needs a positive whole number"))
        }
    };
    let copies = match engine {
        // SGLang's attention groups and context parallelism divide the GPUs of `tp`. Only its replicas add more.
        "sglang" if options.find_abbreviated(&["enable-dp-attention"]).is_some() => 1,
        "sglang" => size(DATA_PARALLEL)?,
        _ => size(DATA_PARALLEL)? * size(PREFILL_CONTEXT_PARALLEL)?,
    };
    Ok(tp.saturating_mul(pp).saturating_mul(copies))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn count(engine: &str, line: &str) -> anyhow::Result<u64> {
        gpu_count(engine, 2, 1, &Options::parse(&line.split_whitespace().map(String::from).collect::<Vec<_>>()))
    }

    #[test]
    fn each_spelling_counts() {
        for (engine, line, gpus) in [
            ("vllm", "--data_parallel_size 2", 4),
            ("vllm", "-dp 2 -pcp=2", 8),
            ("vllm", "--prefill-context-par 4", 8),
            ("vllm", "--data-parallel-size 4 -dp 2", 4),
            ("vllm", "-dcp 2 -dpl 2 --data-parallel-size-local 2 --data-parallel-rpc-port 9", 2),
            ("atom", "--data-parallel-size 2 --enable-dp-attention", 4),
            ("sglang", "--dp 3", 6),
            ("sglang", "--dp-size 2 --enable-dp-lm-head", 4),
            ("sglang", "--data-parallel-size 2 --enable-dp-attention", 2),
            ("sglang", "--attn-dp-size 2 --attn-cp-size 2", 2),
        ] {
            assert_eq!(count(engine, line).unwrap(), gpus, "{engine} {line}");
        }
        assert_eq!(count("vllm", "-dp two").unwrap_err().to_string(), "-dp needs a positive whole number");
    }
}
