"""All that an application might take a request for: its paths, its methods and its headers."""

import re
from typing import Final
from urllib.parse import unquote_to_bytes

from sidecar.routing.access.paths import PathReadings, authority_of
from sidecar.routing.exchange import HTTP2, TCP, Request

MAX_OVERRIDES: Final = 4  # of a request's method and path; with more, it counts as any request

_METHOD_HEADERS: Final = frozenset((b"x-http-method-override", b"x-http-method", b"x-method-override"))
_PATH_HEADERS: Final = frozenset((b"x-original-url", b"x-rewrite-url"))
_ORIGIN_HEADERS: Final = frozenset((b"host", b"x-forwarded-host", b"x-forwarded-proto"))
_ENDS_ORIGIN: Final = re.compile(rb"[/\\?#]")
_METHOD_PARAMETER: Final = re.compile(rb"(?i)[?&;][ +]*+[_.]method=([^&;#]*+)")  # PHP reads a dot as _
_AS_HYPHENS: Final = re.sub(rb"[^0-9a-z]", b"-", bytes(range(256)))


def folded(name: bytes) -> bytes:
    """CGI, WSGI and PHP give `x_user`, `x.user` and `x-user` one name. `name` is in lower case."""
    return name.translate(_AS_HYPHENS)


class Readings:
    def __init__(self, request: Request) -> None:
        self.is_opaque = _is_tunnel(request)  # it could be, or carry, any request
        self.methods = [request.method]
        self.fields = [] if self.is_opaque else request.fields()
        self.authority = authority_of(request.target)
        targets = [request.target]
        for name, value in self.fields:
            key = folded(name)
            if key in _METHOD_HEADERS:
                self.methods += [each.strip().upper() for each in value.split(b",", MAX_OVERRIDES)]
            elif key in _PATH_HEADERS:
                targets.append(value)
            elif _hides_path(key, value, request):
                self.is_opaque = True
        query = request.target.find(b"?")
        if query >= 0:
            named = _METHOD_PARAMETER.findall(unquote_to_bytes(request.target[query:]))
            self.methods += [each.strip().upper() for each in named]
        if len(self.methods) + len(targets) > 2 + MAX_OVERRIDES:
            self.is_opaque = True
        self.paths = [] if self.is_opaque else [PathReadings(target) for target in targets]


def _is_tunnel(request: Request) -> bool:
    if request.protocol == TCP:
        return True
    if request.method.upper() != b"CONNECT":
        return False
    return request.protocol != HTTP2 or request.header(b":protocol") != b"websocket"


def _hides_path(name: bytes, value: bytes, request: Request) -> bool:
    if name in _ORIGIN_HEADERS:  # some servers paste these before the path, and parse the whole as a URL
        return not value or _ENDS_ORIGIN.search(value) is not None
    if name == b"upgrade":  # an offer that is not `exclusive` is withdrawn where access is enforced
        return request.exclusive and value.lower() != b"websocket"
    return name == b"script-name" or name == b"path-info"  # gunicorn takes these for CGI's variables
