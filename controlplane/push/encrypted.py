"""The ClusterIPs whose pods all have an identity. Every sidecar holds them, for a dial with no answer."""

import asyncio
import logging
import time
from collections import Counter, deque
from collections.abc import Callable

from controlplane.push.cache import SLICE_SECONDS
from controlplane.resolve.cluster import Cluster
from controlplane.resolve.identities import encrypted_ips
from controlplane.resolve.index import Key
from sidecar.policy.push import MAX_ENCRYPTED, Encrypted, pack_ips

PAUSE_SECONDS = 0.5  # between editions, or longer, since each is news to every sidecar
PUSHES_PER_SECOND = 100
MAX_CHANGES = 16  # editions that are remembered; a sidecar that is further behind gets the whole set
_log = logging.getLogger("spillway")


class _Entry:
    """One Service's part of the set."""

    __slots__ = ("_changed", "created", "ips", "key")

    def __init__(self, key: Key, changed: Callable[["_Entry"], None]) -> None:
        self.key = key
        self.created = ""
        self.ips: tuple[str, ...] = ()
        self._changed = changed

    def invalidate(self) -> None:
        self._changed(self)


class EncryptedServices:
    def __init__(self, cluster: Cluster) -> None:
        """Before `cluster` has any object."""
        self.edition = 0
        self.ready = asyncio.Event()  # until then, the set would tell sidecars that nothing is encrypted
        self._cluster = cluster
        self._services = cluster.services.index(lambda _: [()])
        self._entries: dict[Key, _Entry] = {}
        self._dirty: set[_Entry] = set()
        self._may_have_new = True
        self._holders = Counter[str]()  # two, while a new list has yet to show that one was deleted
        self._ips = frozenset[str]()
        self._changes = deque[frozenset[str]](maxlen=MAX_CHANGES)
        self._news: dict[int | None, Encrypted] = {}
        self._wake = asyncio.Event()

    def invalidate(self) -> None:
        self._may_have_new = True
        self._wake.set()

    def since(self, edition: int | None) -> Encrypted:
        """What a sidecar lacks that has `edition`, or has none."""
        if edition is not None and self.edition - edition > len(self._changes):
            edition = None
        if edition not in self._news:
            if edition is None:
                self._news[edition] = Encrypted(whole=pack_ips(self._ips))
            else:
                changed = frozenset[str]().union(*list(self._changes)[edition - self.edition :])
                added, removed = sorted(changed & self._ips), sorted(changed - self._ips)
                self._news[edition] = Encrypted(added=added, removed=removed)
        return self._news[edition]

    async def run(self, on_change: Callable[[], None], sidecars: Callable[[], int]) -> None:
        """Start it when the cluster has been listed."""
        while True:
            self._wake.clear()
            if await self._refresh() and self._publish():
                on_change()
            self.ready.set()
            await asyncio.sleep(max(PAUSE_SECONDS, sidecars() / PUSHES_PER_SECOND))
            await self._wake.wait()

    async def _refresh(self) -> bool:
        """Whether any Service's part changed."""
        if self._may_have_new:
            self._may_have_new = False
            for service in self._cluster.tracker.track(self, lambda: self._services[()]):
                if service.key not in self._entries:
                    self._entries[service.key] = _Entry(service.key, self._schedule)
                    self._dirty.add(self._entries[service.key])
        changed, pause_at = False, time.monotonic() + SLICE_SECONDS
        for entry in list(self._dirty):
            self._dirty.remove(entry)
            changed |= self._recompute(entry)
            if time.monotonic() > pause_at:
                await asyncio.sleep(0)
                pause_at = time.monotonic() + SLICE_SECONDS
        return changed

    def _schedule(self, entry: _Entry) -> None:
        self._dirty.add(entry)
        self._wake.set()

    def _recompute(self, entry: _Entry) -> bool:
        cluster = self._cluster

        def compute() -> tuple[str, ...] | None:
            service = cluster.services.get(entry.key)
            if service is None:
                return None
            entry.created = service.created
            return encrypted_ips(cluster, service, before=entry.ips == service.cluster_ips)

        try:
            ips = cluster.tracker.track(entry, compute)
        except Exception:  # one namespace's odd object must not stop the updates of all
            _log.exception("resolve-failed", extra={"fields": {"service": "/".join(entry.key)}})
            return False
        if ips is None:
            cluster.tracker.forget(self._entries.pop(entry.key))
        before, entry.ips = entry.ips, ips or ()
        self._holders.subtract(before)
        self._holders.update(entry.ips)
        return before != entry.ips

    def _publish(self) -> bool:
        self._holders = +self._holders
        ips = frozenset(self._holders)
        if len(ips) > MAX_ENCRYPTED:  # the oldest keep their places
            entries = sorted(self._entries.values(), key=lambda each: each.created)
            ips = frozenset([ip for each in entries for ip in each.ips][:MAX_ENCRYPTED])
        if left_out := len(self._holders) - len(ips):
            _log.warning("encrypted-services-incomplete", extra={"fields": {"addresses": left_out}})
        if ips == self._ips:
            return False
        self._changes.append(ips ^ self._ips)
        self._ips, self._news = ips, {}
        self.edition += 1
        return True
