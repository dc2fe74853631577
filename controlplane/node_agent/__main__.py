"""What the DaemonSet runs. It listens on no port."""

import logging
import os
import signal
import sys
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Final

from controlplane.node_agent.agent import Agent
from controlplane.node_agent.processes import Processes
from controlplane.node_agent.watch import ApiServer, PodWatch
from sidecar.intercept import rules
from sidecar.telemetry.logs import log_as_json

READY_FILE: Final = Path("/var/run/spillway/ready")  # for the readiness probe
_CREDENTIALS: Final = Path("/var/run/secrets/kubernetes.io/serviceaccount")
_log = logging.getLogger("spillway")


def main() -> None:
    log_as_json()
    try:
        node = os.environ["SPILLWAY_NODE_NAME"]
        host, port = os.environ["KUBERNETES_SERVICE_HOST"], int(os.environ["KUBERNETES_SERVICE_PORT"])
    except KeyError as error:
        sys.exit(f"spillway: the node agent runs in the chart's DaemonSet, which sets {error}")
    try:
        READY_FILE.unlink(missing_ok=True)
        agent = Agent(Processes())
        _try_loading()
    except OSError as error:
        sys.exit(
            "spillway: the node agent needs hostPID, a network of its own, the capabilities SYS_PTRACE, "
            f"SYS_ADMIN and NET_ADMIN, and no AppArmor or SELinux confinement: {error}"
        )
    watch = PodWatch(ApiServer(host, port, _CREDENTIALS), node, agent.pods, _become_ready)

    signal.signal(
        signal.SIGTERM, lambda *_: os._exit(0)
    )  # a load is one transaction, so none is left half done
    ended = threading.Event()
    for job in watch.run, agent.run:
        threading.Thread(target=_run, args=(job, ended), daemon=True).start()
    ended.wait()
    sys.exit(1)  # and the kubelet starts it again


def _try_loading() -> None:
    """In a namespace made for this, so that an agent that cannot work on this node never looks ready."""
    rules.load(rules.ruleset(user=1, group=1, addresses=[]), ["unshare", "--net"])


def _become_ready() -> None:
    if not READY_FILE.exists():
        READY_FILE.touch()
        _log.info("ready")


def _run(job: Callable[[], None], ended: threading.Event) -> None:
    try:
        job()
    except Exception:
        _log.exception("failed")
    finally:
        ended.set()


if __name__ == "__main__":
    main()
