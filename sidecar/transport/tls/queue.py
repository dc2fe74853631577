"""Bounds handshakes in number and in CPU, since one costs as much as a hundred requests."""

from abc import abstractmethod
from collections import deque
from typing import Final

from sidecar.clock import Clock, Timer
from sidecar.transport.stream import CallSoon

MAX_HANDSHAKES: Final = 1024  # under way, for one role
CPU_SHARE: Final = 1 / 3
BURST_SECONDS: Final = 0.3  # of CPU that may be spent at once, after a quiet time


class Queued(Timer):
    def __init__(self, source: str) -> None:
        super().__init__()
        self.source = source  # the peer's address
        self.is_waiting = False

    @abstractmethod
    def step(self) -> None:
        """Its turn has come."""

    @abstractmethod
    def give_way(self) -> None:
        """It must fail, and so `leave`."""


class HandshakeQueue(Timer):
    """One step runs in a turn of the loop. Sources take turns, and the one with the most gives way."""

    def __init__(self, clock: Clock, call_soon: CallSoon) -> None:
        super().__init__()
        self._clock = clock
        self._call_soon = call_soon
        self._under_way: dict[str, dict[Queued, None]] = {}  # by source, oldest first
        self._count = 0
        self._waiting: dict[str, deque[Queued]] = {}
        self._paid_until = 0.0
        self._due = False

    def enter(self, handshake: Queued) -> None:
        if self._count >= MAX_HANDSHAKES:
            most = max(self._under_way.values(), key=len)
            next(iter(most)).give_way()
        self._under_way.setdefault(handshake.source, {})[handshake] = None
        self._count += 1

    def leave(self, handshake: Queued) -> None:
        source = handshake.source
        del self._under_way[source][handshake]
        self._count -= 1
        if not self._under_way[source]:
            del self._under_way[source]
        if handshake.is_waiting:
            handshake.is_waiting = False
            self._waiting[source].remove(handshake)
            if not self._waiting[source]:
                del self._waiting[source]

    def wait(self, handshake: Queued, has_begun: bool) -> None:
        """One that has begun goes before its source's new ones, or a flood would let none finish."""
        if not handshake.is_waiting:
            handshake.is_waiting = True
            waiting = self._waiting.setdefault(handshake.source, deque())
            waiting.insert(0 if has_begun else len(waiting), handshake)
            self._plan()

    def _plan(self) -> None:
        if self._due or not self._waiting:
            return
        self._due, now = True, self._clock.now()
        if self._paid_until > now:
            self._clock.set(self, self._paid_until, now)
        else:
            self._call_soon(self._run)

    def on_timer(self, now: float) -> None:
        self._run()

    def _run(self) -> None:
        began = self._clock.now()
        try:
            if self._waiting:
                self._take().step()
        finally:
            spent = self._clock.now() - began
            self._paid_until = max(self._paid_until, began - BURST_SECONDS / CPU_SHARE) + spent / CPU_SHARE
            self._due = False
            self._plan()

    def _take(self) -> Queued:
        source = next(iter(self._waiting))
        waiting = self._waiting.pop(source)
        handshake = waiting.popleft()
        if waiting:
            self._waiting[source] = waiting
        handshake.is_waiting = False
        return handshake
