"""The real AWS provider creates the examples' resources on a moto server."""

import base64
import json

import boto3
import pytest

from tests.conformance.lifecycle import planned_change
from tests.conformance.linked import as_config, aws_blocks, corrected
from tests.conformance.sent import entry_of, kind, names, resources
from tests.support.tofu import Tofu, aws_provider, moto_server

pytestmark = pytest.mark.engine

EXAMPLES = [name for name in names("aws") if not name.startswith("rare-settings")]


def wrong(blocks):
    """Mistakes that the provider's validation passes and only the service can find, with moto's answers."""

    def first(type_):
        return next(body for address, body in blocks.items() if address.startswith(f"{type_}."))

    return {
        "aws_eks_node_group.wrong": (
            first("aws_eks_node_group") | {"node_group_name": "wrong", "disk_size": 30},
            "Disk size must be specified within the launch template",
        ),
        "aws_subnet.wrong": (first("aws_subnet") | {"cidr_block": "192.168.0.0/24"}, "InvalidSubnet.Range"),
        "aws_iam_role_policy.wrong": (
            first("aws_iam_role_policy")
            | {"name": "wrong", "policy": '{"Version": "2012-10-17", "Statement": [{"Effect": "Allow"}]}'},
            "MalformedPolicyDocument",
        ),
    }


@pytest.fixture(scope="module")
def applied(tmp_path_factory):
    """One apply, of right and wrong resources together: a failure stops only what depends on it."""
    folder = tmp_path_factory.mktemp("moto")
    blocks = {}
    for name in EXAMPLES:
        blocks |= aws_blocks(resources(name), entry_of(name)["region"], name)
    mistakes = wrong(blocks)
    everything = blocks | {address: body for address, (body, _) in mistakes.items()}
    with moto_server(folder) as url:
        tofu = Tofu(folder)
        tofu.write({"provider": {"aws": aws_provider(url)}, "resource": as_config(everything)})
        output = tofu.run("apply", "-auto-approve", "-json", "-parallelism=100", check=False)
        tofu.write({"provider": {"aws": aws_provider(url)}, "resource": as_config(blocks)})
        yield url, tofu, blocks, mistakes, [json.loads(line) for line in output.splitlines()]


def errors_in(events):
    found = (event["diagnostic"] for event in events if event["@level"] == "error" and "diagnostic" in event)
    return {each.get("address"): f"{each['summary']} {each['detail']}" for each in found}


def test_every_resource_is_created(applied):
    *_, blocks, mistakes, events = applied
    assert {address: text for address, text in errors_in(events).items() if address not in mistakes} == {}
    assert {
        event["hook"]["resource"]["addr"] for event in events if event["type"] == "apply_complete"
    } == set(blocks)


def test_a_second_plan_changes_nothing(applied):
    """An input that AWS returns in another form would show as a change on every run."""
    _, tofu, blocks, *_ = applied
    # The state holds what the provider read back after each create.
    tofu.write_state(corrected(tofu.state(), blocks))
    changes = filter(None, map(planned_change, tofu.plan("-refresh=false")["resource_changes"]))
    assert {(change.type, argument) for change in changes for argument in change.arguments} == set()


def test_wrong_inputs_are_rejected(applied):
    *_, mistakes, events = applied
    for address, (_, complaint) in mistakes.items():
        assert complaint in errors_in(events)[address]


@pytest.mark.parametrize("name", EXAMPLES)
def test_taints_and_user_data_arrive_as_sent(applied, name):
    session = boto3.Session("testing", "testing", region_name=entry_of(name)["region"])
    eks, ec2 = (session.client(service, endpoint_url=applied[0]) for service in ("eks", "ec2"))
    for each in resources(name):
        inputs = each.inputs
        if kind(each) == "NodeGroup":
            group = eks.describe_nodegroup(
                clusterName=inputs["clusterName"], nodegroupName=inputs["nodeGroupName"]
            )["nodegroup"]
            taints = [
                {key: value for key, value in taint.items() if value} for taint in group.get("taints", [])
            ]
            assert (taints, group["labels"]) == (inputs["taints"], inputs["labels"])
        elif kind(each) == "LaunchTemplate":
            (version,) = ec2.describe_launch_template_versions(LaunchTemplateName=inputs["name"])[
                "LaunchTemplateVersions"
            ]
            data = version["LaunchTemplateData"]
            assert base64.b64decode(data.get("UserData", "")) == base64.b64decode(inputs.get("userData", ""))
            assert data.get("UserData") or "imageId" not in inputs
            assert data["MetadataOptions"]["HttpTokens"] == "required"
