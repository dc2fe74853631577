"""A throwaway CA, which can also make every kind of bad certificate."""

import contextlib
import ssl
from datetime import UTC, datetime, timedelta

from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

from sidecar.config.identity import spiffe_id

DAY = timedelta(days=1)
USES = ("digital_signature", "content_commitment", "key_encipherment", "data_encipherment", "key_agreement")
USES += ("key_cert_sign", "crl_sign", "encipher_only", "decipher_only")


def account(name):
    return spiffe_id("default", name)


def pem(certificate):
    return certificate.public_bytes(Encoding.PEM).decode()


def _name(key):
    mark = x509.SubjectKeyIdentifier.from_public_key(key.public_key()).digest.hex()
    return x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, mark)])


class Authority:
    def __init__(self, parent=None):
        self.key = ec.generate_private_key(ec.SECP256R1())
        own = (parent or self).certificate(self.key, [], is_ca=True, uses=["key_cert_sign"], until=9 * DAY)
        self.root = parent.root if parent else pem(own)
        self.chain = pem(own) + parent.chain if parent else ""

    def certificate(
        self, key, uris, is_ca=False, uses=("digital_signature",), since=-DAY, until=DAY, names=()
    ):
        now = datetime.now(UTC)
        builder = x509.CertificateBuilder(
            _name(self.key),
            _name(key),
            key.public_key(),
            x509.random_serial_number(),
            now + since,
            now + until,
        )
        builder = builder.add_extension(x509.BasicConstraints(is_ca, None), True)
        builder = builder.add_extension(x509.KeyUsage(**{use: use in uses for use in USES}), True)
        names = [*map(x509.DNSName, names), *map(x509.UniformResourceIdentifier, uris)]
        if names:
            builder = builder.add_extension(x509.SubjectAlternativeName(names), False)
        return builder.sign(self.key, hashes.SHA256())

    def write(self, folder, *uris, roots=None, **options):
        """As `spillway proxy --identity` reads it."""
        key = ec.generate_private_key(ec.SECP256R1())
        folder.mkdir(exist_ok=True)
        (folder / "tls.key").write_bytes(key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption()))
        (folder / "tls.crt").write_text(pem(self.certificate(key, uris, **options)) + self.chain)
        (folder / "ca.crt").write_text(roots or self.root)
        return folder


def load(credentials, folder):
    credentials.load(folder / "tls.crt", folder / "tls.key", (folder / "ca.crt").read_text())


def hello(*protocols):
    context, outgoing = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT), ssl.MemoryBIO()
    if protocols:
        context.set_alpn_protocols(protocols)
    with contextlib.suppress(ssl.SSLWantReadError):
        context.wrap_bio(ssl.MemoryBIO(), outgoing, server_hostname="app.example").do_handshake()
    return outgoing.read()
