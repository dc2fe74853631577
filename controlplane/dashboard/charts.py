"""The series behind a Service's or an edge's charts. None is a gap."""

from collections.abc import Iterable
from typing import Any

from controlplane.dashboard.figures import callers_see_most, percentile, share, success, unanswered
from controlplane.dashboard.history import SLOTS, STEP, Totals, add_series
from controlplane.dashboard.queries import PartialResult

Columns = dict[str, list[float]]
Line = list[float | None]

_NOTHING = [0.0] * SLOTS


def charts(results: list[PartialResult], until: int, of_edge: bool) -> dict[str, Any]:
    client, server = (_merged(result.series[role] for result in results) for role in ("client", "server"))
    # A server's sidecar knows accounts and not workloads, so none of its figures belong to one edge.
    server = {} if of_edge else server
    both = _merged([client, server])
    by_callers = callers_see_most(sum(client.get("requests", ())), sum(server.get("requests", ())))
    seen = _by_slot(client if by_callers else server)
    sides = {name: side for name, side in (("callers", client), ("server", server)) if "requests" in side}
    limited = client if "concurrency_limit" in client and "concurrency_limit" not in server else server
    limited = limited or client
    lines: dict[str, dict[str, Line]] = {
        "requests": {name: _rate(side["requests"]) for name, side in sides.items()},
        "success": {name: [success(slot) for slot in _by_slot(side)] for name, side in sides.items()},
        "latency": {f"p{rank}": [percentile(slot, rank / 100) for slot in seen] for rank in (50, 95, 99)},
        "refusals": _rates(both, "refused:"),
        "retries": {
            name: _rate(client[column])
            for name, column in (("retries", "retries"), ("denied", "retries_denied"), ("hedges", "hedges"))
            if column in client
        },
        "fallbacks": _rates(both, "fallback:"),
        "throttle": _levels(client, {"probability": "throttle_probability"}),
        "concurrency": _levels(
            limited | {"admitted": _admitted(limited)},
            {"in flight": "admitted", "limit": "concurrency_limit", "queued": "queued_requests"},
        ),
        "ejected": _levels(client, {"ejected": "ejected_endpoints", "all pods": "endpoints"}),
    }
    if lines["fallbacks"]:
        own = [round(1 - share(unanswered(slot), slot), 5) if slot.get("requests") else None for slot in seen]
        lines["success"]["without fallbacks"] = own
    # Before a replica started, nothing is known; and a limit is only reported while there is traffic.
    unknown = max(0, int(min(result.started for result in results) // STEP) + 1 - (until - SLOTS))
    for chart in lines.values():
        for name, line in chart.items():
            line[:unknown] = [None] * min(unknown, SLOTS)
            if name in ("limit", "all pods"):
                line[:] = [value or None for value in line]
    return {
        "times": [(slot + 1) * STEP for slot in range(until - SLOTS, until)],
        "breakerOpen": [state > 0 for state in client.get("breaker_state", _NOTHING)],
        "lines": lines,
    }


def _merged(sides: Iterable[Columns]) -> Columns:
    merged: Columns = {}
    for side in sides:
        for column, values in side.items():
            add_series(merged, column, values)
    return merged


def _by_slot(columns: Columns) -> list[Totals]:
    return [{name: values[slot] for name, values in columns.items()} for slot in range(SLOTS)]


def _admitted(side: Columns) -> list[float]:
    """A sidecar counts queued requests as in flight, but a limit does not."""
    pairs = zip(side.get("in_flight", _NOTHING), side.get("queued_requests", _NOTHING), strict=True)
    return [max(0.0, in_flight - queued) for in_flight, queued in pairs]


def _rate(counts: list[float]) -> Line:
    return [round(count / STEP, 3) for count in counts]


def _rates(columns: Columns, prefix: str) -> dict[str, Line]:
    names = sorted(name for name in columns if name.startswith(prefix))
    return {name.removeprefix(prefix): _rate(columns[name]) for name in names}


def _levels(columns: Columns, names: dict[str, str]) -> dict[str, Line]:
    return {
        name: [round(value, 4) for value in columns[column]]
        for name, column in names.items()
        if column in columns
    }
