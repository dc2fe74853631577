"""A packet capture on the local cluster's node. As a program, it prints what it saw once its input ends."""

import contextlib
import json
import select
import socket
import struct
import subprocess
import sys

MAX_BYTES = 64 * 2**20
_ALL, _IPV4, _IPV6 = 0x0003, 0x0800, 0x86DD
_SOL_PACKET, _PACKET_STATISTICS, _SO_RCVBUFFORCE = 263, 6, 33


@contextlib.contextmanager
def capturing(cluster):
    """Yields a list, which after the block holds the two ports and the payload of each TCP segment."""
    segments = []
    command = cluster.command(sys.executable, "-I", __file__)
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        assert process.stdout.readline() == b"ready\n"
        yield segments
        output, _ = process.communicate(timeout=30)
    assert process.returncode == 0
    segments += [(ports, bytes.fromhex(payload)) for ports, payload in json.loads(output)]


def _segment(packet, protocol):
    if protocol == _IPV4 and packet[9] == socket.IPPROTO_TCP:
        return packet[(packet[0] & 0xF) * 4 :]
    return packet[40:] if protocol == _IPV6 and packet[6] == socket.IPPROTO_TCP else b""


def main():
    tap = socket.socket(socket.AF_PACKET, socket.SOCK_DGRAM, socket.htons(_ALL))
    tap.setsockopt(socket.SOL_SOCKET, _SO_RCVBUFFORCE, MAX_BYTES)
    print("ready", flush=True)
    seen, size = [], 0
    while tap in select.select([tap, sys.stdin], [], [])[0]:
        packet, (interface, protocol, *_) = tap.recvfrom(2**17)
        segment = _segment(packet, protocol) if interface != "lo" else b""  # where no pod is
        if payload := segment and segment[(segment[12] >> 4) * 4 :]:
            seen.append((struct.unpack_from("!HH", segment), payload.hex()))
            size += len(payload)
            assert size < MAX_BYTES
    _, dropped = struct.unpack("II", tap.getsockopt(_SOL_PACKET, _PACKET_STATISTICS, 8))
    assert not dropped, "the capture has gaps"
    json.dump(seen, sys.stdout)


if __name__ == "__main__":
    main()
