"""Prints, as JSON, what InferenceX's Python client would run in this environment."""

import json
import os
import sys
from collections import UserDict
from pathlib import Path

from infx.bench.agentic import replay
from infx.bench.env import InputError

asked: set[str] = set()


class Watched(UserDict[str, str]):
    """An environment that notes which variables are read."""

    def __getitem__(self, name: str) -> str:
        asked.add(name)
        return super().__getitem__(name)


try:
    config = replay.ReplayConfig.from_env(Watched(os.environ), Path("{out}"))
except InputError as error:
    sys.exit(str(error))
argv = replay.replay_argv(config, "aiperf")[1:]
print(json.dumps({"corpus": config.dataset, "argv": argv, "env": dict(os.environ), "read": sorted(asked)}))
