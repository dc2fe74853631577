import json
import tracemalloc

import pytest
from hypothesis import given
from hypothesis import strategies as st

from controlplane.node_agent.splitter import split_objects

TEXT = st.text('{}"\\[]é\na', max_size=6)
VALUES = st.recursive(
    TEXT, lambda inner: st.lists(inner, max_size=2) | st.dictionaries(TEXT, inner, max_size=2), max_leaves=5
)


@given(st.lists(st.dictionaries(TEXT, VALUES, max_size=2), max_size=3), st.integers(1, 9))
def test_items_come_out_whole_wherever_the_chunks_end(items, size):
    text = json.dumps({"kind": "}{", "items": items}, ensure_ascii=False).encode()
    chunks = [text[start : start + size] for start in range(0, len(text), size)]
    assert [json.loads(each) for each in split_objects(chunks, 1, 10_000)] == items


@pytest.mark.parametrize("text", [b'{"items": [{}', b'{"a": "}', b'{"a": "\\"}'])
def test_stream_that_is_cut_never_looks_whole(text):
    with pytest.raises(ValueError, match="cut short"):
        list(split_objects([text], 1, 100))


def test_object_of_any_size_takes_bounded_memory():
    tracemalloc.start()
    try:
        assert list(split_objects([b'{"a": "', *[b"x" * 2**16] * 200, b'"} {}'], 0, 1000)) == [None, b"{}"]
        assert tracemalloc.get_traced_memory()[1] < 2**20
    finally:
        tracemalloc.stop()
