"""IAM: the actions that each call needs, and those that a deployer and a reviewer have.

To add a call, give it a line here and in the policies of examples/iam/, which a test holds to these tables.
"""

import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from fnmatch import fnmatchcase

from nodepools_sandbox.aws.identity import caller_arn
from nodepools_sandbox.errors import CloudError
from nodepools_sandbox.props import Props
from nodepools_sandbox.world import Call


def _actions(text: str) -> list[str]:
    """Space-separated names. One with no service has that of the one before it."""
    found, service = [], ""
    for word in text.split():
        service = word.rpartition(":")[0] or service
        found.append(f"{service}:{word.rpartition(':')[2]}")
    return found


@dataclass(frozen=True)
class Needs:
    """What terraform-provider-aws calls for one type, and what AWS then checks in the caller's name."""

    read: str
    create: str
    delete: str
    tag: str = ""
    untag: str = ""
    update: Mapping[str, str] = field(default_factory=dict)
    """By the space-separated properties whose change it sends. `*` is any but the tags."""
    given: Mapping[str, str] = field(default_factory=dict)
    """What a create needs only with such a property."""

    def of(self, operation: str, keys: Iterable[str]) -> list[str]:
        """`keys` are the properties that are sent. A write also reads its outcome."""
        sent, found = set(keys), [self.read]
        sent |= {"*"} if sent - {"tags", "tagsAll", "region"} else set()
        if operation == "delete":
            found.append(self.delete)
        elif operation != "read":
            by_keys = self.given if operation == "create" else self.update
            found += [needed for keys, needed in by_keys.items() if sent & set(keys.split())]
            found += [self.create] if operation == "create" else []
            if sent & {"tags", "tagsAll"}:
                found += [self.tag] if operation == "create" else [self.tag, self.untag]
        return _actions(" ".join(found))

    def writes(self) -> str:
        return " ".join(
            (self.create, self.delete, self.tag, self.untag, *self.update.values(), *self.given.values())
        )


_EC2, _EKS = ("ec2:CreateTags", "ec2:DeleteTags"), ("eks:TagResource", "eks:UntagResource")
_USES_ROLE = "iam:PassRole GetRole"
_LAUNCHES = "ec2:RunInstances CreateTags iam:PassRole"
RESOURCES = {
    "Vpc": Needs(
        "ec2:DescribeVpcs DescribeVpcAttribute DescribeNetworkAcls DescribeRouteTables "
        "DescribeSecurityGroups",
        "ec2:CreateVpc ModifyVpcAttribute",
        "ec2:DeleteVpc",
        *_EC2,
        update={"*": "ec2:ModifyVpcAttribute"},
    ),
    "Subnet": Needs(
        "ec2:DescribeSubnets",
        "ec2:CreateSubnet ModifySubnetAttribute",
        "ec2:DeleteSubnet DescribeNetworkInterfaces",
        *_EC2,
        update={"*": "ec2:ModifySubnetAttribute"},
    ),
    "InternetGateway": Needs(
        "ec2:DescribeInternetGateways",
        "ec2:CreateInternetGateway AttachInternetGateway",
        "ec2:DetachInternetGateway DeleteInternetGateway",
        *_EC2,
    ),
    "Eip": Needs(
        "ec2:DescribeAddresses DescribeAddressesAttribute",
        "ec2:AllocateAddress",
        "ec2:DisassociateAddress ReleaseAddress",
        *_EC2,
    ),
    "NatGateway": Needs("ec2:DescribeNatGateways", "ec2:CreateNatGateway", "ec2:DeleteNatGateway", *_EC2),
    "RouteTable": Needs(
        "ec2:DescribeRouteTables",
        "ec2:CreateRouteTable",
        "ec2:DisassociateRouteTable DeleteRouteTable",
        *_EC2,
    ),
    "Route": Needs(
        "ec2:DescribeRouteTables", "ec2:CreateRoute", "ec2:DeleteRoute", update={"*": "ec2:ReplaceRoute"}
    ),
    "RouteTableAssociation": Needs(
        "ec2:DescribeRouteTables",
        "ec2:AssociateRouteTable",
        "ec2:DisassociateRouteTable",
        update={"*": "ec2:ReplaceRouteTableAssociation"},
    ),
    "SecurityGroup": Needs(
        "ec2:DescribeSecurityGroups",
        "ec2:CreateSecurityGroup RevokeSecurityGroupEgress",
        "ec2:DeleteSecurityGroup DescribeNetworkInterfaces",
        *_EC2,
        update={"egress": "ec2:AuthorizeSecurityGroupEgress RevokeSecurityGroupEgress"},
        given={"egress": "ec2:AuthorizeSecurityGroupEgress"},
    ),
    "SecurityGroupIngressRule": Needs(
        "ec2:DescribeSecurityGroupRules",
        "ec2:AuthorizeSecurityGroupIngress",
        "ec2:RevokeSecurityGroupIngress",
        *_EC2,
        update={"*": "ec2:ModifySecurityGroupRules"},
    ),
    "LaunchTemplate": Needs(
        "ec2:DescribeLaunchTemplates DescribeLaunchTemplateVersions DescribeInstanceTypes",
        "ec2:CreateLaunchTemplate",
        "ec2:DeleteLaunchTemplate",
        *_EC2,
        update={"*": "ec2:CreateLaunchTemplateVersion ModifyLaunchTemplate"},
    ),
    "Group": Needs(
        "autoscaling:DescribeAutoScalingGroups",
        f"autoscaling:CreateAutoScalingGroup DescribeScalingActivities {_LAUNCHES} CreateServiceLinkedRole",
        "autoscaling:UpdateAutoScalingGroup SetInstanceProtection DeleteAutoScalingGroup",
        "autoscaling:CreateOrUpdateTags",
        "autoscaling:DeleteTags",
        update={
            "*": "autoscaling:UpdateAutoScalingGroup DescribeScalingActivities",
            "mixedInstancesPolicy launchTemplate": _LAUNCHES,
            "suspendedProcesses": "autoscaling:SuspendProcesses ResumeProcesses",
        },
        given={"suspendedProcesses": "autoscaling:SuspendProcesses"},
    ),
    "Tag": Needs(
        "autoscaling:DescribeTags",
        "autoscaling:CreateOrUpdateTags",
        "autoscaling:DeleteTags",
        update={"*": "autoscaling:CreateOrUpdateTags"},
    ),
    "Cluster": Needs(
        "eks:DescribeCluster",
        "eks:CreateCluster iam:PassRole CreateServiceLinkedRole",
        "eks:DeleteCluster",
        *_EKS,
        update={
            "version": "eks:UpdateClusterVersion DescribeUpdate",
            "accessConfig enabledClusterLogTypes upgradePolicy vpcConfig deletionProtection": (
                "eks:UpdateClusterConfig DescribeUpdate"
            ),
            "encryptionConfig": "eks:AssociateEncryptionConfig DescribeUpdate kms:DescribeKey CreateGrant",
        },
        given={"encryptionConfig": "kms:DescribeKey CreateGrant"},
    ),
    "NodeGroup": Needs(
        "eks:DescribeNodegroup",
        f"eks:CreateNodegroup {_USES_ROLE} ListAttachedRolePolicies CreateServiceLinkedRole "
        "ec2:DescribeSubnets",
        "eks:DeleteNodegroup",
        *_EKS,
        update={
            "version releaseVersion": "eks:UpdateNodegroupVersion DescribeUpdate",
            "launchTemplate": f"eks:UpdateNodegroupVersion DescribeUpdate {_LAUNCHES}",
            "labels taints scalingConfig updateConfig nodeRepairConfig": (
                "eks:UpdateNodegroupConfig DescribeUpdate"
            ),
        },
        given={"launchTemplate": f"{_LAUNCHES} ec2:DescribeLaunchTemplateVersions DescribeKeyPairs"},
    ),
    "Addon": Needs(
        "eks:DescribeAddon DescribePodIdentityAssociation",
        "eks:CreateAddon",
        "eks:DeleteAddon",
        *_EKS,
        update={
            "*": "eks:UpdateAddon DescribeUpdate",
            "podIdentityAssociations": f"eks:UpdatePodIdentityAssociation {_USES_ROLE}",
        },
        given={
            "podIdentityAssociations serviceAccountRoleArn": f"eks:CreatePodIdentityAssociation {_USES_ROLE}"
        },
    ),
    "PodIdentityAssociation": Needs(
        "eks:DescribePodIdentityAssociation",
        f"eks:CreatePodIdentityAssociation {_USES_ROLE}",
        "eks:DeletePodIdentityAssociation",
        *_EKS,
        update={"*": f"eks:UpdatePodIdentityAssociation {_USES_ROLE}"},
    ),
    "AccessEntry": Needs(
        "eks:DescribeAccessEntry",
        "eks:CreateAccessEntry",
        "eks:DeleteAccessEntry",
        *_EKS,
        update={"*": "eks:UpdateAccessEntry"},
    ),
    "AccessPolicyAssociation": Needs(
        "eks:ListAssociatedAccessPolicies", "eks:AssociateAccessPolicy", "eks:DisassociateAccessPolicy"
    ),
    "FargateProfile": Needs(
        "eks:DescribeFargateProfile",
        f"eks:CreateFargateProfile {_USES_ROLE} CreateServiceLinkedRole ec2:DescribeSubnets",
        "eks:DeleteFargateProfile",
        *_EKS,
    ),
    "Role": Needs(
        "iam:GetRole ListRolePolicies GetRolePolicy ListAttachedRolePolicies",
        "iam:CreateRole",
        "iam:ListInstanceProfilesForRole RemoveRoleFromInstanceProfile DeleteRole",
        "iam:TagRole",
        "iam:UntagRole",
        update={
            "assumeRolePolicy": "iam:UpdateAssumeRolePolicy",
            "permissionsBoundary": "iam:PutRolePermissionsBoundary DeleteRolePermissionsBoundary",
        },
    ),
    "RolePolicy": Needs(
        "iam:GetRolePolicy", "iam:PutRolePolicy", "iam:DeleteRolePolicy", update={"*": "iam:PutRolePolicy"}
    ),
    "RolePolicyAttachment": Needs(
        "iam:ListAttachedRolePolicies", "iam:AttachRolePolicy", "iam:DetachRolePolicy"
    ),
    "InstanceProfile": Needs(
        "iam:GetInstanceProfile GetRole",
        "iam:CreateInstanceProfile AddRoleToInstanceProfile PassRole",
        "iam:RemoveRoleFromInstanceProfile DeleteInstanceProfile",
        "iam:TagInstanceProfile",
        "iam:UntagInstanceProfile",
        update={"role": "iam:RemoveRoleFromInstanceProfile AddRoleToInstanceProfile PassRole"},
    ),
    "OpenIdConnectProvider": Needs(
        "iam:GetOpenIDConnectProvider",
        "iam:CreateOpenIDConnectProvider",
        "iam:DeleteOpenIDConnectProvider",
        "iam:TagOpenIDConnectProvider",
        "iam:UntagOpenIDConnectProvider",
        update={"thumbprintLists": "iam:UpdateOpenIDConnectProviderThumbprint"},
    ),
    "LogGroup": Needs(
        "logs:DescribeLogGroups ListTagsForResource",
        "logs:CreateLogGroup",
        "logs:DeleteLogGroup",
        "logs:TagResource",
        "logs:UntagResource",
        update={"retentionInDays": "logs:PutRetentionPolicy DeleteRetentionPolicy"},
        given={"retentionInDays": "logs:PutRetentionPolicy"},
    ),
    "Queue": Needs(
        "sqs:GetQueueAttributes ListQueueTags",
        "sqs:CreateQueue",
        "sqs:DeleteQueue",
        "sqs:TagQueue",
        "sqs:UntagQueue",
        update={"*": "sqs:SetQueueAttributes"},
    ),
    "QueuePolicy": Needs(
        "sqs:GetQueueAttributes",
        "sqs:SetQueueAttributes",
        "sqs:SetQueueAttributes",
        update={"*": "sqs:SetQueueAttributes"},
    ),
    "EventRule": Needs(
        "events:DescribeRule ListTagsForResource",
        "events:PutRule",
        "events:DeleteRule",
        "events:TagResource",
        "events:UntagResource",
        update={"*": "events:PutRule"},
    ),
    "EventTarget": Needs(
        "events:ListTargetsByRule",
        "events:PutTargets",
        "events:RemoveTargets",
        update={"*": "events:PutTargets"},
    ),
}
"""By the last part of the type. Any other type is the user's own, who has the rights for it."""

LOOKUPS = {
    "autoscaling/getAmiIds": "autoscaling:DescribeAutoScalingGroups",
    "autoscaling/getGroup": "autoscaling:DescribeAutoScalingGroups",
    "cloudwatch/getLogGroup": "logs:DescribeLogGroups ListTagsForResource",
    "ec2/getInstanceTypeOfferings": "ec2:DescribeInstanceTypeOfferings",
    "ec2/getLaunchTemplate": RESOURCES["LaunchTemplate"].read,
    "ec2/getSubnet": "ec2:DescribeSubnets",
    "eks/getAccessEntry": "eks:DescribeAccessEntry",
    "eks/getAddon": "eks:DescribeAddon DescribePodIdentityAssociation",
    "eks/getCluster": "eks:DescribeCluster",
    "eks/getNodeGroup": "eks:DescribeNodegroup",
    "eks/getNodeGroups": "eks:ListNodegroups",
    "iam/getPolicy": "iam:GetPolicy GetPolicyVersion",
    "iam/getRole": "iam:GetRole",
    "iam/getSessionContext": "iam:GetRole",
    "index/getAvailabilityZones": "ec2:DescribeAvailabilityZones",
    "ssm/getParameter": "ssm:GetParameter",
}

# Calls through an SDK need the action of their own name. These are the ones that no line above has.
_SDK_READS = """
    eks:DescribeAddonVersions DescribeClusterVersions ListAddons ListInsights ListPodIdentityAssociations
    ec2:DescribeCapacityReservations
"""
_SDK_WRITES = """
    autoscaling:CompleteLifecycleAction DescribeLifecycleHooks TerminateInstanceInAutoScalingGroup
    iam:SimulatePrincipalPolicy
"""
_OPEN_TO_ALL = ("sts:AssumeRole", "sts:AssumeRoleWithWebIdentity", "sts:GetCallerIdentity")

LIVE_TEST = frozenset(
    _actions(
        "ec2:DescribeInstances DescribeVolumes eks:ListClusters elasticloadbalancing:DescribeLoadBalancers "
        "DescribeTags ec2:DeleteNetworkInterface TerminateInstances iam:ListRoles ListInstanceProfiles "
        "logs:DeleteLogGroup events:ListRules sqs:ListQueues"
    )
)
"""What a deployer also has, to look for what a live test left behind."""
REVIEWER = frozenset(
    _actions(" ".join([_SDK_READS, *LOOKUPS.values(), *(needs.read for needs in RESOURCES.values())]))
)
DEPLOYER = (
    REVIEWER | LIVE_TEST | set(_actions(" ".join([_SDK_WRITES, *map(Needs.writes, RESOURCES.values())])))
)


def has(call: Call, action: str) -> bool:
    """Whether the caller's own policies allow it. A session's policy may still deny it."""
    if call.via == "hand" or action in _OPEN_TO_ALL:
        return True
    denied = (fault.resource for fault in call.world.faults.all() if fault.kind == "aws-action-denied")
    if any(fnmatchcase(action, pattern) for pattern in denied):
        return False
    return call.world.role == "admin" or action in (DEPLOYER if call.world.role == "deployer" else REVIEWER)


def _session_allows(policy: str, action: str) -> bool:
    """Only actions are weighed, so a denial that has a resource or a condition does not count."""

    def listed(value: Props | list[Props] | str) -> list[Props]:
        return value if isinstance(value, list) else [value]  # type: ignore[list-item]

    effects = {
        each["Effect"]
        for each in listed(json.loads(policy)["Statement"])
        if any(fnmatchcase(action, str(pattern)) for pattern in listed(each.get("Action", "*")))
        and (each["Effect"] == "Allow" or (each.get("Resource") == "*" and "Condition" not in each))
    }
    return effects == {"Allow"}


def require(call: Call, actions: str | Iterable[str]) -> None:
    """Refuse the call as its service would, if the caller lacks one of these."""
    policy = call.memo.get("session_policy")
    for action in _actions(actions) if isinstance(actions, str) else actions:
        if not has(call, action):
            raise _denial(call, action, "identity-based")
        if policy and action not in _OPEN_TO_ALL and not _session_allows(policy, action):
            raise _denial(call, action, "session")


def _denial(call: Call, action: str, kind: str) -> CloudError:
    message = (
        f"User: {caller_arn(call)} is not authorized to perform: {action} because no {kind} policy allows "
        f"the {action} action"
    )
    match action.partition(":")[0]:
        case "ec2":
            return CloudError(
                403, "UnauthorizedOperation", f"You are not authorized to perform this operation. {message}"
            )
        case "eks":
            return CloudError(403, "AccessDeniedException", message)
        case "events" | "kms" | "logs" | "ssm":
            return CloudError(400, "AccessDeniedException", message)
    return CloudError(403, "AccessDenied", message)
