"""The addresses of a network namespace."""

import ipaddress
import re
from pathlib import Path
from typing import Final

from sidecar.intercept.rules import IpAddress

MAX_ADDRESSES: Final = 1024
_MAX_TABLE_BYTES: Final = 4 * 2**20


def own_addresses(net: Path = Path("/proc/net")) -> list[IpAddress]:
    """Those at which others can reach it. `net` is that folder of one of its processes."""
    routes = _read(net / "fib_trie")
    found = {
        ipaddress.ip_address(text) for text in re.findall(r"-- (\S+)\n(?: +/.*\n)*? +/32 host LOCAL", routes)
    }
    ipv6 = net / "if_inet6"
    if ipv6.exists():
        found.update(ipaddress.IPv6Address(int(line[:32], 16)) for line in _read(ipv6).split("\n")[:-1])
    # The original destination of a link-local connection would lose its interface.
    reachable = [
        each for each in found if not (each.is_loopback or (each.version == 6 and each.is_link_local))
    ]
    if len(reachable) > MAX_ADDRESSES:
        raise OSError(f"the pod has {len(reachable)} addresses; the limit is {MAX_ADDRESSES}")
    return sorted(reachable, key=str)


def _read(table: Path) -> str:
    with table.open("rb") as file:
        content = file.read(_MAX_TABLE_BYTES + 1)
    if len(content) > _MAX_TABLE_BYTES:
        raise OSError(f"the pod's {table.name} is over {_MAX_TABLE_BYTES} bytes")
    return content.decode("ascii", errors="replace")  # an interface's name is any bytes
