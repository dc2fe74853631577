"""Follows the pods of one node.

`kube/` would triple the agent's memory, on every node, and its lists hold many pods at once. A watch from
version 0 needs no list: it starts with an event for each pod that exists.
"""

import http.client
import logging
import random
import socket
import ssl
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Final, NoReturn
from urllib.parse import urlencode

from controlplane.kube.decode import decode
from controlplane.node_agent.pods import Pods

WATCH_SECONDS: Final = 300
FIRST_BACKOFF: Final = 0.25
MAX_BACKOFF: Final = 5.0
MAX_EVENT_BYTES: Final = 2 * 2**20  # etcd takes 1.5 MiB. Decoded, it can be thirty times as large
_CONNECT_SECONDS: Final = 5.0
_SILENCE_SECONDS: Final = 90.0  # a bookmark comes every minute
# New pods wait for as long as a dead connection goes unnoticed.
_KEEP_ALIVE: Final = {socket.TCP_KEEPIDLE: 5, socket.TCP_KEEPINTVL: 2, socket.TCP_KEEPCNT: 3}
_log = logging.getLogger("spillway")


@dataclass(frozen=True)
class ApiServer:
    host: str
    port: int
    credentials: Path  # the folder with `token` and `ca.crt`, both of which the kubelet renews


class PodWatch:
    def __init__(self, server: ApiServer, node: str, pods: Pods, on_open: Callable[[], None]) -> None:
        self._server = server
        self._pods = pods
        self._on_open = on_open
        query = {
            "watch": "true",
            "resourceVersion": "0",
            "allowWatchBookmarks": "true",
            "timeoutSeconds": WATCH_SECONDS,
            "fieldSelector": f"spec.nodeName={node},status.phase!=Succeeded,status.phase!=Failed",
        }
        self._target = f"/api/v1/pods?{urlencode(query)}"

    def run(self) -> NoReturn:
        backoff = FIRST_BACKOFF
        while True:
            started = time.monotonic()
            try:
                self.watch_once()
            except (OSError, ValueError, http.client.HTTPException) as error:
                _log.warning("watch-failed", extra={"fields": {"cause": str(error) or repr(error)}})
            # Also after a clean end: a proxy that closes every watch at once must not make this spin.
            if time.monotonic() - started < MAX_BACKOFF:
                time.sleep(backoff * random.uniform(0.5, 1))
                backoff = min(backoff * 2, MAX_BACKOFF)
            else:
                backoff = FIRST_BACKOFF

    def watch_once(self) -> None:
        token = (self._server.credentials / "token").read_text().strip()
        connection = self._connect()
        try:
            headers = {"Authorization": f"Bearer {token}", "User-Agent": "spillway-node-agent"}
            connection.request("GET", self._target, headers=headers)
            with connection.getresponse() as response:
                if response.status != 200:
                    raise OSError(f"{response.status}: {response.read(500).decode(errors='replace')}")
                self._follow(response)
        finally:
            connection.close()

    def _connect(self) -> http.client.HTTPSConnection:
        server = self._server
        context = ssl.create_default_context(cafile=server.credentials / "ca.crt")
        context.verify_flags &= ~ssl.VERIFY_X509_STRICT  # the CA of an older cluster has no key identifiers
        connection = http.client.HTTPSConnection(
            server.host, server.port, timeout=_CONNECT_SECONDS, context=context
        )
        connection.connect()
        connection.sock.settimeout(_SILENCE_SECONDS)
        connection.sock.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        for option, value in _KEEP_ALIVE.items():
            connection.sock.setsockopt(socket.IPPROTO_TCP, option, value)
        return connection

    def _follow(self, response: http.client.HTTPResponse) -> None:
        self._pods.start_confirming()
        self._on_open()
        while line := response.readline(MAX_EVENT_BYTES):
            if line.endswith(b"\n"):
                self._apply(line)
                continue
            # JSON's escapes can make a pod this large. It must not hide the others.
            _log.warning("event-skipped", extra={"fields": {"cause": "it is too large, or was cut short"}})
            while line and not line.endswith(b"\n"):
                line = response.readline(MAX_EVENT_BYTES)

    def _apply(self, line: bytes) -> None:
        match decode(line):
            case {"type": "ADDED" | "MODIFIED", "object": item}:
                self._pods.put(item)
            case {"type": "DELETED", "object": item}:
                self._pods.remove(item)
            case {"type": "BOOKMARK"}:  # it comes after the pods that existed
                self._pods.forget_unconfirmed()
            case _:
                raise ValueError(f"the watch ended with {line[:500].decode(errors='replace').strip()}")
