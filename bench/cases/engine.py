"""The engine beside Ninja, doit, Snakemake, DVC and b3sum."""

import json
import os
import subprocess
import time
from collections.abc import Iterator
from pathlib import Path

import graphs
from timing import timed

Row = tuple[str, str, str]
PEERS = {
    "Ninja": ["ninja", "-j2"],
    "doit": ["doit", "-n", "2", "-P", "thread"],
    "Snakemake": ["snakemake", "--cores", "2", "--quiet"],
    "DVC": ["dvc", "repro"],
}
DVC_INIT = ["dvc", "init", "--no-scm", "--quiet"]


def shown(seconds: float) -> str:
    return f"{seconds * 1000:.1f} ms" if seconds < 0.1 else f"{seconds:.2f} s"


def cold_and_warm(work: Path, name: str, argv: list[str], count: int, runs: int) -> tuple[float, float]:
    """Each cold run has a new folder, so that none pays for the deletion of another's files."""
    colds = []
    for attempt in range(3 if runs > 3 else 1):
        folder = graphs.write(work / f"{name}-{count}-{attempt}", count)
        if name == "DVC":
            subprocess.run(DVC_INIT, cwd=folder, check=True)
        os.sync()
        colds.append(timed(argv, folder, graphs.private_cache(folder), runs=1).seconds)
    return sorted(colds)[len(colds) // 2], timed(argv, folder, graphs.private_cache(folder), runs).seconds


def stages(pipe: Path, work: Path, count: int, peers: list[str]) -> Iterator[Row]:
    ours = cold_and_warm(work, "pipe", [str(pipe), "run", "-j2"], count, 41)
    theirs = {name: cold_and_warm(work, name, PEERS[name], count, 41 if name == "Ninja" else 3) for name in peers}
    for column, state in [(1, "nothing changed"), (0, "cold")]:
        figure = f"{shown(ours[column])} ({ours[column] / theirs['Ninja'][column]:.1f}x Ninja)"
        beside = ", ".join(f"{name} {shown(times[column])}" for name, times in theirs.items())
        yield f"{count:,} stages, {state}", figure, beside


def large_input(pipe: Path, work: Path) -> Iterator[Row]:
    folder = work / "large"
    folder.mkdir()
    with (folder / "big").open("wb") as big:
        big.writelines(os.urandom(1 << 24) for _ in range(128))
    (folder / "pipeline.toml").write_text("[stages.s]\nrun = \"test -s {{ file('big') }}\"\n")
    (folder / "dvc.yaml").write_text(json.dumps({"stages": {"s": {"cmd": "test -s big", "deps": ["big"]}}}))
    subprocess.run(DVC_INIT, cwd=folder, check=True)
    os.sync()

    def touch() -> None:
        (folder / "big").touch()
        time.sleep(0.1)

    cache = graphs.private_cache(folder)
    new, b3sum = timed([pipe, "run"], folder, cache, 9, touch), timed(["b3sum", "big"], folder, runs=9, before=touch)
    dvc = timed(PEERS["DVC"], folder, runs=1)
    figure = f"{shown(new.seconds)} ({new.seconds / b3sum.seconds:.2f}x b3sum)"
    yield "A new 2 GiB input", figure, f"b3sum {shown(b3sum.seconds)}, DVC {shown(dvc.seconds)}"
    unchanged, dvc = timed([pipe, "run"], folder, cache, 9), timed(PEERS["DVC"], folder)
    yield "The same input, unchanged", shown(unchanged.seconds), f"DVC {shown(dvc.seconds)}"


def run(pipe: Path, work: Path) -> Iterator[Row]:
    yield from stages(pipe, work, 10, list(PEERS))
    # DVC takes minutes for this many.
    yield from stages(pipe, work, 1000, ["Ninja", "doit", "Snakemake"])
    yield from large_input(pipe, work)
