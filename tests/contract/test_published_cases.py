"""Nunchi's published conformance cases, read in place."""

import json
import math

import pytest

from nunchi_actors import contract
from tests.support.needs import shared

FLOATS = {"NaN": math.nan, "Infinity": math.inf, "-Infinity": -math.inf}


def decode(value):
    if isinstance(value, dict):
        return {key: decode(item) for key, item in value.items()}
    if isinstance(value, list):
        return [decode(item) for item in value]
    return FLOATS.get(value, value)


@pytest.fixture(scope="module")
def cases():
    lines = shared("contract/cases.jsonl").read_text().splitlines()
    return [decode(json.loads(line)) for line in lines]


def verdict(case):
    try:
        if "documents" in case:
            contract.check(case["documents"])
        else:
            contract.load(case["schema"], case["document"])
    except contract.ContractError:
        return "invalid"
    return "valid"


def test_every_case_gets_its_verdict(cases):
    assert {case["expected"] for case in cases} == {"valid", "invalid"}
    assert [case["case_id"] for case in cases if verdict(case) != case["expected"]] == []


def test_valid_documents_round_trip(cases):
    items = [
        item
        for case in cases
        if case["expected"] == "valid"
        for item in case.get("documents", [case])
    ]
    assert {item["schema"] for item in items} == set(contract.SCHEMAS)
    for item in items:
        assert contract.dump(contract.load(item["schema"], item["document"])) == item["document"]
