"""A connection to a server."""

from abc import abstractmethod
from typing import Final

from sidecar.clock import CallbackTimer, Clock
from sidecar.config.values import Address
from sidecar.protocols.http2.codes import NO_ERROR
from sidecar.protocols.http2.connection import MAX_STREAMS, Connection
from sidecar.protocols.http2.nghttp2 import Session, StreamEvents
from sidecar.protocols.http2.upstream import Http2Upstream, UpstreamParent
from sidecar.routing.exchange import CLOSED_ON_REUSE, CONNECT_FAILED, MALFORMED, RESET
from sidecar.telemetry.counters import Stats
from sidecar.transport.buffers import Buffers
from sidecar.transport.stream import CallSoon, ConnectHandler, PendingConnection, Stream

USUAL_STREAMS: Final = 100  # what a server is taken to allow until it says
SETTINGS_SECONDS: Final = 20.0
IDLE_SECONDS: Final = 4.0  # under the 5 s after which many servers close
SILENT_SECONDS: Final = 5.0
PING_SECONDS: Final = 20.0  # as long as gRPC clients wait, unless they are told otherwise


class UpstreamOwner:
    """A client's picker, as the connections that it holds see it."""

    def __init__(self, pooled: bool) -> None:
        self.pooled = pooled
        self.connections: dict[UpstreamConnection, None] = {}  # until they end

    @abstractmethod
    def client(self) -> Connection | None:
        """The client's connection, while it is served."""

    @abstractmethod
    def place(self, stream: Http2Upstream) -> None:
        """Picks a connection, and adds the stream to it."""

    def on_ready(self, connection: "UpstreamConnection") -> None:
        """The server's SETTINGS have come."""

    def on_idle(self, connection: "UpstreamConnection") -> None:
        """It has no stream, and takes more."""

    @abstractmethod
    def on_goaway(self, code: int, data: bytes) -> None: ...

    @abstractmethod
    def on_retired(self, connection: "UpstreamConnection") -> None:
        """It takes no more streams."""


class UpstreamConnection(UpstreamParent, ConnectHandler):
    """Sends no request before the server's SETTINGS, so that a failure until then is safe to retry."""

    def __init__(
        self,
        owner: UpstreamOwner,
        address: Address,
        limit: int,
        clock: Clock,
        stats: Stats,
        buffers: Buffers,
        call_soon: CallSoon,
    ) -> None:
        super().__init__(Session(False), 0, clock, stats, buffers, call_soon)
        self.pending: PendingConnection | None = None
        self.address = address
        self.limit = limit
        self.ready = False
        self.retired = False
        self.owner = owner
        owner.connections[self] = None
        self._waiting: dict[Http2Upstream, None] = {}
        self._streams: dict[int, Http2Upstream] = {}
        self._reads = 0
        self._goaways = 0
        self._silent_since = 0.0  # when the oldest request that nothing has followed was sent
        self._pinged_at = 0.0  # when the oldest ping that nothing has followed was sent
        self._used = False
        self.unready_cause = CONNECT_FAILED
        self._timer = CallbackTimer(self._on_timer)

    def has_room(self) -> bool:
        # A server that allows no stream would allow none on a new connection either.
        return self.limit == 0 or len(self._waiting) + self.session.open_streams < self.limit

    def is_idle(self) -> bool:
        return not self._streams and not self._waiting

    def move_to(self, owner: UpstreamOwner) -> None:
        del self.owner.connections[self]
        self.owner = owner
        owner.connections[self] = None

    def add(self, stream: Http2Upstream) -> None:
        stream.connection = self
        self._waiting[stream] = None
        self.flush_soon()

    def register(self, stream: Http2Upstream) -> None:
        del self._waiting[stream]
        self._streams[stream.id] = stream
        stream.reads_before = self._reads
        if self._silent_since == 0.0:
            self._silent_since = self.clock.now()

    def release(self, stream: Http2Upstream) -> None:
        stream.connection = None
        self._used = True
        if stream.id:
            del self._streams[stream.id]
        else:
            del self._waiting[stream]
        self._offer()

    def place_again(self, stream: Http2Upstream) -> None:
        self.release(stream)
        stream.id, stream.sent = 0, False
        self.owner.place(stream)

    def _offer(self) -> None:
        if self.is_idle() and not self.retired and not self.ping_senders:
            if self._relayed_pings and self.owner.pooled:
                self.answer_pings()  # or a frozen client would cost the next one its streams
            self.owner.on_idle(self)

    def counterparts(self) -> list[Connection]:
        client = self.owner.client()
        return [] if client is None or (self.owner.pooled and self.is_idle()) else [client]

    def relay_ping(self, payload: bytes, sender: Connection) -> None:
        self._pinged_at = self._pinged_at or self.clock.now()
        super().relay_ping(payload, sender)

    def on_pong(self, payload: bytes) -> None:
        super().on_pong(payload)
        self._offer()

    def on_cut(self, id: int, code: int) -> None:
        stream = self._streams.get(id)
        if stream is not None:
            stream.fail(RESET, code)

    def abandon(self, stream: Http2Upstream, code: int) -> None:
        self.release(stream)
        self.session.reset(stream.id, code)
        self.flush_soon()
        if self.owner.pooled and 0.0 < self._silent_since < self.clock.now() - SILENT_SECONDS:
            self._retire()  # it may lead nowhere, which TCP takes many minutes to find out

    def hang_up(self) -> None:
        if self.pending is not None:
            self.pending.cancel()
        self.close(NO_ERROR)

    def on_connected(self, stream: Stream) -> None:
        self.io, self.pending = stream, None
        stream.has_flow_control, stream.may_batch = True, False
        self.session.greet()
        self.clock.after(self._timer, SETTINGS_SECONDS)
        self.flush_soon()

    def on_connect_failed(self, cause: int) -> None:
        self.unready_cause = cause
        self.close(NO_ERROR)

    def on_read(self) -> None:
        session = self.session
        self._reads += 1
        self._silent_since = self._pinged_at = 0.0
        if not session.greeted:
            return
        self.limit = min(MAX_STREAMS, session.peer_max_streams)
        if not self.ready:
            self.ready = True
            if self.owner.pooled:
                self.clock.after(self._timer, IDLE_SECONDS / 2)
            else:
                self.clock.clear(self._timer)
            self.owner.on_ready(self)
        if session.goaways > self._goaways:
            self._goaways = session.goaways
            self.owner.on_goaway(session.goaway, session.goaway_data)
            self._retire()

    def on_events(self, events: StreamEvents) -> None:
        stream = self._streams.get(events.id)
        if stream is not None:
            stream.on_events(self, events)
        if self._waiting:
            self.flush_soon()

    def flush(self) -> None:
        if self._waiting and self.ready:
            self._start_waiting()
        super().flush()

    def on_ended(self, cause: int) -> None:
        self.clock.clear(self._timer)
        del self.owner.connections[self]
        if cause == MALFORMED:
            self.stats.reject("malformed-response")
        self._retire()
        for stream in list(self._streams.values()):
            stale = stream.id > 1 and stream.reads_before == self._reads and cause != MALFORMED
            stream.fail(CLOSED_ON_REUSE if stale else cause, NO_ERROR)
        for stream in list(self._waiting):
            if self.ready:
                stream.move()
            else:
                stream.fail(self.unready_cause, NO_ERROR)

    def on_closed(self, failed: bool) -> None:
        if failed and self.io is not None and (last := self.io.take_unread()):
            self.on_data(last)
        super().on_closed(failed)

    def _start_waiting(self) -> None:
        session = self.session
        if not session.takes_requests:  # also once its stream ids have run out
            self._retire()
        room = self.limit - session.open_streams
        for stream in list(self._waiting):
            if stream.connection is not self:
                continue
            if self.retired:
                stream.move()
            elif room > 0:
                room -= 1
                stream.start(self)
            elif self.owner.pooled and self.limit > 0:
                self.place_again(stream)
            else:
                break

    def _retire(self) -> None:
        if not self.retired:
            self.retired = True
            self.owner.on_retired(self)

    def _on_timer(self) -> None:
        frozen = 0.0 < self._pinged_at < self.clock.now() - PING_SECONDS
        if self.ready and (self._used or not self.is_idle()) and not frozen:
            self._used = False
            self.clock.after(self._timer, IDLE_SECONDS / 2)
        else:
            self.close(NO_ERROR)
