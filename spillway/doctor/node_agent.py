"""Diagnoses the node agent, and the pods that wait for it. Objects in, diagnoses out."""

from collections.abc import Iterator

from controlplane.inject.webhook import NODE_AGENT_VARIABLE
from spillway.doctor.diagnosis import Diagnosis, label, troubles
from spillway.kubectl import Object, is_ready

NAME = "spillway-node-agent"
SELECTOR = "app.kubernetes.io/name=spillway,app.kubernetes.io/component=node-agent"
MAX_AGENTS_LISTED = 10


def may_exist(replicas: list[Object]) -> bool:
    """So that an install without it needs no right to read DaemonSets."""
    variables = (each["name"] for pod in replicas for each in pod["spec"]["containers"][0].get("env", []))
    return not replicas or NODE_AGENT_VARIABLE in variables


def ready_nodes(agents: list[Object]) -> frozenset[str]:
    return frozenset(pod["spec"].get("nodeName", "") for pod in agents if is_ready(pod))


def daemon_set(item: Object, agents: list[Object]) -> Iterator[Diagnosis]:
    status, namespace = item.get("status", {}), item["metadata"]["namespace"]
    ready, wanted = status.get("numberReady", 0), status.get("desiredNumberScheduled", 0)
    message = f"it is ready on {ready} of {wanted} nodes"
    if 0 < wanted <= ready:
        yield Diagnosis("ok", "Node agent", message)
        return
    remedy = f"New injected pods on the others wait. See: kubectl -n {namespace} describe daemonset {NAME}"
    yield Diagnosis("warning" if ready else "error", "Node agent", message, remedy)
    for pod in [pod for pod in agents if not is_ready(pod)][:MAX_AGENTS_LISTED]:
        cause = next(troubles(pod, "node-agent"), "it is not ready")
        remedy = f"See: kubectl -n {namespace} logs {pod['metadata']['name']}"
        yield Diagnosis("warning", f"Pod {label(pod)}", cause, remedy)


def waiting(pod: Object, nodes: frozenset[str] | None) -> Diagnosis:
    """`nodes` are those with a ready agent; None if there is no DaemonSet."""
    subject, node = f"Pod {label(pod)}", pod["spec"].get("nodeName", "")
    message = "it waits for the node agent to load its rules"
    if nodes is None:
        remedy = "Set nodeAgent.enabled=true in the chart, or recreate the pod."
        return Diagnosis("error", subject, f"{message}, and none is installed", remedy)
    if node not in nodes:
        remedy = f"Check the tolerations, affinity and pods of the DaemonSet {NAME}."
        return Diagnosis("error", subject, f"{message}, and none is ready on the node {node}", remedy)
    return Diagnosis("warning", subject, message, f"If that lasts, see the log of {NAME} on the node {node}.")
