"""`drift`, `outdated` and `status` say so, and fail, where they could not look. The engine is scripted."""

import json

import pytest

from nodepools.spec import UserError
from nodepools_cli.api import Project
from nodepools_cli.main import main
from tests.command.previews import CLUSTER, report, says, urn

pytestmark = pytest.mark.slow
OUTDATED = {"name": "main", "cloud": "digitalocean", "version": "1.35", "next_minor": "1.36"}
IMAGE = {"kind": "image", "name": "app", "current": "a", "available": "b"}
CHANGED = {
    "cluster": "main",
    "pool": "app",
    "cloud_name": "app-old",
    "kind": "changed",
    "differences": ["min is 9, not 3"],
}
DROPPED = {"urn": urn(CLUSTER, "old"), "type": CLUSTER, "inputs": {"key": "old", "owner": "other"}}
SCRIPTS = {
    "the template: denied": {"reports": [report(outdated=OUTDATED, unread=["the template: denied"])]},
    "does not have it": {"reports": [report(id=None, pools=[], gone=True)]},
    "is not in this stack's state": {
        "reports": [report(outdated=OUTDATED)],
        "events": says("error", "the cluster exists but is not in this stack's state"),
        "fails": ["preview"],
    },
    "cluster old is deployed": {"reports": [report(outdated=OUTDATED)], "resources": [DROPPED]},
}


@pytest.fixture
def run(capsys):
    def run(*arguments, status):
        assert main([*arguments, "--all"]) == status
        return capsys.readouterr()

    return run


@pytest.mark.parametrize("reason", SCRIPTS)
def test_no_format_says_that_all_is_well(pulumi, run, reason):
    pulumi.plays(**SCRIPTS[reason])
    for command in (["drift"], ["outdated"], ["outdated", "--format", "markdown"]):
        printed = run(*command, status=1)
        assert reason in printed.err
        assert not any(words in printed.out for words in ("no drift", "Up to date", "has no cluster"))
    assert reason in printed.out
    for command in ("drift", "outdated"):
        (stack,) = json.loads(run(command, "--format", "json", status=1).out)["stacks"]
        assert reason in stack["error"]


def test_what_was_found_is_still_shown(pulumi, run):
    outdated = OUTDATED | {"updates": [IMAGE]}
    pulumi.plays(reports=[report(drift=[CHANGED], outdated=outdated, unread=["the template: denied"])])
    assert "min is 9, not 3" in run("drift", status=1).out
    assert "image: app a -> b" in run("outdated", status=1).out
    (stack,) = json.loads(run("drift", "--format", "json", status=1).out)["stacks"]
    assert stack["drift"][0]["differences"] == CHANGED["differences"]
    with Project() as project, pytest.raises(UserError, match="the template: denied") as raised:
        project.stack("dev").drift()
    assert [item.pool for item in raised.value.found] == ["app"]


def test_a_failed_look_up_of_releases_fails_outdated_and_what_nobody_publishes_does_not(pulumi, run):
    pulumi.plays(reports=[report(outdated=OUTDATED | {"unchecked": ["the image of app: it is your own"]})])
    assert "Up to date" not in run("outdated", status=0).out
    failed = dict.fromkeys(("unchecked", "unread"), ("insights: denied",))
    pulumi.plays(reports=[report(outdated=OUTDATED | failed)])
    assert "insights: denied" in run("outdated", "--fail-on", "minor", status=1).err


def test_a_cluster_that_was_never_deployed_is_named(pulumi, run):
    pulumi.plays(reports=[report(id=None, pools=[], never_deployed=True)])
    assert run("drift", status=0).out == "dev: cluster main has not been deployed\n"
    for command in ("drift", "outdated", "status"):
        assert "cluster main has not been deployed" in run(command, status=0).out
        (stack,) = json.loads(run(command, "--format", "json", status=0).out)["stacks"]
        assert (stack["notDeployed"], stack["error"]) == (["main"], None)


def test_status_fails_only_for_a_cluster_that_it_cannot_list(pulumi, run):
    for reason in ("the template: denied", "is not in this stack's state"):
        pulumi.plays(**SCRIPTS[reason])
        assert "app-old" in run("status", status=0).out
    pulumi.plays(**SCRIPTS["does not have it"])
    printed = run("status", status=1)
    assert "does not have it" in printed.err and "has no cluster" not in printed.out
