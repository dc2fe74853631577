"""Tells the leader whether every pod has followed a change of roots, on whichever replica it is."""

import logging
from collections.abc import Callable

from controlplane.certs.issuer_controller import Progress
from controlplane.push.replicas import Json, Replicas
from controlplane.push.server import PushServer
from controlplane.resolve.cluster import Cluster
from controlplane.resolve.objects import Pod
from sidecar.policy.push import Trust

_NAMED_PODS = 5
_log = logging.getLogger("spillway")


class Census:
    """Waits only for the pods that were there when the last replica heard of the change.

    A later one gets the news with its first certificate, and in a busy cluster some pod is always starting.
    """

    def __init__(
        self, cluster: Cluster, server: PushServer, replicas: Replicas, trust: Callable[[], Trust]
    ) -> None:
        self._cluster = cluster
        self._server = server
        self._replicas = replicas
        self._trust = trust
        self._counting: Trust | None = None
        self._untrusting: set[str] = set()  # by uid
        self._unrenewed: set[str] = set()
        self._logged: list[str] = []
        replicas.serve("census", lambda _: self._answer())

    async def progress(self, trust: Trust) -> Progress:
        replies = [*await self._replicas.ask("census", {}), self._answer()]
        answers = [each for each in replies if each and each["trust"] == [trust.digest, trust.epoch]]
        if len(answers) < len(replies):
            return Progress()
        pods = {pod.uid: pod for pod in self._cluster.pods.values()}
        sidecars = [sidecar for answer in answers for sidecar in answer["sidecars"]]
        if trust is not self._counting:  # an equal one may be back after others
            started = {uid for uid, pod in pods.items() if self._has_started(pod)}
            self._counting, self._untrusting = trust, started | {uid for uid, _, _ in sidecars}
            self._unrenewed = set(self._untrusting)
        self._untrusting &= pods.keys() - {uid for uid, trusts, _ in sidecars if trusts}
        self._unrenewed &= pods.keys() - {uid for uid, _, renewed in sidecars if renewed}
        self._report([pods[uid] for uid in self._untrusting | self._unrenewed])
        return Progress(not self._untrusting, not self._unrenewed)

    def _has_started(self, pod: Pod) -> bool:
        owner = self._cluster.owners.get(pod.key)
        return owner is not None and bool(owner.identity and owner.ips)

    def _answer(self) -> Json:
        trust = self._trust()
        return {
            "trust": [trust.digest, trust.epoch],
            "sidecars": [
                (each.pod.uid, each.status.roots == trust.digest, each.status.epoch >= trust.epoch)
                for each in self._server.sessions
                if each.status is not None
            ],
        }

    def _report(self, awaited: list[Pod]) -> None:
        named = sorted(pod.label for pod in awaited)[:_NAMED_PODS]
        if named and named != self._logged:
            _log.info("rotation-waiting", extra={"fields": {"pods": len(awaited), "among": named}})
        self._logged = named
