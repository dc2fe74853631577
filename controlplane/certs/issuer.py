"""The CA that signs the sidecars' certificates, by the rules of SPIFFE's X509-SVID standard.

It has nothing in common with the CA of `certificates.py`, so no pod can pose as the control plane.
"""

import tempfile
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import cached_property
from pathlib import Path
from typing import Literal, Self, TypeVar

from cryptography import x509
from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec, ed25519, rsa
from cryptography.x509.oid import ExtendedKeyUsageOID

from controlplane.certs.parts import certificate_for, certificates_pem, common_name, key_pem
from sidecar.config.identity import TRUST_DOMAIN, spiffe_id
from sidecar.control.trial import try_handshake

LEAF_LIFETIME = timedelta(days=1)
ROOT_LIFETIME = timedelta(days=730)
BACKDATE = timedelta(minutes=5)  # for a node whose clock is behind
MAX_CHAIN = 5
MAX_ROOTS = 16
MIN_RSA_BITS = 2048

Reason = Literal["missing", "malformed", "not-ca", "key-mismatch", "expired", "unverifiable"]
_Key = ec.EllipticCurvePrivateKey | rsa.RSAPrivateKey | ed25519.Ed25519PrivateKey
_E = TypeVar("_E", bound=x509.ExtensionType)


class BadIssuer(ValueError):
    """`reason` is a metric's label. The message never holds a key."""

    def __init__(self, reason: Reason, message: str) -> None:
        super().__init__(message)
        self.reason = reason


@dataclass(frozen=True, repr=False, eq=False)
class Issuer:
    key: _Key
    chain: tuple[x509.Certificate, ...]  # its own certificate first
    roots: tuple[x509.Certificate, ...]
    source: str = ""  # the user's Secret that it came from; empty if the control plane made it

    @classmethod
    def generate(cls, now: datetime) -> Self:
        key = ec.generate_private_key(ec.SECP256R1())
        name = common_name(f"Spillway root {x509.random_serial_number():x}")
        root = (
            certificate_for(name, key.public_key(), is_ca=True)
            .add_extension(_uri_name(f"spiffe://{TRUST_DOMAIN}"), critical=False)
            .issuer_name(name)
            .serial_number(x509.random_serial_number())
            .not_valid_before(now - BACKDATE)
            .not_valid_after(now + ROOT_LIFETIME)
            .sign(key, hashes.SHA256())
        )
        return cls(key, (root,), (root,))

    @classmethod
    def decode(cls, files: Mapping[str, bytes], source: str) -> Self:
        """From a Secret as cert-manager writes it. Raises BadIssuer."""
        chain, key = _read_certificates(files, "tls.crt", MAX_CHAIN), _read_key(files)
        roots = _read_certificates(files, "ca.crt", MAX_ROOTS) if files.get("ca.crt", b"").strip() else ()
        constraints, usage = _extension(chain[0], x509.BasicConstraints), _extension(chain[0], x509.KeyUsage)
        if constraints is None or not constraints.ca:
            raise BadIssuer(
                "not-ca", "tls.crt is not a CA's certificate; with cert-manager, set `isCA: true`"
            )
        if usage is None or not usage.key_cert_sign:
            raise BadIssuer("not-ca", "tls.crt lacks the key usage keyCertSign")
        if key.public_key() != chain[0].public_key():
            raise BadIssuer("key-mismatch", "tls.key does not belong to the first certificate of tls.crt")
        return cls(key, chain, roots or chain[-1:], source)

    def encode(self) -> dict[str, bytes]:
        return {
            "tls.crt": certificates_pem(self.chain),
            "tls.key": key_pem(self.key),
            "ca.crt": certificates_pem(self.roots),
        }

    def is_same(self, other: "Issuer") -> bool:
        return (self.chain, self.roots, self.source) == (other.chain, other.roots, other.source)

    @cached_property
    def root(self) -> x509.Certificate:
        """The one of its roots that it leads to. The others may be of no use, or have expired."""
        above = [root for root in self.roots for each in self.chain if root == each or _signed(root, each)]
        return max(above or self.roots, key=lambda each: each.not_valid_after_utc)

    @property
    def first_to_expire(self) -> x509.Certificate:
        """Of its chain, less the root."""
        return min(self._intermediates or self.chain[:1], key=lambda each: each.not_valid_after_utc)

    @property
    def expires(self) -> datetime:
        return min(self.first_to_expire.not_valid_after_utc, self.root.not_valid_after_utc)

    @cached_property
    def _intermediates(self) -> tuple[x509.Certificate, ...]:
        return tuple(each for each in self.chain if each not in self.roots)

    def check(self, now: datetime) -> None:
        """Raises BadIssuer unless sidecars would accept what it signs. OpenSSL judges, as it will there."""
        key = ec.generate_private_key(ec.SECP256R1())
        chain = self.sign(key.public_key(), spiffe_id("default", "default"), now)
        with tempfile.NamedTemporaryFile() as file:
            file.write(chain + key_pem(key))
            file.flush()
            try:
                try_handshake(Path(file.name), certificates_pem(self.roots).decode())
            except (OSError, ValueError) as error:
                raise BadIssuer("unverifiable", f"sidecars would refuse what it signs: {error}") from None

    def sign(self, key: ec.EllipticCurvePublicKey, identity: str, now: datetime) -> bytes:
        """A workload's certificate and the intermediates, as PEM. Raises BadIssuer once it has expired."""
        if self.expires <= now:
            raise BadIssuer("expired", f"the issuer expired at {self.expires:%Y-%m-%d %H:%M:%S} UTC")
        usages = x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH, ExtendedKeyUsageOID.CLIENT_AUTH])
        leaf = (
            certificate_for(x509.Name([]), key, is_ca=False)
            .add_extension(_uri_name(identity), critical=True)  # with no subject: RFC 5280, 4.2.1.6
            .add_extension(usages, critical=False)
            .add_extension(self._key_identifier(), critical=False)
            .issuer_name(self.chain[0].subject)
            .serial_number(x509.random_serial_number())
            .not_valid_before(now - BACKDATE)
            .not_valid_after(min(now + LEAF_LIFETIME, self.expires))
            .sign(self.key, None if isinstance(self.key, ed25519.Ed25519PrivateKey) else hashes.SHA256())
        )
        return certificates_pem((leaf, *self._intermediates))

    def _key_identifier(self) -> x509.AuthorityKeyIdentifier:
        """The issuer's own if it has one, since CAs derive it in different ways."""
        if own := _extension(self.chain[0], x509.SubjectKeyIdentifier):
            return x509.AuthorityKeyIdentifier.from_issuer_subject_key_identifier(own)
        return x509.AuthorityKeyIdentifier.from_issuer_public_key(self.key.public_key())


def requested_key(pem: bytes) -> ec.EllipticCurvePublicKey:
    """All that is taken from a signing request. Raises ValueError."""
    try:
        request = x509.load_pem_x509_csr(pem)
        key = request.public_key()
        is_p256 = isinstance(key, ec.EllipticCurvePublicKey) and isinstance(key.curve, ec.SECP256R1)
        is_proven = is_p256 and request.is_signature_valid
    except (ValueError, UnsupportedAlgorithm, x509.InvalidVersion):
        raise ValueError("the body is not a certificate signing request in PEM") from None
    if not is_p256:
        raise ValueError("the key is not on the curve P-256")
    if not is_proven:
        raise ValueError("the request is not signed by its own key")
    assert isinstance(key, ec.EllipticCurvePublicKey)
    return key


def _read_certificates(files: Mapping[str, bytes], name: str, most: int) -> tuple[x509.Certificate, ...]:
    if not files.get(name):
        raise BadIssuer("missing", f"there is no {name}")
    try:
        certificates = tuple(x509.load_pem_x509_certificates(files[name]))
        for each in certificates:  # these are parsed only when they are asked for
            _ = each.subject, each.issuer, each.extensions, each.public_key()
    except (
        ValueError,
        UnsupportedAlgorithm,
        x509.InvalidVersion,
        x509.DuplicateExtension,
        x509.UnsupportedGeneralNameType,
    ):
        raise BadIssuer("malformed", f"{name} does not hold well-formed certificates in PEM") from None
    if len(certificates) > most:
        raise BadIssuer("malformed", f"{name} holds more than {most} certificates")
    return certificates


def _read_key(files: Mapping[str, bytes]) -> _Key:
    if not files.get("tls.key"):
        raise BadIssuer("missing", "there is no tls.key")
    try:
        key = serialization.load_pem_private_key(files["tls.key"], None)
    except (ValueError, TypeError, UnsupportedAlgorithm):
        raise BadIssuer("malformed", "tls.key is not an unencrypted private key in PEM") from None
    if not isinstance(key, _Key):
        raise BadIssuer("malformed", "tls.key is not an RSA, ECDSA or Ed25519 key")
    if isinstance(key, rsa.RSAPrivateKey) and key.key_size < MIN_RSA_BITS:
        raise BadIssuer("malformed", f"tls.key is an RSA key of under {MIN_RSA_BITS} bits")
    return key


def _extension(certificate: x509.Certificate, kind: type[_E]) -> _E | None:
    return next((each.value for each in certificate.extensions if isinstance(each.value, kind)), None)


def _signed(above: x509.Certificate, certificate: x509.Certificate) -> bool:
    try:
        certificate.verify_directly_issued_by(above)
    except (ValueError, TypeError, InvalidSignature, UnsupportedAlgorithm):
        return False
    return True


def _uri_name(uri: str) -> x509.SubjectAlternativeName:
    return x509.SubjectAlternativeName([x509.UniformResourceIdentifier(uri)])
