"""Installs conda-forge packages into ./env, and writes what was chosen to ./data.json, which can serve as a lock."""

import asyncio
import json
import os
import sys
from pathlib import Path

from rattler import Gateway, Subdir, VirtualPackage, install, solve


async def main(cache: Path, lock: str, specs: list[str]) -> None:
    platform = str(Subdir.current())
    locked = json.loads(Path(lock).read_text(encoding="utf-8-sig"))["packages"] if lock else {}
    if lock and platform not in locked:
        print(f"{lock} has no packages for {platform}, so the newest that fit are chosen", file=sys.stderr)
    records = await solve(
        ["conda-forge"],
        specs,
        gateway=Gateway(cache_dir=cache / "repodata"),
        virtual_packages=VirtualPackage.detect(),
        constraints=[f"{name} =={pin}" for name, pin in locked.get(platform, {}).items()],
    )
    await install(records, Path("env").absolute(), cache_dir=cache / "packages", show_progress=False)
    chosen = dict(sorted((record.name.normalized, f"{record.version} {record.build}") for record in records))
    Path("data.json").write_text(json.dumps({"format": 1, "packages": {platform: chosen}}, indent=2) + "\n")


asyncio.run(main(Path(sys.argv[1]), sys.argv[2], sys.argv[3:]))
# rattler's threads can crash an interpreter that is shutting down, after the work is done.
os._exit(0)
