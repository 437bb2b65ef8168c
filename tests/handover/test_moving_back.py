"""A handover with no `rollout`: pods that fail move back, old pools cannot grow, and exit 0 means well."""

import asyncio

import pytest

from nodepools.handover import roll
from nodepools.handover.stages import Stages
from nodepools.handover.verdict import check_ahead
from nodepools.kube import objects
from nodepools.spec import UserError
from tests.handover.manifests import NEVER_READY, app, budget
from tests.handover.memory_cloud import MemoryCloud
from tests.handover.memory_cluster import MemoryCluster
from tests.handover.memory_removal import removal_for
from tests.handover.observer import Observer
from tests.handover.virtual_time import virtual_loop, without_threads
from tests.support.preflight_cluster import APP, Live

pytestmark = pytest.mark.slow
POOLS = {"app": {"count": 3, "autoscale": {"min": 1, "max": 6}, "labels": APP}, "spare": {"count": 2}}
REPLACE, REMOVE = {"app": {"revision": "2"}}, {"app": None}
SHRINK = {"app": {"count": 1, "autoscale": {"min": 1, "max": 1}}}


class Cloud(MemoryCloud):
    """Six pods of `web` on the pool `app`, beside an empty pool `spare`."""

    def __init__(self, loop):
        self.live, self.kube = Live("aws", **POOLS), MemoryCluster(loop)
        self.observer, self.hooks = Observer(self.kube), {}
        self.old, self.old_pool = self.live.nodes["app"], self.live.cluster.pools["app"].cloud_name
        self._join(self.old)
        self.kube.apply(app("web", 6, start=2), budget("web", 2))
        self.kube.wait(700)
        self._join(self.live.nodes["spare"])

    def _join(self, names):
        for name in names:
            self.kube.api.create("nodes", self.live.node(name))

    def changes(self, edit, timeout=2):
        return self.live.changes({"drain": {"timeoutMinutes": timeout}}, **edit)

    def up(self, edit, *, last_look=False, before_roll=None):
        """One run. A hook is called once, when a line of the log or of the status starts with its key."""
        changes = self.changes(edit)
        for change in changes.pools.values():
            if change.live is None:
                self._join(self.live.make_pool(change.pool))

        def log(line):
            for start in [start for start in self.hooks if line.startswith(start)]:
                self.hooks.pop(start)()

        async def run():
            try:
                await stages.uncordon_wanted_pools()
                await stages.drain()
                await stages.shrink()
                await stages.finish(before_roll, has_last_look=last_look)
            except UserError:
                await stages.release(deleting=False)
                raise
            await stages.release(deleting=True)

        stages = Stages(removal_for(changes, self, log, log), self.connect)
        self.task = self.kube.loop.create_task(run())
        self.kube.run(self.task)
        return stages

    def fails(self, edit, **options):
        with pytest.raises(UserError) as caught:
            self.up(edit, **options)
        return str(caught.value)

    def killed(self, edit, at):
        self.hooks[at] = lambda: self.task.cancel()
        with pytest.raises(asyncio.CancelledError):
            self.up(edit)

    def pods(self):
        return self.kube.all("pods")

    def crash_moved_pods(self):
        for pod in self.pods():
            if objects.created(pod) > objects.created(self.live.node(self.old[0])) + 600:
                self.crash(pod)

    def crash(self, pod):
        container = {
            "name": "app",
            "restartCount": 1,
            "state": {"waiting": {"reason": "CrashLoopBackOff"}},
            "lastState": {"terminated": {"reason": "OOMKilled", "exitCode": 137}},
        }
        unready = {"type": "Ready", "status": "False", "lastTransitionTime": self.kube.api.stamp()}
        self.kube.api.update(
            "pods", pod, {"status": {"conditions": [unready], "containerStatuses": [container]}}
        )

    def start_no_more_pods(self, never="true"):
        template = {"spec": {"template": {"metadata": {"annotations": {NEVER_READY: never}}}}}
        self.kube.edit("replicasets", "web-0", template)
        self.kube.edit("deployments", "web", template)

    def pool_states(self):
        """For each pool but `spare`, in the order of their age: its maximum, and whether it is closed."""
        return [
            (pool.settings["max"], pool.closed) for pool in self.live.pools.values() if pool.had_key("app")
        ]


@pytest.fixture
def cloud(monkeypatch):
    without_threads(monkeypatch)
    with virtual_loop() as loop:
        yield Cloud(loop)


@pytest.mark.parametrize("edit", [REPLACE, REMOVE, SHRINK])
def test_pods_that_crash_within_the_settle_time_move_back(cloud, edit):
    cloud.hooks["the moved pods must stay"] = lambda: cloud.kube.loop.call_later(20, cloud.crash_moved_pods)
    error = cloud.fails(edit)
    assert "restarted its container app (OOMKilled" in error and error.endswith("The pods were moved back.")
    assert cloud.observer.ready("web") == 6 and len(cloud.kube.all("nodes")) >= 5
    if edit is REPLACE:
        assert cloud.pool_states() == [(6, False), (3, True)] and len(cloud.cordoned()) == 3
    else:
        assert cloud.pool_states() == [(6, False)] and cloud.cordoned() == []

    cloud.up(edit)
    assert cloud.observer.ready("web") == 6 and (edit is not REPLACE or cloud.pool_states()[1] == (6, False))


@pytest.mark.parametrize("at", ["the moved pods must stay", "moving the pods back", "deleted the unready"])
@pytest.mark.parametrize("edit", [REPLACE, REMOVE])
def test_a_revert_after_a_kill_brings_back_the_pods_that_have_crashed(cloud, edit, at):
    if at == "the moved pods must stay":
        cloud.killed(edit, at)
        cloud.crash_moved_pods()
    else:
        cloud.hooks["the moved pods must stay"] = cloud.crash_moved_pods
        cloud.killed(edit, at)
    cloud.kube.wait(10)
    cloud.up({})
    assert cloud.observer.ready("web") == 6 and cloud.pool_states()[0] == (6, False)
    assert not set(cloud.cordoned()) & set(cloud.old)


def test_a_run_that_resumes_does_not_take_crashed_pods_for_ones_that_were_always_broken(cloud):
    cloud.killed(REPLACE, "the moved pods must stay")
    cloud.crash_moved_pods()
    assert cloud.fails(REPLACE).endswith("The pods were moved back.")
    assert cloud.observer.ready("web") == 6


def test_a_leaving_pool_is_capped_for_its_drain_and_closed_for_its_deletion(cloud):
    during = []
    cloud.hooks["evicted"] = lambda: during.extend(cloud.pool_states())
    cloud.up(REPLACE)
    assert during == [(3, False), (6, False)] and cloud.pool_states() == [(3, True), (6, False)]

    cloud.up({})  # The deletion did not happen, and the edit is reverted.
    assert cloud.pool_states() == [(6, False), (3, True)]
    assert {objects.node_name(pod) for pod in cloud.pods()} & set(cloud.old)


def test_a_drain_that_stops_lets_the_old_pool_grow_again(cloud):
    cloud.hooks["evicted"] = lambda: cloud.kube.edit(
        "poddisruptionbudgets", "web", {"spec": {"maxUnavailable": 0}}
    )
    assert cloud.fails(REPLACE).startswith("nothing moved")
    assert cloud.pool_states() == [(6, False), (6, False)] and cloud.cordoned() == []


@pytest.mark.parametrize("edit", [REPLACE, SHRINK])
def test_no_run_succeeds_while_a_workload_that_an_earlier_one_broke_is_short(cloud, edit):
    cloud.start_no_more_pods()
    cloud.fails(edit)
    for _ in range(2):
        (warning,) = cloud.kube.run(check_ahead(cloud.changes({}), cloud.connect())).warnings[-1:]
        assert (warning.workload, "has not recovered" in warning.reason) == ("default/web", True)
        assert "default/web was healthy before the change and has 4 of 6" in cloud.fails({})
    for pod in cloud.pods():
        cloud.kube.api.update("pods", pod, {"status": {"conditions": [{"type": "Ready", "status": "True"}]}})
    cloud.up({})
    assert not any("nodepools-handover" in cloud.live.pools[name].tags for name in [cloud.old_pool])


def test_a_revert_goes_through_if_a_last_look_will_report_the_workload_and_keeps_the_record(cloud):
    cloud.start_no_more_pods()
    cloud.fails(REPLACE)
    assert cloud.up({}, last_look=True).expected == {"Deployment/default/web": (6, 6)}
    assert "nodepools-handover" in cloud.live.pools[cloud.old_pool].tags
    assert "default/web was healthy" in cloud.fails({})


def test_a_pool_whose_nodes_never_joined_does_not_block_the_revert_of_a_killed_run(cloud):
    changes = cloud.changes(REPLACE)
    cloud.live.make_pool(changes.cluster.pools["app"])
    cloud.killed(REPLACE, "0 of 3 nodes")
    cloud.up({})
    assert cloud.kube.api.evicted == []


@pytest.mark.parametrize(("start", "blocked"), [(20, []), (9999, ["default/api"])])
def test_the_check_waits_to_see_a_starting_pod_on_which_its_verdict_hangs(cloud, start, blocked):
    cloud.kube.apply(app("api", 1, start=start), app("slow", 3, start=9999))
    cloud.kube.wait(1)
    (pod,) = (pod for pod in cloud.pods() if objects.labels(pod)["app"] == "api")
    cloud.kube.api.update("pods", pod, {"spec": {"nodeName": cloud.old[0]}})
    cloud.kube.api.update("pods", pod, {"status": {"conditions": [{"type": "Ready", "status": "True"}]}})
    cloud.kube.edit("deployments", "api", {"spec": {"replicas": 2}})
    cloud.kube.wait(1)
    began = cloud.kube.loop.time()
    found = cloud.kube.run(check_ahead(cloud.changes(REPLACE), cloud.connect()))
    assert [each.workload for each in found.blockers] == blocked
    assert cloud.kube.loop.time() - began == pytest.approx(min(start, 60), abs=4)


def test_a_finished_cluster_gives_up_its_old_nodes_when_the_pools_must_stay(cloud):
    stages = cloud.up(REPLACE)
    assert cloud.kube.run(stages.empty_old_pools()) == [cloud.old_pool]
    assert cloud.live.pools[cloud.old_pool].nodes == 0 and cloud.observer.ready("web") == 6


def begin_roll(cloud, *abandoned):
    changes = cloud.changes({})
    changes.pools["app"].rolls = True
    return cloud.kube.run(roll.begin(changes, cloud.kube.api, abandoned))


def test_a_roll_that_leaves_a_workload_short_fails_this_run_and_the_next(cloud):
    before = begin_roll(cloud).before
    cloud.start_no_more_pods()
    cloud.kube.delete_nodes(cloud.old)
    assert "default/web was healthy before the change and has 0 of 6" in cloud.fails({}, before_roll=before)
    assert "default/web was healthy" in cloud.fails({})


def test_pods_must_settle_after_a_roll(cloud):
    before = begin_roll(cloud).before
    cloud.kube.delete_nodes(cloud.old)
    began = cloud.kube.loop.time()
    cloud.up({}, before_roll=before)
    assert 32 < cloud.kube.loop.time() - began < 36


def test_during_a_roll_only_the_pods_with_consent_are_deleted_from_the_node_that_the_cloud_drains(cloud):
    cloud.kube.apply(app("stuck", 3, pod={"nodeSelector": APP}), budget("stuck", 0))
    cloud.kube.wait(10)
    following = cloud.kube.loop.create_task(begin_roll(cloud, "default/stuck").follow(print))
    cloud.kube.wait(10)
    assert cloud.observer.fewest == {}
    cloud.kube.edit("nodes", cloud.old[0], {"spec": {"unschedulable": True}})
    cloud.kube.wait(20)
    following.cancel()
    left = {objects.labels(pod)["app"] for pod in cloud.pods() if objects.node_name(pod) == cloud.old[0]}
    assert left == {"web"} and cloud.observer.fewest == {"stuck": 2}
