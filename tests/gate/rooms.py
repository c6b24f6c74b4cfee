"""Small rooms for the gate to judge. A line is "author: text", or an event."""

import os
import re
from pathlib import Path

from attrs import evolve

from nunchi_actors.contract import (
    Actor,
    AttentionRequest,
    Identity,
    Membership,
    MembershipScope,
    Message,
    Place,
    author_of,
    timestamp_of,
)
from nunchi_actors.models.local import LocalGate
from nunchi_actors.ports import AttentionPolicy, Limits
from nunchi_actors.rules.entries import make_entry
from nunchi_actors.rules.routing import route
from nunchi_actors.rules.snapshot import shared_fields, take_view
from nunchi_actors.rules.window import Window

ME = "discord:actor:1"
NOON = 1_800_000_000
# Six people, each busy with another. The agent has said nothing.
BUSY = [
    "priya: tom, the venue confirmed",
    "tom: priya, good, I will pay them",
    "omar: lena, your charger is on my desk",
    "lena: omar, thanks, coming",
    "marta: iker, slides are in the folder",
    "iker: marta, got them",
] * 3


def say(line, **fields):
    author, _, text = line.partition(": ")
    author_id = ME if author == "me" else f"discord:actor:{author}"
    return Message(**{"id": "?", "author_id": author_id, "text": text, **fields})


def request(lines, *, new=1, kind="group", names=("Vigil",), seconds=None, bots=(), **beside):
    """Events without an id get m1, m2 and so on. `seconds` gives each line's time."""
    identity = Identity(participant_id="watcher", actor_id=ME, names=names)
    window = Window(identity, Limits())
    for number, line in enumerate(lines, 1):
        event = say(line) if isinstance(line, str) else line
        event = evolve(event, id=f"m{number}") if event.id == "?" else event
        if seconds:
            event = evolve(event, timestamp=timestamp_of(NOON + seconds[number - 1]))
        author = author_of(event)
        name = author.rpartition(":")[2]
        actors = {author: Actor(display_name=name, kind="bot" if name in bots else "human")}
        slot = window.add(make_entry(event, actors, NOON)[0], is_news=True)
    view = take_view(window, slot, since=len(lines) - new)
    place = Place(platform="discord", id="1", continuity_scope_id="discord:channel:1", kind=kind)
    fields = shared_fields(view, "r1", identity, place)
    return AttentionRequest(**fields, new_event_ids=view.new_event_ids, **beside)


def decide(lines, threshold="default", **options):
    """The effective disposition."""
    asked = request(lines, **options)
    return route(LocalGate(threshold).judge(asked), asked, AttentionPolicy()).effective_disposition


def chance(lines, **options):
    """What the trees make of the last line. With a threshold of zero, it is the confidence."""
    return LocalGate(0).judge(request(lines, **options)).confidence


def conversations(text=None):
    """Each conversation of conversations.txt, as (should be answered, line as typed) pairs."""
    text = text or Path(__file__).with_name("conversations.txt").read_text(encoding="utf-8")
    blocks = [block for block in text.split("\n\n") if not block.startswith("#")]
    return [[(line[0] == "+", line[2:]) for line in block.splitlines()] for block in blocks]


def play(conversation):
    """The strict gate's judgment of each line. The agent answers whenever it wakes."""
    joined = Membership(
        id="j",
        scope=MembershipScope(kind="room", id="1"),
        subject_actor_id="discord:actor:alex",
        change="join",
    )
    lines, gate = [joined], LocalGate(strict=True)
    for _, typed in conversation:
        has_speaker = re.match(r"(?!Nunchi)\w+: ", typed)
        lines.append(typed if has_speaker else f"alex: {typed}")
        yield (judgment := gate.judge(request(lines, names=("Nunchi",))))
        if judgment.disposition != "SUPPRESS":
            lines.append("me: Here is the answer.")


def hub_environment():
    """What a scrubbed command needs to share this machine's cache of models, or to fill it."""
    from huggingface_hub.constants import HF_HUB_CACHE

    passed = ("HF_HUB_", "HF_ENDPOINT", "SSL_CERT_", "HTTPS_PROXY", "https_proxy")
    kept = {name: value for name, value in os.environ.items() if name.startswith(passed)}
    return kept | {"HF_HUB_CACHE": HF_HUB_CACHE}
