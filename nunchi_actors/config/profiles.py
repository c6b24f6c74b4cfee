"""An agent's profile: a JSON file, pinned by its digest, that says whose it is."""

from pathlib import Path

from attrs import field, frozen

from nunchi_actors.errors import ConfigError
from nunchi_actors.ports.validators import must_be, name

from .files import read_source
from .tables import Table

_not_blank = must_be("a string that is not blank", str.strip)


@frozen(kw_only=True)
class Profile:
    profile_id: str = field(validator=_not_blank)
    participant_id: str = field(validator=name)
    actor_id: str = field(validator=name)
    instructions: str = field(validator=_not_blank)
    provenance: str = field(validator=_not_blank)


def read_profile(table: Table, agent_id: str | None, actor_id: str | None) -> Profile | None:
    """The profile that a `{path, sha256}` table pins. An id that is given must match it."""
    path = table.require("path", Path)
    pin = table.require("sha256", str, "it is the digest that `sha256sum` prints for the profile")
    table.finish()
    if path is None:
        return None
    try:
        document = read_source(path, pin).json()
    except ConfigError as error:
        table.problem("", str(error))
        return None
    contents = table.inner(document, f"{table.where}({path.name})")
    profile = contents.build(Profile)
    contents.finish()
    for key, expected in (("participant_id", agent_id), ("actor_id", actor_id)):
        if profile and expected and (found := getattr(profile, key)) != expected:
            contents.problem(key, f"is {found!r}, but this agent's is {expected!r}")
    return profile
