"""An opaque connection to a server."""

from sidecar.protocols.preconnect import Preconnect, PreconnectState
from sidecar.protocols.tcp.messages import TcpResponse
from sidecar.routing.exchange import CLOSED, RESET, Fields, ResponseSink, Upstream
from sidecar.transport.stream import CallSoon, ConnectHandler, PendingConnection, Stream


class TcpUpstream(Upstream, ConnectHandler):
    def __init__(self, sink: ResponseSink) -> None:
        super().__init__()
        self.pending: PendingConnection | None = None
        self._sink: ResponseSink | None = sink
        self._stream: Stream | None = None
        self._preconnect: Preconnect | None = None
        self._sent_end = False
        self._got_end = False

    def take_over(self, preconnect: Preconnect, call_soon: CallSoon) -> None:
        """Later, since no sink may be called before `Downstream.open` returns."""
        self._preconnect = preconnect
        call_soon(self._on_preconnected, preconnect)

    def _on_preconnected(self, preconnect: Preconnect) -> None:
        if self._sink is None:
            return
        self._stream = preconnect.take(self)
        self._on_open()
        if preconnect.greeting:
            self.on_data(preconnect.greeting)
        if self._stream is None:
            self._fail(RESET)
        elif preconnect.state is PreconnectState.ENDED:
            self.on_eof()

    def on_connected(self, stream: Stream) -> None:
        self._stream = stream
        self._on_open()

    def _on_open(self) -> None:
        self.sent = True
        self.identity = None if self._stream is None else self._stream.info.identity
        self.pending = self._preconnect = None
        if self._sink is not None:
            self._sink.on_head(TcpResponse())

    def on_connect_failed(self, cause: int) -> None:
        self._fail(cause)

    def _fail(self, cause: int) -> None:
        sink, self._sink = self._sink, None
        if sink is not None:
            sink.on_failure(cause, 0)

    def send_data(self, data: bytes) -> bool:
        if self._stream is None:
            return True
        self._stream.write(data)
        return not self._stream.congested

    def send_end(self, trailers: Fields | None) -> None:
        self._sent_end = True
        if self._stream is not None:
            self._stream.write_eof()
        self._close_if_over()

    def _close_if_over(self) -> None:
        if self._sent_end and self._got_end and self._stream is not None:
            self._sink = None
            self._stream.close()

    def hold(self, held: bool) -> None:
        if self._stream is not None and not self._got_end:
            self._stream.hold(held)

    def cancel(self, code: int) -> None:
        self._sink = None
        if self.pending is not None:
            self.pending.cancel()
        if self._preconnect is not None:
            self._preconnect.close()
        if self._stream is not None:
            self._stream.close(abruptly=not self._sent_end)

    def on_data(self, data: bytes) -> None:
        if self._sink is not None:
            self._sink.on_data(data)

    def on_eof(self) -> None:
        sink = self._sink
        if sink is not None and not self._got_end:
            self._got_end = True
            self._close_if_over()
            sink.on_end(None)

    def on_writable(self) -> None:
        if self._sink is not None:
            self._sink.on_congested(False)

    def on_closed(self, failed: bool) -> None:
        if self._stream is not None and self._sink is not None and (last := self._stream.take_unread()):
            self._sink.on_data(last)
        self._fail(CLOSED if self._got_end else RESET)
