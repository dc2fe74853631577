"""Which policies apply to a port of a Service, and in what order."""

from collections.abc import Iterable
from typing import Literal, NamedTuple

from controlplane.resolve.cluster import Cluster
from controlplane.resolve.index import Key
from controlplane.resolve.objects import Caller, Service, ServicePort
from controlplane.resolve.policies import Part, Policy, Target
from sidecar.config.values import Role
from sidecar.policy.destination import Layer, applies

# In each mode.
MAX_POLICIES_PER_TARGET = 16
MAX_OWN_POLICIES_PER_TARGET = 128  # callers' own, from one namespace
_API_SERVER = ("default", "kubernetes")

Scope = Literal["Namespace", "Service", "Port", "Caller"]


class AppliedPolicy(NamedTuple):
    policy: Policy
    layer: Layer


class Frontend(NamedTuple):
    """A Service and one of its ports. Several may lead to the same port of a pod."""

    service: Service
    port: ServicePort


def policies_on(cluster: Cluster, target: Target, caller_namespace: str = "") -> list[Policy]:
    """Oldest first, within each mode."""
    found = sorted(cluster.policies_on[target, caller_namespace], key=lambda policy: policy.seniority)
    modes = ([policy for policy in found if policy.mode == mode] for mode in ("Enforce", "Shadow"))
    return [policy for in_mode in modes for policy in in_mode[: most_policies(caller_namespace)]]


def most_policies(caller_namespace: str) -> int:
    return MAX_OWN_POLICIES_PER_TARGET if caller_namespace else MAX_POLICIES_PER_TARGET


def applied_to(
    cluster: Cluster, service: Service, port: ServicePort, caller: Caller | None
) -> list[AppliedPolicy]:
    """Weakest first, for both roles and both modes."""
    targets: list[tuple[Target, Scope]] = [(Target(*service.key), "Service")]
    if service.key != _API_SERVER:  # a default for the namespace `default` is not meant for it
        targets.insert(0, (Target(service.namespace), "Namespace"))
    if port.name:
        targets.append((Target(*service.key, port.name), "Port"))
    found: list[tuple[Policy, Scope]] = [
        (policy, scope) for target, scope in targets for policy in reversed(policies_on(cluster, target))
    ]
    if caller is not None:
        for target, _ in targets:
            own = reversed(policies_on(cluster, target, caller.namespace))
            found += [(policy, "Caller") for policy in own if policy.selects(caller)]
    # A policy that names a Service in two ways counts once, at the narrower.
    narrowest = {policy.key: place for place, (policy, _) in enumerate(found)}
    return [
        AppliedPolicy(policy, _layer(policy, scope))
        for place, (policy, scope) in enumerate(found)
        if narrowest[policy.key] == place
    ]


def _layer(policy: Policy, scope: Scope) -> Layer:
    assert policy.spec is not None  # or it would have no target
    return Layer(
        namespace=policy.namespace,
        name=policy.name,
        spec=policy.spec,
        generation=policy.spec_generation,
        scope=scope,
    )


def choose(
    cluster: Cluster, frontends: Iterable[Frontend], role: Role, caller: Caller | None = None
) -> tuple[Frontend, list[AppliedPolicy]]:
    """A pod cannot tell through which Service a request came, so that of the oldest policy stands for all.

    Only `access` holds from every one of them. Shadow policies are chosen apart. Returns the Service that
    names the port, and the policies that apply, each with as much of its spec as the role needs.
    """
    options = {
        frontend: [each for each in applied_to(cluster, *frontend, caller) if applies(each.layer, role)]
        for frontend in frontends
    }
    winners: list[Frontend] = []
    chosen: list[AppliedPolicy] = []
    for mode in ("Enforce", "Shadow"):
        in_mode = {
            frontend: [each for each in found if each.layer.spec.mode == mode]
            for frontend, found in options.items()
        }
        winners.append(min((_claim(frontend, found), frontend) for frontend, found in in_mode.items())[1])
        won = in_mode[winners[-1]]
        if role == "client":
            chosen += [_with_part(each, each.policy.callers_part) for each in won]
        else:
            chosen += _with_access_of_all(won, list(in_mode.values()))
    return winners[0], chosen


def _with_part(applied: AppliedPolicy, part: Part | None) -> AppliedPolicy:
    assert part is not None
    return applied._replace(layer=applied.layer.model_copy(update={"spec": part.spec}))


def _with_access_of_all(won: list[AppliedPolicy], options: list[list[AppliedPolicy]]) -> list[AppliedPolicy]:
    """Or a second Service in front of a pod would be a way round the first one's `access`."""
    owns = [
        {
            each.policy.key: each
            for each in found
            if each.policy.access_part and each.layer.scope != "Namespace"
        }
        for found in options
    ]
    held = {key: each for own in owns for key, each in own.items()}
    on_ports = {key for own in owns for key, each in own.items() if each.layer.scope == "Port"}
    # A policy for a port overrides only those of its own Service. The others are made its equals.
    as_narrow = on_ports | {
        key for key in held if any(not any(key in own and port in own for own in owns) for port in on_ports)
    }
    lost = sorted(held.keys() - {each.policy.key for each in won})
    applied = [_with_part(held[key], held[key].policy.access_part) for key in lost] + won
    scopes: dict[Key, Scope] = {key: "Port" if key in as_narrow else "Service" for key in held}
    return [_at_scope(each, scopes.get(each.policy.key, each.layer.scope)) for each in applied]


def _at_scope(applied: AppliedPolicy, scope: Scope) -> AppliedPolicy:
    if scope == applied.layer.scope:
        return applied
    return applied._replace(layer=applied.layer.model_copy(update={"scope": scope}))


def _claim(frontend: Frontend, found: list[AppliedPolicy]) -> tuple[object, ...]:
    """Lower wins, and no two are equal. A Namespace default yields to any Service's own policy."""
    own = [each.policy.seniority for each in found if each.layer.scope != "Namespace"]
    return not own, min(own, default=()), frontend.service.created, frontend.service.key, frontend.port.port
