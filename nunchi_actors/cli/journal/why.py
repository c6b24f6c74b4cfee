"""`why`: what became of one turn, or of one event."""

from typing import TYPE_CHECKING, Annotated, Any

import typer

from nunchi_actors.cli.options import (
    AsJson,
    ConfigPath,
    ConfigPin,
    OnlyAgent,
    OnlyRoom,
    StateDirectory,
    find_state,
)
from nunchi_actors.cli.output import say, say_json
from nunchi_actors.cli.phrases import scope
from nunchi_actors.errors import NunchiError
from nunchi_actors.rules.text import storable

if TYPE_CHECKING:
    from nunchi_actors.journal import Explanation


def why(
    id: Annotated[
        str | None,
        typer.Argument(
            metavar="[ID]", help="A request, event or approval id. Default: the last turn."
        ),
    ] = None,
    as_json: AsJson = False,
    agent: OnlyAgent = None,
    room: OnlyRoom = None,
    config: ConfigPath = None,
    config_sha256: ConfigPin = None,
    state_directory: StateDirectory = None,
) -> None:
    """Explain why an agent spoke, or did not."""
    from attrs import evolve

    from nunchi_actors.journal import open_reader

    from .explanation import explanation_lines

    def is_wanted(item: Any) -> bool:
        return agent in (None, item.agent) and room in (None, item.room)

    with open_reader(find_state(config, config_sha256, state_directory)) as reader:
        if id is None:
            id = next((t.request_id for t in reader.turns(agent=agent, room=room, last=1)), None)
        if id is None and (agent or room):
            raise NunchiError(f"no turn has ended for {scope(agent, room)}; `turns` shows the ids")
        if id is None:
            raise NunchiError("no turn has ended yet")
        found = reader.explain(storable(id))
        items: list[Any] = [*(story.turn for story in found.turns), *found.events, *found.audits]
        if items and not any(map(is_wanted, items)):
            owner = scope(items[0].agent, items[0].room)
            raise NunchiError(f"{id} belongs to {owner}, not to {scope(agent, room)}")
        found = evolve(
            found,
            turns=tuple(story for story in found.turns if is_wanted(story.turn)),
            events=tuple(filter(is_wanted, found.events)),
            audits=tuple(filter(is_wanted, found.audits)),
        )
        if not items:
            raise NunchiError(
                f"there is no finished turn and no event with the id {id}; `turns` lists them"
            )
        if as_json:
            say_json([_document(id, found)])
        else:
            say(explanation_lines(id, found, reader))


def _document(id: str, found: "Explanation") -> dict[str, Any]:
    from attrs import asdict

    stories = [asdict(story) | {"turn": story.turn.row()} for story in found.turns]
    return {"id": id, **asdict(found), "turns": stories}
