"""A cluster with nodes that come from outside the stack, such as those of a team's own Karpenter."""

from unittest import mock

import pytest

from nodepools.clouds.eks import wanted_addons
from nodepools.clouds.eks.grants import grants
from nodepools.spec import Cluster, ClusterSpec
from nodepools.spec.grants import Declared, Grant
from tests.support import stacks
from tests.support.aws import refused
from tests.support.rig import cluster

ROLE = "arn:aws:iam::123456789012:role/karpenter-node"
BY_KEY = {"arn": ROLE, "type": "linuxNodes"}
NODES = ["system:bootstrappers", "system:nodes"]
AS_AWS_AUTH = {"arn": ROLE, "username": "system:node:{{EC2PrivateDNSName}}", "groups": NODES}
WINDOWS = AS_AWS_AUTH | {"groups": [*NODES, "eks:kube-proxy-windows"]}


def admit(aws, *roles):
    aws.entry["aws"]["access"] = {"roles": list(roles)}


def entries(aws):
    """What the last run sent for the role, and whether the engine would keep it in the cloud."""
    return [
        (sent.get("type"), aws.options[key].retainOnDelete)
        for key, sent in aws.inputs.items()
        if sent.get("principalArn") == ROLE
    ]


@pytest.fixture
def aws(aws):
    with mock.patch("nodepools.clouds.eks.given_arns.unusable", mock.AsyncMock(return_value=[])):
        yield aws


@pytest.mark.slow
def test_either_form_and_a_pool_share_one_entry(aws):
    admit(aws, AS_AWS_AUTH)
    aws.up()
    assert entries(aws) == [("EC2_LINUX", False)]
    admit(aws, BY_KEY)
    assert aws.up().changed == []
    aws.pools["app"] = {"aws": {"nodeRoleArn": ROLE}}
    assert [kind.rpartition(":")[2] for kind, _ in aws.up().changed] == ["LaunchTemplate", "NodeGroup"]
    assert entries(aws) == [("EC2_LINUX", True)]


@pytest.mark.slow
def test_a_live_entry_is_left_alone_unless_it_is_of_another_type(aws):
    aws.up()
    aws.provider.create("eks/accessEntry:AccessEntry", clusterName="eks", principalArn=ROLE, type="EC2_LINUX")
    admit(aws, BY_KEY)
    assert aws.up().changed == [] and entries(aws) == []
    admit(aws, WINDOWS)
    refused(aws, "of type EC2_LINUX, and these nodes need EC2_WINDOWS")
    admit(aws, {"arn": ROLE, "groups": ["a"]})
    refused(aws, "of type EC2_LINUX, and signing in needs STANDARD")


@pytest.mark.slow
def test_an_entry_that_was_deleted_by_hand_is_drift(aws):
    admit(aws, WINDOWS)
    aws.up()
    assert entries(aws) == [("EC2_WINDOWS", False)] and aws.drift() == {}
    aws.resources[aws.key("AccessEntry", "node-role")].delete()
    assert aws.drift() == {"": [f"the access entry of {ROLE} is deleted, not as deployed"]}


@pytest.mark.parametrize("role", [BY_KEY, AS_AWS_AUTH])
def test_a_plan_shows_the_rights_of_a_node(role):
    found = grants(Declared({"aws": {"access": {"roles": [role]}}}, {}, {}))
    assert list(found) == [Grant(ROLE, "the rights of a node")]


@pytest.mark.parametrize(
    ("changes", "installed"),
    [
        ("app.autoscale: {min: 0, max: 2}", True),
        (f"app.autoscale: {{min: 0, max: 2}}, aws.access.roles: [{BY_KEY}]", True),
        ("app.autoscale: {min: 2, max: 2}", False),
        ("app.autoscale: {min: 0, max: 0}", True),
        ("app.autoscale: {min: 0, max: 2}, app.provisioner: karpenter", False),
        ("app.autoscale: {min: 2, max: 2}, autoscaler.expander: random", True),
        ("app.autoscale: {min: 2, max: 2}, addons.clusterAutoscaler: true", True),
    ],
)
def test_the_autoscaler_comes_only_with_a_pool_to_scale(changes, installed):
    spec = ClusterSpec.model_validate(stacks.cluster("aws", changes))
    assert wanted_addons.installs_autoscaler(Cluster("c", spec, "p", "dev")) is installed


@pytest.mark.slow
def test_a_deployed_autoscaler_with_nothing_to_scale_goes_with_the_next_edit(aws):
    del aws.entry["addons"]
    aws.pools["app"] = {"autoscale": {"min": 2, "max": 2}}
    with mock.patch.object(wanted_addons, "scaled_pools", return_value=["app"]):  # An earlier release.
        aws.up()
    deployed = set(aws.inputs)
    assert aws.up().changed == [] and set(aws.inputs) == deployed
    aws.entry["drain"]["settleSeconds"] = 31
    aws.up()
    gone = {kind.rpartition(":")[2] for kind, _ in deployed - set(aws.inputs)}
    assert "Deployment" in gone and "Addon" not in gone


@pytest.mark.engine
@pytest.mark.exhaustive
def test_a_node_role_stays_while_a_node_from_elsewhere_may_need_it(rig):
    rig.clusters = {"eks": cluster("eks")}
    rig.clusters["eks"]["aws"]["access"] = {"roles": [BY_KEY]}
    rig.up()
    ready = {"conditions": [{"type": "Ready", "status": "True"}]}
    node = {"apiVersion": "v1", "kind": "Node", "metadata": {"name": "theirs"}, "status": ready}
    rig.apply("eks", node)
    del rig.clusters["eks"]["aws"]["access"]
    assert "such as theirs, lose the cluster" in rig.up(expect=1).words
    assert "such as theirs, lose the cluster" in rig.nodepools("plan", expect=1).words
    rig.kubectl("eks", "delete", "node", "theirs")
    rig.up()
    assert [each for each in rig.cloud.resources("AccessEntry") if ROLE in each.id] == []
