import random

from controlplane.resolve.acceptance import acceptance_of
from controlplane.resolve.destinations import for_address, for_pod
from controlplane.resolve.objects import Caller
from tests.controlplane.objects import cluster_of, endpoints, pod, policy, service, whole, with_identity


class Cached:
    def __init__(self, cluster, compute):
        self.compute, self.tracker = compute, cluster.tracker
        self.refresh()

    def refresh(self):
        self.value, self.stale = self.tracker.track(self, self.compute), False

    def invalidate(self):
        self.stale = True


def test_a_change_invalidates_only_what_it_affects():
    cluster = cluster_of(*(service(f"s{number}", f"10.96.0.{number}") for number in range(50)))
    views = [
        Cached(cluster, lambda n=n: for_address(cluster, (f"10.96.0.{n}", 80), Caller("shop")))
        for n in range(50)
    ]
    cluster.put(policy("seven", "s7", client={"retry": {}}))
    cluster.put(endpoints("s8", "10.0.0.8"))  # even with no policy: it may have an identity
    cluster.put(pod("unselected", "10.0.0.9"))
    cluster.put(service("s9", "10.96.0.9", annotations={"irrelevant": "yes"}))
    assert [number for number, view in enumerate(views) if view.stale] == [7, 8]

    views[7].refresh()
    cluster.put(policy("seven", "s7", client={"retry": {}}, status={"observedGeneration": 1}))
    assert not views[7].stale


def test_whatever_is_not_invalidated_is_still_right():
    rng, cluster = random.Random(5), cluster_of()
    apps, spaces, ips = ["a", "b", "c"], ["shop", "other"], ["10.0.0.1", "10.0.0.2", "10.96.0.1", "10.96.0.2"]
    limit = {"rateLimits": [{"requests": 1, "scope": "Global"}], "fallback": {"service": {"name": "a"}}}

    def anything(generation):
        name, other, namespace = rng.choice(apps), rng.choice(apps), rng.choice(spaces)
        guards = rng.choice(
            [{"client": limit}, {"server": limit}, {"client": limit, "callers": {}}, {"bad": 1}]
        )
        return rng.choice(
            [
                service(
                    name, rng.choice([*ips[2:], "None"]), namespace, selector=rng.choice([{}, {"app": other}])
                ),
                endpoints(
                    name,
                    *rng.sample(
                        [*ips[:2], {"addresses": ips[:1], "targetRef": {"name": other}}], rng.randint(0, 2)
                    ),
                    namespace=namespace,
                    manual=rng.random() < 0.3,
                ),
                pod(name, rng.choice(ips[:2]), namespace, labels={"app": other}, injected=rng.random() < 0.8),
                with_identity(pod(name, rng.choice(ips[:2]), namespace, labels={"app": other}), other),
                policy(
                    name, rng.choice([other, whole(namespace)]), namespace, generation=generation, **guards
                ),
            ]
        )

    def of_pod(key):
        return (found := cluster.pods.get(key)) and for_pod(cluster, found)

    def of_policy(key):
        return (found := cluster.policy(key)) and acceptance_of(cluster, found)

    addresses = [(ip, port) for ip in ips for port in (80, 8080)]
    views = [
        Cached(cluster, lambda a=a: for_address(cluster, a, Caller("shop", workload="a"))) for a in addresses
    ]
    views += [Cached(cluster, lambda f=f, a=a: f(("shop", a))) for f in (of_pod, of_policy) for a in apps]
    spared = 0
    for step in range(1, 600):
        item = anything(step)
        if rng.random() < 0.2:
            cluster.remove(item["kind"], (item["metadata"]["namespace"], item["metadata"]["name"]))
        else:
            cluster.put(item)
        cluster.set_endpoints_current(rng.random() < 0.95)
        for view in views:
            if view.stale:
                view.refresh()
            else:
                spared += bool(view.value)
                assert view.value == view.compute(), step
    assert spared > 3000
