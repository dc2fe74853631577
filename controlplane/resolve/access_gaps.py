"""Finds the pods that anybody can reach, whatever a policy's `access` says."""

from collections.abc import Iterable

from controlplane.resolve.cluster import Cluster
from controlplane.resolve.identities import servers_behind
from controlplane.resolve.layers import Frontend

MAX_NAMED = 3


def unguarded_pods(cluster: Cluster, frontends: Iterable[Frontend]) -> str:
    """A sentence that names them, or "". A sidecar with no identity is one from before `access`."""
    names = sorted(
        {
            pod.name
            for frontend in frontends
            for server in servers_behind(cluster, *frontend)
            for pod in server.pods
            if not pod.has_identity_at(server.port)
        }
    )
    if not names:
        return ""
    more = f" and {len(names) - MAX_NAMED} more" if len(names) > MAX_NAMED else ""
    return (
        f"access is not enforced by the pod{'s' if names[1:] else ''} {', '.join(names[:MAX_NAMED])}{more}, "
        "where the sidecar is missing, is too old or skips the port; recreate them with a current one."
    )
