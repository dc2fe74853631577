"""What the injector is told about the control plane."""

from collections.abc import Callable
from dataclasses import dataclass

from controlplane.kube.api import Api
from controlplane.resolve.cluster import Cluster


@dataclass(frozen=True)
class ControlPlane:
    address: str  # host:port, for sidecars
    ca_bundle: Callable[[], str]  # the current one
    api: Api
    cluster: Cluster
