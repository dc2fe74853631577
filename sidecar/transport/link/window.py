"""How much a link's peer may send on one stream before that is taken. All of it may have to be kept here."""

from typing import Final

from sidecar.transport.buffers import Buffers
from sidecar.transport.link.frames import LinkError

SMALLEST_WINDOW: Final = 8 * 1024
USUAL_WINDOW: Final = 64 * 1024
LARGEST_WINDOW: Final = 1024 * 1024
PROVEN_BYTES: Final = 512 * 1024  # more than the kernel takes on behalf of a reader that has stopped
QUICK_SECONDS: Final = 0.1  # for half a window; slower, and the window is not what holds the stream back


def fair_window(buffers: Buffers, streams: int) -> int:
    """Small enough for all of them to stall at once."""
    return max(SMALLEST_WINDOW, min(USUAL_WINDOW, buffers.ceiling // 2 // max(1, streams)))


class ReceiveWindow:
    def __init__(self, size: int, buffers: Buffers) -> None:
        self.size = size
        self._buffers = buffers
        self._allowed = size  # what the peer may still send
        self._taken = 0  # since the last credit
        self._run = 0  # taken with no pause
        self._credited_at = 0.0

    def receive(self, size: int) -> None:
        self._allowed -= size
        if self._allowed < 0:
            raise LinkError("more data came than there was credit for")

    def take(self, size: int) -> bool:
        """Whether it is time for `credit`."""
        self._taken += size
        return self._taken * 2 >= self.size

    def credit(self, fair_size: int, now: float) -> int:
        taken, self._taken = self._taken, 0
        self._run = self._run + taken if now - self._credited_at < QUICK_SECONDS else 0
        self._credited_at = now
        # Credit cannot be taken back, so it shrinks by no more than has been used.
        size = max(self._wanted(fair_size), self.size - taken)
        credit = taken + size - self.size
        self._allowed += credit
        self._resize(size)
        return credit

    def _wanted(self, fair_size: int) -> int:
        if self._buffers.tight:
            return SMALLEST_WINDOW
        if self._run < PROVEN_BYTES:
            return fair_size
        return min(LARGEST_WINDOW, self.size * 2, max(self.size, USUAL_WINDOW) + self._buffers.spare_credit())

    def _resize(self, size: int) -> None:
        self._buffers.widened += max(size, USUAL_WINDOW) - max(self.size, USUAL_WINDOW)
        self.size = size

    def close(self) -> None:
        self._resize(min(self.size, USUAL_WINDOW))
