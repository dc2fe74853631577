"""After a leak, nothing may bring the old root back or keep the new one away."""

import asyncio
from datetime import UTC, datetime, timedelta

from controlplane.certs.issuer import Issuer
from controlplane.certs.rotation import CLOCK_SKEW, Rotation
from controlplane.certs.secret import REVOKE
from controlplane.kube import tokens
from controlplane.kube.api import ApiError
from tests.controlplane.certs.authorities import Authority, secret, trusted
from tests.controlplane.certs.test_issuing import IDENTITY, ask
from tests.controlplane.loopback import until
from tests.controlplane.mesh import metric


async def test_a_revoke_waits_until_the_users_new_issuer_is_usable(mesh, caplog):
    mesh.api.put(secret(Authority("leaked").files()))
    await mesh.replica(issuer_secret="theirs")
    sidecar = await mesh.certified()
    mesh.api.put(secret(Authority("bad", is_ca=False).files()))
    await until(lambda: metric("issuer_rejected", reason="not-ca"))
    ask(mesh, REVOKE)
    await until(lambda: "revoke-waiting" in caplog.messages)
    assert REVOKE in mesh.api.find(*IDENTITY)["metadata"]["annotations"]
    new = Authority("new")
    mesh.api.put(secret(new.files()))
    await until(lambda: trusted(sidecar) == {new.name})


async def test_a_replica_that_lags_does_not_bring_back_a_revoked_root_but_a_backup_does(mesh, monkeypatch):
    monkeypatch.setattr("sidecar.control.certificate.LAG_SECONDS", 2.0)
    await mesh.replica()
    sidecar = await mesh.certified()
    await until(lambda: sidecar.keeper._told)
    old, names = sidecar.keeper._told, trusted(sidecar)
    ask(mesh, REVOKE)
    await until(lambda: sidecar.keeper.status().epoch > old.epoch)
    sidecar.keeper.follow(old, 0)
    assert not trusted(sidecar) & names
    await until(lambda: sidecar.keeper._told is old)


def test_an_issuer_that_was_not_backdated_waits_for_clocks_that_lag():
    root = Authority("root")
    first, second = (Issuer.decode(Authority(name, above=root).files(), "theirs") for name in "ab")
    made = second.chain[0].not_valid_before_utc
    waiting = Rotation.begin(first, datetime.now(UTC)).move_to(second, made)
    assert waiting.advance(made + timedelta(seconds=5), True, True).issuer is first
    assert waiting.advance(made + CLOCK_SKEW, False, False).issuer is second


async def test_bad_tokens_from_one_address_crowd_out_no_pod():
    class SilentApi:
        async def create(self, path, review):
            await asyncio.Event().wait()

    reviewer = tokens.TokenReviewer(SilentApi(), "audience")
    flood = [asyncio.create_task(reviewer.identify("bad", "10.0.0.1")) for _ in range(tokens.MAX_WAITING)]
    good = asyncio.create_task(reviewer.identify("good", "10.0.0.2"))
    await asyncio.sleep(0)
    assert isinstance(flood[-1].exception(), ApiError) and not good.done()
    for each in good, *flood:
        each.cancel()
    await asyncio.gather(good, *flood, return_exceptions=True)
