"""What was dialled over mutual TLS stays so, whatever becomes of the control plane."""

from sidecar.control import configs as module
from sidecar.control.destinations import IDLE_SECONDS
from sidecar.policy.push import Encrypted, Update, pack_ips
from tests.controlplane.loopback import until
from tests.controlplane.mesh import WEB, configured
from tests.controlplane.objects import endpoints, pod, policy, service, with_identity
from tests.sidecar.control.test_configs import CAPACITY, configs, guarded, now, runtime, told
from tests.sidecar.control.test_snapshot import saved

__all__ = ["configs", "now", "runtime"]

IDENTITY = "spiffe://cluster.local/ns/shop/sa/web"
SPARE, PLAIN, POD = ("10.96.0.2", 80), ("10.96.0.3", 80), ("10.0.0.1", 8080)


def peer(*addresses, **rest):
    return {"addresses": list(addresses), "identities": [IDENTITY], **rest}


def tell_encrypted(configs, **news):
    configs.apply(Update(version=1, encrypted=Encrypted(**news)))


def identities(destination, address):
    """None for plain text."""
    found = destination.peers.at(address)
    return found and set(found.identities)


async def test_a_dial_with_a_late_answer_or_none_follows_the_set_until_it_is_answered(configs, monkeypatch):
    monkeypatch.setattr(module, "FIRST_DIAL_SECONDS", 0.01)
    tell_encrypted(configs, whole=pack_ips([WEB[0], SPARE[0]]))
    late = await configured(configs.outbound(WEB))
    configs.disconnect()
    assert late.peers.at(WEB).is_service and configs.outbound(SPARE).peers.at(SPARE).is_service
    assert configs.outbound(PLAIN).peers.at(PLAIN) is None

    configs.connect()
    told(configs, WEB, {"peers": [peer(WEB)]})
    tell_encrypted(configs, added=[PLAIN[0]], removed=[WEB[0], SPARE[0]])
    assert [identities(configs.outbound(at), at) for at in (WEB, SPARE, PLAIN)] == [{IDENTITY}, None, set()]


async def test_a_dial_that_finds_no_room_follows_the_set(configs):
    tell_encrypted(configs, added=[WEB[0]])
    for port in range(CAPACITY):
        configs.outbound(("192.0.2.1", port)).connections = 1
    assert configs.outbound(WEB).peers.at(WEB).is_service and configs.outbound(PLAIN).peers.at(PLAIN) is None


async def test_while_cut_off_neither_a_flood_nor_time_evicts_a_peer(configs, now):
    configs.outbound(POD)
    told(configs, POD, {"peers": [peer(POD)]})
    configs.disconnect()
    for port in range(3 * CAPACITY):
        configs.outbound(("192.0.2.1", port))
    now[0] += IDLE_SECONDS + 1
    configs.expire()
    assert list(configs.describe()["outbound"]) == ["10.0.0.1:8080"]
    assert identities(configs.outbound(POD), POD) == {IDENTITY}


async def test_a_rejected_config_takes_no_peer_away(configs):
    tell_encrypted(configs, added=[PLAIN[0]])
    web, pinned, first = map(configs.outbound, (WEB, POD, PLAIN))
    told(configs, WEB, guarded(fallbacks={"spare": SPARE}, peers=[peer(WEB, SPARE, is_service=True)]))
    assert told(configs, WEB, guarded(guard="futureGuard", peers=[peer(WEB, is_service=True)])).rejected
    assert identities(web, WEB) == identities(web, SPARE) == {IDENTITY}
    for unreadable in ({"protocol": "future"}, {"peers": "future"}):
        assert told(configs, WEB, unreadable).rejected and told(configs, PLAIN, unreadable).rejected
        assert identities(web, WEB) == identities(web, SPARE) == {IDENTITY} and first.peers.at(PLAIN)
    assert told(configs, POD, {"protocol": "future", "peers": [peer(POD)]}).rejected
    assert identities(pinned, POD) == {IDENTITY}


async def test_peers_and_the_set_outlive_a_restart_and_a_pod_that_moves_rewrites_nothing(mesh, monkeypatch):
    monkeypatch.setattr("sidecar.control.snapshot.PAUSE_SECONDS", 0.01)
    lone, unasked = ("10.0.0.7", 8080), ("10.96.0.4", 80)
    mesh.api.put(
        service("web"), service("spare", SPARE[0]), service("plain", PLAIN[0]), service("unasked", unasked[0])
    )
    mesh.api.put(endpoints("web", POD[0]), pod("plain", "10.0.0.6"))
    for name, ip in {"web": POD[0], "spare": "10.0.0.5", "lone": lone[0], "unasked": "10.0.0.8"}.items():
        mesh.api.put(with_identity(pod(name, ip), "web"))
    mesh.api.put(policy("web", client={"fallback": {"service": {"name": "spare", "port": 80}}}))
    replica, before = await mesh.replica(), await mesh.certified()
    web, file = before.outbound(WEB), before.folder / "config.gz"
    before.outbound(lone)
    await until(lambda: WEB[0] in saved(file) and lone[0] in saved(file))

    written = file.stat().st_mtime_ns
    mesh.api.put(with_identity(pod("web-2", "10.0.0.2", labels={"app": "web"}), "web"))
    mesh.api.put(endpoints("web", {"addresses": ["10.0.0.2"], "targetRef": {"name": "web-2"}}))
    await until(lambda: identities(web, ("10.0.0.2", 8080)))
    await replica.stop()
    await until(lambda: not web.config.endpoints)
    assert identities(web, WEB) == {IDENTITY} and file.stat().st_mtime_ns == written

    await before.close()
    after = await mesh.certified()
    assert [identities(after.outbound(WEB), at) for at in (WEB, SPARE)] == [{IDENTITY}] * 2
    assert [identities(after.outbound(at), at) for at in (lone, unasked, PLAIN)] == [{IDENTITY}, set(), None]


async def test_a_service_stays_encrypted_while_it_has_no_pod(mesh):
    mesh.api.put(service("web"), with_identity(pod("web"), "web"))
    await mesh.replica()
    sidecar = await mesh.certified()
    web = await configured(sidecar.outbound(WEB))
    await until(lambda: sidecar._configs.encrypted)
    mesh.api.delete("Pod", "web", "shop")
    mesh.api.put(service("spare", SPARE[0]), with_identity(pod("spare", "10.0.0.9"), "spare"))
    await until(lambda: SPARE[0] in sidecar._configs.encrypted)
    assert not sidecar._configs._outbound.spec(WEB).has_servers
    assert identities(web, WEB) == {IDENTITY} and WEB[0] in sidecar._configs.encrypted

    mesh.api.put(pod("web"))
    await until(lambda: identities(web, WEB) is None and WEB[0] not in sidecar._configs.encrypted)


async def test_an_idle_pods_address_is_still_known_when_an_outage_begins(configs, now):
    configs.outbound(POD)
    told(configs, POD, {"peers": [peer(POD)]})
    now[0] += IDLE_SECONDS + 1
    configs.expire()
    configs.disconnect()
    assert identities(configs.outbound(POD), POD) == {IDENTITY}
