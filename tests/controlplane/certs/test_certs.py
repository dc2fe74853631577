import asyncio
import base64
import contextlib
import ssl
from datetime import UTC, datetime, timedelta

import pytest

from controlplane.certs.certificates import MAX_LINKS, OVERLAP, ROTATE_AFTER, Certificates
from controlplane.certs.controller import CertificateController
from controlplane.certs.secret import ROTATE
from tests.controlplane.loopback import until
from tests.controlplane.mesh import HOST, SYSTEM
from tests.processes import free_port

KINDS = ("MutatingWebhookConfiguration", "ValidatingWebhookConfiguration")
SECOND = timedelta(seconds=1)


def verifies(certificates, bundle, host=HOST):
    """A strict TLS handshake, in memory."""
    serving, trusting = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), ssl.create_default_context(cadata=bundle)
    certificates.serve_with(serving)
    trusting.verify_flags |= ssl.VERIFY_X509_STRICT
    up, down = ssl.MemoryBIO(), ssl.MemoryBIO()
    client, server = trusting.wrap_bio(down, up, server_hostname=host), serving.wrap_bio(up, down, True)
    try:
        for end in (client, server, client):
            with contextlib.suppress(ssl.SSLWantReadError):
                end.do_handshake()
    except ssl.SSLCertVerificationError:
        return False
    return bool(client.getpeercert())


def put_webhooks(mesh):
    for kind in KINDS:
        hooks = [{"name": name, "clientConfig": {}} for name in ("first", "second")]
        mesh.api.put({"kind": kind, "metadata": {"name": "spillway"}, "webhooks": hooks})


def webhooks_trust_the_secret(mesh):
    hooks = [hook for kind in KINDS for hook in mesh.api.find(kind, "spillway", None)["webhooks"]]
    return all(hook["clientConfig"].get("caBundle") == mesh.secret()["data"]["ca.crt"] for hook in hooks)


async def served_certificate(port, bundle):
    tls = ssl.create_default_context(cadata=bundle)
    _, writer = await asyncio.open_connection("127.0.0.1", port, ssl=tls, server_hostname=HOST)
    certificate = writer.get_extra_info("ssl_object").getpeercert(binary_form=True)
    writer.close()
    return ssl.DER_cert_to_PEM_cert(certificate)


def test_a_bundle_of_several_rotations_ago_still_verifies_and_no_stranger_does():
    now = datetime.now(UTC)
    history = [Certificates.issue(HOST, now)]
    for _ in range(MAX_LINKS + 3):
        history.append(Certificates.decode(Certificates.issue(HOST, now, history[-1]).encode()))
    latest = history[-1]
    assert all(verifies(latest, earlier.bundle) for earlier in history[-MAX_LINKS - 1 :])
    assert len(latest.chain) == MAX_LINKS + 1 and not verifies(latest, history[0].bundle)
    assert not verifies(Certificates.issue(HOST, now), latest.bundle)
    assert not verifies(latest, latest.bundle, "another.svc")


def test_rotation_comes_by_itself_and_the_old_authority_is_trusted_only_for_the_overlap():
    now = datetime.now(UTC) - 2 * OVERLAP
    old = Certificates.issue(HOST, now - ROTATE_AFTER - SECOND)
    assert old.advance(HOST, now - 3 * SECOND) is old
    new = old.advance(HOST, now)
    assert verifies(old, new.bundle) and verifies(new, old.bundle) and new.replica_token != old.replica_token
    settled = new.advance(HOST, now + OVERLAP + SECOND)
    assert verifies(new, settled.bundle) and not verifies(old, settled.bundle)


async def test_replicas_that_start_together_agree_and_keep_the_webhooks_trusting_them(mesh):
    put_webhooks(mesh)
    other = free_port()
    await asyncio.gather(mesh.replica("one"), mesh.replica("two", tls_port=other))
    assert webhooks_trust_the_secret(mesh)
    assert await served_certificate(mesh.port, mesh.bundle()) == await served_certificate(
        other, mesh.bundle()
    )
    put_webhooks(mesh)  # as `kubectl replace` would
    await until(lambda: webhooks_trust_the_secret(mesh))


@pytest.mark.parametrize("cause", ["annotated", "deleted", "damaged"])
async def test_a_rotation_breaks_no_holder_of_the_old_bundle(mesh, cause):
    put_webhooks(mesh)
    await mesh.replica()
    secret, old_bundle, sidecar = mesh.secret() | {"kind": "Secret"}, mesh.bundle(), await mesh.sidecar()
    old_certificate = await served_certificate(mesh.port, old_bundle)
    if cause == "deleted":
        mesh.api.delete("Secret", "spillway-certs", SYSTEM)
    else:
        secret["metadata"]["annotations"] = {ROTATE: "now"} if cause == "annotated" else {}
        secret["data"] |= {"tls.key": base64.b64encode(b"oops").decode()} if cause == "damaged" else {}
        mesh.api.put(secret)

    async def rotated():
        return await served_certificate(mesh.port, old_bundle) != old_certificate

    await until(rotated)
    await until(lambda: webhooks_trust_the_secret(mesh) and sidecar.trust_file.exists())
    assert sidecar.trust_file.read_text() == mesh.bundle() != old_bundle
    assert ROTATE not in mesh.secret()["metadata"]["annotations"]
    assert not sidecar.runtime.stats.events.recent  # its stream never broke

    # A restarted sidecar goes by the bundle that it saved, however old its pod's spec is.
    await sidecar.close()
    restarted = await mesh.sidecar(bundle=Certificates.issue(HOST, datetime.now(UTC)).bundle)
    assert restarted.runtime.stats.control_plane_up


@pytest.mark.parametrize("turns", range(4))
async def test_it_stops_when_told_to_just_as_something_changes(mesh, turns):
    api = mesh.api.client()
    controller = CertificateController(api, SYSTEM, "spillway")
    watches = [asyncio.create_task(watch.run()) for watch in controller.watches]
    running = asyncio.create_task(controller.run())
    try:
        await controller.ready.wait()
        await asyncio.sleep(0.2)
        controller._changed.set()
        for _ in range(turns):
            await asyncio.sleep(0)
        running.cancel()
        await asyncio.wait([running], timeout=2)
        assert running.cancelled()
    finally:
        for task in (running, *watches):
            task.cancel()
        await api.close()
