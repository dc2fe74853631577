import contextlib

import pytest

from tests.sidecar.protocols.wire import POOLED, Wire
from tests.sidecar.transport.link.pair import Pair


@pytest.fixture
def wires():
    with contextlib.ExitStack() as stack:
        yield lambda *args, **kwargs: stack.enter_context(contextlib.closing(Wire(*args, **kwargs)))


@pytest.fixture(params=["no-policy", "pooled", "linked"])
def wire(request, wires):
    if request.param == "linked":
        with contextlib.closing(Pair()) as pair:
            yield pair
    else:
        yield wires(POOLED if request.param == "pooled" else None)
