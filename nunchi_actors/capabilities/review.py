"""What `doctor` says about a policy that is valid, and may still not do what its author meant."""

import time
from collections.abc import Collection, Iterator

from nunchi_actors.contract import seconds_of
from nunchi_actors.errors import TurnError
from nunchi_actors.ports import LOCAL_OPERATOR, Finding
from nunchi_actors.rules.policy import Policy, Rule

from .operations import RESOURCE_KIND, leaves_the_root, plain_path

_DISCORD_USER = "discord:actor:"


def review_policy(
    policy: Policy, agent_id: str, capabilities: Collection[str]
) -> Iterator[Finding]:
    own = {i: rule for i, rule in enumerate(policy.rules) if rule.participant_id == agent_id}
    name = f"{policy.policy_id}, revision {policy.revision}"
    if not own:
        remedy = f'add a rule with "participant_id": "{agent_id}"'
        yield Finding("warning", "policy", f"{name}, has no rule for {agent_id}", remedy)
        return
    yield Finding("ok", "policy", f"{name}; rules for {agent_id}: {len(own)}")
    for index, rule in own.items():
        if doubt := _mismatch(rule, capabilities) or _surprise(rule, policy):
            yield Finding("warning", "policy", f"rules[{index}] {doubt[0]}", doubt[1])


def _mismatch(rule: Rule, capabilities: Collection[str]) -> tuple[str, str] | None:
    """Why the rule can never match. For a revoked rule, that means that it forbids nothing."""
    for name in (rule.requester_actor_id, rule.platform, rule.room_id):
        if name != name.strip() or name == "*":
            return f"names {name!r}, which is compared exactly", "write one id, with no spaces"
    if rule.platform == "discord" and not rule.requester_actor_id.startswith(_DISCORD_USER):
        return f"names the requester {rule.requester_actor_id}", f"write {_DISCORD_USER}USER_ID"
    if rule.capability not in capabilities:
        remedy = f"use {' or '.join(capabilities)}" if capabilities else "set workspace_root"
        return f"names {rule.capability}, which the agent does not have", remedy
    if rule.resource_kind != RESOURCE_KIND:
        return f"has the resource_kind {rule.resource_kind}", f"use {RESOURCE_KIND}"
    path = rule.resource_id or rule.resource_prefix
    if path and not _is_plain(path if rule.resource_id else path.removesuffix("/")):
        remedy = "write it relative to the workspace, like notes/a.md; resource_prefix covers many"
        return f"names the path {path}, which is not a plain path in the workspace", remedy
    return None


def _surprise(rule: Rule, policy: Policy) -> tuple[str, str] | None:
    if rule.revoked:
        return None
    if (expiry := seconds_of(rule.expires_at)) is not None and expiry <= time.time():
        return f"expired at {rule.expires_at}", "remove it, or move expires_at"
    if not rule.needs_no_approval and not policy.approver_ids:
        return "needs approval, and nobody can give it", f"add {LOCAL_OPERATOR} to approver_ids"
    if rule.platform == "discord" and (bare := [*filter(str.isdecimal, policy.approver_ids)]):
        return f"cannot be approved by {bare[0]}", f"list {_DISCORD_USER}{bare[0]} in approver_ids"
    if rule.direct_allow and not rule.needs_no_approval:
        remedy = 'to skip approval, add "impact": "low" or "preauthorized_high_impact": true'
        return "has direct_allow, but its impact is high, so it still needs approval", remedy
    return None


def _is_plain(path: str) -> bool:
    try:
        return plain_path(path) == path and not leaves_the_root(path) and "*" not in path
    except TurnError:
        return False
