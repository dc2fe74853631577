import asyncio
import json
import shutil
import ssl
from types import SimpleNamespace

import pytest
from aiohttp import web

from controlplane.node_agent.pods import Pods
from controlplane.node_agent.watch import MAX_POD_BYTES, ApiServer, PodWatch
from tests.controlplane import api_server
from tests.controlplane.kube.test_watch import as_on_python_3_13, old_style_certificates
from tests.controlplane.node_agent.node import injected, uid

EXPIRED = {"type": "ERROR", "object": {"code": 410, "message": "too old resource version"}}


@pytest.fixture
async def node(tmp_path, monkeypatch):
    """`await node.follow(...)` is one watch. The server lists `listed` if asked, and sends `events`."""
    monkeypatch.setattr(ssl, "create_default_context", as_on_python_3_13)
    old_style_certificates(tmp_path, "ca.crt")
    (tmp_path / "token").write_text("first\n")
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(tmp_path / "ca.crt-server", tmp_path / "ca.crt-server.key")
    server, pods, lists = await api_server.ApiServer().start(tls), Pods(lambda: None), []
    watch = PodWatch(ApiServer("127.0.0.1", server.port, tmp_path), "n1", pods, lambda: lists.append(True))

    async def follow(listed=(), events=(), status=200, edit=lambda text: text):
        def answer(request):
            whole = {"kind": "PodList", "metadata": {"resourceVersion": "7"}, "items": listed}
            text = "\n".join(map(json.dumps, events if "watch" in request.query else [whole]))
            return web.Response(status=status, text=edit(text))

        server.intercept = answer
        await asyncio.to_thread(watch.follow)

    def has(*bodies):
        return [bool(pods.get(uid(body))) for body in bodies]

    yield SimpleNamespace(follow=follow, has=has, requests=server.requests, lists=lists, watch=watch)
    await server.stop()


def event(change, body, version="8"):
    return {"type": change, "object": body | {"metadata": body["metadata"] | {"resourceVersion": version}}}


async def test_it_lists_its_nodes_pods_once_and_watches_on_with_the_current_token(node, tmp_path):
    await node.follow(events=[event("BOOKMARK", {"metadata": {}}, "9")])
    (tmp_path / "token").write_text("second")
    await node.follow()
    assert [each.query["resourceVersion"] for each in node.requests] == ["0", "7", "9"]
    assert [each.headers["Authorization"] for each in node.requests[1:]] == ["Bearer first", "Bearer second"]
    assert all("spec.nodeName=n1" in each.query["fieldSelector"].split(",") for each in node.requests)


async def test_pod_that_takes_the_name_of_a_deleted_one_is_another_pod(node):
    old, new = injected(), injected()
    await node.follow([old], [event("ADDED", new), event("DELETED", old)])
    assert node.has(old, new) == [False, True]


async def test_after_a_failed_watch_it_lists_again_and_forgets_what_went_in_the_gap(node, caplog):
    gone, staying = injected(), injected()
    await node.follow([gone, staying], [EXPIRED])
    assert node.has(gone, staying) == [True, True]
    assert caplog.records[0].fields["cause"] == "too old resource version"
    await node.follow([staying])
    assert node.has(gone, staying) == [False, True]


async def test_pod_too_large_or_too_deep_to_read_hides_no_other(node, caplog):
    bodies = injected(spec={"hostname": "a" * MAX_POD_BYTES}), injected(spec={"x": "DEEP"}), injected()
    await node.follow(bodies, edit=lambda text: text.replace('"DEEP"', "[" * 20_000 + "]" * 20_000))
    assert node.has(*bodies) == [False, True, True]
    assert caplog.messages == ["pod-too-large"]


@pytest.mark.parametrize(
    ("answer", "cause"),
    [
        ({"status": 403, "edit": lambda _: "cannot list pods"}, "403: cannot list pods"),
        ({"edit": lambda _: "<html>"}, "the answer is not a list"),
        ({"edit": lambda text: text[:-2]}, "the answer was cut short"),
    ],
)
async def test_bad_list_is_logged_drops_no_pod_and_does_not_count_as_ready(node, caplog, answer, cause):
    await node.follow([body := injected()], [EXPIRED])
    await node.follow(**answer)
    assert (node.has(body), len(node.lists)) == ([True], 1)
    assert caplog.records[-1].fields["cause"] == cause


async def test_server_of_another_ca_never_sees_the_token(node, tmp_path, caplog):
    old_style_certificates(tmp_path, "other")
    shutil.copy(tmp_path / "other", tmp_path / "ca.crt")
    await node.follow()
    assert "certificate verify failed" in caplog.records[0].fields["cause"]
    assert not node.requests


async def test_watches_that_end_at_once_are_retried_with_back_off(node, monkeypatch):
    def sleep(seconds):
        pauses.append(seconds)
        if len(pauses) == 7:
            raise EOFError

    await node.follow()
    pauses, clock = [], SimpleNamespace(sleep=sleep, monotonic=lambda: 0)
    monkeypatch.setattr("controlplane.node_agent.watch.time", clock)
    with pytest.raises(EOFError):
        await asyncio.to_thread(node.watch.run)
    assert pauses[0] <= 0.25 and 2.5 <= pauses[-1] <= 5
