"""Rules for anyone, for a role, and for all that lies within a room."""

import json

import pytest

import nunchi_actors as nunchi
from nunchi_actors.errors import ConfigError
from nunchi_actors.rules.policy import parse_policy
from nunchi_actors.testing import ScriptedCapability, ScriptedTransport, message, permit


async def is_booked(directory, roles, *, room="ops", origin="m1", revoked_role=None, **rule):
    """`roles` are the platform's answers in turn, and the last one stands."""
    seats = ScriptedCapability()

    class Chat(ScriptedTransport):
        def role_ids(self, actor_id):
            return roles.pop(0) if len(roles) > 1 else roles[0]

    async def propose(turn):
        asked = {"resource": nunchi.Resource(kind="seat", id="4a"), "operation": {"seat": "4a"}}
        return nunchi.Propose(origin_event_id=origin, capability="seat.book", **asked)

    policy = permit(directory, seats.capability, **rule)
    if revoked_role:
        document = json.loads(policy.policy_path.read_text())
        exception = {"any_requester": None, "requester_role_id": revoked_role, "revoked": True}
        document["rules"].insert(0, document["rules"][0] | exception)
        policy.policy_path.write_text(json.dumps(document))
    chat = Chat(nunchi.Agent(id="vigil", participant=propose, authorization=policy, manners=None))
    chat.within["thread"] = ("ops",)
    async with nunchi.open_runtime(directory / "state") as runtime:
        await runtime.attach(chat)
        await chat.say(room, nunchi.Message(id="own", author_id="vigil", text="book it"))
        await chat.say(room, message("m1"))
        await runtime.wait_idle()
    return bool(seats.booked)


@pytest.mark.parametrize(
    ("roles", "options", "expected"),
    [
        ((), {"requester": None}, True),
        ((), {"requester": None, "origin": "own"}, False),
        ((), {"requester": "*"}, False),
        ((), {"rooms": ["*"], "within": True}, False),
        ((), {"room": "thread"}, False),
        ((), {"room": "thread", "within": True}, True),
        ((), {"room": "dev", "within": True}, False),
        (["7"], {"role": "7"}, True),
        (["8"], {"role": "7"}, False),
        (None, {"role": "7"}, False),
        (None, {}, True),
        (["8"], {"requester": None, "revoked_role": "7"}, True),
        (["7"], {"requester": None, "revoked_role": "7"}, False),
        (None, {"requester": None, "revoked_role": "7"}, False),
    ],
)
async def test_whom_and_where_a_rule_covers(tmp_path, autojump_clock, roles, options, expected):
    assert await is_booked(tmp_path, [roles], **options) == expected


@pytest.mark.parametrize("then", [(), None])
async def test_a_role_must_hold_at_the_very_last_check(tmp_path, autojump_clock, then):
    spare = [["7"]] * 20
    assert await is_booked(tmp_path, spare, role="7")
    (again := tmp_path / "again").mkdir()
    assert not await is_booked(again, [["7"]] * (20 - len(spare) - 1) + [then], role="7")


@pytest.mark.parametrize(
    "change", [{"any_requester": True}, {"requester_actor_id": None}, {"within_room_id": "ops"}]
)
def test_a_rule_names_one_requester_and_one_room(tmp_path, change):
    document = json.loads(permit(tmp_path, ScriptedCapability().capability).policy_path.read_text())
    document["rules"][0] |= change
    with pytest.raises(ConfigError, match=r"rules\[0\]: give one of"):
        parse_policy(document)
