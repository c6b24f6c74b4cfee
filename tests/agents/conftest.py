import pytest

from tests.agents.bench import KINDS, Bench
from tests.agents.provider import open_provider


@pytest.fixture
def provider():
    with open_provider() as provider:
        yield provider


@pytest.fixture
def bench(tmp_path, provider):
    return Bench(tmp_path, provider)


@pytest.fixture(params=list(KINDS))
def kind(request):
    return request.param
