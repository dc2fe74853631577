"""Bounds handshakes in number and in CPU, since one costs as much as a hundred requests."""

from abc import abstractmethod
from collections import deque
from typing import Final

from sidecar.clock import Clock, Timer
from sidecar.transport.stream import CallSoon

MAX_HANDSHAKES: Final = 1024  # under way, for one role
CPU_SHARES: Final = {"server": 1 / 3, "client": 2 / 3}
OWN_DIALS: Final = ""  # the one source of a client's
BURST_SECONDS: Final = 0.3  # of CPU that may be spent at once, after a quiet time


class Queued(Timer):
    def __init__(self, source: str) -> None:
        super().__init__()
        self.source = source  # the caller's address
        self.is_waiting = False
        self.has_begun = False  # it has had a turn

    @abstractmethod
    def step(self) -> None:
        """Its turn has come."""

    def give_way(self) -> None:
        """If it has entered, it must fail, and so `leave`."""


class HandshakeQueue(Timer):
    """One step runs in a turn of the loop. Sources take turns, and the one with the most gives way."""

    def __init__(self, share: float, clock: Clock, call_soon: CallSoon) -> None:
        super().__init__()
        self._share = share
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

    def wait(self, handshake: Queued) -> None:
        """Those that have begun go first. Then a caller's newest, or in a flood none would end."""
        if not handshake.is_waiting:
            handshake.is_waiting = True
            waiting = self._waiting.setdefault(handshake.source, deque())
            waiting.insert(0 if handshake.has_begun else len(waiting), handshake)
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
            self._paid_until = (
                max(self._paid_until, began - BURST_SECONDS / self._share) + spent / self._share
            )
            self._due = False
            self._plan()

    def _take(self) -> Queued:
        source = next(iter(self._waiting))
        waiting = self._waiting.pop(source)
        handshake = waiting.popleft() if waiting[0].has_begun or source == OWN_DIALS else waiting.pop()
        if waiting:
            self._waiting[source] = waiting
        handshake.is_waiting = False
        return handshake
