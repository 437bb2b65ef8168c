"""Each AWS resource, as the request that creates it, against botocore's service models."""

import re
from functools import cache

import botocore.session
import pytest
from botocore.validate import ParamValidator

from tests.conformance.sent import kind, names, resources, spoiled, violations

OPERATIONS = {
    "Vpc": "ec2 CreateVpc",
    "Subnet": "ec2 CreateSubnet",
    "InternetGateway": "ec2 CreateInternetGateway",
    "Eip": "ec2 AllocateAddress",
    "NatGateway": "ec2 CreateNatGateway",
    "RouteTable": "ec2 CreateRouteTable",
    "Route": "ec2 CreateRoute",
    "RouteTableAssociation": "ec2 AssociateRouteTable",
    "SecurityGroup": "ec2 CreateSecurityGroup",
    "SecurityGroupIngressRule": "ec2 AuthorizeSecurityGroupIngress",
    "SecurityGroupEgressRule": "ec2 AuthorizeSecurityGroupEgress",
    "LogGroup": "logs PutRetentionPolicy",
    "LaunchTemplate": "ec2 CreateLaunchTemplate",
    "Role": "iam CreateRole",
    "RolePolicy": "iam PutRolePolicy",
    "RolePolicyAttachment": "iam AttachRolePolicy",
    "InstanceProfile": "iam CreateInstanceProfile",
    "Cluster": "eks CreateCluster",
    "NodeGroup": "eks CreateNodegroup",
    "Addon": "eks CreateAddon",
    "AccessEntry": "eks CreateAccessEntry",
    "AccessPolicyAssociation": "eks AssociateAccessPolicy",
    "FargateProfile": "eks CreateFargateProfile",
    "PodIdentityAssociation": "eks CreatePodIdentityAssociation",
    "Group": "autoscaling CreateAutoScalingGroup",
    "Tag": "autoscaling CreateOrUpdateTags",
    "Queue": "sqs CreateQueue",
    "QueuePolicy": "sqs SetQueueAttributes",
    "EventRule": "events PutRule",
    "EventTarget": "events PutTargets",
}
# The API's name for an input, where it differs by more than letter case. None: not in this request.
RENAMED = {
    "Vpc": {"enableDnsHostnames": None, "enableDnsSupport": None},
    "Subnet": {"mapPublicIpOnLaunch": None},
    "InternetGateway": {"vpcId": None},
    "SecurityGroup": {"name": "groupName"},
    "LaunchTemplate": {
        "vpcSecurityGroupIds": "securityGroupIds",
        "securityGroups": "groups",
        "updateDefaultVersion": None,
    },
    "LogGroup": {"name": "logGroupName", "tags": None},
    "Role": {"name": "roleName", "assumeRolePolicy": "assumeRolePolicyDocument"},
    "RolePolicy": {"name": "policyName", "role": "roleName", "policy": "policyDocument"},
    "RolePolicyAttachment": {"role": "roleName"},
    "InstanceProfile": {"name": "instanceProfileName", "role": None},
    "Cluster": {"vpcConfig": "resourcesVpcConfig"},
    "NodeGroup": {"nodeRoleArn": "nodeRole", "subnetIds": "subnets"},
    "Addon": {
        "resolveConflictsOnCreate": "resolveConflicts",
        "resolveConflictsOnUpdate": None,
        "preserve": None,
    },
    "Queue": {"name": "queueName"},
    "EventTarget": {"targetId": "id"},
    "FargateProfile": {"subnetIds": "subnets"},
    "Group": {
        "name": "autoScalingGroupName",
        "vpcZoneIdentifiers": "vpcZoneIdentifier",
        "suspendedProcesses": None,
        "ignoreFailedScalingActivities": None,
    },
}
QUEUE_ATTRIBUTES = {
    "messageRetentionSeconds": "MessageRetentionPeriod",
    "sqsManagedSseEnabled": "SqsManagedSseEnabled",
    "policy": "Policy",
}


@cache
def service(name):
    return botocore.session.get_session().get_service_model(name)


def rearranged(what, inputs):
    """The inputs, nested as the request nests them."""
    inputs = dict(inputs)
    if OPERATIONS[what].startswith("ec2") and "tags" in inputs:
        outer = {"tagSpecifications": [{"tags": inputs.pop("tags")}]}
        if what == "LaunchTemplate":
            return outer | {"launchTemplateName": inputs.pop("name"), "launchTemplateData": inputs}
        inputs |= outer
    if what in ("SecurityGroupIngressRule", "SecurityGroupEgressRule"):
        sources = {
            "cidrIpv4": ("ipRanges", "cidrIp"),
            "cidrIpv6": ("ipv6Ranges", "cidrIpv6"),
            "referencedSecurityGroupId": ("userIdGroupPairs", "groupId"),
        }
        inputs |= {many: [{one: inputs.pop(key)}] for key, (many, one) in sources.items() if key in inputs}
        return {"groupId": inputs.pop("securityGroupId"), "ipPermissions": [inputs]}
    if what in ("Queue", "QueuePolicy"):
        inputs["attributes"] = {
            name: str(inputs.pop(key)) for key, name in QUEUE_ATTRIBUTES.items() if key in inputs
        }
    if what == "EventTarget":
        return {"rule": inputs.pop("rule"), "targets": [inputs]}
    if what == "Tag":
        return {"tags": [inputs.pop("tag") | {"resourceId": inputs.pop("autoscalingGroupName")}]} | inputs
    if what == "Cluster" and "enabledClusterLogTypes" in inputs:
        inputs["logging"] = {"clusterLogging": [{"types": inputs.pop("enabledClusterLogTypes")}]}
    return inputs


def respelled(value, shape, renamed):
    """`value` in the model's spelling. What the model lacks is left as it is, for the check to find."""
    if shape.type_name == "structure" and isinstance(value, dict):
        members = {name.lower(): name for name in shape.members}
        pairs = ((renamed.get(key, key), item) for key, item in value.items())
        pairs = ((members.get(key.lower(), key), item) for key, item in pairs if key)
        return {
            key: respelled(item, shape.members[key], renamed) if key in shape.members else item
            for key, item in pairs
        }
    if shape.type_name == "list":
        if isinstance(value, dict):
            tags = "Key" in shape.member.members
            value = [{"key": key, "value": item} for key, item in value.items()] if tags else [value]
        return [respelled(item, shape.member, renamed) for item in value]
    if shape.type_name == "boolean" and value in ("true", "false"):
        return value == "true"
    return ",".join(value) if shape.type_name == "string" and isinstance(value, list) else value


def limits(shape):
    """The choices, maxima and patterns of a model, which botocore's own validator leaves to the service."""
    schema, rules = {}, shape.metadata
    if shape.type_name == "structure":
        schema["properties"] = {name: limits(member) for name, member in shape.members.items()}
    elif shape.type_name == "list":
        schema["items"] = limits(shape.member)
    elif shape.type_name == "map":
        schema |= {"propertyNames": limits(shape.key), "additionalProperties": limits(shape.value)}
    for rule, keywords in (("min", "minimum minLength"), ("max", "maximum maxLength maxItems maxProperties")):
        if rule in rules:
            schema |= dict.fromkeys(keywords.split(), rules[rule])
    if "enum" in rules:
        schema["enum"] = rules["enum"]
    if "pattern" in rules and not re.search(r"\\p\{", rules["pattern"]):  # Python has no Unicode classes.
        pattern = rules["pattern"].replace(r"\uD800\uDC00-\uDBFF\uDFFF", r"\U00010000-\U0010FFFF")
        schema["pattern"] = f"^(?:{pattern})$"
    return schema


def faults(resource):
    what = kind(resource)
    api, operation = OPERATIONS[what].split()
    shape = service(api).operation_model(operation).input_shape
    request = respelled(rearranged(what, resource.inputs), shape, RENAMED.get(what, {}))
    return ParamValidator().validate(request, shape).generate_report().splitlines() + violations(
        request, limits(shape)
    )


@pytest.mark.parametrize("name", names("aws"))
def test_every_request_fits_its_model(name):
    assert [(each.name, fault) for each in resources(name) for fault in faults(each)] == []


@pytest.mark.parametrize(
    ("what", "change", "complaint"),
    [
        ("NodeGroup", {"taints": [{"key": "a", "effect": "NoSchedule"}]}, "'NoSchedule' is not one of"),
        ("NodeGroup", {"labels": {"empty": ""}}, "labels.empty"),
        ("NodeGroup", {"updateConfig": {"maxUnavailablePercentage": 101}}, "greater than the maximum"),
        ("NodeGroup", {"nodeRoleArn": None}, "Missing required parameter"),
        ("LaunchTemplate", {"metadataOptions": {"httpToken": "required"}}, "Unknown parameter"),
        ("Cluster", {"upgradePolicy": {"supportType": "standard"}}, "'standard' is not one of"),
        ("Addon", {"podIdentityAssociations": [{"serviceAccount": "a"}]}, "Missing required parameter"),
        ("Role", {"name": "no spaces"}, "does not match"),
        ("Group", {"minSize": "1"}, "Invalid type"),
    ],
)
def test_a_wrong_input_is_rejected(what, change, complaint):
    assert complaint in "\n".join(faults(spoiled("aws", what, change)))
