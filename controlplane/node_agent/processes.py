"""The node's processes, as /proc shows them: which wait for rules, in which pod and which network namespace.

Nothing here reads a process's memory, environment or files, so no pod can stall the agent or feed it text.
"""

import fcntl
import os
import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Final, NamedTuple

from controlplane.node_agent.pods import Pod
from sidecar.intercept import waiter
from sidecar.intercept.addresses import own_addresses
from sidecar.intercept.rules import IpAddress

_WAITER: Final = f"{waiter.NAME}\n".encode()
# pod1a-2b with the cgroupfs driver, and kubepods-burstable-pod1a_2b.slice with systemd.
_POD_CGROUP: Final = re.compile(rb"[/-]pod([0-9a-f_-]{32,36})(?=[/.]|$)")
_NS_GET_USERNS: Final = 0xB701  # linux/nsfs.h
_NS_GET_PARENT: Final = 0xB702


class Network(NamedTuple):
    namespace: int  # a descriptor
    addresses: list[IpAddress]


class Processes:
    def __init__(self, proc: Path = Path("/proc")) -> None:
        """Raises OSError."""
        self._proc = proc
        self._node_network = os.stat(proc / "1/ns/net")
        self._own_users = os.stat(proc / "self/ns/user")
        if os.path.samestat(self._node_network, os.stat(proc / "self/ns/net")):
            raise OSError("process 1 is in the agent's own network namespace")
        # The agent's own pod, and those around it if the node itself runs in a pod.
        self._own_pods = set(_POD_CGROUP.findall((proc / "self/cgroup").read_bytes()))

    def waiters(self) -> dict[str, str]:
        """A pid for each pod's uid, or for "" if it is in no pod. Only a hint, until `network_of` agrees."""
        found = {}
        for pid in filter(str.isdigit, os.listdir(self._proc)):
            with suppress(OSError):  # it has ended
                if _is_waiter(folder := f"{self._proc}/{pid}"):
                    with suppress(PermissionError):  # for the load to report
                        os.stat(f"{folder}/ns/net")  # which a zombie lacks
                    found[self._pod_of(folder)] = pid
        return found

    @contextmanager
    def network_of(self, pid: str, pod: Pod) -> Iterator[Network]:
        """Raises OSError, or ValueError if the process may not have that pod's rules."""
        with ExitStack() as stack:

            def held(descriptor: int) -> int:
                stack.callback(os.close, descriptor)
                return descriptor

            # Through a descriptor, it stays this process, even if the pid is given to another.
            folder = f"/proc/self/fd/{held(os.open(self._proc / pid, os.O_RDONLY | os.O_DIRECTORY))}"
            if not _is_waiter(folder) or self._pod_of(folder) != pod.uid:
                raise ProcessLookupError("the process has ended")
            # In this order, since a process that has ended looks like one with no IPv6.
            addresses = own_addresses(Path(folder, "net"))
            namespace = held(os.open(f"{folder}/ns/net", os.O_RDONLY))
            if os.path.samestat(os.fstat(namespace), self._node_network):
                raise ValueError("the process is in the node's network namespace")
            owner = held(fcntl.ioctl(namespace, _NS_GET_USERNS))
            if pod.has_user_namespace and not os.path.samestat(os.fstat(owner), self._own_users):
                owner = held(fcntl.ioctl(owner, _NS_GET_PARENT))
            if not os.path.samestat(os.fstat(owner), self._own_users):
                raise ValueError("the process is in a network namespace of its own making")
            yield Network(namespace, addresses)

    def _pod_of(self, folder: str) -> str:
        """The outermost cgroup counts, since a pod may be able to name those below its own."""
        uids = set()
        for hierarchy in Path(folder, "cgroup").read_bytes().split(b"\n"):
            uids.update([uid for uid in _POD_CGROUP.findall(hierarchy) if uid not in self._own_pods][:1])
        return uids.pop().decode().replace("_", "-") if len(uids) == 1 else ""


def _is_waiter(folder: str) -> bool:
    """Runs for every process of the node, and `open` would take twice as long."""
    descriptor = os.open(f"{folder}/comm", os.O_RDONLY)
    try:
        return os.read(descriptor, 64) == _WAITER
    finally:
        os.close(descriptor)
