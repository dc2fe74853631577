"""What somebody who reads the node's network sees of the traffic between pods."""

import contextlib
import uuid
from concurrent.futures import ThreadPoolExecutor

import pytest

from sidecar.config.identity import spiffe_id
from tests.cluster.capture import capturing
from tests.cluster.conftest import CONTEXT
from tests.cluster.workloads import ORDERS_PORT, policy, service
from tests.processes import eventually

GUARDS = {"client": {"timeout": {}}, "server": {"bulkhead": {}}}


def http(sender, host, port, marker):
    assert (
        sender.ask(f"http://{host}:{port}/{marker}", headers={"x-marker": marker}).echo["headers"]["x-marker"]
        == marker
    )


def grpc(sender, host, port, marker):
    assert sender.order("call_grpc", target=f"{host}:{port}", messages=[marker])[0].startswith("pair-")


def redis(sender, host, port, marker):
    assert sender.order("talk", host=host, port=port, line=f"ECHO {marker}", lines=2)[1] == marker


def server_first(sender, host, port, marker):
    assert sender.order("talk", host=host, port=port, line=marker, greeted=True) == ["220 ready", marker]


@pytest.fixture(scope="module")
def calls(crowd):
    """Each protocol through a Service and to a pod's address."""
    crowd.apply(service("pair-mail", "pair", ports=[{"port": 25, "targetPort": 8025}]))
    crowd.wait_ready("pair")
    pair = crowd.pod("pair")
    ipv6 = next(each["ip"] for each in pair.get()["status"]["podIPs"] if ":" in each["ip"])
    yield [
        *((http, "pair", 80), (http, "pair-sticky", 80), (http, pair.ip, 8080), (http, f"[{ipv6}]", 8080)),
        *((grpc, "pair-grpc", 50051), (grpc, pair.ip, 50051)),
        *((redis, "redis", 6379), (redis, crowd.pod("redis").ip, 6379)),
        *((server_first, "pair-mail", 25), (server_first, pair.ip, 8025)),
    ]
    crowd.kubectl("delete", "service", "pair-mail")


@pytest.mark.skipif(bool(CONTEXT), reason="only the local cluster's network can be captured")
@pytest.mark.parametrize("guarded", [False, True], ids=["no policy", "a policy"])
def test_a_capture_shows_what_a_caller_with_no_sidecar_sent_and_nothing_of_an_injected_one(
    crowd, caller, calls, guarded
):
    bare = crowd.pod("bare")
    markers = {(sender.name, call): uuid.uuid4().hex for sender in (caller, bare) for call in calls}

    def send(sender, call):
        speak, host, port = call
        speak(sender, host, port, markers[sender.name, call])

    names = ("pair", "pair-sticky", "pair-grpc", "pair-mail", "redis")
    policies = crowd.policies(*(policy(name, **GUARDS) for name in names))
    with (
        policies if guarded else contextlib.nullcontext(),
        capturing(crowd.cluster) as segments,
        ThreadPoolExecutor(4) as pool,
    ):
        for each in [pool.submit(send, sender, call) for sender in (caller, bare) for call in calls]:
            each.result()

    # The test's own orders name the markers too.
    wire = b"".join(payload for ports, payload in segments if ORDERS_PORT not in ports)
    seen = {key for key, marker in markers.items() if marker.encode() in wire}
    assert seen == {(bare.name, call) for call in calls}


def encrypted(pod, role):
    identity = spiffe_id(pod.namespace.name, "default")
    return pod.metric("spillway_identity_requests_total", role=role, identity=identity)


def test_an_application_s_own_tls_works_with_and_without_a_sidecar_at_the_caller(crowd, caller):
    server = crowd.pod("pair")
    before = encrypted(server, "server")
    for sender in caller, crowd.pod("bare"):
        assert sender.ask(f"https://{server.ip}:8443/").echo["pod"] == server.name
    eventually(lambda: encrypted(server, "server") > before)


def test_a_pod_that_calls_its_own_service_is_seen_with_its_identity(mesh, caller):
    before = encrypted(caller, "server")
    assert caller.ask("http://caller/").echo["pod"] == caller.name
    assert encrypted(caller, "server") == before + 1


def test_new_connections_spread_over_a_service_s_pods_and_share_links(crowd, caller):
    before = caller.metric("spillway_handshakes_total", role="client"), encrypted(caller, "client")
    answers = caller.call("http://pair/", count=40, keep_alive=False)
    assert {answer.echo["pod"] for answer in answers} == {"pair-0", "pair-1"}
    assert caller.metric("spillway_handshakes_total", role="client") <= before[0] + 2
    assert encrypted(caller, "client") >= before[1] + 40
