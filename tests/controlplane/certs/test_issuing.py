"""Real replicas and real sidecars' keepers: first certificates, rotations and users' issuers."""

import asyncio
import contextlib
import itertools
import ssl
from datetime import timedelta

import pytest
from cryptography import x509
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding

from controlplane.certs.secret import RENEW, REVOKE, ROTATE
from controlplane.push.signer import BURST
from tests.controlplane.certs.authorities import Authority, presented, secret, shake_hands, trusted
from tests.controlplane.certs.test_issuer import csr
from tests.controlplane.loopback import until
from tests.controlplane.mesh import HOST, SYSTEM, metric
from tests.controlplane.objects import endpoints
from tests.processes import free_port

IDENTITY = ("Secret", "spillway-identity", SYSTEM)


@pytest.fixture(autouse=True)
def hurried(monkeypatch):
    monkeypatch.setattr("controlplane.certs.rotation.LAST_HANDSHAKES", timedelta(seconds=0.05))


def ask(mesh, annotation):
    held = mesh.api.find(*IDENTITY)
    held["metadata"]["annotations"] = {annotation: "now"}
    mesh.api.put(held)


@contextlib.contextmanager
def always_trusting(*sidecars):
    """Every pair shakes hands whenever any of them loads a certificate or roots."""
    failures = []

    def checking(load):
        def checked(*files):
            load(*files)
            for client, server in itertools.product(sidecars, repeat=2):
                try:
                    presented(server, client)
                except ssl.SSLError as error:
                    failures.append(error)

        return checked

    for each in sidecars:
        each.keeper._load = checking(each.keeper._load)
    yield
    assert failures == []


async def moved_from(old, *sidecars):
    await until(lambda: all(not trusted(each) & old for each in sidecars))


async def post(mesh, token, body):
    url, headers = f"https://{HOST}:{mesh.port}/certificate", {"Authorization": f"Bearer {token}"}
    async with mesh.http.post(url, data=body, headers=headers, ssl=mesh.tls()) as response:
        return response.status, await (response.json() if response.ok else response.text())


def request_for(*names):
    return csr(ec.generate_private_key(ec.SECP256R1()), *names).public_bytes(Encoding.PEM)


async def test_a_certificate_names_the_tokens_account_whatever_the_request_says(mesh):
    await mesh.replica()
    wishes = x509.DNSName(HOST), x509.UniformResourceIdentifier("spiffe://cluster.local/ns/bank/sa/admin")
    _, issued = await post(mesh, mesh.enrol("web", "orders"), request_for(*wishes))
    (leaf,) = x509.load_pem_x509_certificates(issued["chain"].encode())
    names = leaf.extensions.get_extension_for_class(x509.SubjectAlternativeName).value
    assert [each.value for each in names] == ["spiffe://cluster.local/ns/shop/sa/orders"]


async def test_a_pods_certificate_is_not_trusted_as_the_control_planes(mesh):
    await mesh.replica()
    sidecar, trusting = await mesh.certified(), mesh.tls()
    trusting.check_hostname = False
    with pytest.raises(ssl.SSLCertVerificationError):
        shake_hands(trusting, sidecar.credentials.current.server)


async def test_bad_requests_are_refused_with_their_cause_and_one_pods_rate_is_its_own(mesh, monkeypatch):
    monkeypatch.setattr("controlplane.push.authentication.POD_WAIT_SECONDS", 0.1)
    await mesh.replica()
    token, gone = mesh.enrol("web"), mesh.enrol("gone")
    mesh.api.delete("Pod", "gone")
    assert (await post(mesh, "unknown", request_for()))[0] == 401
    assert (await post(mesh, gone, request_for()))[0] == 403
    assert await post(mesh, token, b"text") == (400, "the body is not a certificate signing request in PEM")
    assert (await post(mesh, token, request_for() + b"\n" * 5000))[0] == 400
    before = metric("certificate_requests_total", result="rate")
    statuses = [(await post(mesh, token, request_for()))[0] for _ in range(BURST)]
    assert statuses == [200] * (BURST - 1) + [429]
    assert metric("certificate_requests_total", result="rate") == before + 1
    assert (await post(mesh, mesh.enrol("other"), request_for()))[0] == 200
    del mesh.api.reviews["token-of-other"]
    assert (await post(mesh, "token-of-other", request_for()))[0] == 401


async def test_a_rotation_across_replicas_fails_no_handshake_and_waits_for_a_sidecar_that_is_cut_off(
    mesh, caplog
):
    await mesh.replica()
    port = free_port()
    second = await mesh.replica("two", tls_port=port)
    mesh.api.put(endpoints("spillway", "127.0.0.1", namespace=SYSTEM, ports={"https": port}))
    near, far = await mesh.certified("near"), await mesh.certified("far", port=port)
    old = trusted(near)
    with always_trusting(near, far):
        await second.stop()
        mesh.api.delete("EndpointSlice", "spillway-a", SYSTEM)
        ask(mesh, ROTATE)
        await until(
            lambda: any(vars(each).get("fields", {}).get("among") == ["shop/far"] for each in caplog.records)
        )
        await asyncio.sleep(0.3)
        assert len(trusted(near)) == 2 and {presented(near).issuer} == trusted(far) == old

        mesh.api.put(endpoints("spillway", "127.0.0.1", namespace=SYSTEM, ports={"https": port}))
        await mesh.replica("two", tls_port=port)
        await moved_from(old, near, far)
    assert {presented(near).issuer} == {presented(far).issuer} == trusted(near)
    assert not mesh.api.find(*IDENTITY)["metadata"]["annotations"]


async def test_pods_that_have_not_started_or_have_no_identity_hold_up_no_rotation(mesh):
    await mesh.replica()
    mesh.enrol("pending", "default", ip="")
    await mesh.sidecar("older")
    sidecar = await mesh.certified()
    old = trusted(sidecar)
    ask(mesh, ROTATE)
    await moved_from(old, sidecar)


async def test_renewing_changes_every_key_and_revoking_drops_the_root_without_waiting(mesh):
    await mesh.replica()
    sidecar, cut_off = await mesh.certified(), await mesh.certified("cut-off")
    await cut_off.close()
    before = presented(sidecar)
    ask(mesh, RENEW)
    await until(lambda: presented(sidecar).public_key() != before.public_key())
    assert presented(sidecar, cut_off).issuer == before.issuer

    renewed = sidecar.keeper.status().epoch
    ask(mesh, REVOKE)
    await until(lambda: sidecar.keeper.status().epoch > renewed)
    assert trusted(sidecar) == {presented(sidecar).issuer} != {before.issuer}
    with pytest.raises(ssl.SSLCertVerificationError):
        presented(cut_off, sidecar)


async def test_a_secret_that_is_lost_or_damaged_is_put_back_or_else_made_anew(mesh):
    replica, sidecar = await mesh.replica(), await mesh.certified()
    data, old = mesh.api.find(*IDENTITY)["data"], trusted(sidecar)
    mesh.api.delete(*IDENTITY)
    assert (await until(lambda: mesh.api.find(*IDENTITY)))["data"] == data
    for file in ("tls.key", "state.json"):
        mesh.api.put(mesh.api.find(*IDENTITY) | {"data": data | {file: "dGV4dA=="}})
        await until(lambda: mesh.api.find(*IDENTITY)["data"] == data)

    epoch = sidecar.keeper.status().epoch
    await replica.stop()
    mesh.api.delete(*IDENTITY)
    await mesh.replica()
    await until(lambda: sidecar.keeper.status().epoch > epoch)
    assert presented(sidecar).issuer not in old


async def test_moving_to_a_users_issuer_to_its_next_root_and_back_fails_no_handshake(mesh):
    replica = await mesh.replica()
    sidecars = await mesh.certified("a"), await mesh.certified("b")
    first, second = Authority("first root"), Authority("second root")
    with always_trusting(*sidecars):
        ours = trusted(sidecars[0])
        mesh.api.put(secret(Authority("mesh", first).files()))
        await replica.stop()
        replica = await mesh.replica(issuer_secret="theirs")
        await moved_from(ours, *sidecars)
        assert trusted(sidecars[0]) == {first.name}

        mesh.api.put(secret(Authority("renewed", first).files()))
        await until(lambda: all(presented(each).issuer.rfc4514_string() == "CN=renewed" for each in sidecars))
        mesh.api.put(secret(Authority("mesh", second).files()))
        await moved_from({first.name}, *sidecars)

        await replica.stop()
        mesh.api.delete("Secret", "theirs", SYSTEM)
        await mesh.replica()
        await moved_from({second.name}, *sidecars)
    assert "Spillway root" in presented(sidecars[0]).issuer.rfc4514_string()


async def test_a_bad_issuer_never_replaces_a_good_one_even_after_a_restart(mesh, caplog):
    good = Authority("good")
    mesh.api.put(secret(good.files()))
    replica = await mesh.replica(issuer_secret="theirs")
    mesh.api.put(secret(Authority("leaf", is_ca=False).files()))
    await until(lambda: metric("issuer_rejected", reason="not-ca"))
    assert (
        "isCA" in (await mesh.listing(replica))["issuer"]["problem"] and "issuer-rejected" in caplog.messages
    )

    await replica.stop()
    mesh.api.delete("Secret", "theirs", SYSTEM)
    await mesh.replica(issuer_secret="theirs")
    assert (metric("issuer_rejected", reason="not-ca"), metric("issuer_rejected", reason="missing")) == (0, 1)
    sidecar = await mesh.certified()
    assert trusted(sidecar) == {presented(sidecar).issuer} == {good.name}
    expiry = metric("authority_expiry_timestamp_seconds", kind="issuer")
    assert expiry == good.certificate.not_valid_after_utc.timestamp()
    assert "PRIVATE KEY" not in str([vars(each) for each in caplog.records])


async def test_our_root_signs_until_the_users_secret_appears(mesh):
    await mesh.replica(issuer_secret="theirs")
    sidecar, late = await mesh.certified(), Authority("late")
    ours = trusted(sidecar)
    mesh.api.put(secret(late.files()))
    await moved_from(ours, sidecar)
    assert presented(sidecar).issuer == late.name and not metric("issuer_rejected", reason="missing")
