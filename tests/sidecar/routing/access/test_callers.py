"""Whom a list allows, and how policies and routes combine."""

import pytest
from pydantic import ValidationError

from sidecar.config.identity import spiffe_id
from sidecar.policy.errors import describe
from sidecar.policy.manifest import PolicySpec
from sidecar.routing.destination import MAX_ROUTES
from tests.sidecar.routing.access.served import ADMIN, OPEN, ORDERS, Served, allow, at, route

pytestmark = [pytest.mark.source, pytest.mark.untimed]

ADMIN_ROUTE = {"routes": [route(allow("admin"), pathPrefix="/admin")]}


@pytest.mark.parametrize(
    ("entry", "allowed", "refused"),
    [
        ({"serviceAccount": "orders"}, [ORDERS], [ADMIN, spiffe_id("other", "orders"), ORDERS + "2", ""]),
        ({"serviceAccount": "orders", "namespace": "other"}, [spiffe_id("other", "orders")], [ORDERS]),
        (
            {"namespace": "shop"},
            [ORDERS, ADMIN],
            [
                spiffe_id("shop2", "a"),
                spiffe_id("a", "shop"),
                f"{ORDERS}/more",
                "spiffe://b/ns/shop/sa/a",
                "",
            ],
        ),
    ],
)
def test_identities(entry, allowed, refused):
    served = Served({"server": {"access": {"allow": [entry]}}})
    assert [each for each in allowed + refused if served.lets_in(each)] == allowed


@pytest.mark.parametrize(
    ("network", "allowed", "refused"),
    [
        (
            "10.0.8.0/24",
            ["10.0.8.0", "10.0.8.255", "::ffff:10.0.8.7"],
            ["10.0.9.0", "10.0.7.255", "::a00:807"],
        ),
        ("10.0.8.7", ["10.0.8.7"], ["10.0.8.6"]),
        ("fd00:8::/64", ["fd00:8::1"], ["fd00:8:0:1::1", "10.0.8.7"]),
        ("fe80::/10", ["fe80::1%eth0"], ["::1"]),
        ("0.0.0.0/0", ["1.2.3.4"], ["::1", ""]),
        ("::/0", ["::1"], ["1.2.3.4", "::ffff:1.2.3.4", ""]),
    ],
)
@pytest.mark.parametrize("identity", ["", ORDERS])
def test_networks_match_the_peer_and_no_header(network, allowed, refused, identity):
    served = Served({"server": {"access": {"allow": [{"network": network}]}}})
    claim = f"X-Forwarded-For: {allowed[0]}"
    assert [peer for peer in allowed + refused if served.lets_in(identity, "/", claim, peer=peer)] == allowed


def test_no_list_is_any_identity_and_an_empty_one_is_nobody():
    anybody, nobody = Served({"server": {"access": {}}}), Served({"server": allow()})
    assert anybody.lets_in(spiffe_id("far", "away")) and not anybody.lets_in("")
    assert not nobody.lets_in(ADMIN) and not nobody.lets_in("") and not nobody.connects(ADMIN)


def test_a_route_replaces_the_policys_list_or_opens_itself():
    routes = [route(OPEN, pathPrefix="/public"), *ADMIN_ROUTE["routes"]]
    served = Served({"server": allow("orders"), "routes": routes})
    callers = (ADMIN, ORDERS, "")
    let_in = {
        path: [each for each in callers if served.lets_in(each, path)] for path in ("/", "/admin", "/public")
    }
    assert let_in == {"/": [ORDERS], "/admin": [ADMIN], "/public": [*callers]}


def test_the_first_route_that_speaks_of_access_decides():
    routes = [
        route({"bulkhead": {}}, methods=["GET"]),
        route(OPEN, path="/admin/health"),
        *ADMIN_ROUTE["routes"],
    ]
    served = Served({"routes": routes})
    assert not served.lets_in(ORDERS, "/admin/users") and served.lets_in("", "/admin/health")


@pytest.mark.parametrize("scope", ["Service", "Port"])
@pytest.mark.parametrize(
    "stronger",
    [
        {"routes": [route({"bulkhead": {}, "without": ["rateLimits"]}, pathPrefix="/admin")]},
        {"routes": [route(OPEN, pathPrefix="/public")]},
        {"server": {"bulkhead": {}}},
        {"mode": "Shadow", "server": {"access": {}}},
        {"mode": "Shadow", "routes": [route(OPEN)]},
        {"callers": {}, "routes": [{"name": "mine", "criticality": "critical"}]},
    ],
)
def test_a_stronger_policy_that_enforces_no_access_there_weakens_nothing(stronger, scope):
    served = Served(at("Namespace", ADMIN_ROUTE), at(scope, stronger))
    assert not served.lets_in(ORDERS, "/admin") and served.lets_in(ADMIN, "/admin")


@pytest.mark.parametrize(("wide", "narrow"), [("Namespace", "Service"), ("Service", "Port")])
def test_a_narrower_policy_replaces_a_wider_one_where_it_speaks(wide, narrow):
    served = Served(at(wide, {"server": allow("admin")}), at(narrow, {"server": allow("orders")}))
    assert served.lets_in(ORDERS) and not served.lets_in(ADMIN)
    served.apply(at(wide, {"server": allow("admin")}), at(narrow, {"routes": [route(OPEN, path="/public")]}))
    assert served.lets_in("", "/public") and not served.lets_in("", "/")


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize("laxer", [{"server": {"access": {}}}, {"routes": [route(OPEN)]}])
def test_policies_of_one_scope_must_all_allow(laxer, order):
    served = Served(*[ADMIN_ROUTE, laxer][::order])
    assert not served.lets_in(ORDERS, "/admin")
    assert served.lets_in(ADMIN, "/admin") and served.lets_in(ORDERS, "/")


def test_more_combinations_of_routes_than_are_cached_change_nothing():
    def many(header):
        return [route({"bulkhead": {}}, headers={header: str(number)}) for number in range(65)]

    served = Served({"routes": many("a") + ADMIN_ROUTE["routes"]}, {"routes": many("b")})
    headers = [(f"a: {one}", f"b: {other}") for one in range(65) for other in range(65)]
    assert len(headers) > MAX_ROUTES
    assert not any(served.lets_in(ORDERS, "/admin", *each) for each in headers)


@pytest.mark.parametrize(
    ("spec", "enforced"),
    [
        ({"server": {"access": {}}}, True),
        (ADMIN_ROUTE, True),
        ({**ADMIN_ROUTE, "mode": "Shadow"}, False),
        ({"server": {"bulkhead": {}}, "routes": [route(OPEN), {"name": "bare"}]}, False),
    ],
)
def test_a_spec_says_whether_it_enforces_access(spec, enforced):
    assert PolicySpec.model_validate(spec).has_access() == enforced


def allowing(*entries):
    return {"server": {"access": {"allow": list(entries)}}}


@pytest.mark.parametrize(
    ("spec", "error"),
    [
        (allowing({}), "allow[0]: names no caller"),
        (allowing({"network": "10.0.0.0/8", "namespace": "a"}), "network stands alone"),
        (allowing({"network": "10.0.8.7/24"}), "write 10.0.8.0/24, or 10.0.8.7 for one address"),
        (allowing({"network": "::ffff:10.0.8.0/120"}), "write 10.0.8.0/24"),
        (allowing({"network": "shop.example"}), "'shop.example' is not a network"),
        (allowing({"network": "fe80::1%eth0"}), "is not a network"),
        (allowing({"serviceAccount": "shop/orders"}), "serviceAccount: must be a Kubernetes name"),
        (allowing({"namespace": "*"}), "namespace: must be a Kubernetes name"),
        (allowing(*[{"namespace": "a"}] * 257), "the most is 256"),
        ({"server": {"access": {"allow": None}}}, "allow: has no value"),
        ({"client": {"access": {}}}, "access belongs under server"),
        ({"callers": {}, "routes": [route(OPEN)]}, "a policy with callers has no server section"),
        ({"client": {"rateLimits": [{"requests": 1, "by": {"source": "Identity"}}]}}, "under server"),
    ],
)
def test_a_mistake_is_named(spec, error):
    with pytest.raises(ValidationError) as raised:
        PolicySpec.model_validate(spec)
    assert error in str(describe(raised.value, PolicySpec)[0])


def test_a_shadow_default_names_nobody_whom_a_narrower_policy_lets_in():
    default = {"scope": "Namespace", "mode": "Shadow", "server": {"access": {"allow": []}}}
    caller = "spiffe://cluster.local/ns/shop/sa/a"
    for policies, named in ([default], 1), ([default, {"server": {"access": {}}}], 0):
        served = Served(*policies)
        assert served.lets_in(caller)
        assert sum(served.stats().shadow.values()) == named
