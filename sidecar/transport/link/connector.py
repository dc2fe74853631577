"""Connects over a link wherever the address has an identity, and never in plain text there."""

from random import Random
from typing import Final

from sidecar.config.values import Address
from sidecar.routing.exchange import CONNECT_FAILED
from sidecar.routing.handshake_failure import TIMED_OUT
from sidecar.routing.peers import Peer
from sidecar.transport.link.client import ClientLink
from sidecar.transport.link.pool import LinkPool, LinkSlot, Waiter
from sidecar.transport.stream import ConnectHandler, ConnectionInfo, Connector, PendingConnection, Stream

# A ClusterIP is dialled only where no endpoints are known. kube-proxy then chooses once for each link.
SERVICE_LINKS: Final = 16
SILENT_SECONDS: Final = 1.0  # with no answer, a link may lead nowhere, which TCP takes minutes to find out
MAX_LINKS_TRIED: Final = 5


class LinkConnector(Connector):
    def __init__(self, plain: Connector, pool: LinkPool, rng: Random) -> None:
        self._plain = plain
        self._pool = pool
        self._rng = rng

    def connect(
        self, address: Address, downstream: ConnectionInfo, timeout: float, handler: ConnectHandler
    ) -> PendingConnection:
        peers = downstream.peers
        if peers is None or downstream.is_application(address):
            return self._plain.connect(address, downstream, timeout, handler)
        if address == downstream.original_address:
            address = peers.behind(address)
        peer = peers.at(address)
        if peer is None:
            return self._plain.connect(address, downstream, timeout, handler)
        downstream.has_upstream = True
        number = self._rng.randrange(SERVICE_LINKS) if peer.is_service else 0
        pending = _PendingStream(self._pool, address, number, peer, downstream.preamble_for(address), handler)
        pending.start(timeout)
        return pending


class _PendingStream(Waiter, PendingConnection):
    def __init__(
        self,
        pool: LinkPool,
        address: Address,
        number: int,
        peer: Peer,
        preamble: bytes,
        handler: ConnectHandler,
    ) -> None:
        super().__init__(peer)
        self._pool = pool
        self._clock = pool.resources.clock
        self._address = address
        self._number = number
        self._preamble = preamble
        self._handler: ConnectHandler | None = handler  # until it is settled
        self._tries = 0
        self._slot: LinkSlot | None = None  # while it waits for a link
        self._link: ClientLink | None = None  # while it waits for the server's answer
        self._id = 0
        self._asked_at = 0.0

    def start(self, timeout: float) -> None:
        self.expires_at = self._clock.now() + timeout
        self._place()

    def _place(self) -> None:
        self._tries += 1
        slot = self._pool.slot(self._address, self._number)
        link = slot.link_for(self)
        if link is None:
            self._slot = slot
            self._clock.set(self, self.expires_at, self._clock.now())
        else:
            self.on_link(link)

    def on_link(self, link: ClientLink) -> None:
        self._slot = None
        if self._handler is None:  # cancelled by another waiter's handler
            return
        if link.retired or not self.peer.accepts(link.session.identity):
            self.on_link_unusable()
            return
        now = self._asked_at = self._clock.now()
        self._link, self._id = link, link.open(self)
        self._clock.set(self, min(self.expires_at, now + SILENT_SECONDS), now)

    def on_link_unusable(self) -> None:
        self._link = None
        if self._tries < MAX_LINKS_TRIED:
            self._place()
        else:
            self.on_no_link(CONNECT_FAILED)

    def on_timer(self, now: float) -> None:
        link, slot = self._link, self._slot
        is_silent = link is not None and link.heard_at < self._asked_at and self._tries == 1
        if link is not None and is_silent and now >= self._asked_at + SILENT_SECONDS / 4:
            link.retire()
        if now >= self.expires_at:
            self.on_no_link(
                TIMED_OUT.cause if slot is not None and slot.is_shaking_hands() else CONNECT_FAILED
            )
        elif link is not None and is_silent:
            link.cancel(self._id)
            self.on_link_unusable()
        else:
            self._clock.set(self, self.expires_at, now)

    def on_opened(self, stream: Stream) -> None:
        self._link = None
        handler = self._settle()
        assert handler is not None
        stream.set_handler(handler)
        stream.write(self._preamble)
        handler.on_connected(stream)

    def on_refused(self) -> None:
        self.on_no_link(CONNECT_FAILED)

    def on_no_link(self, cause: int) -> None:
        handler = self._settle()
        if handler is not None:
            handler.on_connect_failed(cause)

    def cancel(self) -> None:
        self._settle()

    def _settle(self) -> ConnectHandler | None:
        handler, link, slot = self._handler, self._link, self._slot
        self._handler = self._link = self._slot = None
        self._clock.clear(self)
        if link is not None:
            link.cancel(self._id)
        if slot is not None:
            slot.waiters.pop(self, None)
        return handler
