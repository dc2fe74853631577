"""PromQL that the dashboards share. `where` is a list of label matchers, and `by` a list of labels."""


def total(expression: str, by: str = "") -> str:
    return f"sum by ({by}) ({expression})" if by else f"sum({expression})"


def rate(counter: str, where: str = "", by: str = "") -> str:
    matchers = f"{{{where}}}" if where else ""
    return total(f"rate(spillway_{counter}{matchers}[$__rate_interval])", by)


def quantile(fraction: float, histogram: str, where: str = "", by: str = "") -> str:
    buckets = rate(f"{histogram}_bucket", where, f"le, {by}" if by else "le")
    return f"histogram_quantile({fraction}, {buckets})"


def latency(fraction: float, where: str, by: str = "") -> str:
    return quantile(fraction, "request_duration_seconds", where, by)


def share(counter: str, where: str, by: str = "") -> str:
    """Per request. An idle service has no share, rather than NaN."""
    return f"{rate(counter, where, by)} / ({rate('requests_total', where, by)} > 0)"


def failed(where: str, by: str = "") -> str:
    failures = rate("requests_total", f'{where}, code=~"5xx|none"', by)
    finished = rate("requests_total", f'{where}, code!="cancelled"', by)
    return f"{failures} / ({finished} > 0)"


def plain_text(where: str, by: str = "") -> str:
    """The share of requests. A sidecar that is too old to count identities encrypts none."""
    plain = f'rate(spillway_identity_requests_total{{{where}, identity="none"}}[$__rate_interval])'
    every = f"rate(spillway_requests_total{{{where}}}[$__rate_interval])"
    known = f"rate(spillway_identity_requests_total{{{where}}}[$__rate_interval])"
    old = f"({every} unless on (job, instance) spillway_links)"
    return f"{total(f'{plain} or {old}', by)} / ({total(f'{known} or {old}', by)} > 0)"


def of_process(expression: str, marker: str) -> str:
    """Every exporter has process_* metrics: keep those of the targets that also expose `marker`."""
    return f"{expression} and on (job, instance) {marker}"
