"""Finds the live pod that a sidecar's request comes from, by its token and by nothing that it says."""

import asyncio
import time
from collections.abc import Callable

from aiohttp import web

from controlplane.kube.api import ApiError
from controlplane.kube.tokens import BadToken, PodIdentity, TokenReviewer
from controlplane.resolve.cluster import Cluster
from controlplane.resolve.objects import Pod
from sidecar.policy.push import REASON_HEADER

POD_WAIT_SECONDS = 2.0


class Refusal(Exception):
    """`reason` is a metric's label."""

    def __init__(self, status: int, reason: str, message: str) -> None:
        super().__init__(message)
        self.status = status
        self.reason = reason

    def response(self) -> web.Response:
        return web.Response(status=self.status, text=str(self), headers={REASON_HEADER: str(self)})


class Authenticator:
    def __init__(self, cluster: Cluster, tokens: TokenReviewer, is_current: Callable[[], bool]) -> None:
        self._cluster = cluster
        self._tokens = tokens
        self._is_current = is_current

    async def authenticate(self, request: web.Request) -> tuple[Pod, str]:
        """The pod and its service account. Raises Refusal."""
        scheme, _, token = request.headers.get("Authorization", "").partition(" ")
        try:
            identity = await self._tokens.identify(
                token if scheme.lower() == "bearer" else "", request.remote or ""
            )
        except BadToken as error:
            raise Refusal(401, "token", str(error)) from None
        except ApiError:
            raise Refusal(503, "unavailable", "tokens cannot be reviewed now") from None
        pod = await self._find(identity)
        if pod is None:
            raise Refusal(403, "pod", "the pod is not running with the label spillway.dev/injected")
        # The sidecar may have a newer policy or root from another replica, which this one would take away.
        if not self._is_current():
            raise Refusal(503, "unavailable", "this replica's view is out of date")
        return pod, identity.account

    async def _find(self, identity: PodIdentity) -> Pod | None:
        deadline = time.monotonic() + POD_WAIT_SECONDS  # the watch may be a moment behind
        while True:
            pod = self._cluster.pods.get((identity.namespace, identity.pod))
            if pod is not None and pod.uid == identity.uid:
                return pod
            if time.monotonic() > deadline:
                return None
            await asyncio.sleep(0.1)
