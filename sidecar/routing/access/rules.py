"""Finds each of a policy's rules that could be the first to match a request, however that is read."""

import re
from collections.abc import Sequence
from typing import Final

from sidecar.config.destination import MatchConfig
from sidecar.routing.access.paths import as_written, without_case
from sidecar.routing.access.readings import Readings, folded
from sidecar.routing.matching import PathTree, segments_of

_ITEMS: Final = re.compile(rb"[,;]")
_PORT: Final = re.compile(rb":[0-9]*+\Z")
_SERVED_AS_GET: Final = (b"HEAD", b"CONNECT")  # the second opens a WebSocket in HTTP/2


class _HeaderMatch:
    def __init__(self, name: str, value: str) -> None:
        self.name = name.lower().encode()
        self.value = (value.lower() if self.name == b"host" else value).encode().strip()
        self.folded_name = folded(self.name)
        self.items = _items(self.name, self.value)


class _Headers:
    """Those of a request's that some rule names."""

    def __init__(self, readings: Readings, names: set[bytes]) -> None:
        self._lines: dict[bytes, list[tuple[bytes, bytes]]] = {}
        self._items: dict[bytes, set[bytes]] = {}
        authority = [] if readings.authority is None else [(b"host", readings.authority)]
        for name, value in readings.fields + authority:
            key = folded(name)
            if key in names:
                line = (name, value.lower() if key == b"host" else value)
                lines = self._lines.setdefault(key, [])
                if key != b"host" or lines != [line]:  # a request may name its one host twice
                    lines.append(line)
                self._items.setdefault(key, set()).update(_items(key, value))
            if key == b"x-forwarded-host":
                self._items.setdefault(b"host", set()).update(_items(b"host", value))

    def may_have(self, match: _HeaderMatch) -> bool:
        """Of a repeated header, an application may take the first line, the last, all or any item."""
        items = self._items.get(match.folded_name)
        return items is not None and match.items <= items

    def must_have(self, match: _HeaderMatch) -> bool:
        return self._lines.get(match.folded_name) == [(match.name, match.value)]


def _items(name: bytes, value: bytes) -> set[bytes]:
    items = {item.strip(b' \t"') for item in _ITEMS.split(value.lower())}
    return {_PORT.sub(b"", item).rstrip(b".") for item in items} if name == b"host" else items


class AccessRules:
    """Sets of rules are bit masks. The bit after the last rule's stands for none, and always matches."""

    def __init__(self, matches: Sequence[MatchConfig]) -> None:
        self._all = (2 << len(matches)) - 1
        self._paths = PathTree()
        self._caseless_paths = PathTree()
        self._by_method: dict[bytes, int] = {}
        self._any_method = 0
        self._headers: dict[int, list[_HeaderMatch]] = {}
        self._header_names: set[bytes] = set()
        for index, match in enumerate([*matches, MatchConfig(None, None, (), {})]):
            self._add(match, 1 << index)

    def _add(self, match: MatchConfig, bit: int) -> None:
        path, whole = (match.path or match.path_prefix or "/").encode(), match.path is not None
        for segments in (segments_of(path), as_written(path)):
            self._paths.add(segments, whole, bit)
            self._caseless_paths.add([without_case(segment) for segment in segments], whole, bit)
        for method in match.methods:
            self._by_method[method.encode()] = self._by_method.get(method.encode(), 0) | bit
        if not match.methods:
            self._any_method |= bit
        if match.headers:
            self._headers[bit] = [_HeaderMatch(name, value) for name, value in match.headers.items()]
            self._header_names.update([each.folded_name for each in self._headers[bit]])

    def candidates(self, readings: Readings) -> int:
        """The rules that may match, up to the first that must."""
        if readings.is_opaque:
            return self._all
        may, must = self._by_headers(readings)
        found = 0
        for path in readings.paths:
            relevant = [path.start] if self._caseless_paths.ends_by(path.start.caseless) else path.all()
            if relevant is None:
                return self._all
            for reading in relevant:
                found |= self._by_methods(
                    readings.methods,
                    may & self._caseless_paths.find(reading.caseless),
                    must & self._paths.find(reading.segments),
                )
        return found

    def _by_methods(self, methods: list[bytes], may: int, must: int) -> int:
        found = 0
        for method in methods:
            sure = must & (self._any_method | self._by_method.get(method, 0))
            found |= may & self._may_serve(method.upper()) & _up_to_first(sure)
        return found

    def _may_serve(self, method: bytes) -> int:
        rules = self._any_method | self._by_method.get(method, 0)
        return rules | self._by_method.get(b"GET", 0) if method in _SERVED_AS_GET else rules

    def _by_headers(self, readings: Readings) -> tuple[int, int]:
        """The rules whose headers the request may have, and those whose it must."""
        may = must = self._all
        if self._headers:
            headers = _Headers(readings, self._header_names)
            for bit, matches in self._headers.items():
                if not all(headers.may_have(each) for each in matches):
                    may &= ~bit
                if not all(headers.must_have(each) for each in matches):
                    must &= ~bit
        return may, must


def _up_to_first(rules: int) -> int:
    return rules ^ (rules - 1)
