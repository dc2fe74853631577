"""The init container of a pod whose rules the node agent loads. It holds all other containers back."""

import signal
import sys
import time
from pathlib import Path
from typing import Final

from sidecar.intercept.proof import rules_are_loaded

# Agents and pods of different releases meet, so these two never change.
COMMAND: Final = "await-rules"
NAME: Final = "spillway-init"  # of the container, and of the process, which is how it asks the agent

_USUAL_SECONDS: Final = 3.0
_QUICK_POLL_SECONDS: Final = 0.02
_SLOW_POLL_SECONDS: Final = 0.2
_WHAT: Final = "the node agent to load this pod's nftables rules"
_ADVICE: Final = (
    "See whether this node has a ready pod of the DaemonSet spillway-node-agent, and read its log. "
    "If nodeAgent.enabled has been switched off, recreate this pod"
)


def wait_for_rules() -> None:
    """Never gives up: an exit would fail a Job, and have other pods back off for minutes.

    The log's last lines become the termination message.
    """
    started = time.monotonic()
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(f"spillway: stopped while waiting for {_WHAT}"))
    Path("/proc/self/comm").write_text(NAME)
    _say(f"waiting for {_WHAT}")
    is_late = False
    while not rules_are_loaded():
        if not is_late and time.monotonic() - started > _USUAL_SECONDS:
            is_late = True
            _say(f"still waiting. {_ADVICE}")
        time.sleep(_SLOW_POLL_SECONDS if is_late else _QUICK_POLL_SECONDS)
    _say(f"the rules are in force, after {time.monotonic() - started:.2f} s")


def _say(text: str) -> None:
    print(f"spillway: {text}", file=sys.stderr, flush=True)
