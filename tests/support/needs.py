"""Skipping, with the reason, where a test's real program or outside data is missing."""

import os
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
SHARED = Path(os.environ.get("NUNCHI_SHARED", ROOT.parent / "shared"))


def need(present, reason):
    """Skip without a heavy real program. CI installs them all, so there the test fails."""
    if not present:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


def shared(relative):
    """A file of other people's work, read in place beside the checkout."""
    path = SHARED / relative
    if not path.exists():
        pytest.skip(f"{relative} is not beside the checkout; NUNCHI_SHARED names its folder")
    return path
