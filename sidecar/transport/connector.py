"""Dials TCP connections, with a time-out. Every upstream connection starts here."""

import asyncio
import errno
import socket
import sys
from typing import Any, Final

from sidecar.clock import Clock, Timer
from sidecar.config.values import Address
from sidecar.routing.exchange import CONNECT_FAILED, NO_SOCKET
from sidecar.telemetry.counters import Stats
from sidecar.transport.sockets import SocketStreamFactory, tune
from sidecar.transport.stream import ConnectHandler, ConnectionInfo, Connector, PendingConnection

_IP_BIND_ADDRESS_NO_PORT: Final = 24  # linux/in.h; else all callers would share one range of ports
_SHORTAGES: Final = frozenset((errno.EMFILE, errno.ENFILE, errno.ENOBUFS, errno.ENOMEM))


def is_own_shortage(error: BaseException, address: Address) -> bool:
    """Whether a dial failed for want of something here, which says nothing of the destination."""
    if not isinstance(error, OSError):
        return isinstance(error, MemoryError)
    if error.errno == errno.EADDRNOTAVAIL:  # no port is left, or this host has no IPv6 address at all
        return ":" not in address[0] or _probe(socket.AF_INET6, address) != errno.EADDRNOTAVAIL
    if error.errno is None or isinstance(error, socket.gaierror):  # dialling a name hides the cause
        return _probe(socket.AF_INET, None) in _SHORTAGES
    return error.errno in _SHORTAGES


def _probe(family: int, address: Address | None) -> int:
    """The errno of making a UDP socket and giving it a peer, or 0. That sends nothing."""
    try:
        with socket.socket(family, socket.SOCK_DGRAM) as probe:
            return 0 if address is None else probe.connect_ex(address)
    except OSError as error:
        return error.errno or 0


async def connect_socket(address: Address, caller: str, source_rewrite_mark: int) -> socket.socket:
    """With a `caller`, the application at `address` sees the connection come from there.

    It is then made from the application's address to the caller's, and the pod's rules swap the two.
    """
    host, port = address
    sock = socket.socket(
        socket.AF_INET6 if ":" in host else socket.AF_INET, socket.SOCK_STREAM | socket.SOCK_NONBLOCK
    )
    try:
        if caller:
            sock.setsockopt(socket.SOL_SOCKET, socket.SO_PRIORITY, source_rewrite_mark)
            sock.setsockopt(socket.IPPROTO_IP, _IP_BIND_ADDRESS_NO_PORT, 1)
            sock.bind((host, 0))
        await asyncio.get_running_loop().sock_connect(sock, (caller or host, port))
    except BaseException:
        sock.close()
        raise
    return sock


async def _connect_quietly(address: Address) -> socket.socket:
    """The server accepts it only with its first bytes, and so never takes it for a silent client."""
    found = await asyncio.get_running_loop().getaddrinfo(*address, type=socket.SOCK_STREAM)
    for number, (family, _, _, _, at) in enumerate(found, 1):
        sock = socket.socket(family, socket.SOCK_STREAM | socket.SOCK_NONBLOCK)
        try:
            if sys.platform == "linux":  # on a client, it holds back the last ACK of TCP's handshake
                sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_DEFER_ACCEPT, 1)
            await asyncio.get_running_loop().sock_connect(sock, at)
        except BaseException as error:
            sock.close()
            if number == len(found) or not isinstance(error, OSError):
                raise
        else:
            break
    return sock


class SocketConnector(Connector):
    def __init__(
        self, streams: SocketStreamFactory, clock: Clock, stats: Stats, source_rewrite_mark: int
    ) -> None:
        """`source_rewrite_mark` is the mark that a pod's rules look for, or 0 where there are none."""
        self._streams = streams
        self._clock = clock
        self._stats = stats
        self._source_rewrite_mark = source_rewrite_mark
        self._loop: Any = asyncio.get_running_loop()

    def connect(
        self, address: Address, downstream: ConnectionInfo, timeout: float, handler: ConnectHandler
    ) -> PendingConnection:
        downstream.has_upstream = True
        pending = _PendingSocket(address, downstream, handler, self._streams, self._clock, self._stats)
        if self._source_rewrite_mark and downstream.is_application(address):
            connecting = self._connect_as(downstream.peer, address, pending)
        else:
            connecting = self._loop.create_connection(pending.protocol, address[0], address[1])
        pending.watch(self._loop.create_task(connecting), timeout)
        return pending

    def connect_to_sidecar(
        self, address: Address, timeout: float, handler: ConnectHandler
    ) -> PendingConnection:
        """For a link, which is no one downstream's."""
        info = ConnectionInfo("", address, False)
        pending = _PendingSocket(address, info, handler, self._streams, self._clock, self._stats)
        pending.watch(self._loop.create_task(self._connect_to_sidecar(address, pending)), timeout)
        return pending

    async def _connect_to_sidecar(self, address: Address, pending: "_PendingSocket") -> None:
        sock = await _connect_quietly(address)
        await self._loop.create_connection(pending.protocol, sock=sock)

    async def _connect_as(self, caller: str, address: Address, pending: "_PendingSocket") -> None:
        sock = await connect_socket(address, caller, self._source_rewrite_mark)
        await self._loop.create_connection(pending.protocol, sock=sock)


class _PendingSocket(Timer, PendingConnection):
    """The new transport's protocol for an instant, so that the handler has it before any byte arrives."""

    def __init__(
        self,
        address: Address,
        downstream: ConnectionInfo,
        handler: ConnectHandler,
        streams: SocketStreamFactory,
        clock: Clock,
        stats: Stats,
    ) -> None:
        super().__init__()
        self._address = address
        self._downstream = downstream
        self._handler: ConnectHandler | None = handler  # until it is settled
        self._streams = streams
        self._clock = clock
        self._stats = stats
        self._task: asyncio.Task[Any] | None = None

    def protocol(self) -> object:
        return self

    def watch(self, task: asyncio.Task[Any], timeout: float) -> None:
        self._task = task
        task.add_done_callback(self._on_done)
        self._clock.after(self, timeout)

    def cancel(self) -> None:
        if self._settle() is not None and self._task is not None:
            self._task.cancel()

    def connection_made(self, transport: asyncio.Transport) -> None:
        handler, address = self._settle(), self._address
        if handler is None:
            transport.abort()
            return
        tune(transport.get_extra_info("socket"))
        stream = self._streams.wrap(transport, ConnectionInfo(address[0], address, False))
        stream.set_handler(handler)
        if preamble := self._downstream.preamble_for(address):
            stream.write(preamble)
        handler.on_connected(stream)

    def connection_lost(self, error: Exception | None) -> None:
        """Only after a cancelled dial."""

    def _on_done(self, task: asyncio.Task[Any]) -> None:
        self._task = None
        error = None if task.cancelled() else task.exception()
        if error is None:
            return
        if is_own_shortage(error, self._address):
            self._stats.reject("out-of-sockets")
            self._fail(NO_SOCKET)
        else:
            self._fail(CONNECT_FAILED)

    def on_timer(self, now: float) -> None:
        self._fail(CONNECT_FAILED)

    def _fail(self, cause: int) -> None:
        handler = self._handler
        self.cancel()
        if handler is not None:
            handler.on_connect_failed(cause)

    def _settle(self) -> ConnectHandler | None:
        handler, self._handler = self._handler, None
        self._clock.clear(self)
        return handler
