"""`python -m nunchi_actors.evaluation.training TRAIN DEV`: write the gate's weights anew."""

import argparse
import hashlib
import json
from pathlib import Path

import numpy as np

from nunchi_actors.evaluation.files import write_whole
from nunchi_actors.evaluation.logs import Log, read_log
from nunchi_actors.models.local import weights
from nunchi_actors.models.local.wording import Reader

from .decisions import Decisions, Floats, tabulate
from .lexicon import LexiconTrainer
from .trees import Forest

CREDIT = (
    "Learned from Ubuntu IRC logs whose reply links were annotated by people for Kummerfeld et"
    ' al., "A Large-Scale Corpus for Conversation Disentanglement", ACL 2019. The corpus is under'
    " CC BY 4.0 (https://creativecommons.org/licenses/by/4.0/). This file holds statistics of its"
    " common words and decision trees, and none of its messages."
)
FOLDS = 4
KEPT = 0.25  # Of the unanswered decisions, which are 97% of all.
WAKE_RATES = {"default": 0.374, "thrifty": 0.216}  # On the development logs.


def main() -> None:
    parser = argparse.ArgumentParser(description="Train the local gate on labelled JSON Lines.")
    parser.add_argument("train", type=Path, help="the logs to learn from")
    parser.add_argument("dev", type=Path, help="the logs on which the thresholds are set")
    parser.add_argument(
        "--output", type=Path, default=Path(weights.__file__).with_name(weights.FILE_NAME)
    )
    options = parser.parse_args()
    document = train(read_log(options.train), read_log(options.dev))
    version = hashlib.sha256(json.dumps(document).encode()).hexdigest()[:8]
    entries = ({"credit": CREDIT, "version": f"gate-{version}"} | document).items()
    lines = (f'"{key}":{json.dumps(value, separators=(",", ":"))}' for key, value in entries)
    write_whole(options.output, "{\n" + ",\n".join(lines) + "\n}\n")
    print(f"wrote {options.output}")


def train(corpus: Log, dev: Log) -> dict[str, object]:
    folds = {room: index % FOLDS for index, room in enumerate(corpus.places)}
    trainer = LexiconTrainer(corpus)
    lexicon = trainer.fit()
    # The trees learn from word scores that never saw their room, as they will be in use.
    readers = [
        Reader(trainer.fit(without={room for room in folds if folds[room] == fold}))
        for fold in range(FOLDS)
    ]
    learning = tabulate(corpus, lambda room: readers[folds[room]], kept=KEPT)
    forest = Forest(learning, np.ones(len(learning.rooms), dtype=bool))

    reader = Reader(lexicon)
    tuning = tabulate(dev, lambda room: reader)
    on_dev = forest.chances(tuning.values)
    thresholds = {
        name: round(tuning.threshold_for(on_dev, wake_rate), 4)
        for name, wake_rate in WAKE_RATES.items()
    }
    held_out = _cross_validate(learning, folds)
    tried = [*thresholds.items(), *(("other", threshold) for threshold in (0.005, 0.008, 0.018))]
    for name, threshold in tried:
        print(f"{name}, {threshold}: dev {tuning.figures(on_dev, threshold)};", end=" ")
        print(f"cross-validated {learning.figures(held_out, threshold)}")
    return {
        "thresholds": thresholds,
        "features": learning.names,
        "rarities": lexicon.rarities,
        "terms": lexicon.weights,
        "trees": forest.trees(),
    }


def _cross_validate(decisions: Decisions, folds: dict[str, int]) -> Floats:
    """Each decision's chance, from trees that never saw its room."""
    fold_of = np.array([folds[room] for room in decisions.rooms])
    chances = np.zeros(len(fold_of))
    for fold in range(FOLDS):
        held = fold_of == fold
        chances[held] = Forest(decisions, ~held).chances(decisions.values[held])
    return chances


if __name__ == "__main__":
    main()
