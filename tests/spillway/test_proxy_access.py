"""Access through `spillway proxy --identity`, with a real application behind it."""

import http.client
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from tests.processes import eventually, manifest, sidecar
from tests.sidecar.transport.tls.authority import Authority, account

GUARDS = {
    "retry": {},
    "circuitBreaker": {"consecutiveFailures": 2},
    "fallback": {"response": {"body": "fake"}},
}
LIMIT = {"rateLimits": [{"requests": 1, "per": "1h", "by": {"source": "Identity"}}]}
POLICY = {
    "server": {"access": {"allow": [{"serviceAccount": "orders"}]}},
    "routes": [
        {"name": "admin", "match": {"pathPrefix": "/admin"}, "server": {"access": {"allow": []}}},
        {"name": "public", "match": {"pathPrefix": "/public"}, "server": {"without": ["access"], **LIMIT}},
    ],
}


class EchoCaller(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.end_headers()
        self.wfile.write(",".join(self.headers.get_all("x-spillway-caller", [])).encode())


@pytest.fixture
def application():
    with ThreadingHTTPServer(("127.0.0.1", 0), EchoCaller) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server.server_address[1]
        server.shutdown()


def ask(proxy, target="/"):
    """The status, with the sidecar's reason or else the caller that the application was told of."""
    connection = http.client.HTTPConnection("127.0.0.1", proxy.port, timeout=10)
    try:
        connection.request("GET", target, headers={"X-Spillway-Caller": account("forged")})
        response = connection.getresponse()
        body = response.read().decode()
        return response.status, response.getheader("x-spillway-reason", body)
    finally:
        connection.close()


def test_callers_are_told_apart_by_their_certificates(tmp_path, application):
    authority, forbidden = Authority(), (403, "forbidden")

    def as_(name, role):
        return "--role", role, "--identity", authority.write(tmp_path / name, account(name))

    with (
        sidecar(tmp_path, [application], POLICY, *as_("web", "server")) as server,
        sidecar(tmp_path, [server.port], None, *as_("orders", "client")) as orders,
        sidecar(tmp_path, [server.port], {"client": GUARDS}, *as_("stranger", "client")) as stranger,
    ):
        assert ask(orders) == (200, account("orders"))
        assert [ask(stranger) for _ in range(10)] == [forbidden] * 10
        assert ask(server) == ask(orders, "/admin") == ask(stranger, "/public/..%2f") == forbidden
        assert server.metric("spillway_refusals_total", reason="forbidden") == 13
        assert [ask(each, "/public") for each in (orders, stranger, server)] == [(200, "")] * 3
        assert ask(orders, "/public") == (429, "rate-limited")

        server.policy.write_text(json.dumps(manifest({**POLICY, "mode": "Shadow"})))
        eventually(lambda: ask(stranger) == (200, ""))
        assert server.metric("spillway_shadow_actions_total", action="forbidden") == 1
    lines = [json.loads(line) for line in server.log.read_text().splitlines()]
    assert [each["identity"] for each in lines if each["event"] == "access-would-refuse"] == [
        account("stranger")
    ]
