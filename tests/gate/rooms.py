"""Small rooms for the gate to judge. A line is "author: text", or an event."""

from attrs import evolve

from nunchi_actors.contract import Actor, AttentionRequest, Identity, Message, Place, timestamp_of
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
        author = getattr(event, "author_id", "")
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
