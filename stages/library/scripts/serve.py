"""Replaces itself with an engine's server, started as this installation of the engine expects.

This is Python so that it also runs inside a server's image. It reads the engine's source and does not import it.
"""

import importlib.util
import os
import sys
from pathlib import Path


def mentions(engine: str, files: str, text: str) -> bool:
    spec = importlib.util.find_spec(engine)
    folders = (spec.submodule_search_locations if spec else None) or []
    return any(text.encode() in file.read_bytes() for folder in folders for file in Path(folder).glob(files))


def vllm(args: list[str]) -> list[str]:
    """Only `vllm serve` starts the Rust frontend, or several API servers."""
    return ["-m", "vllm.entrypoints.cli.main", "serve", *args]


def sglang(args: list[str]) -> list[str]:
    """`sglang serve` is preferred from 0.5.10 on, and cannot be run as a module before 1.0."""
    if "--enable-profile-cuda-graph" in args and mentions("sglang", "srt/**/*.py", "enable_shape_discovery_for_cuda"):
        args = [*args, "--enable-shape-discovery-for-cuda-graph-profile"]
    if mentions("sglang", "launch_server.py", "sglang serve"):
        return ["-c", "from sglang.cli.main import main; main()", "serve", *args]
    return ["-m", "sglang.launch_server", *args]


def atom(args: list[str]) -> list[str]:
    """The default comes first, so that one in `args` wins. Older builds lack the option."""
    if mentions("atom", "entrypoints/**/*.py", "--timeout-keep-alive"):
        args = ["--timeout-keep-alive", "900", *args]
    return ["-m", "atom.entrypoints.openai_server", *args]


def main(engine: str, *args: str) -> None:
    # Engines compile kernels with the `ninja` beside their Python. The system's own folder keeps its place on the PATH.
    if sys.prefix != "/usr":
        os.environ["PATH"] = os.pathsep.join([os.path.dirname(sys.executable), *os.get_exec_path()])
    command = {"vllm": vllm, "sglang": sglang, "atom": atom}[engine](list(args))
    os.execv(sys.executable, [sys.executable, *command])


main(*sys.argv[1:])
