"""Which addresses have an identity, and which. Only a pod's own spec and status say, never a slice."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import NamedTuple

from controlplane.resolve.cluster import Cluster
from controlplane.resolve.objects import AddressOwner, Endpoint, Service, ServicePort, Slice
from sidecar.config.values import Address
from sidecar.policy.destination import Peer

Identities = frozenset[str]  # one of which a server must prove. Empty: it is dialled in plain text
PLAIN: Identities = frozenset()


class Server(NamedTuple):
    """What kube-proxy could send a Service's connection to, now or soon."""

    pods: Collection[AddressOwner]  # none at an address outside the cluster; two while one takes over
    port: int
    ready_at: str = ""  # its address, if it is a ready endpoint

    @property
    def identities(self) -> Identities:
        """If it is unclear which of two pods is there, a failed handshake is better than plain text."""
        return frozenset(pod.identity for pod in self.pods if pod.has_identity_at(self.port))


def identities_at(cluster: Cluster, address: Address) -> Identities:
    return Server(_holders(cluster, address[0]), address[1]).identities


def servers_behind(cluster: Cluster, service: Service, port: ServicePort) -> list[Server]:
    """Its endpoints, ready or not, and the pods that it selects: kube-proxy may hear of them before we do."""
    selected = {pod.name: pod for pod in cluster.owners_selected_by(service)}
    servers = [
        server
        for each in cluster.slices_of[service.key]
        if port.name in each.ports
        for endpoint in each.endpoints
        for server in _listed(cluster, each, endpoint, each.ports[port.name], selected)
    ]
    for pod in selected.values():
        target = pod.ports.get(port.target) if isinstance(port.target, str) else port.target
        if target is not None:
            servers.append(Server([pod], target))
    return servers


def identities_of_all(servers: Iterable[Server]) -> Identities:
    """For a ClusterIP, where a connection may reach any of them."""
    found = {server.identities for server in servers}
    return PLAIN if PLAIN in found else PLAIN.union(*found)


def encrypted_ips(cluster: Cluster, service: Service, before: bool = False) -> tuple[str, ...]:
    """Its ClusterIPs, if all its pods have an identity on all its ports. With none, as `before`."""
    if not service.cluster_ips:
        return ()
    servers = [server for port in service.ports for server in servers_behind(cluster, service, port)]
    return service.cluster_ips if (identities_of_all(servers) if servers else before) else ()


def as_peers(identities: Mapping[Address, Identities], is_service: bool = False) -> list[Peer]:
    """One for each set of identities, in an order that does not depend on the order of events."""
    groups: dict[Identities, list[Address]] = {}
    for address in sorted(identities):
        groups.setdefault(identities[address], []).append(address)
    return [
        Peer(addresses=addresses, identities=sorted(each), is_service=is_service)
        for each, addresses in groups.items()
        if each
    ]


def _holders(cluster: Cluster, ip: str) -> list[AddressOwner]:
    """A terminating pod gives up its address before its status says so."""
    pods = cluster.owners_of[ip]
    return [pod for pod in pods if not pod.terminating] or list(pods)


def _listed(
    cluster: Cluster, each: Slice, endpoint: Endpoint, port: int, selected: Mapping[str, AddressOwner]
) -> Iterator[Server]:
    """Nothing for a pod that we have yet to see, or have seen end."""
    ready_at = endpoint.ip if endpoint.ready else ""
    if not (each.selected and endpoint.pod):
        yield Server(_holders(cluster, endpoint.ip), port, ready_at)
    elif pod := selected.get(endpoint.pod) or cluster.owners.get((each.namespace, endpoint.pod)):
        yield Server([pod], port, ready_at if endpoint.ip in pod.ips else "")
