"""Ways of running plain Pulumi that must cost no pod, no credentials and no record of what is deployed."""

import copy
import signal
from contextlib import suppress
from functools import cache

import psutil
import pytest

from nodepools.discovery.names import POOL_TYPES
from nodepools.run.engine import MARKER_TYPE
from tests.support.rig import cluster, lost_pods, resize, serve
from tests.support.waiting import eventually

pytestmark = [pytest.mark.engine, pytest.mark.core]


def pool_urn(rig, kind, key):
    name = rig.pools(kind)[key].name
    (urn,) = (
        item["urn"]
        for item in rig.state()
        if item["type"] in POOL_TYPES.values() and item["urn"].split("::", 3)[3].startswith(name)
    )
    return urn


def command_line(process):
    with suppress(psutil.Error):  # It has just ended.
        return process.cmdline()
    return []


def pods(rig, kind):
    return {pod["metadata"]["uid"] for pod in rig.ready(kind)}


@pytest.mark.parametrize(
    "partial",
    ["target", *(pytest.param(name, marks=pytest.mark.exhaustive) for name in ("exclude", "refresh"))],
)
def test_a_retain_that_never_reached_the_pool_does_not_skip_its_drain(rig, request, partial):
    if partial != "target":
        request.getfixturevalue("current_engine")
    serve(rig, ["doks"])
    pools = rig.clusters["doks"]["pools"]
    pools["app"]["retain"] = True
    if partial == "refresh":
        rig.pulumi("refresh", "--run-program", "--yes", "--skip-preview", expect=1)
    else:
        rig.up(f"--{partial}", pool_urn(rig, "doks", "system" if partial == "target" else "app"))
    assert not any(item.get("retainOnDelete") for item in rig.state())

    del pools["app"]
    pools["web"] = {"count": 2, "labels": {"tier": "app"}}
    run = rig.nodepools("up")
    assert lost_pods(rig.journal()) == []
    assert "keeps running" not in run.text
    rig.assert_matches_config()


def dependency_paths(state):
    """After a refusal the engine walks every path from a resource to what it depends on, one by one."""
    edges = {
        item["urn"]: [*item.get("dependencies", ()), *filter(None, [item.get("parent")])] for item in state
    }

    @cache
    def paths(urn):
        return 1 + sum(map(paths, edges[urn]))

    return max(map(paths, edges))


def test_a_refused_destroy_ends_and_leaves_the_kubeconfig(rig):
    rig.clusters = {"aks": cluster("aks", **{f"app{n}": {} for n in range(23)}) | {"protect": True}}
    rig.up()
    before = rig.state()
    assert dependency_paths(before) < 100_000, "the next step would take minutes"

    # A current engine goes on after a refusal by itself. The flag makes an old one do the same.
    refused = rig.pulumi("destroy", "--yes", "--skip-preview", "--continue-on-error", expect=1)
    assert "protect" in refused.text
    kept = {item["urn"] for item in rig.state()}
    # These two hold nothing, and the next run makes them again.
    may_go = {MARKER_TYPE, "pulumi:providers:pulumi"}
    assert {item["type"] for item in before if item["urn"] not in kept} <= may_go
    assert "current-context" in rig.nodepools("kubeconfig").out


def test_protection_holds_for_the_old_pool_after_a_handover_that_stopped(rig):
    entry = rig.clusters["eks"] = cluster("eks", app={}) | {"protect": True}
    rig.up()
    entry["pools"]["app"]["revision"] = "2"
    entry["drain"] = {"timeoutMinutes": 0.05, "settleSeconds": 0}
    rig.cloud.add_fault("nodes-never-join", resource="app-*")
    assert rig.up(expect=1).words.count("check its quota") <= 2  # As it happens, and in the summary.
    both = {pool.name for pool in rig.cloud.cluster("eks").pools}
    rig.pulumi("destroy", "--yes", "--skip-preview", "--continue-on-error", expect=1)
    assert {pool.name for pool in rig.cloud.cluster("eks").pools} == both

    # A handover that cannot finish does not keep the cluster from being deleted on purpose.
    entry["protect"] = False
    rig.up(expect=1)
    rig.nodepools("destroy")
    assert rig.cloud.clusters() == []


def test_the_interrupt_that_follows_a_failed_step_prints_no_traceback(rig):
    """The engine's own SIGINT comes at a moment that no test can choose, so this one sends it."""
    rig.clusters = {"doks": cluster("doks", app={})}
    rig.cloud.add_fault("hold", operation="create", resource="app-*")
    process = rig.start("up", "--yes", "--skip-preview")
    eventually(lambda: "hold" in {entry.operation for entry in rig.journal()})
    (program,) = (
        child
        for child in psutil.Process(process.pid).children(recursive=True)
        if "pulumi-language-python-exec" in str(command_line(child))
    )
    program.send_signal(signal.SIGINT)
    rig.cloud.clear_faults()
    text = process.communicate()[0]
    assert process.returncode != 0 and "Traceback" not in text and "KeyboardInterrupt" not in text, text
    rig.up()
    rig.assert_matches_config()


@pytest.mark.usefixtures("current_engine")
def test_a_refresh_or_a_destroy_that_runs_the_program_applies_no_pending_edit(rig):
    rig.clusters = {"eks": cluster("eks", app={}, spare={"count": 3}) | {"protect": True}}
    rig.up()
    deployed = copy.deepcopy(rig.clusters)
    rig.journal()
    rig.sandbox.env["PULUMI_RUN_PROGRAM"] = "true"
    rig.pulumi("refresh", "--yes", "--skip-preview")

    pools = rig.clusters["eks"]["pools"]
    del pools["app"]
    pools["spare"]["count"] = 2
    for command in ("refresh", "destroy"):
        assert "--run-program=false" in rig.pulumi(command, "--yes", "--skip-preview", expect=1).text
    rig.pulumi("refresh", "--yes", "--skip-preview", "--run-program=false")

    rig.clusters = deployed
    assert "protect" in rig.pulumi("destroy", "--yes", "--skip-preview", expect=1).text
    assert rig.journal() == []
    plan = rig.nodepools("plan", "--format", "json")
    assert (plan.actions(), plan.stack["drift"]) == ({}, [])


@pytest.mark.usefixtures("current_engine")
def test_a_refresh_that_runs_the_program_does_not_resume_a_handover(rig):
    serve(rig, ["doks"])
    before = pods(rig, "doks")
    resize(rig, 1)
    # The new pool is made and saved in state, and the run stops before its drain.
    rig.clusters["doks"]["drain"]["timeoutMinutes"] = 0.05
    rig.cloud.add_fault("nodes-never-join")
    rig.up(expect=1)
    rig.cloud.clear_faults()
    rig.journal()

    refused = rig.pulumi("refresh", "--run-program", "--yes", "--skip-preview", expect=1)
    assert "--run-program=false" in refused.text
    assert (rig.journal(), rig.marked_nodes("doks"), pods(rig, "doks")) == ([], [], before)

    del rig.clusters["doks"]["drain"]["timeoutMinutes"]
    rig.up()
    assert not pods(rig, "doks") & before and lost_pods(rig.journal()) == []
    rig.assert_matches_config()


@pytest.mark.exhaustive
@pytest.mark.parametrize("kind", ["aks", "eks", "doks"])
def test_a_stack_that_saves_no_checkpoints_deploys_and_drains(rig, kind):
    rig.sandbox.env |= {"PULUMI_SKIP_CHECKPOINTS": "true", "PULUMI_EXPERIMENTAL": "true"}
    serve(rig, [kind])
    resize(rig, 1)
    rig.up()
    rig.assert_matches_config()
    assert lost_pods(rig.journal()) == []
