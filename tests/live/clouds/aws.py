"""AWS. It asks each service, because the tagging API goes on listing what has been deleted."""

from functools import cache, partial

import boto3
import jmespath
from botocore.config import Config

from tests.live.project import Failure
from tests.live.stack import TAG, cluster_of

# For each kind in EC2: the call that lists it, and the ids in its answer.
_EC2 = {
    "instance": (
        "describe_instances",
        "Reservations[].Instances[] | [?State.Name != 'terminated'].InstanceId",
    ),
    "volume": ("describe_volumes", "Volumes[?State != 'deleted'].VolumeId"),
    "NAT gateway": ("describe_nat_gateways", "NatGateways[?State != 'deleted'].NatGatewayId"),
    "elastic IP": ("describe_addresses", "Addresses[].AllocationId"),
    "network interface": ("describe_network_interfaces", "NetworkInterfaces[].NetworkInterfaceId"),
    "security group": ("describe_security_groups", "SecurityGroups[].GroupId"),
    "launch template": ("describe_launch_templates", "LaunchTemplates[].LaunchTemplateId"),
    "VPC": ("describe_vpcs", "Vpcs[].VpcId"),
}
# What Pulumi makes for Karpenter, with the run's name in its own. The sandbox lists none of these.
_NAMED = {
    "queue": ("sqs", "list_queues", "QueueUrls[]"),
    "event rule": ("events", "list_rules", "Rules[].Name"),
    "instance profile": ("iam", "list_instance_profiles", "InstanceProfiles[].InstanceProfileName"),
}
_TAGS_AT_ONCE = 20


class Account:
    def __init__(self, record, project, privacy):
        self._name, self._privacy = record.name, privacy
        self._named = {} if record.sandbox else _NAMED
        self._session = boto3.Session(region_name=cluster_of(record.config)["region"])
        self._client = cache(partial(self._session.client, config=Config(retries={"mode": "standard"})))
        self._cluster_tag = f"kubernetes.io/cluster/{record.name}"
        # Our tag, that of EKS and of the cluster's controllers, and the CNI's.
        self._of_eks = {"Name": "tag-key", "Values": [self._cluster_tag]}
        self._of_cni = {"Name": "tag:cluster.k8s.amazonaws.com/name", "Values": [record.name]}
        self._of_karpenter = [
            {"Name": f"tag:{self._cluster_tag}", "Values": ["owned"]},
            {"Name": "tag-key", "Values": ["karpenter.sh/nodepool"]},
        ]
        self._filters = [{"Name": f"tag:{TAG}", "Values": [record.name]}, self._of_eks, self._of_cni]

    def sign_in(self):
        caller = self._client("sts").get_caller_identity()
        keys = self._session.get_credentials().get_frozen_credentials()
        self._privacy.hide(keys.access_key, keys.secret_key, keys.token)
        return caller["Account"], f"AWS account {caller['Account']}, as {caller['Arn']}"

    def resources(self):
        groups = "AutoScalingGroups[].AutoScalingGroupName"
        roles = self._list("iam", "list_roles", "Roles[].RoleName")
        found = {
            "cluster": [
                name for name in self._list("eks", "list_clusters", "clusters") if name == self._name
            ],
            "Auto Scaling group": self._tagged("autoscaling", "describe_auto_scaling_groups", groups),
            **{kind: self._tagged("ec2", *listing) for kind, listing in _EC2.items()},
            "load balancer": self._load_balancers(),
            "IAM role": [name for name in roles if self._name in name],
            "log group": self._log_groups(),
        }
        for kind, listing in self._named.items():
            found[kind] = [name.rpartition("/")[2] for name in self._list(*listing) if self._name in name]
        return [f"{kind} {name}" for kind, names in found.items() for name in names]

    def end_instance(self, instance):
        if instance not in self._list("ec2", *_EC2["instance"], Filters=self._of_karpenter):
            raise Failure(f"{instance} is not among the instances of the run's Karpenter")
        self._client("ec2").terminate_instances(InstanceIds=[instance])

    def sweep(self):
        """EKS keeps its logs. What Karpenter or the CNI leaks keeps a security group and a subnet alive."""
        if self._name in self._list("eks", "list_clusters", "clusters"):
            return
        ec2 = self._client("ec2")
        for instance in self._list("ec2", *_EC2["instance"], Filters=self._of_karpenter):
            ec2.terminate_instances(InstanceIds=[instance])
            yield f"instance {instance}"
        for template in self._list("ec2", *_EC2["launch template"], Filters=self._of_karpenter):
            ec2.delete_launch_template(LaunchTemplateId=template)
            yield f"launch template {template}"
        unused = [self._of_cni, {"Name": "status", "Values": ["available"]}]
        for interface in self._list("ec2", *_EC2["network interface"], Filters=unused):
            ec2.delete_network_interface(NetworkInterfaceId=interface)
            yield f"network interface {interface}"
        made_by_eks = [self._of_eks, {"Name": "group-name", "Values": [f"eks-cluster-sg-{self._name}-*"]}]
        for group in self._list("ec2", *_EC2["security group"], Filters=made_by_eks):
            ec2.delete_security_group(GroupId=group)
            yield f"security group {group}"
        for name in self._log_groups():
            self._client("logs").delete_log_group(logGroupName=name)
            yield f"log group {name}"

    def _list(self, service, call, expression, **query):
        client = self._client(service)
        if client.can_paginate(call):
            return [item for item in client.get_paginator(call).paginate(**query).search(expression) if item]
        return jmespath.search(expression, getattr(client, call)(**query)) or []

    def _tagged(self, *listing):
        return sorted({name for each in self._filters for name in self._list(*listing, Filters=[each])})

    def _log_groups(self):
        """The control plane's, and those of the CloudWatch add-on."""
        listing = "logs", "describe_log_groups", "logGroups[].logGroupName"
        prefixes = f"/aws/eks/{self._name}/", f"/aws/containerinsights/{self._name}/"
        return [name for prefix in prefixes for name in self._list(*listing, logGroupNamePrefix=prefix)]

    def _load_balancers(self):
        """Classic ones and the newer kinds. Neither API filters by tag."""
        found = []
        for service, key, items in (
            ("elb", "LoadBalancerName", "LoadBalancerDescriptions[].LoadBalancerName"),
            ("elbv2", "ResourceArn", "LoadBalancers[].LoadBalancerArn"),
        ):
            every = self._list(service, "describe_load_balancers", items)
            ours = f"Key == '{self._cluster_tag}' || Value == '{self._name}'"
            for first in range(0, len(every), _TAGS_AT_ONCE):
                some = {f"{key}s": every[first : first + _TAGS_AT_ONCE]}
                found += self._list(
                    service, "describe_tags", f"TagDescriptions[?Tags[?{ours}]].{key}", **some
                )
        return found
