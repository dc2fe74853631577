"""Every path that an application might take a request's target for.

Servers and frameworks decode, cut and resolve a path in different orders, and one may stand behind another.
So the readings are all that any sequence of their steps leads to.
"""

import re
import unicodedata
from collections.abc import Callable
from typing import Final
from urllib.parse import unquote_to_bytes

# Past either, a path counts as any path. Honest ones have a handful of readings.
MAX_READINGS: Final = 64
MAX_BYTES: Final = 64 * 1024  # of all of them
_MAX_DECODINGS: Final = 4

_PLAIN_SEGMENT: Final = rb"/[-\w~!$&'()*+,=:@.]++(?<!\.)"
_PLAIN: Final = re.compile(rb"(?:%b)++/?|/" % _PLAIN_SEGMENT)
_PLAIN_START: Final = re.compile(rb"(?:%b(?=/))++" % _PLAIN_SEGMENT)
_ORIGIN: Final = re.compile(rb"(?i)https?://([-\w.:\[\]]++)(?=[/?]|\Z)")
_HOST: Final = re.compile(rb"\A//++[^/]*+")
_ESCAPED_SLASH: Final = re.compile(rb"%(?=2[Ff])")
_ESCAPED_DOT: Final = re.compile(rb"%2[Ee]")
_NEEDLESS_ESCAPE: Final = re.compile(rb"%(?=2[DEde]|3[0-9]|[46][1-9A-Fa-f]|[57][0-9Aa]|5[Ff])")
_WIDE_ESCAPE: Final = re.compile(rb"%[Uu]([0-9A-Fa-f]{4})")
_PARAMETERS: Final = re.compile(rb";[^/]*+")
_SLASHES: Final = re.compile(rb"//++")
_CONTROLS: Final = re.compile(rb"[\x00-\x1f]++")
_SLICE: Final = re.compile(r"(?s).{1,256}(?=/|\Z)|.{256}")  # NFKC takes quadratic time over combining marks
_BLANKS: Final = bytes(range(0x21))
# Of Latin-1 or of UTF-8, and not the last byte of another letter.
_WIDE_BLANK: Final = re.compile(rb"(?<![\x80-\xff])(?:\xc2?[\x85\xa0]|\xef\xbb\xbf)")


def authority_of(target: bytes) -> bytes | None:
    """Of a target in absolute form."""
    origin = None if target.startswith(b"/") else _ORIGIN.match(target)
    return None if origin is None else origin[1]


class Reading:
    def __init__(self, segments: list[bytes]) -> None:
        self.segments = segments
        self.caseless = [without_case(segment) for segment in segments]


class PathReadings:
    def __init__(self, target: bytes) -> None:
        origin = None if target.startswith(b"/") else _ORIGIN.match(target)
        path = (target if origin is None else target[origin.end() :]).partition(b"?")[0]
        self._path = b"/*" if target == b"*" else path or b"/"
        self._all: list[Reading] | None = None
        self._searched = _PLAIN.fullmatch(self._path) is not None
        self.start = Reading(_split(self._path if self._searched else _start(path)))
        if self._searched:
            self._all = [self.start]

    def all(self) -> list[Reading] | None:
        """None: it could be any path. Each begins with `start`, which is much cheaper and often enough."""
        if not self._searched:
            self._searched = True
            paths = _all_from(self._path)
            self._all = None if paths is None else [Reading(as_written(each)) for each in paths]
        return self._all


def as_written(path: bytes) -> list[bytes]:
    """Its segments, decoded but for letters and the like, which no honest client encodes."""
    if b"%" not in path:
        return _split(path)
    return [unquote_to_bytes(segment) for segment in _split(_NEEDLESS_ESCAPE.sub(b"%25", path))]


def without_case(segment: bytes) -> bytes:
    """Java also takes the Turkish i's, and Python the long s and the Kelvin sign, for ASCII letters."""
    if segment.isascii():
        return segment.lower()
    return segment.decode(errors="replace").upper().casefold().replace("\u0307", "").encode()


def _split(path: bytes) -> list[bytes]:
    return path.rstrip(b"/").split(b"/")[1:]


def _start(path: bytes) -> bytes:
    """The segments that no step changes. There are none if two dots could come together, and climb."""
    plain = _PLAIN_START.match(path)
    if plain is None or len(path) > MAX_BYTES:
        return b""
    for _ in range(_MAX_DECODINGS):
        before, path = path, _drop_controls(_normalize_unicode(_decode_wide(_decode(path))))
        if path == before:
            return b"" if b".." in path else plain.group()
    return b""


def _all_from(first: bytes) -> set[bytes] | None:
    if not first.startswith(b"/") or len(first) > MAX_BYTES:
        return None
    found, pending, size = {first}, [first], len(first)
    while pending:
        path = pending.pop()
        for step in _STEPS:
            other = step(path) or b"/"
            if other not in found:
                size += len(other)
                if len(found) == MAX_READINGS or size > MAX_BYTES:
                    return None
                found.add(other)
                pending.append(other)
    return found


def _decode(path: bytes) -> bytes:
    return unquote_to_bytes(path)


def _decode_but_slashes(path: bytes) -> bytes:
    escaped = _ESCAPED_SLASH.sub(b"%25", path)
    return path if escaped == path else unquote_to_bytes(escaped)


def _decode_dots(path: bytes) -> bytes:
    return _ESCAPED_DOT.sub(b".", path)


def _decode_wide(path: bytes) -> bytes:
    """IIS and JavaScript's `unescape` read %u0061."""
    return _WIDE_ESCAPE.sub(_wide_letter, path)


def _wide_letter(escape: re.Match[bytes]) -> bytes:
    return chr(int(escape[1], 16)).encode(errors="replace")


def _normalize_unicode(path: bytes) -> bytes:
    if path.isascii():
        return path
    slices = _SLICE.findall(path.decode(errors="surrogateescape"))
    return "".join([unicodedata.normalize("NFKC", each) for each in slices]).encode(errors="surrogateescape")


def _turn_backslashes(path: bytes) -> bytes:
    return path.replace(b"\\", b"/")


def _drop_parameters(path: bytes) -> bytes:
    return _PARAMETERS.sub(b"", path)


def _cut_at_semicolon(path: bytes) -> bytes:
    return path.partition(b";")[0]


def _cut_at_query(path: bytes) -> bytes:
    return path.partition(b"?")[0]


def _cut_at_fragment(path: bytes) -> bytes:
    return path.partition(b"#")[0]


def _cut_at_nul(path: bytes) -> bytes:
    return path.partition(b"\x00")[0]


def _drop_controls(path: bytes) -> bytes:
    return _CONTROLS.sub(b"", path)


def _trim_blanks(path: bytes) -> bytes:
    if not path.isascii():
        path = _WIDE_BLANK.sub(b" ", path)
    if len(path.translate(None, _BLANKS)) == len(path):
        return path
    return b"/".join([segment.strip(_BLANKS) for segment in path.split(b"/")])


def _trim_dots(path: bytes) -> bytes:
    """Windows ignores those at the end of a name."""
    if not path.endswith(b".") and b"./" not in path:
        return path
    return b"/".join([segment.rstrip(b".") or segment for segment in path.split(b"/")])


def _merge_slashes(path: bytes) -> bytes:
    return _SLASHES.sub(b"/", path)


def _drop_host(path: bytes) -> bytes:
    """A URL parser takes what follows two slashes for one."""
    return _HOST.sub(b"", path)


def _resolve_dots(path: bytes) -> bytes:
    if b"/." not in path:
        return path
    kept: list[bytes] = []
    for segment in path.split(b"/")[1:]:
        if segment == b"..":
            del kept[-1:]
        elif segment != b".":
            kept.append(segment)
    return b"/" + b"/".join(kept)


# Each leaves the first slash, or nothing.
_STEPS: Final[list[Callable[[bytes], bytes]]] = [
    *(_decode, _decode_but_slashes, _decode_dots, _decode_wide, _normalize_unicode, _turn_backslashes),
    *(_drop_parameters, _cut_at_semicolon, _cut_at_query, _cut_at_fragment, _cut_at_nul),
    *(_drop_controls, _trim_blanks, _trim_dots, _merge_slashes, _drop_host, _resolve_dots),
]
