import json
import sqlite3

import jsonschema
import pytest

from nunchi_actors.journal.sqlite import SqliteStore
from tests.privileged.bench import Bench
from tests.privileged.media import MediaServer
from tests.support.needs import shared


@pytest.fixture(scope="session")
def published_schema():
    """None where the published schemas are absent. `verify` checks the records either way."""
    try:
        path = shared("contract/schemas/privileged-action-authorization.schema.json")
    except pytest.skip.Exception:
        return None
    schema = json.loads(path.read_text())
    return jsonschema.validators.validator_for(schema)(schema)


@pytest.fixture
def bench(tmp_path, published_schema):
    """Whatever a test does with it, the records fit the schema and no memory stays reserved."""
    bench = Bench(tmp_path)
    yield bench
    assert (bench.fetcher.statistics().files, bench.fetcher.statistics().reserved_bytes) == (0, 0)
    if published_schema and bench.state.exists():
        for record in bench.authorization():
            published_schema.validate(record)


@pytest.fixture
def media():
    with MediaServer() as server:
        yield server


@pytest.fixture
def storage(monkeypatch):
    """Lets a test act while an intent is being made durable, or make the disk fail."""

    class Storage:
        is_full = False
        during_intent = None

    commit = SqliteStore.commit

    def watched(store):
        if Storage.is_full:
            raise sqlite3.OperationalError("database or disk is full")
        has_intent = store.database.execute("SELECT 1 FROM effects WHERE status IS NULL").fetchone()
        if has_intent and (act := Storage.during_intent):
            Storage.during_intent = None
            act()
        commit(store)

    monkeypatch.setattr(SqliteStore, "commit", watched)
    return Storage
