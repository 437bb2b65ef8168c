"""Tries nodes out on the real scheduler, as `fit` does, and on the estimate. No choice is tried twice."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from nodepools.spec import Cluster, UserError
from nodepools_cli.fit.admission import Admission
from nodepools_cli.fit.fake_api_server import ReusableApiServer
from nodepools_cli.fit.nodes import NodeGroup
from nodepools_cli.fit.placement import Simulation
from nodepools_cli.fit.report import Placement, PoolUsage
from nodepools_cli.fit.scheduler import Outcomes
from nodepools_cli.fit.workloads import WorkloadSpec
from nodepools_cli.rightsize.candidates import Candidate, PoolChoice
from nodepools_cli.rightsize.estimate import AdmittedPods, Daemons, first_unplaced
from nodepools_cli.rightsize.partition import Partition

Choices = Mapping[str, PoolChoice]
"""By pool."""

_REPEATS = 3


@dataclass(frozen=True)
class Trial:
    refused: dict[WorkloadSpec, Placement]
    usage: dict[str, PoolUsage]
    outcomes: Outcomes

    @property
    def passed(self) -> bool:
        return not self.refused

    def error(self) -> UserError:
        """For when more nodes would not help."""
        lines = "".join(f"\n  - {each.name} ({each.source}): {each.reason}" for each in self.refused.values())
        return UserError(f"no size or count of the pools runs these workloads:{lines}")


class Prover:
    def __init__(self, cluster: Cluster, admission: Admission, api_server: ReusableApiServer) -> None:
        self.cluster, self._admission, self._api_server = cluster, admission, api_server

    def pods(self, workloads: Sequence[WorkloadSpec]) -> list[AdmittedPods]:
        """The pods that need a node, as the API server would complete them."""
        namespaces = {each["metadata"]["name"]: each["metadata"] for each in self._admission.namespaces()}
        found = []
        for owner in workloads:
            if not owner.serverless_target(self.cluster):
                for each in owner.replicas:
                    pod = replace(
                        self._admission.admit(owner, each.spec),
                        namespace=owner.namespace,
                        labels=owner.labels,
                        namespace_labels=namespaces[owner.namespace].get("labels", {}),
                    )
                    found.append(AdmittedPods(owner, pod, each.count))
        return found

    def run(
        self, groups: Sequence[NodeGroup], workloads: Sequence[WorkloadSpec], *, one_of_each: bool = False
    ) -> Trial:
        simulation = Simulation(
            self.cluster, self._admission, self._api_server, groups, may_grow=False, one_of_each=one_of_each
        )
        refused = {workload: found for workload, found in simulation.run(workloads).items() if not found.fits}
        return Trial(refused, {pool.name: pool for pool in simulation.usage()}, simulation.outcomes)


class Trials:
    """The trials of one partition, on the nodes that its pods can use or that their spreads count."""

    def __init__(
        self, part: Partition, builtin: Sequence[NodeGroup], daemons: Daemons, prover: Prover
    ) -> None:
        self.part, self.daemons, self._prover = part, daemons, prover
        self.builtin = [group for group in builtin if group.pool.key in part.pools | part.counted]
        self._pools = sorted((part.pools | part.counted) & prover.cluster.pools.keys())
        self._workloads = list(dict.fromkeys(each.workload for each in (*daemons.pods, *part.pods)))
        self.count = sum(each.count for each in part.pods)
        self._estimates: dict[object, AdmittedPods | None] = {}
        self._trials: dict[object, Trial] = {}
        self._kinds: dict[Candidate, object] = {}
        self._interned: dict[object, int] = {}

    def _groups(self, choices: Choices) -> list[NodeGroup]:
        return [*(group for key in self._pools for group in choices[key].groups()), *self.builtin]

    def identity(self, choices: Choices) -> object:
        """Equal for choices whose nodes no pod can tell apart, such as two sizes with the same figures."""
        for candidate in (choices[key].candidate for key in self._pools):
            if candidate not in self._kinds:
                pods = (*self.daemons.pods, *self.part.pods)
                kind = tuple(
                    (*group.sample.allocatable.items(), *(each.allows(group.sample) for each in pods))
                    for group in candidate.usable_groups
                )
                self._kinds[candidate] = self._interned.setdefault(kind, len(self._interned))
        return tuple((self._kinds[choices[key].candidate], choices[key].nodes) for key in self._pools)

    def estimate(self, choices: Choices) -> AdmittedPods | None:
        """Pods that would likely stay Pending. Among few, a random tie can decide, so try several ways."""
        if (identity := self.identity(choices)) not in self._estimates:
            groups, seeds = self._groups(choices), range(_REPEATS if self.count <= 200 else 1)
            runs = (first_unplaced(self.part.pods, groups, self.daemons, seed) for seed in seeds)
            self._estimates[identity] = next(filter(None, runs), None)
        return self._estimates[identity]

    def run(self, choices: Choices) -> Trial:
        """The real scheduler's verdict. A pass that the estimate doubts may be luck, so it is repeated."""
        if (identity := self.identity(choices)) not in self._trials:
            for _ in range(_REPEATS):
                trial = self._prover.run(self._groups(choices), self._workloads)
                if not (trial.passed and self.estimate(choices)):
                    break
            # Outcomes are bulky, and no search reads them.
            self._trials[identity] = replace(trial, outcomes={})
        return self._trials[identity]

    def passes(self, choices: Choices, *, prove: bool) -> bool:
        return not self.estimate(choices) and (not prove or self.run(choices).passed)

    def record(self, choices: Choices, trial: Trial) -> None:
        self._trials[self.identity(choices)] = trial
