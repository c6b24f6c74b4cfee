"""Which rooms an operator may name, by what each transport's table allows."""

import pytest
import trio

from nunchi_actors.config import from_document, summarize
from nunchi_actors.config.parsed import check_room, rooms_of
from nunchi_actors.errors import NunchiError

TERMINAL = {"kind": "terminal"}
ANY_ROOM = {"kind": "stdio"}
OPS_ONLY = {"kind": "stdio", "rooms": ["ops"]}
DISCORD = {"kind": "discord", "rooms": ["1234"]}


def configured(directory, transports):
    agents = [
        {"id": id, "participant": {"kind": "mcp"}, "transport": transport}
        for id, transport in zip("ab", transports, strict=False)
    ]
    return from_document({"state_directory": "state", "agents": agents}, directory)


@pytest.mark.parametrize(
    ("transports", "agent", "room", "expected"),
    [
        ([TERMINAL], None, "main", True),
        ([TERMINAL], None, "mian", "did you mean main?"),
        ([TERMINAL, TERMINAL | {"room": "den"}], "a", "den", True),
        ([TERMINAL, TERMINAL | {"room": "den"}], None, "main", "the rooms are den$"),
        ([ANY_ROOM], None, "not-seen-yet", False),
        ([{"kind": "websocket"}], None, "not-seen-yet", False),
        ([{"kind": "websocket", "rooms": ["ops"]}], None, "dev", "the rooms are ops$"),
        ([{"kind": "stdio", "rooms": []}], None, "dev", "none is configured"),
        ([OPS_ONLY, ANY_ROOM], None, "dev", False),
        ([OPS_ONLY, ANY_ROOM], "a", "dev", "a cannot be in a room dev"),
        ([DISCORD], None, "1234", True),
        ([DISCORD], None, "5678", False),  # A thread, or a direct channel.
        ([DISCORD], None, "#general", "1234.*number, not its name"),
    ],
)
def test_a_room_is_listed_possible_or_refused(tmp_path, transports, agent, room, expected):
    config = configured(tmp_path, transports)
    rooms = {each.id: rooms_of(each, config) for each in config.agents}
    if isinstance(expected, bool):
        assert check_room(rooms, agent, room) is expected
    else:
        with pytest.raises(NunchiError, match=expected):
            check_room(rooms, agent, room)


def test_probe_names_the_room_that_terminal_agents_really_share(tmp_path):
    config = configured(tmp_path, [TERMINAL, TERMINAL | {"room": "den"}])
    assert [agent["room_id"] for agent in trio.run(summarize, config, {})["agents"]] == ["den"] * 2
