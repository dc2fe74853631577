import contextlib

import pytest

from tests.sidecar.transport.link.pair import Pair, Tap


@pytest.fixture
def pair():
    with contextlib.closing(Pair()) as made:
        yield made


@pytest.fixture
def tap(pair):
    with contextlib.closing(Tap(pair.far_address)) as made:
        pair.dialled = made.address
        yield made
