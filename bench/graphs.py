"""One layered graph, written for `pipe` and for each peer. Every stage reads a source file and two earlier outputs."""

import json
import random
from pathlib import Path


def layered(count: int) -> list[list[int]]:
    """The earlier stages that each stage reads. There are ten layers, or five in a graph of ten."""
    width, chance = max(2, count // 10), random.Random(count)
    layer = [range(max(0, index // width - 1) * width, index // width * width) for index in range(count)]
    return [chance.sample(earlier, 2) if earlier else [] for earlier in layer]


def write(folder: Path, count: int) -> Path:
    (folder / "src").mkdir(parents=True)
    (folder / "out").mkdir()
    pipe, ninja, snakemake = [], ["rule sum\n  command = cat $in | cksum > $out\n"], []
    tasks, dvc = [], {}
    for index, earlier in enumerate(layered(count)):
        source, output = f"src/{index}.txt", f"out/{index}"
        (folder / source).write_text(f"source {index}\n")
        mentions = " ".join(f"{{{{ stages.s{other}.out }}}}/x" for other in earlier)
        pipe.append(f"[stages.s{index}]\nrun = \"cat {{{{ file('{source}') }}}} {mentions} | cksum > x\"\n")
        inputs = [source, *(f"out/{other}" for other in earlier)]
        command = f"cat {' '.join(inputs)} | cksum > {output}"
        ninja.append(f"build {output}: sum {' '.join(inputs)}\n")
        snakemake.append(f"rule s{index}:\n  input: {inputs!r}\n  output: {output!r}\n  shell: {command!r}\n")
        tasks.append({"name": str(index), "actions": [command], "file_dep": inputs, "targets": [output]})
        dvc[f"s{index}"] = {"cmd": command, "deps": inputs, "outs": [output]}
    everything = f"rule all:\n  input: {[f'out/{index}' for index in range(count)]!r}\n"
    (folder / "pipeline.toml").write_text("".join(pipe))
    (folder / "build.ninja").write_text("".join(ninja))
    (folder / "Snakefile").write_text(everything + "".join(snakemake))
    (folder / "dodo.py").write_text(f"def task_sum():\n    yield from {tasks!r}\n")
    (folder / "dvc.yaml").write_text(json.dumps({"stages": dvc}))
    return folder


def private_cache(folder: Path) -> dict[str, str]:
    return {"PIPE_CACHE_DIR": str(folder / "cache"), "PIPE_HOST_DIR": str(folder / "host")}
