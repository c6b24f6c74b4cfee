"""Reading one `[[agents]]` table."""

from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from pkgutil import resolve_name
from typing import Any, Literal

from attrs import field, frozen
from attrs.validators import optional

from nunchi_actors.capabilities.policy_file import forbidden_approver, read_policy
from nunchi_actors.capabilities.settings import AuthorizationSettings
from nunchi_actors.errors import ConfigError
from nunchi_actors.ports import AttentionPolicy, Limits, Manners
from nunchi_actors.ports.validators import at_least, must_be, name, positive

from . import kinds
from .parsed import AgentConfig, Choice
from .profiles import read_profile
from .tables import Table
from .values import WrongValue, choose


@frozen(kw_only=True)
class _Identity:
    id: str = field(validator=name)
    names: tuple[str, ...] = field(
        default=(),
        validator=must_be("a list with no blank name", lambda names: all(map(str.strip, names))),
    )
    instructions: str = ""
    role: str | None = None
    description: str | None = None
    actor_id: str | None = field(default=None, validator=optional(name))


@frozen(kw_only=True)
class _Patience:
    timeout_seconds: float = field(default=300, validator=positive)


@frozen(kw_only=True)
class _HandleLimits:
    """V2 limits on continuation handles. They are accepted, but we issue no handle."""

    continuation_ttl_seconds: float = field(default=1, validator=positive)
    continuation_handles: int = field(default=1, validator=at_least(1))


def read_agent(table: Table) -> AgentConfig | None:
    """The agent, or None after noting its problems in the table."""
    problems_before = len(table.problems)
    who = table.build(_Identity)
    transport = _choice(table.table("transport"), kinds.TRANSPORTS, kinds.DEFAULT_TRANSPORT)
    instructions, actor_id = _profile(table, who, transport)
    attention_table = table.table("attention")
    local_gate = _local_gate(attention_table)
    attention, policy = _attention(attention_table)
    participant_table = table.table("participant")
    patience = participant_table.build(_Patience)
    participant = _choice(participant_table, kinds.PARTICIPANTS)
    limits = _limits(table.table("limits"))
    manners = _manners(table)
    authorization = _authorization(table)
    if authorization and participant:
        _check_approvers(table, authorization.settings, participant)
    read_attachments = table.take("read_attachments", Literal[False, "text", True], False)
    table.finish()
    is_whole = len(table.problems) == problems_before
    if not (is_whole and who and transport and policy and patience and participant and limits):
        return None
    return AgentConfig(
        id=who.id,
        names=who.names,
        instructions=instructions,
        role=who.role,
        description=who.description,
        actor_id=actor_id,
        profile_path=table.table("profile").take("path", Path),
        transport=transport,
        attention=attention,
        local_gate=local_gate,
        attention_policy=policy,
        participant=participant,
        participant_timeout_seconds=patience.timeout_seconds,
        limits=limits,
        manners=manners,
        authorization=authorization,
        read_attachments=read_attachments,
    )


def _choice(table: Table, classes: Mapping[str, str], default: str | None = None) -> Choice | None:
    kind = table.take("kind", default=default)
    try:
        choose(kind, list(classes))
    except WrongValue as error:
        table.problem("kind", str(error) if kind is not None else f"is missing; it {error}")
        return None  # The other keys depend on the kind.
    settings = table.build(resolve_name(classes[kind]))
    table.finish()
    return None if settings is None else Choice(kind, settings, table.where)


def _profile(
    table: Table, who: _Identity | None, transport: Choice | None
) -> tuple[str, str | None]:
    """The agent's instructions and its pinned actor id."""
    pinned = table.table("profile")
    actor_id = who.actor_id if who else None
    if "profile" not in table:
        return (who.instructions if who else ""), actor_id
    if "instructions" in table:
        table.problem("instructions", "cannot stand beside profile, which has its own; keep one")
    if who and transport and transport.kind not in kinds.ASSIGN_ACTOR_IDS:
        actor_id = actor_id or who.id
    profile = read_profile(pinned, who.id if who else None, actor_id)
    return (profile.instructions, profile.actor_id) if profile else ("", None)


def _attention(table: Table) -> tuple[Choice | None, AttentionPolicy | None]:
    policy = table.build(AttentionPolicy)
    is_enabled = table.take("preattention_enabled", bool, True)
    choice = _choice(table, kinds.ATTENTION, kinds.DEFAULT_ATTENTION)
    return (choice if choice and is_enabled and choice.kind != kinds.OFF else None), policy


def _local_gate(table: Table) -> Any:
    threshold = table.take("local_gate", default=False)
    if threshold is False:
        return None
    if table.take("kind", default=kinds.LOCAL) in (kinds.LOCAL, kinds.OFF):
        table.problem("local_gate", "stands before a model, so it needs a kind that names one")
        return None
    settings = resolve_name(kinds.ATTENTION[kinds.LOCAL])
    try:
        return settings() if threshold is True else settings(threshold=threshold)
    except ValueError as error:
        table.problem("local_gate", f"must be true, false or a threshold, and the {error}")
        return None


def _limits(table: Table) -> Limits | None:
    limits = table.build(Limits)
    table.build(_HandleLimits)
    table.finish()
    return limits


def _authorization(agent: Table) -> Choice | None:
    if agent.take("authorization") is None:
        return None
    settings = agent.section("authorization", AuthorizationSettings)
    return Choice("policy", settings, agent.path_of("authorization")) if settings else None


def _check_approvers(agent: Table, settings: AuthorizationSettings, participant: Choice) -> None:
    with suppress(ConfigError):  # An unusable policy is reported later, and allows nothing.
        if forbidden := participant.forbidden_approvers:
            policy = read_policy(settings.policy_path, settings.policy_sha256)
            if problem := forbidden_approver(policy, forbidden):
                agent.problem("authorization", f"names a policy that {problem}")


def _manners(agent: Table) -> Manners | None:
    if isinstance(switch := agent.take("manners"), bool):
        return Manners() if switch else None
    return agent.section("manners", Manners)
