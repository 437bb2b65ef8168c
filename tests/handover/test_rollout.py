"""Staged replacement against the in-memory cluster. Times are virtual, so a soak costs nothing."""

import asyncio

import pytest

from nodepools.handover.rollout import command, staged_pool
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
from tests.support.preflight_cluster import Live

pytestmark = pytest.mark.slow

ROLLOUT = {"canaryNodes": 1, "soakMinutes": 0.5, "readyMinutes": 0.5, "check": ["true"]}
RESTARTED = {"containerStatuses": [{"name": "app", "restartCount": 1}]}


class Cloud(MemoryCloud):
    """Six pods of `web`, of which a budget lets one go, on three nodes of the pool `app`."""

    def __init__(self, loop):
        self.live, self.kube = Live("aws"), MemoryCluster(loop)
        self.observer, self.log, self.checks = Observer(self.kube), [], []
        self.failing_checks, self.hooks, self.progress = set(), {}, []
        self.nodes = {"": self.live.nodes["app"]}
        """By revision."""
        for name in self.nodes[""]:
            self.kube.api.create("nodes", self.live.node(name))
        self.kube.apply(app("web", 6, start=2), budget("web", 1))
        self.kube.wait(60)

    async def check(self, arguments, minutes, variables, **_):
        stage = variables["NODEPOOLS_STAGE"]
        self.checks.append((stage, len(self.pods_on(""))))
        await asyncio.sleep(1)
        return command.CheckOutcome(
            "exited with status 3" if stage in self.failing_checks else None, "\n  | said"
        )

    def changes(self, revision, rollout=ROLLOUT, **settings):
        return self.live.changes(settings, app={"revision": revision, "rollout": rollout})

    def plan(self, revision, **edit):
        return self.kube.run(check_ahead(self.changes(revision, **edit), self.connect()))

    def up(self, revision, bad=False, **edit):
        """One run. A hook is called once, when a line of the log starts with its key."""
        changes, self.log = self.changes(revision, **edit), []
        if revision not in self.nodes:
            self.nodes[revision] = self.live.make_pool(changes.cluster.pools["app"])
            for node in map(self.live.node, self.nodes[revision]):
                node["metadata"]["labels"] |= {NEVER_READY: "true"} if bad else {}
                self.kube.api.create("nodes", node)

        def log(line):
            self.log.append(line)
            for start in [start for start in self.hooks if line.startswith(start)]:
                self.hooks.pop(start)()

        async def run():
            stages = Stages(removal_for(changes, self, log, send=self.progress.append), self.connect)
            try:
                await stages.uncordon_wanted_pools()
                await stages.drain()
                await stages.finish()
            except UserError:
                await stages.release(deleting=False)
                raise
            await stages.release(deleting=True)

        self.task = self.kube.loop.create_task(run())
        self.kube.run(self.task)

    def fails(self, revision, **edit):
        with pytest.raises(UserError) as caught:
            self.up(revision, **edit)
        return str(caught.value)

    def killed(self, revision, at, after=0.0, **edit):
        """The run ends with no cleaning up, this long after a line of its log."""
        self.hooks[at] = lambda: self.kube.loop.call_later(after, self.task.cancel)
        with pytest.raises(asyncio.CancelledError):
            self.up(revision, **edit)

    def pods_on(self, revision):
        return [pod for pod in self.kube.all("pods") if objects.node_name(pod) in self.nodes[revision]]

    def set_status(self, status, how_many=1):
        for pod in self.pods_on("2")[:how_many]:
            self.kube.api.update("pods", pod, {"status": status})

    def readiness(self, ready):
        return {
            "conditions": [
                {"type": "Ready", "status": str(ready), "lastTransitionTime": self.kube.api.stamp()}
            ]
        }

    def marks(self, revision):
        nodes = map(self.live.node, self.nodes[revision])
        return {key for node in nodes for key in node["metadata"]["annotations"] if "sandbox" not in key}

    def assert_rolled_back(self, fewest=6):
        assert len(self.pods_on("")) == self.observer.ready("web") == 6
        assert self.observer.fewest.get("web", 6) == fewest
        assert self.cordoned() == [name for key, names in self.nodes.items() if key for name in names]


@pytest.fixture
def cloud(monkeypatch):
    without_threads(monkeypatch)
    with virtual_loop() as loop:
        made = Cloud(loop)
        monkeypatch.setattr(command, "run", made.check)
        yield made


def test_the_canary_is_soaked_and_checked_before_the_rest(cloud):
    assert cloud.plan("2").staged == {
        "app": "staged: 1 canary node, soak 0.5 min, check; then the rest, soak 0.5 min, check"
    }
    assert cloud.checks == []
    cloud.up("2")
    assert cloud.checks == [("canary", 4), ("rest", 0)]
    times = [at for at, _ in cloud.kube.api.evicted]
    assert len(times) == 6 and times[2] - times[1] > 30 and cloud.kube.loop.time() - times[-1] > 30
    assert cloud.observer.fewest == {"web": 5} and len(cloud.pods_on("2")) == 6
    assert cloud.marks("2") == set()


def test_the_canary_is_the_node_that_tries_the_most_workloads(cloud):
    last = cloud.nodes[""][-1]
    for name in cloud.nodes[""][:-1]:
        cloud.kube.edit("nodes", name, {"spec": {"unschedulable": True}})
    cloud.kube.apply(app("api", 1, start=2))
    cloud.kube.wait(5)
    cloud.killed("2", at="soaking")
    assert f"the canary: draining {last}" in cloud.log


@pytest.mark.parametrize("timeout", [30, 0.2])
def test_a_pod_that_never_gets_ready_moves_back_and_a_revert_is_not_staged(cloud, timeout):
    error = cloud.fails("2", bad=True, drain={"timeoutMinutes": timeout})
    assert error.startswith("the canary failed: pod default/web-") and "was not ready" in error
    assert cloud.checks == [] and "web" not in cloud.observer.fewest
    cloud.assert_rolled_back()

    cloud.failing_checks = {"canary", "rest"}
    assert cloud.plan("").staged == {}
    cloud.up("")
    assert cloud.checks == [] and cloud.marks("") == set() and len(cloud.pods_on("")) == 6


@pytest.mark.parametrize("stage", ["canary", "rest"])
def test_a_failed_check_moves_the_pods_back_and_the_next_run_starts_over(cloud, stage):
    cloud.failing_checks = {stage}
    assert "the check of pool app exited with status 3\n  | said\nThe pods were moved back" in cloud.fails(
        "2"
    )
    cloud.assert_rolled_back(fewest=6 if stage == "canary" else 5)
    assert "said" not in str(cloud.kube.all("nodes"))

    cloud.failing_checks, cloud.checks = set(), []
    cloud.up("2")
    assert cloud.checks == [("canary", 4), ("rest", 0)] and cloud.marks("2") == set()


def test_a_restart_during_the_soak_fails_the_stage_at_once(cloud):
    cloud.hooks["soaking"] = lambda: cloud.set_status(RESTARTED)
    began = cloud.kube.loop.time()
    assert "restarted its container app" in cloud.fails("2")
    assert cloud.checks == [] and cloud.kube.loop.time() - began < 30
    cloud.assert_rolled_back()


def test_a_gap_in_readiness_between_two_looks_fails_the_stage(cloud):
    def flap():
        cloud.set_status(cloud.readiness(False))
        cloud.set_status(cloud.readiness(True))

    cloud.hooks["soaking"] = lambda: cloud.kube.loop.call_later(10, flap)
    assert "stopped being ready" in cloud.fails("2")


@pytest.mark.parametrize("policy", [None, "IfHealthyBudget"])
def test_pods_that_all_fail_at_once_move_back_unless_their_budget_names_its_policy(cloud, policy):
    cloud.kube.edit("poddisruptionbudgets", "web", {"spec": {"unhealthyPodEvictionPolicy": policy}})

    def fail_all():
        cloud.hooks["soaking"] = lambda: cloud.set_status(cloud.readiness(False), 6)

    cloud.hooks["the last stage"] = fail_all
    error = cloud.fails("2", drain={"timeoutMinutes": 0.5})
    if policy:
        assert "the next `up` goes on with it" in error and "AlwaysAllow" in error
        assert cloud.kube.api.requests["DELETE"] == 0
    else:
        cloud.assert_rolled_back(fewest=0)


def test_a_workload_that_was_broken_before_fails_no_stage(cloud):
    cloud.kube.apply(app("broken", 3, broken=3))
    cloud.kube.wait(200)
    cloud.up("2")
    assert cloud.pods_on("") == []


def test_a_rollback_leaves_a_working_pod_that_never_ran_on_the_old_nodes(cloud):
    cloud.failing_checks = {"canary"}
    only_new = {"nodeSelector": {"nodepools/generation": cloud.changes("2").cluster.pools["app"].generation}}
    cloud.hooks["soaking"] = lambda: cloud.kube.apply(app("fussy", 1, pod=only_new))
    cloud.fails("2")
    cloud.assert_rolled_back()
    assert cloud.observer.ready("fussy") == 1 and "fussy" not in cloud.observer.fewest


@pytest.mark.parametrize(
    ("at", "checks_left"),
    [
        ("evicted", [("canary", 4), ("rest", 0)]),
        ("running the check", [("canary", 4), ("rest", 0)]),
        ("the last stage: draining", [("rest", 0)]),
        ("the last stage has passed", []),
    ],
)
def test_a_killed_run_resumes_at_its_stage(cloud, at, checks_left):
    cloud.killed("2", at)
    cloud.checks = []
    cloud.up("2")
    assert cloud.checks == checks_left and len(cloud.kube.api.evicted) == 6
    assert cloud.observer.fewest == {"web": 5} and cloud.marks("2") == set()


@pytest.mark.parametrize("after", [0, 0.03, 5])
def test_a_killed_rollback_is_finished_although_the_check_would_now_pass(cloud, after):
    cloud.failing_checks = {"rest"}
    cloud.killed("2", "moving the pods back", after)
    assert cloud.pods_on("2")
    cloud.failing_checks, cloud.checks = set(), []
    assert "moves the pods back" in cloud.plan("2").staged["app"]
    assert cloud.fails("2").startswith("in an earlier run, the last stage failed: the check of pool app")
    assert cloud.checks == []
    cloud.assert_rolled_back(fewest=5)


def test_a_restart_while_no_run_was_watching_is_noticed(cloud):
    cloud.killed("2", "soaking")
    cloud.set_status(RESTARTED)
    assert "restarted" in cloud.fails("2")
    cloud.assert_rolled_back()


@pytest.mark.parametrize("rollout", [ROLLOUT, {}])
def test_a_revert_after_a_kill_brings_back_pods_that_have_all_failed(cloud, rollout):
    cloud.killed("2", "the last stage: draining", after=25)
    cloud.set_status(cloud.readiness(False), 6)
    cloud.up("", rollout=rollout)
    assert len(cloud.pods_on("")) == cloud.observer.ready("web") == 6 and cloud.marks("") == set()


def test_a_revert_before_any_pod_moved_is_not_staged(cloud):
    cloud.killed("2", "waiting until")
    cloud.up("")
    assert cloud.checks == [] and cloud.kube.api.evicted == []


def test_a_second_bad_size_rolls_back_to_the_first_pool_and_a_good_one_passes(cloud):
    cloud.killed("2", "starting new pods", after=10, bad=True)
    assert "the canary failed" in cloud.fails("3", bad=True)
    cloud.assert_rolled_back()
    assert "canary" in cloud.plan("2").staged["app"], "going to a failed pool again is no revert"
    cloud.up("4")
    assert cloud.checks == [("canary", 4), ("rest", 0)] and len(cloud.pods_on("4")) == 6


@pytest.mark.parametrize("settings", [{}, {"drain": {"enabled": False}}])
def test_without_rollout_the_next_run_opens_the_failed_pool(cloud, settings):
    cloud.failing_checks = {"canary"}
    cloud.fails("2")
    cloud.up("2", rollout={}, **settings)
    assert cloud.marks("2") == set() and not set(cloud.cordoned()) & set(cloud.nodes["2"])


def test_a_budget_that_holds_the_drain_stops_it_with_no_rollback(cloud):
    cloud.hooks["the last stage"] = lambda: cloud.kube.edit(
        "poddisruptionbudgets", "web", {"spec": {"maxUnavailable": 0}}
    )
    assert cloud.fails("2", drain={"timeoutMinutes": 0.2}).startswith("nothing moved")
    assert len(cloud.pods_on("2")) >= 2 and cloud.cordoned() == []


def test_a_check_that_cannot_start_stops_only_an_edit_that_would_run_it(cloud):
    def severities(revision):
        changes = cloud.changes(revision, rollout={"check": ["./absent"]})
        found = cloud.kube.run(check_ahead(changes, cloud.connect()))
        return [item.severity for item in staged_pool.check_findings(changes, found)]

    assert severities("2") == ["error"]
    cloud.fails("2", bad=True)
    assert severities("") == ["warning"]


def test_an_unreachable_cluster_stops_an_edit_that_drains_unless_that_has_begun(cloud):
    async def no_answer():
        raise UserError("no answer")

    def refused(changes):
        found = cloud.kube.run(check_ahead(changes, no_answer()))
        assert [item.workload for item in found.blockers] == ["cluster/main"]
        return bool(found.blockers_in_force(allow_disruption=True))

    assert refused(cloud.changes("2")) and refused(cloud.changes("2", rollout={}))
    assert not refused(cloud.live.changes(app={"labels": {"new": "label"}}))
    cloud.fails("2", bad=True)
    assert not refused(cloud.changes(""))


def stages_told(cloud):
    """Each stage, with the pods that had moved when it ended."""
    told, pods = [], None
    for news in cloud.progress:
        assert news.pool == "app"
        pods = news.pods or pods
        told += [[news.stage, pods]] * bool(news.stage)
        told[-1][1] = pods
    return told


def test_progress_counts_the_pods_of_the_whole_pool_through_every_stage(cloud):
    cloud.up("2")
    assert stages_told(cloud)[-8:] == [
        ["nodes ready", None],
        *([f"{stage} canary", (2, 6)] for stage in ("draining", "soaking", "checking")),
        *([stage, (6, 6)] for stage in ("draining", "soaking", "checking", "drained")),
    ]
    assert any("budget default/web" in (news.waiting or "") for news in cloud.progress)


def test_progress_counts_afresh_in_a_rollback(cloud):
    cloud.failing_checks = {"canary"}
    cloud.fails("2")
    assert stages_told(cloud)[-2:] == [["rolling back", (2, 2)], ["rolled back", (2, 2)]]
