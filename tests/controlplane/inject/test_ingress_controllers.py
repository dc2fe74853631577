"""Injection changes nothing that an ingress controller copies into its load balancer's health check."""

import itertools

import pytest

from tests.controlplane.inject.test_patch import inject, pod

PORTS = [{"name": "web", "containerPort": 8080}]
HOST = {"name": "Host", "value": "shop.example"}
PROBES = {
    "none": None,
    "http": {"httpGet": {"port": 8080, "path": "/ready", "scheme": "HTTP"}},
    "https": {"httpGet": {"port": "web", "path": "/up?a=1", "scheme": "HTTPS", "httpHeaders": [HOST]}},
    "aside": {"httpGet": {"port": 9090, "scheme": "HTTP", "httpHeaders": [{"name": "Key", "value": "a"}]}},
    "tcp": {"tcpSocket": {"port": 8080}},
    "grpc": {"grpc": {"port": 8080}},
    "exec": {"exec": {"command": ["true"]}},
}


def http_get(container, field):
    return (container.get(field) or {}).get("httpGet")


def gke(container):
    """As kubernetes/ingress-gce chooses, in pkg/controller/translator."""
    probe = http_get(container, "readinessProbe") or {}
    is_simple = [header["name"] for header in probe.get("httpHeaders", [])] in ([], ["Host"])
    return probe if is_simple and probe.get("port") in (8080, "web") else None


def azure(container):
    """As Azure/application-gateway-kubernetes-ingress chooses, in pkg/appgw/health_probes.go."""
    return http_get(container, "readinessProbe") or http_get(container, "livenessProbe")


@pytest.mark.parametrize("copied_by", [gke, azure])
def test_controller_finds_what_it_would_without_a_sidecar(copied_by):
    for readiness, liveness in itertools.product(PROBES.values(), repeat=2):
        body = pod(ports=PORTS, readinessProbe=readiness, livenessProbe=liveness and dict(liveness))
        assert copied_by(inject(body)["spec"]["containers"][0]) == copied_by(body["spec"]["containers"][0])
