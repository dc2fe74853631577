"""What an issuer signs, and which of the users' CAs it takes."""

import ssl
from datetime import UTC, datetime, timedelta

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec, ed25519, rsa
from cryptography.hazmat.primitives.serialization import BestAvailableEncryption, Encoding, PrivateFormat

from controlplane.certs.issuer import BadIssuer, Issuer, requested_key
from controlplane.certs.parts import certificates_pem, key_pem
from sidecar.transport.tls.credentials import Contexts
from tests.controlplane.certs.authorities import Authority, shake_hands

ORDERS = "spiffe://cluster.local/ns/shop/sa/orders"
ROOT = Authority("root", days=900)


def strictly_verified(issuer, folder):
    key, file = ec.generate_private_key(ec.SECP256R1()), folder / "identity.pem"
    file.write_bytes(issuer.sign(key.public_key(), ORDERS, datetime.now(UTC)) + key_pem(key))
    contexts = Contexts(file, file, certificates_pem(issuer.roots).decode())
    for context in (contexts.client, contexts.server):
        context.verify_flags |= ssl.VERIFY_X509_STRICT
    return shake_hands(contexts.client, contexts.server)


def extension(certificate, kind):
    found = certificate.extensions.get_extension_for_class(kind)
    return found.value, found.critical


def test_our_root_and_its_leaves_are_svids_that_pass_strict_verification(tmp_path):
    now = datetime.now(UTC)
    issuer = Issuer.generate(now)
    leaf = strictly_verified(issuer, tmp_path)
    names, critical = extension(leaf, x509.SubjectAlternativeName)
    assert list(names) == [x509.UniformResourceIdentifier(ORDERS)] and critical
    usage, critical = extension(leaf, x509.KeyUsage)
    assert critical and usage.digital_signature and not usage.key_cert_sign and not usage.crl_sign
    assert not extension(leaf, x509.BasicConstraints)[0].ca
    assert abs(leaf.not_valid_after_utc - now - timedelta(days=1)) < timedelta(seconds=30)
    assert timedelta(minutes=4) < now - leaf.not_valid_before_utc < timedelta(minutes=6)
    root_names, _ = extension(issuer.root, x509.SubjectAlternativeName)
    assert list(root_names) == [x509.UniformResourceIdentifier("spiffe://cluster.local")]


@pytest.mark.parametrize(
    ("make_key", "form"),
    [
        (lambda: rsa.generate_private_key(65537, 2048), PrivateFormat.TraditionalOpenSSL),
        (lambda: rsa.generate_private_key(65537, 2048), PrivateFormat.PKCS8),
        (lambda: ec.generate_private_key(ec.SECP256R1()), PrivateFormat.TraditionalOpenSSL),
        (lambda: ec.generate_private_key(ec.SECP384R1()), PrivateFormat.PKCS8),
        (ed25519.Ed25519PrivateKey.generate, PrivateFormat.PKCS8),
    ],
    ids=["RSA in PKCS#1", "RSA in PKCS#8", "EC in SEC1", "P-384 in PKCS#8", "Ed25519"],
)
@pytest.mark.parametrize("has_root", [True, False], ids=["with ca.crt", "without"])
def test_a_users_chain_signs_with_any_key_that_cert_manager_writes(make_key, form, has_root, tmp_path):
    middle = Authority("middle", ROOT)
    files = Authority("mesh", middle, make_key()).files(form) | ({} if has_root else {"ca.crt": b""})
    issuer = Issuer.decode(files, "theirs")
    issuer.check(datetime.now(UTC))
    assert strictly_verified(issuer, tmp_path).issuer.rfc4514_string() == "CN=mesh"
    assert issuer.roots == ((ROOT if has_root else middle).certificate,)
    assert Issuer.decode(issuer.encode(), "theirs").is_same(issuer)


@pytest.mark.parametrize("short", ["issuer", "root"])
def test_no_certificate_outlives_what_is_above_it_and_an_unrelated_root_does_not_count(short, tmp_path):
    root = Authority("root", days=0.1 if short == "root" else 9)
    own = Authority("mesh", root, days=0.1 if short == "issuer" else 9)
    files = own.files()
    files["ca.crt"] += Authority("gone", days=-1).files()["ca.crt"]
    leaf = strictly_verified(Issuer.decode(files, "theirs"), tmp_path)
    assert leaf.not_valid_after_utc == (root if short == "root" else own).certificate.not_valid_after_utc


GOOD = Authority("mesh", ROOT)
ONLY_THEIRS = x509.NameConstraints([x509.UniformResourceIdentifier("example.org")], None)
ONLY_SERVERS = x509.ExtendedKeyUsage([x509.ExtendedKeyUsageOID.SERVER_AUTH])
LOCKED = GOOD.key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, BestAvailableEncryption(b"secret"))


@pytest.mark.parametrize(
    ("files", "reason", "cause"),
    [
        ({}, "missing", "no tls.crt"),
        (GOOD.files() | {"tls.key": b""}, "missing", "no tls.key"),
        (GOOD.files() | {"tls.crt": b"text"}, "malformed", "tls.crt"),
        (GOOD.files() | {"ca.crt": b"text"}, "malformed", "ca.crt"),
        (GOOD.files() | {"ca.crt": GOOD.files()["ca.crt"] * 17}, "malformed", "more than 16"),
        (GOOD.files() | {"tls.key": LOCKED}, "malformed", "unencrypted"),
        (Authority("weak", key=rsa.generate_private_key(65537, 1024)).files(), "malformed", "2048 bits"),
        (Authority("leaf", ROOT, is_ca=False).files(), "not-ca", "isCA"),
        (GOOD.files() | {"tls.key": ROOT.files()["tls.key"]}, "key-mismatch", "does not belong"),
        (Authority("old", ROOT, days=-1).files(), "expired", "expired at"),
        (Authority("mesh", Authority("old", days=-1)).files(), "expired", "expired at"),
        (
            GOOD.files() | {"ca.crt": Authority("other").files()["ca.crt"]},
            "unverifiable",
            "issuer certificate",
        ),
        (Authority("bound", ROOT, extensions=[ONLY_THEIRS]).files(), "unverifiable", "permitted subtree"),
        (Authority("web", ROOT, extensions=[ONLY_SERVERS]).files(), "unverifiable", "purpose"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_issuer_is_refused_with_its_cause(files, reason, cause):
    with pytest.raises(BadIssuer, match=cause) as caught:
        Issuer.decode(files, "theirs").check(datetime.now(UTC))
    assert caught.value.reason == reason


def csr(key, *names):
    builder = x509.CertificateSigningRequestBuilder(x509.Name([]))
    if names:
        builder = builder.add_extension(x509.SubjectAlternativeName(names), critical=True)
    return builder.sign(key, hashes.SHA256())


def test_a_request_needs_a_p256_key_and_its_signature():
    key = ec.generate_private_key(ec.SECP256R1())
    assert requested_key(csr(key).public_bytes(Encoding.PEM)) == key.public_key()
    der = csr(key).public_bytes(Encoding.DER)
    for request, cause in [
        (x509.load_der_x509_csr(der[:-1] + bytes([der[-1] ^ 1])), "not signed by its own key"),
        (csr(ec.generate_private_key(ec.SECP384R1())), "P-256"),
        (csr(rsa.generate_private_key(65537, 1024)), "P-256"),
    ]:
        with pytest.raises(ValueError, match=cause):
            requested_key(request.public_bytes(Encoding.PEM))
    with pytest.raises(ValueError, match="not a certificate signing request"):
        requested_key(b"text")
