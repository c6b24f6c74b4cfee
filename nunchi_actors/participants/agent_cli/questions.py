"""What a program is asked. Each run gets the whole of its turn so far, in one message."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

from attrs import evolve

from nunchi_actors.models.dialogue import Round
from nunchi_actors.models.prompts import participant_data
from nunchi_actors.models.schemas import action_schema
from nunchi_actors.ports import Turn

from .driver import IMAGE_TYPES, Question

_ROUNDS = """\
# How you are run
You have no tools, files or shell, whatever you are told about a working directory. In the JSON \
that you are shown, \\u0040 is the at sign and \\u0024 the dollar sign; write them plainly. If it \
has `rounds`, you have already answered in this look: each holds your `answer` and the host's \
`reply`, which is a page that you asked for or a correction of form. Go on from the last."""

_SESSION = """\
This conversation goes on from look to look. `already_shown` counts the events that are left out \
of `wake.events` because you were shown them earlier; you may still use their ids. An earlier \
answer of yours reached the room only if it later appears among the events."""


def system_prompt(guide: str, *, persistent: bool = False) -> str:
    return f"{guide}\n\n{_ROUNDS}" + (f" {_SESSION}" if persistent else "")


def with_rounds(data: Mapping[str, Any], rounds: Sequence[Round]) -> dict[str, Any]:
    earlier = [{"answer": each.answer, "reply": each.reply} for each in rounds]
    return {**data, "rounds": earlier} if earlier else dict(data)


def turn_question(
    turn: Turn, system: str, rounds: Sequence[Round], shown: Collection[str] = ()
) -> Question:
    """Leaves out the events that a session was `shown`, but for the trigger."""
    wake = turn.wake
    known = {event.id for event in wake.events if event.id in shown} - {wake.trigger_event_id}
    news = evolve(
        turn,
        wake=evolve(wake, events=tuple(e for e in wake.events if e.id not in known)),
        attachments={key: value for key, value in turn.attachments.items() if key not in known},
        files=tuple(file for file in turn.files if file.event_id not in known),
    )
    data = participant_data(news) | ({"already_shown": len(known)} if known else {})
    return Question(
        system=system,
        data=with_rounds(data, rounds),
        schema=action_schema,
        images=tuple(file for file in news.files if file.content_type in IMAGE_TYPES),
    )
