"""Connections between two sidecars, where the server's knows the caller by its certificate."""

import contextlib

import pytest

from sidecar.policy.compile import compile_destination
from sidecar.policy.destination import DestinationSpec, Layer
from sidecar.policy.manifest import PolicySpec
from tests.sidecar.protocols.test_access import GREETING, TLS_HELLO, assert_reset
from tests.sidecar.transport.link.pair import Pair

GUARDED = {"client": {"retry": {}, "circuitBreaker": {"consecutiveFailures": 2}, "throttle": {"k": 1}}}


@pytest.fixture(params=[None, GUARDED], ids=["no client policy", "guarded"])
def pair(request):
    with contextlib.closing(Pair(request.param)) as pair:
        yield pair


def allow(pair, account, protocol="auto"):
    spec = PolicySpec.model_validate({"server": {"access": {"allow": [{"serviceAccount": account}]}}})
    told = DestinationSpec(layers=[Layer(namespace="default", name="p", spec=spec)], protocol=protocol)
    pair.inside(lambda: pair.served.configure(compile_destination(told, "server")))


@pytest.mark.parametrize(("protocol", "first"), [("auto", TLS_HELLO), ("tcp", b"")])
def test_refused_connections_are_reset_once_each_and_hold_no_later_one_up(pair, protocol, first):
    allow(pair, "other", protocol)
    for _ in range(8):
        assert_reset(pair.client(first))
    assert not pair.is_dialled()
    assert [each.refusals for each in pair.far.runtime.stats.routes.values()] == [{"forbidden": 8}]
    allow(pair, "client", protocol)
    client = pair.client(first)
    pair.server().send(GREETING)
    client.expect(GREETING)
    allow(pair, "other", protocol)
    assert_reset(client)
