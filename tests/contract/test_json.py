"""The fast encoder must count the same bytes as the standard library's."""

import datetime
import json
import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from nunchi_actors.contract import strict_json, to_json

texts = st.text(st.characters() | st.characters(categories=["Cs", "Cc"]))
plain = st.recursive(
    st.none() | st.booleans() | st.integers() | texts,
    lambda inner: st.lists(inner) | st.tuples(inner, inner) | st.dictionaries(texts, inner),
)


@given(plain)
def test_plain_data_is_written_as_the_standard_library_writes_it(value):
    assert to_json(value) == json.dumps(value, ensure_ascii=False, separators=(",", ":"))


@pytest.mark.parametrize("value", [math.nan, math.inf, datetime.date(2026, 1, 1), {1}])
def test_other_peoples_data_is_never_quietly_converted(value):
    with pytest.raises((TypeError, ValueError)):
        strict_json({"value": value})
