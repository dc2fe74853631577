"""Certificates and roots are replaced under load, and `access` outlives a restart with no control plane."""

import base64
import contextlib
import json

import pytest
from cryptography import x509

from tests.cluster.kube import SYSTEM
from tests.cluster.test_upheavals import no_control_plane, wait_connected
from tests.cluster.workloads import app, pod, policy
from tests.controlplane.certs.authorities import Authority, secret
from tests.processes import eventually

STATE = "/var/run/spillway/state"


@pytest.fixture(scope="module")
def bank(cluster):
    """`vault`, and two callers of which each has the account of its name."""
    namespace = cluster.namespace("bank")
    callers = ("teller", "visitor")
    namespace.apply(
        *({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": name}} for name in callers),
        *app("vault", spec={"shareProcessNamespace": True}),
        *(pod(name, spec={"serviceAccountName": name}) for name in callers),
    )
    namespace.wait_ready("vault", *callers)
    yield namespace
    namespace.kubectl("delete", "deployments,pods", "--all", "--wait=false")


def certificates(sidecar, file):
    """Without the key, which stays in the pod."""
    only = "/BEGIN CERTIFICATE/,/END CERTIFICATE/p"
    return x509.load_pem_x509_certificates(
        sidecar.exec("sed", "-n", only, f"{STATE}/{file}", container="spillway").encode()
    )


def leaf(sidecar):
    return certificates(sidecar, "identity.pem")[0]


def stored(cluster, file):
    return base64.b64decode(cluster.system.get("secret", "spillway-identity")["data"][file])


def ask_for(cluster, what):
    cluster.system.kubectl("annotate", "secret", "spillway-identity", f"spillway.dev/{what}=now")


@contextlib.contextmanager
def no_request_fails(teller, vault):
    flows = {
        "kept": {"url": "http://vault/"},
        "new": {"url": "http://vault/", "keep_alive": False},
        "direct": {"url": f"http://{vault.ip}:8080/", "keep_alive": False},
    }
    for name, options in flows.items():
        teller.order("start_flow", name=name, **options)
    try:
        yield
    finally:
        results = {name: teller.order("stop_flow", name=name) for name in flows}
    for name, flow in results.items():
        assert flow["failures"] == [], name
        assert flow["once"] == flow["sent"] > 10, name
    for each in (teller, vault):
        assert each.metric("spillway_handshakes_total") == handshakes(each)


def handshakes(sidecar):
    return sidecar.metric("spillway_handshakes_total", result="ok")


@contextlib.contextmanager
def renewed(*sidecars, until=lambda certificate: True):
    """Each gets a new key and serial, and goes on to shake hands."""
    before = [(leaf(each), handshakes(each)) for each in sidecars]
    yield
    for each, (old, count) in zip(sidecars, before, strict=True):
        eventually(lambda each=each, old=old: (new := leaf(each)) != old and until(new), 60, 0.3)
        new = leaf(each)
        assert new.serial_number != old.serial_number and new.public_key() != old.public_key()
        eventually(lambda each=each, count=count: handshakes(each) > count, 30, 0.3)


def test_renewing_every_certificate_and_replacing_the_root_fail_no_request(cluster, bank):
    teller, vault = bank.pod("teller"), bank.pod("vault")
    (old_root,) = certificates(vault, "roots.pem")
    with no_request_fails(teller, vault):
        with renewed(teller, vault):
            ask_for(cluster, "renew")
        with renewed(teller, vault, until=lambda each: each.issuer != old_root.subject):
            ask_for(cluster, "rotate")
        (root,) = x509.load_pem_x509_certificates(stored(cluster, "ca.crt"))
        for each in (teller, vault):
            eventually(lambda each=each: certificates(each, "roots.pem") == [root], 60, 0.5)
            leaf(each).verify_directly_issued_by(root)
        assert root != old_root and teller.ask("http://vault/").status == 200


def test_a_users_issuer_takes_over_under_load(cluster, bank):
    teller, vault, theirs = bank.pod("teller"), bank.pod("vault"), Authority("mesh", Authority("their root"))
    cluster.system.apply(secret(theirs.files(), namespace=SYSTEM))
    try:
        with (
            no_request_fails(teller, vault),
            renewed(teller, vault, until=lambda each: each.issuer == theirs.name),
        ):
            cluster.install("identity.issuerSecret=theirs")
        assert certificates(vault, "identity.pem")[1:] == [theirs.certificate]
        findings = json.loads(cluster.run("spillway", "doctor", "-n", bank.name, "-o", "json").stdout)[
            "findings"
        ]
        assert [each["status"] for each in findings if "the Secret theirs" in each["message"]] == ["ok"]
    finally:
        cluster.install()
        cluster.system.kubectl("delete", "secret", "theirs")
    eventually(lambda: not json.loads(stored(cluster, "state.json"))["source"], 60, 0.5)


def test_access_holds_just_after_a_restart_with_no_control_plane(cluster, bank):
    teller, visitor, vault = bank.pod("teller"), bank.pod("visitor"), bank.pod("vault")
    urls = "http://vault/", f"http://{vault.ip}:8080/"

    def assert_only_the_teller_is_served():
        for url in urls:
            refused = visitor.ask(url)
            assert (refused.status, refused.reason) == (403, "forbidden")
            caller = teller.ask(url).echo["headers"]["x-spillway-caller"]
            assert caller == f"spiffe://cluster.local/ns/{bank.name}/sa/teller"

    with bank.policies(policy("vault", server={"access": {"allow": [{"serviceAccount": "teller"}]}})):
        eventually(lambda: visitor.ask(urls[0]).status == 403, 30)
        assert_only_the_teller_is_served()
        with no_control_plane(cluster):
            wait_connected(vault, False)
            before = leaf(vault)
            vault.restart_sidecar()
            assert_only_the_teller_is_served()
            assert vault.metric("spillway_control_plane_up") == 0 and leaf(vault) == before
            # Its first dial, which nothing but the set of encrypted Services says anything about.
            assert vault.ask(urls[0]).status == 403
            assert vault.metric("spillway_handshakes_total", role="client", result="ok") == 1
    wait_connected(vault)
