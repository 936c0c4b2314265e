"""Each command at one size and at ten times that size."""

import json
import os
import shutil
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from pathlib import Path

import graphs
from timing import Timing, timed

SWEEP = """
[params]
conc = 1
[sweep]
conc = {values}
[stages.client]
run = "true"
[stages.server]
kind = "service"
run = "echo up; exec sleep 100"
ready = {{ log = "up" }}
[stages.measure]
kind = "measure"
needs = ["server", "client"]
run = '''echo '{{"verdict": "valid", "figures": {{"tput_per_gpu": {{{{ params.conc }}}} }}}}' > data.json'''
[stages.rollup]
run = "cp {{{{ stages.measure.out }}}}/data.json row.json"
"""


def sweep(folder: Path, points: int) -> Path:
    folder.mkdir()
    (folder / "pipeline.toml").write_text(SWEEP.format(values=list(range(1, points + 1))))
    return folder


def commands(pipe: Path, folder: Path, *lines: str, runs: int = 3) -> dict[str, Timing]:
    return {line: timed([pipe, *line.split()], folder, graphs.private_cache(folder), runs) for line in lines}


def of_stages(pipe: Path, folder: Path, count: int) -> dict[str, Timing]:
    graphs.write(folder, count)
    cold = commands(pipe, folder, "run", runs=1)["run"]
    return {"run, cold": cold} | commands(pipe, folder, "run", "check", "graph")


def of_points(pipe: Path, folder: Path, count: int) -> dict[str, Timing]:
    commands(pipe, sweep(folder, count), "run pipeline.toml client", runs=1)
    return commands(pipe, folder, "plan")


def of_runs(pipe: Path, folder: Path, count: int) -> dict[str, Timing]:
    """One real night of 20 points, and its record copied to each earlier night."""
    commands(pipe, sweep(folder, 20), "run --scheduled", runs=1)
    runs = folder / "results" / "pipeline"
    record = json.loads((runs / "latest" / "run.json").read_text())
    for night in range(1, count):
        started = datetime.now(UTC) - timedelta(days=night)
        record |= {"id": started.strftime("%Y%m%d-%H%M%S-0000"), "started": started.isoformat()}
        for index, stage in enumerate(record["stages"]):
            stage["attempt"] = f"{night:08x}{index:08x}"
        (runs / record["id"]).mkdir()
        (runs / record["id"] / "run.json").write_text(json.dumps(record))
    return commands(pipe, folder, "runs", "logs measure", "report -o page.html", "compare pipeline~1 pipeline", "run")


def of_entries(pipe: Path, folder: Path, count: int) -> dict[str, Timing]:
    """One real entry, copied under other keys."""
    folder.mkdir()
    (folder / "pipeline.toml").write_text('[stages.s]\nrun = "echo x > x"\n')
    commands(pipe, folder, "run", runs=1)
    bucket = folder / "cache" / "v1"
    (original,) = (bucket / "attempts").iterdir()
    entry = json.loads((original / "entry.json").read_text())
    for index in range(1, count):
        entry |= {"attempt": f"{index:016x}", "key": f"{index:064x}"}
        copy = bucket / "attempts" / entry["attempt"]
        (copy / "out").mkdir(parents=True)
        shutil.copyfile(original / "out" / "x", copy / "out" / "x")
        (copy / "entry.json").write_text(json.dumps(entry))
        os.symlink(entry["attempt"], bucket / "keys" / entry["key"])
    return commands(pipe, folder, "run", "cache ls", "cache verify", "cache gc")


def run(pipe: Path, work: Path) -> Iterator[tuple[str, str, str]]:
    sizes = [(of_stages, 10_000, "stages"), (of_points, 10_000, "points"), (of_runs, 3650, "stored runs")]
    for measure, count, noun in [*sizes, (of_entries, 100_000, "cache entries")]:
        small, large = (measure(pipe, work / f"{noun} {size}", size) for size in (count // 10, count))
        for command in large:
            shown = [
                f"{one.seconds * 1000:,.0f} ms, {one.peak_mib:.0f} MiB" for one in (large[command], small[command])
            ]
            yield f"{count:,} {noun}: `{command}`", shown[0], f"a tenth of the size: {shown[1]}"
