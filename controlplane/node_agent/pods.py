"""What the API server says of this node's pods. Anyone may have written a spec, so all of it is checked."""

import logging
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Final

from sidecar.intercept import rules, waiter

Object = dict[str, Any]

MAX_PODS = 1024
MAX_ARGUMENT_CHARACTERS: Final = 20_000  # three full lists of skips take 17,500
_MAX_ID: Final = 2**31 - 1  # as in Kubernetes
_log = logging.getLogger("spillway")


@dataclass(frozen=True, slots=True)
class Pod:
    """One that asks for rules. It has only what cannot be edited, so no label or annotation."""

    uid: str
    name: str  # namespace/name
    arguments: str  # of its init container, a line each. Unchecked
    has_user_namespace: bool

    def ruleset(self, addresses: Sequence[rules.IpAddress]) -> str:
        """Raises ValueError."""
        if len(self.arguments) > MAX_ARGUMENT_CHARACTERS:
            raise ValueError(f"the arguments of {waiter.NAME} are over {MAX_ARGUMENT_CHARACTERS} characters")
        given = dict(line.partition("=")[::2] for line in self.arguments.splitlines())
        if (revision := given.pop("--revision", "")) != str(rules.REVISION):
            raise ValueError(
                f"the pod needs revision {revision!r} of the rules, and this agent has {rules.REVISION}; "
                "upgrade the agent, or recreate the pod"
            )
        script = rules.ruleset(
            user=_parse_id(given.pop("--user", "")),
            group=_parse_id(given.pop("--group", "")),
            addresses=addresses,
            skip_inbound_ports=rules.parse_ports(given.pop("--skip-inbound-ports", "")),
            skip_outbound_ports=rules.parse_ports(given.pop("--skip-outbound-ports", "")),
            skip_outbound_ranges=rules.parse_networks(given.pop("--skip-outbound-ranges", "")),
        )
        if given:  # without it, these would not be the rules that the pod asked for
            raise ValueError(f"this agent does not know the argument {min(given)!r}; upgrade the agent")
        return script


def _parse_id(text: str) -> int:
    if not re.fullmatch(r"[0-9]{1,10}", text) or int(text) > _MAX_ID:
        raise ValueError(f"{text!r} is not a user or group id")
    return int(text)


class Pods:
    """By uid. One thread writes, and others may `get`.

    What is kept of a pod never changes, so one that is remembered for too long does no harm.
    """

    def __init__(self, on_starting: Callable[[], None]) -> None:
        """`on_starting` hears of each change to a pod whose init container is yet to finish."""
        self._on_starting = on_starting
        self._pods: dict[str, Pod] = {}

    def get(self, uid: str) -> Pod | None:
        return self._pods.get(uid)

    def put(self, item: Object) -> bool:
        """Whether it is kept."""
        pod = _parse(item)
        if pod is None:
            return False
        if pod.uid not in self._pods and len(self._pods) >= MAX_PODS:
            _log.warning("too-many-pods", extra={"fields": {"pod": pod.name, "limit": MAX_PODS}})
            return False
        self._pods[pod.uid] = pod
        state = _ours(item.get("status", {}).get("initContainerStatuses")).get("state", {})
        if state.get("terminated", {}).get("exitCode") != 0:
            self._on_starting()
        return True

    def remove(self, item: Object) -> None:
        self._pods.pop(item["metadata"]["uid"], None)

    def keep_only(self, uids: set[str]) -> None:
        self._pods = {uid: pod for uid, pod in self._pods.items() if uid in uids}


def _parse(item: Object) -> Pod | None:
    metadata, spec = item["metadata"], item["spec"]
    command, *arguments = _ours(spec.get("initContainers")).get("args") or [""]
    if command != waiter.COMMAND or spec.get("hostNetwork"):
        return None
    return Pod(
        uid=metadata["uid"],
        name=f"{metadata['namespace']}/{metadata['name']}",
        arguments="\n".join(arguments)[: MAX_ARGUMENT_CHARACTERS + 1],
        has_user_namespace=spec.get("hostUsers") is False,
    )


def _ours(containers: list[Object] | None) -> Object:
    return next((each for each in containers or () if each.get("name") == waiter.NAME), {})
