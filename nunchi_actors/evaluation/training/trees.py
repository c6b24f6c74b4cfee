"""Fitting gradient-boosted trees, and writing them as the gate reads them."""

import math
from typing import Any

import lightgbm
import numpy as np

from nunchi_actors.models.local.weights import Tree

from .decisions import Decisions, Flags, Floats

_ROUNDS = 300
_PARAMETERS = {
    "objective": "binary",
    "learning_rate": 0.05,
    "num_leaves": 24,
    "min_data_in_leaf": 150,
    "lambda_l2": 10,
    "feature_fraction": 0.35,
    "max_bin": 63,
    "num_threads": 1,
    "deterministic": True,
    "force_row_wise": True,
    "verbose": -1,
}
# Directions that must hold in any room. They cost nothing here, and keep the trees sensible in
# rooms that are unlike the corpus.
_RAISING = """
    to_me nearly_to_me asks invites draws_in my_posts my_to_partner my_partner_lead
    their_to_partner their_partner_lead i_followed_them they_followed_me i_nearly_followed
    like_mine theirs_like_mine like_what_i_was_told
"""
_LOWERING = """
    to_others to_stranger my_distance my_second_distance my_to_partner_distance
    their_to_partner_distance same_addressee_distance speakers speakers_lately
"""


class Forest:
    def __init__(self, decisions: Decisions, rows: Flags) -> None:
        rows = rows & ~decisions.is_named  # The trees are never asked about those.
        signs = dict.fromkeys(_RAISING.split(), 1) | dict.fromkeys(_LOWERING.split(), -1)
        assert signs.keys() <= set(decisions.names)
        self._booster = lightgbm.train(
            _PARAMETERS | {"monotone_constraints": [signs.get(n, 0) for n in decisions.names]},
            lightgbm.Dataset(decisions.values[rows], decisions.answered[rows]),
            _ROUNDS,
        )
        # Leaving out most unanswered decisions multiplied the odds. This undoes that.
        self._shift = -math.log(decisions.weights.max())

    def chances(self, values: Floats) -> Floats:
        odds = np.asarray(self._booster.predict(values, raw_score=True, num_threads=1), np.float64)
        return np.asarray(1 / (1 + np.exp(-odds - self._shift)), dtype=np.float64)

    def trees(self) -> list[Tree]:
        dumped = self._booster.dump_model()["tree_info"]
        return [round(self._shift, 4), *(_tree(tree["tree_structure"]) for tree in dumped)]


def _tree(node: dict[str, Any]) -> Tree:
    if "leaf_value" in node:
        return round(float(node["leaf_value"]), 4)
    below, above = _tree(node["left_child"]), _tree(node["right_child"])
    return [node["split_feature"], round(node["threshold"], 5), below, above]
