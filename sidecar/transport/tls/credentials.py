"""This sidecar's certificate and the roots that it trusts. Both can be replaced while it serves."""

import ssl
import time
from pathlib import Path
from typing import Final

from sidecar.config.identity import TRUST_DOMAIN
from sidecar.telemetry.counters import Stats
from sidecar.telemetry.event_kinds import EventKind
from sidecar.transport.tls.svid import certificates_in, expiry_of, identity_in, trust_domain_of

ALPN: Final = "spillway/1"  # tells a sidecar's hello from an application's


class Contexts:
    """One certificate with one set of roots."""

    def __init__(self, chain: Path, key: Path, roots: str) -> None:
        self.client = _context(ssl.PROTOCOL_TLS_CLIENT, chain, key, roots)
        self.server = _context(ssl.PROTOCOL_TLS_SERVER, chain, key, roots)
        self.server.num_tickets = 0  # resuming saves next to nothing, and would skip the certificates
        self.trust_domain = TRUST_DOMAIN
        self.expires_at = 0.0  # the first of the chain, in seconds since the epoch


class Credentials:
    def __init__(self, stats: Stats) -> None:
        self.current: Contexts | None = None
        self._stats = stats

    def load(self, chain: Path, key: Path, roots: str) -> None:
        """All are PEM, and the two files may be one. New handshakes use them, and open connections go on.

        Raises OSError or ValueError if OpenSSL cannot use them, and then keeps what it had.
        """
        contexts, stats = Contexts(chain, key, roots), self._stats
        certificates = certificates_in(chain.read_text("latin-1"))
        expires_at = contexts.expires_at = min(expiry_of(each) for each in certificates)
        self.current, stats.certificate_expires_at = contexts, expires_at
        try:
            stats.identity = identity_in(certificates[0])
        except ValueError as error:
            stats.identity = ""
            stats.events.add(EventKind.CERTIFICATE_REJECTED, f"peers will refuse it: {error}")
            return
        contexts.trust_domain = trust_domain_of(stats.identity)
        until = time.strftime("%Y-%m-%d %H:%M:%S UTC", time.gmtime(expires_at))
        if expires_at < time.time():
            stats.events.add(EventKind.CERTIFICATE_REJECTED, f"peers will refuse it: it expired at {until}")
        else:
            stats.events.add(
                EventKind.CERTIFICATE_LOADED, f"{stats.identity}, until {until}", subject=stats.identity
            )


def _context(protocol: int, chain: Path, key: Path, roots: str) -> ssl.SSLContext:
    context = ssl.SSLContext(protocol)  # with none of the system's authorities
    context.minimum_version = ssl.TLSVersion.TLSv1_3
    context.check_hostname = False  # the name is a URI, which `svid.py` reads
    context.verify_mode = ssl.CERT_REQUIRED
    context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN  # cert-manager's ca.crt may be an intermediate
    context.set_alpn_protocols([ALPN])
    context.load_cert_chain(chain, key, password="")  # else an encrypted key would prompt on the terminal
    authorities = certificates_in(roots)
    if not authorities:
        raise ValueError("there is no root certificate")
    context.load_verify_locations(cadata=b"".join(authorities))
    return context
