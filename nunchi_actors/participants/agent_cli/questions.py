"""What a program is asked. Each run gets the whole of its turn so far, in one message."""

import re
from collections.abc import Collection, Mapping, Sequence
from typing import Any, Protocol

from attrs import evolve, frozen

from nunchi_actors.models.chat import IMAGE_TYPES
from nunchi_actors.models.dialogue import Round
from nunchi_actors.models.prompts import participant_data, user_message
from nunchi_actors.models.schemas import action_schema
from nunchi_actors.ports import File, Turn
from nunchi_actors.processes.sandbox import Ledger

_ROUNDS = """\
# How you are run
You have no tools, files or shell, whatever you are told about a working directory. In the JSON \
that you are shown, \\u0040 is the at sign and \\u0024 the dollar sign; write them plainly. If it \
has `rounds`, you have already answered in this look: each holds the host's `reply`, which is a \
page that you asked for or a correction of form. Go on from the last."""

_SESSION = """\
This conversation goes on from look to look. `already_shown` lists the recent events that are left \
out of `wake.events` because you have them from an earlier look. You may use their ids; to act on \
an older event, expand first. An event that is shown again may have been edited. An earlier answer \
of yours reached the room only if it later appears among the events."""

# The programs act on these wherever they stand in a prompt: `@/path` and `$skill`.
_SIGILS = re.compile("[@$]")


class Schema(Protocol):
    def __call__(self, *, strict: bool) -> Mapping[str, Any]: ...


@frozen(kw_only=True)
class Question:
    system: str
    data: Mapping[str, Any]
    schema: Schema
    images: tuple[File, ...] = ()
    session_id: str | None = None  # The session to create. With None, nothing is stored.
    parent_id: str | None = None  # The session that it continues, which must stay as it is.
    ledger: Ledger | None = None  # For the proxy's verdicts, if the program is confined.

    def prompt(self) -> str:
        """The data as JSON. It starts with `{`, so it is no command, and it names no file."""
        return _SIGILS.sub(lambda found: f"\\u{ord(found[0]):04x}", user_message(self.data))


def system_prompt(guide: str, *, persistent: bool = False) -> str:
    return f"{guide}\n\n{_ROUNDS}" + (f" {_SESSION}" if persistent else "")


def with_rounds(data: Mapping[str, Any], rounds: Sequence[Round]) -> dict[str, Any]:
    """An answer that was corrected is not quoted, or a session would keep it."""
    earlier = [
        {"reply": each.reply} | ({} if "correction" in each.reply else {"answer": each.answer})
        for each in rounds
    ]
    return {**data, "rounds": earlier} if earlier else dict(data)


def turn_question(
    turn: Turn, system: str, ledger: Ledger, rounds: Sequence[Round], shown: Collection[str] = ()
) -> Question:
    """Leaves out the events that a session was `shown`, but for the trigger."""
    wake = turn.wake
    known = [e.id for e in wake.events if e.id in shown and e.id != wake.trigger_event_id]
    news = evolve(
        turn,
        wake=evolve(wake, events=tuple(e for e in wake.events if e.id not in known)),
        attachments={key: value for key, value in turn.attachments.items() if key not in known},
        files=tuple(file for file in turn.files if file.event_id not in known),
    )
    data = participant_data(news) | ({"already_shown": known} if known else {})
    return Question(
        system=system,
        data=with_rounds(data, rounds),
        schema=action_schema,
        ledger=ledger,
        images=tuple(file for file in news.files if file.content_type in IMAGE_TYPES),
    )
