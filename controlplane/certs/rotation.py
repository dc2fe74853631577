"""Which issuer signs, which roots sidecars trust, and how one issuer follows another. Does no I/O.

An issuer with a new root is first only trusted, and signs once every sidecar has that root. The old root
leaves once every sidecar has renewed. Neither step waits longer than a certificate lives: roots come with
each certificate, so a sidecar that has missed the news for that long has no valid one.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from functools import cached_property
from typing import NamedTuple, Self

from cryptography import x509
from pydantic import AwareDatetime, BaseModel, ValidationError

from controlplane.certs.issuer import BACKDATE, LEAF_LIFETIME, Issuer
from controlplane.certs.parts import certificates_pem
from sidecar.policy.push import Trust

ROTATE_AFTER = timedelta(days=120)
PATIENCE = LEAF_LIFETIME + 2 * BACKDATE
LAST_HANDSHAKES = timedelta(seconds=15)  # for those that began with a certificate of the old root
LAST_CHANCE = timedelta(minutes=10)  # this close to an issuer's end, its successor waits for nobody
CLOCK_SKEW = timedelta(minutes=1)
MAX_OLD_ROOTS = 64  # past it, a successor waits
_NEXT = "next-"


class OldRoot(NamedTuple):
    certificate: x509.Certificate
    until: datetime


class _Record(BaseModel):
    epoch: int
    source: str
    next_source: str
    next_since: AwareDatetime | None
    old_roots: list[tuple[str, AwareDatetime]]


@dataclass(frozen=True, repr=False, eq=False)
class Rotation:
    issuer: Issuer
    epoch: int  # a sidecar whose certificate is from an earlier one renews it
    successor: Issuer | None = None
    successor_since: datetime | None = None
    old_roots: tuple[OldRoot, ...] = ()

    @classmethod
    def begin(cls, issuer: Issuer, now: datetime) -> Self:
        return cls(issuer, _epoch_at(now))

    @classmethod
    def decode(cls, files: Mapping[str, bytes]) -> Self:
        """Raises ValueError."""
        try:
            record = _Record.model_validate_json(files.get("state.json", b""))
        except ValidationError:
            raise ValueError("state.json is missing or malformed") from None
        successor = None
        if record.next_since is not None:
            own = {name.removeprefix(_NEXT): each for name, each in files.items() if name.startswith(_NEXT)}
            successor = Issuer.decode(own, record.next_source)
        old = (OldRoot(x509.load_pem_x509_certificate(pem.encode()), at) for pem, at in record.old_roots)
        return cls(
            Issuer.decode(files, record.source), record.epoch, successor, record.next_since, tuple(old)
        )

    def encode(self) -> dict[str, bytes]:
        record = _Record(
            epoch=self.epoch,
            source=self.issuer.source,
            next_source=self.successor.source if self.successor else "",
            next_since=self.successor_since,
            old_roots=[(certificates_pem([root]).decode(), until) for root, until in self.old_roots],
        )
        successor = self.successor.encode() if self.successor else {}
        return {
            **self.issuer.encode(),
            **{_NEXT + name: content for name, content in successor.items()},
            "state.json": record.model_dump_json().encode(),
        }

    @cached_property
    def trust(self) -> Trust:
        coming = self.successor.roots if self.successor else ()
        roots = {*self.issuer.roots, *coming, *(each.certificate for each in self.old_roots)}
        # In one order, so that a root that only changes its part is no news to anybody.
        return Trust(
            roots=b"".join(sorted(certificates_pem([each]) for each in roots)).decode(), epoch=self.epoch
        )

    def own_issuer(self, now: datetime, fresh: bool = False) -> Issuer:
        """The one to move to when the user brings none."""
        latest = self.successor if self.successor and not self.successor.source else self.issuer
        is_due = now - latest.root.not_valid_before_utc > ROTATE_AFTER
        return Issuer.generate(now) if fresh or is_due or latest.source else latest

    def move_to(self, wanted: Issuer, now: datetime) -> "Rotation":
        if self.successor is not None and wanted.is_same(self.successor):
            return self
        if wanted.is_same(self.issuer):
            return replace(self, successor=None, successor_since=None) if self.successor else self
        if set(wanted.roots) <= set(self.issuer.roots) and _is_valid_on_every_clock(wanted, now):
            return self._hand_over(wanted, now)
        # Or an issuer that is renewed daily under its new root would start the wait again each day.
        has_waited = self.successor is not None and set(wanted.roots) <= set(self.successor.roots)
        return replace(self, successor=wanted, successor_since=self.successor_since if has_waited else now)

    def advance(self, now: datetime, all_trust: bool, all_renewed: bool) -> "Rotation":
        """What is due by now: itself, if nothing is. The flags say how far sidecars have followed `trust`."""
        if self.successor is not None and self.successor_since is not None:
            if self.successor.expires <= now:
                return replace(self, successor=None, successor_since=None)
            has_waited = now > min(self.successor_since + PATIENCE, self.issuer.expires - LAST_CHANCE)
            is_trusted = all_trust or set(self.successor.roots) <= set(self.issuer.roots)
            is_ready = is_trusted and _is_valid_on_every_clock(self.successor, now)
            if (is_ready or has_waited) and len(self.old_roots) < MAX_OLD_ROOTS:
                return self._hand_over(self.successor, now)
        old = tuple(
            OldRoot(root, min(until, now + LAST_HANDSHAKES) if all_renewed else until)
            for root, until in self.old_roots
            if until > now
        )
        return self if old == self.old_roots else replace(self, old_roots=old)

    def renew(self, now: datetime) -> "Rotation":
        return replace(self, epoch=self._next_epoch(now))

    def revoke(self, wanted: Issuer, now: datetime) -> "Rotation":
        """Trusts only `wanted`, at once."""
        return Rotation(wanted, self._next_epoch(now))

    def _hand_over(self, issuer: Issuer, now: datetime) -> "Rotation":
        old = dict(self.old_roots) | dict.fromkeys(self.issuer.roots, now + PATIENCE)
        kept = tuple(OldRoot(root, until) for root, until in old.items() if root not in issuer.roots)
        return Rotation(issuer, self._next_epoch(now), old_roots=kept)

    def _next_epoch(self, now: datetime) -> int:
        return max(self.epoch + 1, _epoch_at(now))


def _is_valid_on_every_clock(issuer: Issuer, now: datetime) -> bool:
    """cert-manager does not backdate, so a node that lags would refuse what a new issuer signs."""
    return all(each.not_valid_before_utc <= now - CLOCK_SKEW for each in issuer.chain)


def _epoch_at(now: datetime) -> int:
    """From the clock, so that epochs also rise when the Secret is lost."""
    return int(now.timestamp() * 1000)
