"""The callers that a policy lists."""

import ipaddress
import socket
from typing import Final

from sidecar.config.guards import PrincipalConfig
from sidecar.config.identity import spiffe_id

_IPV4_MAPPED: Final = b"\x00" * 10 + b"\xff\xff"


class Principals:
    def __init__(self, listed: tuple[PrincipalConfig, ...] | None, namespace: str) -> None:
        """None stands for every caller that has an identity. `namespace` is the policy's."""
        self._any_identity = listed is None
        self._accounts: set[str] = set()
        self._namespaces: set[str] = set()  # each as the start of its identities
        self._networks: dict[tuple[int, int], set[int]] = {}  # by bytes in an address and bits of a host
        for each in listed or ():
            if each.network is not None:
                self._add_network(each.network)
            elif each.service_account is not None:
                self._accounts.add(spiffe_id(each.namespace or namespace, each.service_account))
            elif each.namespace is not None:
                self._namespaces.add(spiffe_id(each.namespace, ""))

    def _add_network(self, text: str) -> None:
        network = ipaddress.ip_network(text)
        host_bits = network.max_prefixlen - network.prefixlen
        prefixes = self._networks.setdefault((network.max_prefixlen // 8, host_bits), set())
        prefixes.add(int(network.network_address) >> host_bits)

    def include(self, identity: str, peer: str) -> bool:
        if identity and (
            self._any_identity
            or identity in self._accounts
            or identity[: identity.rfind("/") + 1] in self._namespaces
        ):
            return True
        if not self._networks:
            return False
        packed = _packed(peer)
        address = int.from_bytes(packed)
        for (size, host_bits), prefixes in self._networks.items():
            if size == len(packed) and address >> host_bits in prefixes:
                return True
        return False


def _packed(peer: str) -> bytes:
    """Empty for what is no address, as when the socket had closed before it was asked."""
    try:
        packed = socket.inet_pton(socket.AF_INET6 if ":" in peer else socket.AF_INET, peer.partition("%")[0])
    except OSError:
        return b""
    return packed.removeprefix(_IPV4_MAPPED)
