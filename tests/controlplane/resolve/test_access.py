"""Which access a pod is told of, what its callers are spared, and what the status says."""

import json

import pytest

from controlplane.resolve.acceptance import acceptance_of
from controlplane.resolve.destinations import for_address, for_pod
from controlplane.resolve.objects import Caller
from sidecar.config.identity import spiffe_id
from sidecar.policy.compile import compile_destination, compile_rule
from sidecar.policy.manifest import PolicySpec
from sidecar.routing.access.control import access_control, first_to_refuse
from sidecar.routing.matching import RouteTable, normal_path
from tests.controlplane.mesh import WEB
from tests.controlplane.objects import cluster_of, pod, policy, service, whole, with_identity
from tests.controlplane.resolve.test_ineffective import TCP, check, status
from tests.sidecar.routing.heads import request
from tests.spillway.commands import spillway

OPEN = {"without": ["access"]}
POD = with_identity(pod("web"))
TWIN = service("twin", "10.96.0.2", selector={"app": "web"})


def allow(*accounts):
    return {"access": {"allow": [{"serviceAccount": account} for account in accounts]}}


def route(prefix, server, **match):
    return {"name": prefix, "match": {"pathPrefix": prefix, **match}, "server": server}


def port_of(name):
    return {"kind": "Service", "name": name, "sectionName": "http"}


def served(*policies):
    cluster = cluster_of(service("web"), TWIN, POD, *policies)
    return cluster, for_pod(cluster, cluster.pods["shop", "web"])[8080]


def allowed(*policies, path="/"):
    layers = compile_destination(served(*policies)[1], "server").layers
    control = access_control([layer for layer in layers if layer.config.mode == "Enforce"])
    grants = control.grants_for(request(path))
    return "".join(each for each in "abc" if not first_to_refuse(grants, spiffe_id("shop", each), ""))


@pytest.mark.parametrize("age", [0, 9])
@pytest.mark.parametrize("target", ["web", "twin", port_of("twin")], ids=["same", "another", "its port"])
def test_neither_a_rival_nor_a_second_service_leads_round_access(target, age):
    ours = policy("ours", age=5, server=allow("a", "b"), routes=[route("/admin", allow("a"))])
    assert allowed(ours, policy("other", target, age=age, server={"bulkhead": {}})) == "ab"
    assert allowed(ours, policy("other", target, age=age, server=allow("b", "c"))) == "b"
    assert allowed(ours, policy("other", target, age=age, routes=[route("/", OPEN)]), path="/admin") == "a"
    assert allowed(ours, policy("other", target, age=age, server=allow("c"), mode="Shadow")) == "ab"


@pytest.mark.parametrize("name", ["web", "twin"])
def test_a_narrower_policy_overrides_those_of_its_own_service(name):
    others = (
        policy("default", whole("shop"), server=allow("a")),
        policy("oldest", age=9, server={"bulkhead": {}}),
    )
    wide = policy("wide", name, server=allow("b"))
    assert (allowed(*others), allowed(*others, wide)) == ("a", "b")
    assert allowed(*others, wide, policy("port", port_of(name), server=allow("c"))) == "c"


@pytest.mark.parametrize(("more", "reason"), [({}, "Accepted"), ({"forwardedFor": {}}, "Conflicted")])
def test_a_second_service_brings_only_its_access(more, reason):
    younger = policy("younger", "twin", server=allow("a") | more)
    cluster, spec = served(policy("older", age=9, server={"bulkhead": {}}), younger)
    assert [layer.spec.server.as_written() for layer in spec.layers] == [allow("a"), {"bulkhead": {}}]
    found = acceptance_of(cluster, cluster.policy(("shop", "younger")))
    assert found.reason == reason and ("except over access" in found.message) == bool(more)


def test_two_lists_on_one_target_are_no_conflict_and_the_status_says_so():
    found = status({"server": allow("a")}, service("web"), policy("older", age=9, server=allow("b")))
    assert found.reason == "Accepted" and "older also sets access on Service shop/web" in found.message


def test_callers_are_sent_no_field_that_is_new_and_match_routes_as_before():
    limits = [{"requests": 5, "by": {"source": "Identity"}}]
    routes = [
        route("/open", {"without": ["access", "rateLimits"]}),
        route("/closed", allow("a")) | {"client": {"hedge": {}}},
        route("/limited", {"rateLimits": limits, "criticality": {"trust": []}}),
        route("/few", {"bulkhead": {"maxConcurrent": 2}}),
    ]
    written = {"client": {"retry": {}}, "server": allow("a") | {"rateLimits": limits}, "routes": routes}
    cluster = cluster_of(service("web"), policy("p", **written))
    (layer,) = for_address(cluster, WEB, Caller("other")).layers
    sent, whole_spec = cluster.policy(("shop", "p")).json_of(layer.spec), PolicySpec.model_validate(written)
    assert not [word for word in ("access", "trust", "Identity") if word in sent]
    spec = PolicySpec.model_validate_json(sent)
    assert [each.client for each in (spec, *spec.routes)] == [
        each.client for each in (whole_spec, *whole_spec.routes)
    ]
    tables = [RouteTable([compile_rule(rule) for rule in each.routes]) for each in (spec, whole_spec)]
    names = [rule["name"] for rule in routes]
    for asked in (request(f"{one}/..%2f{other}") for one in names for other in names):
        assert len({table.match(asked, normal_path(asked.target)) for table in tables}) == 1, asked.target


@pytest.mark.parametrize(
    "gap",
    [pod("gap", "10.0.0.2", labels={"app": "web"}, injected=injected) for injected in (True, False)]
    + [with_identity(pod("gap", "10.0.0.2", labels={"app": "web"}), skip="8080")],
    ids=["an old sidecar", "no sidecar", "a skipped port"],
)
def test_a_pod_that_does_not_enforce_access_is_named(gap):
    spec = {"server": allow("a")}
    assert status(spec, service("web"), POD) == ("Accepted", "The policy is accepted.", True)
    for target, reason in (("web", "Ineffective"), (whole("shop"), "Accepted")):
        found = status({"target": target, **spec}, service("web"), POD, gap)
        assert found.reason == reason and "access is not enforced by the pod gap," in found.message


@pytest.mark.parametrize(
    ("spec", "target", "advice"),
    [
        ({"routes": [route("/a", allow("a"))]}, TCP, "allowed by the policy and on every route"),
        (
            {"routes": [route("/a", allow("a"))], "target": whole("shop")},
            service("web"),
            "a database or a TLS",
        ),
        ({"routes": [route("/a", OPEN, headers={"x-ok": "1"})]}, service("web"), "which any caller can"),
        ({"routes": [route("/", OPEN), route("/a", allow("a"))]}, service("web"), "is never reached"),
        (
            {"routes": [route("/", {"bulkhead": {}}), route("/a", allow("a") | {"bulkhead": {}})]},
            service("web"),
            "is reached only by its access",
        ),
    ],
)
def test_check_and_the_status_give_advice(spec, target, advice):
    (warning,) = check(spec, target)
    assert advice in warning and advice in status(spec, target).message


def test_access_that_applies_gets_no_advice():
    assert check({"server": allow()}, TCP) == []
    assert check({"routes": [route("/", {"bulkhead": {}}), route("/a", allow("a"))]}, service("web")) == []


@pytest.mark.parametrize(
    ("words", "notes", "dropped_by"),
    [
        ([], ["Allows any caller with an identity."], []),
        (["--path", "/public"], [], ["/public"]),
        (["--path", "/admin"], ["Allows shop/a, edge/*, 10.0.8.0/24."], []),
        (
            ["--path", "/public/..%2fadmin%23/.."],
            ["Allows shop/a, edge/*, 10.0.8.0/24.", "Allows any caller with an identity."],
            ["/public"],
        ),
    ],
)
def test_explain_shows_all_that_must_allow_a_request(tmp_path, words, notes, dropped_by):
    entries = [{"serviceAccount": "a"}, {"namespace": "edge"}, {"network": "10.0.8.0/24"}]
    routes = [route("/public", OPEN), route("/admin", {"access": {"allow": entries}})]
    policies = [policy("default", whole("shop"), server={"access": {}}), policy("p", routes=routes)]
    file = tmp_path / "all.json"
    objects = [{"apiVersion": "spillway.dev/v1alpha1", **each} for each in policies]
    file.write_text(json.dumps([{"apiVersion": "v1", **service("web")}, *objects]))
    command = ("explain", "shop/web", "-f", file, *words)
    (side,) = json.loads(spillway(*command, "-o", "json").output)["ports"][0]["sides"]
    assert [guard["note"] for guard in side["guards"]] == notes
    assert [each["route"] for each in side["without"]] == dropped_by
    assert all(note in spillway(*command).output for note in notes)
