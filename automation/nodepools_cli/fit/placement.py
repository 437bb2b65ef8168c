"""Places all workloads together: DaemonSets first, then by priority, and the hardest to place first."""

import json
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property

from nodepools.problem import Problem
from nodepools.scheduling import resources
from nodepools.scheduling.pods import Pod
from nodepools.spec import Cluster, UserError
from nodepools_cli.fit import advice, limits, pod_spec, verdict
from nodepools_cli.fit.admission import Admission
from nodepools_cli.fit.fake_api_server import FakeApiServer, serving
from nodepools_cli.fit.nodes import NodeGroup, allocatable, node_groups
from nodepools_cli.fit.report import FitReport, Placement, PoolUsage
from nodepools_cli.fit.scheduler import TrialPod, place
from nodepools_cli.fit.system import with_system_pods
from nodepools_cli.fit.workloads import Replicas, Workloads, WorkloadSpec
from nodepools_cli.fit.zones import with_known_zones
from nodepools_sandbox.control_plane import DryRun, SandboxError, temporary_control_plane


def fit(cluster: Cluster, workloads: Workloads) -> FitReport:
    """Ask the real scheduler where the workloads would run. Raises UserError for an invalid one."""
    cluster = with_known_zones(cluster, workloads)
    placements: dict[WorkloadSpec, Placement] = {}
    usage: list[PoolUsage] = []
    doubts: verdict.Doubts = {}
    if workloads.items:
        workloads = with_system_pods(cluster, workloads)
        with simulator(cluster, workloads, api_server := FakeApiServer()) as admission:
            simulation = Simulation(cluster, admission, api_server, node_groups(cluster))
            placements = simulation.run(workloads.items)
            usage = simulation.usage()
        doubts = verdict.doubts(cluster, workloads, simulation.outcomes)
    for workload, own in doubts.items():
        if in_force := verdict.in_force(workloads, workload, own):
            placements[workload].fits = False
            placements[workload].remarks += in_force
    return FitReport(
        cluster=cluster.key,
        accepted=verdict.accepted(workloads, doubts),
        workloads=[found for workload, found in placements.items() if not workload.system],
        skipped=dict(workloads.skipped),
        notes=verdict.notes(cluster),
        system_pods=[found for workload, found in placements.items() if workload.system and found.pods],
        unchecked=verdict.unchecked(workloads),
        pools=usage,
    )


@contextmanager
def simulator(cluster: Cluster, workloads: Workloads, api_server: FakeApiServer) -> Iterator[Admission]:
    """Runs the real API server, which admits pods, and the real scheduler, which watches `api_server`."""
    if len(workloads.items) > limits.PODS:
        raise UserError(f"there are more than {limits.PODS:,} workloads, which is the limit; {limits.LESS}")
    plugins = cluster.cloud.node_model().admission_plugins
    try:
        with serving(api_server), temporary_control_plane(DryRun(api_server.url, plugins)) as api:
            yield Admission(api, workloads)
    except SandboxError as error:
        raise UserError(str(error)) from error
    except ModuleNotFoundError as error:
        raise UserError(f"this needs {error.name}; run: pip install 'nodepools[sandbox]'") from error


def placing_order(workload: WorkloadSpec, pod: Pod, allowed: Iterable[NodeGroup]) -> tuple[object, ...]:
    """Sorts pods by priority, and then those first that have the fewest nodes and need most of one.

    The order of the files must not decide who gets the last room, so ties go by name.
    """
    groups = [group for group in allowed if not pod.lacking(group.sample.allocatable)]
    room = groups[0].sample.allocatable if groups else {}
    share = max(amount / (room.get(name) or 1) for name, amount in pod.requests.items())
    return -workload.priority, sum(group.size for group in groups), -share, workload.namespace, workload.name


@dataclass(eq=False)
class _PodSet:
    """The pods of one workload that have the same spec."""

    workload: WorkloadSpec
    replicas: Replicas
    template: Pod
    allowed: list[NodeGroup]
    pods: list[TrialPod] = field(default_factory=list)
    reserved: list[NodeGroup] = field(default_factory=list)
    """For a system DaemonSet, the groups whose nodes are published with its share already taken."""

    @property
    def unreserved(self) -> list[NodeGroup]:
        return [group for group in self.allowed if group not in self.reserved]

    @cached_property
    def weight(self) -> int:
        """How many pods each of these counts as."""
        return 1 + len(json.dumps([self.template.spec, self.workload.labels])) // limits.POD_BYTES

    def pods_to_try(self, room: advice.Room) -> int:
        """How many to submit: one even at zero replicas, and never many more than the nodes could hold."""
        slots = sum(group.size * self.template.copies_in(room[group]) for group in self.allowed)
        return min(max(self.replicas.count, 1), slots + 1)


class Simulation:
    def __init__(
        self,
        cluster: Cluster,
        admission: Admission,
        api_server: FakeApiServer,
        groups: Sequence[NodeGroup],
        *,
        may_grow: bool = True,
    ) -> None:
        """One placing of workloads on `groups`. `may_grow` says whether more nodes are a fix to give."""
        self._cluster, self._admission, self._api_server = cluster, admission, api_server
        self._groups, self._may_grow = groups, may_grow
        self.outcomes: dict[WorkloadSpec, list[verdict.PodsOutcome]] = {}
        """After `run`, what became of each workload's pods."""
        self._room = {group: dict(group.sample.allocatable) for group in self._groups}
        self._nodes: dict[NodeGroup, list[str]] = {}
        self._group_of: dict[str, NodeGroup] = {}
        self._running: list[_PodSet] = []
        self._cut_short: set[NodeGroup] = set()
        """The groups of which the limits let the scheduler see fewer nodes than pods might need."""

    def run(self, workloads: Sequence[WorkloadSpec]) -> dict[WorkloadSpec, Placement]:
        batches = {workload: self._admit(workload) for workload in workloads}
        targets = {workload: workload.serverless_target(self._cluster) for workload in workloads}
        self._place([batch for workload, own in batches.items() if not targets[workload] for batch in own])
        results = {
            workload: self._serverless(workload, batches[workload], target)
            for workload, target in targets.items()
            if target
        }
        return {each: results.get(each) or self._result(each, batches[each]) for each in workloads}

    def usage(self) -> list[PoolUsage]:
        """After `run`, how full each pool is with all the nodes that it may have."""
        requested: dict[str, list[resources.Amounts]] = defaultdict(list)
        for batch in self._running:
            pods = Counter(self._group_of[pod.node] for pod in batch.pods if pod.node)
            if batch.workload.per_node:
                pods = Counter({group: group.size for group in self._groups_used(batch)})
            for group, count in pods.items():
                requested[group.pool.key].append(resources.times(batch.template.requests, count))
        groups: dict[str, list[NodeGroup]] = defaultdict(list)
        for group in self._groups:
            groups[group.pool.key].append(group)
        return [
            PoolUsage(
                name=key,
                nodes=sum(group.size for group in own),
                requested=resources.total(requested[key]),
                allocatable=allocatable(own),
            )
            for key, own in groups.items()
        ]

    def _admit(self, workload: WorkloadSpec) -> list[_PodSet]:
        batches = []
        for replicas in workload.replicas:
            template = self._admission.admit(workload, replicas.spec)
            allowed = [group for group in self._groups if template.allows(group.sample)]
            batches.append(_PodSet(workload, replicas, template, allowed))
        return batches

    def _place(self, batches: list[_PodSet]) -> None:
        """Give the scheduler the nodes, then the DaemonSets' pods, and then the others."""
        batches.sort(key=lambda each: placing_order(each.workload, each.template, each.allowed))
        ordinary = [batch for batch in batches if not batch.workload.per_node]
        daemons = [batch for batch in batches if batch.workload.per_node]
        self._running = [batch for batch in batches if batch.replicas.count]
        self._reserve([batch for batch in daemons if batch.workload.system])
        self._add_nodes(ordinary, daemons)
        self._place_daemons(daemons)
        self._place_ordinary(ordinary)

    def _large_enough(self, batch: _PodSet) -> list[NodeGroup]:
        return [group for group in batch.allowed if not batch.template.lacking(self._room[group])]

    def _reserve(self, batches: Sequence[_PodSet]) -> None:
        """Take the system DaemonSets' share off the nodes, which spares the scheduler their many pods."""
        for batch in batches:
            batch.reserved = self._large_enough(batch)
            self._take_room(batch, batch.reserved)

    def _take_room(self, daemon: _PodSet, groups: Iterable[NodeGroup]) -> None:
        for group in groups:
            self._room[group] = resources.total(
                [self._room[group], resources.times(daemon.template.requests, -1)]
            )

    def _add_nodes(self, batches: Sequence[_PodSet], daemons: Sequence[_PodSet]) -> None:
        """Publish no more nodes of a group than there are pods for it, so a huge maximum costs nothing."""
        wanted = dict.fromkeys(self._groups, 0)
        pods = {batch: batch.pods_to_try(self._room) for batch in batches}
        for batch in batches:
            for group in batch.allowed:
                wanted[group] += pods[batch]
        wanted = {group: min(max(count, 1), group.size) for group, count in wanted.items()}
        own_weight = sum(batch.weight * count for batch, count in pods.items())
        daemon_weight = sum(batch.weight * wanted[group] for batch in daemons for group in batch.unreserved)
        share = min(
            limits.NODES / max(sum(wanted.values()), 1), (limits.PODS - own_weight) / max(daemon_weight, 1)
        )
        if own_weight > limits.PODS:
            raise _too_many(max(batches, key=lambda batch: (not batch.workload.system, pods[batch])))
        if share < 1:  # Pods that fit on some of the nodes fit on all of them.
            fewer = {group: max(int(count * share), 1) for group, count in wanted.items()}
            self._cut_short = {group for group in wanted if fewer[group] < wanted[group]}
            wanted = fewer
        nodes = []
        for group, count in wanted.items():
            own = group.nodes(count)
            self._nodes[group] = [node.name for node in own]
            self._group_of |= dict.fromkeys(self._nodes[group], group)
            nodes += [replace(node, allocatable=self._room[group]) for node in own]
        self._api_server.publish(
            nodes=[node.to_object() for node in nodes], namespaces=self._admission.namespaces()
        )

    def _place_daemons(self, batches: Sequence[_PodSet]) -> None:
        for batch in batches:
            names = [name for group in batch.unreserved for name in self._nodes[group]]
            specs = [pod_spec.restricted(batch.template.spec, pod_spec.on_node(name)) for name in names]
            batch.pods = [TrialPod(batch.workload, spec) for spec in specs]
        place(self._api_server, [pod for batch in batches for pod in batch.pods])
        for batch in batches:
            self._take_room(batch, {self._group_of[pod.node] for pod in batch.pods if pod.node})

    def _place_ordinary(self, batches: Sequence[_PodSet]) -> None:
        for batch in batches:
            count = batch.pods_to_try(self._room)
            batch.pods = [TrialPod(batch.workload, batch.template.spec) for _ in range(count)]
        # A workload at zero replicas is tried last, so that its trial pod takes no room from the others.
        place(self._api_server, [pod for batch in batches if batch.replicas.count for pod in batch.pods])
        place(self._api_server, [pod for batch in batches if not batch.replicas.count for pod in batch.pods])
        for batch in batches:
            refused = not all(pod.node for pod in batch.pods)
            if refused and self._cut_short.intersection(self._large_enough(batch)):
                raise _too_many(batch)

    def _groups_used(self, batch: _PodSet) -> list[NodeGroup]:
        scheduled = (self._group_of[pod.node] for pod in batch.pods if pod.node)
        return list(dict.fromkeys([*batch.reserved, *scheduled]))

    def _result(self, workload: WorkloadSpec, batches: Sequence[_PodSet]) -> Placement:
        name, remarks = workload.full_name, list(workload.notes)
        refusals = [self._refusal(batch) for batch in batches]
        outcomes = self.outcomes[workload] = list(map(self._outcome, batches, refusals))
        refusal = next(filter(None, refusals), None)
        used = [group for each in outcomes for group in each.used]
        allowed = [group for each in outcomes for group in each.large_enough]
        pods, placed = workload.pods, sum(bool(pod.node) for batch in batches for pod in batch.pods)
        if workload.per_node:
            pods, placed = outcomes[0].pods, sum(group.size for group in used)
            if not pods:
                fix = advice.fix(batches[0].template, "", self._room)
                remarks.append(Problem("on-no-node", name, f"It runs on no node. If it should: {fix}"))
        elif not pods:
            if refusal:
                reason = f"It has no replicas now, and one would not fit. {refusal.reason}"
                remarks.append(replace(refusal, reason=reason))
            used, placed, refusal = [], 0, None
        elif used and not (workload.system or any(group.in_config for group in allowed)):
            pool = used[0].pool
            reason = (
                f"Only the small {pool.key} node takes it, and {pool.cloud.title}'s own pods run there too."
            )
            remarks.append(Problem("only-builtin-pool", name, reason))
        return Placement(
            name=name,
            kind=workload.kind,
            source=workload.source,
            fits=not refusal,
            pools=_names(used),
            allowed_pools=_names(allowed),
            pods=pods,
            placed=placed,
            refusal=refusal,
            remarks=remarks,
        )

    def _outcome(self, batch: _PodSet, refusal: Problem | None) -> verdict.PodsOutcome:
        used = self._groups_used(batch)
        if batch.workload.per_node:
            pods, large_enough = sum(group.size for group in batch.allowed), used
        else:
            pods, large_enough = batch.replicas.count, self._large_enough(batch)
        return verdict.PodsOutcome(batch.template, pods, batch.allowed, large_enough, used, bool(refusal))

    def _refusal(self, batch: _PodSet) -> Problem | None:
        workload = batch.workload
        message = next((pod.reason for pod in batch.pods if not pod.node), None)
        if message is None:
            return None
        if workload.system:
            fix = advice.system_fix(batch.unreserved, more_nodes=self._may_grow and not workload.per_node)
        elif workload.per_node:
            taken = {pod.node for pod in batch.pods}
            refusing = [group for group in batch.unreserved if not taken.issuperset(self._nodes[group])]
            fix = advice.daemon_fix(batch.template, {group: self._room[group] for group in refusing})
        else:
            fix = advice.fix(
                batch.template, message, self._room, batch.replicas.volumes, may_grow=self._may_grow
            )
        return Problem(
            "unschedulable", workload.full_name, f"The scheduler says: {advice.causes(message)}", fix
        )

    def _serverless(self, workload: WorkloadSpec, batches: Sequence[_PodSet], target: str) -> Placement:
        """The result for a workload that `target` runs without a node, so that the scheduler has no say."""
        self.outcomes[workload] = [
            verdict.PodsOutcome(each.template, each.replicas.count) for each in batches
        ]
        refusal, pools, placed = None, [target], workload.pods
        if workload.pods and (
            reason := self._cluster.cloud.node_model().serverless_refusal(batches[0].template)
        ):
            fix = f"change the pod, or the selectors of {target} so that a pool runs it"
            refusal, pools, placed = Problem("not-serverless", workload.full_name, reason, fix), [], 0
        return Placement(
            name=workload.full_name,
            kind=workload.kind,
            source=workload.source,
            fits=not refusal,
            pools=pools,
            allowed_pools=pools,
            pods=workload.pods,
            placed=placed,
            refusal=refusal,
            remarks=list(workload.notes),
        )


def _too_many(batch: _PodSet) -> UserError:
    workload = batch.workload
    return UserError(
        f"{workload.source}: there is too much to place, as the limit is {limits.PODS:,} pods on "
        f"{limits.NODES:,} nodes; lower the replicas of {workload.kind} {workload.name}, or give less"
    )


def _names(groups: Iterable[NodeGroup]) -> list[str]:
    return sorted({group.pool.key for group in groups})
