"""Downloads one commit of a repository into the user's Hugging Face cache, and links ./snapshot to it."""

import json
import os
import sys
from pathlib import Path

from huggingface_hub import snapshot_download


def publish(snapshot: Path, repo: str, revision: str, mount: Path) -> None:
    Path("snapshot").symlink_to(snapshot)
    data = {"format": 1, "repo": repo, "revision": revision, "mount": f"{mount}:{mount}:ro"}
    Path("data.json").write_text(json.dumps(data))


def main(kind: str, repo: str, commit: str, include: str, exclude: str, local: str = "") -> None:
    if local:
        folder = Path(local).resolve()
        if not folder.is_dir():
            sys.exit(f"{local} is not a folder")
        # It may be a snapshot in a hub cache, whose files are links to outside it.
        shared = Path(os.path.commonpath([folder, *(path.resolve() for path in folder.iterdir())]))
        publish(folder, repo, "local", mount=folder if shared == Path("/") else shared)
        return
    allow, ignore = json.loads(include) or None, json.loads(exclude) or None
    snapshot = Path(
        snapshot_download(repo, repo_type=kind, revision=commit, allow_patterns=allow, ignore_patterns=ignore)
    )
    files = sorted(path.relative_to(snapshot) for path in snapshot.rglob("*") if path.is_file())
    if not files:
        sys.exit(f"no file of {repo} matches {include}")
    Path("files.txt").write_text("".join(f"snapshot/{name}\n" for name in files))
    # A snapshot's files are links to other parts of the cache, so a container needs all of it.
    publish(snapshot.absolute(), repo, commit, mount=snapshot.absolute().parents[2])


main(*sys.argv[1:])
