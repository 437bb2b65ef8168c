"""Sizes every pool of a cluster, and has the real scheduler confirm the edited cluster as a whole."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

from nodepools.scheduling.resources import Amounts
from nodepools.spec import Cluster, PoolSpec, UserError
from nodepools.spec.prices import REFRESH
from nodepools.spec.stackfile import StackFile
from nodepools_cli.fit import verdict
from nodepools_cli.fit.fake_api_server import ReusableApiServer
from nodepools_cli.fit.limits import PODS
from nodepools_cli.fit.nodes import allocatable, node_groups
from nodepools_cli.fit.placement import simulator
from nodepools_cli.fit.report import Doubt, PoolUsage, in_words
from nodepools_cli.fit.scheduler import Outcomes
from nodepools_cli.fit.system import with_system_pods
from nodepools_cli.fit.workloads import Workloads
from nodepools_cli.fit.zones import with_known_zones
from nodepools_cli.rightsize.candidates import Candidate, Catalog, PoolChoice, less_headroom, with_pools
from nodepools_cli.rightsize.estimate import AdmittedPods, Daemons
from nodepools_cli.rightsize.holds import Hold, hold, scale_up, unsized
from nodepools_cli.rightsize.karpenter import set_aside
from nodepools_cli.rightsize.limits import Limits
from nodepools_cli.rightsize.partition import partition
from nodepools_cli.rightsize.report import CannotAdvise, PoolAdvice, RightsizeReport, Sizing, WithoutRequests
from nodepools_cli.rightsize.search import Search
from nodepools_cli.rightsize.trials import Prover, Trials

DEFAULT_HEADROOM = 10
MOST_HEADROOM = 90
_ATTEMPTS = 5


def rightsize(
    cluster: Cluster,
    workloads: Workloads,
    *,
    headroom: float = DEFAULT_HEADROOM,
    stack: StackFile | None = None,
) -> RightsizeReport:
    """Leave `headroom` percent of each node's CPU and memory free.

    Raises UserError, and so advises nothing, if a pod cannot be counted or no size would run it.
    With the `stack` that the cluster is in, the advice follows its policy file.
    """
    if not 0 <= headroom <= MOST_HEADROOM:
        raise UserError(f"a headroom of {headroom:g}% is out of range; use 0 to {MOST_HEADROOM}")
    if not cluster.pools:
        raise UserError(f"cluster {cluster.key} has no pools to size")
    cluster, has_pods = with_known_zones(cluster, workloads), any(each.wants_pods for each in workloads.items)
    workloads = with_system_pods(cluster, workloads)
    if unchecked := verdict.unchecked(workloads):
        reasons = [f"{each.kind} {each.name} ({each.source}): {each.advice}" for each in unchecked]
        raise CannotAdvise(reasons, unchecked)
    if not has_pods:
        raise UserError("there are no workloads to size the pools for; give manifests that make pods")
    limits, api_server = Limits(cluster, stack), ReusableApiServer()
    with simulator(cluster, workloads, api_server) as admission:
        prover = Prover(cluster, admission, api_server)
        return _Advisor(cluster, workloads, headroom, limits, prover).report()


class _Advisor:
    def __init__(
        self, cluster: Cluster, workloads: Workloads, headroom: float, limits: Limits, prover: Prover
    ) -> None:
        whole = cluster
        self._left_alone = [key for key, pool in whole.pools.items() if pool.is_karpenter]
        cluster, workloads, self._shared = set_aside(whole, workloads, prover)
        self._cluster, self._workloads, self._headroom, self._prover = cluster, workloads, headroom, prover
        systems = {pool.is_windows for pool in cluster.pools.values()}
        self._catalogs = {windows: Catalog(cluster, windows=windows) for windows in systems}
        self._fixed = dict[str, str]()
        self._current = {
            key: Candidate(pool, self._catalogs[pool.is_windows].current(pool), headroom)
            for key, pool in cluster.pools.items()
        }
        self._choices = {key: PoolChoice(current, current.pool.max) for key, current in self._current.items()}
        today = prover.run(node_groups(cluster), workloads.items, one_of_each=True).outcomes
        # An edit can give a pool a node in each zone, or a larger size. No other doubt depends on it.
        self._refuse_doubts(cluster, today, Doubt.ZONE_BY_CHANCE, Doubt.SCALE_UP)
        self._scale_up = scale_up(cluster, workloads, today, prover)
        self._workloads = workloads = self._scale_up.workloads
        builtin = [less_headroom(group, headroom) for group in node_groups(cluster) if not group.in_config]
        groups = defaultdict(list, {key: current.groups for key, current in self._current.items()})
        for group in builtin:
            groups[group.pool.key].append(group)

        samples = [group.sample for own in groups.values() for group in own]
        every = prover.pods(workloads.items)
        if (total := sum(each.count for each in every)) > PODS:
            raise UserError(f"the workloads have {total:,} pods, and the limit is {PODS:,}; give fewer")
        self._pods = [each for each in every if any(map(each.allows, samples))]
        if lost := [e.workload for e in set(every) - set(self._pods) if e.count and not e.workload.per_node]:
            trial = prover.run(node_groups(whole), sorted(set(lost), key=lambda workload: workload.name))
            raise trial.error()
        self._daemons = Daemons([each for each in self._pods if each.workload.per_node])
        self._unsized = unsized(whole, workloads, self._pods)
        self._holds = {key: hold(current, self._unsized) for key, current in self._current.items()}
        candidates = {}
        for key, current in self._current.items():
            pods = sum(each.count for each in self._tenants(key))
            current.has_several_pods = current.pool.is_system or pods > 1
            is_held = self._scale_up.held[key] or key in self._shared
            kept = Hold.whole(current) if is_held else self._holds[key]
            limits.kept_nodes[key] = kept.nodes
            candidates[key] = list(self._candidates(key, limits, kept))
        trials = [Trials(part, builtin, self._daemons, prover) for part in partition(self._pods, groups)]
        self._searches = [Search(each, candidates, limits, self._choices) for each in trials]

    def _refuse_doubts(self, cluster: Cluster, outcomes: Outcomes, *mendable: Doubt) -> None:
        doubts = verdict.doubts(cluster, self._workloads, outcomes)
        reasons = [
            f"{workload.full_name} ({workload.source}): {in_words(doubt)}"
            for workload, doubt in verdict.in_force(self._workloads, doubts)
            if doubt.code not in mendable
        ]
        if reasons:
            raise CannotAdvise(reasons)

    def _candidates(self, key: str, limits: Limits, kept: Hold) -> Iterator[Candidate]:
        yield (current := self._current[key])
        pool, sizes = current.pool, self._catalogs[current.pool.is_windows]
        if why := sizes.why_fixed(pool):
            self._fixed[key] = why
        elif pool.spec.autoscale and not (self._tenants(key) or pool.is_system):
            self._fixed[key] = "the pods that it scales up for are not among these"
        else:
            offers = sizes.others(pool, lambda size: limits.allows_sizes(pool, (size,)))
            yield from (replace(current, offer=offer) for offer in filter(kept.allows, offers))

    def report(self) -> RightsizeReport:
        for search in self._searches:
            search.solve()
        self._confirm()
        advice = {key: self._advice(search, key) for search in self._searches for key in search.keys}
        return RightsizeReport(
            cluster=self._cluster.key,
            headroom=self._headroom,
            pods=sum(each.count for each in self._pods if not each.workload.per_node),
            pools=[advice[key] for key in self._cluster.pools],
            unchecked=list(self._workloads.unchecked),
            notes=verdict.notes(self._cluster),
            without_requests=self._without_requests(),
            left_alone=self._left_alone,
        )

    def _without_requests(self) -> list[WithoutRequests]:
        found = {}
        for each, missing in self._unsized.items():
            owner = each.workload
            if pools := [key for key, own in self._current.items() if each.allows_any(own.groups)]:
                found[owner.id] = WithoutRequests(
                    name=owner.full_name, kind=owner.kind, missing=missing, pools=pools
                )
        return list(found.values())

    def _confirm(self) -> None:
        """What `fit` would do after the edit: every pool and pod together, with no headroom."""
        for _ in range(_ATTEMPTS):
            for search in self._searches:
                search.prove()  # Another partition's pools may have changed what a spread counts.
            specs = {key: choice.spec(self._current[key]) for key, choice in self._choices.items()}
            edited = with_pools(self._cluster, specs)
            trial = self._prover.run(node_groups(edited), self._workloads.items)
            if trial.passed:
                self._refuse_doubts(edited, trial.outcomes, Doubt.QUOTA)  # A quota may cap an autoscaler.
                return
            for search in self._searches:
                search.refute(trial)
        raise trial.error()

    def _advice(self, search: Search, key: str) -> PoolAdvice:
        choice, current = self._choices[key], self._current[key]
        pool, room = current.pool, allocatable(choice.groups(usable=False))
        seen = search.trials.run(self._choices).usage.get(key)
        requested = seen.requested if seen else {}
        nodes = search.nodes_at_current_size(key) if pool.spec.autoscale else pool.count
        runners_up = search.runners_up(key)
        notes = [*self._notes(key, search.keys), *self._risks(key, requested, room)]
        about_as_cheap = (each for each in runners_up if each.cost <= choice.cost * 1.05)
        if choice.nodes > 1 and any(each.nodes == 1 for each in about_as_cheap):
            notes.append("One node would cost about the same, but all its pods would go down with it.")
        limited_by, reason = search.limit(key)
        if limited_by == "requests" and key in self._shared:
            limited_by, reason = "karpenter", "it keeps its nodes for pods that Karpenter could run too"
        return PoolAdvice(
            name=key,
            before=_sizing(PoolChoice(current, nodes), pool.spec),
            after=_sizing(choice, choice.spec(current)),
            limited_by=limited_by,
            reason=reason,
            usage=PoolUsage(name=key, nodes=seen.nodes if seen else 0, requested=requested, allocatable=room),
            runners_up=[_sizing(each, each.spec(current)) for each in runners_up],
            edit=choice.changes(current),
            notes=notes,
        )

    def _tenants(self, key: str) -> set[AdmittedPods]:
        """The pods that the pool allows, but for DaemonSets' and the cloud's own."""
        own = (each for each in self._pods if not (each.workload.per_node or each.workload.system))
        return {each for each in own if each.allows_any(self._current[key].groups)}

    def _notes(self, key: str, partition: Sequence[str]) -> Iterator[str]:
        choice, current, tenants = self._choices[key], self._current[key], self._tenants(key)
        pool, old, new = current.pool, current.offer.true_usd, choice.candidate.offer.true_usd
        if names := ", ".join(self._shared.get(key, ())):
            yield f"It does not shrink, as these would move to Karpenter's nodes at an unknown cost: {names}."
        elif key in self._fixed:
            yield f"It keeps its size, as {self._fixed[key]}."
        elif not (tenants or pool.is_system):
            yield "None of these workloads can run on it. If others do, add them before you shrink it."
        if kept := " and ".join(sorted(self._holds[key].resources)):
            yield f"Its nodes keep their {kept}, as workloads without such requests can run on it."
        if names := ", ".join(self._scale_up.grown[key]):
            yield f"It has no autoscale, so it keeps room for these at their maximum: {names}."
        if names := ", ".join(self._scale_up.held[key]):
            yield f"It has no autoscale, and does not shrink, as these can scale up to fill it: {names}."
        if others := [other for other in partition if other != key and tenants & self._tenants(other)]:
            yield f"Some of its pods can also run on {', '.join(sorted(others))}, so make the edits together."
        if (autoscale := choice.spec(current).autoscale) and old and new and choice.changes(current):
            after, before = new * autoscale.max, old * pool.max
            yield f"At its maximum it would cost ${after:,.2f} a month, against ${before:,.2f} now."
        if pool.is_spot:
            yield "Its costs are on-demand prices; spot prices may rank the sizes otherwise."
        if current.offer.usd and not (old and new):
            system = "Windows " if pool.is_windows else ""
            yield (
                f"Its {system}prices in {self._cluster.spec.region} are not all known, so its sizes are "
                f"ranked by the shipped Linux prices; for its own, run `{REFRESH}`."
            )

    def _risks(self, key: str, requested: Amounts, room: Amounts) -> Iterator[str]:
        """What the edit gives up that the scheduler's verdict does not show."""
        choice, current, tenants = self._choices[key], self._current[key], self._tenants(key)
        if current.pool.spec.autoscale or not (tenants and choice.changes(current)):
            return
        if choice.nodes == 1 and current.pool.count > 1:
            yield "With one node, its pods are all down whenever that node is."
        if requested.get("pods", 0) >= room.get("pods", math.inf):
            yield "Its nodes are at their pod limit, so a rolling update has no room for an extra pod."


def _sizing(choice: PoolChoice, spec: PoolSpec) -> Sizing:
    offer = choice.candidate.offer
    usd = None if offer.true_usd is None else round(offer.true_usd * choice.nodes, 2)
    most = spec.autoscale.max if spec.autoscale else None
    return Sizing(sizes=offer.sizes, nodes=choice.nodes, monthly_usd=usd, max_nodes=most, price=offer.source)
