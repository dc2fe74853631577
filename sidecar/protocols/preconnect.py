"""An upstream connection that is opened before the protocol is known, in case the server speaks first."""

from collections.abc import Callable
from enum import Enum, auto
from typing import Final

from sidecar.config.values import Address
from sidecar.routing.exchange import is_handshake_failure
from sidecar.transport.stream import (
    ConnectHandler,
    ConnectionInfo,
    Connector,
    PendingConnection,
    Stream,
    StreamHandler,
)

MAX_GREETING: Final = 64 * 1024


class PreconnectState(Enum):
    CONNECTING = auto()
    OPEN = auto()
    ENDED = auto()  # the server will say no more
    FAILED = auto()  # it never opened


class Preconnect(ConnectHandler):
    def __init__(self, address: Address, on_change: Callable[[], None]) -> None:
        self.address = address
        self.state = PreconnectState.CONNECTING
        self.failed_handshake = False
        self.greeting = b""  # what the server has said
        self.sent = 0  # how many of the client's bytes it has been sent
        self._on_change: Callable[[], None] | None = on_change
        self._pending: PendingConnection | None = None
        self._stream: Stream | None = None

    def start(self, connector: Connector, downstream: ConnectionInfo, timeout: float) -> None:
        self._pending = connector.connect(self.address, downstream, timeout, self)

    def has_connected(self) -> bool:
        return self.state is PreconnectState.OPEN or self.state is PreconnectState.ENDED

    def forward(self, first_bytes: bytes, eof: bool) -> None:
        """Sends those that are new."""
        if self._stream is not None:
            self._stream.write(first_bytes[self.sent :])
            self.sent = len(first_bytes)
            if eof:
                self._stream.write_eof()

    def detach(self) -> None:
        """It goes on listening until `take` or `close`."""
        self._on_change = None

    def take(self, handler: StreamHandler) -> Stream | None:
        stream, self._stream = self._stream, None
        self.close()
        if stream is None or not stream.open:
            return None
        stream.set_handler(handler)
        return stream

    def close(self) -> None:
        self._on_change = None
        if self._pending is not None:
            self._pending.cancel()
        if self._stream is not None:
            self._stream.close()

    def _enter(self, state: PreconnectState) -> None:
        self.state = state
        if self._on_change is not None:
            self._on_change()

    def on_connected(self, stream: Stream) -> None:
        self._stream = stream
        self._enter(PreconnectState.OPEN)

    def on_connect_failed(self, cause: int) -> None:
        self.failed_handshake = is_handshake_failure(cause)
        self._enter(PreconnectState.FAILED)

    def on_data(self, data: bytes) -> None:
        self.greeting += data
        if self._stream is not None:
            self._stream.hold(len(self.greeting) > MAX_GREETING)
        self._enter(self.state)

    def on_eof(self) -> None:
        self._enter(PreconnectState.ENDED)

    def on_writable(self) -> None:
        """A client's first bytes are bounded, so nothing waits for this."""

    def on_closed(self, failed: bool) -> None:
        self._enter(PreconnectState.ENDED)
