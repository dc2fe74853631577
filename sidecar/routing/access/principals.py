"""The callers that a policy lists."""

import ipaddress
from functools import lru_cache

from sidecar.config.guards import PrincipalConfig
from sidecar.config.identity import spiffe_id


class Principals:
    def __init__(self, listed: tuple[PrincipalConfig, ...] | None, namespace: str) -> None:
        """None stands for every caller that has an identity. `namespace` is the policy's."""
        self._any_identity = listed is None
        self._accounts: set[str] = set()
        self._namespaces: set[str] = set()  # each as the start of its identities
        self._networks: dict[tuple[int, int], set[int]] = {}  # by version and a host's bits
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
        prefixes = self._networks.setdefault((network.version, host_bits), set())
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
        version, address = _parse(peer)
        for (listed_version, host_bits), prefixes in self._networks.items():
            if listed_version == version and address >> host_bits in prefixes:
                return True
        return False


@lru_cache(maxsize=1024)
def _parse(peer: str) -> tuple[int, int]:
    """Its version and its number. Version 0 for what is no address, as of a socket that had closed."""
    try:
        address = ipaddress.ip_address(peer)
    except ValueError:
        return 0, 0
    if isinstance(address, ipaddress.IPv6Address) and address.ipv4_mapped is not None:
        return 4, int(address.ipv4_mapped)
    return address.version, int(address)
