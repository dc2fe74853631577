import random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sidecar.transport.link import frames
from sidecar.transport.link.window import LARGEST_WINDOW, SMALLEST_WINDOW, USUAL_WINDOW
from sidecar.transport.stream import FLUSH_SECONDS
from tests.sidecar.transport.link.oracle import SAMPLES, Side, check, frame, open_frame
from tests.virtual import VirtualTime

pytestmark = [pytest.mark.source, pytest.mark.untimed]

_ids = st.integers(0, 4)
_frames = st.one_of(
    st.builds(open_frame, _ids),
    st.builds(frame, st.integers(0, 11), _ids, st.binary(max_size=14)),
    st.builds(frame, st.just(frames.DATA), _ids, st.binary(max_size=40)),
    st.binary(max_size=9),
)


@settings(max_examples=400, derandomize=True, deadline=None, database=None)
@given(st.sampled_from(SAMPLES), st.integers(0, 60), st.lists(_frames, max_size=12), st.integers(1, 32))
def test_any_input_reads_the_same_in_any_pieces_and_leaks_nothing(sample, kept, more, step):
    check(sample[: kept if kept < 30 else 40] + b"".join(more), step)


class World:
    def __init__(self, room=1 << 30):
        self.time = VirtualTime()
        self.client, self.server = Side(self.time, False, room), Side(self.time, True, room)

    def carry(self, side, size=1 << 30):
        self.time.advance(0)
        if data := side.socket.take(size):
            (self.server if side is self.client else self.client).link.on_data(data)
        return bool(data)

    def settle(self):
        while self.carry(self.client) | self.carry(self.server) | self.carry(self.client):
            pass

    def connect(self):
        self.client.open()
        self.settle()
        return self.client.applications[-1], self.server.applications[-1]


def act(rng, application):
    stream, choice = application.stream, rng.random()
    if choice < 0.5:
        if stream.open and not application.ended and not stream.congested:
            data = rng.randbytes(rng.choice([1, 100, 9000, 70_000, 300_000]))
            application.sent += data
            stream.write(data)
    elif choice < 0.9:
        application.hold(rng.random() < 0.4)
    elif choice < 0.96:
        application.ended = application.ended or stream.open
        stream.write_eof()
    elif choice < 0.98:
        application.ended = application.ended or stream.open
        application.left = True
        stream.close()
    else:
        application.left = True
        rng.choice([stream.reset, lambda: stream.close(abruptly=True)])()


@pytest.mark.parametrize("seed", range(150))
def test_each_stream_is_delivered_in_order_and_ends_only_if_whole(seed):
    rng = random.Random(seed)
    world = World(rng.choice([0, 20_000, 1 << 30]))
    pairs = [world.connect() for _ in range(rng.randint(1, 5))]
    ends = [each for pair in pairs for each in pair]
    for _ in range(rng.randint(10, 150)):
        act(rng, rng.choice(ends))
        world.carry(rng.choice([world.client, world.server]), rng.choice([0, 3, 5000, 100_000]))
    is_cut = seed % 3 == 0
    if not is_cut:
        for each in ends:
            each.hold(False)
            each.stream.write_eof()
            each.ended = each.ended or each.stream.open
        world.settle()
        for pair in pairs:
            assert any(hasattr(each, "left") for each in pair) or all(each.eof for each in pair)
    world.client.end(world.time)
    world.server.end(world.time)
    for pair in pairs:
        for writer, reader in pair, pair[::-1]:
            assert writer.sent.startswith(reader.got)
            assert not reader.eof or (writer.ended and reader.got == writer.sent)


@pytest.mark.parametrize(
    "data",
    [
        open_frame(1),
        frame(frames.OPEN, 2, b"short"),
        frame(frames.DATA, 1, bytes(USUAL_WINDOW + 1)),
        frame(frames.END, 1) + frame(frames.DATA, 1, b"more"),
        frame(frames.CREDIT, 1, b"\xff" * 4) * 2,
        frame(frames.CREDIT, 1),
        frame(77, 1, bytes(frames.MAX_CONTROL_BYTES + 1)),
    ],
    ids=range(7),
)
def test_a_peer_that_breaks_the_protocol_loses_its_link(data):
    world = World()
    world.connect()
    world.server.link.on_data(data)
    assert world.server.stats.rejected == {"malformed-link": 1} and not world.server.socket.open
    world.server.end(world.time)


def test_a_peer_that_asks_and_never_reads_loses_its_link():
    time = VirtualTime()
    server = Side(time, True, room=0)
    for id in range(1, 40_000):
        server.link.on_data(open_frame(id) + frame(frames.RESET, id))
        time.advance(0)
    assert not server.socket.open and len(server.socket.unsent) < 1 << 20


def test_a_frame_of_a_later_release_is_skipped():
    world = World()
    _, server = world.connect()
    world.server.link.on_data(frame(77, 1, b"note") + frame(78, 0) + frame(frames.DATA, 1, b"data"))
    assert server.got == b"data"


def test_a_write_after_the_peer_has_closed_fails_as_on_a_socket():
    world = World()
    client, server = world.connect()
    client.stream.close()
    world.settle()
    assert server.eof and not server.stream.has_failed()
    server.stream.write(b"H")
    assert server.stream.has_failed()
    world.time.advance(0)
    assert server.failed


def test_what_came_whole_before_the_link_was_lost_still_ends_well():
    world = World()
    client, server = world.connect()
    server.hold(True)
    client.stream.write(b"all")
    client.stream.write_eof()
    world.settle()
    world.server.link.on_closed(True)
    server.hold(False)
    world.time.advance(0)
    assert (server.got, server.eof, server.closed) == (b"all", True, True)


def test_a_closed_stream_that_nobody_reads_is_reset_in_time():
    world = World()
    client, server = world.connect()
    server.hold(True)
    client.stream.write(bytes(1 << 20))
    client.stream.close()
    world.settle()
    world.time.advance(FLUSH_SECONDS - 2)
    assert not client.closed
    world.time.advance(4)
    world.settle()
    assert client.closed and server.failed and not server.eof


def test_a_bug_in_one_handler_costs_one_stream():
    world = World()
    (first, broken), (second, sound) = world.connect(), world.connect()
    broken.on_data = lambda data: 1 / 0
    first.stream.write(b"a")
    second.stream.write(b"b")
    world.settle()
    assert first.failed and sound.got == b"b"


def in_flight_when_held(world, client, server):
    server.hold(True)
    before = len(server.got)
    client.stream.write(bytes(2 * LARGEST_WINDOW))
    world.settle()
    held = world.server.buffers.total
    server.hold(False)
    world.settle()
    assert len(server.got) - before == 2 * LARGEST_WINDOW
    return held


def test_a_window_widens_for_a_quick_reader_and_narrows_when_memory_is_tight():
    world = World()
    client, server = world.connect()
    assert in_flight_when_held(world, client, server) < USUAL_WINDOW + 5000
    in_flight_when_held(world, client, server)
    assert LARGEST_WINDOW / 2 <= in_flight_when_held(world, client, server) < LARGEST_WINDOW + 5000
    world.server.buffers.tight = True
    in_flight_when_held(world, client, server)
    assert in_flight_when_held(world, client, server) < SMALLEST_WINDOW + 5000
    assert world.server.buffers.widened == 0
