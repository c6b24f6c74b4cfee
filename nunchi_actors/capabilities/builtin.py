"""The capabilities that come with the package, behind one policy."""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path

from nunchi_actors.ports import Authorization, Capability

from .fetching import Fetcher
from .paths import BadWorkspace, Root
from .saving import attachment_save
from .workspace import Workspace, file_write

BUILT_IN = ("workspace.file.write", "room.attachment.save")


def workspace_authorization(
    policy_path: str | os.PathLike[str],
    workspace_root: str | os.PathLike[str],
    *,
    policy_sha256: str | None = None,
    capabilities: Iterable[Capability] = (),
    fetcher: Fetcher | None = None,
    approval_seconds: float = 300,
    max_waiting: int = 8,
) -> Authorization:
    """Return an `Authorization` with both built-in capabilities and any `capabilities` of yours.

    Raises `ConfigError` if the workspace cannot be used.
    """
    keep_apart(Root.at(workspace_root), {"the policy": Path(policy_path)})
    workspace = Workspace(workspace_root)
    built_in = (file_write(workspace), attachment_save(workspace, fetcher or Fetcher()))
    return Authorization(
        policy_path=Path(policy_path),
        policy_sha256=policy_sha256,
        capabilities=(*built_in, *capabilities),
        approval_seconds=approval_seconds,
        max_waiting=max_waiting,
    )


def keep_apart(root: Root, trusted: Mapping[str, Path]) -> None:
    """Raise `BadWorkspace` if the workspace holds one of the `trusted` paths.

    One allowed write must not be able to widen what is allowed.
    """
    for what, path in trusted.items():
        if root.holds(path):
            raise BadWorkspace(
                f"the workspace {root.configured} holds {what}, which an agent could then rewrite",
                "give workspace_root a folder of its own",
            )
