"""Prints a new key and a signing request for it. It is a process, so that `cryptography` is not resident."""

import sys

from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat


def main() -> None:
    key = ec.generate_private_key(ec.SECP256R1())
    # It names nobody: the pod's token says whose it is.
    request = x509.CertificateSigningRequestBuilder(x509.Name([])).sign(key, hashes.SHA256())
    key_pem = key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption())
    sys.stdout.buffer.write(key_pem + b"\n" + request.public_bytes(Encoding.PEM))


if __name__ == "__main__":
    main()
