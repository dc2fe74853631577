"""Takes the objects out of a stream of JSON one at a time, so that a list of pods is never in memory."""

import re
from collections.abc import Iterable, Iterator
from typing import Final

_TOKEN: Final = re.compile(rb'[{}]|"(?:[^"\\]++|\\.)*+(?:"|(?P<cut>\\?)\Z)', re.DOTALL)


def split_objects(chunks: Iterable[bytes], level: int, max_bytes: int) -> Iterator[bytes | None]:
    """Those that lie within `level` others, or None for one that is too large. Raises ValueError."""
    depth, kept = 0, bytearray()
    reopening = b""  # of a string that the last chunk ended in
    for chunk in chunks:
        text, start, reopening = reopening + chunk, len(reopening), b""
        for token in _TOKEN.finditer(text):
            if token[0] == b"{":
                if depth == level:
                    start = token.start()
                depth += 1
            elif token[0] == b"}":
                depth -= 1
                if depth == level:
                    kept += text[start : token.end()]
                    yield bytes(kept) if len(kept) <= max_bytes else None
                    kept.clear()
            elif token["cut"] is not None:
                reopening = b'"' + token["cut"]
        if depth > level and len(kept) <= max_bytes:
            kept += text[start:]
    if depth:
        raise ValueError("the answer was cut short")
