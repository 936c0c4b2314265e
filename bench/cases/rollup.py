"""`pipe rollup` on a long run and on a huge metrics export, both grown from a recorded run.

With INFERENCEX set to the project root of a checkout of InferenceX, its aggregator is timed on the long run too.
"""

import gzip
import json
import os
import random
import shutil
import sys
from pathlib import Path

from timing import Timing, timed

RECORDED = Path(__file__).parents[2] / "tests/fixtures/agentx-clean/aiperf_artifacts"
RECORDS = 100_000
HOUR_NS = 3600 * 10**9
METRICS_BYTES = 1_300_000_000


def copy_recorded(results: Path) -> Path:
    artifacts = results / "aiperf_artifacts"
    artifacts.mkdir(parents=True)
    shutil.copy(RECORDED / "profile_export_aiperf.json", artifacts)
    for zipped in RECORDED.glob("*.gz"):
        (artifacts / zipped.stem).write_bytes(gzip.decompress(zipped.read_bytes()))
    return artifacts


def grow_records(path: Path) -> None:
    """Measured records spread over an hour, no two with the same latencies."""
    records = [json.loads(line) for line in path.read_text().splitlines()]
    measured = [record for record in records if record["metadata"]["benchmark_phase"] == "profiling"]
    first_ns, noise = measured[0]["metadata"]["request_start_ns"], random.Random(1)
    with path.open("w") as file:
        for index in range(RECORDS):
            record = noise.choice(measured)
            for name in ("time_to_first_token", "inter_token_latency", "request_latency"):
                record["metrics"][name]["value"] *= noise.uniform(0.999, 1.001)
            start_ns = first_ns + index * HOUR_NS // RECORDS
            end_ns = start_ns + int(record["metrics"]["request_latency"]["value"] * 1e6)
            record["metadata"].update(request_start_ns=start_ns, request_end_ns=end_ns)
            file.write(json.dumps(record, separators=(",", ":")) + "\n")


def grow_metrics(path: Path) -> None:
    """An hour of time slices from as many workers as it takes, written a series at a time."""
    metrics = json.loads(path.read_text())["metrics"]
    for metric in metrics.values():
        for series in metric["series"]:
            slices = series.get("timeslices") or []
            series["timeslices"] = [slices[second % len(slices)] for second in range(3600 if slices else 0)]
    worker_bytes = sum(len(json.dumps(series, indent=2)) for metric in metrics.values() for series in metric["series"])
    workers = -(-METRICS_BYTES // worker_bytes)
    with path.open("w") as file:
        file.write('{"metrics": {')
        for index, (name, metric) in enumerate(metrics.items()):
            file.write(f'{"," if index else ""}{json.dumps(name)}: {{"series": [')
            for place, series in enumerate(metric["series"]):
                text = json.dumps(series, indent=2)
                for worker in range(workers):
                    file.write(("," if place or worker else "") + text.replace(":8000/", f":{8000 + worker}/"))
            file.write("]}")
        file.write("}}")


def inferencex(results: Path) -> Timing | None:
    root = os.environ.get("INFERENCEX")
    if not root:
        return None
    package = "infx.results.agentic" if (Path(root) / "infx").is_dir() else "utils.agentic.aggregation"
    folders = dict.fromkeys(("RESULT_DIR", "AGENTIC_OUTPUT_DIR", "HF_HUB_CACHE"), str(results))
    env = {**folders, "RESULT_FILENAME": "peer", "KV_OFFLOADING": "none"}
    return timed([sys.executable, "-m", f"{package}.process_agentic_result"], cwd=Path(root), env=env)


def describe(timing: Timing) -> str:
    return f"{timing.seconds:.2f} s, {timing.peak_mib:,.0f} MiB"


def run(pipe: Path, work: Path) -> list[tuple[str, str, str]]:
    long_run, huge_metrics = work / "rollup-records", work / "rollup-metrics"
    records = copy_recorded(long_run) / "profile_export.jsonl"
    metrics = copy_recorded(huge_metrics) / "server_metrics_export.json"
    no_corpus = {"HF_HUB_CACHE": str(work)}

    grow_records(records)
    ours, peer = timed([pipe, "rollup", long_run], env=no_corpus), inferencex(long_run)
    against = f"InferenceX {describe(peer)} ({peer.seconds / ours.seconds:.0f}x)" if peer else "under 80 MiB"
    rows = [(f"Rollup, {RECORDS:,} records ({records.stat().st_size / 1e6:.0f} MB)", describe(ours), against)]

    grow_metrics(metrics)
    ours, megabytes = timed([pipe, "rollup", huge_metrics], env=no_corpus), metrics.stat().st_size / 1e6
    figure = f"{describe(ours)}, {megabytes / ours.seconds:,.0f} MB/s"
    rows.append((f"Rollup, {megabytes / 1000:.1f} GB of server metrics", figure, "300 MB/s, under 100 MiB"))
    shutil.rmtree(long_run)
    shutil.rmtree(huge_metrics)
    return rows
