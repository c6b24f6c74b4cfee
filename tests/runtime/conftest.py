import pytest

from tests.support.rooms import Scene


@pytest.fixture
def scene():
    """Tests take `autojump_clock` beside it: none of them really sleeps."""
    return Scene()
