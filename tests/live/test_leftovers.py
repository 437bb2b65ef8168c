"""The look for leftovers on AWS, against moto, which has disks and load balancers as the sandbox does not."""

import os

import boto3
import pytest

from tests.live import clouds, stack
from tests.live.privacy import Privacy
from tests.live.project import Failure
from tests.live.record import Record

pytestmark = pytest.mark.slow


@pytest.fixture
def client(monkeypatch):
    from moto import mock_aws

    for name in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    monkeypatch.setenv("AWS_CONFIG_FILE", os.devnull)
    monkeypatch.setenv("MOTO_EC2_LOAD_DEFAULT_AMIS", "false")
    with mock_aws():
        yield boto3.Session(region_name="us-east-1").client


def leave_behind(client, name):
    """What a cluster of this name can leave. Returns those that a sweep deletes, and the others."""
    ec2, tags = client("ec2"), [{"Key": f"kubernetes.io/cluster/{name}", "Value": "owned"}]

    def tagged(id_, tags=tags):
        ec2.create_tags(Resources=[id_], Tags=tags)
        return id_

    vpc = tagged(ec2.create_vpc(CidrBlock="10.0.0.0/16")["Vpc"]["VpcId"], [{"Key": stack.TAG, "Value": name}])
    subnet = ec2.create_subnet(VpcId=vpc, CidrBlock="10.0.0.0/24")["Subnet"]["SubnetId"]
    volume = tagged(ec2.create_volume(AvailabilityZone="us-east-1a", Size=1)["VolumeId"])
    group = ec2.create_security_group(GroupName=f"eks-cluster-sg-{name}-1", Description="EKS", VpcId=vpc)
    interface = ec2.create_network_interface(SubnetId=subnet)["NetworkInterface"]["NetworkInterfaceId"]
    tagged(interface, [{"Key": "cluster.k8s.amazonaws.com/name", "Value": name}])
    claimed, *started = ec2.run_instances(ImageId="ami-12345678", MinCount=3, MaxCount=3)["Instances"]
    running, ended = (tagged(each["InstanceId"]) for each in started)
    ec2.terminate_instances(InstanceIds=[ended])
    listener = {"Protocol": "tcp", "LoadBalancerPort": 80, "InstancePort": 80}
    client("elb").create_load_balancer(
        LoadBalancerName=name, Listeners=[listener], Subnets=[subnet], Tags=tags
    )
    (newer,) = client("elbv2").create_load_balancer(Name=name, Subnets=[subnet], Tags=tags)["LoadBalancers"]
    client("iam").create_role(RoleName=f"nodes-{name}-0a1b", AssumeRolePolicyDocument="{}")
    client("logs").create_log_group(logGroupName=f"/aws/eks/{name}/cluster")
    client("iam").create_instance_profile(InstanceProfileName=f"burst-{name}-0a1b")
    client("sqs").create_queue(QueueName=f"karpenter-{name}-0a1b")
    client("events").put_rule(Name=f"karpenter-spot-{name}-0a1b", EventPattern='{"source": ["aws.ec2"]}')
    of_karpenter = [*tags, {"Key": "karpenter.sh/nodepool", "Value": "burst"}]
    template = ec2.create_launch_template(
        LaunchTemplateName=name,
        LaunchTemplateData={"ImageId": "ami-12345678"},
        TagSpecifications=[{"ResourceType": "launch-template", "Tags": of_karpenter}],
    )
    swept = {
        f"instance {tagged(claimed['InstanceId'], of_karpenter)}",
        f"launch template {template['LaunchTemplate']['LaunchTemplateId']}",
        f"network interface {interface}",
        f"security group {tagged(group['GroupId'])}",
        f"log group /aws/eks/{name}/cluster",
    }
    return swept, {
        f"VPC {vpc}",
        f"volume {volume}",
        f"instance {running}",
        f"load balancer {name}",
        f"load balancer {newer['LoadBalancerArn']}",
        f"IAM role nodes-{name}-0a1b",
        f"instance profile burst-{name}-0a1b",
        f"queue karpenter-{name}-0a1b",
        f"event rule karpenter-spot-{name}-0a1b",
    }


def account(name):
    return clouds.account(Record(name, "aws", False, stack.read("aws"), "today"), None, Privacy())


def test_it_finds_what_is_the_runs_and_deletes_nothing_of_anothers(client):
    (swept, others), theirs = leave_behind(client, "live-1"), leave_behind(client, "live-2")
    ours = account("live-1")
    assert set(ours.resources()) == swept | others
    assert set(ours.sweep()) == swept
    assert set(ours.resources()) == others
    assert set(account("live-2").resources()) == set.union(*theirs)


def test_the_interruption_ends_only_an_instance_of_the_runs_karpenter(client):
    def instance(lines):
        return next(line.split()[1] for line in lines if line.startswith("instance i-"))

    (swept, others), (theirs, _) = leave_behind(client, "live-1"), leave_behind(client, "live-2")
    ours = account("live-1")
    for lines in (others, theirs):
        with pytest.raises(Failure, match="is not among"):
            ours.end_instance(instance(lines))
    ours.end_instance(instance(swept))
    assert (swept | others) - set(ours.resources()) == {f"instance {instance(swept)}"}
