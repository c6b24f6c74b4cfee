"""The strict gate, alone and in a first run on the real embedded model."""

from importlib.util import find_spec
from itertools import accumulate

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from nunchi_actors.models.local import LocalGate
from nunchi_actors.ports import AttentionPolicy
from nunchi_actors.rules.routing import route
from tests.support.command import Cli
from tests.support.needs import need

from .rooms import BUSY, ME, conversations, hub_environment, play, request, say


def judge(lines, **options):
    asked = request(lines, **options)
    return route(LocalGate(strict=True).judge(asked), asked, AttentionPolicy())


@pytest.mark.parametrize("conversation", conversations(), ids=lambda lines: lines[0][1][:20])
def test_it_wakes_for_what_is_asked_and_for_nothing_else(conversation):
    woke = [judgment.disposition != "SUPPRESS" for judgment in play(conversation)]
    assert [(w, line) for w, (_, line) in zip(woke, conversation, strict=True)] == conversation


@pytest.mark.parametrize(
    ("line", "reason"),
    [
        ("tom: priya, did you pay?", "addressed to priya"),
        ("tom: hey xavier, did you pay?", "addressed to xavier"),
        ("marta: are they any good?", "marta and iker are talking to each other"),
        ("zoe: is the room booked?", "a question for the people here"),
        ("tom: vigil is slow today", "about the agent, not addressed to it"),
        ("tom: anyone want coffee?", "a question for the people here"),
    ],
)
def test_a_silence_has_a_reason_and_clears_the_margin(line, reason):
    decision = judge([*BUSY, line])
    assert (decision.effective_disposition, decision.reasons) == ("SUPPRESS", (reason,))


def test_a_second_question_need_not_wait_for_the_first_answer():
    lines = [*BUSY, "zoe: what is the capital of Peru?", "zoe: and Chile?"]
    assert judge(lines).effective_disposition == "WAKE"


def test_a_bot_is_answered_only_when_it_calls():
    assert judge(["ci: what is a build?"], bots=["ci"]).effective_disposition == "SUPPRESS"
    assert judge(["ci: vigil, what is it?"], bots=["ci"]).effective_disposition == "WAKE"


def test_a_question_to_a_quiet_room_needs_no_english():
    lines = ["tom: hola", "me: Hola.", "zoe: ¿cuál es la capital de Perú?"]
    assert judge(lines).effective_disposition == "WAKE"


@settings(max_examples=100, deadline=None)
@given(st.lists(st.text(max_size=30) | st.text("@:,?! \n_a", max_size=6), min_size=1, max_size=6))
def test_no_text_buries_a_mention(texts):
    lines = [*BUSY[:3], say("a: x", mentioned_actor_ids=(ME,)), *(f"b: {text}" for text in texts)]
    assert judge(lines, new=len(texts) + 1).effective_disposition == "WAKE"


@pytest.mark.heavy
@pytest.mark.slow
def test_a_first_run_answers_its_questions_and_keeps_out_of_the_rest(tmp_path):
    need(find_spec("mistralrs"), "the embedded extra is not installed")
    cli = Cli(tmp_path, USER="alex", **hub_environment())
    cli.configure("""
        [[agents]]
        id = "Nunchi"
        attention = { kind = "local", strict = true }
        manners = { settle_seconds = 0 }
        [agents.participant]
        kind = "embedded"
        model = "HuggingFaceTB/SmolLM2-135M-Instruct"
        max_tokens = 24
    """)
    conversation, answers = conversations()[0][:12], []
    with cli.start("run") as process:
        for number, (_, line) in enumerate(conversation, 1):
            process.send(line)
            process.wait_for(
                lambda n=number: len(cli.run("turns", "--json", expect=None).rows) == n
            )
            answers.append(process.stdout.count("Nunchi: "))
        assert "Canberra" in process.finish().stdout
    assert answers == list(accumulate(int(is_asked) for is_asked, _ in conversation))
