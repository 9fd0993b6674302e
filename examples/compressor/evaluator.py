"""Lossless compression of short texts.

The candidate defines `compress(text: bytes) -> bytes` and `decompress(packed: bytes) -> bytes`, with the
standard library only. A case is 1,000 bytes of ASCII: English prose, a server log, CSV or JSON lines.
Every call gets a fresh instance of the module, and the two directions run in different processes, so no
variable carries over. A round trip that changes the input makes the candidate invalid.

The score is the compression ratio: total input bytes divided by total compressed bytes.
"""

import importlib.util
import json
import multiprocessing
import os
import random
import sys
import traceback
from collections.abc import Callable
from multiprocessing.connection import Connection
from types import ModuleType

TEXT_BYTES = 1000

PEOPLE = ["the miller", "her brother", "the old pilot", "a stranger", "the teacher", "the youngest child"]
DEEDS = ["carried", "had forgotten", "was looking for", "mended", "would not sell", "found", "painted"]
THINGS = ["the lantern", "a letter", "the wooden boat", "an empty basket", "the garden gate", "a map"]
PLACES = ["by the river", "in the kitchen", "behind the station", "on the northern road", "at the market"]
TIMES = ["that morning", "before the rain came", "every winter", "long after dark", "for the first time"]
LINKS = ["and", "but", "because", "while", "although", "until"]
NOUNS = ["orders", "users", "invoices", "search", "reports", "images", "sessions", "settings"]
STATES = ["pending", "shipped", "delivered", "cancelled", "returned"]


def main() -> None:
    case_ids = [int(case_id) for case_id in os.environ["SCIENCE_AGENT_SHARDS"].split(",")]
    with open(os.environ["SCIENCE_AGENT_RESULT"], "w") as file:
        json.dump(evaluate(case_ids), file)


def evaluate(case_ids: list[int]) -> dict:
    context = multiprocessing.get_context("fork")
    receiver, sender = context.Pipe(duplex=False)
    context.Process(target=compress_all, args=(case_ids, sender)).start()
    sender.close()
    packs = receiver.recv()
    if isinstance(packs, str):
        return {"valid": False, "metrics": {}, "error": packs}

    restored = [load_candidate().decompress(packed) for packed in packs]
    notes = []
    for case_id, packed, text in zip(case_ids, packs, restored):
        kind = get_writer(case_id).__name__
        if not isinstance(text, (bytes, bytearray)) or bytes(text) != generate_text(case_id):
            return {"valid": False, "metrics": {}, "error": f"decompress did not restore a text ({kind})"}
        notes.append(f"{kind}: {8 * len(packed) / TEXT_BYTES:.2f} bits a byte")
    ratio = TEXT_BYTES * len(packs) / sum(map(len, packs))
    return {"valid": True, "metrics": {"score": ratio}, "error": "; ".join(notes)}


def compress_all(case_ids: list[int], sender: Connection) -> None:
    """Sends the compressed inputs to `sender`, or a traceback on failure."""
    try:
        packs = [load_candidate().compress(generate_text(case_id)) for case_id in case_ids]
        sender.send([memoryview(packed).tobytes() for packed in packs])
    except Exception:  # noqa: BLE001 (whatever the candidate raises is its result)
        sender.send(traceback.format_exc())


def load_candidate() -> ModuleType:
    spec = importlib.util.spec_from_file_location("candidate", os.environ["SCIENCE_AGENT_CANDIDATE"])
    module = sys.modules["candidate"] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def generate_text(case_id: int) -> bytes:
    rng, write = random.Random(case_id), get_writer(case_id)
    first = rng.randrange(100, 9000)
    return "\n".join(write(rng, row) for row in range(first, first + 50)).encode()[:TEXT_BYTES]


def get_writer(case_id: int) -> Callable[[random.Random, int], str]:
    return (prose, log, csv, json_lines)[case_id % 4]


def prose(rng: random.Random, _row: int) -> str:
    def clause() -> str:
        return " ".join(rng.choice(words) for words in (PEOPLE, DEEDS, THINGS, rng.choice([PLACES, TIMES])))

    return f"{clause()}, {rng.choice(LINKS)} {clause()}.".capitalize()


def log(rng: random.Random, row: int) -> str:
    time = f"{row // 3600:02}:{row // 60 % 60:02}:{row % 60:02}.{rng.randrange(1000):03}"
    request = f"{rng.choice(['GET', 'GET', 'POST'])} /api/{rng.choice(NOUNS)}/{rng.randrange(500)}"
    return f"{time} {request} {rng.choice([200, 200, 200, 404, 500])} {rng.expovariate(0.02):.0f}ms"


def csv(rng: random.Random, row: int) -> str:
    date = f"2024-{rng.randint(1, 12):02}-{rng.randint(1, 28):02}"
    return f"{row},{date},{rng.choice(STATES)},{rng.randint(1, 9)},{rng.lognormvariate(3, 1):.2f}"


def json_lines(rng: random.Random, row: int) -> str:
    fields = {"id": row, "table": rng.choice(NOUNS), "state": rng.choice(STATES), "retry": rng.random() < 0.2}
    return json.dumps(fields)


if __name__ == "__main__":
    main()
