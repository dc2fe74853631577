"""Finds where a body ends (RFC 9112 section 6.3). Bytes are passed on as they are, once checked."""

import re
from typing import Final

from sidecar.protocols.http1.scanner import SCANNER, Malformed, is_caller_header

MAX_CHUNK_LINE: Final = 16 * 1024
MAX_TRAILERS: Final = 128 * 1024
_CHUNK_LINE: Final = re.compile(rb"0*([0-9A-Fa-f]{1,15})(?:[ \t]*;[^\x00-\x08\x0a-\x1f\x7f]*)?\r\n")
BARE_NEWLINE: Final = re.compile(rb"(?<!\r)\n")


class Body:
    """One that lasts until its sender closes. So does each side of a tunnel."""

    def __init__(self) -> None:
        self.done = False
        self.ends_with_close = True
        self.naming_caller = 0  # the size of its trailers, once it is done, if one is `x-spillway-caller`

    def advance(self, data: bytes, at: int) -> int:
        """How far `data` is this body's from `at`. What is left over is offered again, with more."""
        return len(data)


class SizedBody(Body):
    def __init__(self, size: int) -> None:
        super().__init__()
        self.ends_with_close = False
        self._left = size

    def advance(self, data: bytes, at: int) -> int:
        size = min(self._left, len(data) - at)
        self._left -= size
        self.done = not self._left
        return at + size


class ChunkedBody(Body):
    def __init__(self, content: list[bytes] | None = None) -> None:
        """`content` collects the chunks' data."""
        super().__init__()
        self.ends_with_close = False
        self._content = content
        self._left = 0
        self._in_chunk = False
        self._searched = 0  # of the trailers

    def advance(self, data: bytes, at: int) -> int:
        while True:
            if self._in_chunk:
                size = min(self._left, len(data) - at)
                if self._content is not None:
                    self._content.append(data[at : at + size])
                self._left -= size
                at += size
                if self._left or len(data) - at < 2:
                    return at
                if data[at] != 13 or data[at + 1] != 10:
                    raise Malformed(400, "malformed", "a chunk is longer than it says")
                self._in_chunk = False
                at += 2
            line_end = data.find(b"\n", at, at + MAX_CHUNK_LINE) + 1
            if not line_end and len(data) - at < MAX_CHUNK_LINE:
                return at
            line = _CHUNK_LINE.fullmatch(data, at, line_end) if line_end else None
            if line is None:
                raise Malformed(400, "malformed", "bad chunk size")
            self._left = int(line[1], 16)
            if not self._left:
                return self._finish(data, at, line_end)
            self._in_chunk = True
            at = line_end

    def _finish(self, data: bytes, last_chunk: int, trailers: int) -> int:
        fresh = trailers + self._searched
        end = data.find(b"\r\n\r\n", max(trailers - 2, fresh - 3), trailers + MAX_TRAILERS) + 4
        if end < 4:
            if len(data) - trailers >= MAX_TRAILERS:
                raise Malformed(431, "head-too-large", f"trailers over {MAX_TRAILERS} bytes")
            if BARE_NEWLINE.search(data, fresh):
                raise Malformed(400, "malformed", "a line ends without CR")
            self._searched = len(data) - trailers
            return last_chunk
        if end > trailers + 2:
            SCANNER.scan(data[trailers:end])
            if SCANNER.length >= 0 or SCANNER.codings is not None:
                raise Malformed(400, "malformed", "a framing field in the trailers")
            if SCANNER.names_caller:
                self.naming_caller = end - trailers
        self.done = True
        return end


def without_caller_trailer(piece: bytes, size: int) -> bytes:
    """`piece` ends with `size` bytes of trailers, which a body never gives out in parts."""
    lines = piece[-size:].split(b"\r\n")
    return piece[:-size] + b"\r\n".join([line for line in lines if not is_caller_header(line.lower())])
