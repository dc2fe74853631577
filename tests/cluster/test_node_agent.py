"""Pods in a namespace that enforces `restricted`, with the node agent switched on for this module alone."""

import contextlib
import json

import pytest

from tests.chart.helm import CHART
from tests.cluster.workloads import container, job, pod, policy, service
from tests.processes import eventually

AGENT = "daemonset/spillway-node-agent"
CONFINED = {
    "runAsNonRoot": True,
    "allowPrivilegeEscalation": False,
    "capabilities": {"drop": ["ALL"]},
    "seccompProfile": {"type": "RuntimeDefault"},
}
ANSWERED_BY_THE_CALLERS_SIDECAR = {
    "name": "first",
    "match": {"path": "/first"},
    "disabled": True,
    "client": {"fallback": {"response": {"body": "from the sidecar"}}},
}
LIMITED = {
    "name": "limited",
    "match": {"path": "/limited"},
    "server": {"rateLimits": [{"requests": 1, "per": "24h"}]},
}


def calling_at_once(name, **spec):
    curl = {"command": ["curl", "-sS", "--fail", "http://web/first"], "securityContext": CONFINED}
    return job(
        name, {"initContainers": [container("first", **curl)], "containers": [container(**curl)], **spec}
    )


def assert_completes_guarded(namespace, name):
    namespace.kubectl("wait", f"job/{name}", "--for=condition=Complete", "--timeout=90s")
    ran = namespace.pod(name)
    assert ran.logs("first") == ran.logs("app") == "from the sidecar"
    assert "the rules are in force" in ran.logs("spillway-init")


def assert_serves_guarded(web, caller):
    for theirs, ours in zip(web.get()["status"]["podIPs"], caller.get()["status"]["podIPs"], strict=True):
        host = f"[{theirs['ip']}]" if ":" in theirs["ip"] else theirs["ip"]
        assert caller.ask(f"http://{host}:8080/").echo["peer"] == ours["ip"]
        assert caller.call(f"http://{host}:8080/limited", count=2)[-1].status == 429


def pods_of(cluster, component):
    selector = f"--selector=app.kubernetes.io/component={component}"
    return cluster.system.kubectl("get", "pods", selector, "--output=name").split()


def switch_agent(cluster, enabled):
    replicas = pods_of(cluster, "control-plane")
    cluster.helm(
        "upgrade", "spillway", CHART, "--reuse-values", f"--set=nodeAgent.enabled={enabled}", "--wait"
    )
    cluster.system.kubectl("wait", "--for=delete", "--timeout=60s", *replicas)  # they inject the other way


@contextlib.contextmanager
def agent_away(cluster):
    def select(value):
        patch = {"spec": {"template": {"spec": {"nodeSelector": {"spillway.dev/no-such-node": value}}}}}
        cluster.system.kubectl("patch", AGENT, f"--patch={json.dumps(patch)}")

    select("true")
    try:
        eventually(lambda: not pods_of(cluster, "node-agent"), 60, 0.3)
        yield
    finally:
        select(None)


@pytest.fixture(scope="module")
def restricted(cluster, caller):
    """`caller` is from before the agent, and has the privileged init container."""
    namespace = cluster.namespace("agent", labels={"pod-security.kubernetes.io/enforce": "restricted"})
    namespace.apply(service("web"), policy("web", routes=[ANSWERED_BY_THE_CALLERS_SIDECAR, LIMITED]))
    try:
        switch_agent(cluster, "true")
        namespace.apply(pod("web", securityContext=CONFINED), calling_at_once("early"))
        namespace.wait_ready("web")
        yield namespace
    finally:
        print(cluster.system.kubectl("logs", AGENT, check=False))  # for when a test fails
        namespace.kubectl("delete", "jobs,pods", "--all", "--grace-period=1", "--wait=false")
        switch_agent(cluster, "false")


def test_restricted_pods_run_with_their_policies_in_force(restricted, caller):
    assert_completes_guarded(restricted, "early")
    assert_serves_guarded(restricted.pod("web"), caller)


def test_pod_that_is_balanced_onto_itself_meets_its_own_server_guards(restricted):
    web, url = restricted.pod("web"), f"http://web.{restricted.name}.svc"  # "web" alone is its host name
    assert web.ask(url).echo["peer"] == web.ip
    assert web.call(f"{url}/limited", count=2)[-1].status == 429


def test_while_the_agent_is_away_running_pods_keep_their_rules_and_new_ones_wait(cluster, restricted, caller):
    def init_states(name):
        [found] = restricted.pods(name)
        return [each["state"] for each in found.get()["status"].get("initContainerStatuses", [])]

    def says_what_it_waits_for():
        log = restricted.kubectl("logs", "job/late", "--container=spillway-init", check=False)
        return "DaemonSet spillway-node-agent" in log

    web = restricted.pod("web")
    with agent_away(cluster):
        restricted.apply(calling_at_once("late"), calling_at_once("impatient"))
        assert_serves_guarded(web, caller)
        eventually(says_what_it_waits_for, 60, 0.5)
        assert [list(each) for each in init_states("late")] == [["running"], ["waiting"], ["waiting"]]

        eventually(lambda: "running" in init_states("impatient")[0], 30, 0.3)
        restricted.kubectl(
            "patch", "pod", restricted.pod("impatient").name, '-p={"spec":{"activeDeadlineSeconds":1}}'
        )
        ended = eventually(lambda: init_states("impatient")[0].get("terminated"), 60, 0.3)
        assert "waiting for the node agent" in ended["message"]
    assert_completes_guarded(restricted, "late")
    assert_serves_guarded(web, caller)
