"""A full window of a Discord channel: 24 messages by five people and the agent, with their facts.

It uses only names that the first release has, so that the release can be measured on it too.
"""

import attrs

from nunchi_actors import contract
from nunchi_actors.models.checking import sample_request, sample_turn

TALK = """\
Zoe: morning all, is anyone else seeing the nightly build fail on the arm runners?
Sam: yes, since about four. it dies in the packaging step
Zoe: same error as last week or a new one?
Sam: new one, something about a missing wheel for the image library
Priya: they pulled a release last night, it might be that
Vigil: The lock file pins 11.2.0, which was withdrawn. 11.2.1 has the same wheels.
Zoe: nice, thanks. I'll bump it after standup
Tomas: unrelated, but who has the key to the small meeting room?
Priya: it's on my desk, help yourself
Tomas: cheers
Sam: do we still want to cut the release today, or wait for the fix?
Zoe: I'd wait. no point shipping something that we can't build on arm
Mei: agreed, and the changelog isn't ready anyway
Sam: ok, moving it to tomorrow then
Mei: can someone review my docs PR in the meantime? it's mostly typos
Priya: on it
Tomas: lunch at half past twelve? the noodle place has opened again
Mei: count me in
Priya: approved, with one small comment about the install section
Zoe: bumped the pin and the arm build is running now
Vigil: It got past packaging this time. The tests take about ten more minutes.
Sam: great. I'll tell the people who were waiting on the tracker
Mei: fixed the install section and merged
Zoe: @Vigil is there anything else that blocks the release tomorrow?"""

LINES = [line.split(": ", 1) for line in TALK.splitlines()]
ACTOR_IDS = {
    name: f"discord:actor:{1187423098114523136 + n * 7919000123457}"
    for n, name in enumerate(dict(LINES))
}
IDS = [f"discord:message:{1455012345678901248 + n * 251658240731}" for n in range(len(LINES))]
FACTS = {
    "pace": {"messages_in_last_5_minutes": 6, "speakers": 5},
    "share": {
        "messages_shown": 24,
        "own_messages": 2,
        "own_event_ids": [IDS[5], IDS[20]],
        "seconds_since_own_message": 180,
    },
    "own_recent_turns": [
        {"trigger_event_id": IDS[n], "outcome": "sent", "seconds_ago": (23 - n) * 60}
        for n in (4, 19)
    ],
}


def _fields():
    events = [
        contract.Message(
            id=IDS[n],
            author_id=ACTOR_IDS[name],
            timestamp=f"2026-12-01T09:{n:02}:07.412000+00:00",
            text=text,
            reply_to_event_id=IDS[n - 1] if n in (5, 8, 15) else None,
            mentioned_actor_ids=(ACTOR_IDS["Vigil"],) if "@Vigil" in text else (),
        )
        for n, (name, text) in enumerate(LINES)
    ]
    channel = "1187423098999523136"
    return {
        "identity": contract.Identity(
            participant_id="vigil", actor_id=ACTOR_IDS["Vigil"], names=("Vigil",)
        ),
        "room": contract.Place(
            platform="discord",
            id=channel,
            continuity_scope_id=f"discord:channel:{channel}",
            name="general",
            kind="group",
        ),
        "actors": {
            id: contract.Actor(display_name=name, kind="bot" if name == "Vigil" else "human")
            for name, id in ACTOR_IDS.items()
        },
        "events": tuple(events),
        "trigger_event_id": IDS[-1],
        "coverage": attrs.evolve(sample_request("vigil").coverage, has_more_before=True),
    }


def full_request():
    return attrs.evolve(sample_request("vigil"), **_fields(), new_event_ids=(IDS[-1],), facts=FACTS)


def full_turn(**fields):
    turn = sample_turn("vigil")
    wake = attrs.evolve(turn.wake, **_fields())
    return attrs.evolve(turn, wake=wake, new_event_ids=(IDS[-1],), facts=FACTS, **fields)
