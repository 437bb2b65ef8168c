"""What installs Karpenter on an EKS cluster."""

from nodepools_cli.importer.terraform.inventory import Instance, Instances

_ENTRY, _IDENTITY = "aws_eks_access_entry", "aws_eks_pod_identity_association"
_IN_MODULE = (
    *(f"aws_iam_{kind}" for kind in ("role", "policy", "role_policy", "role_policy_attachment")),
    *("aws_iam_instance_profile", "aws_sqs_queue", "aws_sqs_queue_policy"),
    *("aws_cloudwatch_event_rule", "aws_cloudwatch_event_target", _ENTRY),
)
"""What terraform-aws-eks's module for Karpenter makes, beside a pod identity."""


def installation(inventory: Instances) -> list[Instance]:
    """The Helm releases and the pod identity, and all of a module that is for Karpenter alone."""
    releases = inventory.all("helm_release")
    found = [item for item in releases if (item.peek("chart") or "").endswith(("karpenter", "karpenter-crd"))]
    found += [item for item in inventory.all(_IDENTITY) if item.peek("service_account") == "karpenter"]
    parts = [item for kind in _IN_MODULE for item in inventory.all(kind)]
    modules = {item.resource.module for item in found if item.resource.type == _IDENTITY}
    modules |= {
        item.resource.module for item in parts if "karpenter" in item.resource.module.rpartition("module.")[2]
    }
    for kind in ("aws_eks_cluster", "aws_eks_node_group"):
        modules -= {"", *(item.resource.module for item in inventory.all(kind))}
    return found + [item for item in parts if item.resource.module in modules]
