"""The access log: a JSON line for each request, with no header, query string or credential."""

import json
import re
from datetime import UTC, datetime
from typing import Final, TextIO

from sidecar.telemetry.events import Event
from sidecar.telemetry.observer import RequestEnded

MAX_PATH: Final = 1024
_PATH: Final = re.compile(rb"(?:[A-Za-z][-+.\w]*://[^/?#]*|[^/?#]*@)?([^?#;]*)")


class AccessLog:
    def __init__(self, stream: TextIO) -> None:
        self._stream = stream

    def on_request_ended(self, event: RequestEnded) -> None:
        path = _PATH.findall(event.target)[0][:MAX_PATH]
        line = {
            "time": datetime.now(UTC).isoformat(timespec="milliseconds"),
            "event": "request",
            "method": event.method[:32].decode("latin-1"),
            "path": path.decode(errors="backslashreplace"),
            "role": event.role,
            "service": event.service,
            "route": event.route,
            "peer": event.peer,
            "identity": event.identity,
            "status": max(event.status, 0),
            "duration_ms": round(event.seconds * 1000, 2),
            "attempts": event.attempts,
            "reason": event.reason,
            "fallback": event.fallback,
        }
        print(json.dumps(line), file=self._stream, flush=True)

    def on_guard_changed(self, event: Event) -> None:
        """The sidecar's own log has those."""
