import math

import pytest

from nunchi_actors import AttentionPolicy, BackendError, Confidences, Judgment, contract
from nunchi_actors.rules.routing import route
from tests.support.documents import REQUEST

request = contract.load("attention-request", REQUEST)
BOTH_OFF = {"suppression_enabled": False, "suppression_recovery_verified": False}


@pytest.mark.parametrize(
    ("judged", "policy", "effective", "cause"),
    [
        ({"confidence": 0.57}, {}, "SUPPRESS", "none"),
        ({"confidence": 0.56}, {}, "DEFER", "margin"),
        ({"confidence": 0.5}, {"effective_margin": 0}, "DEFER", "margin"),
        ({}, {"margin_status": "retired"}, "SUPPRESS", "none"),
        ({"confidence": 1}, BOTH_OFF, "DEFER", "suppression-disabled"),
        (
            {"confidence": 0},
            {"suppression_recovery_verified": False},
            "DEFER",
            "recoverability-unproven",
        ),
        (
            {"legacy_verdict_confidences": Confidences(PASS=0.5, ACK=0, ASK=0.4, SPEAK=0.1)},
            {},
            "DEFER",
            "margin",
        ),
    ],
)
def test_a_suppression_is_widened_by_the_first_valve_that_applies(judged, policy, effective, cause):
    decision = route(Judgment(disposition="SUPPRESS", **judged), request, AttentionPolicy(**policy))
    assert (decision.effective_disposition, decision.routing_audit.override_cause) == (
        effective,
        cause,
    )
    assert contract.load("attention-decision", contract.dump(decision)) == decision


@pytest.mark.parametrize(
    "judged",
    [
        {},
        *({"confidence": value} for value in (math.nan, 1.1, -0.1, True, "0.9")),
        {"confidence": 1, "evidence_event_ids": ["invented"]},
        {"legacy_verdict_confidences": Confidences(PASS=math.inf, ACK=0, ASK=0, SPEAK=0)},
    ],
)
def test_an_unusable_suppression_is_an_error(judged):
    with pytest.raises(BackendError, match="malformed-output"):
        route(Judgment(disposition="SUPPRESS", **judged), request, AttentionPolicy())
