import pytest

from sidecar.transport.tls.queue import BURST_SECONDS, MAX_HANDSHAKES, OWN_DIALS, HandshakeQueue
from tests.virtual import VirtualTime

pytestmark = [pytest.mark.source, pytest.mark.untimed]
COST, CPU_SHARE = 0.002, 1 / 3


class Shake:
    def __init__(self, time, queue, source, has_begun=False):
        self.source, self.is_waiting, self.end = source, False, None
        self.has_begun, self._time, self._queue = has_begun, time, queue
        queue.enter(self)
        queue.wait(self)

    def step(self):
        self._time.now += COST
        self._leave(self._time.now)

    def give_way(self):
        self._leave("crowded out")

    def _leave(self, end):
        self.end = end
        self._queue.leave(self)


@pytest.fixture
def time():
    return VirtualTime()


@pytest.fixture
def queue(time):
    return HandshakeQueue(CPU_SHARE, time.clock, lambda call: time.later(0, call))


def test_a_flood_takes_a_bounded_share_of_the_time(time, queue):
    flood = [Shake(time, queue, "flood") for _ in range(1000)]
    time.advance(3)
    spent = COST * sum(each.end is not None for each in flood)
    assert spent == pytest.approx(BURST_SECONDS + 3 * CPU_SHARE, rel=0.05)


def test_another_source_one_that_has_begun_and_the_newest_do_not_wait_for_it(time, queue):
    began, flood = time.now, [Shake(time, queue, "flood") for _ in range(500)]
    other, begun = Shake(time, queue, "other"), Shake(time, queue, "flood", has_begun=True)
    time.advance(0.1)
    assert max(other.end, begun.end) <= began + 2.5 * COST
    assert flood[0].end is None and flood[-1].end <= began + 3.5 * COST


def test_a_pods_own_dials_go_in_order(time, queue):
    dials = [Shake(time, queue, OWN_DIALS) for _ in range(20)]
    time.advance(1)
    assert sorted(dials, key=lambda each: each.end) == dials


def test_the_source_with_the_most_gives_way(time, queue):
    early = Shake(time, queue, "other")
    flood = [Shake(time, queue, "flood") for _ in range(MAX_HANDSHAKES + 9)]
    assert early.end is None
    assert [each.end for each in flood[:11]] == ["crowded out"] * 10 + [None]
