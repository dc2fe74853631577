import ipaddress
from pathlib import Path

import pytest

from controlplane.node_agent.pods import Pods
from tests.controlplane.inject.test_patch import inject, pod
from tests.controlplane.node_agent.node import arguments, injected, uid


def kept(body):
    pods = Pods(lambda: None)
    pods.put(body)
    return pods.get(uid(body))


def test_pods_of_revision_1_get_the_rules_that_their_sidecars_were_released_with():
    """If this fails, see the comment on rules.REVISION."""
    body = injected()
    arguments(body)[:] = [
        *("await-rules", "--revision=1", "--user=1000669999", "--group=15006", "--skip-inbound-ports=25"),
        *("--skip-outbound-ports=80-90", "--skip-outbound-ranges=10.0.0.0/8,fd00::/8"),
    ]
    addresses = [ipaddress.ip_address(each) for each in ("10.9.0.2", "fd09::2")]
    assert kept(body).ruleset(addresses) == Path(__file__).with_name("revision-1.nft").read_text()


def test_longest_lists_that_injection_allows_are_taken():
    ports = ",".join(["65534-65535"] * 256)
    ranges = ",".join([":".join(["ffff"] * 8)] * 256)
    body = injected(
        {"skip-inbound-ports": ports, "skip-outbound-ports": ports, "skip-outbound-ranges": ranges}
    )
    assert kept(body).ruleset([]).count("65534-65535") == 512


@pytest.mark.parametrize(
    ("argument", "cause"),
    [
        ("--revision=2", "needs revision '2' of the rules, and this agent has 1"),
        ("--skip-users=5", "does not know the argument '--skip-users'"),
        ("--user=0; flush ruleset", "is not a user or group id"),
        ("--user=$(ID)", "is not a user or group id"),
        ("--group=-1", "is not a user or group id"),
        ("--user=4294967295", "is not a user or group id"),
        ("--user=1\nflush ruleset", "does not know the argument"),
        ('--skip-inbound-ports=80 include "/etc/passwd"', "is not a port"),
        ("--skip-outbound-ranges=example.com", "is not an address"),
        ("--skip-outbound-ranges=fe80::1%a;b", "is not an address"),
        pytest.param("--skip-outbound-ports=" + "1," * 100_000, "over 20000 characters", id="long"),
    ],
)
def test_forged_or_newer_arguments_give_no_rules(argument, cause):
    arguments(body := injected()).append(argument)
    with pytest.raises(ValueError, match=cause):
        kept(body).ruleset([])


def test_labels_and_annotations_change_nothing():
    before = kept(body := injected({"skip-inbound-ports": "25"}))
    body["metadata"] |= {"labels": {}, "annotations": {"spillway.dev/skip-inbound-ports": "1-65535"}}
    assert kept(body) == before


@pytest.mark.parametrize(
    "spec",
    [
        injected()["spec"] | {"hostNetwork": True},
        inject(pod())["spec"],
        pod()["spec"],
        {"initContainers": [{"name": "spillway-init"}]},
    ],
    ids=["host-network", "privileged-init", "only-the-label", "no-arguments"],
)
def test_other_pods_are_ignored(spec):
    assert kept(injected() | {"spec": spec}) is None


@pytest.mark.parametrize(
    ("state", "hurries"),
    [({"waiting": {}}, True), ({"running": {}}, True), ({"terminated": {"exitCode": 0}}, False)],
)
def test_agent_hurries_only_while_an_init_container_is_to_finish(state, hurries):
    calls, status = [], {"initContainerStatuses": [{"name": "spillway-init", "state": state}]}
    Pods(lambda: calls.append(True)).put(injected() | {"status": status})
    assert bool(calls) == hurries


def test_table_is_bounded(monkeypatch, caplog):
    monkeypatch.setattr("controlplane.node_agent.pods.MAX_PODS", 2)
    pods, bodies = Pods(lambda: None), [injected() for _ in range(3)]
    for body in bodies:
        pods.put(body)
    assert [bool(pods.get(uid(body))) for body in bodies] == [True, True, False]
    assert caplog.messages == ["too-many-pods"]
    pods.remove(bodies[0])
    pods.put(bodies[2])
    assert pods.get(uid(bodies[2]))
