"""The trees, in rooms unlike those that they learned from, and the gate's place in a runtime."""

import json
import subprocess
import sys
from importlib.resources import files

import pytest
import trio

import nunchi_actors as nunchi
from nunchi_actors.config import from_document, quick_document
from nunchi_actors.models.local import LocalGate, LocalSettings
from nunchi_actors.models.local.reply_model import features, shipped
from nunchi_actors.models.local.talk import Talk

from .rooms import BUSY, chance, decide, request, say

HELPED = [*BUSY, "zoe: the backup job hangs", "me: zoe, restart the scheduler", *BUSY[2:4]]


@pytest.mark.parametrize(
    "text", ["it still hangs", "and then?", "sigue sin funcionar", "还是不行", "👍"], ids=ascii
)
def test_a_follow_up_without_a_name_wakes_even_when_thrifty(text):
    assert decide([*HELPED, f"zoe: {text}"], "thrifty") != "SUPPRESS"


@pytest.mark.parametrize(
    "text",
    [
        "how do I restart the backup job?",
        "does anyone know why the deploy to staging keeps failing?",
        "¿alguien sabe cómo reiniciar el servidor?",
        "Weiß jemand, wie man den Server neu startet?",
        "有人知道怎么重启服务器吗\uff1f",
    ],
    ids=range(5),
)
def test_an_agent_that_never_spoke_still_hears_an_open_question_in_a_busy_room(text):
    assert decide([*BUSY, f"zoe: {text}"]) == "DEFER"


@pytest.mark.parametrize(
    "line",
    [
        "tom: priya, did you pay?",
        "tom: @priya did you pay?",
        say("tom: <@2> did you pay?", mentioned_actor_ids=("discord:actor:priya",)),
        say("tom: did you pay?", reply_to_event_id="m13"),
    ],
    ids=["name", "at", "mention", "reply"],
)
def test_every_way_of_addressing_another_counts(line):
    assert decide([*BUSY, line]) == "SUPPRESS"
    assert chance([*HELPED, line]) < chance([*HELPED, "tom: did you pay?"]) / 2


def test_the_agents_reply_counts_as_its_naming_somebody():
    def after(own_post):
        return chance([*BUSY, "zoe: it hangs", own_post, *BUSY[2:4], "zoe: no luck"])

    to_zoe, to_iker = (say("me: restart it", reply_to_event_id=id) for id in ("m19", "m18"))
    assert after(to_zoe) > 3 * after(to_iker)


def test_a_bots_notice_needs_more_than_a_persons_words():
    lines = ["tom: merging the docs branch", "lena: ok", "ci: build 411 passed in 3m 02s"]
    assert (decide(lines), decide(lines, bots=["ci"])) == ("DEFER", "SUPPRESS")


def test_a_name_cut_short_is_noticed():
    assert decide([*BUSY, "zoe: vig: any news"], "thrifty") != "SUPPRESS"


def test_confidence_covers_all_the_news_and_ignores_the_profile():
    one, three = (LocalGate().judge(request(BUSY, new=new)) for new in (1, 3))
    assert (one.disposition, three.disposition) == ("SUPPRESS", "SUPPRESS")
    assert three.confidence < one.confidence == 1 - chance(BUSY)
    assert LocalGate().judge(request(BUSY, instructions="Answer everything.")) == one


def test_the_weights_fit_the_code_and_carry_their_credit():
    seen = features(Talk(request(BUSY), shipped().reader), 5)
    assert list(seen) == shipped().features
    document = json.loads(files("nunchi_actors.models.local").joinpath("weights.json").read_text())
    assert "Kummerfeld" in document["credit"] and "CC BY 4.0" in document["credit"]


def test_the_gate_loads_no_numeric_library():
    code = (
        "import sys; from nunchi_actors.models.local import LocalGate; LocalGate();"
        "assert not {'numpy', 'lightgbm', 'sklearn', 'openai'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.parametrize("threshold", ["cheap", -0.1, 0.5, True, float("nan")])
def test_a_wrong_threshold_names_the_right_ones(threshold):
    with pytest.raises(ValueError, match='"default", "thrifty" or a number'):
        LocalSettings(threshold=threshold)


def test_it_is_the_default_attention(tmp_path):
    (agent,) = from_document(quick_document(), tmp_path).agents
    assert (agent.attention.kind, agent.attention.settings.threshold) == ("local", "default")


async def test_before_a_model_it_passes_on_only_what_it_defers(tmp_path):
    asked, turns = [], []

    class Model:
        is_serving = False

        async def serve(self, *, task_status):
            self.is_serving = True
            task_status.started()
            await trio.sleep_forever()

        async def __call__(self, request):
            assert self.is_serving
            asked.append(request.trigger_event_id)
            return nunchi.Judgment(disposition="SUPPRESS", confidence=0.9)

    async def keep_silent(turn):
        return None

    attention = LocalSettings().before(Model())
    agent = nunchi.Agent(id="vigil", attention=attention, participant=keep_silent, manners=None)
    async with nunchi.open_runtime(tmp_path / "state", on_turn=turns.append) as runtime:
        room = await runtime.join(agent, room="ops", send=keep_silent)
        news = ["tom: priya, paid", "zoe: how do I reset my password?", "zoe: vigil, help"]
        for number, line in enumerate([*BUSY, *news], 1 - len(BUSY)):
            author, _, text = line.partition(": ")
            message = nunchi.Message(id=str(number), author_id=author, text=text)
            await room.observe(message, context_only=number < 1)
            await room.wait_idle()
    assert [turn.outcome for turn in turns] == ["suppressed", "suppressed", "silent"]
    assert asked == ["2"]
