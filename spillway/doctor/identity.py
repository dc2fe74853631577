"""Diagnoses the issuer and the sidecars' certificates. Objects in, diagnoses out."""

from collections.abc import Iterator

from spillway.doctor.diagnosis import Diagnosis
from spillway.kubectl import Object

_HOUR = 3600
_DAY = 86_400
# As the alerts have them.
_AUTHORITY_WARNING = 30 * _DAY  # or a quarter of its life, if that is less: cert-manager renews at a third
_SIDECAR_WARNING = 8 * _HOUR
_SLOW_ROTATION = 300


def issuer(report: Object, system: str, now: float) -> Iterator[Diagnosis]:
    """Nothing for a control plane that is too old to have one."""
    if (state := report.get("issuer")) is None:
        return
    source = state["source"]
    origin = f"from the Secret {source}" if source else "the control plane's own"
    if state["problem"]:
        message = f"the Secret {state['wantedSource']} cannot be used: {state['problem']}"
        remedy = (
            f"Mend it in the namespace {system}. Meanwhile the last good issuer signs, which is {origin}."
        )
        yield Diagnosis("error", "Issuer", message, remedy)
    validity = {kind.capitalize(): span for kind, span in state["validity"].items()}
    if validity["Issuer"] == validity["Root"]:
        del validity["Root"]
    for subject, (start, end) in validity.items():
        if end - now >= min(_AUTHORITY_WARNING, (end - start) / 4):
            whose = f"it is {origin}, and" if subject == "Issuer" else "it"
            yield Diagnosis("ok", subject, f"{whose} is valid for {_span(end - now)}")
            continue
        remedy = f"Renew it in the Secret {source}." if source else "See the control plane's log."
        yield _expiry(subject, "it", end - now, f"No sidecar's certificate outlives it. {remedy}")
    if (since := state["rotatingSince"]) is not None:
        slow = now - since > _SLOW_ROTATION
        remedy = "It waits up to a day for those that are cut off; see `rotation-waiting` in the log."
        message = f"a new root has been waiting for {_span(now - since)} for every sidecar to trust it"
        yield Diagnosis("warning" if slow else "ok", "Root", message, remedy if slow else "")


def certificate(subject: str, status: Object, logs: str, now: float) -> Iterator[Diagnosis]:
    """`status` is what a connected sidecar says of itself."""
    cause = f": {status['problem']}" if status["problem"] else ""
    if not status["expires"]:
        message = f"its sidecar has no certificate, so the pod is not ready{cause}"
        yield Diagnosis("error" if cause else "warning", subject, message, f"See: {logs}")
    elif status["expires"] - now < _SIDECAR_WARNING:
        found = _expiry(
            subject, "its certificate", status["expires"] - now, f"Check the issuer, and see: {logs}"
        )
        yield found._replace(message=found.message + cause)
    elif cause:
        yield Diagnosis("warning", subject, f"its certificate could not be renewed{cause}", f"See: {logs}")
    if failing := ", ".join(f"{result} (as the {role})" for role, result in status["failing"]):
        message = f"handshakes failed in the last five minutes: {failing}"
        yield Diagnosis("warning", subject, message, f"Look for handshake-failed in: {logs}")


def _expiry(subject: str, what: str, left: float, remedy: str) -> Diagnosis:
    if left <= 0:
        return Diagnosis("error", subject, f"{what} has expired", remedy)
    return Diagnosis("warning", subject, f"{what} expires in {_span(left)}", remedy)


def _span(seconds: float) -> str:
    for unit, name in ((_DAY, "days"), (_HOUR, "hours"), (60, "minutes")):
        if seconds >= 2 * unit:
            return f"{int(seconds // unit)} {name}"
    return f"{max(0, int(seconds))} s"
