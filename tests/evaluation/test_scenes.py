import json
import sys
from xml.etree import ElementTree

import pytest
import trio
from attrs import evolve

import nunchi_actors as nunchi
from nunchi_actors.evaluation.scenes.grading import (
    grade_run,
    junit_xml,
    scene_lines,
    summary_lines,
)
from nunchi_actors.evaluation.scenes.playing import MAX_POSTS, run_scenes
from nunchi_actors.evaluation.scenes.script import SHIPPED, load_scenes
from nunchi_actors.evaluation.scenes.takes import read_takes, recording
from nunchi_actors.models.local import LocalGate
from tests.support.command import Cli

SCENES = {scene.id: scene for scene in load_scenes(SHIPPED)}
ASKED = SCENES["asked-by-name"]
# A stand-in for an agent with good sense: what it says to the words that end a transcript.
ANSWERS = {
    "HTTPS": "443",
    "12 times": "144",
    "delete one": "git branch -d",
    "403": "Forbidden",
    "disk space": "df -h",
    "tell us": "Canberra",
    "Norway": "Oslo",
    "Sweden": "Stockholm",
    "DNS": "It caches.",
    "current directory": "pwd",
    "three hours": "180",
    "save me a cup": "30",
    "running that": "Stop, use git stash",
    "lunes": "martes",
    "executable": "chmod +x",
}


async def sensible(turn):
    me, last = turn.wake.self, turn.wake.events[-1].text
    await trio.sleep(len(me.actor_id) + (me.actor_id == "scout"))
    answers = ANSWERS | ({"SQL": "DISTINCT"} if "database" in turn.instructions else {})
    answers |= {"leap year": "366"} if me.names[0] in last else {}
    return next((nunchi.Say(text) for cue, text in answers.items() if cue in last), None)


async def silent(turn):
    return None


async def talkative(turn):
    return nunchi.Say(" ".join([*ANSWERS.values(), "DISTINCT 366"]))


async def play(scenes, participant, *, agent=None, **options):
    takes = []
    agent = nunchi.Agent(id="vigil", names=["Vigil"], participant=participant, **(agent or {}))
    await run_scenes(scenes, [agent], takes.append, **options)
    return takes


async def missed(participant, **agent):
    scenes = list(SCENES.values())
    grades = grade_run(scenes, await play(scenes, participant, agent=agent, jobs=4))
    assert {grade.status for grade in grades} <= {"pass", "miss"}
    return {grade.scene.id: grade.problems for grade in grades if grade.status == "miss"}


async def test_a_sensible_agent_behind_the_local_gate_passes_every_scene(autojump_clock):
    assert len(SCENES) >= 20
    assert await missed(sensible, attention=LocalGate()) == {}


async def test_agents_that_always_wake_or_never_speak_fail_the_set(autojump_clock):
    assert set(await missed(sensible)) == {"build-feed", "two-people-talking"}
    always, never = await missed(talkative), await missed(silent)
    assert min(len(always), len(never)) >= len(SCENES) / 3
    assert "profile-off-topic" in always and "profile-on-topic" in never


async def test_without_a_second_look_the_scenes_about_timing_are_missed(autojump_clock):
    manners = nunchi.Manners(look_again=False)
    assert set(await missed(sensible, attention=LocalGate(), manners=manners)) == {
        "never-mind",
        "corrected-midway",
        "beaten-to-it",
        "agents-one-answer",
    }


def test_the_profile_pair_differs_in_nothing_else():
    on, off = SCENES["profile-on-topic"], SCENES["profile-off-topic"]
    assert [step.cue for step in on.steps] == [step.cue for step in off.steps]
    assert on.roles != off.roles


async def test_a_pause_is_skipped_unless_an_agent_waits(autojump_clock):
    async def patient(turn):
        is_again = "quiet_seconds_since_you_chose_to_wait" in turn.facts
        return nunchi.Say("df") if is_again else nunchi.Wait()

    scene = SCENES["open-question"]
    (waited,), (quick,) = await play([scene], patient), await play([scene], silent)
    assert grade_run([scene], [waited])[0].status == "pass"
    assert quick.seconds < 2 and 20 < waited.seconds < 25


async def test_agents_without_manners_cannot_talk_for_ever(autojump_clock):
    (take,) = await play([SCENES["agents-one-answer"]], talkative, agent={"manners": None})
    assert MAX_POSTS <= len(take.beats[0].said) - 1 <= MAX_POSTS + 3


@pytest.mark.parametrize(("retries", "status"), [(0, "error"), (1, "error"), (5, "miss")])
async def test_only_a_failed_back_end_is_tried_again(autojump_clock, retries, status):
    failures = [1, 2]

    async def flaky(turn):
        if failures:
            raise nunchi.BackendError("unreachable", f"try {failures.pop()}")

    takes = await play([ASKED], flaky, retries=retries)
    assert [take.attempt for take in takes] == [1, 2, 3][: retries + 1]
    assert grade_run([ASKED], takes)[0].status == status


async def test_an_outage_ends_the_run(autojump_clock):
    async def down(turn):
        raise nunchi.BackendError("unreachable", "no route")

    with pytest.raises(nunchi.NunchiError, match=r"3 scenes in a row.*no route"):
        await play([ASKED], down, repeat=9)


async def test_repeats_report_the_spread(autojump_clock):
    moves = [nunchi.Say("443 <b>\x00\uffff"), None, nunchi.Say("443"), nunchi.Say("80")]

    async def fickle(turn):
        return moves.pop(0)

    grades = grade_run([ASKED], await play([ASKED], fickle, repeat=4))
    assert next(scene_lines(grades)).split()[:2] == ["2/4", "asked-by-name"]
    assert "speak x3 | silence x1" in next(scene_lines(grades))
    assert "from 0% to 100%" in list(summary_lines(grades))[1]
    suite = ElementTree.fromstring(junit_xml(grades))[0]
    assert (suite.get("tests"), suite.get("failures"), suite.get("errors")) == ("4", "2", "0")
    assert "443 <b>\\x00" in suite[0].find("system-out").text


async def test_what_cannot_be_graded_never_passes(autojump_clock):
    takes = await play([ASKED], talkative)
    history, step = ASKED.steps
    wrong = evolve(step, expectations=(evolve(step.expectations[0], says=("(",)),))
    changed = evolve(step, cue=evolve(step.cue, say=("zoe: other",)))
    scenes = [evolve(ASKED, steps=(history, s)) for s in (step, wrong, changed)] + [
        SCENES["banter"]
    ]
    statuses = [grade_run([scene], takes)[0].status for scene in scenes]
    assert statuses == ["pass", "ungraded", "ungraded", "ungraded"]


async def test_a_run_is_never_overwritten_and_survives_a_torn_line(tmp_path, autojump_clock):
    (take,), path = await play([ASKED], talkative), tmp_path / "run"
    with recording(path) as record:
        record(take)
    with pytest.raises(nunchi.NunchiError, match="never overwritten"), recording(path):
        pass
    path.write_text(path.read_text() + path.read_text()[:50])
    assert read_takes(path) == ([take], [f"{path} line 2 skipped: it is not a whole take"])


def test_the_problems_of_all_scene_files_are_reported_together(tmp_path):
    step = 'title = "t"\n[[steps]]\n'
    (tmp_path / "a.toml").write_text(step + 'say = "hello"\nexpect = { fits = "speak" }')
    (tmp_path / "b.toml").write_text(step + 'say = "z: {agent2}"\nreply_to = 1\nexpect = {}')
    (tmp_path / "c.toml").write_text("title = t")
    with pytest.raises(nunchi.ConfigError) as raised:
        load_scenes(tmp_path)
    causes = ['"zoe: hello"', "did you mean fit?", "beyond the scene's 1", "earlier line", "TOML"]
    for problem, cause in zip(raised.value.problems, causes, strict=True):
        assert cause in problem


@pytest.mark.slow
def test_the_command_plays_saves_and_grades_again(tmp_path):
    cli, scene = Cli(tmp_path), tmp_path / "one.toml"
    answer = json.dumps([sys.executable, "-c", """print('{"kind": "message", "text": "four"}')"""])
    cli.configure(f"""
        state_directory = "state"
        [[agents]]
        id = "vigil"
        participant = {{ kind = "command", argv = {answer} }}
        transport = {{ kind = "discord", rooms = ["1"], token_env = "NOT_SET" }}
    """)
    script = 'title = "Sum"\n[[steps]]\nsay = "zoe: {agent}, 2+2?"\nexpect = { says = "%s" }'
    scene.write_text(script % "4")
    assert cli.run("scenes", scene, "--json", expect=1).rows[0]["status"] == "miss"
    (run,) = (path for path in (tmp_path / "state").rglob("*") if path.is_file())
    saved = run.read_bytes()

    cli.configure("not even TOML")
    scene.write_text(script % "4|four")
    assert "1 of 1 passed" in cli.run("scenes", scene, "--grade", run, "--junit", "j.xml").stdout
    assert ElementTree.parse(tmp_path / "j.xml").getroot().get("failures") == "0"
    cli.run("scenes", scene, "--grade", run, "--junit", run, expect=2)
    assert run.read_bytes() == saved


def test_a_run_that_an_outage_ends_still_replaces_the_junit_file(tmp_path):
    cli = Cli(tmp_path)
    cli.configure("""
        state_directory = "state"
        [[agents]]
        id = "vigil"
        participant = { kind = "command", argv = ["false"] }
        transport = { kind = "stdio" }
        manners = false
    """)
    (tmp_path / "j.xml").write_text('<testsuites errors="0"/>')
    options = ["--retries", "0", "--pass-rate", "0", "--junit", "j.xml"]
    assert "3 scenes in a row" in cli.run("scenes", *options, expect=1).stderr
    assert ElementTree.parse(tmp_path / "j.xml").getroot().get("errors") == str(len(SCENES))


@pytest.mark.parametrize("name", ["missing", "."])
def test_a_run_that_cannot_be_read_is_named(tmp_path, name):
    with pytest.raises(nunchi.NunchiError, match=f"cannot read {tmp_path}"):
        read_takes(tmp_path / name)
