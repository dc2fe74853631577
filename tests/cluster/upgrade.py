"""Upgrades the first release to this tree under load, on the local cluster, and fails if any request does.

Run as root: python -m tests.cluster.upgrade. It takes some minutes, and needs the repository's history.
It builds both images uncompiled. SPILLWAY_TEST_IMAGE names one to upgrade to instead of this tree's.
"""

import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from sidecar.config.identity import spiffe_id
from sidecar.intercept.environment import MUTUAL_TLS
from tests.chart.helm import CHART
from tests.cluster.conftest import HERE, IMAGE, TESTCLUSTER
from tests.cluster.kube import ROOT, Cluster
from tests.cluster.test_upheavals import CONTROL_PLANE, TEAPOT, roll
from tests.cluster.workloads import APP_IMAGE, app, deployment, policy, service

FIRST_RELEASE = "015e0db"
OLD_IMAGE, NEW_IMAGE = "spillway:upgrade-from", IMAGE or "spillway:upgrade-to"
SERVICES = ("web", "web-guarded", "web-sticky")
FLOWS = {
    f"{name}, {'keep-alive' if keep_alive else 'new connections'}": {
        "url": f"http://{name}/",
        "keep_alive": keep_alive,
    }
    for name in SERVICES
    for keep_alive in (True, False)
}
GUARDS = {"client": {"timeout": {}}, "server": {"bulkhead": {}}}
SAMPLE_SECONDS = 5


def say(text):
    print(time.strftime("%T"), text, flush=True)


def run(*words, **options):
    return subprocess.run(words, check=True, timeout=1800, **options)


def build_uncompiled(folder, image):
    dockerfile = folder / "Dockerfile"
    dockerfile.write_text(dockerfile.read_text().replace("SPILLWAY_BUILD=full", "SPILLWAY_BUILD=plain"))
    run(TESTCLUSTER, "build", folder, image, "--quiet")


def build(folder):
    """Returns the first release's chart."""
    old, new = folder / "old", folder / "new"
    old.mkdir()
    run("tar", "-xC", old, input=run("git", "-C", ROOT, "archive", FIRST_RELEASE, capture_output=True).stdout)
    build_uncompiled(old, OLD_IMAGE)
    if not IMAGE:
        shutil.copytree(ROOT, new, ignore=shutil.ignore_patterns(".*", "__pycache__", "build", "*.so"))
        build_uncompiled(new, NEW_IMAGE)
    run(TESTCLUSTER, "build", HERE / "app", APP_IMAGE, "--quiet")
    return old / CHART.relative_to(ROOT)


class Load:
    """GETs and POSTs from callers' pods. Nothing retries them."""

    def __init__(self, namespace):
        self.sent, self.problems = 0, []
        self._namespace = namespace
        self._pods = {}

    def start(self, caller):
        pod = self._pods[caller] = self._namespace.pod(caller)
        for name, options in FLOWS.items():
            pod.order("start_flow", name=name, **options)

    def stop(self, caller):
        pod = self._pods.pop(caller)
        for name in FLOWS:
            flow = pod.order("stop_flow", name=name)
            self.sent += flow["sent"]
            if flow["failures"] or not flow["once"] == flow["sent"] > 10:
                self.problems.append(f"{pod.name} to {name}: {flow}")

    def check(self, holds, what):
        say(f"{'ok' if holds else 'FAILED'}: {what}")
        if not holds:
            self.problems.append(f"not so: {what}")


def has_identity(pod):
    return any(
        each["name"] == MUTUAL_TLS
        for container in pod.get()["spec"]["initContainers"]
        for each in container.get("env", ())
    )


def traffic(pods, role, **labels):
    """How many requests they count in a few seconds: encrypted, and in plain text."""

    def counts():
        identities = spiffe_id(pods[0].namespace.name, "default"), "none"
        return [
            sum(
                pod.metric("spillway_identity_requests_total", role=role, identity=identity, **labels)
                for pod in pods
            )
            for identity in identities
        ]

    before = counts()
    time.sleep(SAMPLE_SECONDS)
    return [after - each for after, each in zip(counts(), before, strict=True)]


def upgrade(cluster, old_chart):
    say(f"installing {FIRST_RELEASE}")
    cluster.install(chart=old_chart)
    shop = cluster.namespace("shop")
    shop.apply(
        *app("web", 2, lifecycle={"preStop": {"exec": {"command": ["sleep", "3"]}}}),
        service("web-guarded", "web"),
        service("web-sticky", "web", sessionAffinity="ClientIP"),
        deployment("early"),
        deployment("late"),
        policy("web-guarded", **GUARDS),
    )
    shop.wait_ready("web", "early", "late")
    shop.wait_programmed("web-guarded")
    load = Load(shop)

    def replace(caller):
        say(f"replacing the caller {caller}")
        load.stop(caller)
        roll(shop, caller)
        load.start(caller)

    load.start("early")
    load.start("late")
    say("upgrading the control plane")
    repository, tag = NEW_IMAGE.rsplit(":", 1)
    image = f"--set=image.repository={repository},image.tag={tag}"
    old_replicas = cluster.system.kubectl("get", "pods", CONTROL_PLANE, "--output=name").split()
    cluster.helm("upgrade", "spillway", CHART, "--reuse-values", image, "--wait", "--timeout=3m")
    # Helm does not wait for this, and until then a pod may still be given the old sidecar.
    cluster.system.kubectl("wait", "--for=delete", "--timeout=120s", *old_replicas)

    replace("early")
    encrypted, plain = traffic(shop.pods("early"), "client")
    load.check(
        has_identity(shop.pod("early")) and plain and not encrypted,
        "a new sidecar calls old ones in plain text",
    )

    say("replacing the servers")
    roll(shop, "web")
    encrypted, plain = traffic(shop.pods("web"), "server")
    load.check(not has_identity(shop.pod("late")) and plain, "an old sidecar calls new ones in plain text")
    load.check(encrypted, "a new sidecar encrypts to new ones")
    shop.apply(policy("web-guarded", **GUARDS, routes=[TEAPOT]))
    shop.wait_programmed("web-guarded")
    load.check(shop.pod("late").ask("http://web-guarded/teapot").status == 418, "an old sidecar gets an edit")

    replace("late")
    for name in ("web", "web-guarded"):
        encrypted, plain = traffic(shop.pods("early"), "client", service=f"{shop.name}/{name}")
        load.check(encrypted and not plain, f"calls to {name} became encrypted by themselves")
    # While its pods were mixed, web-sticky was dialled in plain text. Such a connection stays as it is.
    load.stop("early")
    load.start("early")
    encrypted, plain = traffic(shop.pods("web"), "server")
    load.check(encrypted and not plain, f"all is encrypted in the end: {encrypted:.0f}, and {plain:.0f} not")
    load.stop("early")
    load.stop("late")
    return load


def main():
    if subprocess.run([TESTCLUSTER, "status"], capture_output=True).returncode == 0:
        sys.exit("the local cluster is up, and this needs an empty one: run `testcluster down`")
    with tempfile.TemporaryDirectory() as folder:
        old_chart = build(Path(folder))
        try:
            run(TESTCLUSTER, "up")
            load = upgrade(Cluster([TESTCLUSTER, "run"], OLD_IMAGE), old_chart)
        finally:
            run(TESTCLUSTER, "down")
    say(f"{load.sent} requests, {len(load.problems)} problems")
    sys.exit("\n".join(load.problems) or None)


if __name__ == "__main__":
    main()
