"""Asks the cluster what the diagnoses need. What the user may not read is reported, and the rest goes on."""

import contextlib
import json
import time
from collections.abc import Iterator

from controlplane.settings import Settings
from spillway.doctor import identity, install, node_agent, pods
from spillway.doctor.diagnosis import Diagnosis
from spillway.kubectl import CONTROL_PLANE, POLICIES, Kubectl, KubectlError, Object, is_ready

_DEBUG_PORT: int = Settings.model_fields["local_port"].default
_WEBHOOKS = {"Injector": "mutatingwebhookconfiguration", "Policy webhook": "validatingwebhookconfiguration"}


def examine(kubectl: Kubectl, system: str, pod_name: str | None) -> list[Diagnosis]:
    try:
        version = json.loads(kubectl.run("get", "--raw=/version"))["gitVersion"]
    except KubectlError as error:
        return [Diagnosis("error", "Kubernetes", error.message, "Check --context and --kubeconfig.")]
    diagnoses = [install.kubernetes(version)]

    @contextlib.contextmanager
    def checking(subject: str) -> Iterator[None]:
        try:
            yield
        except KubectlError as error:
            diagnoses.append(Diagnosis("error", subject, f"could not be checked: {error.message}"))

    replicas: list[Object] = []
    sidecars: dict[str, Object] | None = None
    with checking("ResiliencePolicy"):
        diagnoses.append(install.definition(kubectl.get("customresourcedefinition", POLICIES)))
    for subject, kind in _WEBHOOKS.items():
        with checking(subject):
            diagnoses.append(install.webhook(subject, kubectl.get(kind, "spillway")))
    with checking("Control plane"):
        replicas = kubectl.items("pods", system, CONTROL_PLANE)
        diagnoses += install.control_plane(replicas, system)
        replicas = sorted(filter(is_ready, replicas), key=lambda pod: pod["metadata"]["creationTimestamp"])
        if replicas:
            with kubectl.forward(replicas[-1], _DEBUG_PORT) as forward:
                report = forward.json("/debug/sidecars")
            diagnoses += install.replicas(report, time.time())
            diagnoses += identity.issuer(report, system, time.time())
            sidecars = {f"{each['namespace']}/{each['pod']}": each for each in report["sidecars"]}
    agent_nodes: frozenset[str] | None = None
    with checking("Node agent"):
        if node_agent.may_exist(replicas) and (
            daemon_set := kubectl.get("daemonset", node_agent.NAME, system)
        ):
            agents = kubectl.items("pods", system, node_agent.SELECTOR)
            diagnoses += node_agent.daemon_set(daemon_set, agents)
            agent_nodes = node_agent.ready_nodes(agents)

    namespace = kubectl.current_namespace() if pod_name else kubectl.namespace
    with checking("Policies"):
        diagnoses += install.policies(kubectl.items(POLICIES, namespace))
    with checking("Pods"):
        spaces = [kubectl.get("namespace", namespace)] if namespace else kubectl.items("namespaces")
        labels = {each["metadata"]["name"]: each["metadata"].get("labels", {}) for each in spaces if each}
        image = replicas[-1]["spec"]["containers"][0]["image"] if replicas else None
        cluster = pods.ClusterState(labels, image, sidecars, agent_nodes, time.time())
        if not labels:
            diagnoses.append(Diagnosis("error", f"Namespace {namespace}", "it does not exist"))
        elif pod_name is None:
            diagnoses += pods.all_pods(kubectl.items("pods", namespace), cluster)
        elif pod := kubectl.get("pod", pod_name, namespace):
            return diagnoses + pods.one_pod(pod, cluster)
        else:
            diagnoses.append(Diagnosis("error", f"Pod {namespace}/{pod_name}", "it does not exist"))
        events = kubectl.items("events", namespace, fields="reason=FailedCreate")
        diagnoses += install.refusals(events, has_node_agent=agent_nodes is not None)
    return diagnoses
