"""Places all workloads together: DaemonSets first, then by priority, and the hardest to place first."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

from nodepools.problem import Problem
from nodepools.scheduling import resources
from nodepools.scheduling.pods import Pod
from nodepools.spec import Cluster, UserError
from nodepools_cli.fit import advice, limits, verdict
from nodepools_cli.fit.admission import Admission
from nodepools_cli.fit.fake_api_server import FakeApiServer
from nodepools_cli.fit.karpenter import choose_nodes
from nodepools_cli.fit.nodes import NodeGroup, allocatable, node_groups
from nodepools_cli.fit.report import FitReport, Placement, PoolUsage
from nodepools_cli.fit.scheduler import Outcomes, PodSet, TrialPod, place
from nodepools_cli.fit.system import with_system_pods
from nodepools_cli.fit.workloads import Workloads, WorkloadSpec
from nodepools_cli.fit.zones import with_known_zones
from nodepools_sandbox.control_plane import DryRun, SandboxError, temporary_control_plane


def fit(cluster: Cluster, workloads: Workloads) -> FitReport:
    """Ask the real scheduler where the workloads would run. Raises UserError for an invalid one."""
    cluster = with_known_zones(cluster, workloads)
    placements: dict[WorkloadSpec, Placement] = {}
    usage: list[PoolUsage] = []
    doubts: verdict.Doubts = []
    if workloads.items:
        workloads = with_system_pods(cluster, workloads)
        with simulator(cluster, workloads, api_server := FakeApiServer()) as admission:
            simulation = Simulation(cluster, admission, api_server, node_groups(cluster))
            placements = simulation.run(workloads.items)
            usage = simulation.usage()
        doubts = verdict.doubts(cluster, workloads, simulation.outcomes)
    for workload, doubt in verdict.in_force(workloads, doubts):
        placements[workload].fits = False
        placements[workload].remarks.append(doubt)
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
        with api_server, temporary_control_plane(DryRun(api_server.url, plugins)) as api:
            yield Admission(api, workloads)
    except SandboxError as error:
        raise UserError(str(error)) from error
    except ModuleNotFoundError as error:
        raise UserError(f"this needs {error.name}; run: pip install 'nodepools[sandbox]'") from error


def placing_order(workload: WorkloadSpec, pod: Pod, allowed: Iterable[NodeGroup]) -> tuple[object, ...]:
    """Sorts pods by priority, and then those first that have the fewest nodes and need most of one.

    The order of the files must not decide who gets the last room, so ties go by name.
    """
    groups = [group for group in allowed if group.size and not pod.lacking(group.sample.allocatable)]
    room = groups[0].sample.allocatable if groups else {}
    share = max(amount / (room.get(name) or 1) for name, amount in pod.requests.items())
    return -workload.priority, sum(group.size for group in groups), -share, workload.namespace, workload.name


class Simulation:
    def __init__(
        self,
        cluster: Cluster,
        admission: Admission,
        api_server: FakeApiServer,
        groups: Sequence[NodeGroup],
        *,
        may_grow: bool = True,
        one_of_each: bool = False,
    ) -> None:
        """One placing of workloads on `groups`. `may_grow` says whether more nodes are a fix to give.

        `one_of_each` tries one pod of each kind, which shows where they can run in far less time.
        """
        self._cluster, self._admission, self._api_server = cluster, admission, api_server
        self._groups, self._may_grow, self._one_of_each = groups, may_grow, one_of_each
        self.outcomes: Outcomes = {}
        """After `run`, what became of each workload's pods. Those that need no node come first."""
        self._room: dict[NodeGroup, resources.Amounts] = {}
        self._nodes: dict[NodeGroup, list[str]] = {}
        self._group_of: dict[str, NodeGroup] = {}
        self._cut_short: set[NodeGroup] = set()
        """The groups of which the limits let the scheduler see fewer nodes than pods might need."""

    def run(self, workloads: Sequence[WorkloadSpec]) -> dict[WorkloadSpec, Placement]:
        batches = {workload: self._admit(workload) for workload in workloads}
        targets = {each: target for each in workloads if (target := each.serverless_target(self._cluster))}
        self.outcomes = {each: batches[each] for each in (*targets, *workloads)}
        self._place([batch for workload, own in batches.items() if workload not in targets for batch in own])
        results = {workload: self._result(workload, own) for workload, own in batches.items()}
        for workload, target in targets.items():
            self._place_serverless(results[workload], batches[workload][0].template, target)
        return results

    def usage(self) -> list[PoolUsage]:
        """After `run`, how full each pool is with all the nodes that it may have."""
        requested: dict[str, list[resources.Amounts]] = defaultdict(list)
        running = (batch for own in self.outcomes.values() for batch in own if batch.replicas.count)
        for batch in running:
            for group, count in batch.placed.items():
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

    def _admit(self, workload: WorkloadSpec) -> list[PodSet]:
        batches = []
        for replicas in workload.replicas:
            template = self._admission.admit(workload, replicas.spec)
            allowed = [group for group in self._groups if template.allows(group.sample)]
            batches.append(PodSet(workload, replicas, template, allowed, unreserved=allowed))
        return batches

    def _place(self, batches: list[PodSet]) -> None:
        """Give the scheduler the nodes, then the DaemonSets' pods, and then the others."""
        self._choose_nodes(batches)
        batches.sort(key=lambda each: placing_order(each.workload, each.template, each.allowed))
        ordinary = [batch for batch in batches if not batch.workload.per_node]
        daemons = [batch for batch in batches if batch.workload.per_node]
        self._reserve([batch for batch in daemons if batch.workload.system])
        self._add_nodes(ordinary, daemons)
        self._place_daemons(daemons)
        self._place_ordinary(ordinary)

    def _choose_nodes(self, batches: Sequence[PodSet]) -> None:
        """A kind of node that Karpenter is not asked for stays, with none, so that advice knows of it."""
        chosen = choose_nodes(self._groups, batches)
        self._groups = list(chosen.values())
        self._room = {group: dict(group.sample.allocatable) for group in self._groups}
        for batch in batches:
            batch.allowed = batch.unreserved = [chosen[group] for group in batch.allowed]

    def _large_enough(self, batch: PodSet) -> list[NodeGroup]:
        return [group for group in batch.allowed if not batch.template.lacking(self._room[group])]

    def _pods_to_try(self, batch: PodSet) -> int:
        """How many to submit: one even at zero replicas, and never many more than the nodes could hold."""
        slots = sum(group.size * batch.template.copies_in(self._room[group]) for group in batch.allowed)
        return 1 if self._one_of_each else min(max(batch.replicas.count, 1), slots + 1)

    def _reserve(self, batches: Sequence[PodSet]) -> None:
        """Take the system DaemonSets' share off the nodes, which spares the scheduler their many pods."""
        for batch in batches:
            self._take_room(batch, self._large_enough(batch))
            batch.unreserved = [group for group in batch.allowed if group not in batch.placed]

    def _take_room(self, daemon: PodSet, groups: Iterable[NodeGroup]) -> None:
        for group in groups:
            daemon.placed[group] = group.size
            taken = resources.times(daemon.template.requests, -1)
            self._room[group] = resources.total([self._room[group], taken])

    def _add_nodes(self, batches: Sequence[PodSet], daemons: Sequence[PodSet]) -> None:
        """Publish no more nodes of a group than there are pods for it, so a huge maximum costs nothing."""
        wanted = dict.fromkeys(self._groups, 0)
        pods = {batch: self._pods_to_try(batch) for batch in batches}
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

    def _place_daemons(self, batches: Sequence[PodSet]) -> None:
        groups = [(batch, group) for batch in batches for group in batch.unreserved]
        self._schedule([TrialPod(batch, name) for batch, group in groups for name in self._nodes[group]])
        for batch in batches:
            self._take_room(batch, [g for g in batch.unreserved if g in batch.placed or not g.size])
            batch.large_enough = list(batch.placed)

    def _place_ordinary(self, batches: Sequence[PodSet]) -> None:
        pods = [TrialPod(batch) for batch in batches for _ in range(self._pods_to_try(batch))]
        # A workload at zero replicas is tried last, so that its trial pod takes no room from the others.
        self._schedule([pod for pod in pods if pod.batch.count])
        self._schedule([pod for pod in pods if not pod.batch.count])
        for batch in batches:
            batch.large_enough = self._large_enough(batch)
            if batch.refusals and self._cut_short.intersection(batch.large_enough):
                raise _too_many(batch)

    def _schedule(self, pods: Sequence[TrialPod]) -> None:
        place(self._api_server, pods)
        for pod in pods:
            if pod.node:
                pod.batch.placed[self._group_of[pod.node]] += 1
            else:
                pod.batch.refusals.setdefault(pod.tied_to, pod.reason)

    def _result(self, workload: WorkloadSpec, batches: Sequence[PodSet]) -> Placement:
        name, remarks = workload.full_name, list(workload.notes)
        refusal = next((self._refusal(batch) for batch in batches if batch.refusals), None)
        used = [group for batch in batches for group in batch.placed if group.size]
        allowed = [group for batch in batches for group in batch.large_enough]
        pods, placed = sum(batch.count for batch in batches), sum(batch.placed.total() for batch in batches)
        if workload.per_node:
            if not any(batch.allowed for batch in batches):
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

    def _refusal(self, batch: PodSet) -> Problem:
        workload, message = batch.workload, next(iter(batch.refusals.values()))
        if workload.system:
            fix = advice.system_fix(batch.unreserved, more_nodes=self._may_grow and not workload.per_node)
        elif workload.per_node:
            refusing = [self._group_of[node] for node in batch.refusals]
            fix = advice.daemon_fix(batch.template, {group: self._room[group] for group in refusing})
        else:
            fix = advice.fix(
                batch.template, message, self._room, batch.replicas.volumes, may_grow=self._may_grow
            )
        return Problem(
            "unschedulable", workload.full_name, f"The scheduler says: {advice.causes(message)}", fix
        )

    def _place_serverless(self, result: Placement, pod: Pod, target: str) -> None:
        """Complete the result of a workload that `target` runs with no node, and so with no scheduler."""
        if result.pods and (reason := self._cluster.cloud.node_model().serverless_refusal(pod)):
            fix = f"change the pod, or the selectors of {target} so that a pool runs it"
            result.fits, result.refusal = False, Problem("not-serverless", result.name, reason, fix)
        else:
            result.pools, result.allowed_pools, result.placed = [target], [target], result.pods


def _too_many(batch: PodSet) -> UserError:
    workload = batch.workload
    return UserError(
        f"{workload.source}: there is too much to place, as the limit is {limits.PODS:,} pods on "
        f"{limits.NODES:,} nodes; lower the replicas of {workload.kind} {workload.name}, or give less"
    )


def _names(groups: Iterable[NodeGroup]) -> list[str]:
    return sorted({group.pool.key for group in groups})
