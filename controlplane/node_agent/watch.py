"""Lists and then watches the pods of one node, for ever.

`kube/` does the same, but would triple the agent's memory, on every node, and holds a whole page at once.
"""

import http.client
import logging
import random
import socket
import ssl
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Final, NoReturn
from urllib.parse import urlencode

from controlplane.kube.decode import decode
from controlplane.node_agent.pods import Object, Pods
from controlplane.node_agent.splitter import split_objects

WATCH_SECONDS: Final = 60  # the server is asked to end each after this long
FIRST_BACKOFF: Final = 0.25
MAX_BACKOFF: Final = 5.0
MAX_POD_BYTES: Final = 2 * 2**20  # etcd takes 1.5 MiB. Decoded, it can be thirty times as large
_GRACE_SECONDS: Final = 5.0
# New pods wait for as long as a dead connection goes unnoticed.
_KEEP_ALIVE: Final = {socket.TCP_KEEPIDLE: 5, socket.TCP_KEEPINTVL: 2, socket.TCP_KEEPCNT: 3}
_log = logging.getLogger("spillway")


@dataclass(frozen=True)
class ApiServer:
    host: str
    port: int
    credentials: Path  # the folder with `token` and `ca.crt`, both of which the kubelet renews


class PodWatch:
    def __init__(self, server: ApiServer, node: str, pods: Pods, on_listed: Callable[[], None]) -> None:
        self._server = server
        self._selector = f"spec.nodeName={node},status.phase!=Succeeded,status.phase!=Failed"
        self._pods = pods
        self._on_listed = on_listed
        self._version = ""  # empty: list first

    def run(self) -> NoReturn:
        backoff = FIRST_BACKOFF
        while True:
            started = time.monotonic()
            self.follow()
            # Also after a clean end: a proxy that closes every watch at once must not make this spin.
            if time.monotonic() - started < MAX_BACKOFF:
                time.sleep(backoff * random.uniform(0.5, 1))
                backoff = min(backoff * 2, MAX_BACKOFF)
            else:
                backoff = FIRST_BACKOFF

    def follow(self) -> None:
        """Until one watch ends."""
        try:
            if not self._version:
                self._list()
            self._watch()
        except (OSError, ValueError, http.client.HTTPException) as error:
            self._version = ""
            _log.warning("watch-failed", extra={"fields": {"cause": str(error)[:500] or repr(error)}})

    def _list(self) -> None:
        """Version 0 is served from the API server's cache, which has an index by node."""
        listed = set()
        for part in self._get({"resourceVersion": "0"}, level=1):
            if "spec" not in part:  # the list's own metadata
                self._version = part.get("resourceVersion", "")
            elif self._pods.put(part):
                listed.add(part["metadata"]["uid"])
        if not self._version:
            raise ValueError("the answer is not a list")
        self._pods.keep_only(listed)
        self._on_listed()

    def _watch(self) -> None:
        query = {"watch": "true", "allowWatchBookmarks": "true", "timeoutSeconds": str(WATCH_SECONDS)}
        for event in self._get(query | {"resourceVersion": self._version}, level=0):
            change, item = event.get("type"), event.get("object", {})
            if change in ("ADDED", "MODIFIED"):
                self._pods.put(item)
            elif change == "DELETED":
                self._pods.remove(item)
            elif change != "BOOKMARK":
                raise ValueError(item.get("message", "the answer is not a watch event"))
            self._version = item["metadata"]["resourceVersion"]

    def _get(self, query: Mapping[str, str], level: int) -> Iterator[Object]:
        token = (self._server.credentials / "token").read_text().strip()
        headers = {"Authorization": f"Bearer {token}", "User-Agent": "spillway-node-agent"}
        target = f"/api/v1/pods?{urlencode({**query, 'fieldSelector': self._selector})}"
        with closing(self._connect()) as connection:
            connection.request("GET", target, headers=headers)
            with connection.getresponse() as response:
                if response.status != 200:
                    raise OSError(f"{response.status}: {response.read(500).decode(errors='replace')}")
                for text in split_objects(iter(partial(response.read1, 2**16), b""), level, MAX_POD_BYTES):
                    if text is None:  # it must not hide the others
                        _log.warning("pod-too-large", extra={"fields": {"limit": MAX_POD_BYTES}})
                    else:
                        yield decode(text)

    def _connect(self) -> http.client.HTTPSConnection:
        server = self._server
        context = ssl.create_default_context(cafile=server.credentials / "ca.crt")
        context.verify_flags &= ~ssl.VERIFY_X509_STRICT  # the CA of an older cluster has no key identifiers
        connection = http.client.HTTPSConnection(
            server.host, server.port, timeout=_GRACE_SECONDS, context=context
        )
        connection.connect()
        connection.sock.settimeout(WATCH_SECONDS + _GRACE_SECONDS)
        connection.sock.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        for option, value in _KEEP_ALIVE.items():
            connection.sock.setsockopt(socket.IPPROTO_TCP, option, value)
        return connection
