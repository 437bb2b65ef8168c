"""What the controller may do in AWS. It changes only what carries its cluster's tag, and nothing in IAM."""

import json
from typing import Any

from nodepools.spec import Cluster, Pool

Statement = dict[str, Any]
_LAUNCH = "ec2:RunInstances ec2:CreateFleet"
_DESCRIBED = """
    CapacityReservations Images InstanceStatus InstanceTypeOfferings InstanceTypes Instances LaunchTemplates
    PlacementGroups SecurityGroups SpotPriceHistory Subnets
"""


def _allow(actions: str, resources: list[str], **conditions: dict[str, Any]) -> Statement:
    statement = {"Effect": "Allow", "Action": actions.split(), "Resource": resources}
    return statement | ({"Condition": conditions} if conditions else {})


def document(statements: list[Statement]) -> str:
    return json.dumps({"Version": "2012-10-17", "Statement": statements})


def _pass_role(arn: str) -> Statement:
    to_ec2 = {"iam:PassedToService": ["ec2.amazonaws.com", "ec2.amazonaws.com.cn"]}
    return _allow("iam:PassRole", [arn], StringEquals=to_ec2)


def for_controller(cluster: Cluster, partition: str, queue_arn: str) -> str:
    region, account = cluster.spec.region, queue_arn.split(":")[4]

    def ec2(kinds: str) -> list[str]:
        return [f"arn:{partition}:ec2:{region}:*:{kind}/*" for kind in kinds.split()]

    def tagged(whose: str, **more: Any) -> dict[str, Any]:
        return {
            "StringEquals": {f"aws:{whose}/kubernetes.io/cluster/{cluster.name}": "owned", **more},
            "StringLike": {f"aws:{whose}/karpenter.sh/nodepool": "*"},
        }

    made = ec2("fleet instance volume network-interface launch-template spot-instances-request")
    public = [f"arn:{partition}:ec2:{region}::{kind}/*" for kind in ("image", "snapshot")]
    on_launch: dict[str, Any] = {"ec2:CreateAction": ["RunInstances", "CreateFleet", "CreateLaunchTemplate"]}
    later_tags = {"aws:TagKeys": ["eks:eks-cluster-name", "karpenter.sh/nodeclaim", "Name"]}
    return document(
        [
            _allow(_LAUNCH, [*public, *ec2("security-group subnet")]),
            _allow(_LAUNCH, ec2("launch-template"), **tagged("ResourceTag")),
            _allow(f"{_LAUNCH} ec2:CreateLaunchTemplate", made, **tagged("RequestTag")),
            _allow("ec2:CreateTags", made, **tagged("RequestTag", **on_launch)),
            _allow(
                "ec2:CreateTags",
                ec2("instance"),
                **tagged("ResourceTag"),
                **{"ForAllValues:StringEquals": later_tags},
            ),
            _allow(
                "ec2:TerminateInstances ec2:DeleteLaunchTemplate",
                ec2("instance launch-template"),
                **tagged("ResourceTag"),
            ),
            _allow(
                " ".join(f"ec2:Describe{what}" for what in _DESCRIBED.split()),
                ["*"],
                StringEquals={"aws:RequestedRegion": region},
            ),
            # A node class is deleted only once the controller has looked for profiles of its own making.
            _allow("pricing:GetProducts iam:GetInstanceProfile iam:ListInstanceProfiles", ["*"]),
            _allow("ssm:GetParameter", [f"arn:{partition}:ssm:{region}::parameter/aws/service/*"]),
            _allow("eks:DescribeCluster", [f"arn:{partition}:eks:{region}:{account}:cluster/{cluster.name}"]),
            _allow("sqs:GetQueueUrl sqs:ReceiveMessage sqs:DeleteMessage", [queue_arn]),
            # Pulumi names each role that we make after the owner.
            _pass_role(f"arn:{partition}:iam::{account}:role/*-{cluster.owner}-*"),
            # EC2 makes this role with an account's first spot request.
            _allow(
                "iam:CreateServiceLinkedRole",
                [f"arn:{partition}:iam::{account}:role/aws-service-role/spot.amazonaws.com/*"],
                StringEquals={"iam:AWSServiceName": "spot.amazonaws.com"},
            ),
        ]
    )


def for_pool(pool: Pool) -> list[Statement]:
    """What the controller needs beside that, for a role or a key of the user's own."""
    own, statements = pool.spec.aws, []
    if own.node_role_arn:
        statements.append(_pass_role(own.node_role_arn))
    if any(disk.kms_key_id for disk in (own.disk, *own.volumes)):
        actions = (
            "kms:CreateGrant kms:Decrypt kms:DescribeKey kms:GenerateDataKeyWithoutPlaintext kms:ReEncrypt*"
        )
        through_ec2 = {"kms:ViaService": f"ec2.{pool.cluster.spec.region}.amazonaws.com*"}
        statements.append(_allow(actions, ["*"], StringLike=through_ec2))
    return statements


def for_queue(queue_arn: str) -> str:
    """EventBridge may write to the queue, and nobody may use it without TLS."""
    senders = {"Service": ["events.amazonaws.com", "sqs.amazonaws.com"]}
    in_clear = _allow("sqs:*", [queue_arn], Bool={"aws:SecureTransport": "false"})
    return document(
        [
            _allow("sqs:SendMessage", [queue_arn]) | {"Principal": senders},
            in_clear | {"Effect": "Deny", "Principal": "*"},
        ]
    )
