"""However a run is stopped, it leaves no process, lock or cordon, and the next run needs no step by hand."""

import signal
import sys

import psutil
import pytest

from tests.support.kills import locks
from tests.support.processes import is_alive
from tests.support.rig import KINDS, budget, lost_pods, resize, serve, use_up_budget
from tests.support.waiting import eventually

pytestmark = pytest.mark.engine
exhaustive = pytest.mark.exhaustive


def _start(rig, way):
    if way == "pulumi":
        return rig.start("up", "--yes", "--skip-preview")
    rig.write()
    # With --sandbox, the clouds would die with the command.
    return rig.spawn(
        [sys.executable, "-m", "nodepools_cli", "up", "--yes"],
        cwd=rig.sandbox.workspace(rig.folder, "dev"),
        env=rig.sandbox.env,
    )


def _of_the_run(rig):
    """The engine, all that it started, and the guardians: whatever works in the project's copy."""
    work = str(rig.sandbox.root / "work")
    return [item for item in psutil.process_iter(["cwd"]) if (item.info["cwd"] or "").startswith(work)]


def _cordoned(rig, kind):
    return [node for node in rig.get(kind, "/api/v1/nodes") if node["spec"].get("unschedulable")]


def _stop(rig, process, how):
    if how == "tree":
        rig.kill(process)
        return
    if how == "engine":
        children = psutil.Process(process.pid).children()
        next(child for child in children if child.name() == "pulumi").kill()
    else:
        process.send_signal(how)
    process.communicate()


@pytest.mark.parametrize(
    ("way", "stops"),
    [
        ("pulumi", [signal.SIGINT, signal.SIGKILL]),
        pytest.param("pulumi", [signal.SIGTERM, "tree"], marks=exhaustive),
        pytest.param("nodepools", [signal.SIGKILL], marks=pytest.mark.core),
        pytest.param("nodepools", ["engine", "tree"], marks=exhaustive),
    ],
)
def test_a_stop_during_a_drain_leaves_nothing(rig, way, stops):
    serve(rig, [kind := "doks"])
    use_up_budget(rig, kind)
    resize(rig, 1)
    for how in stops:
        process = _start(rig, way)
        eventually(lambda process=process: process.poll() is not None or _cordoned(rig, kind))
        assert process.poll() is None, process.communicate()[0]
        assert len(_of_the_run(rig)) >= 4
        _stop(rig, process, how)
        eventually(lambda: not any(map(is_alive, _of_the_run(rig))), 60)
        assert (locks(rig), _cordoned(rig, kind)) == ([], []), how
    rig.apply(kind, budget(5))
    rig.up()
    rig.assert_matches_config()
    assert lost_pods(rig.journal()) == [] and rig.marked_nodes(kind) == []


@exhaustive
@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("way", ["nodepools", "pulumi"])
def test_a_shrink_that_is_killed_and_reverted_does_not_stay_small(rig, kind, way):
    serve(rig, [kind], count=3)
    rig.clusters[kind]["pools"]["app"]["count"] = 2
    process = _start(rig, "pulumi")
    while rig.pools(kind)["app"].count == 3:
        assert process.poll() is None, process.communicate()[0]
    rig.kill(process)
    rig.clusters[kind]["pools"]["app"]["count"] = 3
    if way == "nodepools":
        rig.nodepools("up")
    else:
        eventually(lambda: not locks(rig))
        rig.up()
    rig.assert_matches_config()
    assert lost_pods(rig.journal()) == [] and _cordoned(rig, kind) == []
