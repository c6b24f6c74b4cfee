"""The local gate, which applies its rules and then the reply model, and its configuration keys."""

import math
from typing import Any, Literal

import trio
from attrs import field, frozen

from nunchi_actors.contract import AttentionRequest, Classifier, Disposition, Message, author_of
from nunchi_actors.ports import Attention, Finding, Judgment, Service, Setup
from nunchi_actors.ports.validators import must_be

from .certain import ASKED_AGAIN, UNSEEN_NEWS, WakeRule, rule_for_message, rule_for_other
from .reply_model import features, shipped
from .talk import Talk

# The chance of an answer below which a message is suppressed. The named ones are in the weights.
Threshold = Literal["default", "thrifty"] | float

LIKELY = 0.5
# People who have been silent seldom answer, and an agent that slept as they do would stay silent
# for good. So its threshold is this much lower until it has a post in the window.
SILENT_SHARE = 0.6
_BOT_MULTIPLE = 2  # Set, not learned: a bot's line that names nobody is mostly a notice.
_NO_MESSAGE_CONFIDENCE = 0.99  # Set, not learned: the logs hold no reactions or joins.

_HIGHEST_THRESHOLD = 0.4  # Much above it, the default margin would widen the suppression anyway.


class LocalGate:
    """An attention back end. It keeps nothing between judgments, and does not read the profile."""

    def __init__(self, threshold: Threshold = "default") -> None:
        self._weights = shipped()
        named = self._weights.thresholds
        self.threshold = named[threshold] if isinstance(threshold, str) else threshold
        self._classifier = Classifier(name="local", model=self._weights.version)

    async def __call__(self, request: AttentionRequest) -> Judgment:
        await trio.lowlevel.checkpoint()
        return self.judge(request)

    def judge(self, request: AttentionRequest) -> Judgment:
        talk = Talk(request, self._weights.reader)
        new_ids = set(request.new_event_ids or (request.trigger_event_id,))
        new = [event for event in request.events if event.id in new_ids]
        news = [event for event in reversed(new) if author_of(event) != talk.me]
        positions = {line.message.id: index for index, line in enumerate(talk.lines)}

        rules = {
            event.id: rule_for_message(request, talk, positions[event.id])
            if isinstance(event, Message)
            else rule_for_other(request, talk, event)
            for event in news
        }
        if ruled := [(rule, event_id) for event_id, rule in rules.items() if rule]:
            return self._by_rule(*max(ruled, key=lambda pair: pair[0].disposition == "WAKE"))
        if "quiet_seconds_since_you_chose_to_wait" in request.facts:
            return self._by_rule(ASKED_AGAIN, request.trigger_event_id)
        if len(new) < len(new_ids) or _may_have_missed_news(request, len(news)):
            return self._by_rule(UNSEEN_NEWS, request.trigger_event_id)

        chances = {}
        for event_id in (event.id for event in news if event.id in positions):
            seen = features(talk, index := positions[event_id])
            chance = chances[event_id] = self._weights.chance(seen)
            scale = 1 if seen["my_posts"] else SILENT_SHARE
            if talk.lines[index].author in talk.bots:
                scale = _BOT_MULTIPLE
            if chance >= self.threshold * scale:
                disposition: Disposition = "WAKE" if chance >= LIKELY else "DEFER"
                return self._say(disposition, chance, _odds(chance), event_id)
        if not chances:
            return self._say("SUPPRESS", _NO_MESSAGE_CONFIDENCE, "nobody wrote anything new")
        likeliest = max(chances, key=chances.__getitem__)
        nothing_to_answer = math.prod(1 - chance for chance in chances.values())
        return self._say("SUPPRESS", nothing_to_answer, _odds(chances[likeliest]), likeliest)

    def _by_rule(self, rule: WakeRule, event_id: str) -> Judgment:
        return self._say(rule.disposition, None, rule.reason, event_id)

    def _say(
        self, disposition: Disposition, confidence: float | None, reason: str, *evidence: str
    ) -> Judgment:
        return Judgment(
            disposition=disposition,
            confidence=confidence,
            reasons=(reason,),
            evidence_event_ids=evidence,
            classifier=self._classifier,
        )


def _may_have_missed_news(request: AttentionRequest, news: int) -> bool:
    """A burst filled the snapshot, so its start may have been cut off."""
    return news == len(request.events) > 1 and bool(request.coverage.has_more_before)


def _odds(chance: float) -> str:
    return f"{chance:.1%} likely to be for the agent to answer"


def _is_threshold(value: Any) -> bool:
    if isinstance(value, str):
        return value in ("default", "thrifty")
    return type(value) in (int, float) and 0 <= value <= _HIGHEST_THRESHOLD


_THRESHOLD = must_be(
    f'"default", "thrifty" or a number from 0 to {_HIGHEST_THRESHOLD}', _is_threshold
)


@frozen(kw_only=True)
class LocalSettings:
    threshold: Threshold = field(default="default", validator=_THRESHOLD)

    def build(self, setup: Setup, agent_id: str) -> LocalGate:
        return LocalGate(self.threshold)

    async def check(self, setup: Setup, agent_id: str) -> list[Finding]:
        self.build(setup, agent_id)
        return [Finding("ok", "attention local", f"threshold {self.threshold}; it needs no key")]

    def before(self, model: Attention) -> Attention:
        """Attention that asks the model only where the gate defers."""
        gate = LocalGate(self.threshold)
        return _GatedService(gate, model) if isinstance(model, Service) else _Gated(gate, model)


@frozen(eq=False)
class _Gated:
    gate: LocalGate
    model: Attention

    async def __call__(self, request: AttentionRequest) -> Judgment:
        judgment = await self.gate(request)
        return await self.model(request) if judgment.disposition == "DEFER" else judgment


class _GatedService(_Gated):
    async def serve(self, *, task_status: trio.TaskStatus[None]) -> None:
        assert isinstance(self.model, Service)
        await self.model.serve(task_status=task_status)
