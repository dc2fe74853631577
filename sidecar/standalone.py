"""One sidecar with no cluster: one listener before a fixed list of upstreams."""

import itertools

from sidecar.config.values import Address, Role, fallback_key
from sidecar.policy.compile import compile_destination
from sidecar.policy.destination import DestinationSpec, Layer, Peer
from sidecar.policy.manifest import ResiliencePolicy
from sidecar.routing.destination import Destination
from sidecar.wiring import Sidecar

DRAIN_SECONDS = 10


class Standalone:
    def __init__(
        self, listen: Address, upstreams: list[Address], role: Role, service: str, has_identity: bool = False
    ) -> None:
        self._sidecar = Sidecar()
        self.runtime = self._sidecar.runtime
        self.credentials = self._sidecar.credentials
        self._has_identity = has_identity
        self._listen = listen
        self._upstreams = list(dict.fromkeys(upstreams))
        self._in_turn = itertools.cycle(self._upstreams)
        self._service = service
        self._destination = Destination(self.runtime, role, None)

    def apply(self, policy: ResiliencePolicy | None) -> None:
        layers, fallbacks = [], {}
        if policy is not None:
            namespace, spec = policy.metadata.namespace, policy.spec
            layers = [Layer(namespace=namespace, name=policy.metadata.name, spec=spec)]
            for part in (spec, *spec.routes):
                section = getattr(part, self._destination.role)
                if section and section.fallback and (other := section.fallback.service):
                    # With no cluster to ask, the Service's name is a host name.
                    fallbacks[fallback_key(namespace, other.name, other.port)] = (other.name, other.port)
        destination = DestinationSpec(
            service=self._service,
            in_cluster=True,
            layers=layers,
            endpoints=self._upstreams,
            fallbacks=fallbacks,
            peers=[Peer()] if self._has_identity else [],
        )
        self._destination.configure(compile_destination(destination, self._destination.role))

    async def start(self) -> None:
        if not self._destination.configured:
            self.apply(None)
        destination = self._destination
        await self._sidecar.listen(
            self._listen,
            destination.role,
            lambda _: next(self._in_turn),
            lambda _: destination,
            takes_links=self._has_identity,
        )

    async def stop(self) -> None:
        await self._sidecar.stop(DRAIN_SECONDS)
