"""The nftables table that sends a pod's TCP connections through the proxy."""

import ipaddress
import re
import subprocess
from collections.abc import Sequence
from typing import Final, NamedTuple

OUTBOUND_PORT: Final = 15001
INBOUND_PORT: Final = 15006
ADMIN_PORT: Final = 15090
PROXY_PORTS: Final = (OUTBOUND_PORT, INBOUND_PORT, ADMIN_PORT)
MAX_SKIPS: Final = 256  # entries in one list
# The proxy dials its caller's address with this socket priority, which takes no capability to set. The rules
# then swap the two addresses, so that the connection reaches the application from its real caller.
SOURCE_REWRITE_MARK: Final = 5
# A pod tells the node agent which rules its sidecar needs. When a change would not suit the sidecars of an
# earlier release, raise this, and have the agent go on building the earlier rules for them.
REVISION: Final = 1
_LOAD_SECONDS: Final = 60

IpAddress = ipaddress.IPv4Address | ipaddress.IPv6Address
Network = ipaddress.IPv4Network | ipaddress.IPv6Network


_FAMILIES: Final = {4: "ip", 6: "ip6"}


class Ports(NamedTuple):
    first: int
    last: int

    def __str__(self) -> str:
        return str(self.first) if self.first == self.last else f"{self.first}-{self.last}"


def parse_ports(text: str) -> list[Ports]:
    spans = []
    for entry in _entries(text):
        found = re.fullmatch(r"([0-9]{1,5})(?:-([0-9]{1,5}))?", entry)
        span = Ports(int(found[1]), int(found[2] or found[1])) if found else None
        if span is None or not 1 <= span.first <= span.last <= 65535:
            raise ValueError(f"{entry!r} is not a port from 1 to 65535 or a range such as 8000-8099")
        spans.append(span)
    return spans


def parse_networks(text: str) -> list[Network]:
    networks = []
    for entry in _entries(text):
        problem = ValueError(f"{entry!r} is not an address or a range such as 10.0.0.0/8")
        if "%" in entry:  # ipaddress takes any text as an IPv6 zone
            raise problem
        try:
            networks.append(ipaddress.ip_network(entry, strict=False))
        except ValueError:
            raise problem from None
    return networks


def _entries(text: str) -> list[str]:
    entries = [entry.strip() for entry in text.split(",") if entry.strip()]
    if len(entries) > MAX_SKIPS:
        raise ValueError(f"has {len(entries)} entries; the limit is {MAX_SKIPS}")
    return entries


def ruleset(
    user: int,
    group: int,
    addresses: Sequence[IpAddress],
    skip_inbound_ports: Sequence[Ports] = (),
    skip_outbound_ports: Sequence[Ports] = (),
    skip_outbound_ranges: Sequence[Network] = (),
) -> str:
    """A script for `nft -f`, which applies all of it in one transaction, over any earlier run.

    The pod's `addresses` are written out, since some kernels are built without `fib`.
    """
    proxy = f"meta skuid {user} meta skgid {group}"
    swapped = f"{proxy} meta priority 0:{SOURCE_REWRITE_MARK} meta l4proto tcp"
    to_inbound_listener = [
        *(f"tcp dport {ports} return" for ports in (*PROXY_PORTS, *skip_inbound_ports)),
        # A redirect comes before the kernel checks the address. For any address but the pod's, a neighbour
        # could have the proxy dial localhost, or another host.
        *(
            f"{_FAMILIES[address.version]} daddr {address} meta l4proto tcp redirect to :{INBOUND_PORT}"
            for address in addresses
        ),
    ]
    outbound = [
        "type nat hook output priority -100",
        *(f"{swapped} dnat {ip} to {ip} saddr" for ip in _FAMILIES.values()),
        # A proxy that picks its own pod as the endpoint is a caller like any other. This cannot loop, since
        # its dial to the application is swapped, above.
        f"{proxy} jump to_inbound_listener",
        f"{proxy} return",
        'oifname "lo" return',
        "ip6 daddr fe80::/10 return",  # the original destination would lose its interface
        *(f"tcp dport {ports} return" for ports in skip_outbound_ports),
        *(f"{_FAMILIES[net.version]} daddr {net} return" for net in skip_outbound_ranges),
        f"meta l4proto tcp redirect to :{OUTBOUND_PORT}",
    ]
    inbound = ["type nat hook prerouting priority -100", "jump to_inbound_listener"]
    from_caller = [
        "type nat hook postrouting priority 100",
        *(f"{swapped} snat {ip} to ct original {ip} daddr" for ip in _FAMILIES.values()),
    ]
    unswapped = [  # NAT passes over a packet that connection tracking cannot place
        "type filter hook postrouting priority 101",
        f'{swapped} oifname != "lo" drop',
    ]
    direct = [
        "type filter hook input priority 0",
        f"tcp dport {{ {OUTBOUND_PORT}, {INBOUND_PORT} }} ct status & dnat == 0 reject with tcp reset",
    ]
    lines = ["add table inet spillway", "flush table inet spillway", "table inet spillway {"]
    chains = {
        "to_inbound_listener": to_inbound_listener,
        "outbound": outbound,
        "inbound": inbound,
        "from_caller": from_caller,
        "unswapped": unswapped,
        "direct": direct,
    }
    for name, rules in chains.items():
        lines += [f"  chain {name} {{", *(f"    {rule};" for rule in rules), "  }"]
    return "\n".join([*lines, "}", ""])


def load(script: str, prefix: Sequence[str] = (), descriptors: Sequence[int] = ()) -> None:
    """`prefix` is a command that runs `nft` in another network namespace, and is handed the `descriptors`."""
    try:
        result = subprocess.run(
            [*prefix, "nft", "-f", "-"],
            input=script,
            text=True,
            capture_output=True,
            pass_fds=descriptors,
            timeout=_LOAD_SECONDS,
        )
    except subprocess.TimeoutExpired:
        raise TimeoutError(f"nft did not load the rules within {_LOAD_SECONDS} s") from None
    if result.returncode:
        raise OSError(
            "nft could not load the rules. It needs root with NET_ADMIN, and Linux 5.2 or newer with "
            f"nftables NAT.\n{result.stderr.strip()}"
        )
