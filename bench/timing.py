"""Timing whole commands."""

import os
import shutil
import statistics
import subprocess
import sys
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

# A child's peak memory starts at its parent's, so commands are started from a process of about 8 MiB.
# Its first spawn is slow, which would flatter the ratio of two short commands.
LAUNCHER = """
import os, sys, time
silent = [(os.POSIX_SPAWN_OPEN, stream, os.devnull, os.O_WRONLY, 0) for stream in (1, 2)]
env = dict(os.environb)
for argv in (["/bin/true"], sys.argv[1:]):
    start = time.perf_counter()
    _, status, usage = os.wait4(os.posix_spawn(argv[0], argv, env, file_actions=silent), 0)
print(time.perf_counter() - start, usage.ru_maxrss)
sys.exit(os.waitstatus_to_exitcode(status))
"""


class Timing(NamedTuple):
    seconds: float
    peak_mib: float


def timed(
    argv: Sequence[str | Path],
    cwd: Path | None = None,
    env: Mapping[str, str] | None = None,
    runs: int = 3,
    before: Callable[[], object] | None = None,
) -> Timing:
    """The median wall time and the highest peak memory of a command that must succeed."""
    walls, peaks = [], []
    for _ in range(runs):
        if before:
            before()
        launch = [sys.executable, "-IS", "-c", LAUNCHER, shutil.which(argv[0]) or argv[0], *argv[1:]]
        ended = subprocess.run(launch, cwd=cwd, env={**os.environ, **(env or {})}, check=True, stdout=subprocess.PIPE)
        wall, peak_kib = map(float, ended.stdout.split())
        walls.append(wall)
        peaks.append(peak_kib / 1024)
    return Timing(statistics.median(walls), max(peaks))
