"""Keeps the workloads' issuer in its Secret, follows the user's, and takes each step of a rotation.

Any replica fills the Secret if it is missing or damaged. Only the leader changes it otherwise: during a
rollout, replicas may disagree about whose issuer is wanted.
"""

import asyncio
import contextlib
import logging
import time
from collections.abc import Awaitable, Callable
from datetime import UTC, datetime
from typing import Any, NamedTuple, get_args

from cryptography import x509

from controlplane import metrics
from controlplane.certs.issuer import BadIssuer, Issuer, Reason
from controlplane.certs.rotation import Rotation
from controlplane.certs.secret import RENEW, REVOKE, ROTATE, files_of, load, requests_in, save
from controlplane.kube.api import Api, ApiError, Object
from controlplane.kube.watch import ObjectWatch
from sidecar.policy.push import Trust

ROUND_SECONDS = 1.0
PAUSE_SECONDS = 0.1  # between rounds, for the watch to show what was just written
RECHECK_SECONDS = 30.0  # of the user's issuer, which time alone can make good or bad
_log = logging.getLogger("spillway")


class Progress(NamedTuple):
    """How far sidecars have followed a Trust."""

    all_trust: bool = False
    all_renewed: bool = False


class IssuerController:
    def __init__(self, api: Api, namespace: str, name: str, users_secret: str | None) -> None:
        self.ready = asyncio.Event()
        self.on_change: Callable[[], None] = lambda: None
        self._api = api
        self._name = f"{name}-identity"
        self._changed = asyncio.Event()
        secrets = f"/api/v1/namespaces/{namespace}/secrets"
        self._secret = ObjectWatch(api, "Secret", secrets, self._name, self._changed.set)
        self.watches = [self._secret]
        self._users: _UsersIssuer | None = None
        if users_secret:
            self.watches.append(ObjectWatch(api, "Secret", secrets, users_secret, self._changed.set))
            self._users = _UsersIssuer(self.watches[-1], users_secret)
        self._blocked_by = ""
        self._rotation: Rotation | None = None
        self._read: Object | None = None  # the Secret that `_stored` was decoded from
        self._stored: Rotation | None = None

    @property
    def rotation(self) -> Rotation:
        assert self._rotation is not None, "wait for `ready`"
        return self._rotation

    def is_current(self) -> bool:
        return self._secret.current

    def describe(self) -> dict[str, Any]:
        rotation, problem = self.rotation, self._users and self._users.problem
        return {
            "source": rotation.issuer.source,
            "wantedSource": self._users.name if self._users else "",
            "problem": str(problem or ""),
            "validity": {
                kind: [each.not_valid_before_utc.timestamp(), each.not_valid_after_utc.timestamp()]
                for kind, each in _authorities(rotation.issuer).items()
            },
            "rotatingSince": rotation.successor_since and rotation.successor_since.timestamp(),
            "roots": rotation.trust.digest,
        }

    async def run(self, leads: Callable[[], bool], progress: Callable[[Trust], Awaitable[Progress]]) -> None:
        for watch in self.watches:
            await watch.synced.wait()
        while True:
            self._changed.clear()
            try:
                await self._reconcile(leads, progress)
            except ApiError as error:
                if error.status != 409:
                    _log.warning("issuer-not-saved", extra={"fields": {"cause": str(error)}})
            await asyncio.sleep(PAUSE_SECONDS)
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(ROUND_SECONDS):
                    await self._changed.wait()

    async def _reconcile(
        self, leads: Callable[[], bool], progress: Callable[[Trust], Awaitable[Progress]]
    ) -> None:
        secret = self._secret.item
        if secret is not self._read:  # in a thread, since checking an RSA key takes long
            self._stored = await asyncio.to_thread(load, secret, Rotation.decode, "issuer-unusable")
            self._read = secret
        if self._users is not None:
            await self._users.refresh()
        stored, requests = self._stored, requests_in(secret)
        if stored is None:
            await self._refill(secret)
            return
        self._use(stored)
        if not leads():
            return
        if REVOKE in requests and self._users is not None and self._users.problem and stored.issuer.source:
            self._report_blocked(self._users.problem)
            requests = set()  # they stay until there is another issuer than the one that may have leaked
        else:
            self._blocked_by = ""
        wanted = self._follow(stored, requests, datetime.now(UTC))
        if wanted is stored and (stored.successor or stored.old_roots):
            followed = await progress(stored.trust)
            wanted = stored.advance(datetime.now(UTC), followed.all_trust, followed.all_renewed)
        if (wanted is not stored or requests) and self._secret.item is secret:
            await save(self._api, self._secret, self._name, wanted.encode(), answered=bool(requests))

    def _report_blocked(self, problem: BadIssuer) -> None:
        if str(problem) != self._blocked_by:
            self._blocked_by = str(problem)
            _log.warning("revoke-waiting", extra={"fields": {"cause": f"your issuer is unusable: {problem}"}})

    async def _refill(self, secret: Object | None) -> None:
        """With what this replica remembers, if anything. Like any change, it counts once it is read back."""
        now, users = datetime.now(UTC), self._users and self._users.issuer
        wanted = self._rotation or Rotation.begin(users or Issuer.generate(now), now)
        if self._secret.item is secret:
            await save(self._api, self._secret, self._name, wanted.encode(), answered=False)

    def _follow(self, stored: Rotation, requests: set[str], now: datetime) -> Rotation:
        """`stored` itself, unless a request or the user's Secret changes it."""
        if self._users is not None and self._users.issuer is not None:
            issuer = self._users.issuer
        elif self._users is not None and (latest := stored.successor or stored.issuer).source:
            issuer = latest  # the last good one
        else:
            issuer = stored.own_issuer(now, fresh=bool(requests & {ROTATE, REVOKE}))
        if issuer.source and ROTATE in requests:
            cause = f"the issuer is yours: replace it in the Secret {issuer.source}"
            _log.warning("root-not-rotated", extra={"fields": {"cause": cause}})
        if REVOKE in requests:
            if set(stored.issuer.roots) & set(issuer.roots):
                cause = f"the Secret {issuer.source} still has it"
                _log.warning("root-not-revoked", extra={"fields": {"cause": cause}})
            return stored.revoke(issuer, now)
        wanted = stored.move_to(issuer, now)
        return wanted.renew(now) if RENEW in requests else wanted

    def _use(self, rotation: Rotation) -> None:
        if rotation is self._rotation:
            return
        self._rotation = rotation
        for kind, each in _authorities(rotation.issuer).items():
            lifetime = each.not_valid_after_utc - each.not_valid_before_utc
            metrics.AUTHORITY_EXPIRY.labels(kind).set(each.not_valid_after_utc.timestamp())
            metrics.AUTHORITY_LIFETIME.labels(kind).set(lifetime.total_seconds())
        fields = {
            "issuer": rotation.issuer.chain[0].subject.rfc4514_string(),
            "expires": rotation.issuer.expires.isoformat(),
            "next": rotation.successor.chain[0].subject.rfc4514_string() if rotation.successor else "",
            "oldRoots": len(rotation.old_roots),
        }
        _log.info("issuer-loaded", extra={"fields": fields})
        self.ready.set()
        self.on_change()


class _UsersIssuer:
    """What the Secret of `identity.issuerSecret` holds: an issuer that works, or a problem."""

    def __init__(self, watch: ObjectWatch, name: str) -> None:
        self.name = name
        self.issuer: Issuer | None = None
        self.problem: BadIssuer | None = None
        self._watch = watch
        self._read: Object | None = None
        self._decoded: Issuer | None = None
        self._due = 0.0

    async def refresh(self) -> None:
        secret = self._watch.item
        if secret is not self._read:
            self._read, self._decoded = secret, None
        elif time.monotonic() < self._due:
            return
        self._due = time.monotonic() + RECHECK_SECONDS
        try:
            self.issuer, self.problem = await asyncio.to_thread(self._check, secret), None
        except BadIssuer as error:
            if str(error) != str(self.problem):
                _log.warning("issuer-rejected", extra={"fields": {"secret": self.name, "cause": str(error)}})
            self.issuer, self.problem = None, error
        for reason in get_args(Reason):
            metrics.ISSUER_REJECTED.labels(reason).set(bool(self.problem and self.problem.reason == reason))

    def _check(self, secret: Object | None) -> Issuer:
        if secret is None:
            raise BadIssuer("missing", "there is no such Secret")
        self._decoded = self._decoded or Issuer.decode(files_of(secret), self.name)
        self._decoded.check(datetime.now(UTC))
        return self._decoded


def _authorities(issuer: Issuer) -> dict[str, x509.Certificate]:
    return {"issuer": issuer.first_to_expire, "root": issuer.root}
