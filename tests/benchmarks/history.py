"""How well and how fast history is searched: `python -m tests.benchmarks.history --help`."""

import argparse
import gzip
import json
import random
import statistics
import tempfile
import time
from collections import defaultdict
from itertools import accumulate
from pathlib import Path

import trio

import nunchi_actors as nunchi
from nunchi_actors.journal import Recall, RoomKey
from nunchi_actors.journal.store import EventRow
from nunchi_actors.models.embeddings import Embedder
from nunchi_actors.ports import Memory
from tests.journal.test_memos import opened, room_log
from tests.journal.test_recall import entry, index_all

VOCABULARY = [f"w{rank}" for rank in range(1, 100_001)]
ZIPF = list(accumulate(1 / rank for rank in range(1, len(VOCABULARY) + 1)))


def sentence(length):
    return " ".join(random.choices(VOCABULARY, cum_weights=ZIPF, k=length))


QUERIES = {
    "4 words": lambda: sentence(4),
    "3 of the 10 commonest": lambda: " ".join(random.sample(VOCABULARY[:10], 3)),
    "40 words": lambda: sentence(40),
}


def p95_ms(seconds):
    return 1000 * statistics.quantiles(seconds, n=20)[-1]


async def timed(call, *arguments):
    began = time.perf_counter()
    await call(*arguments)
    return time.perf_counter() - began


async def speed(count=1_000_000):
    """One room holds all the messages, which is the worst case. Another writes and reads."""
    random.seed(0)
    key, figures, waits = RoomKey("vigil", "ops", "irc:ops"), {}, []

    async def other_room(log):
        while True:
            log.add_event(*entry(id := f"m{random.random()}", "hello"))
            waits.append(await timed(log.known_ids, [id]))
            await trio.sleep(0.005)

    with tempfile.TemporaryDirectory() as folder:
        async with opened(Path(folder)) as journal, trio.open_nursery() as nursery:
            for n in range(count):
                said = {"id": f"m{n}", "type": "message", "author_id": f"p{n % 50}"}
                document = json.dumps(said | {"text": sentence(12)})
                journal.write(EventRow(*key, said["id"], time.time(), document, None))
                if journal.is_backed_up:
                    await journal.flush()
            figures["indexing, s"] = await timed(index_all, journal)
            nursery.start_soon(other_room, room_log(journal, "other"))
            await trio.sleep(2)
            figures["other room's commit and read p95, idle, ms"] = p95_ms(waits)
            waits.clear()
            search = Recall(journal, "vigil", Memory()).search
            for name, query in QUERIES.items():
                began = time.process_time()
                times = [await timed(search, *key[1:], query(), 10) for _ in range(100)]
                figures[f"search p95, {name}, ms"] = p95_ms(times)
                figures[f"  mean CPU of both rooms, {name}, ms"] = 10 * (
                    time.process_time() - began
                )
            figures["other room's commit and read p95, searching, ms"] = p95_ms(waits)
            nursery.cancel_scope.cancel()
    return figures


async def reply_links(path, memory, logs):
    """Each reply is a query, and the messages that it answers are the evidence."""
    rooms, found = defaultdict(list), []
    with gzip.open(path, "rt", encoding="utf-8") as lines:
        for line in map(json.loads, lines):
            rooms[line["room"]].append(line)
    for lines in list(rooms.values())[:logs]:
        with tempfile.TemporaryDirectory() as folder:
            async with opened(Path(folder)) as journal:
                log = room_log(journal)
                for line in lines:
                    log.add_event(*entry(line["id"], line["text"], line["author"]))
                await index_all(journal)
            with nunchi.open_reader(folder) as reader:  # This stores the vectors.
                await reader.search("vigil", "ops", "hello", 1, memory)
            async with opened(Path(folder)) as journal:
                search = Recall(journal, "vigil", memory).search
                for line in [line for line in lines if line["parents"]][::3]:
                    hits = await search("ops", log.scope, line["text"], 10, leave_out=[line["id"]])
                    found += [id in {hit.event_id for hit in hits} for id in line["parents"]]
    return {"links": len(found), "in the top ten, %": 100 * statistics.mean(found)}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--messages", type=int, default=1_000_000)
    parser.add_argument("--links", type=Path, help="measure recall on IRC logs with reply links")
    parser.add_argument("--logs", type=int, help="use only the first so many")
    parser.add_argument("--semantic", action="store_true")
    options = parser.parse_args()
    memory = Memory(embeddings=Embedder() if options.semantic else None)
    measure = (reply_links, options.links, memory, options.logs)
    for name, figure in trio.run(*measure if options.links else (speed, options.messages)).items():
        print(f"{name:<50}{figure:>10,.1f}")
