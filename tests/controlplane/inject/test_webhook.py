import base64
import json
from types import SimpleNamespace

import pytest
from aiohttp import ClientConnectionError, web
from aiohttp.test_utils import TestClient, TestServer

from controlplane.inject.control_plane import ControlPlane
from controlplane.inject.webhook import TEMPLATE_VARIABLE, make_handler
from controlplane.kube.api import ApiError
from controlplane.resolve.cluster import Cluster
from sidecar.intercept import environment
from tests.controlplane.inject.test_patch import pod
from tests.controlplane.loopback import until
from tests.controlplane.mesh import HOST
from tests.controlplane.objects import policy

ACCESS = {"access": {}}


@pytest.fixture
def cluster():
    return Cluster()


@pytest.fixture
async def client(monkeypatch, cluster):
    async def unreachable(path):
        raise ApiError(0, "cannot reach the API server")

    monkeypatch.setenv(TEMPLATE_VARIABLE, '{"image": "spillway:1"}')
    api = SimpleNamespace(get=unreachable)
    app = web.Application()
    app.router.add_post("/", make_handler(ControlPlane("a:443", lambda: "PEM", api, cluster)))
    async with TestClient(TestServer(app)) as client:
        yield client


async def review(client, body, url="/", **options):
    request = {"uid": "u", "namespace": "shop", "object": body}
    answer = await client.post(url, json={"request": request}, **options)
    response = (await answer.json())["response"]
    assert response["uid"] == "u"
    return response


async def test_pods_are_injected_with_their_own_keys_while_the_namespace_cannot_be_read(client):
    first, second = await review(client, pod()), await review(client, pod())
    assert "/spec/initContainers" in [step["path"] for step in json.loads(base64.b64decode(first["patch"]))]
    assert first["patch"] != second["patch"]


def injected_containers(response):
    steps = json.loads(base64.b64decode(response["patch"]))
    return next(step["value"] for step in steps if step["path"] == "/spec/initContainers")


def fails_closed(response):
    return environment.FAIL_CLOSED in [each["name"] for each in injected_containers(response)[1]["env"]]


@pytest.mark.parametrize(
    ("written", "expected"),
    [
        (policy("a", server=ACCESS), True),
        (policy("a", routes=[{"name": "r", "match": {"pathPrefix": "/admin"}, "server": ACCESS}]), True),
        (policy("a", server=ACCESS, mode="Shadow"), False),
        (policy("a", server=ACCESS, namespace="other"), False),
        (policy("a", server={"bulkhead": {}}), False),
        (policy("a", server={"misspelt": {}}), False),
    ],
)
async def test_sidecar_fails_closed_where_access_is_enforced(client, cluster, written, expected):
    cluster.put(written)
    assert fails_closed(await review(client, pod())) is expected


async def test_sidecar_fails_closed_while_the_replica_cannot_watch(client, cluster):
    cluster.set_endpoints_current(False)
    assert fails_closed(await review(client, pod()))


async def test_replica_injects_no_pod_before_it_has_listed_the_policies(mesh):
    mesh.api.put(policy("a", server=ACCESS))
    mesh.api.intercept = lambda request: web.Response(status=500) if "policies" in request.path else None
    replica, url = await mesh.replica(wait=False), f"https://{HOST}:{mesh.port}/inject"
    await until(lambda: mesh.secret() and sum("policies" in each.path for each in mesh.api.requests) > 4)
    with pytest.raises(ClientConnectionError):
        await review(mesh.http, pod(), url, ssl=mesh.tls())
    mesh.api.intercept = None
    await until(lambda: mesh.is_ready(replica))
    assert fails_closed(await review(mesh.http, pod(), url, ssl=mesh.tls()))


def on_nodes(*choices):
    terms = [
        {"matchExpressions": [{"key": "kubernetes.io/os", "operator": operator, "values": values}]}
        for operator, *values in choices
    ]
    required = {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}}
    return {"affinity": {"nodeAffinity": required}}


@pytest.mark.parametrize(
    "spec",
    [
        {"nodeSelector": {"kubernetes.io/os": "linux"}},
        on_nodes(["NotIn", "windows"]),
        on_nodes(["In", "windows"], ["In", "linux"]),
    ],
)
async def test_pods_that_may_run_on_linux_are_injected(client, spec):
    assert "patch" in await review(client, pod(spec=spec))


@pytest.mark.parametrize(
    "spec",
    [
        {"hostNetwork": True},
        {"os": {"name": "windows"}},
        {"nodeSelector": {"kubernetes.io/os": "windows"}},
        {"nodeSelector": {"node.kubernetes.io/windows-build": "10.0.20348"}},
        on_nodes(["In", "windows"], ["NotIn", "linux"]),
    ],
)
async def test_pods_that_cannot_be_intercepted_start_with_a_warning(client, spec):
    response = await review(client, pod(spec=spec))
    assert response["allowed"]
    assert "patch" not in response
    assert "did not inject" in response["warnings"][0]


async def test_refusal_reaches_the_creator(client):
    response = await review(client, pod({"cpu-limit": "fast"}))
    assert not response["allowed"]
    assert "cpu-limit" in response["status"]["message"]


@pytest.mark.parametrize("body", ["", "[]", '{"request": {"namespace": "a", "object": {"spec": 3}}}'])
async def test_other_input_is_a_bad_request(client, body):
    assert (await client.post("/", data=body)).status == 400
