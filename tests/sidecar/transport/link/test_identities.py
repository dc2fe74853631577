"""Who gets a link, and what is said of those who do not."""

import json
import ssl
import time
from datetime import timedelta

import pytest

from sidecar.policy.destination import Peer
from tests.processes import eventually
from tests.sidecar.protocols.wire import GET, OK, POOLED, POST
from tests.sidecar.transport.tls.authority import DAY, Authority, account

SERVER = account("server")
BAD = {
    "foreign root": ([SERVER], {"foreign": True}, "untrusted", "unable to get local issuer"),
    "expired": ([SERVER], {"since": -2 * DAY, "until": -DAY}, "expired", "has expired"),
    "not yet valid": ([SERVER], {"since": DAY, "until": 2 * DAY}, "expired", "not yet valid"),
    "foreign domain": (["spiffe://other.example/ns/default/sa/server"], {}, "wrong-identity", "trust domain"),
    "no URI": ([], {"names": ["server"]}, "wrong-identity", "0 URI names"),
    "two URIs": ([SERVER, account("other")], {}, "wrong-identity", "2 URI names"),
    "no path": (["spiffe://cluster.local"], {}, "wrong-identity", "not a workload's SPIFFE ID"),
    "a CA": ([SERVER], {"is_ca": True}, "wrong-identity", "an authority's"),
    "signs lists": (
        [SERVER],
        {"uses": ["digital_signature", "crl_sign"]},
        "wrong-identity",
        "an authority's",
    ),
}


def spoil(pair, sidecar, case):
    uris, options, result, words = BAD[case]
    options = dict(options)
    authority = Authority() if options.pop("foreign", False) else None
    pair.certify(sidecar, *uris, authority=authority, roots=pair.authority.root, **options)
    sidecar.credentials.current.trust_domain = "cluster.local"  # so that only the other side objects
    return result, words


def refusal(pair, request=POST):
    client = pair.client(request)
    head = client.head()
    assert head.startswith(b"HTTP/1.1 502") and b"x-spillway-reason: connect-failed" in head
    assert not pair.is_dialled()
    return json.loads(client.sock.recv(1000))["title"]


@pytest.mark.parametrize("case", BAD)
def test_a_bad_server_is_never_sent_the_request(pair, tap, case):
    result, words = spoil(pair, pair.far, case)
    assert "destination's certificate" in refusal(pair)
    assert pair.handshakes(pair.sidecar) == {result: 1}
    assert words in pair.failures(pair.sidecar)[0]
    assert b"order" not in tap.seen


@pytest.mark.parametrize("case", BAD)
def test_a_bad_caller_is_told_why(pair, case):
    result, words = spoil(pair, pair.sidecar, case)
    assert refusal(pair) == "The destination refused this sidecar's certificate"
    assert pair.handshakes(pair.far) == {result: 1}
    assert words in pair.failures(pair.far)[0]
    told = {"untrusted": "unknown ca", "expired": "certificate"}.get(result, words)
    assert told in pair.failures(pair.sidecar)[0]


@pytest.mark.parametrize("spec", [None, POOLED])
def test_a_trusted_server_with_another_account_is_refused(pair, spec):
    pair.apply(spec)
    pair.certify(pair.far, account("thief"))
    assert "wrong identity" in refusal(pair)
    assert f"is for {account('thief')}, not for {SERVER}" in pair.failures(pair.sidecar)[0]


def test_a_client_that_is_slow_to_ask_still_learns_the_cause(pair):
    pair.certify(pair.far, account("thief"))
    client = pair.client()
    eventually(lambda: pair.failures(pair.sidecar))
    assert client.send(GET).head().startswith(b"HTTP/1.1 502")


def test_a_server_with_no_sidecar_hears_only_hellos(pair):
    pair.dialled = pair.listener.getsockname()
    client = pair.client(POST)
    for _ in range(3):
        server = pair.server()
        assert server.sock.recv(1 << 16).startswith(b"\x16\x03\x01")
        server.send(b"HTTP/1.1 400 Bad Request\r\n\r\n")
        assert server.rest() == b""
    assert client.head().startswith(b"HTTP/1.1 502")
    assert pair.handshakes(pair.sidecar) == {"not-tls": 3}
    assert len(pair.failures(pair.sidecar)) == 1


@pytest.mark.parametrize("side", ["sidecar", "far"])
def test_a_sidecar_with_no_certificate_sends_no_plain_text(pair, tap, side):
    getattr(pair, side).credentials.current = None
    refusal(pair)
    assert set(pair.handshakes(getattr(pair, side))) == {"no-certificate"}
    assert b"order" not in tap.seen


def test_both_ends_know_the_other_through_an_intermediate(pair):
    ended = []
    observer = type("Observer", (), {"on_request_ended": lambda _, event: ended.append(event.identity)})()
    pair.certify(
        pair.sidecar, account("orders"), authority=Authority(pair.authority), names=["orders.example"]
    )
    for sidecar in pair.far, pair.sidecar:
        sidecar.runtime.observers.append(observer)
    pair.exchange()
    eventually(lambda: len(ended) == 2)
    assert ended == [account("orders"), SERVER]


@pytest.mark.parametrize("version", [ssl.TLSVersion.TLSv1_2, ssl.TLSVersion.TLSv1_3])
def test_a_hello_with_our_mark_needs_tls_13_and_a_certificate(pair, version):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname, context.verify_mode, context.maximum_version = False, ssl.CERT_NONE, version
    context.set_alpn_protocols(["spillway/1"])
    expected = "CERTIFICATE_REQUIRED" if version is ssl.TLSVersion.TLSv1_3 else "PROTOCOL_VERSION"
    with pytest.raises(ssl.SSLError, match=expected), context.wrap_socket(pair.plain_client().sock) as sock:
        sock.recv(1)
    assert not pair.is_dialled()


def test_new_roots_and_certificates_cut_no_connection_and_judge_the_next(pair):
    client, server = pair.exchange()
    new = Authority()
    both = pair.authority.root + new.root
    pair.certify(pair.sidecar, account("client"), roots=both)
    pair.certify(pair.far, SERVER, authority=new, roots=both)
    pair.exchange()
    pair.certify(pair.far, SERVER, authority=new)
    assert "refused this sidecar's certificate" in refusal(pair)
    pair.certify(pair.sidecar, account("client"), authority=new)
    pair.exchange()
    client.send(GET)
    server.expect(GET).send(OK)
    client.expect(OK)


def test_a_link_takes_no_connection_once_its_certificate_has_expired(pair):
    pair.certify(pair.far, SERVER, until=timedelta(seconds=2))
    pair.exchange()
    time.sleep(pair.far.runtime.stats.certificate_expires_at - time.time() + 1.05)  # OpenSSL counts seconds
    assert "expired" in refusal(pair)


def test_a_pooled_plain_connection_is_not_reused_once_its_address_has_an_identity(pair, tap):
    pair.apply(POOLED, peers=[])
    client, _ = pair.exchange()
    pair.apply(POOLED, peers=[Peer(addresses=[tap.address])])
    secret = GET.replace(b"GET /", b"GET /secret")
    client.send(secret)
    pair.server().expect(secret).send(OK)
    client.expect(OK)
    assert GET in tap.seen and b"secret" not in tap.seen


def test_a_retry_to_a_pod_that_has_left_the_endpoints_is_still_encrypted(pair, tap):
    spec, pair.dialled = {"client": {"retry": {}}}, ("127.0.0.1", 1)
    pair.apply(spec, endpoints=[tap.address], peers=[Peer(addresses=[tap.address], identities=[SERVER])])
    client = pair.client(GET)
    server = pair.server().expect(GET)
    pair.apply(spec, peers=[])
    server.send(b"HTTP/1.1 503 No\r\nConnection: close\r\nContent-Length: 0\r\n\r\n")
    pair.server().expect(GET).send(OK)
    client.expect(OK)
    assert b"GET" not in tap.seen


def test_an_address_that_comes_back_with_no_identity_is_plain_at_once(pair, tap):
    pair.dialled = ("127.0.0.1", 1)
    pair.apply(POOLED, endpoints=[tap.address], peers=[Peer(addresses=[tap.address])])
    pair.apply(POOLED, peers=[])
    pair.apply(POOLED, endpoints=[tap.address], peers=[])
    pair.exchange()
    assert GET in tap.seen


def test_a_pooled_connection_does_not_outlive_its_root(pair):
    pair.apply(POOLED)
    pair.exchange()
    pair.certify(pair.sidecar, account("client"), authority=Authority())
    assert "not from a trusted root" in refusal(pair, GET)
