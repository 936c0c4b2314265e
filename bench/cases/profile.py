"""`pipe profile check` on a torch trace of 2 GB unzipped, against loading it in Python, which takes about 10 GiB."""

import gzip
import random
import sys
from pathlib import Path

from timing import timed

UNZIPPED_BYTES = 2_000_000_000
LOAD = "import gzip, json, sys; json.load(gzip.open(sys.argv[1], 'rt'))"


def event(category: str, name: str, thread: int, start: float, duration: float, args: str) -> str:
    """Laid out as torch writes it."""
    return (
        f'  {{\n    "ph": "X", "cat": "{category}", "name": "{name}", "pid": {thread}, "tid": {thread},\n'
        f'    "ts": {start:.3f}, "dur": {duration:.3f},\n    "args": {{\n      {args}\n    }}\n  }},\n'
    )


def flow(phase: str, number: int, start: float) -> str:
    return (
        f'  {{\n    "ph": "{phase}", "id": {number}, "pid": 0, "tid": 7, "ts": {start:.3f},\n'
        '    "cat": "ac2g", "name": "ac2g"\n  },\n'
    )


def launch(number: int, start: float, rng: random.Random) -> str:
    """One operator of an eager step: its Python frame, its launch, its kernel and the arrow between them."""
    kind = number % 97
    kernel = "ncclDevKernel_AllReduce_Sum_bf16_RING_LL" if kind == 0 else f"void at::native::kernel_{kind}<4, BFloat16>"
    ids = f'"External id": {number}, "correlation": {number}'
    shapes = '"Input type": ["c10::BFloat16", "Scalar"], "Input Dims": [[32, 4096], []]'
    grid = '"device": 0, "stream": 7, "registers per thread": 32, "grid": [128, 1, 1], "block": [256, 1, 1]'
    return (
        event("python_function", f"model/layers.py({kind}): forward", 851, start, 19, f'"Python id": {number}')
        + event("cpu_op", f"aten::op_{kind}", 851, start + 1, rng.uniform(9, 17), f'"External id": {number}, {shapes}')
        + event("cuda_runtime", "cudaLaunchKernel", 851, start + 2, rng.uniform(2, 6), f'{ids}, "cbid": 211')
        + flow("s", number, start + 2)
        + event("kernel", kernel, 7, start + 9, rng.uniform(2, 19), f"{ids}, {grid}")
        + flow("f", number, start + 9)
    )


def write_trace(path: Path) -> None:
    rng = random.Random(1)
    written, number, start = 0, 0, 6_520_618_861_901.0
    with gzip.open(path, "wt", compresslevel=6) as file:
        file.write('{\n  "deviceProperties": [{"id": 0}],\n  "distributedInfo": {"rank": 0},\n  "traceEvents": [\n')
        while written < UNZIPPED_BYTES:
            step = event("user_annotation", "execute_context_0(0)_generation_32(32)", 851, start, 20_000, '"Ev Idx": 1')
            written += file.write(step + "".join(launch(number + i, start + 20 * i, rng) for i in range(1000)))
            number, start = number + 1000, start + 20_500
        file.write('  {"ph": "i", "name": "Record Window End"}\n  ]\n}\n')


def run(pipe: Path, work: Path) -> list[tuple[str, str, str]]:
    path = work / "capture" / "rank0.1.pt.trace.json.gz"
    path.parent.mkdir(exist_ok=True)
    write_trace(path)
    ours = timed([pipe, "profile", "check", path.parent, "--ranks", "1"])
    python = timed([sys.executable, "-c", LOAD, path], runs=1)
    path.unlink()
    return [
        (
            "Check and summarise a torch trace of 2 GB unzipped",
            f"{ours.seconds:.1f} s, {ours.peak_mib:.0f} MiB",
            f"Python's gzip and json load it in {python.seconds:.1f} s, {python.peak_mib:,.0f} MiB",
        )
    ]
