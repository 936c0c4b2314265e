"""Prints the version of the engine that this Python would load, and a digest of its installation.

The digest covers every installed package by its recorded hashes, and the actual bytes of the named packages and of all
code that is installed editable or on PYTHONPATH. This is Python so that it also runs inside a server's image.
"""

import hashlib
import importlib.metadata
import importlib.util
import json
import os
import sys
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from urllib.parse import unquote, urlparse

# What running an engine leaves behind is not part of it. AITER compiles its kernels into jit/build and jit/module_*.so.
LITTER = ["__pycache__", ".git", "jit/build", "aiter/jit/*.so"]


def locations(package: str) -> list[Path]:
    spec = importlib.util.find_spec(package)
    found = (spec.submodule_search_locations or filter(None, [spec.origin])) if spec else []
    return [Path(location) for location in found]


def code_in(checkout: Path) -> Iterator[Path]:
    """Its packages and modules, without the logs, results and environments that may lie beside them."""
    for folder in [checkout, checkout / "src", checkout / "python"]:
        for path in folder.glob("*"):
            if path.suffix in {".py", ".so"} or path.name == "csrc" or os.path.exists(path / "__init__.py"):
                yield path


def files_in(path: Path) -> Iterator[Path]:
    if any(path.match(pattern) for pattern in LITTER):
        return
    if path.is_dir():
        for child in path.iterdir():
            yield from files_in(child)
    elif path.is_file():
        yield path


def describe(tree: Path, file: Path) -> str:
    digest = hashlib.sha256()
    with file.open("rb") as stream:
        while block := stream.read(1 << 20):
            digest.update(block)
    return f"{file.relative_to(tree.parent)} {digest.hexdigest()}"


def main(engine: str, *kernel_packages: str) -> None:
    if not locations(engine):
        sys.exit(f"{sys.executable} has no {engine}: install it, or set server_python, or use run_mode docker")
    version, facts = "of unknown version", [sys.version]
    checkouts = [path for path in os.environ.get("PYTHONPATH", "").split(os.pathsep) if path]
    # Reversed, so that the version is that of the first on the path.
    for distribution in reversed(list(importlib.metadata.distributions())):
        metadata = distribution.metadata
        # Launchers, bytecode and install notes depend on where the environment lies.
        record = (distribution.read_text("RECORD") or "").splitlines()
        rows = sorted(row for row in record if not (row.startswith("..") or ".pyc," in row or "-info/" in row))
        facts.append(f"{metadata['Name']} {metadata['Version']} {rows}")
        if metadata["Name"] == engine or any(row.startswith(f"{engine}/__init__.py,") for row in rows):
            version = metadata["Version"]
        origin = json.loads(distribution.read_text("direct_url.json") or "{}")
        if origin.get("dir_info", {}).get("editable"):
            checkouts.append(unquote(urlparse(origin["url"]).path))
    trees = {tree for package in [engine, *kernel_packages] for tree in locations(package)}
    trees.update(tree for checkout in checkouts for tree in code_in(Path(checkout)))
    with ThreadPoolExecutor() as pool:
        facts += pool.map(lambda pair: describe(*pair), [(tree, file) for tree in trees for file in files_in(tree)])
    print(f"{engine} {version} (files {hashlib.sha256(ascii(sorted(facts)).encode()).hexdigest()[:16]})")


main(*sys.argv[1:])
