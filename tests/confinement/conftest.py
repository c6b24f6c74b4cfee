import os
import shutil

import pytest

from tests.agents.conftest import bench, kind, provider
from tests.agents.provider import open_provider
from tests.support.needs import need

__all__ = ["bench", "kind", "provider"]


@pytest.fixture
def bubblewrap():
    need(shutil.which("bwrap", path=os.defpath), "bwrap is missing; run .ci/install-bubblewrap")


@pytest.fixture
def other():
    """A second server, which no allowlist names."""
    with open_provider() as server:
        yield server
