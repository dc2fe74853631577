"""Says who is refused, or in shadow mode would be. The counters cannot, since their labels are bounded."""

import logging
import math
from typing import Final

from sidecar.routing.access.control import Grant
from sidecar.routing.exchange import Downstream

PERIOD_SECONDS: Final = 60.0
MAX_LINES: Final = 64  # in a period, for callers with an identity; and as many for those without

_log = logging.getLogger("spillway")


class RefusalLog:
    """One line in a period for each caller and each place in a policy."""

    def __init__(self, event: str) -> None:
        self._event = event
        self._began_at = -math.inf
        # Apart, so that a scan from many addresses hides no workload.
        self._identities: set[tuple[str, str, str, str]] = set()
        self._addresses: set[tuple[str, str, str, str]] = set()

    def add(self, service: str, grant: Grant, caller: Downstream, now: float) -> None:
        identity, peer = caller.identity, caller.peer
        if now - self._began_at >= PERIOD_SECONDS:
            self._began_at = now
            self._identities.clear()
            self._addresses.clear()
        told = self._identities if identity else self._addresses
        key = (identity or peer, service, grant.policy, grant.rule_name)
        if key in told or len(told) >= MAX_LINES:
            return
        told.add(key)
        fields = {"service": service, "policy": grant.policy, "route": grant.rule_name}
        fields |= {"identity": identity, "peer": peer}
        _log.info(self._event, extra={"fields": {name: value for name, value in fields.items() if value}})
