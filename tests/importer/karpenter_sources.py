"""Sources that have a Karpenter."""

import json

from tests.support.terraform_sources import eks_cluster, node_group, resource, state

IAM = "arn:aws:iam::111122223333:role/"
NODE_ROLE = f"{IAM}KarpenterNode"
SSM = "arn:aws:iam::aws:policy/AmazonSSMManagedInstanceCore"
NODE_NAME, NODE_GROUPS = "system:node:{{EC2PrivateDNSName}}", ["system:bootstrappers", "system:nodes"]
SYSTEM = node_group(
    "system",
    node_role_arn=f"{IAM}groups",
    taint=[{"key": "CriticalAddonsOnly", "value": "true", "effect": "NO_SCHEDULE"}],
)


def rule(key, operator, *values):
    return {"key": key, "operator": operator, "values": list(values)}


def node_pool(*requirements, kind="EC2NodeClass", group="karpenter.k8s.aws", template=None, **spec):
    link = {"group": group, "kind": kind, "name": "main"}
    inner = {"nodeClassRef": link, "requirements": list(requirements), **(template or {})}
    return {
        "apiVersion": "karpenter.sh/v1",
        "kind": "NodePool",
        "metadata": {"name": "apps"},
        "spec": {"template": {"metadata": {"labels": {"tier": "app"}}, "spec": inner}, **spec},
    }


def node_class(kind="EC2NodeClass", api="karpenter.k8s.aws/v1", **spec):
    return {"apiVersion": api, "kind": kind, "metadata": {"name": "main"}, "spec": spec}


def manifest(body):
    """As a state file has it, with the type of a dynamic value beside the value."""
    return resource("kubernetes_manifest", body["kind"], manifest={"value": body, "type": ["object", {}]})


def kubectl(body):
    found = resource("kubectl_manifest", body["kind"], yaml_body="x", yaml_body_parsed=json.dumps(body))
    found["instances"][0]["sensitive_attributes"] = [[{"type": "get_attr", "value": "yaml_body"}]]
    return found


POOL = node_pool(
    rule("karpenter.k8s.aws/instance-family", "In", "m6i", "m7i"),
    rule("karpenter.k8s.aws/instance-cpu", "Lt", "5"),
    rule("karpenter.sh/capacity-type", "In", "spot"),
    rule("topology.kubernetes.io/zone", "In", "us-east-1a", "us-east-1b"),
    rule("example.com/team", "In", "shop"),
    template={
        "taints": [{"key": "a", "value": "b", "effect": "NoSchedule"}],
        "startupTaints": [{"key": "node.cilium.io/agent-not-ready", "effect": "NoExecute"}],
        "expireAfter": "168h",
        "terminationGracePeriod": "1h30m",
    },
    limits={"cpu": 100},
    weight=10,
    disruption={
        "consolidationPolicy": "WhenEmptyOrUnderutilized",
        "consolidateAfter": "30s",
        "budgets": [{"nodes": "20%"}, {"nodes": "0", "schedule": "0 9 * * mon-fri", "duration": "8h"}],
    },
)
CLASS = node_class(
    amiSelectorTerms=[{"alias": "bottlerocket@latest"}],
    role="KarpenterNode",
    subnetSelectorTerms=[{"tags": {"karpenter.sh/discovery": "shop"}}],
    securityGroupSelectorTerms=[{"tags": {"karpenter.sh/discovery": "shop"}}],
    blockDeviceMappings=[{"deviceName": "/dev/xvdb", "ebs": {"volumeSize": "100Gi", "iops": 4000}}],
    metadataOptions={"httpPutResponseHopLimit": 2, "httpTokens": "required"},
    kubelet={"maxPods": 20, "cpuCFSQuota": False},
    detailedMonitoring=True,
    tags={"team": "a"},
)
MODULE = [
    each | {"module": "module.nodes"}
    for each in (
        resource("aws_iam_role", "controller", name="controller", arn=f"{IAM}controller"),
        resource("aws_iam_role", "node", name="KarpenterNode", arn=NODE_ROLE),
        resource("aws_iam_role_policy_attachment", "ssm", role="KarpenterNode", policy_arn=SSM),
        resource("aws_sqs_queue", name="Karpenter-shop"),
        resource("aws_cloudwatch_event_rule", name="KarpenterHealthEvent-1"),
        resource("aws_eks_access_entry", cluster_name="shop", principal_arn=NODE_ROLE, type="EC2_LINUX"),
        resource(
            "aws_eks_pod_identity_association",
            cluster_name="shop",
            namespace="kube-system",
            service_account="karpenter",
            role_arn=f"{IAM}controller",
        ),
    )
]
HELM = resource("helm_release", "karpenter", name="karpenter", chart="karpenter", version="1.8.0")


def on_eks(*resources):
    return state(eks_cluster(), SYSTEM, *resources)


EKSCTL = f"""\
apiVersion: eksctl.io/v1alpha5
kind: ClusterConfig
metadata: {{name: shop, region: eu-west-1, version: "1.35"}}
iamIdentityMappings:
  - {{arn: "{NODE_ROLE}", username: "{NODE_NAME}", groups: {NODE_GROUPS}}}
managedNodeGroups:
  - {{name: first, privateNetworking: true}}
"""
