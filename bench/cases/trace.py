"""`pipe trace` on a million mooncake_trace records."""

import json
import random
from pathlib import Path

from timing import timed

RECORDS = 1_000_000


def write_trace(path: Path, turns: int, first_turn_blocks: int) -> None:
    """Sessions of `turns` turns, whose first turns begin with one of 16 shared prefixes."""
    rng = random.Random(1)
    next_block = 1 << 20
    with path.open("w") as file:
        for index in range(RECORDS):
            session, turn = divmod(index, turns)
            shared = [] if turn else [session % 16 * 64 + block for block in range(first_turn_blocks // 2)]
            own = rng.randint(1, 2) if turn else first_turn_blocks // 2
            blocks = shared + list(range(next_block, next_block + own))
            next_block += own
            record: dict[str, object] = {"session_id": f"sess-{session:012x}"} if turns > 1 else {}
            record |= {
                "input_length": len(blocks) * 512 - rng.randrange(512),
                "output_length": rng.randint(1, 800),
                "hash_ids": blocks,
                "delay" if turn else "timestamp": round(rng.uniform(0, 20_000), 1),
            }
            file.write(json.dumps(record) + "\n")


def run(pipe: Path, work: Path) -> list[tuple[str, str, str]]:
    rows = []
    path = work / "million.jsonl"
    for shape, turns, blocks in [("sessions of 20 turns", 20, 52), ("single turns of 14 blocks", 1, 14)]:
        write_trace(path, turns, blocks)
        timing = timed([pipe, "trace", path, "--window", "131072", "--json"])
        title = f"Size {RECORDS:,} records, {shape} ({path.stat().st_size / 1e6:.0f} MB)"
        rows.append((title, f"{timing.seconds:.2f} s", "target: under 1 s"))
    path.unlink()
    return rows
