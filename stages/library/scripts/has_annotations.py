"""Fails unless the engine's source has each of the named options, which detailed annotations need.

It reads the source rather than importing it, which can take a minute and need a GPU.
"""

import importlib.util
import re
import sys
from pathlib import Path


def main(engine: str, *options: str) -> None:
    spec = importlib.util.find_spec(engine)
    folders = (spec.submodule_search_locations if spec else None) or []
    missing = set(options)
    for file in (file for folder in folders for file in Path(folder).rglob("*.py")):
        source = file.read_bytes()
        missing -= {name for name in missing if name.encode() in source and re.search(rf"\b{name}\b".encode(), source)}
        if not missing:
            return
    sys.exit(
        f"this {engine} has no detailed annotations (it lacks {', '.join(sorted(missing))}): "
        "use a build with TraceLens's patches, or set detailed_annotations = false"
    )


main(*sys.argv[1:])
