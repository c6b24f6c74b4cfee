"""The learned part of the gate, as it ships in `weights.json`."""

import functools
import json
import math
from collections.abc import Mapping, Sequence
from importlib.resources import files
from typing import Any

from attrs import frozen

from .wording import Lexicon, Reader

FILE_NAME = "weights.json"

# A leaf's log odds, or [feature, bound, the tree up to the bound, the tree above it].
Tree = Any


@frozen
class Weights:
    version: str
    reader: Reader
    features: Sequence[str]
    trees: Sequence[Tree]
    thresholds: Mapping[str, float]

    @classmethod
    def from_document(cls, document: Mapping[str, Any]) -> "Weights":
        return cls(
            document["version"],
            Reader(Lexicon(document["rarities"], document["terms"])),
            document["features"],
            document["trees"],
            document["thresholds"],
        )

    def chance(self, features: Mapping[str, float]) -> float:
        values = [float(features[name]) for name in self.features]
        odds = 0.0
        for node in self.trees:
            while type(node) is list:
                node = node[2] if values[node[0]] <= node[1] else node[3]
            odds += node
        return 1 / (1 + math.exp(-odds))


@functools.cache
def shipped() -> Weights:
    return Weights.from_document(json.loads(files(__package__).joinpath(FILE_NAME).read_bytes()))
