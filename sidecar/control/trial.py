"""Tries a certificate before it is relied on. Python's `ssl` verifies a chain only in a handshake."""

import contextlib
import ssl
from pathlib import Path

from sidecar.transport.tls.credentials import Contexts
from sidecar.transport.tls.svid import certificates_in, identity_in

_ROUND_TRIPS = 3  # with room for a HelloRetryRequest


def try_handshake(key_and_chain: Path, roots: str) -> str:
    """Its identity. Raises OSError or ValueError unless a sidecar with `roots` takes it in both roles."""
    contexts = Contexts(key_and_chain, key_and_chain, roots)
    there, back = ssl.MemoryBIO(), ssl.MemoryBIO()
    client = contexts.client.wrap_bio(back, there)
    server = contexts.server.wrap_bio(there, back, server_side=True)
    try:
        for end in (client, server) * _ROUND_TRIPS:
            with contextlib.suppress(ssl.SSLWantReadError):
                end.do_handshake()
        server.do_handshake()
    except ssl.SSLCertVerificationError as error:
        raise ValueError(error.verify_message) from None
    return identity_in(certificates_in(key_and_chain.read_text())[0])
