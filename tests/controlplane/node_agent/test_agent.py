"""The real agent, init container and nft."""

import os
import signal
import subprocess
import sys
import threading

import pytest

from controlplane.node_agent.agent import MAX_LOADS
from controlplane.node_agent.processes import Processes
from sidecar.intercept import rules
from tests.controlplane.node_agent.node import (
    AGENTS_UID,
    POSER,
    Node,
    arguments,
    cgroup,
    injected,
    table,
    uid,
)

pytestmark = pytest.mark.root
SKIPS = {"skip-inbound-ports": "25", "skip-outbound-ports": "80-90", "skip-outbound-ranges": "fd00::/8"}


@pytest.fixture
def node(tmp_path):
    with Node(tmp_path) as node:
        yield node
        assert table(node.network) == ""


@pytest.fixture
def web(node):
    node.agent.pods.put(body := injected(SKIPS))
    return body


def causes(caplog):
    return " ".join(record.fields["cause"] for record in caplog.records if record.levelname == "WARNING")


def test_pod_waits_until_it_has_the_table_that_a_privileged_init_container_would_load(node, web):
    sandbox, privileged = node.sandbox(), node.sandbox()
    waiter = node.waiter(sandbox, web)
    privileged.run(sys.executable, "-m", "sidecar", "init", *arguments(web)[2:])
    assert waiter.poll() is None
    assert node.sweep() == 1
    assert waiter.wait(5) == 0
    assert table(sandbox) == table(privileged)
    assert all(each in table(sandbox) for each in ("10.9.0.2", "fd09::2", "dport 25", "80-90", "fd00::/8"))
    assert node.sweep(now=100) == 0


def test_rules_for_another_user_do_not_end_the_wait_and_a_stop_says_what_was_awaited(node, web):
    sandbox = node.sandbox()
    with sandbox.entered():
        rules.load(rules.ruleset(user=1, group=15006, addresses=[]))
    waiter = node.waiter(sandbox, web)
    assert "waiting for the node agent" in waiter.stderr.readline()
    with pytest.raises(subprocess.TimeoutExpired):
        waiter.wait(0.2)
    waiter.send_signal(signal.SIGTERM)
    assert waiter.wait(5) == 1
    assert "stopped while waiting for the node agent" in waiter.stderr.read()


def test_new_sandbox_with_the_old_pid_and_addresses_gets_rules_too(node, web):
    first = node.waiter(node.sandbox(), web)
    node.sweep(now=0)
    first.wait(5)
    second = node.waiter(node.sandbox(), web, "0::/\n")
    node.show(second, cgroup(web), pid=first.pid)
    node.sweep(now=1)
    assert second.wait(5) == 0


def test_new_agent_serves_who_waited_meanwhile_and_leaves_running_pods_alone(node, web):
    node.show(node.start(running := node.sandbox(), ["cat"]), cgroup(web))
    late = injected()
    waiter = node.waiter(node.sandbox(), late)
    node.restart_agent()
    assert node.sweep() == 0  # before it has heard from the API server
    node.agent.pods.put(web)
    node.agent.pods.put(late)
    assert node.sweep() == 1
    assert waiter.wait(5) == 0
    assert table(running) == ""


def test_burst_of_pods_gets_each_its_own_rules_a_few_at_a_time(node, monkeypatch):
    sandboxes = {port: node.sandbox() for port in range(7000, 7008)}
    for port, sandbox in sandboxes.items():
        node.agent.pods.put(body := injected({"skip-inbound-ports": str(port)}))
        node.waiter(sandbox, body, command=POSER)
    threads, load = set(), rules.load
    monkeypatch.setattr(rules, "load", lambda *words: (threads.add(threading.get_ident()), load(*words)))
    descriptors = len(os.listdir("/proc/self/fd"))
    assert node.sweep() == 8
    assert len(os.listdir("/proc/self/fd")) == descriptors
    assert 1 < len(threads) <= MAX_LOADS
    for port, sandbox in sandboxes.items():
        assert [each for each in sandboxes if f"dport {each} " in table(sandbox)] == [port]


@pytest.mark.parametrize(
    "layout",
    [
        "12:pids:/kubepods/pod{dashes}/c0ffee\n1:name=systemd:/kubepods/pod{dashes}/c0ffee\n2:rdma:/\n0::/\n",
        "0::/kubepods.slice/kubepods-burstable.slice/kubepods-burstable-pod{bars}.slice/cri-containerd-c0.scope\n",
        "0::/../../../kubepods-besteffort.slice/kubepods-besteffort-pod{bars}.slice/crio-c0.scope/container\n",
        "0::/../../pod{dashes}/crio-c0ffee\n",
        "4:cpu:/system.slice/containerd.service/kubepods-pod{bars}.slice:cri-containerd:c0ffee\n",
        "0::/kubelet.slice/kubelet-kubepods.slice/kubelet-kubepods-pod{bars}.slice/cri-containerd-c0.scope\n",
        f"4:cpu:/kubepods/pod{AGENTS_UID}/c0ffee/kubepods/pod{{dashes}}/c0ffee\n",
    ],
    ids=["v1", "v2-systemd", "v2-cri-o", "v2-cgroupfs", "v1-mixed-drivers", "kind", "node-in-a-pod"],
)
def test_pod_is_found_in_every_layout_of_cgroups(node, web, layout):
    cgroups = layout.format(dashes=uid(web), bars=uid(web).replace("-", "_"))
    node.waiter(sandbox := node.sandbox(), web, cgroups, POSER)
    node.sweep()
    assert "redirect" in table(sandbox)


@pytest.mark.parametrize(
    "layout",
    [
        "0::/kubepods/pod{other}/c0ffee/kubepods/pod{web}/c0ffee\n",
        "0::/kubepods/pod{static}/c0ffee/pod{web}\n",
        "2:cpu:/kubepods/pod{other}/c0ffee\n1:name=own:/pod{web}\n",
        "0::/system.slice/cron.service\n",
    ],
)
def test_process_that_poses_as_another_pod_gets_nothing(node, web, layout, caplog):
    cgroups = layout.format(web=uid(web), other=uid(injected()), static="ab" * 16)
    node.waiter(sandbox := node.sandbox(), web, cgroups, POSER)
    assert [node.sweep(now) for now in range(15)] == [0] * 15
    assert table(sandbox) == ""
    assert causes(caplog).count("names no pod of this node") == 1


def test_pid_that_goes_to_another_pod_after_the_sweep_is_not_followed(node, web):
    processes, first = Processes(node.proc), node.waiter(node.sandbox(), web, command=POSER)
    pid = processes.waiters()[uid(web)]
    node.show(first, cgroup(injected()))
    with pytest.raises(ProcessLookupError), processes.network_of(pid, node.agent.pods.get(uid(web))):
        pass


def test_waiter_that_has_died_unreaped_does_not_hide_its_successor(node, web):
    dead = node.waiter(node.sandbox(), web, command=POSER)
    dead.kill()
    os.waitid(os.P_PID, dead.pid, os.WEXITED | os.WNOWAIT)
    assert Processes(node.proc).waiters() == {}


def test_nodes_network_is_never_touched(node, web, caplog):
    """CRI-O's monitor is in the pod's cgroup and the node's network."""
    node.waiter(node.network, web, command=POSER)
    node.sweep()
    assert table(node.network) == ""
    assert "node's network namespace" in causes(caplog)


@pytest.mark.parametrize(
    ("spec", "depth", "is_loaded"),
    [({}, 1, False), ({"hostUsers": False}, 1, True), ({"hostUsers": False}, 2, False)],
)
def test_only_the_runtime_may_have_made_the_network_namespace(node, caplog, spec, depth, is_loaded):
    node.agent.pods.put(body := injected(spec=spec))
    nested = ["unshare", "--user", "--map-root-user", "--net"] * depth
    process = node.waiter(node.sandbox(), body, command=[*nested, *POSER])
    node.sweep()
    listed = subprocess.check_output(
        ["nsenter", f"--target={process.pid}", "--net", "nft", "list", "ruleset"]
    )
    assert bool(listed) == is_loaded
    assert ("of its own making" in causes(caplog)) != is_loaded


def test_pod_that_cannot_be_served_is_tried_ever_less_often_and_holds_up_no_other(node, web, caplog):
    newer = injected(name="newer")
    arguments(newer).append("--skip-users=5")
    node.agent.pods.put(newer)
    node.waiter(refused := node.sandbox(), newer, command=POSER)
    assert [now for now in range(100) if node.sweep(now)] == [0, 1, 3, 7, 15, 31, 61, 91]
    assert caplog.records[0].fields["pod"] == "shop/newer"
    assert table(refused) == ""
    waiter = node.waiter(node.sandbox(), web)
    node.sweep(now=100)
    assert waiter.wait(5) == 0


def test_agent_that_sees_only_its_own_processes_does_not_start(node):
    (node.proc / "1/ns").unlink()
    (node.proc / "1/ns").symlink_to("/proc/self/ns")
    with pytest.raises(OSError, match="agent's own network"):
        node.restart_agent()
