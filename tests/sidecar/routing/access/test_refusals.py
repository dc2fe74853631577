"""What a refusal does and does not touch, on both sides."""

import logging

import pytest

from sidecar.protocols.tcp.messages import TcpRequest, TcpResponse
from sidecar.routing.access.refusal_log import MAX_LINES, PERIOD_SECONDS
from sidecar.routing.exchange import RESET
from tests.sidecar.routing.access.served import ADMIN, ORDERS, Served, allow, parsed, route
from tests.sidecar.routing.stage import Stage

FORBIDDEN = {"x-spillway-reason": "forbidden"}
FALLBACK = {"fallback": {"service": {"name": "spare"}, "stale": {}, "response": {"body": "made up"}}}
SIZED = {"content-length": "0"}


@pytest.fixture
def logged(caplog):
    caplog.set_level(logging.INFO, "spillway")
    return lambda event: [record.fields for record in caplog.records if record.msg == event]


def test_it_comes_before_every_other_guard_and_spends_nothing():
    guards = {"rateLimits": [{"requests": 2, "per": "1h"}], "bulkhead": {"maxConcurrent": 1, "maxQueued": 9}}
    off = {"name": "off", "match": {"path": "/off"}, "disabled": True}
    served = Served({"server": allow("admin") | guards | FALLBACK, "routes": [off]})
    first = served.get(ADMIN)
    for target in ("/", "/off") * 5:
        client = served.get(ORDERS, target, "x-spillway-timeout-ms: 0")
        assert (client.status, client.reason, client.took, client.sendings) == (403, "forbidden", 0, [])
    first.sendings[0].respond()
    second = served.get(ADMIN)
    assert second.sendings[0].address == first.sendings[0].address
    second.leave()
    assert served.stats().refusals == served.stats("off").refusals == {"forbidden": 5}
    served.assert_all_given_back()


def test_grpc_gets_permission_denied_and_tcp_a_reset():
    served = Served({"server": allow()})
    call = served.ask("POST", grpc=True)
    assert (call.status, call.headers["grpc-status"], call.reason) == (200, "7", "forbidden")
    connection = served.send(TcpRequest())
    assert (connection.fault, connection.sendings) == (RESET, [])


@pytest.mark.parametrize("grpc", [False, True])
def test_the_callers_guards_pass_it_on_and_learn_nothing(grpc):
    guards = {
        "retry": {},
        "circuitBreaker": {"consecutiveFailures": 2},
        "outlierDetection": {"consecutiveFailures": 2},
        "throttle": {"k": 1, "codes": [400, 403]},
    }
    everything = {"name": "all", "match": {"methods": ["GET"]}, "client": FALLBACK}
    stage = Stage({"client": guards, "routes": [everything]}, pods=3)
    stage.answers(200, headers=SIZED)
    stage.settle(grpc=grpc)
    status = 200 if grpc else 403
    stage.answers(status, headers=FORBIDDEN | ({"grpc-status": "7"} if grpc else {}))
    clients = [stage.settle(seconds=0.05, grpc=grpc) for _ in range(200)]
    assert {(each.status, each.reason, len(each.sendings)) for each in clients} == {(status, "forbidden", 1)}
    assert stage.events() == ["policy-applied"]
    stage.assert_all_given_back()


@pytest.mark.parametrize("refused", [0, 1], ids=["the first attempt", "its hedge"])
def test_it_ends_a_hedged_call(refused):
    stage = Stage({"client": {"hedge": {"after": "10ms", "budgetPercent": 100}, **FALLBACK}}, pods=2)
    client = stage.settle(seconds=0.1)
    client.sendings[refused].respond(403, FORBIDDEN)
    assert (client.status, client.sendings[1 - refused].cancelled) == (403, True)
    stage.assert_all_given_back()


def test_no_fixed_answer_hides_the_refusal_of_a_fallback_service():
    stage = Stage({"client": FALLBACK})
    client = stage.ask()
    client.sendings[0].respond(503)
    client.sendings[1].respond(403, FORBIDDEN)
    assert client.status == 403
    stage.assert_all_given_back()


def test_a_caller_that_was_shut_out_loses_its_stale_answer():
    stage = Stage({"client": {"fallback": {"stale": {}}}})
    statuses = []
    for status, headers in ((200, SIZED), (503, None), (403, FORBIDDEN), (503, None)):
        stage.answers(status, headers=headers)
        statuses.append(stage.settle().status)
    assert statuses == [200, 200, 403, 503]


@pytest.mark.parametrize(
    ("one", "other"), [((ADMIN, "10.0.0.1"), (ORDERS, "10.0.0.1")), (("", "10.0.0.1"), ("", "10.0.0.2"))]
)
def test_a_servers_stale_answer_is_for_its_own_caller(one, other):
    served = Served({"server": {"access": {"allow": [{"network": "10.0.0.0/8"}]}, "fallback": {"stale": {}}}})

    def status(caller, answer):
        client = served.get(caller[0], peer=caller[1])
        client.sendings[0].respond(answer, SIZED)
        return client.status

    assert status(one, 200) == 200
    assert served.get(ADMIN, method="DELETE", peer="192.0.2.1").status == 403  # which evicts nothing
    assert (status(other, 500), status(one, 500)) == (500, 200)


def open_all_kinds(served, caller):
    stream, tunnel = served.get(caller), served.send(TcpRequest(), caller)
    upload = served.get(caller, "/", "Transfer-Encoding: chunked", method="POST")
    stream.sendings[0].respond(complete=False)
    tunnel.sendings[0].sink.on_head(TcpResponse())
    return stream, tunnel, upload


@pytest.mark.parametrize("before", [[], [{"server": {"access": {}}}]])
def test_a_new_policy_ends_what_it_forbids_and_nothing_else(before):
    served = Served(*before)
    kept, ended = open_all_kinds(served, ADMIN), open_all_kinds(served, ORDERS)
    unanswered = served.get(ORDERS)
    served.apply({"mode": "Shadow", "server": allow()})
    assert not any(each.over for each in (*kept, *ended))
    served.apply({"server": allow("admin")})
    unanswered.sendings[0].respond(complete=False)
    assert [each.fault or each.status for each in (*ended, unanswered)] == [RESET, RESET, 403, RESET]
    assert all(each.sendings[0].cancelled for each in (*ended, unanswered))
    assert not any(each.over or each.sendings[0].over for each in kept)
    for each in kept:
        each.leave()
    served.assert_all_given_back()
    assert not served.destination.open_uploads and not served.destination.open_responses


def test_shadow_mode_counts_and_says_who_and_changes_nothing(logged):
    spec = {"server": {"access": {}} | FALLBACK, "routes": [route(allow("admin"), "admin", path="/admin")]}
    served = Served({"mode": "Shadow", **spec})
    clients = [served.get(*each) for each in [(ORDERS, "/admin"), ("", "/"), (ADMIN, "/admin")] * 3]
    clients.append(served.send(parsed("/", "Upgrade: h2c"), ORDERS))  # enforcing would withdraw the offer
    assert all(each.sendings and "x-spillway-caller" not in each.sendings[0].headers for each in clients)
    assert served.stats().shadow == served.stats("admin").shadow == {("shop/p0", "forbidden"): 3}
    common = {"service": "shop/web", "policy": "shop/p0", "peer": "10.244.0.7"}
    assert logged("access-would-refuse") == [common | {"route": "admin", "identity": ORDERS}, common]
    assert not logged("access-refused")


def test_the_log_is_bounded_and_a_scan_hides_no_workload(logged):
    served = Served({"server": allow()})
    for number in range(250):
        served.get("", peer=f"10.0.0.{number}")
    served.get(ORDERS), served.get(ORDERS)
    assert [each.get("identity") for each in logged("access-refused")] == [None] * MAX_LINES + [ORDERS]
    served.time.advance(PERIOD_SECONDS + 1)
    served.get(ORDERS)
    assert len(logged("access-refused")) == MAX_LINES + 2
