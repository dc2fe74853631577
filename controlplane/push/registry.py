"""Counts and lists the sidecars of all replicas."""

from collections import Counter, defaultdict
from typing import NamedTuple

from controlplane.push.replicas import Json, Replicas
from controlplane.push.server import PushServer


class SidecarCounts(NamedTuple):
    policies: dict[str, Counter[int]]  # the sidecars that need each policy, by the generation that they hold
    complete: bool


class SidecarRegistry:
    def __init__(self, server: PushServer, replicas: Replicas, replica: str) -> None:
        self._server = server
        self._replicas = replicas
        self._replica = replica
        replicas.serve("generations", lambda _: self._generations())
        replicas.serve("sidecars", lambda _: self._sidecars())

    async def count(self) -> SidecarCounts:
        answers = [*await self._replicas.ask("generations", {}), self._generations()]
        policies = defaultdict[str, Counter[int]](Counter)
        for answer in filter(None, answers):
            for policy, generation, sidecars in answer["generations"]:
                policies[policy][generation] += sidecars
        return SidecarCounts(dict(policies), None not in answers)

    async def list(self) -> Json:
        answers = [*await self._replicas.ask("sidecars", {}), self._sidecars()]
        sidecars = [sidecar for answer in filter(None, answers) for sidecar in answer["sidecars"]]
        return {"unreachableReplicas": answers.count(None), "sidecars": sidecars}

    def _generations(self) -> Json:
        held = Counter[tuple[str, int]]()
        for session in self._server.sessions:
            held.update(session.policies().items())
        return {"generations": [(*pair, sidecars) for pair, sidecars in held.items()]}

    def _sidecars(self) -> Json:
        return {"sidecars": [{**each.describe(), "replica": self._replica} for each in self._server.sessions]}
