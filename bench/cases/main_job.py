"""The main job: its idle server time beside Magpie's order of steps, and an unchanged rerun. It uses your cache."""

import json
import statistics
import subprocess
from collections.abc import Iterator
from datetime import datetime
from pathlib import Path
from typing import Any

from timing import timed

PIPELINES = Path(__file__).parents[2] / "pipelines"
SAMPLES = 3

# The same server and AIPerf command, with the client installed and its dataset built once the server is up.
# Magpie also starts with an empty download cache, which this spares it.
MAGPIE_ORDER = """
extends = "builtin:parts/server"

[params]
argv = []
lock = ""

[stages.uv]
uses = "uv"

[stages.measure]
kind = "measure"
env = { UV_CACHE_DIR = "{{ shared('uv') }}", DO_NOT_TRACK = "1", HF_HUB_DISABLE_TELEMETRY = "1" }
run = '''
{{ stages.uv.out }}/bin/uv venv --python '>=3.11,<3.14' "$TMPDIR/venv"
{{ stages.uv.out }}/bin/uv pip install --python "$TMPDIR/venv" --no-deps -r {{ file(params.lock) }}
AIPERF_DATASET_MMAP_CACHE_DIR="$TMPDIR/dataset" "$TMPDIR/venv/bin/aiperf" \
  {{ params.argv | map('replace', '{url}', stages.server.url) | list }} --api-host 127.0.0.1 --api-port {{ port }}
'''
"""


def stages(pipe: Path, work: Path, *args: str) -> list[dict[str, Any]]:
    argv = [str(pipe), "run", "--json", "--remeasure", f"--repeat={SAMPLES}", *args]
    ended = subprocess.run(argv, cwd=work, check=True, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL)
    return list(json.loads(ended.stdout)["stages"])


def idle_seconds(out: Path) -> float:
    server = json.loads((out.parent / "services/server/receipt.json").read_text())
    ready, ended = (datetime.fromisoformat(server[time]).timestamp() for time in ("ready", "ended"))
    with (out / "aiperf_artifacts/profile_export.jsonl").open() as lines:
        requests = [json.loads(line)["metadata"] for line in lines]
    first, last = min(one["request_start_ns"] for one in requests), max(one["request_end_ns"] for one in requests)
    return float(ended - ready - (last - first) / 1e9)


def median_idle(run: list[dict[str, Any]]) -> float:
    return statistics.median(idle_seconds(Path(stage["out"])) for stage in run if stage["name"] == "measure")


def run(pipe: Path, work: Path) -> Iterator[tuple[str, str, str]]:
    main_job = ["builtin:agentx", "--set=duration=8"]
    ours = stages(pipe, work, *main_job)
    command = json.dumps(next(stage["data"]["argv"] for stage in ours if stage["name"] == "command"))
    filled = {"{conc}": "2", "{out}": ".", "{metrics_urls}": "{url}/metrics", "{traces}": f"{PIPELINES}/traces/weka"}
    for placeholder, value in filled.items():
        command = command.replace(placeholder, value)
    (work / "magpie.toml").write_text(MAGPIE_ORDER)
    theirs = stages(
        pipe, work, "magpie.toml", f"--set=argv={command}", f"--set=lock={PIPELINES}/locks/agentx-harness.txt"
    )
    idle, peer = median_idle(ours), median_idle(theirs)
    yield "Idle server time a point", f"{idle:.1f} s ({peer / idle:.1f}x less)", f"Magpie's order {peer:.1f} s"
    yield "The main job, nothing changed", f"{timed([pipe, 'run', *main_job], work, runs=9).seconds * 1000:.0f} ms", ""
