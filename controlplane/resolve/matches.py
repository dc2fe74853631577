"""Finds routes that no request reaches, and selectors that no pod can match."""

import re
from collections.abc import Iterator
from http import HTTPMethod
from typing import NamedTuple, Self

from controlplane.resolve.findings import Finding
from controlplane.resolve.specs import is_only_access
from sidecar.config.merge import sets_access
from sidecar.policy.errors import Location, printable
from sidecar.policy.manifest import LabelSelector, Match, RouteRule
from sidecar.routing.matching import normal_path

# Globs, templates and regular expressions. Not /v1/jobs:run, /$metadata, /Items(1) or /c++, which are paths.
_PATTERN = re.compile(r"[*{}<>\[\]|^]|\$$|\.\+|\\[dswDSW.]|(?<=/):[A-Za-z_]|/\.\.\.$")
_HALF_SEGMENT = re.compile(r"[A-Za-z0-9][-._]$")
_VALUE_PATTERN = re.compile(r"\*|^\^|\.\+")
_TAKE_A_STAR = ("accept", "content-range", "if-match", "if-none-match")
_METHODS = [*HTTPMethod.__members__, "TRACK"]  # which only resembles a typo
_LABEL_VALUE = r"([A-Za-z0-9]([-\w.]{0,61}[A-Za-z0-9])?)"
_LABEL_NAME = rf"([a-z0-9][-a-z0-9.]*/)?{_LABEL_VALUE}"


def _near(word: str) -> set[str]:
    """Two words that one typo tells apart have one of these in common."""
    return {word[:gap] + word[gap + 1 :] for gap in range(len(word) + 1)}


_NEAR_METHODS = {near: method for method in reversed(_METHODS) for near in _near(method)}


def about_routes(rules: list[RouteRule]) -> Iterator[Finding]:
    reaches = [_Requests.of(rule.match) for rule in rules]
    for index, rule in enumerate(rules):
        route: Location = ("spec", "routes", index)
        yield from _about_path(rule.match, (*route, "match"))
        yield from _about_methods(rule.match, (*route, "match", "methods"))
        yield from _about_headers(rule.match, (*route, "match", "headers"))
        for earlier, reach in zip(rules[:index], reaches, strict=False):
            # Only a route that speaks of access hides another's.
            keeps_access = sets_access(rule.server) and not sets_access(earlier.server)
            if reach.covers(reaches[index]) and not (keeps_access and is_only_access(rule)):
                reached = "is reached only by its access" if keeps_access else "is never reached"
                cause = f"{reached}: the earlier route {earlier.name!r} matches all of its requests"
                yield Finding(route, f"{cause}; put this one first", ineffective=True)
                break
        if rule.match.headers and rule.server and sets_access(rule.server) and not rule.server.access:
            cause = "opens the route to whoever sends these headers, which any caller can; match a path alone"
            yield Finding((*route, "match", "headers"), cause)


def about_callers(selector: LabelSelector) -> Iterator[Finding]:
    wanted: list[tuple[Location, str, list[str]]] = [
        (("matchLabels", name), name, [value]) for name, value in selector.match_labels.items()
    ]
    for index, each in enumerate(selector.match_expressions):
        wanted.append((("matchExpressions", index), each.key, each.values))
    for location, name, values in wanted:
        wrong = [value for value in values if not re.fullmatch(f"{_LABEL_VALUE}?", value, re.ASCII)]
        if not re.fullmatch(_LABEL_NAME, name, re.ASCII):
            wrong.insert(0, name)
        if wrong:
            cause = (
                f"no pod has a label with {wrong[0]!r} in it; write a whole name and value, "
                "or use matchExpressions with In for several values and Exists for any"
            )
            yield Finding(("spec", "callers", *location), cause, ineffective=True)


def _about_path(match: Match, place: Location) -> Iterator[Finding]:
    field, path = ("path", match.path) if match.path else ("pathPrefix", match.path_prefix or "")
    if found := _PATTERN.search(path):
        start = path[: found.start() + 1].rpartition("/")[0] or "/"
        remedy = f"path: {path[:-1]}" if found[0] == "$" else f"pathPrefix: {start}"
        cause = (
            f"{printable(path)} is taken letter for letter, not as a pattern; write {printable(remedy)}, "
            "or percent-encode a character that is meant as it stands"
        )
        yield Finding((*place, field), cause, ineffective=True)
    elif match.path_prefix and _HALF_SEGMENT.search(path):
        cause = f"matches whole segments, so not {printable(path)}x; write the last segment out"
        yield Finding((*place, field), cause)


def _about_methods(match: Match, place: Location) -> Iterator[Finding]:
    for index, method in enumerate(match.methods):
        if method in ("ANY", "ALL"):
            remedy = "leave methods out to match all of them"
        elif method == "GRPC":
            remedy = "a gRPC call is a POST"
        elif method not in _METHODS and (meant := _near(method) & _NEAR_METHODS.keys()):
            remedy = f"did you mean {_NEAR_METHODS[min(meant)]}?"
        else:
            continue
        yield Finding((*place, index), f"{method} is not a method; {remedy}", ineffective=True)


def _about_headers(match: Match, place: Location) -> Iterator[Finding]:
    for name, value in match.headers.items():
        if _VALUE_PATTERN.search(value) and not name.lower().startswith(_TAKE_A_STAR):
            cause = f"{printable(value)} is taken letter for letter; write a route for each exact value"
            yield Finding((*place, name), cause, ineffective=True)


class _Requests(NamedTuple):
    """Those that a match stands for."""

    path: bytes  # in normal form, with a slash at its end
    exact: bool
    methods: frozenset[str]
    headers: frozenset[tuple[str, str]]

    @classmethod
    def of(cls, match: Match) -> Self:
        path = normal_path((match.path or match.path_prefix or "/").encode()).rstrip(b"/") + b"/"
        headers = frozenset((name.lower(), text) for name, text in match.headers.items())
        return cls(path, match.path is not None, frozenset(match.methods), headers)

    def covers(self, narrow: Self) -> bool:
        if not (
            narrow.exact and self.path == narrow.path if self.exact else narrow.path.startswith(self.path)
        ):
            return False
        if self.methods and not (narrow.methods and narrow.methods <= self.methods):
            return False
        return self.headers <= narrow.headers
