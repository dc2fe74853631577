import pytest

from controlplane.inject.webhook import NODE_AGENT_VARIABLE
from controlplane.node_agent.__main__ import READY_FILE
from tests.chart.helm import helm_template, render
from tests.chart.test_chart import variables

NAME = "spillway-node-agent"
ON = "nodeAgent.enabled=true"


@pytest.fixture(scope="module")
def objects():
    return render(ON)


def template(objects):
    return objects["DaemonSet", NAME]["spec"]["template"]


@pytest.mark.parametrize("settings", [[], ["nodeAgent=null"]], ids=["default", "older-values"])
def test_off_unless_asked_for(settings):
    objects = render(*settings)
    assert NAME not in [name for _, name in objects]
    assert NODE_AGENT_VARIABLE not in variables(objects)


def test_injector_is_told(objects):
    assert variables(objects)[NODE_AGENT_VARIABLE] == "true"


def test_values_stored_before_there_was_an_agent_give_the_same_one(objects):
    missing = [f"nodeAgent.{name}=null" for name in ("resources", "priorityClassName", "affinity")]
    assert render(ON, *missing) == objects


def test_it_has_three_capabilities_two_verbs_no_port_and_none_of_the_nodes_files(objects):
    spec = template(objects)["spec"]
    [container] = spec["containers"]
    security = container["securityContext"]
    assert security["capabilities"] == {"drop": ["ALL"], "add": ["SYS_PTRACE", "SYS_ADMIN", "NET_ADMIN"]}
    assert security["readOnlyRootFilesystem"] and not security.get("privileged")
    assert [name for name in spec if name.startswith("host")] == ["hostPID"]
    assert all("emptyDir" in volume for volume in spec["volumes"]) and "ports" not in container
    rules = objects["ClusterRole", NAME]["rules"]
    assert rules == [{"apiGroups": [""], "resources": ["pods"], "verbs": ["list", "watch"]}]
    assert container["readinessProbe"]["exec"]["command"][-1] == str(READY_FILE)


def test_it_runs_on_tainted_nodes_without_a_sidecar_wherever_the_control_plane_is_placed():
    pod = template(render(ON, "controlPlane.nodeSelector.pool=system", "image.pullSecrets={login}"))
    assert pod["spec"]["tolerations"] == [{"operator": "Exists"}]
    assert pod["spec"]["nodeSelector"] == {"kubernetes.io/os": "linux"}
    assert pod["spec"]["imagePullSecrets"] == [{"name": "login"}]
    assert pod["metadata"]["labels"]["spillway.dev/inject"] == "disabled"


def test_only_a_system_priority_comes_with_a_quota(objects):
    [scope] = objects["ResourceQuota", NAME]["spec"]["scopeSelector"]["matchExpressions"]
    assert scope["values"] == [template(objects)["spec"]["priorityClassName"]] == ["system-node-critical"]
    without = render(ON, "nodeAgent.priorityClassName=")
    assert ("ResourceQuota", NAME) not in without
    assert "priorityClassName" not in template(without)["spec"]


def test_apparmor_is_lifted_in_the_way_that_the_cluster_knows(objects):
    def ways(pod):
        in_field = "appArmorProfile" in pod["spec"]["containers"][0]["securityContext"]
        return list(pod["metadata"].get("annotations", {}).values()), in_field

    assert ways(template(objects)) == (["unconfined"], False)
    assert ways(template(render(ON, flags=["--kube-version=1.30.2-gke.1"]))) == ([], True)


def test_on_openshift_it_alone_holds_a_constraint_for_what_it_needs():
    objects = render(ON, flags=["--api-versions=security.openshift.io/v1"])
    constraint = objects["SecurityContextConstraints", NAME]
    security = template(objects)["spec"]["containers"][0]["securityContext"]
    assert constraint["allowedCapabilities"] == security["capabilities"]["add"]
    assert constraint["allowHostPID"] and not {"users", "groups"} & constraint.keys()
    assert objects["ClusterRole", NAME]["rules"][-1]["resourceNames"] == [NAME]
    assert [each["name"] for each in objects["ClusterRoleBinding", NAME]["subjects"]] == [NAME]


def test_unknown_value_is_refused():
    assert "enable" in helm_template("nodeAgent.enable=true").stderr
