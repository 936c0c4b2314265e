"""`pipe report` and `pipe compare` on a 20-point sweep, with one year and ten years of nights stored."""

import json
import random
from datetime import UTC, datetime, timedelta
from pathlib import Path

from timing import timed

FIGURES = ["tput_per_gpu", "intvty_p90", "cache_hit_rate"] + [
    f"{latency}_p{percent}_s" for latency in ("ttft", "itl", "e2el") for percent in (50, 90, 99)
]


def store(results: Path, nights: int) -> None:
    noise = random.Random(1)
    for night in range(nights):
        started = datetime(2027, 1, 1, 2, tzinfo=UTC) + timedelta(days=night)
        run_id = started.strftime("%Y%m%d-%H%M%S-0000")
        stages = [
            {
                "name": "measure",
                "id": f"measure@conc={conc}",
                "kind": "measure",
                "status": "ran",
                "params": {"conc": conc},
                "attempt": f"{night}-{conc}",
                "data": {"figures": {name: conc * noise.gauss(1, 0.02) for name in FIGURES}},
            }
            for conc in range(1, 21)
        ]
        record = {"format": 1, "id": run_id, "pipeline": "nightly", "started": started.isoformat(), "stages": stages}
        (results / "nightly" / run_id).mkdir(parents=True, exist_ok=True)
        (results / "nightly" / run_id / "run.json").write_text(json.dumps(record))


def run(pipe: Path, work: Path) -> list[tuple[str, str, str]]:
    commands = {"Report with trends": ["report"], "Compare": ["compare", "latest~1", "latest"]}
    times: dict[str, list[str]] = {name: [] for name in commands}
    for nights in (365, 3650):
        results = work / f"nights-{nights}"
        store(results, nights)
        for name, arguments in commands.items():
            times[name].append(f"{timed([pipe, *arguments, '--results', results], runs=5).seconds * 1000:.0f} ms")
    return [(f"{name}, 20 points, 3,650 stored runs", many, f"{few} with 365") for name, (few, many) in times.items()]
