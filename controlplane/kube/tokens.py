"""Asks the API server which pod a token belongs to."""

import asyncio
from collections import Counter
from typing import NamedTuple

from controlplane.kube.api import Api, ApiError

MAX_REVIEWS = 16  # at once
MAX_WAITING = 2048  # generous, since one that is refused repeats its TLS handshake
SOURCE_SHARE = 4  # for one address once half are taken, so that bad tokens crowd out no pod
_EXTRA = "authentication.kubernetes.io/"


class BadToken(Exception):
    """The message never holds the token."""


class PodIdentity(NamedTuple):
    namespace: str
    pod: str
    uid: str
    account: str


class TokenReviewer:
    def __init__(self, api: Api, audience: str) -> None:
        self._api = api
        self._audience = audience
        self._slots = asyncio.Semaphore(MAX_REVIEWS)
        self._waiting = Counter[str]()  # by source

    async def identify(self, token: str, source: str) -> PodIdentity:
        """Raises BadToken, or ApiError when there is no telling. `source` is the address that asks."""
        if not token:
            raise BadToken("there is no bearer token")
        waiting = self._waiting.total()
        if waiting >= MAX_WAITING or (waiting >= MAX_WAITING // 2 and self._waiting[source] >= SOURCE_SHARE):
            raise ApiError(429, "too many tokens are waiting for review")
        review = {
            "apiVersion": "authentication.k8s.io/v1",
            "kind": "TokenReview",
            "spec": {"token": token, "audiences": [self._audience]},
        }
        self._waiting[source] += 1
        try:
            async with self._slots:
                answer = await self._api.create("/apis/authentication.k8s.io/v1/tokenreviews", review)
        finally:
            self._waiting[source] -= 1
            if not self._waiting[source]:
                del self._waiting[source]
        status = answer.get("status", {})
        # An authenticator that knows nothing of audiences says yes and leaves them out.
        if not status.get("authenticated") or self._audience not in status.get("audiences", ()):
            raise BadToken(f"the token is invalid, expired or not for the audience {self._audience}")
        user = status.get("user", {})
        extra = user.get("extra", {})
        match (
            user.get("username", "").split(":"),
            extra.get(_EXTRA + "pod-name"),
            extra.get(_EXTRA + "pod-uid"),
        ):
            case ["system", "serviceaccount", namespace, account], [pod], [uid]:
                return PodIdentity(namespace, pod, uid, account)
        raise BadToken("the token is not bound to a pod")
