"""`outdated`, and what a plan says of versions, images and quota, with a scripted engine."""

import json

import pytest
from markdown_it import MarkdownIt

from nodepools_cli.main import main
from tests.command.previews import cluster, pool, report, says

pytestmark = pytest.mark.slow
ODD = "<b>[red]x</b> | `y`"
IMAGE = {"kind": "image", "name": "app", "current": "a", "available": "b"}
IMAGE["edits"] = [{"path": ["pools", "app", "revision"], "value": "b"}]
MINOR = {"kind": "minor", "current": "1.35", "available": "1.36"}


@pytest.fixture
def run(capsys):
    def run(*arguments, status=0):
        assert main([*arguments, "--stack", "dev"]) == status
        return capsys.readouterr()

    return run


def outdated(**fields):
    own = {"name": "main", "cloud": "digitalocean", "version": "1.35", "next_minor": "1.36"}
    return [report(outdated=own | fields)]


def test_a_newer_minor_fails_the_job_only_if_asked_to(pulumi, run):
    pulumi.plays(reports=outdated(updates=[MINOR]))
    assert "minor: control plane 1.35 -> 1.36" in run("outdated").out
    assert pulumi.calls("preview")[0]["env"]["NODEPOOLS_CHECK_OUTDATED"] == "1"
    (stack,) = json.loads(run("outdated", "--fail-on", "minor", "--format", "json", status=3).out)["stacks"]
    assert stack["clusters"][0]["updates"][0]["available"] == "1.36"


def test_a_newer_image_fails_the_job_and_the_clouds_text_stays_text(pulumi, run):
    pulumi.plays(
        reports=outdated(updates=[IMAGE], blockers=[{"kind": "insight", "name": "i", "reason": ODD}])
    )
    text = run("outdated", status=3).out
    assert 'image: app a -> b\n    pools.app.revision: "b"\n' in text and ODD in text
    html = MarkdownIt("commonmark").render(run("outdated", "--format", "markdown", status=3).out)
    assert "<code>pools.app.revision: &quot;b&quot;</code>" in html
    assert "i would stop 1.36: &lt;b&gt;[red]x&lt;/b&gt; | <code>y</code>" in html


def test_a_cloud_that_does_not_answer_is_an_error_and_never_up_to_date(pulumi, run):
    pulumi.plays(events=says("error", "the token was refused"), fails=["preview"])
    printed = run("outdated", "--format", "markdown", status=1)
    assert "the token was refused" in printed.out and "the token was refused" in printed.err


def test_the_plan_says_that_the_control_plane_moves_and_a_charge_ends(pulumi, run):
    upgrade = {"control_plane": {"before": "1.33", "after": "1.34"}, "extended_support_usd_before": 365}
    pulumi.plays(events=cluster(), reports=[report(upgrade=upgrade)])
    text = run("plan").out
    assert all(words in text for words in ("control plane", "1.33", "1.34", "$365"))


@pytest.mark.parametrize(
    ("size", "vcpus", "by_size"), [("s-4vcpu-8gb", 14, 3), ("s-2vcpu-4gb", 8, 1), ("s-1vcpu-2gb", 7, 3)]
)
def test_waves_need_the_quota_of_their_first_or_last_step(pulumi, run, size, vcpus, by_size):
    waves = {"app-new": {"words": "in waves of 1 node", "first_nodes": 1, "removed_nodes": 2}}
    found = report(
        to_drain=["app-old"], predecessors={"app-new": "app-old"}, node_counts={"app-new": 3}, waves=waves
    )
    pulumi.plays(
        events=[*cluster(), *pool("create", "app-new", size=[size]), *pool("delete")], reports=[found]
    )
    (entry,) = json.loads(run("plan", "--format", "json").out)["stacks"][0]["clusters"]
    assert "in waves of 1 node" in entry["pools"][0]["notes"]
    extra = {"extraNodes": 1, "extraVcpus": vcpus - 6, "extraNodesBySize": {size: by_size}}
    assert entry["quota"] == {"nodes": 4, "vcpus": vcpus, "fewestVcpus": None, **extra}


@pytest.mark.parametrize(("size", "vcpus", "extra_vcpus"), [("s-4vcpu-8gb", 26, 20), ("s-new", None, None)])
def test_a_replacement_has_its_images_and_its_quota(pulumi, run, size, vcpus, extra_vcpus):
    image = {"before": "a", "after": "b"}
    found = report(
        to_drain=["app-old"],
        predecessors={"app-new": "app-old"},
        node_counts={"app-new": 5},
        images={"app": image},
    )
    pulumi.plays(
        events=[*cluster(), *pool("create", "app-new", size=[size]), *pool("delete")], reports=[found]
    )
    (entry,) = json.loads(run("plan", "--format", "json").out)["stacks"][0]["clusters"]
    assert entry["pools"][0]["image"] == image
    assert entry["quota"] == {
        "fewestVcpus": None,
        "nodes": 8,
        "vcpus": vcpus,
        "extraNodes": 5,
        "extraVcpus": extra_vcpus,
        "extraNodesBySize": {size: 5},
    }
