import pytest

from tests.sidecar.protocols.conftest import wires
from tests.sidecar.protocols.wire import POOLED

__all__ = ["wires"]


@pytest.fixture(params=[None, POOLED], ids=["no-policy", "pooled"])
def wire(request, wires):
    return wires(request.param)
