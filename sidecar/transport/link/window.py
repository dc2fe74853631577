"""How much a link's peer may send on one stream before that is taken. All of it may have to be kept here."""

from typing import Final

from sidecar.transport.buffers import Buffers
from sidecar.transport.link.frames import LinkError

SMALLEST_WINDOW: Final = 8 * 1024
USUAL_WINDOW: Final = 64 * 1024
LARGEST_WINDOW: Final = 1024 * 1024
PROVEN_BYTES: Final = 512 * 1024  # more than the kernel takes on behalf of a reader that has stopped
QUICK_SECONDS: Final = 0.4  # for a whole window, which is more than any round trip


def fair_window(buffers: Buffers, streams: int) -> int:
    """Small enough for all to stall at once, though those that came first have more."""
    return max(SMALLEST_WINDOW, min(USUAL_WINDOW, buffers.ceiling // 4 // max(1, streams)))


class ReceiveWindow:
    def __init__(self, size: int, buffers: Buffers) -> None:
        self.size = size
        self._buffers = buffers
        self._allowed = size  # what the peer may still send
        self._taken = 0  # since the last credit
        self._lap = 0  # taken, of one window's worth
        self._lap_began_at = 0.0
        self._run = 0  # taken in quick laps, one after another
        self._goal = size

    def receive(self, size: int) -> None:
        self._allowed -= size
        if self._allowed < 0:
            raise LinkError("more data came than there was credit for")

    def take(self, size: int) -> bool:
        """Whether it is time for `credit`."""
        self._taken += size
        return self._taken >= min(self.size // 2, USUAL_WINDOW)

    def credit(self, fair_size: int, now: float) -> int:
        taken, self._taken = self._taken, 0
        self._lap += taken
        if self._lap >= self.size:
            self._run = self._run + self._lap if now - self._lap_began_at < QUICK_SECONDS else 0
            self._lap, self._lap_began_at, self._goal = 0, now, min(LARGEST_WINDOW, self.size * 2)
        # Credit cannot be taken back, and a sender that got none for long would take its reader for stalled.
        size = max(self._wanted(fair_size), self.size - taken * 7 // 8)
        credit = taken + size - self.size
        self._allowed += credit
        self._resize(size)
        return credit

    def _wanted(self, fair_size: int) -> int:
        if self._buffers.tight:
            return SMALLEST_WINDOW
        if self._run < PROVEN_BYTES:
            return fair_size
        return min(self._goal, max(self.size, USUAL_WINDOW) + self._buffers.spare_credit())

    def _resize(self, size: int) -> None:
        self._buffers.widened += max(size, USUAL_WINDOW) - max(self.size, USUAL_WINDOW)
        self.size = size

    def close(self) -> None:
        self._resize(min(self.size, USUAL_WINDOW))
