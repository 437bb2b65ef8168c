"""Every pool setting is read back from AWS, or is marked as one that cannot be."""

import copy
import dataclasses
from unittest import mock

import pytest

from nodepools import clouds
from nodepools.clouds.eks.client import EksClient
from nodepools.discovery import names
from nodepools.discovery.settings import pool_settings
from nodepools.run.engine_process import EngineProcess
from nodepools.run.report import load_reports
from nodepools.spec import Cluster, ClusterSpec, Pool, PoolSpec
from nodepools.spec.fields import settings
from nodepools_sandbox.pools import Pool as LivePool
from tests.support.aws import REGION, SUBNETS
from tests.support.mocks import ROOT, clusters_of

pytestmark = pytest.mark.slow
POLICY = "arn:aws:iam::aws:policy/AmazonSSMManagedInstanceCore"
GROUP = "sg-0123456789abcdef1"
ROLE = "arn:aws:iam::123456789012:role"
USER_DATA = "user data"

# For each setting: a value for it, what else that value needs, and what `drift` calls the difference.
CASES = {
    "role": ("system", {"taints": ["CriticalAddonsOnly=true:NoSchedule"]}, "labels"),
    "size": ("m6i.xlarge", {}, "size"),
    "count": (2, {}, "min"),
    "autoscale": ({"min": 1, "max": 3}, {}, "max"),
    "taints": (["a=b:NoSchedule"], {}, "taints"),
    "labels": ({"a": "b"}, {}, "labels"),
    "tags": ({"a": "b"}, {"tags": {"a": "c"}}, "tags"),
    "os": ("bottlerocket", {}, "os"),
    "zones": (["us-east-1a"], {"zones": ["us-east-1b"]}, "zones"),
    "spot": (True, {}, "spot"),
    "diskGb": (30, {}, "diskGb"),
    "maxPods": (20, {}, USER_DATA),
    "version": ("1.34", {"version": "1.33"}, "version"),
    "upgrade.maxUnavailable": ("2", {"count": 2, "upgrade": {"maxUnavailable": 1}}, "upgrade.maxUnavailable"),
    "aws.subnets": (SUBNETS[:1], {"aws": {"subnets": SUBNETS[1:]}}, "aws.subnets"),
    "aws.publicIp": (False, {}, "aws.publicIp"),
    "aws.securityGroups": (["metrics", GROUP], {}, "aws.securityGroups"),
    "aws.clusterSecurityGroup": (False, {"aws": {"securityGroups": [GROUP]}}, "aws.clusterSecurityGroup"),
    "aws.amiType": (
        "AL2023_x86_64_NVIDIA",
        {"size": "g5.xlarge", "aws": {"amiType": "AL2023_x86_64_STANDARD"}},
        "aws.amiType",
    ),
    "aws.amiId": ("ami-0123456789abcdef1", {"aws": {"amiId": "ami-0123456789abcdef2"}}, "aws.amiId"),
    "aws.releaseVersion": (
        "1.34.2-20260714",
        {"aws": {"releaseVersion": "1.34.1-20260101"}},
        "aws.releaseVersion",
    ),
    "aws.preScript": ("echo before", {}, USER_DATA),
    "aws.postScript": ("echo after", {}, USER_DATA),
    "aws.kubeletArgs": ("--v=3", {}, USER_DATA),
    "aws.bootstrapArgs": (
        "-ExcludedSnatCIDRs 10.9.0.0/16",
        {"os": "windows", "aws": {"amiId": "ami-0123456789abcdef1"}},
        USER_DATA,
    ),
    "aws.bottlerocket": ({"motd": "hello"}, {"os": "bottlerocket"}, USER_DATA),
    "aws.disk": ({"type": "io2", "iops": 4000}, {}, "aws.disk"),
    "aws.volumes": (
        [{"device": "/dev/xvdg", "sizeGb": 9}, {"device": "/dev/xvdf", "sizeGb": 8, "throughput": 200}],
        {},
        "aws.volumes",
    ),
    "aws.localDisks": ("raid0", {"size": "m6id.large"}, USER_DATA),
    "aws.monitoring": (True, {}, "aws.monitoring"),
    "aws.ssh": (
        {"keyName": "a", "cidrs": ["10.1.0.0/16"], "sourceSecurityGroups": ["metrics", GROUP]},
        {},
        "aws.ssh",
    ),
    "aws.imdsHopLimit": (2, {}, "aws.imdsHopLimit"),
    "aws.placementGroup": ("near", {}, "aws.placementGroup"),
    "aws.capacityReservationId": (
        "cr-0123456789abcdef0",
        {"zones": ["us-east-1a"]},
        "aws.capacityReservationId",
    ),
    "aws.capacityBlockId": (
        "cr-0123456789abcdef0",
        {"size": "p5.48xlarge", "zones": ["us-east-1a"]},
        "aws.capacityBlockId",
    ),
    "aws.iamPolicies": ([POLICY], {}, "aws.iamPolicies"),
    "aws.kubelet": ({"podMaxPids": 4096}, {}, USER_DATA),
    "aws.efa": (True, {"size": "c6in.32xlarge", "zones": ["us-east-1a"]}, "aws.efa"),
    "aws.nodeRoleArn": (f"{ROLE}/a", {"aws": {"nodeRoleArn": f"{ROLE}/b"}}, "aws.nodeRoleArn"),
    "aws.nodeRepair": (True, {}, "aws.nodeRepair"),
}


def pool_for(kind, key, with_value):
    value, needs, _ = CASES[key]
    pool = copy.deepcopy(needs)
    pool.setdefault("aws", {})["selfManaged"] = kind.name == "eks_self"
    if with_value:
        block, _, name = key.rpartition(".")
        (pool.setdefault(block, {}) if block else pool)[name] = value
    return pool


# A Karpenter pool's objects are compared whole: see tests/karpenter/test_commands.py.
GROUPS = [kind for kind in clouds.get("aws").kinds if not kind.node_class]


@pytest.mark.parametrize("kind", GROUPS, ids=lambda kind: kind.name)
def test_every_setting_is_read_back_or_marked(aws, kind):
    """Each pool is deployed with one setting, and then compared with a config and a state that lack it."""
    keys = [item.key for item in settings(PoolSpec()) if kind.edit(item) and kind.reads_back(item)]
    assert not set(keys) - CASES.keys(), "read it in clouds/eks/drift.py and add a case, or mark it NotRead"
    pools = {f"p{index}-x": key for index, key in enumerate(keys)}
    aws.entry["aws"]["securityGroups"] = {"metrics": {}}
    aws.pools |= {name: pool_for(kind, key, True) for name, key in pools.items()}
    aws.up()
    settled = aws.up()
    assert (settled.changed, settled.drift) == ([], {})
    assert "not compared" not in settled.warnings

    deployed = Cluster("eks", ClusterSpec.model_validate(aws.entry), "test", "dev")
    aws.pools |= {name: pool_for(kind, key, False) for name, key in pools.items()}
    # Each pool keeps its generation, so that it is compared with the live one instead of replacing it.
    generations = {key: pool.generation for key, pool in deployed.pools.items()}
    with mock.patch.object(Pool, "generation", property(lambda pool: generations[pool.key])):
        for pool in dataclasses.replace(deployed, spec=ClusterSpec.model_validate(aws.entry)).pools.values():
            name = names.logical(pool.cloud_name, deployed.owner)
            aws.state[names.POOL_COMPONENT, name]["settings"] = pool_settings(pool)
        drift = aws.drift()
    missed = [
        key
        for name, key in pools.items()
        if not any(line.startswith(f"{CASES[key][2]} is ") for line in drift.get(name, ()))
    ]
    assert missed == []


def test_the_example_with_everything_has_no_drift(aws):
    aws.entry = clusters_of(ROOT / "examples/eks-everything.yaml")["mixed"] | {"region": REGION}
    aws.entry["aws"].pop("secretsKmsKeyArn")
    aws.entry["pools"] |= {
        "empty": {"count": 0},
        "zoned": {"zones": ["us-east-1b"], "aws": {"subnets": SUBNETS}},
    }
    aws.up()
    aws.cloud.publish("image")
    settled = aws.up()
    assert (settled.changed, settled.drift) == ([], {})
    assert "not compared" not in settled.warnings


@pytest.mark.parametrize("self_managed", [False, True], ids=["managed", "self-managed"])
def test_edits_by_hand_are_named_with_both_values(aws, self_managed):
    aws.pools["app"] = {"aws": {"selfManaged": self_managed}}
    aws.up()
    aws.by_hand("LaunchTemplate", "app", keyName="draft")
    assert aws.drift() == {}, "a version that no group uses is no drift"
    disk = {"deviceName": "/dev/xvda", "ebs": {"volumeSize": 80, "volumeType": "gp3", "encrypted": "false"}}
    options = {"httpEndpoint": "enabled", "httpTokens": "optional", "httpPutResponseHopLimit": 2}
    aws.edit_template("app", keyName="intruder", blockDeviceMappings=[disk], metadataOptions=options)
    role = aws.state[aws.key("Role", "app")]["name"]
    aws.provider.create("iam/rolePolicyAttachment:RolePolicyAttachment", role=role, policyArn=POLICY)
    assert sorted(aws.drift()["app"]) == [
        "aws.disk is {encrypted: false}, not {}",
        f"aws.iamPolicies is [{POLICY}], not []",
        "aws.imdsHopLimit is 2, not 1",
        "aws.ssh is {keyName: intruder}, not unset",
        "diskGb is 80, not 20",
        "metadataOptions.httpTokens is optional, not required",
    ]


def test_a_pending_edit_is_no_drift(aws):
    aws.entry["aws"]["securityGroups"] = {"old": {}}
    aws.pools["app"] = {
        "diskGb": 20,
        "aws": {"securityGroups": ["old"], "ssh": {"keyName": "a", "cidrs": ["10.0.0.0/8"]}},
    }
    aws.up()
    aws.entry["aws"]["securityGroups"] = {"new": {}}
    edits = {"securityGroups": ["new"], "preScript": "true", "nodeRepair": True, "iamPolicies": [POLICY]}
    aws.pools["app"] = {"diskGb": 40, "aws": edits}
    assert aws.drift() == {}


def test_a_missing_permission_warns_and_stops_nothing(aws):
    aws.up()
    aws.cloud.add_fault("credential-refused", operation="read", resource="LaunchTemplate")
    run = aws.up()
    assert (run.changed, run.drift) == ([], {})
    assert "not compared" in run.warnings and "DescribeLaunchTemplateVersions" in run.warnings


def test_an_adopted_group_keeps_what_config_does_not_set(aws):
    cluster = aws.cloud.create_cluster("aws", "eks", [LivePool("other", "m6i.large")], version="1.34")
    disk = {"deviceName": "/dev/xvda", "ebs": {"volumeSize": 80}}
    template = aws.provider.create(
        "ec2/launchTemplate:LaunchTemplate",
        blockDeviceMappings=[disk],
        monitoring={"enabled": True},
        keyName="a",
    )
    group = aws.provider.create(
        "eks/nodeGroup:NodeGroup",
        clusterName=cluster.name,
        nodeGroupName="old",
        nodeRoleArn="arn:aws:iam::123456789012:role/theirs",
        subnetIds=SUBNETS,
        instanceTypes=["m6i.large"],
        scalingConfig={"minSize": 1, "desiredSize": 1, "maxSize": 1},
        launchTemplate={"id": template.id, "version": "1"},
        nodeRepairConfig={"enabled": True},
    )
    pool = aws.use_existing(app={"adopt": "old", "diskGb": 40})["app"]
    with pytest.raises(Exception, match="has 80, not 40"):
        aws.up()
    pool["diskGb"] = 80
    aws.up()
    group.refresh().update(
        tags={"nodepools-owner": aws.owner, "nodepools-adopted-as": "app"}
    )  # As the handover does.
    settled = aws.up()
    assert (settled.changed, settled.drift) == ([], {})
    pool["aws"] = {"nodeRepair": True}
    aws.up()
    group.refresh().update(nodeRepairConfig={"enabled": False})
    assert aws.drift() == {"app": ["aws.nodeRepair is false, not true"]}


@pytest.mark.parametrize("resource", ["LaunchTemplate", "*Role*", "*Addon*"])
def test_a_denied_read_is_in_the_report_beside_what_was_found(aws, tmp_path, resource):
    aws.entry["aws"]["addons"] = {"adot": {}}
    aws.up()
    aws.by_hand("NodeGroup", "system", labels={"by": "hand"})
    aws.cloud.add_fault("credential-refused", operation="read", resource=resource)
    assert aws.drift()["system"][0].startswith("labels is {by: hand}")
    (found,) = load_reports(tmp_path)
    assert len(found.unread) == 1


def test_a_cluster_that_has_gone_differs_from_one_that_is_yet_to_be_made(aws, tmp_path):
    def flags():
        aws.drift()
        (found,) = load_reports(tmp_path)
        return found.never_deployed, found.gone

    assert flags() == (True, False)
    aws.up()
    assert flags() == (False, False)
    with mock.patch.object(EksClient, "get_cluster", mock.AsyncMock(return_value=None)):
        assert flags() == (False, True)


OFFICE, VPN, ALL = "1.2.3.0/24", "1.2.4.7/32", "0.0.0.0/0"
CIDRS = "aws.endpoint.publicCidrs"


@pytest.mark.parametrize(
    ("endpoint", "by_hand", "drift"),
    [
        ({"publicCidrs": [OFFICE]}, {"publicAccessCidrs": [ALL]}, [f"{CIDRS} is [{ALL}], not [{OFFICE}]"]),
        ({}, {"publicAccessCidrs": [OFFICE]}, [f"{CIDRS} is [{OFFICE}], not []"]),
        ({}, {"endpointPublicAccess": False}, ["aws.endpoint.public is false, not true"]),
        ({"public": False}, {"endpointPublicAccess": True}, ["aws.endpoint.public is true, not false"]),
        ({}, {"endpointPrivateAccess": False}, ["aws.endpoint.private is false, not true"]),
        ({"publicCidrs": [OFFICE, VPN]}, {"publicAccessCidrs": [VPN, OFFICE]}, []),
        ({}, {"publicAccessCidrs": [ALL, OFFICE]}, []),
        ({"public": False}, {"publicAccessCidrs": [OFFICE]}, []),
    ],
)
def test_the_endpoint_is_watched(aws, endpoint, by_hand, drift):
    aws.entry["aws"]["endpoint"] = endpoint
    aws.up()
    (key,) = (key for key in aws.resources if key[0].endswith(":Cluster"))
    cluster = aws.provider.adopt("eks/cluster:Cluster", aws.resources[key].id)
    cluster.update(vpcConfig=cluster["vpcConfig"] | by_hand)
    assert aws.drift().get("", []) == drift
    aws.state[key] = cluster.outputs  # As after a refresh.
    assert aws.drift().get("", []) == drift


@pytest.mark.parametrize("records_config", [True, False], ids=["today's state", "the first release's"])
def test_an_edit_to_the_endpoint_or_the_logs_is_no_drift(aws, records_config):
    aws.entry["aws"] |= {"endpoint": {"publicCidrs": [OFFICE]}, "logs": ["audit", "api"]}
    aws.up()
    if not records_config:
        aws.state[names.PROTECTION, aws.key("Protection")[1]] = {}
    assert aws.drift() == {}
    for endpoint in ({}, {"publicCidrs": [VPN]}, {"public": False}, {"private": False}):
        aws.entry["aws"] |= {"endpoint": endpoint, "logs": []}
        assert aws.drift() == {}


def test_logs_that_were_turned_off_by_hand_are_drift(aws):
    aws.entry["aws"]["logs"] = ["audit", "api"]
    aws.up()
    (key,) = (key for key in aws.resources if key[0].endswith(":Cluster"))
    aws.provider.adopt("eks/cluster:Cluster", aws.resources[key].id).update(enabledClusterLogTypes=["api"])
    assert aws.drift() == {"": ["aws.logs is [api], not [audit, api]"]}


def test_an_update_of_a_cluster_that_has_gone_is_refused_unless_it_refreshes(aws):
    aws.up()
    with mock.patch.object(EksClient, "get_cluster", mock.AsyncMock(return_value=None)):
        with pytest.raises(Exception, match=r"the cloud does not have eks.*--refresh"):
            aws.up()
        with mock.patch("nodepools.run.engine_process.find", return_value=EngineProcess(["up", "--refresh"])):
            aws.up()


def test_a_provider_that_cannot_answer_in_a_preview_does_not_make_the_cluster_gone(aws, tmp_path):
    aws.up()
    call = aws.call
    with mock.patch.object(aws, "call", lambda args: {} if "getCluster" in args.token else call(args)):
        aws.up()
    (found,) = load_reports(tmp_path)
    assert not found.gone and found.unread
