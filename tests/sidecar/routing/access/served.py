"""A server's routing on virtual time, asked by callers with identities."""

from sidecar.config.identity import spiffe_id
from sidecar.policy.compile import compile_destination
from sidecar.policy.destination import DestinationSpec, Layer
from sidecar.policy.manifest import PolicySpec
from sidecar.protocols.http1.parser import parse_request
from sidecar.protocols.tcp.messages import TcpRequest
from sidecar.routing.call import Call
from tests.sidecar.routing.stage import SPARE, Client, Stage

ADMIN, ORDERS = spiffe_id("shop", "admin"), spiffe_id("shop", "orders")
OPEN = {"without": ["access"]}


def allow(*accounts):
    return {"access": {"allow": [{"serviceAccount": account} for account in accounts]}}


def route(server, name="", **match):
    return {"name": name or repr(match)[:63], "match": match, "server": server}


def at(scope, spec):
    return {**spec, "scope": scope}


def parsed(target="/", *lines, method="GET"):
    head = "\r\n".join([f"{method} {target} HTTP/1.1", *lines, "", ""]).encode(errors="surrogateescape")
    return parse_request(head, len(head))


class Served(Stage):
    def __init__(self, *specs):
        super().__init__(*specs, role="server")

    def apply(self, *specs):
        layers = []
        for number, spec in enumerate(map(dict, specs)):
            scope = spec.pop("scope", "Service")
            spec = PolicySpec.model_validate(spec)
            layers.append(Layer(namespace="shop", name=f"p{number}", spec=spec, scope=scope))
        spec = DestinationSpec(
            service="shop/web", layers=layers, fallbacks={"shop/spare:80": SPARE}, in_cluster=True
        )
        self.destination.configure(compile_destination(spec, "server"))

    def send(self, request, identity="", peer="10.244.0.7"):
        client = Client(self)
        client.identity, client.peer = identity, peer
        client.call = Call(self.destination, client, request)
        client.call.start()
        return client

    def get(self, identity, target="/", *lines, method="GET", peer="10.244.0.7"):
        return self.send(parsed(target, *lines, method=method), identity, peer)

    def lets_in(self, *args, **kwargs):
        client = self.get(*args, **kwargs)
        assert client.sendings or (client.status, client.reason) == (403, "forbidden")
        client.leave()
        return bool(client.sendings)

    def connects(self, identity):
        client = self.send(TcpRequest(), identity)
        client.leave()
        return bool(client.sendings)
