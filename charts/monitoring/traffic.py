"""The columns that sum up a service, a route or a caller."""

from charts.monitoring.panels import Column
from charts.monitoring.queries import failed, latency, plain_text, rate, share

FAILED_MEANS = "Failed: the caller got a 5xx or a broken connection, after any retry and fallback."


def summary(where: str, by: str) -> list[Column]:
    return [
        Column("Requests", rate("requests_total", where, by), "reqps"),
        Column("Failed", failed(where, by), "percentunit", 0.01),
        Column("Refused", share("refusals_total", where, by), "percentunit", 0.01),
        Column("Fallbacks", share("fallbacks_total", where, by), "percentunit", 0.01),
        Column("Plain text", plain_text(where, by), "percentunit"),
        Column("p50", latency(0.5, where, by), "s"),
        Column("p99", latency(0.99, where, by), "s"),
    ]
