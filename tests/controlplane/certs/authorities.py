"""CAs as users bring them, and handshakes between real sidecars' credentials."""

import contextlib
import ssl
from base64 import b64encode
from datetime import UTC, datetime, timedelta

from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec, ed25519
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

from controlplane.certs.parts import certificate_for, certificates_pem, common_name
from tests.controlplane.mesh import SYSTEM


class Authority:
    def __init__(self, name, above=None, key=None, days=90, is_ca=True, extensions=()):
        self.key, self.above = key or ec.generate_private_key(ec.SECP256R1()), above
        signer, end = above or self, datetime.now(UTC) + timedelta(days=days)
        self.name = common_name(name)
        builder = certificate_for(self.name, self.key.public_key(), is_ca)
        identifier = x509.AuthorityKeyIdentifier.from_issuer_public_key(signer.key.public_key())
        for extension in (identifier, *extensions):
            builder = builder.add_extension(extension, critical=False)
        self.certificate = (
            builder.issuer_name(signer.name)
            .serial_number(x509.random_serial_number())
            .not_valid_before(datetime.now(UTC) - timedelta(days=10))
            .not_valid_after(end)
            .sign(signer.key, None if isinstance(signer.key, ed25519.Ed25519PrivateKey) else hashes.SHA256())
        )

    @property
    def path(self):
        return [self.certificate, *(self.above.path if self.above else ())]

    def files(self, form=PrivateFormat.PKCS8):
        return {
            "tls.crt": certificates_pem(self.path[:-1] or self.path),
            "tls.key": self.key.private_bytes(Encoding.PEM, form, NoEncryption()),
            "ca.crt": certificates_pem(self.path[-1:]),
        }


def secret(files, name="theirs", namespace=SYSTEM):
    data = {file: b64encode(content).decode() for file, content in files.items()}
    return {
        "apiVersion": "v1",
        "kind": "Secret",
        "metadata": {"name": name, "namespace": namespace},
        "data": data,
    }


def shake_hands(client_context, server_context, name=None):
    """Raises SSLError. Returns the certificate that the server showed."""
    there, back = ssl.MemoryBIO(), ssl.MemoryBIO()
    client = client_context.wrap_bio(back, there, server_hostname=name)
    server = server_context.wrap_bio(there, back, server_side=True)
    for end in (client, server, client):
        with contextlib.suppress(ssl.SSLWantReadError):
            end.do_handshake()
    server.do_handshake()
    return x509.load_der_x509_certificate(client.getpeercert(binary_form=True))


def presented(sidecar, to=None):
    return shake_hands((to or sidecar).credentials.current.client, sidecar.credentials.current.server)


def trusted(sidecar):
    roots = sidecar.credentials.current.client.get_ca_certs(binary_form=True)
    return {x509.load_der_x509_certificate(each).subject for each in roots}
