from itertools import permutations

import pytest

from controlplane.resolve import destinations
from controlplane.resolve.destinations import for_address, for_pod
from controlplane.resolve.identities import encrypted_ips
from controlplane.resolve.objects import Caller
from tests.controlplane.mesh import WEB
from tests.controlplane.objects import cluster_of, endpoints, pod, policy, service, with_identity
from tests.controlplane.resolve.test_index import Cached

A, B, C = ("10.0.0.1", 8080), ("10.0.0.2", 8080), ("10.0.0.3", 8080)
NAMES = {A: "a", B: "b", C: "c"}
TERMINATING = {"deletionTimestamp": "2026-01-01T00:01:00Z"}


def plain(address, name=None, **more):
    return pod(name or NAMES[address], address[0], **{"labels": {"app": "web"}} | more)


def secure(address, account="web", skip="", **more):
    return with_identity(plain(address, **more), account, skip)


def listed(*ready, unready=(), **more):
    return endpoints(
        "web",
        *(
            {
                "addresses": [each[0]],
                "targetRef": {"name": NAMES[each]},
                "conditions": {"ready": each in ready},
            }
            for each in (*ready, *unready)
        ),
        **more,
    )


def dialled(*objects, address=WEB):
    return for_address(cluster_of(*objects), address, Caller("elsewhere"))


def accounts(spec):
    """By address, the accounts of `shop` that it may prove."""
    prefix = "spiffe://cluster.local/ns/shop/sa/"
    return {
        address: [each.removeprefix(prefix) for each in peer.identities]
        for peer in spec.peers
        for address in peer.addresses
    }


@pytest.mark.parametrize("services", [[], [service("web"), listed(A)]])
def test_a_pod_s_address_has_its_identity_whether_or_not_a_service_leads_there(services):
    spec = dialled(secure(A), *services, address=A)
    assert accounts(spec) == {A: ["web"]}
    assert not spec.peers[0].is_service


def test_a_pod_that_names_no_account_has_the_default_one():
    assert accounts(dialled(secure(A, None), address=A)) == {A: ["default"]}


@pytest.mark.parametrize(
    ("port", "has"), [(25, False), (26, True), (8999, True), (9000, False), (9010, False), (15090, False)]
)
def test_skipped_ports_and_the_proxy_s_own_have_no_identity(port, has):
    assert bool(dialled(secure(A, skip="25,9000-9010"), address=(A[0], port)).peers) == has


def test_the_spec_decides_and_no_label():
    assert dialled(secure(A, injected=False), address=A).peers
    assert not dialled(plain(A, injected=True), address=A).peers


def test_a_finished_pod_and_one_on_its_node_s_network_lend_no_identity():
    finished, on_host = secure(A), secure(A, ports={"http": 8080})
    finished["status"]["phase"] = "Succeeded"
    on_host["spec"]["hostNetwork"] = True
    assert not dialled(finished, address=A).peers
    assert not dialled(on_host, address=A).peers


@pytest.mark.parametrize(
    ("other", "expected"),
    [
        (secure(A, "old", name="old", **TERMINATING), ["web"]),
        (plain(A, name="old", **TERMINATING), ["web"]),
        (secure(A, "old", name="old"), ["old", "web"]),
        (plain(A, name="old"), ["web"]),
    ],
)
def test_of_two_pods_at_one_address_the_terminating_one_yields_and_doubt_means_tls(other, expected):
    assert accounts(dialled(other, secure(A), address=A)) == {A: expected}


def test_a_terminating_pod_keeps_its_identity_until_another_has_its_address():
    leaving = secure(A, **TERMINATING)
    assert accounts(dialled(leaving, address=A)) == {A: ["web"]}
    assert not dialled(leaving, plain(A, name="new"), address=A).peers


def test_a_service_gets_endpoints_with_no_policy_grouped_by_identity():
    spec = dialled(service("web"), listed(A, B, C), secure(A), secure(B, "canary"), secure(C))
    assert spec.endpoints == [A, B, C]
    assert [(peer.addresses, peer.is_service) for peer in spec.peers] == [
        ([WEB], True),
        ([A, C], False),
        ([B], False),
    ]
    assert accounts(spec) == {WEB: ["canary", "web"], A: ["web"], B: ["canary"], C: ["web"]}


def test_a_mixed_service_keeps_all_its_endpoints_and_encrypts_to_those_that_can():
    spec = dialled(service("web"), listed(A, B), secure(A), plain(B))
    assert (spec.endpoints, accounts(spec)) == ([A, B], {A: ["web"]})


def test_a_service_with_no_identity_is_left_to_kube_proxy():
    spec = dialled(service("web"), listed(A), plain(A))
    assert (spec.endpoints, spec.peers) == ([], [])


@pytest.mark.parametrize("why", ["pinned", "large", "watch broken"])
def test_where_kube_proxy_must_choose_the_cluster_ip_is_still_encrypted(why, monkeypatch):
    monkeypatch.setattr(destinations, "MAX_ENDPOINTS", 1 if why == "large" else 2)
    web = service("web", sessionAffinity="ClientIP" if why == "pinned" else "None")
    cluster = cluster_of(web, listed(A, B), secure(A), secure(B))
    cluster.set_endpoints_current(why != "watch broken")
    spec = for_address(cluster, WEB, Caller("shop"))
    assert (spec.endpoints, accounts(spec)) == ([], {WEB: ["web"]})


@pytest.mark.parametrize("seen", [[], [secure(C, name="b")], [plain(B, name="old", labels={"app": "other"})]])
def test_an_endpoint_whose_pod_was_not_seen_at_that_address_is_left_out_and_downgrades_nothing(seen):
    spec = dialled(service("web"), listed(A, B), secure(A), *seen)
    assert (spec.endpoints, accounts(spec)) == ([A], {WEB: ["web"], A: ["web"]})


def test_an_endpoint_must_prove_the_identity_of_the_service_s_pod_and_not_its_successor_s():
    stranger = secure(A, "stranger", name="stranger", labels={"app": "other"})
    assert accounts(dialled(service("web"), listed(A), secure(A), stranger))[A] == ["web"]


@pytest.mark.parametrize(
    "more",
    [
        [listed(A), plain(B, injected=False)],
        [listed(A), plain(B) | {"status": {"phase": "Pending"}}],
        [listed(A, unready=[B]), plain(B, labels={"app": "relabelled"}, **TERMINATING)],
        [listed(A), secure(B, skip="8080")],
        [listed(A), endpoints("web", "192.0.2.1", suffix="b", manual=True)],
    ],
)
def test_the_cluster_ip_is_no_peer_if_kube_proxy_could_choose_a_server_with_no_identity(more):
    cluster = cluster_of(service("web"), secure(A), *more)
    assert accounts(for_address(cluster, WEB, Caller("shop"))) == {A: ["web"]}
    assert encrypted_ips(cluster, cluster.services["shop", "web"]) == ()


def test_the_cluster_ip_accepts_a_pod_s_identity_before_it_is_listed():
    spec = dialled(service("web"), listed(A), secure(A), secure(B, "next"))
    assert (spec.endpoints, accounts(spec)[WEB]) == ([A], ["next", "web"])


def test_a_pod_that_lacks_the_named_port_cannot_be_chosen():
    web = service("web", ports=[{"name": "http", "port": 80, "targetPort": "api"}])
    assert accounts(dialled(web, secure(A, ports={"api": 8080}), plain(B))) == {WEB: ["web"]}


def test_a_cluster_ip_with_no_pods_is_no_peer():
    cluster = cluster_of(service("web"), listed())
    assert not for_address(cluster, WEB, Caller("shop")).peers
    assert encrypted_ips(cluster, cluster.services["shop", "web"]) == ()


def test_a_hand_written_slice_gets_the_identity_of_whoever_holds_the_address():
    spec = dialled(
        service("web", selector=None),
        listed(A, manual=True),
        secure(A, "real", name="other"),
        secure(B, name="a"),
    )
    assert accounts(spec) == {WEB: ["real"], A: ["real"]}


def test_each_family_has_its_own_peers():
    both = secure(A)
    both["status"]["podIPs"].append({"ip": "fd00:0::1"})
    six = endpoints("web", {"addresses": ["fd00::1"], "targetRef": {"name": "a"}}, suffix="b")
    objects = service("web", clusterIPs=[WEB[0], "fd01::1"]), listed(A), six, both
    assert list(accounts(dialled(*objects))) == [WEB, A]
    assert list(accounts(dialled(*objects, address=("fd01::1", 80)))) == [("fd01::1", 80), ("fd00::1", 8080)]
    assert dialled(*objects, address=("fd00::1", 8080)).peers
    cluster = cluster_of(*objects)
    assert encrypted_ips(cluster, cluster.services["shop", "web"]) == (WEB[0], "fd01::1")


def test_one_skipped_port_keeps_a_service_out_of_the_encrypted_addresses():
    ports = [{"name": "http", "port": 80, "targetPort": 8080}, {"name": "smtp", "port": 25}]
    cluster = cluster_of(service("web", ports=ports), secure(A, skip="25"))
    assert encrypted_ips(cluster, cluster.services["shop", "web"]) == ()
    assert for_address(cluster, WEB, Caller("shop")).peers


@pytest.mark.parametrize("role", ["client", "server"])
def test_a_fallback_service_is_a_peer(role):
    fallback = {"fallback": {"service": {"name": "spare", "port": 80}}}
    spare = service("spare", "10.96.0.2"), secure(B, "spare", labels={"app": "spare"})
    cluster = cluster_of(service("web"), plain(A), policy("p", **{role: fallback}), *spare)
    served = for_pod(cluster, cluster.pods["shop", "a"])[8080]
    spec = served if role == "server" else for_address(cluster, WEB, Caller("shop"))
    assert accounts(spec) == {("10.96.0.2", 80): ["spare"]}
    assert spec.peers[0].is_service


def test_the_order_of_events_changes_nothing_that_is_sent():
    objects = [listed(B, A), secure(A), secure(B, "canary"), secure(C)]
    assert len({dialled(service("web"), *each).model_dump_json() for each in permutations(objects)}) == 1


def test_only_a_change_that_matters_computes_anything():
    labels = {"app": "web", "team": "x"}
    neighbour = secure(C, labels={"app": "other", "team": "x"})
    cluster = cluster_of(service("web", selector=labels), listed(A), secure(A, labels=labels), neighbour)
    views = [
        Cached(cluster, lambda: for_address(cluster, WEB, Caller("shop"))),
        Cached(cluster, lambda: encrypted_ips(cluster, cluster.services["shop", "web"])),
    ]
    cluster.put(secure(A, labels=labels, annotations={"note": "x"}, resourceVersion="2"))
    cluster.remove("Pod", ("shop", "c"))
    assert not any(view.stale for view in views)
    cluster.put(plain(B, labels=labels, injected=False))
    assert all(view.stale for view in views)
