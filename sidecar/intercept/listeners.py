"""The sockets that connections are redirected to, and where each connection was really going."""

import asyncio
import errno
import socket
from typing import Final

from sidecar.config.values import Address
from sidecar.intercept.proof import rules_are_loaded
from sidecar.intercept.rules import INBOUND_PORT, OUTBOUND_PORT

_SO_ORIGINAL_DST: Final = 80  # linux/netfilter_ipv4.h; IP6T_SO_ORIGINAL_DST is the same


class ListeningSockets:
    """Binds at once, so that early connections wait in the kernel until the sidecar listens."""

    def __init__(self) -> None:
        # Without them, what is meant for the application would be sent back to its caller.
        if not rules_are_loaded():
            raise OSError(
                "this pod's nftables rules are missing, or are for another user or release: recreate the pod"
            )
        self.outbound = _bind("127.0.0.1", "::1", OUTBOUND_PORT)
        self.inbound = _bind("0.0.0.0", "::", INBOUND_PORT)


def _bind(ipv4: str, ipv6: str, port: int) -> list[socket.socket]:
    sockets = [socket.create_server((ipv4, port), backlog=socket.SOMAXCONN)]
    try:
        sockets.append(socket.create_server((ipv6, port), family=socket.AF_INET6, backlog=socket.SOMAXCONN))
    except OSError as error:
        if error.errno not in (errno.EAFNOSUPPORT, errno.EADDRNOTAVAIL):  # IPv6 is switched off
            raise
    return sockets


def original_address(transport: asyncio.BaseTransport) -> Address | None:
    try:
        address = _original_destination(transport.get_extra_info("socket"))
    except OSError:
        return None
    if address == transport.get_extra_info("sockname")[:2]:  # not redirected: dialling it would loop
        return None
    return address


def _original_destination(connection: socket.socket) -> Address:
    if connection.family == socket.AF_INET:
        raw = connection.getsockopt(socket.IPPROTO_IP, _SO_ORIGINAL_DST, 16)  # sockaddr_in
        host = raw[4:8]
    else:
        raw = connection.getsockopt(socket.IPPROTO_IPV6, _SO_ORIGINAL_DST, 28)  # sockaddr_in6
        host = raw[8:24]
    return socket.inet_ntop(connection.family, host), int.from_bytes(raw[2:4])
