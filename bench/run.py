"""Times `pipe` beside its peers, and prints the table of docs/benchmarks.md.

python3 bench/run.py [CASE...]
"""

import argparse
import importlib
import os
import subprocess
import sys
import tempfile
from pathlib import Path

BENCH = Path(__file__).resolve().parent
TARGET = BENCH.parent / "target"
PEERS = ["ninja", "doit", "snakemake", "dvc"]


def install_peers() -> None:
    """Puts the peers on the PATH, installing them under target/ the first time."""
    peers = TARGET / "peers"
    if not (peers / "bin" / "dvc").exists():
        subprocess.run([sys.executable, "-m", "venv", peers], check=True)
        subprocess.run([peers / "bin" / "pip", "install", "--quiet", *PEERS], check=True)
    if not (peers / "bin" / "b3sum").exists():
        subprocess.run(["cargo", "install", "--quiet", "--root", peers, "b3sum"], check=True)
    os.environ["PATH"] = f"{peers / 'bin'}{os.pathsep}{os.environ['PATH']}"
    os.environ["DVC_NO_ANALYTICS"] = "1"


def main() -> None:
    known = sorted(path.stem for path in (BENCH / "cases").glob("*.py"))
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=f"by default all: {', '.join(known)}")
    parser.add_argument("--pipe", type=Path, help="time this executable instead of a new release build")
    args = parser.parse_args()
    if unknown := set(args.cases) - set(known):
        parser.error(f"unknown case: {', '.join(unknown)}")
    if not args.pipe:
        subprocess.run(["cargo", "build", "--release", "--quiet"], cwd=BENCH.parent, check=True)
    pipe = (args.pipe or TARGET / "release" / "pipe").resolve()
    install_peers()
    print("| Work | `pipe` | Beside it |\n|---|---|---|", flush=True)
    for case in args.cases or known:
        with tempfile.TemporaryDirectory(dir=TARGET, prefix="bench-") as work:
            for row in importlib.import_module(f"cases.{case}").run(pipe, Path(work)):
                print(f"| {' | '.join(row)} |", flush=True)


if __name__ == "__main__":
    main()
