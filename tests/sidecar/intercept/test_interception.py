"""The real init command and proxy in one network namespace, with a neighbour in another."""

import contextlib
import http.client
import os
import socket
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime

import pytest
from prometheus_client.parser import text_string_to_metric_families

from controlplane.certs.certificates import Certificates
from sidecar.admin.declared import KEY_HEADER
from sidecar.intercept import environment
from sidecar.intercept.rules import ADMIN_PORT, INBOUND_PORT, OUTBOUND_PORT
from tests import needs
from tests.processes import eventually, running
from tests.sidecar.intercept.hosts import Host
from tests.sidecar.protocols.http2.peer import PREFACE
from tests.sidecar.protocols.wire import GET, OK, End

pytestmark = pytest.mark.root
SIDECAR = [sys.executable, "-m", "sidecar"]
PROXY_GROUP = 15006
# The proxy stays root, so that it can read this interpreter wherever that is.
INIT = [*SIDECAR, "init", "--user=0", f"--group={PROXY_GROUP}"]
SKIPS = [
    "--skip-inbound-ports=7000-7001",
    "--skip-outbound-ports=7000-7001",
    "--skip-outbound-ranges=10.9.0.64/26,fd09::40/122",
]
SKIPPED = {"ipv4": "10.9.0.70", "ipv6": "fd09::46"}
LOOPBACK = {"ipv4": "127.0.0.1", "ipv6": "::1"}


@contextlib.contextmanager
def wired_hosts():
    needs.root()
    needs.program("nft")
    with (
        contextlib.closing(Host("10.9.0.2", "fd09::2")) as pod,
        contextlib.closing(Host("10.9.0.3", "fd09::3")) as neighbour,
    ):
        pod.wire_to(neighbour)
        pod.ip("link set lo up")
        yield pod, neighbour


@pytest.fixture(scope="module")
def hosts():
    with wired_hosts() as (pod, neighbour):
        neighbour.ip(f"address add {SKIPPED['ipv4']}/24 dev eth0")
        neighbour.ip(f"address add {SKIPPED['ipv6']}/64 dev eth0 nodad preferred_lft 0")
        for family, everywhere in (("ipv4", "0.0.0.0"), ("ipv6", "::")):
            pod.serve(pod.addresses[family], 8000)
            pod.serve(LOOPBACK[family], 8001)
            pod.serve(everywhere, 7001)
            neighbour.serve(everywhere, 8000)
            neighbour.serve(everywhere, 7001)
        pod.run(*INIT, *SKIPS)
        variables = os.environ | {
            environment.CA_BUNDLE: Certificates.issue("spillway", datetime.now(UTC)).bundle,
            environment.KEY: "key",
            environment.PROBES: '{"app/readinessProbe": {"kind": "tcp", "port": 8003, "timeout": 5}}',
        }
        command = [*SIDECAR, "proxy", "--control-plane=127.0.0.1:1"]
        with pod.entered(), contextlib.ExitStack() as starting:
            starting.enter_context(running(command, ADMIN_PORT, env=variables, group=PROXY_GROUP))
            proxy = starting.pop_all()
        with proxy:
            yield pod, neighbour


@pytest.fixture
def pod(hosts):
    return hosts[0]


@pytest.fixture
def neighbour(hosts):
    return hosts[1]


@pytest.fixture(params=["ipv4", "ipv6"])
def family(request):
    return request.param


def admin_page(host, address, path):
    with (
        host.entered(),
        contextlib.closing(http.client.HTTPConnection(address, ADMIN_PORT, timeout=5)) as web,
    ):
        web.request("GET", path, headers={KEY_HEADER: "key"})
        response = web.getresponse()
        return response.status, response.read().decode()


def metric(pod, name, **labels):
    families = text_string_to_metric_families(admin_page(pod, "127.0.0.1", "/metrics")[1])
    samples = [sample for each in families for sample in each.samples if sample.name == name]
    return sum(sample.value for sample in samples if labels.items() <= sample.labels.items())


@contextlib.contextmanager
def proxied(pod, **expected):
    """The block's connections pass the proxy this often, by role, and leave nothing open."""

    def counts():
        eventually(lambda: metric(pod, "spillway_open_connections") == 0)
        return {role: metric(pod, "spillway_requests_total", role=role) for role in ("client", "server")}

    before = counts()
    yield
    assert {
        role: count - before[role] for role, count in counts().items() if count > before[role]
    } == expected


def test_outbound_reaches_what_was_dialled(pod, neighbour, family):
    with proxied(pod, client=1):
        assert pod.greeting(neighbour.addresses[family], 8000) == pod.addresses[family]


def test_inbound_reaches_the_pods_address_from_its_real_caller(pod, neighbour, family):
    with proxied(pod, server=1):
        assert neighbour.greeting(pod.addresses[family], 8000) == neighbour.addresses[family]


@pytest.mark.parametrize(
    ("first_bytes", "answer"),
    [(GET, OK), (b"\x00opaque" * 100_000, b"\x00reply" * 100_000), (PREFACE, None)],
    ids=["http1", "tcp", "http2"],
)
def test_every_protocol_comes_from_its_real_caller(pod, neighbour, family, first_bytes, answer):
    address = (pod.addresses[family], 8002)
    with pod.entered():
        listener = socket.create_server(
            address, family=socket.AF_INET6 if family == "ipv6" else socket.AF_INET
        )
    listener.settimeout(5)
    with neighbour.entered():
        client = End(socket.create_connection(address))
    with listener, client.sock, ThreadPoolExecutor() as senders:
        senders.submit(lambda: client.send(first_bytes).half_close() if answer else client.send(first_bytes))
        connection, peer = listener.accept()
        with connection:
            assert (peer[0], connection.getsockname()[:2]) == (neighbour.addresses[family], address)
            server = End(connection).expect(first_bytes)
            if answer:
                sending = senders.submit(lambda: server.send(answer).half_close())
                assert client.rest() == answer
                sending.result()


def test_the_rules_need_no_fib_module(pod):
    assert "fib" not in pod.run(needs.program("nft"), "list", "ruleset")


def test_without_its_rules_the_proxy_does_not_start():
    with wired_hosts() as (pod, _), pod.entered():
        command = [*SIDECAR, "proxy", "--control-plane=127.0.0.1:1"]
        result = subprocess.run(command, capture_output=True, text=True, timeout=30)
    assert result.returncode == 1
    assert "rules are missing" in result.stderr


def test_localhost_listener_stays_closed_to_others(pod, neighbour, family):
    assert neighbour.greeting(pod.addresses[family], 8001) is None
    assert pod.greeting(LOOPBACK[family], 8001) == LOOPBACK[family]


@pytest.mark.parametrize(("address", "port"), [("127.0.0.1", 8001), ("10.9.1.1", 8000)])
def test_packets_for_other_addresses_are_not_dialled(pod, neighbour, address, port):
    neighbour.run("sh", "-c", "echo 1 >/proc/sys/net/ipv4/conf/eth0/route_localnet")
    neighbour.ip(f"route add {address} via {pod.addresses['ipv4']}")
    with proxied(pod):
        assert neighbour.greeting(address, port, seconds=0.5) is None


def test_calls_within_the_pod_pass_no_proxy(pod, family):
    with proxied(pod):
        assert pod.greeting(pod.addresses[family], 8000)
        assert pod.greeting(LOOPBACK[family], 8001)


def greeting_as_the_proxy(pod, address, port):
    with pod.entered():
        dial = ["bash", "-c", f"cat </dev/tcp/{address}/{port}"]
        return subprocess.run(dial, group=PROXY_GROUP, capture_output=True, text=True, timeout=10).stdout


def test_proxys_dial_to_its_own_pod_passes_its_inbound_listener_once(pod, family):
    with proxied(pod, server=1):
        assert greeting_as_the_proxy(pod, pod.addresses[family], 8000) == pod.addresses[family]


def test_proxys_dials_to_localhost_and_to_skipped_ports_are_direct(pod, family):
    with proxied(pod):
        assert greeting_as_the_proxy(pod, LOOPBACK[family], 8001) == LOOPBACK[family]
        assert greeting_as_the_proxy(pod, pod.addresses[family], 7001) == pod.addresses[family]


@pytest.mark.parametrize("port", [8999, OUTBOUND_PORT, INBOUND_PORT])
def test_proxys_dial_to_a_closed_port_of_its_own_pod_does_not_loop(pod, family, port):
    with proxied(pod):
        assert greeting_as_the_proxy(pod, pod.addresses[family], port) == ""


@pytest.mark.parametrize("kubelet", ["neighbour", "pod"])
def test_probe_goes_round_the_inbound_listener(request, pod, family, kubelet):
    """The listener would accept it, though the application's port is closed."""
    asked = admin_page(request.getfixturevalue(kubelet), pod.addresses[family], "/probes/app/readinessProbe")
    assert asked[0] == 503


@pytest.mark.parametrize("port", [OUTBOUND_PORT, INBOUND_PORT])
def test_direct_connections_to_the_listeners_are_refused(pod, neighbour, family, port):
    for host, address in (
        (neighbour, pod.addresses[family]),
        (pod, pod.addresses[family]),
        (pod, LOOPBACK[family]),
    ):
        with host.entered(), pytest.raises(ConnectionRefusedError):
            socket.create_connection((address, port), 5)


def test_closed_ports_do_not_loop(pod, neighbour, family):
    for host, target, port in (neighbour, pod, 8999), (pod, neighbour, 8999), (pod, neighbour, OUTBOUND_PORT):
        with host.entered(), pytest.raises(ConnectionResetError):
            socket.create_connection((target.addresses[family], port), 5).recv(1)
    eventually(lambda: metric(pod, "spillway_open_connections") == 0)


def test_skipped_ports_and_ranges_go_round_the_proxy(pod, neighbour, family):
    with proxied(pod):
        assert neighbour.greeting(pod.addresses[family], 7001) == neighbour.addresses[family]
        assert pod.greeting(neighbour.addresses[family], 7001)
        assert pod.greeting(SKIPPED[family], 8000)


def test_only_the_proxys_user_and_group_together_are_exempt(pod, neighbour):
    dial = ["bash", "-c", f"cat </dev/tcp/{neighbour.addresses['ipv4']}/8000"]
    for user, group, passes in (
        (0, 0, {"client": 1}),
        (1000, PROXY_GROUP, {"client": 1}),
        (0, PROXY_GROUP, {}),
    ):
        with proxied(pod, **passes), pod.entered():
            assert subprocess.check_output(dial, user=user, group=group, cwd="/")


def test_configuration_shows_on_localhost_only(pod, neighbour, family):
    assert admin_page(pod, LOOPBACK[family], "/config")[0] == 200
    assert admin_page(neighbour, pod.addresses[family], "/config")[0] == 403
    assert admin_page(neighbour, pod.addresses[family], "/ready")[0] == 200


def test_init_runs_again_with_the_same_rules_and_no_gap():
    with wired_hosts() as (pod, neighbour):
        neighbour.serve("0.0.0.0", 8000)
        assert pod.greeting(neighbour.addresses["ipv4"], 8000)
        pod.run(*INIT, *SKIPS)
        rules = pod.run(needs.program("nft"), "list", "ruleset")
        # With no proxy running, only a connection that missed the rules can get a greeting.
        reruns = threading.Thread(target=lambda: results.extend(pod.run(*INIT, *SKIPS) for _ in range(5)))
        results, greetings = [], []
        reruns.start()
        while reruns.is_alive() and len(greetings) < 200_000:
            greetings.append(pod.greeting(neighbour.addresses["ipv4"], 8000))
        reruns.join()
        assert len(results) == 5
        assert set(greetings) == {None}
        assert pod.run(needs.program("nft"), "list", "ruleset") == rules


def test_init_without_net_admin_says_what_it_needs():
    with wired_hosts() as (pod, _), pod.entered():
        command = [needs.program("setpriv"), "--bounding-set=-net_admin", *INIT]
        result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 1
    assert "NET_ADMIN" in result.stderr
    assert "Traceback" not in result.stderr
