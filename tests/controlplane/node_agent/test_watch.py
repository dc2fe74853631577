import asyncio
import json
import shutil
import ssl
from types import SimpleNamespace

import pytest
from aiohttp import web

from controlplane.node_agent.pods import Pods
from controlplane.node_agent.watch import MAX_EVENT_BYTES, ApiServer, PodWatch
from tests.controlplane import api_server
from tests.controlplane.kube.test_watch import as_on_python_3_13, old_style_certificates
from tests.controlplane.node_agent.node import injected, uid

BOOKMARK = {"type": "BOOKMARK", "object": {}}


@pytest.fixture
async def node(tmp_path, monkeypatch):
    """`await node.watch(...)` is one whole watch, in which the server sends those events."""
    monkeypatch.setattr(ssl, "create_default_context", as_on_python_3_13)
    old_style_certificates(tmp_path, "ca.crt")
    (tmp_path / "token").write_text("first\n")
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(tmp_path / "ca.crt-server", tmp_path / "ca.crt-server.key")
    server, pods, opened = await api_server.ApiServer().start(tls), Pods(lambda: None), []
    follower = PodWatch(
        ApiServer("127.0.0.1", server.port, tmp_path), "n1", pods, lambda: opened.append(True)
    )

    async def watch(*events, status=200):
        lines = "".join(f"{each if isinstance(each, str) else json.dumps(each)}\n" for each in events)
        server.intercept = lambda _: web.Response(status=status, text=lines)
        await asyncio.to_thread(follower.watch_once)

    def has(*bodies):
        return [bool(pods.get(uid(body))) for body in bodies]

    yield SimpleNamespace(watch=watch, has=has, requests=server.requests, opened=opened, follower=follower)
    await server.stop()


def added(body):
    return {"type": "ADDED", "object": body}


async def test_it_asks_for_its_nodes_pods_with_the_current_token(node, tmp_path):
    await node.watch()
    (tmp_path / "token").write_text("second")
    await node.watch()
    assert [each.headers["Authorization"] for each in node.requests] == ["Bearer first", "Bearer second"]
    assert "spec.nodeName=n1" in node.requests[0].query["fieldSelector"].split(",")


async def test_pod_that_takes_the_name_of_a_deleted_one_is_another_pod(node):
    old, new = injected(), injected()
    await node.watch(added(old), added(new), {"type": "DELETED", "object": old})
    assert node.has(old, new) == [False, True]


async def test_pod_that_went_between_two_watches_is_forgotten_once_all_others_were_named(node):
    gone, staying = injected(), injected()
    await node.watch(added(gone), added(staying), BOOKMARK)
    await node.watch()
    assert node.has(gone, staying) == [True, True]
    await node.watch(added(staying), BOOKMARK)
    assert node.has(gone, staying) == [False, True]


async def test_pod_too_large_or_too_deep_to_read_hides_no_other(node, caplog):
    large, deep, usual = injected(spec={"hostname": "a" * 2 * MAX_EVENT_BYTES}), injected(), injected()
    nested = json.dumps(added(deep | {"x": "HERE"})).replace('"HERE"', "[" * 20_000 + "]" * 20_000)
    await node.watch(added(large), nested, added(usual))
    assert node.has(large, deep, usual) == [False, True, True]
    assert caplog.messages == ["event-skipped"]


async def test_refusal_names_its_cause_and_does_not_make_the_agent_ready(node):
    with pytest.raises(OSError, match="403: cannot watch pods"):
        await node.watch("cannot watch pods", status=403)
    assert not node.opened


async def test_server_of_another_ca_never_sees_the_token(node, tmp_path):
    old_style_certificates(tmp_path, "other")
    shutil.copy(tmp_path / "other", tmp_path / "ca.crt")
    with pytest.raises(ssl.SSLCertVerificationError):
        await node.watch()
    assert not node.requests


@pytest.mark.parametrize("line", ["<html>", "[]", '{"type": "ERROR", "object": {"code": 410}}'])
async def test_failed_watch_keeps_the_pods_and_is_retried_with_back_off(node, monkeypatch, caplog, line):
    def sleep(seconds):
        pauses.append(seconds)
        if len(pauses) == 7:
            raise EOFError

    await node.watch(added(body := injected()))
    with pytest.raises(ValueError):
        await node.watch(line)
    pauses = []
    monkeypatch.setattr(
        "controlplane.node_agent.watch.time", SimpleNamespace(sleep=sleep, monotonic=lambda: 0)
    )
    with pytest.raises(EOFError):
        await asyncio.to_thread(node.follower.run)
    assert pauses[0] <= 0.25 and 2.5 <= pauses[-1] <= 5
    assert caplog.messages == ["watch-failed"] * 7
    assert node.has(body) == [True]
