"""Diagnoses pods: why one has no sidecar, or one that is behind. Objects in, diagnoses out."""

from collections.abc import Iterator
from dataclasses import dataclass

from controlplane.inject.containers import INIT, PROXY
from controlplane.inject.patch import INJECT_LABEL, reason_to_skip
from sidecar.intercept import waiter
from sidecar.intercept.environment import MUTUAL_TLS
from spillway.doctor import identity, node_agent
from spillway.doctor.diagnosis import Diagnosis, label, troubles
from spillway.kubectl import Object

MAX_PODS_LISTED = 20
_RECREATE = "Sidecars are added when a pod is created: run `kubectl rollout restart` on its workload."


@dataclass(frozen=True)
class ClusterState:
    namespace_labels: dict[str, dict[str, str]]
    image: str | None  # that new sidecars get
    sidecars: dict[str, Object] | None  # those connected, by pod; None if the control plane was not reached
    agent_nodes: frozenset[str] | None  # those with a ready node agent; None if it is not installed
    now: float


def one_pod(pod: Object, cluster: ClusterState) -> list[Diagnosis]:
    subject = f"Pod {label(pod)}"
    if _finished(pod):
        return [Diagnosis("warning", subject, "it has finished or is being deleted")]
    if _sidecar(pod) is None:
        return [_left_out(pod, cluster) or _missed(pod)]
    if faults := list(_faults(pod, cluster)):
        return faults
    if cluster.sidecars is None:
        return [Diagnosis("warning", subject, "its sidecar runs; whether it is up to date is not known")]
    held = ", ".join(
        f"{name} (generation {number})" for name, number in cluster.sidecars[label(pod)]["policies"].items()
    )
    held = held or "no policy yet; it gets a Service's when it first calls it"
    return [Diagnosis("ok", subject, f"its sidecar is connected and up to date, with {held}")]


def all_pods(pods: list[Object], cluster: ClusterState) -> Iterator[Diagnosis]:
    meshed = [pod for pod in pods if not _finished(pod) and (_sidecar(pod) or not _left_out(pod, cluster))]
    faults = [
        found for pod in meshed if (found := list(_faults(pod, cluster)) if _sidecar(pod) else [_missed(pod)])
    ]
    faults.sort(key=lambda found: all(diagnosis.status != "error" for diagnosis in found))
    for found in faults[:MAX_PODS_LISTED]:
        yield from found
    if len(faults) > MAX_PODS_LISTED:
        yield Diagnosis(
            "warning",
            "Sidecars",
            f"{len(faults) - MAX_PODS_LISTED} more pods need attention",
            "Narrow it with -n.",
        )
    if not meshed:
        remedy = f"Run `kubectl label namespace NAME {INJECT_LABEL}=enabled`, then restart its workloads."
        yield Diagnosis("warning", "Sidecars", "no pod has a sidecar or asks for one", remedy)
    elif len(faults) < len(meshed):
        state = "running" if cluster.sidecars is None else "connected and up to date"
        yield Diagnosis("ok", "Sidecars", f"{len(meshed) - len(faults)} of {len(meshed)} are {state}")


def _left_out(pod: Object, cluster: ClusterState) -> Diagnosis | None:
    """Follows the selectors of the chart's webhook."""
    metadata = pod["metadata"]
    namespace, own = metadata["namespace"], metadata.get("labels", {}).get(INJECT_LABEL)
    inherited = cluster.namespace_labels.get(namespace, {}).get(INJECT_LABEL)
    remedy = ""
    if namespace == "kube-system":
        cause = "pods in kube-system are never injected"
    elif skipped := reason_to_skip(pod):
        cause = skipped
    elif own == "disabled":
        cause = f"it is labelled {INJECT_LABEL}=disabled"
        remedy = "Remove the label from its workload's pod template."
    elif own is None and inherited != "enabled":
        cause = f"neither it nor its namespace is labelled {INJECT_LABEL}=enabled"
        if inherited is not None:
            cause += f" (the namespace's label is {inherited!r})"
        if INJECT_LABEL in metadata.get("annotations", {}):
            cause += " (it has an annotation of that name, but a label is needed)"
        labelling = f"kubectl label --overwrite namespace {namespace} {INJECT_LABEL}=enabled"
        remedy = f"Run `{labelling}`, then recreate the pod."
    else:
        return None
    return Diagnosis("error", f"Pod {label(pod)}", f"it has no sidecar, because {cause}", remedy)


def _missed(pod: Object) -> Diagnosis:
    cause = "it has no sidecar, because it was created before it was labelled for one, or before the install"
    return Diagnosis("error", f"Pod {label(pod)}", cause, _RECREATE)


def _faults(pod: Object, cluster: ClusterState) -> Iterator[Diagnosis]:
    subject, metadata, sidecar = f"Pod {label(pod)}", pod["metadata"], _sidecar(pod)
    assert sidecar is not None
    logs = f"kubectl -n {metadata['namespace']} logs {metadata['name']} -c {PROXY}"
    statuses = pod.get("status", {}).get("initContainerStatuses", [])
    state: Object = next((each for each in statuses if each["name"] == PROXY), {})
    session = (cluster.sidecars or {}).get(label(pod))
    if trouble := next(troubles(pod, INIT, PROXY), None):
        remedy = f"See: kubectl -n {metadata['namespace']} describe pod {metadata['name']}"
        yield Diagnosis("error", subject, trouble, remedy)
    elif _waits_for_rules(pod):
        yield node_agent.waiting(pod, cluster.agent_nodes)
    elif not state.get("started"):
        yield Diagnosis("warning", subject, "its sidecar has not started yet")
    elif session is None and cluster.sidecars is not None:
        remedy = f"Check that NetworkPolicies let it reach the control plane, and see: {logs}"
        yield Diagnosis(
            "error", subject, "its sidecar is not connected, so policy changes do not reach it", remedy
        )
    elif session and session["error"]:
        yield Diagnosis("error", subject, f"its sidecar rejected an update: {session['error']}", _RECREATE)
    elif session and session["pending"]:
        yield Diagnosis(
            "warning",
            subject,
            "its sidecar has not yet acknowledged an update",
            f"If that lasts, see: {logs}",
        )
    if all(each["name"] != MUTUAL_TLS for each in sidecar.get("env", [])):
        message = "it has no identity: its older sidecar speaks plain text, and cannot enforce `access`"
        yield Diagnosis("warning", subject, message, _RECREATE)
    elif session and session.get("identity"):
        yield from identity.certificate(subject, session["identity"], logs, cluster.now)
    if state.get("lastState", {}).get("terminated", {}).get("reason") == "OOMKilled":
        remedy = "Raise the annotation spillway.dev/memory-limit on its pod template."
        yield Diagnosis("warning", subject, "its sidecar was killed for lack of memory", remedy)
    if cluster.image and sidecar["image"] != cluster.image:
        yield Diagnosis(
            "warning", subject, f"its sidecar runs {sidecar['image']}, not {cluster.image}", _RECREATE
        )


def _waits_for_rules(pod: Object) -> bool:
    init: Object = next((each for each in pod["spec"]["initContainers"] if each["name"] == INIT), {})
    statuses = pod.get("status", {}).get("initContainerStatuses", [])
    is_running = any(each["name"] == INIT and "running" in each.get("state", {}) for each in statuses)
    return is_running and waiter.COMMAND in init.get("args", [])


def _sidecar(pod: Object) -> Object | None:
    return next((each for each in pod["spec"].get("initContainers", []) if each["name"] == PROXY), None)


def _finished(pod: Object) -> bool:
    return "deletionTimestamp" in pod["metadata"] or pod.get("status", {}).get("phase") in (
        "Succeeded",
        "Failed",
    )
