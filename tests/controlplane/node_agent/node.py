"""A node for the agent: real processes in network namespaces made for them, shown by a /proc of its own.

So the agent sees nothing else on this machine, and a test can say which cgroups each process is in.
"""

import contextlib
import os
import subprocess
import sys
import uuid
from pathlib import Path

from controlplane.node_agent.agent import Agent
from controlplane.node_agent.processes import Processes
from tests import needs
from tests.controlplane.inject.test_patch import WITH_AGENT, inject, pod
from tests.processes import eventually, running
from tests.sidecar.intercept.hosts import Host

AGENTS_UID = "0a0a0a0a-0000-4000-8000-000000000000"
# Like the waiter, but it never looks and never leaves.
POSER = ["sh", "-c", "printf spillway-init >/proc/self/comm; read _"]


def injected(annotations=None, spec=None, name="web"):
    """As the API server would send it. Its proxy is root, which can read this interpreter wherever it is."""
    body = inject(pod(annotations, spec), installation=WITH_AGENT)
    body["metadata"] |= {"namespace": "shop", "name": name, "uid": str(uuid.uuid4())}
    init = body["spec"]["initContainers"][0]
    init["args"] = ["--user=0" if each.startswith("--user=") else each for each in init["args"]]
    return body


def arguments(body):
    return body["spec"]["initContainers"][0]["args"]


def uid(body):
    return body["metadata"]["uid"]


def cgroup(body):
    return f"0::/kubepods/burstable/pod{uid(body)}/c0ffee\n"


def table(host):
    return host.run(needs.program("nft"), "list", "ruleset")


class Node(contextlib.ExitStack):
    def __init__(self, folder):
        super().__init__()
        needs.root()
        self.proc = folder
        self.network = self.sandbox()
        self.show(self.start(self.network, ["cat"]), "0::/init.scope\n", pid=1)
        self._show(os.getpid(), f"0::/kubepods/burstable/pod{AGENTS_UID}/c0ffee\n", "self")
        self.restart_agent()

    def restart_agent(self):
        self.agent = Agent(Processes(self.proc))

    def sandbox(self):
        host = self.enter_context(contextlib.closing(Host("10.9.0.2", "fd09::2")))
        host.ip("link set lo up")
        host.ip("address add 10.9.0.2/32 dev lo")
        host.ip("address add fd09::2/128 dev lo")
        return host

    def start(self, host, command):
        pipes = {"stdin": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        with host.entered():
            process = self.enter_context(running(command, group=15006, **pipes))
        self.callback(process.stdin.close)
        self.callback(process.stderr.close)
        return process

    def waiter(self, host, body, cgroups=None, command=None):
        """The pod's init container, once it asks for rules."""
        process = self.start(host, command or [sys.executable, "-m", "sidecar", *arguments(body)])
        eventually(lambda: Path(f"/proc/{process.pid}/comm").read_text() == "spillway-init\n", every=0.005)
        self.show(process, cgroups or cgroup(body))
        return process

    def show(self, process, cgroups, pid=None):
        self._show(process.pid, cgroups, pid or process.pid)

    def sweep(self, now=0.0):
        """How many loads it tried."""
        return len([load.result() for load in self.agent.sweep(now)])

    def _show(self, real, cgroups, pid):
        folder = self.proc / str(pid)
        folder.mkdir(exist_ok=True)
        (folder / "cgroup").write_text(cgroups)
        for name in "comm", "net", "ns":
            (folder / name).unlink(missing_ok=True)
            (folder / name).symlink_to(f"/proc/{real}/{name}")
