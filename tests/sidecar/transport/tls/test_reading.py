"""The two readers that come before and after OpenSSL: of hellos, and of certificates."""

from datetime import timedelta

import pytest
from cryptography.hazmat.primitives.serialization import Encoding
from hypothesis import given, settings
from hypothesis import strategies as st

from sidecar.transport.tls.hello import hello_extensions, is_partial_hello, offers_only
from sidecar.transport.tls.svid import expiry_of, identity_in
from tests.sidecar.transport.tls.authority import Authority, hello

pytestmark = pytest.mark.untimed
OURS = hello("spillway/1")
AUTHORITY = Authority()


def der(*uris, **options):
    return AUTHORITY.certificate(AUTHORITY.key, uris, **options).public_bytes(Encoding.DER)


def test_a_hello_is_awaited_to_its_last_byte():
    assert all(is_partial_hello(OURS[:end]) for end in range(1, len(OURS)))
    assert not any(offers_only(OURS[:end], "spillway/1") for end in range(len(OURS)))
    assert not is_partial_hello(OURS) and offers_only(OURS + b"next", "spillway/1")


@settings(max_examples=300, derandomize=True, deadline=None, database=None)
@given(st.lists(st.tuples(st.integers(0, len(OURS) - 1), st.integers(0, 255)), max_size=6))
def test_a_damaged_hello_is_judged_and_never_raises(edits):
    data = bytearray(OURS)
    for at, byte in edits:
        data[at] = byte
    data = bytes(data)
    assert not (is_partial_hello(data) and hello_extensions(data))
    assert not offers_only(data, "spillway/1") or b"\x0aspillway/1" in data


@pytest.mark.parametrize(
    "uri",
    ["spiffe://cluster.local/ns/a-1/sa/b.c", "spiffe://a_b/X", "spiffe://a/...", "spiffe://a/" + "b" * 2000],
)
def test_a_spiffe_id_is_read(uri):
    assert identity_in(der(uri, names=["also.example"])) == uri


@pytest.mark.parametrize(
    "uri",
    [
        *(
            f"spiffe://a{path}"
            for path in ("", "/", "/b/", "//b", "/b/../c", "/.", "/b?c", "/b#c", "/%62", "/b\n")
        ),
        *("https://a/b", "spiffe://A/b", "spiffe://u@a/b", "spiffe://a:1/b", "spiffe:///b"),
        pytest.param("spiffe://a/" + "b" * 2048, id="long"),
    ],
)
def test_what_the_standard_forbids_is_no_identity(uri):
    with pytest.raises(ValueError, match="not a workload's SPIFFE ID"):
        identity_in(der(uri))


@pytest.mark.parametrize("days", [1, 365 * 40], ids=["UTCTime", "GeneralizedTime"])
def test_the_expiry_is_read(days):
    certificate = AUTHORITY.certificate(AUTHORITY.key, [], until=timedelta(days))
    assert expiry_of(certificate.public_bytes(Encoding.DER)) == certificate.not_valid_after_utc.timestamp()
