"""A cluster's resources as Terraform blocks that refer to each other, ready to plan or apply."""

import json
import re

from tests.conformance.sent import kind
from tests.conformance.terraform import block
from tests.support.mocks import ACCOUNT

# A Tag goes on the Auto Scaling group behind a node group, which moto does not make.
MOTO_LACKS = {"Addon", "AccessEntry", "AccessPolicyAssociation", "PodIdentityAssociation", "Tag"}
# The provider is not pointed at moto for SQS or EventBridge, so these must never reach a plan.
NO_ENDPOINT = {"Queue", "QueuePolicy", "EventRule", "EventTarget"}
# moto forgets these, invents an SSH key, and adds the template's own tags to those of its instances.
MOTO_MISREPORTS = {
    "aws_eks_cluster": ("access_config", "upgrade_policy"),
    "aws_eks_node_group": ("node_repair_config", "update_config", "remote_access"),
    "aws_launch_template": ("tag_specifications",),
}
_TRUSTS_EC2 = json.dumps(
    {
        "Version": "2012-10-17",
        "Statement": [
            {"Effect": "Allow", "Principal": {"Service": "ec2.amazonaws.com"}, "Action": "sts:AssumeRole"}
        ],
    }
)
_FOREIGN_ID = re.compile(r'"((vpc|subnet|sg)-[0-9a-f]{17})"')


def is_stand_in(address):
    """For a subnet, security group or role that the program refers to, and never makes or deletes."""
    return re.search(r"-(subnet|sg)-[0-9a-f]{17}$|-given-role-", address) is not None


def as_config(blocks):
    """Blocks by address, as the value of `resource` in Terraform's JSON syntax."""
    return [{address.split(".")[0]: {address.split(".")[1]: body}} for address, body in blocks.items()]


def aws_blocks(resources, region, prefix):
    """Blocks by address, with the mocks' made-up ids turned into references."""
    blocks, references = {}, {}
    for each in resources:
        if kind(each) in MOTO_LACKS | NO_ENDPOINT:
            continue
        type_, body = block(each)
        blocks[address := f"{type_}.{prefix}-{each.name}"] = body
        if kind(each) == "Cluster":
            references[f'"cluster_name": "{body["name"]}"'] = f'"cluster_name": "${{{address}.name}}"'
        elif kind(each) in ("Role", "InstanceProfile"):
            path = "role" if kind(each) == "Role" else "instance-profile"
            references[f'"arn:aws:iam::{ACCOUNT}:{path}/{each.name}"'] = f'"${{{address}.arn}}"'
            references[f'"{path}": "{each.name}"'] = f'"{path}": "${{{address}.name}}"'
        elif each.id != each.name:
            references[f'"{each.id}"'] = f'"${{{address}.id}}"'
    text = json.dumps(blocks, sort_keys=True)
    for made_up, reference in references.items():
        text = text.replace(made_up, reference)
    # The program sends a template's latest version, which the mocks always give as 1.
    text = re.sub(
        r'(\$\{(aws_launch_template\.[^.]+)\.id\}", "version": )"1"', r'\1"${\2.latest_version}"', text
    )
    blocks = _with_stand_ins(prefix, text)
    for address, body in blocks.items():
        if not address.startswith("aws_iam"):
            body["region"] = region
        if address.startswith("aws_autoscaling_group"):
            body["wait_for_capacity_timeout"] = "0"
    return blocks


def _with_stand_ins(prefix, text):
    """Add what the program only refers to: the user's own network, and the security group that EKS makes."""
    own = re.search(r'"(aws_vpc\.[^"]+)":', text)
    vpc = own[1] if own else f"aws_vpc.{prefix}-given"
    extra = {} if own else {vpc: {"cidr_block": "10.0.0.0/16"}}
    for id_, what in sorted(set(_FOREIGN_ID.findall(text))):
        address = {
            "vpc": vpc,
            "subnet": f"aws_subnet.{prefix}-{id_}",
            "sg": f"aws_security_group.{prefix}-{id_}",
        }[what]
        if what != "vpc":
            extra[address] = {"vpc_id": f"${{{vpc}.id}}"}
        if what == "subnet":
            extra[address]["cidr_block"] = f"10.0.{int(id_[-2:], 16)}.0/24"
        text = text.replace(f'"{id_}"', f'"${{{address}.id}}"')
    # An instance profile takes only a role that exists.
    for name in sorted(set(re.findall(r'"role": "([\w-]+)"', text))):
        address = f"aws_iam_role.{prefix}-given-role-{name}"
        extra[address] = {"name": name, "assume_role_policy": _TRUSTS_EC2}
        text = text.replace(f'"role": "{name}"', f'"role": "${{{address}.name}}"')
    return json.loads(text) | extra


def corrected(state, blocks):
    """The state after an apply on moto, with the blocks that moto misreports put back as they were sent."""
    for resource in state["resources"]:
        sent = blocks[f"{resource['type']}.{resource['name']}"]
        for name in MOTO_MISREPORTS.get(resource["type"], ()):
            value = sent.get(name, [])
            resource["instances"][0]["attributes"][name] = value if isinstance(value, list) else [value]
    return state
