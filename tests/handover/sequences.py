"""Random sequences of workloads, edits, faults and kills, and what must hold through all of them."""

import asyncio
import itertools
from collections import Counter
from contextlib import ExitStack

from hypothesis import HealthCheck, Phase, seed, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

from nodepools.handover import marks
from nodepools.handover.drain.drainer import Drainer
from nodepools.kube import objects, tasks
from nodepools.kube.client import Kube
from nodepools.kube.deadline import Deadline
from nodepools.spec import Drain, UserError
from tests.handover.faults import Faults, FaultyConnection
from tests.handover.manifests import NEVER_READY, app, budget
from tests.handover.memory_api import is_live
from tests.handover.observer import Observer

OWNER = "owner"
TIMEOUT_SECONDS = 120
LONGEST_START = 20


def workloads(kinds):
    return st.fixed_dictionaries(
        {
            "kind": st.sampled_from(kinds),
            "replicas": st.sampled_from([2, 1, 3, 6]),
            "max_unavailable": st.sampled_from([None, None, 1, 3]),
            "broken": st.sampled_from([0, 0, 0, 1, 6]),
            "start": st.sampled_from([5, 1, LONGEST_START]),
            "stop": st.sampled_from([1, 10]),
            "tries": st.sampled_from([0, 1, 2, 6]),
        }
    )


FAULTS = st.builds(
    Faults,
    errors=st.sampled_from([0, 0.2]),
    broken_watches=st.sampled_from([0, 0.1]),
    lag=st.sampled_from([0, 3]),
    kill_at_write=st.none() | st.integers(1, 25),
    seed=st.integers(0, 999),
)
SETTINGS = st.fixed_dictionaries(
    {
        "max_nodes": st.sampled_from(["50%", 1, "100%"]),
        "single_replicas": st.sampled_from(["evict", "restart"]),
        "surge": st.booleans(),
    }
)
EDITS = st.tuples(
    st.sampled_from(["replace", "replace with a bad pool", "remove", "shrink", "shrink elsewhere", "revert"]),
    st.integers(0, 5),
)


def failures(job):
    uncounted = job["status"].get("uncountedTerminatedPods", {}).get("failed", ())
    return job["status"].get("failed", 0) + len(uncounted)


def run_sequences(open_cluster, kinds, *, count, steps, random_seed, shrink=False):
    """Raises AssertionError if an invariant breaks. Returns how often each kind of event came up.

    `shrink` makes a failing sequence short, which takes minutes.
    """
    seen = Counter()

    @seed(random_seed)
    class Sequence(RuleBasedStateMachine):
        def __init__(self):
            super().__init__()
            self.exits = ExitStack()
            self.change = None

        @initialize(apps=st.lists(workloads(kinds), min_size=1, max_size=4), size=st.integers(1, 4))
        def deploy(self, apps, size):
            self.change = Change(self.exits.enter_context(open_cluster()), size, seen)
            for each in apps:
                self.change.add_workload(**each)
            self.change.wait(LONGEST_START + 5)

        @rule(workload=workloads(kinds), wait=st.sampled_from([0.5, 0, LONGEST_START + 5]))
        def add_workload(self, workload, wait):
            self.change.add_workload(**workload)
            self.change.wait(wait)

        @rule(
            edit=EDITS,
            runs=st.lists(FAULTS, min_size=1, max_size=3),
            drain=SETTINGS,
            autoscaled=st.booleans(),
        )
        def edit_and_run(self, edit, runs, drain, autoscaled):
            self.change.edit(*edit)
            for faults in runs:
                if self.change.leaving:
                    self.change.run(faults, drain)
                if autoscaled:
                    self.change.scale_down()

        @precondition(lambda self: self.change.leaving)
        @rule(faults=FAULTS, drain=SETTINGS, wait=st.sampled_from([0, 300]), revert=st.booleans())
        def run_again(self, faults, drain, wait, revert):
            self.change.wait(wait)
            if wait:
                self.change.scale_down()
            if revert:
                self.change.edit("revert", 0)
            self.change.run(faults, drain)

        @rule(full=st.booleans())
        def set_quota(self, full):
            self.change.cluster.refuse_new_pods(full)

        @invariant()
        def no_workload_has_lost_too_much(self):
            self.change.check_losses()

        def teardown(self):
            with self.exits:
                if self.change and not self.change.has_failed:
                    self.change.finish()

    phases = [Phase.generate, Phase.shrink] if shrink else [Phase.generate]
    options = settings(
        max_examples=count,
        stateful_step_count=steps,
        deadline=None,
        database=None,
        phases=phases,
        report_multiple_bugs=False,
        suppress_health_check=list(HealthCheck),
    )
    run_state_machine_as_test(Sequence, settings=options)
    return seen


class Change:
    """A cluster, its stack file's pools, and runs of `up` that call the drain as the program does."""

    def __init__(self, cluster, size, seen):
        self.cluster, self._seen = cluster, seen
        self._observer = Observer(cluster)
        self._serial = itertools.count()
        self._wanted = [self._add_pool(size), self._add_pool(1)]
        self._deployed = list(self._wanted)
        self._floors = {}
        """For each app but the Jobs, the fewest ready pods that its budget allows, or None if it has none."""
        self._replicas, self._at_best = {}, {}
        self._lame = []
        """The apps that want several pods and can never have more than one. They move only with consent."""
        self._before = {}
        """For each app, the most ready pods that it had at the start of any run of this change."""
        self._reverted = False
        self.has_failed = False
        seen["sequences"] += 1

    @property
    def leaving(self):
        return {objects.name(node) for node in self.cluster.all("nodes")} - set().union(*self._wanted)

    def wait(self, seconds):
        self.cluster.wait(seconds * self.cluster.second)

    def add_workload(self, kind, replicas, max_unavailable, broken, start, stop, tries):
        name, second = f"app{next(self._serial)}", self.cluster.second
        timing = {"start": start * second, "stop": stop * second}
        if kind == "Job":
            self.cluster.apply(app(name, replicas, kind, backoffLimit=tries, **timing))
            return
        broken, self._replicas[name] = min(broken, replicas), replicas
        self._at_best[name] = replicas - broken
        if broken and replicas - broken == 1:
            self._lame.append(name)
        detach = 15 * second if kind == "StatefulSet" else None
        self.cluster.apply(app(name, replicas, kind, broken=broken, detach=detach, **timing))
        # A budget that the broken pods have used up would rightly stop every drain.
        if max_unavailable and (max_unavailable > broken or broken == replicas):
            self.cluster.apply(budget(name, max_unavailable, unhealthyPodEvictionPolicy="AlwaysAllow"))
            self._floors[name] = replicas - max_unavailable
        else:
            self._floors[name] = None

    def edit(self, edit, which):
        self._seen[edit] += 1
        index = which % len(self._wanted)
        pool = self._wanted[index]
        if edit == "revert":
            self._wanted, self._reverted = list(self._deployed), True
        elif edit.startswith("replace"):
            self._wanted[index] = self._add_pool(len(pool), pods_start=edit == "replace")
        elif edit == "shrink elsewhere":  # An unfinished shrink chooses another node.
            if pool and set(pool) < set(self._deployed[index]):
                self._wanted[index] = self._deployed[index][:-1]
        elif edit == "shrink" and len(pool) > 1:
            self._wanted[index] = pool[1:]
        else:
            self._wanted[index] = []  # With the last pool gone, the pods have nowhere to go.

    def scale_down(self):
        """As Cluster Autoscaler does, deletes the old nodes that are empty and not held."""
        self.wait(1)  # It spares a node that a pending pod fits, so the scheduler goes first.
        busy, leaving = set(map(objects.node_name, self.cluster.all("pods"))), self.leaving
        idle = [
            name
            for node in self.cluster.all("nodes")
            if (name := objects.name(node)) in leaving - busy
            and not objects.annotation(node, marks.NO_SCALE_DOWN)
        ]
        self._seen["nodes scaled down"] += len(idle)
        self.cluster.delete_nodes(idle)

    def _will_be_ready(self):
        """For each app that this change has not touched, its pods on leaving nodes that will be ready."""
        leaving = self.leaving
        good = {
            objects.name(node)
            for node in self.cluster.all("nodes")
            if NEVER_READY not in objects.labels(node)
        }
        return Counter(
            name
            for pod in self.cluster.all("pods")
            if (name := objects.labels(pod)["app"]) in self._floors.keys() - self._before.keys()
            and is_live(pod)
            and objects.node_name(pod) in leaving & good
            and not objects.annotation(pod, NEVER_READY)
        )

    def run(self, faults, drain, timeout=TIMEOUT_SECONDS):
        """Returns the error that stopped the run, if one did."""
        self.cluster.wait(0)
        self.check_losses()
        promised = self._will_be_ready()
        for name in self._floors:
            ready = min(self._observer.ready(name), self._at_best[name])  # It may have extra pods.
            if ready > self._before.get(name, -1):
                self._before[name] = ready
                self._observer.fewest.pop(name, None)
        leaving, log = self.leaving, []
        faults = Faults(**vars(faults) | {"lag": faults.lag * self.cluster.second})
        second = self.cluster.second
        settings = Drain(timeout_minutes=timeout * second / 60, settle_seconds=10 * second, **drain)
        outcome, error = self.cluster.run(self._up(leaving, faults, settings, log))
        self._seen[f"runs that {outcome}"] += 1
        self._seen["evictions"] += sum(line.startswith("evicted") for line in log)
        self.cluster.wait(0)
        self.check_losses()
        if outcome == "succeeded":
            self._check_success(leaving, log, promised)
            self.cluster.delete_nodes(leaving)
            self.wait(3)  # A cloud takes longer over that than an operator does to replace a pod.
            self._deployed, self._before, self._reverted = list(self._wanted), {}, False
        return error

    def finish(self):
        """With the faults gone and a good pool to move to, the change must go through."""
        self.cluster.refuse_new_pods(False)
        self.check_losses()
        self.cluster.finish_jobs()
        self._wanted = [self._add_pool(2)]
        for name in self._lame:
            del self._floors[name]
            self._before.pop(name, None)
        consent = {"allow_disruption": [f"default/{name}" for name in self._lame]}
        error = self.run(Faults(), consent, timeout=5 * TIMEOUT_SECONDS)
        self._require(error is None, f"a drain with nothing in its way failed: {error}")
        marked = [objects.name(node) for node in self.cluster.all("nodes") if marks.marked(node, OWNER)]
        self._require(not marked, f"{marked} are still marked")

    def check_losses(self):
        for name, fewest in self._observer.fewest.copy().items():
            if (floor := self._floors.get(name, 0)) is None:
                floor = self._before.get(name, 0) - 1
            if name in self._floors and self._replicas[name] > 1:
                floor = max(floor, 1)
            self._require(
                fewest >= floor, f"lost too much: {name} fell to {fewest} ready pods, below {floor}"
            )
        for job in self.cluster.all("jobs"):
            failed = failures(job) > job["spec"]["backoffLimit"] / 2
            self._require(not failed, f"spent a Job's retries: {objects.name(job)}")

    def _check_success(self, leaving, log, promised):
        for pod in self.cluster.all("pods"):
            stays = pod["spec"].get("nodeName") in leaving and pod["status"]["phase"] != "Succeeded"
            self._require(not stays, f"left a pod: {objects.name(pod)} would go with its node")
            self._require(
                not objects.is_set_aside(pod), f"left a pod: {objects.name(pod)} is still set aside"
            )
        for item in self.cluster.all("volumeattachments"):
            self._require(item["spec"]["nodeName"] not in leaving, f"left a volume attached: {item['spec']}")
        for name, before in (promised | Counter(self._before)).items():
            # A revert does not fail over what the reverted change broke, but it has to say so.
            warned = self._reverted and any(f"/{name} has not recovered" in line for line in log)
            ready, before = self._observer.ready(name), min(before, self._at_best[name])
            self._require(
                ready >= before or warned, f"not healthy: {name} has {ready} ready, and had {before}"
            )

    def _require(self, holds, message):
        self.has_failed |= not holds
        assert holds, message

    def _add_pool(self, size, pods_start=True):
        return self.cluster.add_nodes(f"pool{next(self._serial)}", size, pods_start=pods_start)

    async def _up(self, leaving, faults, settings, log):
        connection = FaultyConnection(self.cluster.connect(), faults)
        kube = Kube(connection, Deadline(2, lambda _: None))
        deployed = set().union(*self._deployed)

        def leaves(node):
            return objects.name(node) in leaving

        async def hand_over():
            drainer = Drainer(
                kube,
                OWNER,
                settings,
                leaving=leaves,
                arriving=lambda node: self._reverted or objects.name(node) not in deployed,
                may_grow=False,
                log=log.append,
                status=lambda _: None,
            )
            try:
                await marks.release(kube, OWNER, keep=leaves)
                await drainer.run()
            except UserError as error:
                await marks.release(kube, OWNER)
                return "failed", error
            await marks.release(kube, OWNER, keep=leaves, forget=True)
            return "succeeded", None

        run, killed = asyncio.create_task(hand_over()), asyncio.create_task(connection.killed.wait())
        await asyncio.wait([run, killed], return_when=asyncio.FIRST_COMPLETED)
        await tasks.cancel([run, killed])
        connection.close()
        return ("were killed", None) if run.cancelled() else run.result()
