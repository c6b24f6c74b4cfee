"""Measure the search of documents: `python -m tests.benchmarks.documents [--pages N]`."""

import argparse
import itertools
import random
import re
import statistics
import tempfile
import time
import tomllib
from collections import Counter
from pathlib import Path

import pytest
import trio

from nunchi_actors.knowledge import Documents
from nunchi_actors.models.embeddings import Embedder
from tests.support.needs import ROOT

QUESTIONS = tomllib.loads((ROOT / "tests/knowledge/questions.toml").read_text(encoding="utf-8"))


class RandomVectors:
    """As wide as the default model's, which would take half an hour over 10,000 pages."""

    model = "random"

    def __init__(self):
        self._chance = pytest.importorskip("numpy").random.default_rng(0)

    async def embed(self, texts, *, cache=True):
        await trio.lowlevel.checkpoint()
        return self._chance.standard_normal((len(texts), 384), "float32") / 384**0.5


def write_pages(folder, pages):
    """Each has 450 words, drawn as often as the manual uses them, so that every query matches."""
    manual = " ".join(page.read_text() for page in sorted(ROOT.glob("docs/*.md")))
    vocabulary, chance = re.findall(r"[A-Za-z]+", manual), random.Random(0)
    for page in range(pages):
        drawn = [" ".join(chance.choices(vocabulary, k=size)) for size in (3, 110) * 4]
        Path(folder, f"{page}.md").write_text(("## {}\n\n{}\n\n" * 4).format(*drawn))


async def speed(folder, embeddings=None):
    stalls, searches = [], []

    async def watch():
        while True:
            started = time.perf_counter()
            await trio.sleep(0.001)
            stalls.append(time.perf_counter() - started)

    async def timed(call, *args):
        started = time.perf_counter()
        await call(*args)
        return time.perf_counter() - started

    def opened():
        return Documents([folder], Path(folder, ".cache"), embeddings=embeddings)

    async with trio.open_nursery() as nursery:
        nursery.start_soon(watch)
        first = await timed(opened().refresh)
        again = await timed((documents := opened()).refresh)
        for (question, *_), call in itertools.product(
            QUESTIONS["held_out"]["questions"] * 2, (documents.search, documents.relevant)
        ):
            searches.append(await timed(call, question, 10))
        nursery.cancel_scope.cancel()
    return {
        "index, s": first,
        "restart, s": again,
        "search p95, ms": 1000 * statistics.quantiles(searches, n=20)[-1],
        "longest stall, ms": 1000 * max(stalls),
    }


async def quality(cache, embeddings=None, part="held_out"):
    """Count where `relevant` puts the manual's right page, and the small talk that it answers."""
    documents = Documents(
        ["docs"], cache, embeddings=embeddings, base_directory=ROOT, names=["vigil"]
    )
    await documents.refresh()
    counts = Counter({name: len(texts) for name, texts in QUESTIONS[part].items()})
    for question, *pages in QUESTIONS[part]["questions"]:
        right = [Path(each.path).stem in pages for each in await documents.relevant(question, 3)]
        counts.update(first=int(any(right[:1])), top_three=int(any(right)), nothing=int(not right))
    for text in QUESTIONS[part]["small_talk"]:
        counts["small_talk_answered"] += bool(await documents.relevant(text, 3))
    return dict(counts)


async def main(pages):
    with tempfile.TemporaryDirectory() as folder:
        if pages:
            write_pages(folder, pages)
            for name, model in ("words", None), ("adding random vectors", RandomVectors()):
                print(name, {key: round(n, 1) for key, n in (await speed(folder, model)).items()})
        else:
            for name, model in ("words", None), ("hybrid", Embedder()):
                print(name, await quality(folder, model))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--pages", type=int, help="time this many pages, instead of asking the manual"
    )
    trio.run(main, parser.parse_args().pages)
