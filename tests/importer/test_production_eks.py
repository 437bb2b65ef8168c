"""The production settings of EKS, from eksctl and from Terraform."""

import json

import pytest

from tests.support.terraform_sources import (
    SECRET,
    eks_cluster,
    encoded,
    node_group,
    resource,
    run_import,
    state,
)

IAM, MANAGED = "arn:aws:iam::111122223333:", "arn:aws:iam::aws:policy/"
EFS = f"{MANAGED}service-role/AmazonEFSCSIDriverPolicy"
HEAD = "apiVersion: eksctl.io/v1alpha5\nkind: ClusterConfig\nmetadata: {name: shop, region: us-east-1}\n"
CNI = {"env": {"ENABLE_PREFIX_DELEGATION": "true", "WARM_PREFIX_TARGET": "1", "MINIMUM_IP_TARGET": "30"}}
CLUSTER = {
    "logRetentionDays": 90,
    "permissionsBoundaryArn": f"{IAM}policy/boundary",
    "supportType": "standard",
    "prefixDelegation": True,
    "endpoint": {"privateCidrs": ["10.8.0.0/16"]},
    "addons": {
        "vpc-cni": {"values": {"env": {"MINIMUM_IP_TARGET": "30"}}},
        "coredns": {"version": "v1.12.1-eksbuild.2", "values": {"replicaCount": 3, "tolerations": []}},
        "snapshot-controller": {},
        "aws-efs-csi-driver": {"serviceAccount": "efs-csi-controller-sa", "iamPolicies": [EFS]},
    },
    "podIdentities": {"dns": {"namespace": "edge", "serviceAccount": "dns", "roleArn": f"{IAM}role/dns"}},
    "access": {
        "roles": [{"arn": f"{IAM}role/team", "policies": ["AmazonEKSEditPolicy"], "namespaces": ["shop"]}]
    },
}
KUBELET = {"cpuManagerPolicy": "static", "cpuCfsQuota": False, "containerLogMaxSizeMb": 1024}
EKSCTL = f"""{HEAD}\
availabilityZones: [us-east-1a, us-east-1b]
vpc: {{extraCIDRs: [10.8.0.0/16]}}
upgradePolicy: {{supportType: STANDARD}}
cloudWatch: {{clusterLogging: {{enableTypes: [audit], logRetentionInDays: 90}}}}
iam:
  serviceRolePermissionsBoundary: {IAM}policy/boundary
  podIdentityAssociations: [{{namespace: edge, serviceAccountName: dns, roleARN: "{IAM}role/dns"}}]
accessConfig:
  accessEntries:
    - principalARN: {IAM}role/team
      accessPolicies:
        - {{policyARN: arn/AmazonEKSEditPolicy, accessScope: {{type: namespace, namespaces: [shop]}}}}
addons:
  - {{name: vpc-cni, configurationValues: '{json.dumps(CNI)}'}}
  - {{name: coredns, version: 1.12.1-eksbuild.2, configurationValues: "replicaCount: 3\\ntolerations: []"}}
  - {{name: kube-proxy, version: latest}}
  - {{name: snapshot-controller}}
  - {{name: aws-efs-csi-driver, wellKnownPolicies: {{efsCSIController: true}}}}
managedNodeGroups:
  - name: apps
    iam: {{withAddonPolicies: {{ebs: true, cloudWatch: true, externalDNS: true, fsx: false}}}}
nodeGroups:
  - name: hpc
    instanceType: c6in.32xlarge
    privateNetworking: true
    availabilityZones: [us-east-1a]
    efaEnabled: true
    iam: {{instanceRoleARN: "{IAM}role/nodes"}}
    kubeletExtraConfig: {{cpuManagerPolicy: static, cpuCFSQuota: false, containerLogMaxSize: 1Gi}}
"""


def member(kind, label, **values):
    return resource(kind, label, **{"cluster_name": "shop"} | values)


def role(name, *policies, **values):
    yield resource("aws_iam_role", name, name=name, arn=f"{IAM}role/{name}", **values)
    for number, arn in enumerate(policies):
        yield resource("aws_iam_role_policy_attachment", f"{name}{number}", role=name, policy_arn=arn)


def rule(label, group, port, **values):
    ports = {"type": "ingress", "protocol": "tcp", "from_port": port, "to_port": port}
    return resource("aws_security_group_rule", label, security_group_id=group, **ports | values)


def addon(name, values=None, **more):
    return member("aws_eks_addon", name, addon_name=name, configuration_values=values, **more)


def terraform():
    """As terraform-aws-eks lays a cluster out, with one group for the control plane and one for the nodes."""
    cluster = eks_cluster(
        role_arn=f"{IAM}role/plane",
        enabled_cluster_log_types=["audit"],
        upgrade_policy=[{"support_type": "STANDARD"}],
    )
    vpc = cluster["instances"][0]["attributes"]["vpc_config"][0]
    vpc["security_group_ids"] = ["sg-0a"]
    cards = [
        {"interface_type": kind, "network_card_index": card, "security_groups": ["sg-0b"]}
        for card, kind in enumerate(("efa", "efa-only"))
    ]
    nodeadm = "node.eks.aws\n cpuManagerPolicy: static\n cpuCFSQuota: false\n containerLogMaxSize: 1Gi"
    team = {"principal_arn": f"{IAM}role/team"}
    return state(
        cluster,
        *role("plane", permissions_boundary=f"{IAM}policy/boundary"),
        *role("apps", f"{MANAGED}AmazonEKSWorkerNodePolicy", f"{MANAGED}CloudWatchAgentServerPolicy"),
        *role("efs", EFS),
        resource("aws_cloudwatch_log_group", name="/aws/eks/shop/cluster", retention_in_days=90),
        resource("aws_security_group", "node", id="sg-0b", tags={"kubernetes.io/cluster/shop": "owned"}),
        rule("vpn", "sg-0a", 443, cidr_blocks=["10.8.0.0/16"]),
        rule("out", "sg-0a", 443, type="egress", cidr_blocks=["0.0.0.0/0"]),
        rule("kubelet", "sg-0b", 10250, source_security_group_id="sg-0a"),
        rule("balancer", "sg-0b", 8080, source_security_group_id="sg-0c"),
        rule("ping", "sg-0b", -1, protocol="icmp", cidr_blocks=["10.8.0.0/16"]),
        addon("vpc-cni", json.dumps(CNI)),
        addon("coredns", '{"replicaCount":3,"tolerations":[]}', addon_version="v1.12.1-eksbuild.2"),
        addon("snapshot-controller"),
        addon("aws-efs-csi-driver", service_account_role_arn=f"{IAM}role/efs"),
        addon("aws-ebs-csi-driver", '{"defaultStorageClass":{"enabled":true}}'),
        addon("adot", cluster_name="another"),
        member(
            "aws_eks_pod_identity_association",
            "dns",
            namespace="edge",
            service_account="dns",
            role_arn=f"{IAM}role/dns",
        ),
        member("aws_eks_access_entry", "nodes", principal_arn=f"{IAM}role/nodes", type="EC2_LINUX"),
        member("aws_eks_access_entry", "team", **team, user_name="arn:aws:sts::1:assumed-role/team/x"),
        member(
            "aws_eks_access_policy_association",
            "team",
            **team,
            policy_arn="arn/AmazonEKSEditPolicy",
            access_scope=[{"type": "namespace", "namespaces": ["shop"]}],
        ),
        node_group("apps", node_role_arn=f"{IAM}role/apps"),
        node_group(
            "hpc",
            node_role_arn=f"{IAM}role/nodes",
            instance_types=["c6in.32xlarge"],
            subnet_ids=vpc["subnet_ids"][:1],
            launch_template=[{"id": "lt-1"}],
        ),
        resource("aws_launch_template", id="lt-1", network_interfaces=cards, user_data=encoded(nodeadm)),
    )


@pytest.mark.parametrize("source", [EKSCTL, terraform()], ids=["eksctl", "terraform"])
def test_both_tools_give_the_same_settings(tmp_path, source):
    result = run_import(tmp_path, source, "--new")
    entry, pools = result.raw["shop"], result.cluster.spec.pools
    assert {key: entry["aws"].get(key) for key in CLUSTER} == CLUSTER
    assert entry["addons"] == {"blockStorage": True}
    assert pools["apps"].aws.iam_policies == (f"{MANAGED}CloudWatchAgentServerPolicy",)
    hpc = entry["pools"]["hpc"]["aws"]
    assert (hpc["efa"], hpc["nodeRoleArn"], hpc["kubelet"]) == (True, f"{IAM}role/nodes", KUBELET)


@pytest.mark.parametrize("source", [EKSCTL, terraform()], ids=["eksctl", "terraform"])
def test_adopting_leaves_the_clusters_own_settings_alone(tmp_path, source):
    result = run_import(tmp_path, source, "--adopt")
    assert result.errors == []
    assert not {"aws", "addons"} & result.raw["shop"].keys()


def test_a_group_that_is_left_out_keeps_its_rules_for_outsiders(tmp_path):
    result = run_import(tmp_path, terraform(), "--new")
    entry = result.raw["shop"]
    ingress = [{"port": 8080, "sourceSecurityGroups": ["sg-0c"]}]
    assert entry["aws"]["securityGroups"] == {"nodes": {"ingress": ingress}}
    assert entry["pools"]["hpc"]["aws"]["securityGroups"] == ["nodes"]
    assert "aws_security_group_rule.ping: is not carried over" in result.notes


def test_a_switch_with_no_managed_policy_is_named(tmp_path):
    notes = run_import(tmp_path, EKSCTL).notes
    assert "externalDNS: has no managed policy" in notes and "fsx" not in notes


@pytest.mark.parametrize("values", [f"{{a: {SECRET}", SECRET, f"[{SECRET}]", "a: &a [*a]", "\ud800"])
def test_values_that_are_no_map_are_named_and_not_shown(tmp_path, values):
    result = run_import(tmp_path, state(eks_cluster(), node_group("a"), addon("adot", values)), "--new")
    assert result.raw["shop"]["aws"]["addons"] == {"adot": {}}
    assert "adot.configuration_values: is not" in result.notes and SECRET not in result.stack


@pytest.mark.parametrize(
    "text",
    [
        "bootstrap.sh shop '--cpu-manager-policy=static --cpu-cfs-quota=false --container-log-max-size 1Gi "
        "--pod-max-pids=$PIDS'",
        '[settings.kubernetes]\ncpu-manager-policy = "static"\ncpu-cfs-quota-enforced = false\n'
        'container-log-max-size = "1024Mi"',
    ],
    ids=["flags", "bottlerocket"],
)
def test_kubelet_settings_are_read_from_user_data(tmp_path, text):
    template = resource("aws_launch_template", id="lt-1", user_data=encoded(text))
    source = state(eks_cluster(), node_group("a", launch_template=[{"id": "lt-1"}]), template)
    assert run_import(tmp_path, source, "--new").raw["shop"]["pools"]["a"]["aws"]["kubelet"] == KUBELET
