import pytest

from controlplane.settings import Settings
from tests.chart.helm import helm_template, render
from tests.chart.test_chart import variables


def secrets_rules(objects):
    return [rule for rule in objects["Role", "spillway"]["rules"] if rule["resources"] == ["secrets"]]


def issuer_secret(objects):
    own = {"SPILLWAY_NAMESPACE": "system", "SPILLWAY_POD_NAME": "one"}
    return Settings.read(variables(objects) | own).issuer_secret


def test_a_users_issuer_adds_only_the_right_to_read_its_secret():
    usual, stored_earlier, theirs = render(), render("identity=null"), render("identity.issuerSecret=mesh.ca")
    assert [issuer_secret(each) for each in (usual, stored_earlier, theirs)] == [None, None, "mesh.ca"]
    reading = {
        "apiGroups": [""],
        "resources": ["secrets"],
        "resourceNames": ["mesh.ca"],
        "verbs": ["list", "watch"],
    }
    assert secrets_rules(theirs) == [*secrets_rules(usual), reading]
    assert theirs["ClusterRole", "spillway"] == usual["ClusterRole", "spillway"]


@pytest.mark.parametrize(
    ("name", "cause"), [("spillway-identity", "writes itself"), ("other/ca", "the name of a Secret")]
)
def test_a_secret_that_cannot_hold_the_issuer_is_refused(name, cause):
    assert cause in helm_template(f"identity.issuerSecret={name}").stderr
