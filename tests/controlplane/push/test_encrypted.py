"""The set of encrypted ClusterIPs, as sidecars are sent it."""

import asyncio
from random import Random

import pytest

from controlplane.push.encrypted import MAX_CHANGES, EncryptedServices
from controlplane.resolve.cluster import Cluster
from sidecar.policy.push import Encrypted, pack_ips
from tests.controlplane.loopback import until
from tests.controlplane.objects import pod, service, with_identity


@pytest.fixture
async def followed(monkeypatch):
    monkeypatch.setattr("controlplane.push.encrypted.PAUSE_SECONDS", 0)
    cluster, changed = Cluster(), asyncio.Event()
    encrypted = EncryptedServices(cluster)
    running = asyncio.create_task(encrypted.run(changed.set, lambda: 0))

    async def change(*items):
        """Puts objects, and removes those that are given by kind and name."""
        changed.clear()
        for item in items:
            cluster.put(item) if isinstance(item, dict) else cluster.remove(item[0], ("shop", item[1]))
        await until(changed.is_set, every=0)

    yield encrypted, change
    running.cancel()


def meshed(number):
    return service(f"s{number}", f"10.96.0.{number}"), with_identity(pod(f"s{number}", f"10.0.0.{number}"))


async def test_changes_are_sent_as_changes(followed):
    encrypted, change = followed
    await change(*meshed(1), *meshed(2), service("plain", "10.96.0.9"), pod("plain"))
    assert encrypted.since(None).applied_to(frozenset({"stale"})) == {"10.96.0.1", "10.96.0.2"}
    await change(pod("older", labels={"app": "s1"}))
    assert encrypted.since(1) == Encrypted(added=[], removed=["10.96.0.1"])
    await change(("Service", "s2"), *meshed(3))
    await change(("Pod", "older"))
    assert encrypted.since(2) == Encrypted(added=["10.96.0.1", "10.96.0.3"], removed=["10.96.0.2"])
    await change(*meshed(2))
    assert encrypted.since(4) == Encrypted(added=["10.96.0.2"], removed=[])


async def test_the_history_and_the_set_are_bounded(followed, monkeypatch):
    encrypted, change = followed
    monkeypatch.setattr("controlplane.push.encrypted.MAX_ENCRYPTED", MAX_CHANGES + 3)
    for number in range(1, MAX_CHANGES + 3):
        await change(*meshed(number))
    assert encrypted.since(1).whole and len(encrypted.since(2).added) == MAX_CHANGES
    before = encrypted.since(None).applied_to(frozenset())
    await change(*meshed(100), *meshed(101))
    after = encrypted.since(None).applied_to(frozenset())
    assert after > before and len(after) == MAX_CHANGES + 3


def test_five_thousand_services_take_under_25_kb():
    ips = {
        f"10.{96 + at // 65536}.{at // 256 % 256}.{at % 256}" for at in Random(0).sample(range(2**20), 5000)
    }
    assert len(pack_ips(ips)) < 25_000 and Encrypted(whole=pack_ips(ips)).applied_to(frozenset()) == ips


async def test_only_a_sidecar_that_asks_is_sent_the_set_and_the_roots(mesh):
    await mesh.replica()
    older, newer = await mesh.stream(mesh.enrol("older")), await mesh.certified()
    first = await older.receive_json()
    assert not first.keys() & {"encrypted", "trust"}
    await older.send_json({"acknowledge": first["version"]})
    for item in meshed(1):
        mesh.api.put(item)
    await until(lambda: newer._configs.encrypted == {"10.96.0.1"})
    with pytest.raises(TimeoutError):
        await older.receive(0.1)
