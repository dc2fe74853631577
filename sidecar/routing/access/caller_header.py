"""Tells an application who called, in a header that no caller can write."""

from typing import Final

from sidecar.routing.access.readings import folded
from sidecar.routing.exchange import Fields, Request

CALLER_HEADER: Final = b"x-spillway-caller"


def remove_header(request: Request, name: bytes) -> None:
    """In every spelling that a server may fold into that one."""
    for spelling in {each for each, _ in request.fields() if folded(each) == name}:
        request.replace(spelling, None)


def name_caller(request: Request, identity: str) -> None:
    options = [each.strip() for value in request.values(b"connection") for each in value.split(b",")]
    kept = [each for each in options if folded(each.lower()) != CALLER_HEADER]
    if len(kept) < len(options):  # or a proxy in the pod would drop the header
        request.replace(b"connection", b", ".join(kept) or None)
    request.replace(CALLER_HEADER, identity.encode())


def without_caller(trailers: Fields) -> Fields:
    return [field for field in trailers if folded(field[0]) != CALLER_HEADER]
