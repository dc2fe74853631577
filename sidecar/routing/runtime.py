"""What all the destinations of one sidecar share."""

from random import Random

from sidecar.clock import Clock
from sidecar.routing.access.refusal_log import RefusalLog
from sidecar.routing.budget import BufferBudget
from sidecar.routing.inheritance import Inheritance
from sidecar.routing.rate_limits import SharedLimits
from sidecar.routing.stale import StaleCache
from sidecar.telemetry.counters import Stats
from sidecar.telemetry.observer import Observer
from sidecar.telemetry.recorder import StatsRecorder


class Runtime:
    def __init__(self, clock: Clock, rng: Random, stats: Stats, buffers: BufferBudget) -> None:
        self.clock = clock
        self.rng = rng
        self.stats = stats
        self.buffers = buffers
        self.stale = StaleCache()
        self.inheritance = Inheritance()
        self.refusals = RefusalLog("access-refused")
        self.shadow_refusals = RefusalLog("access-would-refuse")
        self.shared_limits: SharedLimits | None = None
        self.observers: list[Observer] = [StatsRecorder(stats)]
        self.short_of_memory = False

    def in_flight(self) -> int:
        return sum(route.in_flight for route in self.stats.routes.values())
