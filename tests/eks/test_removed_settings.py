"""Removing a setting gives its default back, also where the provider keeps what is left out."""

import base64
from unittest import mock

import pytest

from nodepools.clouds.eks import disk_figures, launch_template, userdata
from nodepools.discovery import names
from nodepools.run.report import load_reports

pytestmark = pytest.mark.slow
FAST = {"iops": 6000, "throughput": 500}
ADMIN = "arn:aws:iam::123456789012:role/team/admin"


def figures(aws):
    """The IOPS and throughput of each of the disks of `app`."""
    mappings = aws.state[aws.key("LaunchTemplate", "app")]["blockDeviceMappings"]
    return [(each["ebs"].get("iops"), each["ebs"].get("throughput")) for each in mappings]


def rolled(folder):
    (found,) = load_reports(folder)
    return len(found.rolled)


def assert_settled(aws, folder):
    for _ in range(2):
        run = aws.up()
        assert (run.changed, run.drift, rolled(folder)) == ([], {}, 0)
    return run


def volume(letter, **rest):
    return {"device": f"/dev/xvd{letter}", "sizeGb": 100, **rest}


@pytest.mark.parametrize(
    ("before", "after", "expected"),
    [
        ({"disk": FAST}, {}, [(3000, 125)]),
        ({"disk": FAST}, {"disk": {"iops": 6000}}, [(6000, 125)]),
        ({"disk": {"type": "io2", "iops": 6000}}, {"disk": {"type": "gp2"}}, [(None, None)]),
        ({"volumes": [volume("f", **FAST)]}, {"volumes": [volume("f")]}, [(None, None), (3000, 125)]),
        (
            {"volumes": [volume("f", **FAST), volume("g")]},
            {"volumes": [volume("g")]},
            [(None, None), (3000, 125)],
        ),
    ],
    ids=["both", "one", "another type", "a volume's", "the volume before it"],
)
def test_a_disk_goes_back_to_its_types_figures(aws, tmp_path, before, after, expected):
    aws.pools["app"] = {"aws": before}
    aws.up()
    aws.pools["app"] = {"aws": after}
    assert aws.up().drift == {}
    assert (figures(aws), rolled(tmp_path)) == (expected, 1)
    assert_settled(aws, tmp_path)


def test_removing_a_figure_that_is_the_default_rolls_nothing(aws, tmp_path):
    aws.pools["app"] = {"aws": {"disk": {"iops": 3000, "throughput": 125}}}
    aws.up()
    assert_settled(aws, tmp_path)
    aws.pools["app"] = {}
    assert_settled(aws, tmp_path)


def test_a_throughput_that_cannot_be_cleared_is_refused(aws):
    aws.pools["app"] = {"aws": {"disk": FAST}}
    aws.up()
    aws.pools["app"] = {"aws": {"disk": {"type": "io2", "iops": 6000}}}
    with pytest.raises(Exception, match=r"pools\.app\.aws\.disk.*throughput.*`revision`"):
        aws.up()
    aws.pools["app"]["revision"] = "2"
    aws.up()
    assert figures(aws) == [(6000, None)]


def test_a_figure_that_an_earlier_release_kept_waits_for_the_next_roll(aws, tmp_path):
    aws.pools["app"] = {"aws": {"disk": FAST}}
    aws.up()
    aws.pools["app"] = {}
    with mock.patch.object(disk_figures, "leftovers", return_value=[]):
        aws.up()
    pool = aws.state[aws.key("Pool", "app")]
    aws.state[aws.key("Pool", "app")] = {key: pool[key] for key in ("settings", "poolId")}
    assert "still has `iops: 6000`" in assert_settled(aws, tmp_path).warnings
    aws.pools["app"] = {"diskGb": 30}
    aws.up()
    assert figures(aws) == [(3000, 125)]
    assert "iops" not in assert_settled(aws, tmp_path).warnings


def test_a_figure_that_was_set_by_hand_is_undone_after_a_refresh(aws):
    aws.pools["app"] = {}
    aws.up()
    (disk,) = aws.state[aws.key("LaunchTemplate", "app")]["blockDeviceMappings"]
    aws.edit_template("app", blockDeviceMappings=[disk | {"ebs": disk["ebs"] | {"iops": 6000}}])
    for key in (aws.key("LaunchTemplate", "app"), aws.key("NodeGroup", "app")):
        aws.state[key] = aws.resources[key].refresh().outputs
    assert aws.up().drift == {"app": ["aws.disk is {iops: 6000}, not {}"]}
    assert figures(aws) == [(3000, None)]


@pytest.mark.parametrize("records_config", [True, False], ids=["today's state", "the first release's"])
def test_a_user_name_goes_back_to_the_one_that_eks_makes(aws, tmp_path, records_config):
    aws.entry["aws"]["access"] = {"roles": [{"arn": ADMIN, "username": "ann"}]}
    aws.up()
    if not records_config:
        aws.state[names.PROTECTION, aws.key("Protection")[1]] = {}
    aws.entry["aws"]["access"] = {"roles": [{"arn": ADMIN}]}
    aws.up()
    name = aws.state[aws.key("AccessEntry", "access")]["userName"]
    assert name == "arn:aws:sts::123456789012:assumed-role/admin/{{SessionName}}"
    assert_settled(aws, tmp_path)


def test_logs_stop_expiring(aws, tmp_path):
    aws.entry["aws"] |= {"logs": ["audit"], "logRetentionDays": 7}
    aws.up()
    del aws.entry["aws"]["logRetentionDays"]
    aws.up()
    (group,) = aws.cloud.resources("LogGroup")
    assert not group.state.get("retentionInDays")
    assert_settled(aws, tmp_path)


@pytest.mark.parametrize("self_managed", [False, True], ids=["managed", "self-managed"])
@pytest.mark.parametrize("system", ["linux", "windows"])
def test_only_new_user_data_holds_the_kubelet(aws, tmp_path, system, self_managed):
    def sent():
        return base64.b64decode(aws.state[aws.key("LaunchTemplate", "app")]["userData"]).decode()

    def as_released(pool, join, **_):
        return render(pool, join)

    render = userdata.render
    hold = "AssertPathExists" if system == "linux" else "Rename-Item"
    app = aws.pools["app"] = {"os": system, "aws": {"preScript": "one", "selfManaged": self_managed}}
    with mock.patch.object(launch_template.userdata, "render", as_released):
        aws.up()
    deployed = sent()
    assert hold not in deployed
    assert_settled(aws, tmp_path)
    if not self_managed:
        app["diskGb"] = 60
        aws.up()
    assert sent() == deployed
    app["revision"] = "2"
    aws.up()
    assert hold in sent()
    assert aws.up().changed == []
