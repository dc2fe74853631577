"""The control plane's own serving certificate and its CA, and how one set follows another.

Each new CA is also signed by the one before, and the server presents those links. So whoever still holds
an older bundle (a pod that was pending, a sidecar that was cut off) can verify it, and a rotation needs
no waiting.
"""

import hashlib
import ssl
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta
from functools import cached_property
from ipaddress import ip_address
from typing import Self

from cryptography import x509
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID

from controlplane.certs.parts import certificate_for, certificates_pem, common_name, key_pem

LIFETIME = timedelta(days=730)
ROTATE_AFTER = timedelta(days=120)
OVERLAP = timedelta(minutes=10)  # how long the old CA stays trusted, for a replica that lags
MAX_LINKS = 8
_SKEW = timedelta(hours=1)
_NEVER = datetime(9999, 12, 31, 23, 59, 59, tzinfo=UTC)  # RFC 5280, 4.1.2.5

_Key = ec.EllipticCurvePrivateKey


@dataclass(frozen=True, repr=False)
class Certificates:
    ca_key: _Key
    trusted: tuple[x509.Certificate, ...]  # the current CA first
    key: _Key
    chain: tuple[x509.Certificate, ...]  # the server's own, then the links to earlier CAs

    @classmethod
    def issue(cls, host: str, now: datetime, before: "Certificates | None" = None) -> Self:
        ca_key, key = ec.generate_private_key(ec.SECP256R1()), ec.generate_private_key(ec.SECP256R1())
        name = common_name(f"Spillway CA {x509.random_serial_number():x}")
        ca = _sign(certificate_for(name, ca_key.public_key(), is_ca=True), name, ca_key, now)
        server = _server(common_name("Spillway control plane"), x509.DNSName(host), key)
        chain = [_sign(server, name, ca_key, now)]
        if before is None:
            return cls(ca_key, (ca,), key, tuple(chain))
        link = _sign(
            certificate_for(name, ca_key.public_key(), is_ca=True),
            before.trusted[0].subject,
            before.ca_key,
            now,
        )
        chain += [each for each in (link, *before.chain[1:]) if each.not_valid_after_utc > now][:MAX_LINKS]
        return cls(ca_key, (ca, before.trusted[0]), key, tuple(chain))

    @classmethod
    def decode(cls, files: Mapping[str, bytes]) -> Self:
        """Raises ValueError."""
        try:
            ca_key, key = (
                serialization.load_pem_private_key(files[name], None) for name in ("ca.key", "tls.key")
            )
            trusted, chain = (
                tuple(x509.load_pem_x509_certificates(files[name])) for name in ("ca.crt", "tls.crt")
            )
        except (KeyError, TypeError, UnsupportedAlgorithm) as error:
            raise ValueError(f"a key or certificate is missing or unusable: {error}") from None
        if not isinstance(ca_key, _Key) or not isinstance(key, _Key):
            raise ValueError("a key is not an elliptic-curve key")
        if (ca_key.public_key(), key.public_key()) != (trusted[0].public_key(), chain[0].public_key()):
            raise ValueError("a key does not belong to its certificate")
        return cls(ca_key, trusted, key, chain)

    def encode(self) -> dict[str, bytes]:
        return {
            "ca.crt": certificates_pem(self.trusted),
            "ca.key": key_pem(self.ca_key),
            "tls.crt": certificates_pem(self.chain),
            "tls.key": key_pem(self.key),
        }

    @cached_property
    def bundle(self) -> str:
        return certificates_pem(self.trusted).decode()

    @property
    def expires(self) -> datetime:
        return self.chain[0].not_valid_after_utc

    @property
    def replica_token(self) -> str:
        """Known to whoever can read the Secret, which is to say the replicas."""
        return hashlib.sha256(b"spillway peer\0" + key_pem(self.ca_key)).hexdigest()

    def advance(self, host: str, now: datetime) -> "Certificates":
        """What should be in use by now: itself, unless something is due."""
        age = now - (self.chain[0].not_valid_before_utc + _SKEW)
        extensions = [each.value for each in self.chain[0].extensions]
        if age > ROTATE_AFTER or x509.SubjectAlternativeName([x509.DNSName(host)]) not in extensions:
            return Certificates.issue(host, now, self)
        if age > OVERLAP and len(self.trusted) > 1:
            return replace(self, trusted=self.trusted[:1])
        return self

    def serve_with(self, context: ssl.SSLContext) -> None:
        """Connections that are open keep the certificate that they began with."""
        load_chain(context, certificates_pem(self.chain) + key_pem(self.key))


def load_chain(context: ssl.SSLContext, pem: bytes) -> None:
    with tempfile.NamedTemporaryFile() as file:  # `ssl` loads keys from files only
        file.write(pem)
        file.flush()
        context.load_cert_chain(file.name)


def self_signed(ip: str, now: datetime) -> tuple[bytes, bytes]:
    """A certificate and its key, for clients that are handed this very one. It needs no expiry."""
    key, name = ec.generate_private_key(ec.SECP256R1()), common_name(f"Spillway {ip}")
    builder = _server(name, x509.IPAddress(ip_address(ip)), key)
    return certificates_pem((_sign(builder, name, key, now, _NEVER),)), key_pem(key)


def _server(name: x509.Name, host: x509.GeneralName, key: _Key) -> x509.CertificateBuilder:
    return (
        certificate_for(name, key.public_key(), is_ca=False)
        .add_extension(x509.SubjectAlternativeName([host]), critical=False)
        .add_extension(x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH]), critical=False)
    )


def _sign(
    builder: x509.CertificateBuilder,
    issuer: x509.Name,
    key: _Key,
    now: datetime,
    until: datetime | None = None,
) -> x509.Certificate:
    return (
        builder.issuer_name(issuer)
        .serial_number(x509.random_serial_number())
        .not_valid_before(now - _SKEW)
        .not_valid_after(until or now + LIFETIME)
        .add_extension(x509.AuthorityKeyIdentifier.from_issuer_public_key(key.public_key()), critical=False)
        .sign(key, hashes.SHA256())
    )
