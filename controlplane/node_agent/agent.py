"""Looks for init containers that wait, and loads their pods' rules.

It need not remember what it has loaded: a process that waits has no rules, and one that gets them exits. So a
restart of the agent, a new sandbox and a reboot are all the same case.
"""

import logging
import threading
import time
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from typing import Final, NamedTuple, NoReturn

from controlplane.node_agent.pods import Pod, Pods
from controlplane.node_agent.processes import Processes
from sidecar.intercept import rules

MAX_LOADS: Final = 4  # at once; and one for each pod
FIRST_BACKOFF: Final = 1.0  # between the loads for one pod
MAX_BACKOFF: Final = 30.0
HURRY_SECONDS: Final = 15.0  # after news of a pod that is starting
_UNKNOWN_SECONDS: Final = 10.0  # how long the watch may lag before that is logged, and between such lines
_MAX_CAUSE_CHARACTERS: Final = 500
_log = logging.getLogger("spillway")


class Pace(NamedTuple):
    """The pause between sweeps, which grows with the number of processes."""

    share_of_core: float
    least: float
    most: float

    def pause(self, sweep_seconds: float) -> float:
        return min(max(sweep_seconds / self.share_of_core, self.least), self.most)


HURRIED: Final = Pace(0.1, 0.05, 0.5)
IDLE: Final = Pace(0.005, 2.0, 10.0)  # for a new sandbox of which the API server has said nothing


@dataclass
class _Attempt:
    load: Future[None]
    backoff: float
    next_at: float


class Agent:
    def __init__(self, processes: Processes) -> None:
        self.pods = Pods(self._hurry)
        self._processes = processes
        self._loaders = ThreadPoolExecutor(MAX_LOADS)
        self._attempts: dict[str, _Attempt] = {}  # by uid
        self._hurried_until = 0.0
        self._woken = threading.Event()
        self._unknown_since: float | None = None

    def run(self) -> NoReturn:
        while True:
            self._woken.clear()
            cpu_before = time.thread_time()
            self.sweep(time.monotonic())
            cost = time.thread_time() - cpu_before
            time.sleep(HURRIED.pause(cost))
            if time.monotonic() > self._hurried_until:
                self._woken.wait(IDLE.pause(cost))

    def sweep(self, now: float) -> list[Future[None]]:
        """Returns the loads that it has started."""
        waiters = self._processes.waiters()
        pods = {uid: pod for uid in waiters if (pod := self.pods.get(uid))}
        self._note_unknown([pid for uid, pid in waiters.items() if uid not in pods], now)
        due = {uid for uid, last in self._attempts.items() if last.load.done() and now >= last.next_at}
        for uid in due - pods.keys():
            del self._attempts[uid]
        started = []
        for uid, pod in pods.items():
            last = self._attempts.get(uid)
            if last is None or uid in due:
                backoff = min(last.backoff * 2, MAX_BACKOFF) if last else FIRST_BACKOFF
                started.append(self._loaders.submit(self._load, waiters[uid], pod))
                self._attempts[uid] = _Attempt(started[-1], backoff, now + backoff)
        return started

    def _hurry(self) -> None:
        self._hurried_until = time.monotonic() + HURRY_SECONDS
        self._woken.set()

    def _load(self, pid: str, pod: Pod) -> None:
        fields = {"pod": pod.name}
        try:
            with self._processes.network_of(pid, pod) as network:
                entering = ["nsenter", f"--net=/proc/self/fd/{network.namespace}"]
                rules.load(pod.ruleset(network.addresses), entering, [network.namespace])
        except (OSError, ValueError) as error:
            _log.warning(
                "load-failed", extra={"fields": fields | {"cause": str(error)[:_MAX_CAUSE_CHARACTERS]}}
            )
        except Exception:  # or the future would keep it to itself
            _log.exception("load-failed", extra={"fields": fields})
        else:
            _log.info("loaded", extra={"fields": fields})

    def _note_unknown(self, pids: list[str], now: float) -> None:
        if not pids:
            self._unknown_since = None
        elif self._unknown_since is None:
            self._unknown_since = now
        elif now - self._unknown_since >= _UNKNOWN_SECONDS:
            self._unknown_since = now
            cause = "a process waits, and its cgroup names no pod of this node that asks for rules"
            _log.warning("pod-unknown", extra={"fields": {"pid": pids[0], "cause": cause}})
