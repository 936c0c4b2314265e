//! Torch traces whose figures are known.

use std::io::Write;

use camino::Utf8Path;
use serde_json::{Value, json};

use super::fixture;

/// Zipped, as vLLM on a CPU wrote it: `three-steps` or `idle`.
pub fn recorded(name: &str) -> Vec<u8> {
    let file = fixture("torch-trace").join(name).read_dir().unwrap().next().unwrap().unwrap();
    std::fs::read(file.path()).unwrap()
}

pub fn event(category: &str, name: &str, start: u64, duration: u64, correlation: u64) -> Value {
    json!({"ph": "X", "cat": category, "name": name, "tid": 1, "ts": start, "dur": duration, "args": {"correlation": correlation}})
}

/// Three decode steps, 1000 us apart. Each has a `gemm` of this length, and then an all-reduce until 800 us.
pub fn gpu_events(gemm: u64) -> Vec<Value> {
    let step = |index: u64| {
        let (start, id) = (index * 1000, index * 2 + 1);
        [
            event("user_annotation", "step[DECODE bs=8]", start, 50, 0),
            event("cpu_op", "aten::mm", start, 20, 0),
            event("cuda_runtime", "cudaLaunchKernel", start + 1, 5, id),
            event("cuda_runtime", "cudaLaunchKernel", start + 9, 5, id + 1),
            event("kernel", "gemm", start + 10, gemm, id),
            event("kernel", "ncclDevKernel_AllReduce", start + 10 + gemm, 800 - gemm, id + 1),
            event("gpu_user_annotation", "step[DECODE bs=8]", start + 10, gemm, 0),
            event("gpu_user_annotation", "step[DECODE bs=8]", start + 10, 800, 0),
        ]
    };
    (0..3).flat_map(step).collect()
}

pub fn zipped(events: &[Value]) -> Vec<u8> {
    let mut zip = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    zip.write_all(json!({"deviceProperties": [{"id": 0}], "traceEvents": events}).to_string().as_bytes()).unwrap();
    zip.finish().unwrap()
}

pub fn save(path: impl AsRef<Utf8Path>, bytes: &[u8]) {
    std::fs::create_dir_all(path.as_ref().parent().unwrap()).unwrap();
    std::fs::write(path.as_ref(), bytes).unwrap();
}
