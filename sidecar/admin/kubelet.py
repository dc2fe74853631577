"""What the admin port does for the kubelet, which proves itself with a key from the pod's spec."""

import asyncio
import hmac
import ipaddress
import logging
from collections.abc import Callable, Mapping
from typing import Final

from aiohttp import web

from sidecar.admin.declared import DRAIN_PATH, HELLO_PATH, HOOKS, KEY_HEADER, PROBES_PATH, Probe
from sidecar.admin.grpc_health import HealthServer
from sidecar.admin.peek import Peek
from sidecar.admin.probes import ProbeFailed, run_probe

_HTTP2_START: Final = b"PRI "
_log = logging.getLogger("spillway")


class Kubelet:
    def __init__(
        self,
        key: str,
        probes: Mapping[str, Probe],
        drain: Callable[[], None],
        lacks: Callable[[], str] = lambda: "",
    ) -> None:
        self.probes = probes
        # Both from its hello. The address is one of the node's, and which depends on the network plugin.
        self.address: str | None = None
        self.user_agent = "kube-probe/1"
        self._key = key
        self._drain = drain
        self._lacks = lacks  # what the sidecar needs before it can serve callers, if anything

    def routes(self) -> list[web.RouteDef]:
        return [
            web.get(HELLO_PATH, self._hello),
            web.get(DRAIN_PATH, self._start_draining),
            web.get(PROBES_PATH + "{name:.+}", self._probe_by_http),
        ]

    def protocol(self, http1: Callable[[], asyncio.Protocol]) -> asyncio.BaseProtocol:
        """For a connection to the admin port, where gRPC probes come too."""

        def choose(transport: asyncio.Transport, first_bytes: bytes) -> None:
            if not transport.is_closing():
                chosen = (
                    HealthServer(self._probe_by_grpc) if first_bytes.startswith(_HTTP2_START) else http1()
                )
                transport.set_protocol(chosen)
                chosen.connection_made(transport)

        return Peek(lambda first_bytes: len(first_bytes) >= len(_HTTP2_START), choose)

    async def run(self, name: str, host: str, peer: str, user_agent: str) -> int:
        """The kubelet dialled `host` from `peer`. Raises ProbeFailed."""
        try:
            if ipaddress.ip_address(host).is_loopback:
                raise ProbeFailed("probes are made at the pod's address")
            return await run_probe(self.probes[name], host, user_agent, peer)
        except ProbeFailed as error:
            _log.info("probe-failed", extra={"fields": {"probe": name, "detail": str(error)}})
            raise

    def _is_key(self, given: str) -> bool:
        return given.isascii() and hmac.compare_digest(given, self._key)

    def _check_key(self, request: web.Request) -> None:
        if not self._is_key(request.headers.get(KEY_HEADER, "")):
            raise web.HTTPForbidden(text="this page is for the kubelet\n")

    async def _hello(self, request: web.Request) -> web.Response:
        self._check_key(request)
        self.address, self.user_agent = request.remote, request.headers.get("User-Agent", "")
        if lack := self._lacks():  # the pod stays out of its Services
            return web.Response(status=503, text=f"this sidecar has no {lack} yet; its log says why\n")
        return web.Response(text="hello\n")

    async def _start_draining(self, request: web.Request) -> web.Response:
        self._check_key(request)
        self._drain()
        return web.Response(text="draining\n")

    async def _probe_by_http(self, request: web.Request) -> web.Response:
        self._check_key(request)
        name, transport = request.match_info["name"], request.transport
        if name not in self.probes or transport is None:
            raise web.HTTPNotFound(text="no such probe\n")
        host, user_agent = transport.get_extra_info("sockname")[0], request.headers.get("User-Agent", "")
        try:
            return web.Response(status=await self.run(name, host, request.remote or host, user_agent))
        except ProbeFailed:
            if name.endswith(HOOKS):
                transport.abort()  # any status at all would count as a hook's success
            return web.Response(status=503)

    async def _probe_by_grpc(self, host: str, peer: str, service: str, user_agent: str) -> str:
        key, _, name = service.partition("/")
        if not self._is_key(key) or name not in self.probes:
            return "this service is for the kubelet's probes"
        try:
            status = await self.run(name, host, peer, user_agent)
        except ProbeFailed as error:
            return str(error)
        return "" if status < 400 else f"status {status}"
