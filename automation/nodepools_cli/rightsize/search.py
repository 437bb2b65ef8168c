"""Finds the cheapest choices for the pools of one partition.

A pool's choices are visited in order of cost, starting from lower bounds. Each must pass the rules, then the
estimate, then the real scheduler; one that fails comes back with more nodes.
"""

import heapq
import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from nodepools.scheduling import resources
from nodepools.scheduling.nodes import ZONE
from nodepools.scheduling.resources import Amounts
from nodepools.spec import UserError
from nodepools_cli.rightsize.candidates import Candidate, PoolChoice, dearer_at_maximum
from nodepools_cli.rightsize.estimate import AdmittedPods, demand
from nodepools_cli.rightsize.limits import Limits, Minimum
from nodepools_cli.rightsize.trials import Trial, Trials

_MOST_NODES = 5000  # Kubernetes' own limit
_RUNNERS_UP = 2
_DEAREST_RUNNER_UP = 4  # times the answer's cost
_PLENTY = 10**30


class _Need(NamedTuple):
    """What one pool must hold, given the others."""

    pods: list[AdmittedPods]
    """Those that no other pool can take."""
    total: Amounts
    system: Amounts
    """A system pool keeps room for the cluster's own pods, even if they could run elsewhere."""
    minimum: Minimum


class Search:
    def __init__(
        self,
        trials: Trials,
        candidates: Mapping[str, Sequence[Candidate]],
        limits: Limits,
        choices: dict[str, PoolChoice],
    ) -> None:
        """Keeps its pools' `choices` up to date. A pool's current size is its first candidate."""
        self.trials, self._part, self._daemons = trials, trials.part, trials.daemons
        self._candidates, self._limits, self.choices = candidates, limits, choices
        self._current = {key: candidates[key][0] for key in self._part.pools if key in choices}
        self.keys = sorted(self._current, key=self._order)
        self._proved: object = None
        self._capped: set[str] = set()
        """The autoscaled pools whose size will do, so that no other may cost much more at the maximum."""
        self._zonal = {key for key in self.keys if _has_zonal_pods(self._current[key], self._part.pods)}

    def _order(self, key: str) -> tuple[object, ...]:
        """Pools shrink in this order, so pods that could run on several end up paid for by the last."""
        pool, offer = self._current[key].pool, self._current[key].offer
        ordinary = not (pool.is_system or pool.is_windows or pool.gpu_vendor)
        return ordinary, pool.max * offer.capacity.get("cpu", 0), key

    def solve(self) -> None:
        self._start_large()
        self._descend(prove=False)
        self.prove()

    def prove(self) -> None:
        """Adjust the choices until they pass the real scheduler, and no pool can do with one node fewer."""
        if self._proved == self.trials.identity(self.choices):
            return
        while not (trial := self.trials.run(self.choices)).passed:
            if not self._grow([each for each in self._part.pods if each.workload in trial.refused], 0.03):
                raise trial.error()
        self._descend(prove=True)
        self._proved = self.trials.identity(self.choices)

    def _start_large(self) -> None:
        """Begin with pools that hold all the pods, so that each step down starts from a valid choice."""
        for key in self.keys:
            current = self._current[key]
            wanted = [each for each in self._part.pods if each.allows_any(current.groups)]
            offers = [candidate.offer for candidate in self._candidates[key]]
            most = {name: max(offer.capacity.get(name, 0) for offer in offers) for name in ("cpu", "memory")}
            room = current.groups[0].sample.allocatable
            most = {name: max(amount, room[name]) for name, amount in most.items()}
            # Sizes differ in GPUs and disk too, so rule out only a resource that the pool lacks altogether.
            room = {name: _PLENTY if amount else 0 for name, amount in room.items()}
            wanted = [each for each in wanted if not each.pod.lacking({**room, **most})]
            largest = {name: max((e.pod.requests.get(name, 0) for e in wanted), default=0) for name in most}
            holding = (
                candidate
                for candidate in self._candidates[key]
                if all(candidate.offer.capacity.get(name, math.inf) >= n for name, n in largest.items())
                and self._daemons.fewest_nodes(candidate.usable_groups, wanted, {}) is not None
            )
            start = next(holding, current)
            if current.pool.spec.autoscale and start is current:
                self._capped.add(key)
            held = [each for each in wanted if self._daemons.leave_room(each, start.usable_groups)]
            nodes = self._daemons.fewest_nodes(start.usable_groups, held, demand(held)) or 0
            self.choices[key] = PoolChoice(start, min(2 * nodes + len(start.groups), _MOST_NODES))
        while (stuck := self.trials.estimate(self.choices)) and self._grow([stuck], 1):
            pass
        if stuck and not (trial := self.trials.run(self.choices)).passed:
            raise trial.error()

    def _grow(self, pods: Sequence[AdmittedPods], share: float) -> bool:
        """Add nodes to the pools that could take these pods. False if more cannot help."""
        grown = False
        for key in self.keys:
            choice = self.choices[key]
            useful = any(self._daemons.leave_room(each, choice.candidate.usable_groups) for each in pods)
            if useful and choice.nodes < self._enough(choice.candidate):
                self.choices[key], grown = choice.plus(max(int(choice.nodes * share), 1)), True
        return grown

    def _enough(self, candidate: Candidate) -> int:
        """More nodes than this, one for each pod in each zone, would only stand empty."""
        return min(max(self.trials.count, 1) * len(candidate.groups), _MOST_NODES)

    def _descend(self, *, prove: bool) -> None:
        """Give each pool in turn its cheapest choice beside the others', until none changes."""
        settled, pools = 0, itertools.cycle(self.keys)
        while settled < len(self.keys):
            before = self.choices[key := next(pools)]
            valid = not self._objection(key, before, self._need(key))
            best = next(self._cheapest(key, before.cost if valid else math.inf, prove=prove), None)
            if not (best or valid) and key in self._capped:  # A rule or a policy forces another size.
                self._capped.remove(key)
                best = next(self._cheapest(key, math.inf, prove=prove), None)
            if not (best or valid) and prove:
                why = self._objection(key, before, self._need(key))
                raise UserError(
                    f"no size that pool {key} may have runs its pods: {why[1] if why else ''}; "
                    "raise that limit, lower --headroom, or move pods to another pool"
                )
            best = min(filter(None, (best, before if valid else None)), key=_rank, default=before)
            self.choices[key] = self._trimmed(key, best) if prove else best
            if best is not before or valid:
                self._limits.accept(key, self.choices[key].spec(self._current[key]))
            settled = settled + 1 if self.choices[key] == before else 1

    def _trimmed(self, key: str, choice: PoolChoice) -> PoolChoice:
        """Take nodes away for as long as the real scheduler agrees, since the estimate can be too careful."""
        need = self._need(key)
        while not self._objection(key, fewer := choice.plus(-1), need):
            if not self.trials.run({**self.choices, key: fewer}).passed:
                break
            choice = fewer
        return choice

    def limit(self, key: str) -> tuple[str, str]:
        """What kind of thing keeps the pool from having one node fewer, and the same in words."""
        fewer = self.choices[key].plus(-1)
        if objection := self._objection(key, fewer, self._need(key)):
            return objection
        names = sorted(each.name for each in self.trials.run({**self.choices, key: fewer}).refused.values())
        more = f" and {len(names) - 3} more" if len(names) > 3 else ""
        return "scheduler", f"with one node fewer, the scheduler cannot place {', '.join(names[:3])}{more}"

    def runners_up(self, key: str) -> list[PoolChoice]:
        best = self.choices[key]
        others = self._cheapest(key, best.cost * _DEAREST_RUNNER_UP, prove=True, without=best.candidate)
        return list(itertools.islice(others, _RUNNERS_UP)) if best.nodes else []

    def nodes_at_current_size(self, key: str) -> int:
        """How many nodes an autoscaled pool would need without the edit, by the estimate."""
        current, need = self._current[key], self._need(key)
        if self.choices[key].candidate is current:
            return min(self.choices[key].nodes, current.pool.max)
        total = {name: max(n, need.system.get(name, 0)) for name, n in need.total.items()}
        bound = self._daemons.fewest_nodes(current.usable_groups, need.pods, total)
        if bound is not None:
            for nodes in range(max(need.minimum.nodes, bound), current.pool.max):
                if not self.trials.estimate({**self.choices, key: PoolChoice(current, nodes)}):
                    return nodes
        return current.pool.max

    def _cheapest(
        self, key: str, ceiling: float, *, prove: bool, without: Candidate | None = None
    ) -> Iterator[PoolChoice]:
        """Each size with the fewest nodes that will do, cheapest first."""
        need = self._need(key)
        total = {name: max(need.total.get(name, 0), need.system.get(name, 0)) for name in ("cpu", "memory")}
        queue: list[tuple[tuple[object, ...], bool, PoolChoice]] = []
        for candidate in self._candidates[key]:
            capacity, usable = candidate.offer.capacity, 1 - candidate.headroom / 100
            least = [math.ceil(n / capacity[name] / usable) for name, n in total.items() if name in capacity]
            choice = PoolChoice(candidate, max(need.minimum.nodes, 0, *least))
            if candidate is not without and choice.cost <= ceiling:
                queue.append((_rank(choice), False, choice))
        heapq.heapify(queue)
        while queue:
            _, bounded, choice = heapq.heappop(queue)
            if not bounded:
                following = self._at_lower_bound(key, choice, need)
            elif self._objection(key, choice, need):
                # Some rules, such as on the pods that a pool must have room for, yield to a few more nodes.
                tried = (choice.plus(more) for more in (1, 2, 4))
                following = next((each for each in tried if not self._objection(key, each, need)), None)
            elif self.trials.passes({**self.choices, key: choice}, prove=prove):
                yield choice
                continue
            elif choice.nodes < self._enough(choice.candidate):
                following = choice.plus(max(choice.nodes // 40, 1))
            else:
                continue
            if following and following.cost <= ceiling:
                heapq.heappush(queue, (_rank(following), True, following))

    def _at_lower_bound(self, key: str, choice: PoolChoice, need: _Need) -> PoolChoice | None:
        """The choice with no fewer nodes than their predicted room calls for. None if its size is out."""
        candidate, nodes = choice
        if key in self._capped and dearer_at_maximum(self._current[key], candidate):
            return None
        if not (nodes or need.pods):
            return choice
        bound = self._daemons.fewest_nodes(candidate.usable_groups, need.pods, need.total)
        return None if bound is None or bound > _MOST_NODES else PoolChoice(candidate, max(nodes, bound))

    def _need(self, key: str) -> _Need:
        current, pods = self._current[key], self._part.pods
        others = [*self.trials.builtin, *(g for k in self.keys if k != key for g in self.choices[k].groups())]
        only_here = [
            each
            for each in pods
            # A workload at zero replicas must not lose the room for a pod that it has now.
            if (each.count or self._daemons.leave_room(each, current.groups))
            and not self._daemons.leave_room(each, others)
        ]
        spare = resources.total(
            {name: -max(n, 0) * group.size for name, n in self._daemons.room(group.sample).items()}
            for group in others
        )
        rest, own = resources.total([demand(pods), spare]), demand(only_here)
        total = {name: max(amount, own.get(name, 0)) for name, amount in rest.items()}
        system = []
        if [each.key for each in current.pool.cluster.pools.values() if each.is_system] == [key]:
            system = [
                each
                for each in pods
                if (each.workload.system or each.workload.namespace == "kube-system")
                and self._daemons.leave_room(each, current.groups)
            ]
        needed = any(each.count for each in only_here)
        minimum = self._limits.minimum(current.pool, needed=needed, zonal=key in self._zonal)
        return _Need(only_here, total, demand(system) if minimum.nodes else {}, minimum)

    def _objection(self, key: str, choice: PoolChoice, need: _Need) -> tuple[str, str] | None:
        """What speaks against the choice, whatever the scheduler says."""
        current, limits = self._current[key], self._limits
        if choice.nodes < need.minimum.nodes:
            return need.minimum.kind, need.minimum.reason
        if not limits.allows_sizes(current.pool, choice.candidate.offer.sizes):
            return "policy", "the policy allowed-sizes does not allow its size"
        if need.system:
            fewest = self._daemons.fewest_nodes(choice.candidate.usable_groups, [], need.system)
            if choice.nodes < (fewest or math.inf):
                return "system", "a system pool keeps room for the cluster's own pods"
        problem = limits.problem(key, choice.spec(current))
        return ("rule", problem) if problem else None

    def refute(self, trial: Trial) -> None:
        """Record that the present choices failed in the whole cluster, if these pods were refused."""
        if any(each.workload in trial.refused for each in self._part.pods):
            self.trials.record(self.choices, trial)
            self._proved = None


def _has_zonal_pods(candidate: Candidate, pods: Sequence[AdmittedPods]) -> bool:
    """Whether a volume or a selector ties some pod to some of the pool's zones."""
    nodes = [group.sample for group in candidate.groups]
    zones = len({node.labels.get(ZONE) for node in nodes})
    return zones > 1 and any(
        0 < len({node.labels.get(ZONE) for node in nodes if each.allows(node)}) < zones for each in pods
    )


def _rank(choice: PoolChoice) -> tuple[object, ...]:
    """Sorts the cheapest first. At the same cost it keeps the size, since another one replaces the pool."""
    return choice.cost, not choice.candidate.is_current, choice.nodes, choice.candidate.offer.sizes
