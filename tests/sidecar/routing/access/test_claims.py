"""What a server makes of a caller's identity and of its headers."""

import pytest

from tests.sidecar.routing.access.served import ADMIN, OPEN, ORDERS, Served, route
from tests.sidecar.routing.stage import Stage

FORGED = ["X-Spillway-Caller: a", "x-spillway-caller: b", "X_SPILLWAY_CALLER: c", "x.spillway-caller: d"]


@pytest.mark.parametrize(
    ("identity", "target", "told"), [(ORDERS, "/", ORDERS), ("", "/", None), (ORDERS, "/public", None)]
)
def test_the_caller_is_named_only_where_access_applies(identity, target, told):
    access = {"access": {"allow": [{"network": "10.0.0.0/8"}]}}
    served = Served({"server": access, "routes": [route(OPEN, path="/public")]})
    fields = served.get(identity, target, "A: b", *FORGED).sendings[0].request.fields()
    assert fields == [(b"a", b"b"), *([(b"x-spillway-caller", told.encode())] if told else [])]


def test_connection_cannot_make_it_hop_by_hop():
    client = Served({"server": {"access": {}}}).get(ORDERS, "/", "Connection: X-Spillway-Caller, TE")
    assert client.sendings[0].headers == {"connection": "TE", "x-spillway-caller": ORDERS}


def test_a_route_matches_the_real_caller_and_never_a_forged_one():
    off = {"name": "off", "match": {"headers": {"x-spillway-caller": ADMIN}}, "disabled": True}
    served = Served({"server": {"access": {}}, "routes": [off]})
    assert served.get(ADMIN).reason == "disabled"
    assert served.get(ORDERS, "/", f"x-spillway-caller: {ADMIN}").sendings


@pytest.mark.parametrize("scope", ["Pod", "Global"])
def test_a_limit_counts_each_identity_and_else_each_address(scope):
    limit = {"requests": 1, "per": "1h", "by": {"source": "Identity"}, "scope": scope}
    served = Served({"server": {"rateLimits": [limit]}})
    callers = [(ORDERS, "10.0.0.1"), (ADMIN, "10.0.0.1"), ("", "10.0.0.1"), ("", "10.0.0.2")]
    assert [served.get(identity, peer=peer).status for identity, peer in callers] == [None] * 4
    again = [(ORDERS, "10.0.0.9"), (ADMIN, "10.0.0.9"), ("", "::ffff:10.0.0.1"), ("", "10.0.0.2")]
    assert [served.get(identity, peer=peer).status for identity, peer in again] == [429] * 4


@pytest.mark.parametrize("claim", ["critical-plus", "sheddable"])
@pytest.mark.parametrize(
    ("trust", "identity", "believed"),
    [
        ({}, "", True),
        ({"trust": [{"serviceAccount": "admin"}]}, ADMIN, True),
        ({"trust": [{"serviceAccount": "admin"}]}, ORDERS, False),
        ({"trust": [{"network": "10.244.0.0/16"}]}, "", True),
        ({"trust": []}, ADMIN, False),
    ],
)
def test_only_a_believed_criticality_is_passed_on_and_inherited(trust, identity, believed, claim):
    served = Served({"server": {"criticality": {"allowCriticalPlus": True, **trust}, "propagation": {}}})
    inbound = served.get(identity, "/", f"X-Criticality: {claim}", "X-Request-Id: 7").sendings[0]
    outbound = Stage({"client": {"retry": {}}}, beside=served).ask(headers={"x-request-id": "7"}).sendings[0]
    expected = claim if believed else None
    assert inbound.headers.get("x-criticality") == outbound.headers.get("x-criticality") == expected


def test_a_claim_that_is_not_believed_chooses_no_route():
    route = {"name": "vip", "match": {"headers": {"x-criticality": "critical-plus"}}}
    served = Served(
        {
            "server": {"criticality": {"trust": []}, "rateLimits": [{"requests": 1}]},
            "routes": [route | {"server": {"without": ["rateLimits"]}}],
        }
    )
    sent = [bool(served.get("", "/", "x-criticality: critical-plus").sendings) for _ in range(2)]
    assert sent == [True, False]
