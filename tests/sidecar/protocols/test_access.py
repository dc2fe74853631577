"""Access on real sockets: what the application hears, and what it never does."""

import json

import pytest

from sidecar.protocols.detector import BARRED_SECONDS
from tests.sidecar.protocols.wire import GET, OK
from tests.sidecar.routing.access.test_spellings import HONEST, TO_ADMIN

NOBODY = {"access": {"allow": []}}
HERE = {"access": {"allow": [{"network": "127.0.0.1"}]}}
ELSEWHERE = {"access": {"allow": [{"network": "192.0.2.0/24"}]}}
GREETING = b"220 ready\r\n"
TLS_HELLO = b"\x16\x03\x01\x00\x04\x01\x00\x00\x00"


def admin_for(server):
    return {"routes": [{"name": "admin", "match": {"pathPrefix": "/admin"}, "server": server}]}


def get(target, *lines):
    return "\r\n".join([f"GET {target} HTTP/1.1", "Host: a", *lines, "", ""]).encode(errors="surrogateescape")


def assert_forbidden(client):
    head = client.head()
    assert head.startswith(b"HTTP/1.1 403 Forbidden\r\n") and b"x-spillway-reason: forbidden" in head
    size = int(head.partition(b"content-length: ")[2].split()[0])
    assert json.loads(client.read(size))["reason"] == "forbidden"


def assert_reset(client):
    assert (client.rest(), client.was_reset) == (b"", True)


@pytest.mark.parametrize(
    "first", [b"", b"PROXY TCP4 192.0.2.1 192.0.2.2 1 2\r\n"], ids=["alone", "after a PROXY header"]
)
def test_a_refused_request_dials_nothing_even_after_a_pause(wires, first):
    wire = wires({"server": ELSEWHERE}, role="server")
    client = wire.client(first)
    assert not wire.is_dialled()
    assert_forbidden(client.send(get("/", "X-Forwarded-For: 192.0.2.1")))
    assert not wire.is_dialled()


def test_each_of_many_pipelined_requests_is_judged(wires):
    wire = wires(admin_for(NOBODY), role="server")
    closed, served = [get(each) for each in TO_ADMIN], [get(f"/public{each}") for each in HONEST]
    client = wire.client(GET + b"".join(closed + served))
    server = wire.server().expect(GET).send(OK)
    client.expect(OK)
    for _ in closed:
        assert_forbidden(client)
    for request in served:
        server.expect(request).send(OK)
        client.expect(OK)


def test_the_body_of_a_refused_request_is_not_taken_for_another(wires):
    wire = wires(admin_for(NOBODY), role="server")
    client = wire.client(b"POST /admin HTTP/1.1\r\nContent-Length: %d\r\n\r\n" % len(GET))
    assert_forbidden(client)
    assert client.send(GET).rest() == b"" and not wire.is_dialled()


@pytest.mark.parametrize("spec", [{"server": NOBODY}, admin_for(NOBODY)], ids=["policy", "route"])
@pytest.mark.parametrize(
    ("protocol", "first"),
    [("auto", TLS_HELLO), ("auto", b"GET /admin\r\n\r\n"), ("auto", b""), ("tcp", b""), ("tcp", GET)],
    ids=["own TLS", "no version", "silent", "declared", "declared, with a request"],
)
def test_a_connection_is_reset_before_the_application_hears_of_it(wires, spec, protocol, first):
    wire = wires(spec, role="server", protocol=protocol)
    client = wire.client(first)
    if protocol == "auto" and not first:
        wire.skip(BARRED_SECONDS * 1.2)
    assert_reset(client)
    assert not wire.is_dialled()


@pytest.mark.parametrize("spec", [{"server": HERE}, admin_for(HERE)], ids=["policy", "route"])
def test_an_allowed_caller_is_greeted_until_a_policy_forbids_it(wires, spec):
    wire = wires(spec, role="server")
    own_tls, _ = wire.exchange(TLS_HELLO, TLS_HELLO)
    client = wire.client()
    server = wire.server().send(GREETING)
    client.expect(GREETING)
    wire.apply({"server": ELSEWHERE})
    for each in (own_tls, client, wire.client()):
        assert_reset(each)
    assert server.rest() == b"" and not wire.is_dialled()


@pytest.mark.parametrize("offer", ["h2c", "TLS/1.2"])
def test_an_offer_of_a_tunnel_is_withdrawn(wires, offer):
    wire = wires(admin_for(NOBODY), role="server")
    client = wire.client(get("/", f"Upgrade: {offer}"))
    wire.server().expect(get("/")).send(OK)
    client.expect(OK)


@pytest.mark.parametrize(("offer", "stays"), [("h2c", False), ("websocket", True)])
def test_an_open_tunnel_that_could_reach_a_newly_closed_route_is_ended(wires, offer, stays):
    wire = wires(role="server")
    client, server = wire.exchange(get("/", f"Upgrade: {offer}"), b"HTTP/1.1 101 Switching\r\n\r\n")
    wire.apply(admin_for(NOBODY))
    if stays:
        client.send(b"more")
        server.expect(b"more")
    else:
        assert_reset(client)


FORGED = (
    b"X-Spillway-Caller: a\r\nx_spillway_CALLER:b\r\nA: b\r\nx-spillway-caller: c\r\nX.Spillway.Caller:\r\n"
)
CHUNKED = b"POST / HTTP/1.1\r\nTransfer-Encoding: chunked\r\n%b\r\n2\r\nhi\r\n0\r\n%b\r\n"


@pytest.mark.parametrize("in_parts", [False, True])
@pytest.mark.parametrize(("role", "left"), [("server", b"A: b\r\n"), ("client", FORGED)])
def test_a_server_with_no_policy_removes_the_caller_from_head_and_trailers(wires, role, left, in_parts):
    wire, sent, heard = wires(role=role), CHUNKED % (FORGED, FORGED), CHUNKED % (left, left)
    cut = len(sent) - 30 if in_parts else len(sent)
    client = wire.client(sent[:cut])
    start = heard.index(b"hi\r\n")
    server = wire.server().expect(heard[:start])
    client.send(sent[cut:] + GET)
    server.expect(heard[start:]).send(OK).expect(GET)


@pytest.mark.parametrize(
    "line",
    [
        "x-spillway-caller : a",
        " x-spillway-caller: a",
        "A: b\rx-spillway-caller: a",
        "A: b\nx-spillway-caller: a",
    ],
)
def test_a_malformed_spelling_of_the_header_is_refused(wires, line):
    wire = wires({"server": HERE}, role="server")
    assert wire.client(get("/", line)).head().startswith(b"HTTP/1.1 400")
    assert not wire.is_dialled()


def test_the_header_does_not_get_in_behind_a_request_line_with_no_version(wires):
    wire = wires({"server": HERE}, role="server")
    assert_reset(wire.client(b"GET /\r\nX-Spillway-Caller: a\r\n\r\n"))
    assert wire.heard_by_servers() == b""
