"""The program knows ahead which edits make EKS roll a group, and an edit that need not roll one does not."""

import copy
from unittest import mock

import pytest

from nodepools.clouds.eks.component import EksNodePoolComponent
from nodepools.clouds.eks.inspection import EksInspection
from nodepools.run.engine_process import EngineProcess

pytestmark = pytest.mark.slow
IMAGE = "ami-0aaaaaaaaaaaaaaa1"


def deploy(aws):
    """Runs `up`. Returns what the program foresaw, once that is shown to agree with what EKS did."""
    seen = max((entry.id for entry in aws.cloud.journal()), default=0)
    build = EksNodePoolComponent._build_cluster
    with mock.patch.object(EksNodePoolComponent, "_build_cluster", autospec=True, side_effect=build) as spy:
        aws.result = aws.up()
    changes = spy.call_args.args[0]._changes
    rolled = {entry.name for entry in aws.cloud.journal(seen) if entry.operation == "roll"}
    assert {change.pool.cloud_name for change in changes.pools.values() if change.rolls} == rolled
    return changes


def rolled(aws):
    return {key for key, change in deploy(aws).pools.items() if change.rolls}


def given_to_instances(aws):
    tags = (inputs["tag"] for (type_, _), inputs in aws.inputs.items() if type_.endswith(":Tag"))
    return {tag["key"]: tag["value"] for tag in tags if tag["propagateAtLaunch"]}


def in_template(aws):
    return aws.state[aws.key("LaunchTemplate", "app")]["tagSpecifications"][0]["tags"]


def test_a_tag_rolls_nothing_and_reaches_the_template_with_the_next_roll(aws):
    app = aws.pools["app"] = {"tags": {"old": "1"}}
    aws.up()
    aws.entry["tags"], app["tags"] = {"team": "a"}, {"old": "2"}
    assert rolled(aws) == set()
    assert "change with no roll" in aws.result.warnings
    assert given_to_instances(aws) == {"team": "a", "old": "2"}
    assert aws.state[aws.key("NodeGroup", "app")]["tags"]["team"] == "a"
    again = aws.up()
    assert (again.changed, again.drift, "no roll" in again.warnings) == ([], {}, False)
    app["diskGb"] = 30
    assert rolled(aws) == {"app"}
    assert {"team": "a", "old": "2"}.items() <= in_template(aws).items()
    assert given_to_instances(aws) == {"team": "a"}  # The system pool has yet to roll.


def test_a_roll_is_foreseen_exactly(aws):
    aws.entry["aws"]["securityGroups"] = {"db": {}}
    app = aws.pools["app"] = {"aws": {"ssh": {"keyName": "k", "cidrs": ["10.0.0.0/8"]}}}
    own = aws.pools["own"] = {"aws": {"amiId": IMAGE, "publicIp": False, "placementGroup": "near"}}
    aws.pools["asg"] = {"aws": {"selfManaged": True}}
    aws.up()
    app |= {"diskGb": 20, "labels": {"a": "b"}}  # That disk is the default.
    app["aws"]["ssh"]["cidrs"] = ["10.0.0.0/16"]
    changes = deploy(aws)
    assert [key for key, change in changes.pools.items() if change.rolls or change.is_sent] == ["app"]
    assert not changes.pools["app"].rolls
    app["aws"]["securityGroups"], own["labels"] = ["db"], {"a": "b"}
    assert rolled(aws) == {"app", "own"}
    del own["aws"]["placementGroup"]
    assert rolled(aws) == {"own"}
    aws.entry["version"] = "1.35"
    assert rolled(aws) == {"system", "app"}


def test_a_template_that_a_stopped_run_left_is_rolled_to_or_back_from(aws):
    app = aws.pools["app"] = {}
    aws.up()
    key = aws.key("LaunchTemplate", "app")
    for wanted in (True, False):
        aws.resources[key].update(monitoring={"enabled": True}, keyName=None if wanted else "k")
        aws.state[key] = aws.resources[key].outputs
        app["aws"] = {"monitoring": wanted}
        assert rolled(aws) == {"app"}
    assert rolled(aws) == set()


def test_a_figure_that_the_provider_kept_is_no_reason_to_roll(aws):
    aws.pools["app"] = {}
    aws.up()
    template = aws.state[aws.key("LaunchTemplate", "app")] = copy.deepcopy(
        aws.state[aws.key("LaunchTemplate", "app")]
    )
    template["blockDeviceMappings"][0]["ebs"] |= {"iops": 4000.0, "snapshotId": ""}
    assert rolled(aws) == set()


@pytest.mark.parametrize("in_use", [True, False])
def test_a_template_edited_by_hand_rolls_the_group_only_with_a_refresh(aws, in_use):
    aws.pools["app"] = {}
    aws.up()
    if in_use:
        aws.edit_template("app", keyName="mine")
    else:
        aws.by_hand("LaunchTemplate", "app", keyName="mine")
    assert rolled(aws) == set()
    inspect = EksInspection._read_further
    with (
        mock.patch("nodepools.run.engine_process.find", return_value=EngineProcess(["up", "--refresh"])),
        mock.patch.object(EksInspection, "_read_further", autospec=True, side_effect=inspect) as spy,
    ):
        aws.drift()
    assert [key for key, change in spy.call_args.args[0].changes.pools.items() if change.rolls] == ["app"]


def test_an_edited_fargate_profile_is_a_removed_one(aws):
    selectors = [{"namespace": "jobs", "labels": {"a": "b"}}]
    aws.entry["aws"]["fargate"] = {
        "jobs": {"selectors": selectors},
        "kept": {"selectors": [{"namespace": "k"}]},
    }
    aws.up()
    name = aws.inputs[aws.key("FargateProfile", "fargate-jobs")]["fargateProfileName"]
    selectors[0]["namespace"] = "batch"
    assert deploy(aws).serverless_removed == {name: [("jobs", {"a": "b"})]}
