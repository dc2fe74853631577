"""A port that should have `access` is never left open."""

import pytest

from controlplane.push.session import Session
from sidecar.control.configs import Configs
from sidecar.policy.push import SERVED, Update
from sidecar.protocols.tcp.messages import TcpRequest
from tests.controlplane.loopback import until
from tests.controlplane.objects import policy, service
from tests.sidecar.control.test_configs import CAPACITY, configs, now, runtime, told
from tests.sidecar.control.test_snapshot import saved

__all__ = ["configs", "now", "runtime"]

CALLERS = {
    "orders": "spiffe://cluster.local/ns/shop/sa/orders",
    "other": "spiffe://cluster.local/ns/a/sa/b",
    "plain": "",
}
ORDERS = {"access": {"allow": [{"serviceAccount": "orders"}]}}
FUTURE = {"futureGuard": {}}


def served(destination):
    return {
        name for name, identity in CALLERS.items() if destination.allows(TcpRequest(), identity, "10.0.0.1")
    }


def port_80(spec, **rest):
    return {"80": {"layers": [{"namespace": "shop", "name": "web", "spec": spec}], **rest}}


async def test_nobody_is_served_before_the_first_policies_and_a_restart_does_not_change_that(
    mesh, monkeypatch
):
    monkeypatch.setattr("sidecar.control.client.START_SECONDS", 0.05)
    monkeypatch.setattr("sidecar.control.client.RESTART_SECONDS", 0.05)
    mesh.api.put(service("web"), policy("web", server=ORDERS))
    await (await mesh.replica()).stop()
    first = await mesh.certified("web", fail_closed=True)
    assert served(first.inbound(8080)) == served(first.inbound(9)) == set()
    await first._snapshot.save(first._snapshot_content)
    await first.close()

    sidecar = await mesh.certified("web", fail_closed=True)
    guarded, other = sidecar.inbound(8080), sidecar.inbound(9)
    assert served(guarded) == served(other) == set()
    await mesh.replica()
    await until(lambda: served(guarded))
    assert (served(guarded), served(other)) == ({"orders"}, set(CALLERS))


async def test_access_is_saved_before_it_is_acknowledged(mesh, monkeypatch):
    monkeypatch.setattr("sidecar.control.snapshot.PAUSE_SECONDS", 60)
    mesh.api.put(service("web"))
    replica, sidecar = await mesh.replica(), await mesh.certified("web")
    await until(lambda: saved(sidecar.folder / "config.gz"))
    mesh.api.put(policy("web", server=ORDERS))

    async def is_acknowledged():
        return (await mesh.listing(replica))["sidecars"][0]["policies"] == {"shop/web": 1}

    await until(is_acknowledged)
    await sidecar.close()
    await replica.stop()
    assert served((await mesh.certified("web")).inbound(8080)) == {"orders"}


async def test_a_replica_that_knows_nothing_of_access_opens_no_port(mesh, monkeypatch):
    monkeypatch.setattr("sidecar.control.client.START_SECONDS", 0.05)
    monkeypatch.setattr(
        "controlplane.push.server.Session", lambda *given: Session(*given[:-1], mutual_tls=False)
    )
    mesh.api.put(service("web"))
    await mesh.replica()
    sidecar = await mesh.certified("web", fail_closed=True)
    await until(lambda: sidecar.runtime.stats.control_plane_up and sidecar.keeper.has_certificate.is_set())
    assert served(sidecar.inbound(8080)) == set() and sidecar.lacks() == "policies"


@pytest.mark.parametrize(
    "config",
    [
        port_80({"server": ORDERS | FUTURE}),
        port_80({"server": FUTURE, "routes": [{"name": "admin", "match": {"path": "/a"}, "server": ORDERS}]}),
        port_80({"server": ORDERS}, protocol="future"),
        port_80({"server": ORDERS | {"fallback": {"response": {"body": "x" * 1000}}}}),
    ],
    ids=["too new", "on a route", "in a config that is too new", "over budget"],
)
@pytest.mark.parametrize(
    "earlier", [None, {"bulkhead": {}}, ORDERS], ids=["first", "was open", "was guarded"]
)
async def test_a_rejected_policy_with_access_closes_its_port_unless_it_had_access_before(
    configs, runtime, monkeypatch, config, earlier
):
    monkeypatch.setattr("sidecar.control.reader.MAX_NAMESPACE_BYTES", 500)
    told(configs, SERVED, port_80({"server": earlier}) if earlier else {})
    for _ in range(2):
        assert told(configs, SERVED, config).rejected
        assert served(configs.inbound(80)) == ({"orders"} if earlier is ORDERS else set())
    restarted = Configs(runtime)
    restarted.restore(Update(version=0, configs=[(SERVED, configs.describe()["inbound"])]))
    assert served(restarted.inbound(80)) == served(configs.inbound(80))
    told(configs, SERVED, port_80({"server": {"access": {}}}))
    assert served(configs.inbound(80)) == {"orders", "other"}


@pytest.mark.parametrize("spec", [{"server": FUTURE}, {"mode": "Shadow", "server": ORDERS | FUTURE}])
async def test_a_rejected_policy_that_enforces_no_access_closes_nothing(configs, spec):
    assert told(configs, SERVED, port_80(spec)).rejected and served(configs.inbound(80)) == set(CALLERS)


async def test_ports_that_find_no_room_are_closed_while_any_has_access(configs):
    told(configs, SERVED, {})
    for port in range(CAPACITY):
        configs.inbound(1000 + port).connections = 1
    overflow = configs.inbound(80)
    assert served(overflow) == set(CALLERS)
    told(configs, SERVED, port_80({"server": ORDERS}))
    assert served(overflow) == set() and served(configs.inbound(80)) == {"orders"}
