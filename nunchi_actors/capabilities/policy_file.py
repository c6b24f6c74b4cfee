"""Reading the policy file, which happens again at every check."""

import hashlib
import json
import os
import stat
from collections.abc import Mapping
from pathlib import Path

from nunchi_actors.errors import ConfigError
from nunchi_actors.ports import Authorization
from nunchi_actors.rules.keys import without_repeats
from nunchi_actors.rules.policy import Policy, parse_policy

MAX_POLICY_BYTES = 1024 * 1024


def read_policy(path: Path, sha256: str | None = None) -> Policy:
    """Raises `ConfigError` for a file that is unreadable, untrusted, changed or not understood."""
    try:
        content = _trusted_bytes(path, sha256)
        return parse_policy(json.loads(content, object_pairs_hook=without_repeats))
    except OSError as error:
        raise ConfigError(f"the policy {path} cannot be read: {error.strerror}") from None
    except json.JSONDecodeError as error:
        place = f"line {error.lineno}, column {error.colno}: {error.msg}"
        hint = "JSON has no comments, code fences or trailing commas"
        cause = f"{place}; {hint}" if error.doc.strip() else "it is empty"
        raise ConfigError(f"the policy {path} cannot be used: {cause}") from None
    except (ConfigError, ValueError, RecursionError) as error:
        raise ConfigError(f"the policy {path} cannot be used: {error}") from None


def current_policy(authorization: Authorization) -> Policy:
    """As `read_policy`."""
    policy = read_policy(authorization.policy_path, authorization.policy_sha256)
    if problem := forbidden_approver(policy, authorization.forbidden_approvers):
        raise ConfigError(f"the policy {authorization.policy_path} {problem}")
    return policy


def forbidden_approver(policy: Policy, forbidden: Mapping[str, str]) -> str | None:
    listed = (f"lists {id}: {why}" for id, why in forbidden.items() if id in policy.approver_ids)
    return next(listed, None)


def _trusted_bytes(path: Path, sha256: str | None) -> bytes:
    # Non-blocking, so that a pipe in the file's place cannot stall the event loop.
    descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
    try:
        status = os.fstat(descriptor)
        if not stat.S_ISREG(status.st_mode):
            raise ConfigError("it is not a regular file")
        with open(descriptor, "rb", closefd=False) as file:
            content = file.read(MAX_POLICY_BYTES + 1)
    finally:
        os.close(descriptor)
    if len(content) > MAX_POLICY_BYTES:
        raise ConfigError(f"it is larger than {MAX_POLICY_BYTES} bytes")
    if sha256 is not None:
        if hashlib.sha256(content).hexdigest() != sha256.strip().lower():
            raise ConfigError("it no longer matches policy_sha256")
    elif status.st_uid != os.geteuid():
        raise ConfigError("it belongs to another user; chown it, or pin it with policy_sha256")
    elif status.st_mode & (stat.S_IWGRP | stat.S_IWOTH):
        raise ConfigError("others can write to it; chmod go-w, or pin it with policy_sha256")
    return content
