"""Edits and settings where EKS, or its providers, do something that is easy to miss."""

import json

import pytest

from nodepools_sandbox.pools import Pool as LivePool
from tests.support.aws import SUBNETS, refused

pytestmark = pytest.mark.slow
RELEASE = "1.34.1-20260101"


def test_a_roll_never_takes_a_pinned_pool_to_another_release(aws):
    app = aws.pools["app"] = {"aws": {"releaseVersion": RELEASE}}
    aws.up()
    app["diskGb"] = 30
    refused(aws, f"pools.app.diskGb.*newest image instead of {RELEASE}")
    del app["diskGb"]
    app |= {
        "count": 2,
        "retain": True,
        "labels": {"a": "b"},
        "tags": {"team": "a"},
    }  # None of these rolls it.
    aws.up()
    assert aws.state[aws.key("NodeGroup", "app")]["releaseVersion"] == RELEASE
    app["aws"] = {"releaseVersion": "1.34.2-20260202", "monitoring": True}
    aws.up()
    assert aws.state[aws.key("NodeGroup", "app")]["releaseVersion"] == "1.34.2-20260202"
    assert aws.up().changed == []


def test_an_upgrade_never_drops_a_pinned_bottlerocket_release(aws):
    aws.pools["app"] = {"os": "bottlerocket", "aws": {"releaseVersion": "1.42.0-5ed15786"}}
    aws.up()
    aws.entry["version"] = "1.35"
    refused(aws, "pools.app.version.*newest image")


def test_a_roll_never_upgrades_a_held_pool(aws):
    app = aws.pools["app"] = {"version": "1.34"}
    aws.up()
    aws.entry["version"], app["diskGb"] = "1.35", 30
    refused(aws, "pools.app.diskGb.*would upgrade it from 1.34")
    del app["diskGb"]
    aws.up()
    app["diskGb"] = 30
    refused(aws, "would upgrade it from 1.34")
    app["version"] = "1.35"
    aws.up()
    assert aws.cloud.cluster("eks").pool("app").version == "1.35"


def test_only_a_new_spot_group_is_told_to_outlast_failed_launches(aws):
    aws.pools["app"] = {"spot": True, "aws": {"selfManaged": True}}
    aws.up()
    key = aws.key("Group", "app")
    assert aws.inputs[key]["ignoreFailedScalingActivities"]
    aws.resources[key].update(ignoreFailedScalingActivities=None)  # As the first release deployed it.
    del aws.state[key]["ignoreFailedScalingActivities"]
    assert aws.up().changed == []


def test_coredns_goes_to_fargate_when_no_pool_can_take_it(aws):
    aws.entry["aws"]["fargate"] = {
        "dns": {"selectors": [{"namespace": "kube-*", "labels": {"k8s-app": "kube-dns"}}]}
    }
    aws.pools.clear()
    aws.pools["app"] = {"taints": ["mine=true:NoSchedule"]}

    def values():
        aws.up()
        return json.loads(aws.inputs[aws.key("Addon", "coredns")]["configurationValues"])

    assert values() == values() == {"computeType": "Fargate"}
    aws.pools["open"] = {}
    assert values() == {}


def test_the_pod_identity_agent_outlives_the_autoscaler(aws):
    del aws.entry["addons"]
    aws.pools["app"] = {"autoscale": {"min": 1, "max": 2}}
    aws.up()
    agent, association = aws.key("Addon", "pod-identity-agent"), aws.key("PodIdentityAssociation")
    aws.pools["app"] = {}
    assert agent not in aws.up().changed
    assert (agent in aws.inputs, association in aws.inputs) == (True, False)


def test_the_kubeconfig_names_the_profile_but_a_deployed_one_waits_for_an_edit(aws):
    def plugin():
        aws.up()
        return json.loads(aws.inputs[aws.key("kubernetes")]["kubeconfig"])["users"][0]["user"]["exec"]

    aws.entry["aws"]["profile"] = "ci"
    assert plugin()["args"][-2:] == ["--profile", "ci"]
    aws.state[aws.key("Credentials")]["kubeconfig"] = '{"env": [{"name": "AWS_PROFILE", "value": "ci"}]}'
    assert (old := plugin())["env"] == [{"name": "AWS_PROFILE", "value": "ci"}]
    assert "--profile" not in old["args"]
    aws.pools["system"]["count"] = 3
    assert plugin()["args"][-2:] == ["--profile", "ci"]


def test_pulumi_eks_is_kept_from_recording_the_shells_profile(aws):
    def options():
        aws.up()
        return aws.inputs[aws.key("Cluster")].get("providerCredentialOpts")

    assert options() == {}
    inner = ("pulumi:providers:kubernetes", f"{aws.key('Cluster')[1]}-eks-k8s")
    aws.state[inner] = {"kubeconfig": '{"args": ["--profile", "mine"]}'}
    assert options() is None
    aws.pools["system"]["count"] = 3
    assert options() == {}


@pytest.fixture
def theirs(aws):
    """The security group of an existing cluster's only nodes, which are not in EKS's own."""
    cluster = aws.cloud.create_cluster("aws", "eks", [], version="1.34")
    group = aws.provider.create("ec2/securityGroup:SecurityGroup", vpcId="vpc-0a1b2c3d4e5f60718")
    template = aws.provider.create("ec2/launchTemplate:LaunchTemplate", vpcSecurityGroupIds=[group.id])
    aws.provider.create(
        "eks/nodeGroup:NodeGroup",
        clusterName=cluster.name,
        nodeGroupName="old",
        nodeRoleArn="arn:aws:iam::123456789012:role/theirs",
        subnetIds=SUBNETS,
        scalingConfig={"minSize": 1, "desiredSize": 1, "maxSize": 1},
        launchTemplate={"id": template.id, "version": "1"},
    )
    aws.use_existing(app={})
    return group.id


def allow(aws, group, **rule):
    aws.provider.create(
        "vpc/securityGroupIngressRule:SecurityGroupIngressRule", securityGroupId=group, **rule
    )


def test_new_nodes_that_the_old_ones_shut_out_are_refused(aws, theirs):
    allow(aws, theirs, ipProtocol="-1", referencedSecurityGroupId=theirs)
    allow(aws, theirs, ipProtocol="tcp", fromPort=22, toPort=443, cidrIpv4="10.0.0.0/8")
    refused(aws, f"pools.app.aws.securityGroups.*shares no security group with old.*{theirs}")
    aws.pools["app"]["aws"] = {"securityGroups": [theirs], "clusterSecurityGroup": False}
    assert "shares no" not in aws.up().warnings
    assert aws.inputs[aws.key("LaunchTemplate")]["vpcSecurityGroupIds"] == [theirs]


@pytest.mark.parametrize("source", ["cidrIpv4", "referencedSecurityGroupId"])
def test_a_rule_that_lets_them_in_is_enough(aws, theirs, source):
    clusters = aws.provider.invoke("eks/getCluster:getCluster", name="eks")["vpcConfig"][
        "clusterSecurityGroupId"
    ]
    allow(
        aws,
        theirs,
        ipProtocol="udp",
        fromPort=53,
        toPort=53,
        **{source: "10.0.0.0/8" if source == "cidrIpv4" else clusters},
    )
    assert "shares no" not in aws.up().warnings


def test_it_only_warns_when_it_cannot_be_sure_or_the_pool_is_deployed(aws, theirs):
    aws.cloud.add_fault("credential-refused", operation="read", resource="SecurityGroup")
    assert "their rules could not be read" in aws.up().warnings
    aws.cloud.clear_faults()
    again = aws.up()
    assert again.changed == [] and "no rule of theirs lets it in" in again.warnings
    aws.cloud.add_pool("eks", LivePool("plain", "m6i.large"))
    aws.pools["second"] = {}
    assert "pools.second.aws.securityGroups" in aws.up().warnings
