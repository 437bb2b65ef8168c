"""The settings of a production cluster, on their second run and beside what was done by hand."""

import json
import shutil

import pytest
import yaml

from nodepools.clouds.eks import userdata
from nodepools.run import report
from nodepools.scheduling.prediction import predict_node
from nodepools.spec import Cluster, ClusterSpec
from tests.support.aws import refused
from tests.support.mocks import ROOT
from tests.support.rig import cluster as small_cluster
from tests.support.stacks import cluster

EXAMPLE = ROOT / "examples/eks-production.yaml"
IAM = "arn:aws:iam::123456789012:"
READ_ONLY, VIEW = "arn:aws:iam::aws:policy/ReadOnlyAccess", "AmazonEKSViewPolicy"
JOIN = userdata.JoinInfo("c", "https://c.example", "Q0E=", "172.20.0.0/16")
EBS = "aws-ebs-csi-driver"
ADDONS = {"adot": {"values": {"a": 1}}, "kubecost": {"version": "v1.12.0-eksbuild.1"}}
PREFIXES = "aws.prefixDelegation: true"


def app(changes):
    return Cluster("c", ClusterSpec.model_validate(cluster("aws", changes)), "test", "dev").pools["app"]


@pytest.mark.parametrize(
    ("changes", "replaced"), [("", True), ("app.aws.selfManaged: true", True), ("app.os: windows", False)]
)
def test_prefix_delegation_gives_linux_pools_a_new_generation(changes, replaced):
    assert (app(f"{PREFIXES}, {changes}").generation != app(changes).generation) == replaced


@pytest.mark.parametrize(
    ("changes", "pods"),
    [
        ("", 110),
        ("app.size: m6i.8xlarge", 250),
        ("app.size: t3.micro", 34),
        ("app.size: m4.large", 20),
        ("app.size: [m6i.8xlarge, m6i.large]", 110),
        ("app.maxPods: 200", 200),
    ],
)
@pytest.mark.parametrize("own", ["false", "true"])
def test_max_pods_follows_prefix_delegation(changes, pods, own):
    pool = app(f"{PREFIXES}, app.aws.selfManaged: {own}, {changes}")
    assert predict_node(pool, pool.sizes[0], None).allocatable["pods"] == pods * 1000
    # EKS works the limit out for a managed group.
    assert (f"maxPods: {pods}" in (userdata.render(pool, JOIN) or "")) == (
        own == "true" or "maxPods" in changes
    )


@pytest.mark.parametrize(
    ("system", "texts"),
    [
        (
            "bottlerocket",
            ['container-log-max-size = "50Mi"', "cpu-cfs-quota-enforced = false", "max-pods = 110"],
        ),
        (
            "al2",
            ["--cpu-cfs-quota=false --container-log-max-size=50Mi", "--use-max-pods false", "--max-pods=110"],
        ),
    ],
)
def test_kubelet_settings_are_spelt_for_each_system(system, texts):
    own = "app.aws: {selfManaged: true, kubelet: {containerLogMaxSizeMb: 50, cpuCfsQuota: false}}"
    rendered = userdata.render(app(f"{PREFIXES}, app.os: {system}, {own}"), JOIN)
    assert [text for text in texts if text not in rendered] == []


@pytest.mark.slow
def test_each_edit_by_hand_is_drift_and_a_pending_edit_is_not(aws):
    own = aws.entry["aws"]
    aws.entry["addons"]["blockStorage"] = True
    own |= {
        "logs": ["audit"],
        "logRetentionDays": 30,
        "supportType": "extended",
        "permissionsBoundaryArn": f"{IAM}policy/boundary",
        "endpoint": {"privateCidrs": ["10.8.0.0/16"]},
        "securityGroups": {"a": {"ingress": [{"port": 80, "sourceSecurityGroups": ["a"]}]}},
        "addons": {"coredns": {"values": {"replicaCount": 3}}},
        "podIdentities": {
            "ours": {"namespace": "a", "serviceAccount": "reader", "iamPolicies": [READ_ONLY]},
            "theirs": {"namespace": "a", "serviceAccount": "writer", "roleArn": f"{IAM}role/a"},
        },
        "access": {"roles": [{"arn": f"{IAM}role/team", "policies": [VIEW], "namespaces": ["a"]}]},
    }
    aws.entry["version"] = "1.36"
    aws.up()
    own["logRetentionDays"], own["addons"]["coredns"]["values"]["replicaCount"] = 60, 4
    assert aws.drift() == {}
    own["logRetentionDays"] = 30

    aws.by_hand("LogGroup", "", retentionInDays=1)
    aws.provider.adopt("eks/cluster:Cluster", "eks").update(upgradePolicy={"supportType": "STANDARD"})
    aws.by_hand("Role", "control-plane", permissionsBoundary=None)
    aws.by_hand("Addon", "coredns", configurationValues='{"replicaCount": 1}')
    aws.by_hand("PodIdentityAssociation", "writer", roleArn=f"{IAM}role/b")
    policy = aws.inputs[aws.key("AccessPolicyAssociation")] | {"accessScope": {"type": "cluster"}}
    aws.provider.create("eks/accessPolicyAssociation:AccessPolicyAssociation", **policy)
    for kind, start in (
        ("Addon", "aws-ebs"),
        ("RolePolicyAttachment", "reader"),
        ("SecurityGroupIngressRule", "endpoint"),
        ("SecurityGroupIngressRule", "nodes-a"),
    ):
        aws.resources[aws.key(kind, start)].delete()
    role = aws.state[aws.key("Role", "control-plane")]["name"]
    assert sorted(aws.drift()[""]) == [
        "addons.blockStorage is deleted, not as deployed",
        f"aws.access: the scope of {VIEW} for {IAM}role/team is the whole cluster, not [a]",
        "aws.addons.coredns.values is edited, not as deployed",
        "aws.endpoint.privateCidrs: port 443 from 10.8.0.0/16 is closed, not open",
        "aws.logRetentionDays is 1, not 30",
        f"aws.permissionsBoundaryArn of {role} is unset, not {IAM}policy/boundary",
        f"aws.podIdentities.ours.iamPolicies is [], not [{READ_ONLY}]",
        f"aws.podIdentities.theirs.roleArn is {IAM}role/b, not {IAM}role/a",
        "aws.securityGroups.a: port 80 from a is closed, not open",
        "aws.supportType is standard, not extended",
    ]


@pytest.mark.slow
def test_what_was_made_by_hand_is_refused_or_left_alone(aws):
    own, role = aws.entry["aws"], f"{IAM}role/nodes"
    aws.up()

    def create(token, **inputs):
        return aws.provider.create(f"eks/{token[0].lower()}{token[1:]}:{token}", clusterName="eks", **inputs)

    create("Addon", addonName="adot")
    create("PodIdentityAssociation", namespace="a", serviceAccount="b", roleArn=role)
    own["addons"] = {"adot": {}}
    own["podIdentities"] = {"x": {"namespace": "a", "serviceAccount": "b", "roleArn": role}}
    refused(aws, "(?s)adot is installed.*podIdentities.x: this service account has a role already")
    del own["addons"], own["podIdentities"]

    entry = create("AccessEntry", principalArn=role)
    aws.pools["app"] = {"aws": {"nodeRoleArn": role}}
    refused(aws, "access entry of type STANDARD, and these nodes need EC2_LINUX")
    entry.delete()
    create("AccessEntry", principalArn=role, type="EC2_LINUX")
    assert [kind.rpartition(":")[2] for kind, _ in aws.up().changed] == ["LaunchTemplate", "NodeGroup"]


@pytest.mark.slow
def test_an_upgrade_plans_to_move_the_unpinned_addons(aws, tmp_path):
    aws.entry["addons"]["blockStorage"] = True
    aws.entry["aws"]["addons"] = ADDONS
    aws.up()
    aws.entry["version"] = "1.35"
    aws.up()
    (found,) = report.load_reports(tmp_path)
    assert list(found.upgrade.addons) == [
        "vpc-cni",
        "coredns",
        "kube-proxy",
        "adot",
        EBS,
        "eks-pod-identity-agent",
    ]


@pytest.mark.engine
@pytest.mark.exhaustive
def test_an_addon_follows_an_upgrade_with_its_role_and_values(rig):
    def addons():
        return {record.name: record.state for record in rig.cloud.resources("Addon")}

    rig.clusters = {"eks": (entry := small_cluster("eks"))}
    entry["addons"]["blockStorage"], entry["aws"]["addons"] = True, ADDONS
    rig.up()
    before = addons()
    entry["version"] = "1.35"
    rig.up()
    after = addons()
    assert after["kubecost"] == before["kubecost"]
    for name, kept in (("adot", "configurationValues"), (EBS, "podIdentityAssociations")):
        assert (before[name]["addonVersion"][:5], after[name]["addonVersion"][:5]) == ("v1.12", "v1.13")
        assert after[name][kept] == before[name][kept]
    settled = rig.nodepools("plan", "--refresh", "--format", "json").stack
    assert (settled["changes"], settled["drift"]) == (False, [])


@pytest.mark.engine
@pytest.mark.exhaustive
def test_the_example_under_the_prod_policies_and_after_edits(rig):
    rig.clusters, file = None, rig.folder / "Pulumi.dev.yaml"
    stack = yaml.safe_load(EXAMPLE.read_text())
    entry = stack["config"]["nodepools:clusters"]["orders"]
    own = entry["aws"]

    def states(kind):
        return [record.state for record in rig.cloud.resources(kind)]

    def pod_limits():
        return {node["status"]["allocatable"]["pods"] for node in rig.get("orders-dev", "/api/v1/nodes")}

    # It starts as a cluster that has none of these three, so that EKS makes the log group.
    del own["logRetentionDays"], own["prefixDelegation"], own["access"]["roles"][0]["namespaces"]
    file.write_text(yaml.safe_dump(stack))
    rig.up()
    assert pod_limits() == {"29"}

    shutil.copy(EXAMPLE, file)
    run = rig.nodepools("up", "--format", "json")
    assert run.stack["violations"] == []
    assert run.actions() == {f"orders/{key}": "replace" for key in entry["pools"]}
    assert "aws.prefixDelegation" in json.dumps(run.stack["clusters"][0]["pools"][0]["causes"])
    assert pod_limits() == {"110"}
    assert len(rig.get("orders-dev", "/api/v1/nodes")) == 6
    assert [group["retentionInDays"] for group in states("LogGroup")] == [365]
    assert [policy["accessScope"]["type"] for policy in states("AccessPolicyAssociation")] == ["namespace"]
    roles = [record.state for record in rig.cloud.resources("Role") if record.type.startswith("aws:")]
    assert {role["permissionsBoundary"] for role in roles} == {own["permissionsBoundaryArn"]}
    classes = {
        item["metadata"]["name"]: item
        for item in rig.get("orders-dev", "/apis/storage.k8s.io/v1/storageclasses")
    }
    assert classes["gp3"]["parameters"] == {"type": "gp3", "encrypted": "true"}
    settled = rig.nodepools("plan", "--refresh", "--format", "json").stack
    assert (settled["changes"], settled["drift"]) == (False, [])

    # Taking the keys out again keeps the logs and the agent, and undoes the support type.
    stack = yaml.safe_load(EXAMPLE.read_text())
    entry = stack["config"]["nodepools:clusters"]["orders"]
    for key in ("logRetentionDays", "supportType", "addons", "podIdentities"):
        del entry["aws"][key]
    del entry["autoscaler"]
    entry["addons"] = {"clusterAutoscaler": False}
    file.write_text(yaml.safe_dump(stack))
    assert "aws-ebs-csi-driver will be removed" in rig.up().words
    names = {addon["addonName"] for addon in states("Addon")}
    assert names == {"vpc-cni", "kube-proxy", "coredns", "eks-pod-identity-agent"}
    assert len(states("LogGroup")) == 1
    assert states("Cluster")[0]["upgradePolicy"] == {"supportType": "EXTENDED"}
