"""Keeps the guards from probes that the kubelet still sends to the application's own port.

Traffic that the node masquerades has the kubelet's address too, so nothing is let through on that evidence.
What looks like the probe gets only the status of a check that the sidecar makes, at a bounded pace.
"""

import asyncio
import ssl
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Final, cast
from urllib.parse import unquote_to_bytes

from sidecar.admin import tls
from sidecar.admin.declared import Probe
from sidecar.admin.kubelet import Kubelet
from sidecar.admin.peek import MAX_BYTES, Peek
from sidecar.admin.probes import ProbeFailed, authority
from sidecar.config.values import Address
from sidecar.transport.listener import Admit, FindAddress
from sidecar.transport.sockets import reset
from sidecar.transport.tls.hello import is_partial_hello

MAX_HELD = 256  # connections of one sort; the oldest gives way
PACE_SECONDS = 0.2  # between the starts of one probe's checks
PROBE_HEAD_SECONDS: Final = 5.0
_END_OF_HEAD: Final = b"\r\n\r\n"
_KUBELETS_FIELDS: Final = {b"host", b"user-agent", b"accept", b"accept-encoding", b"connection", b""}

Held = dict[asyncio.Transport, Callable[[], None]]  # and how each gives way


def _hold(held: Held, transport: asyncio.Transport, give_way: Callable[[], None]) -> None:
    while len(held) >= MAX_HELD:
        held.pop(next(iter(held)))()
    held[transport] = give_way


class ProbeFilter:
    def __init__(self, kubelet: Kubelet, original_address: FindAddress, folder: str) -> None:
        self._kubelet = kubelet
        self._original_address = original_address
        self._checks: dict[int, list[_Check]] = {}
        for name, probe in kubelet.probes.items():
            if probe.in_place:
                self._checks.setdefault(probe.port, []).append(_Check(kubelet, name, probe))
        self._tls_ports = {
            port for port, checks in self._checks.items() if any(c.probe.kind == "https" for c in checks)
        }
        self._context = tls.throwaway_context(folder) if self._tls_ports else None
        self._undecided: Held = {}
        self._handshaking: Held = {}
        self._answering: Held = {}

    def on_accept(self, transport: asyncio.Transport, admit: Admit) -> None:
        """The inbound listeners' filter. `admit` serves one as any other."""
        peer = transport.get_extra_info("peername") if self._checks else None
        # Until the kubelet's hello, any address may be its.
        to = self._original_address(transport) if peer and self._kubelet.address in (None, peer[0]) else None
        if to is None or to[1] not in self._checks:
            admit(transport)
            return
        peek = Peek(partial(self._is_enough, to[1]), partial(self._choose, to, admit))
        _hold(self._undecided, transport, peek.decide)
        peek.connection_made(transport)

    def _is_enough(self, port: int, first_bytes: bytes) -> bool:
        if first_bytes.startswith(tls.HANDSHAKE):
            return port not in self._tls_ports or not is_partial_hello(first_bytes)
        line, ended, _ = first_bytes.partition(b"\r\n")
        if not ended:
            return not b"GET /".startswith(line[:5])
        return _END_OF_HEAD in first_bytes or not any(each.has_line(line) for each in self._checks[port])

    def _choose(self, to: Address, admit: Admit, transport: asyncio.Transport, first_bytes: bytes) -> None:
        self._undecided.pop(transport, None)
        if transport.is_closing():
            return
        if self._find(to, False, first_bytes):
            self._answer(to, transport, None)
        elif to[1] in self._tls_ports and tls.is_nameless_hello(first_bytes):
            # It cannot be read, so it meets the guards. If they refuse it, looking loses nothing.
            reclaimable = tls.Reclaimable(
                transport, partial(self._answer_refused, to, transport, first_bytes)
            )
            reclaimable.info = admit(cast(asyncio.Transport, reclaimable))
            longest_wait = min(each.probe.timeout for each in self._checks[to[1]]) / 4  # in a queue
            asyncio.get_running_loop().call_later(longest_wait, reclaimable.stop_waiting)
        else:
            admit(transport)

    def _answer_refused(self, to: Address, transport: asyncio.Transport, hello: bytes) -> None:
        assert self._context is not None
        if not transport.is_closing():
            self._answer(to, transport, tls.Server(self._context, transport)).data_received(hello)

    def _answer(self, to: Address, transport: asyncio.Transport, server: tls.Server | None) -> "_Reply":
        def status(head: bytes) -> Awaitable[int] | None:
            check = self._find(to, server is not None, head)
            if check is None:
                return None
            self._handshaking.pop(transport, None)
            _hold(self._answering, transport, partial(reset, transport))
            return check.status(to[0])

        def ended() -> None:
            self._handshaking.pop(transport, None)
            self._answering.pop(transport, None)

        _hold(self._handshaking, transport, partial(reset, transport))
        return _Reply(transport, server, status, ended)

    def _find(self, to: Address, encrypted: bool, head: bytes) -> "_Check | None":
        checks = (each for each in self._checks[to[1]] if (each.probe.kind == "https") == encrypted)
        return next((each for each in checks if each.is_asked_by(head, to)), None)


class _Check:
    """One probe. Its runs start at a bounded pace, and all who ask before one starts share it."""

    def __init__(self, kubelet: Kubelet, name: str, probe: Probe) -> None:
        self.probe = probe
        self._kubelet = kubelet
        self._name = name
        self._line = unquote_to_bytes(f"GET {probe.target} HTTP/1.1")
        self._headers = {(name.lower().encode(), value.strip().encode()) for name, value in probe.headers}
        self._next: asyncio.Task[int] | None = None
        self._running: set[asyncio.Task[int]] = set()
        self._due = 0.0

    def has_line(self, line: bytes) -> bool:
        return unquote_to_bytes(line) == self._line

    def is_asked_by(self, head: bytes, to: Address) -> bool:
        line, _, rest = head.partition(b"\r\n")
        if not self.has_line(line) or not head.endswith(_END_OF_HEAD):
            return False
        split = (each.partition(b":") for each in rest.split(b"\r\n"))
        sent = {(name.lower(), value.strip()) for name, _, value in split}
        expected = {each for each in self._headers if each[1]}
        if b"host" not in dict(expected):
            expected.add((b"host", authority(*to)))
        written, fields = dict(self._headers), dict(sent)
        agent = fields.get(b"user-agent", b"")
        known = (
            agent == written[b"user-agent"] if b"user-agent" in written else agent.startswith(b"kube-probe/")
        )
        return known and expected <= sent and fields.keys() <= _KUBELETS_FIELDS | written.keys()

    def status(self, host: str) -> Awaitable[int]:
        if self._next is None:
            self._next = asyncio.create_task(self._run(host))
            self._running.add(self._next)
            self._next.add_done_callback(self._running.discard)
        return asyncio.shield(self._next)

    async def _run(self, host: str) -> int:
        now, kubelet = asyncio.get_running_loop().time, self._kubelet
        await asyncio.sleep(self._due - now())
        self._next, self._due = None, now() + PACE_SECONDS
        try:
            return await kubelet.run(self._name, host, kubelet.address or host, kubelet.user_agent)
        except ProbeFailed:
            return 503


class _Reply(asyncio.Protocol):
    """Reads one head. A probe gets its status, and anything else a reset."""

    def __init__(
        self,
        transport: asyncio.Transport,
        server: tls.Server | None,
        status: Callable[[bytes], Awaitable[int] | None],
        ended: Callable[[], object],
    ) -> None:
        self._transport = transport
        self._server = server
        self._status = status
        self._ended = ended
        self._head = b""
        self._task: asyncio.Task[None] | None = None
        self._timer = asyncio.get_running_loop().call_later(PROBE_HEAD_SECONDS, reset, transport)
        transport.set_protocol(self)

    def data_received(self, data: bytes) -> None:
        if self._task is not None:
            return
        try:
            self._head += self._server.receive(data) if self._server else data
        except ssl.SSLError:
            reset(self._transport)
            return
        if _END_OF_HEAD not in self._head and len(self._head) <= MAX_BYTES:
            return
        self._timer.cancel()
        if (status := self._status(self._head)) is None:
            reset(self._transport)
        else:
            self._task = asyncio.create_task(self._send(status))

    async def _send(self, status: Awaitable[int]) -> None:
        head = b"HTTP/1.1 %d \r\nContent-Length: 0\r\nConnection: close\r\n\r\n" % await status
        (self._server or self._transport).write(head)
        self._transport.close()

    def connection_lost(self, error: Exception | None) -> None:
        self._timer.cancel()
        self._ended()
        if self._task is not None:
            self._task.cancel()
