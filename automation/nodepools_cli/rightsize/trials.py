"""Tries choices for one partition's pools on the estimate and on the real scheduler, each only once."""

from collections.abc import Mapping, Sequence

from nodepools_cli.fit.nodes import NodeGroup
from nodepools_cli.rightsize.candidates import Candidate, PoolChoice
from nodepools_cli.rightsize.estimate import AdmittedPods, Daemons, first_unplaced
from nodepools_cli.rightsize.partition import Partition
from nodepools_cli.rightsize.proof import Prover, Trial

Choices = Mapping[str, PoolChoice]
"""By pool."""

_REPEATS = 3


class Trials:
    def __init__(
        self,
        part: Partition,
        pools: Sequence[str],
        builtin: Sequence[NodeGroup],
        daemons: Daemons,
        prover: Prover,
    ) -> None:
        """`pools` and `builtin` give the nodes: those that the pods can use, or that their spreads count."""
        self._part, self._builtin, self._daemons, self._prover = part, builtin, daemons, prover
        self._pools = pools
        self._workloads = list(dict.fromkeys(each.workload for each in (*self._daemons.pods, *part.pods)))
        self._count = sum(each.count for each in part.pods)
        self._estimates: dict[object, AdmittedPods | None] = {}
        self._trials: dict[object, Trial] = {}
        self._kinds: dict[Candidate, object] = {}
        self._interned: dict[object, int] = {}

    def _groups(self, choices: Choices) -> list[NodeGroup]:
        return [*(group for key in self._pools for group in choices[key].groups()), *self._builtin]

    def identity(self, choices: Choices) -> object:
        """Equal for choices whose nodes no pod can tell apart, such as two sizes with the same figures."""
        for candidate in (choices[key].candidate for key in self._pools):
            if candidate not in self._kinds:
                pods = (*self._daemons.pods, *self._part.pods)
                kind = tuple(
                    (*group.sample.allocatable.items(), *(each.allows(group.sample) for each in pods))
                    for group in candidate.usable_groups
                )
                self._kinds[candidate] = self._interned.setdefault(kind, len(self._interned))
        return tuple((self._kinds[choices[key].candidate], choices[key].nodes) for key in self._pools)

    def estimate(self, choices: Choices) -> AdmittedPods | None:
        """Pods that would likely stay Pending. Among few, a random tie can decide, so try several ways."""
        if (identity := self.identity(choices)) not in self._estimates:
            groups, seeds = self._groups(choices), range(_REPEATS if self._count <= 200 else 1)
            runs = (first_unplaced(self._part.pods, groups, self._daemons, seed) for seed in seeds)
            self._estimates[identity] = next(filter(None, runs), None)
        return self._estimates[identity]

    def run(self, choices: Choices) -> Trial:
        """The real scheduler's verdict. A pass that the estimate doubts may be luck, so it is repeated."""
        if (identity := self.identity(choices)) not in self._trials:
            for _ in range(_REPEATS):
                trial = self._prover.run(self._groups(choices), self._workloads)
                if not (trial.passed and self.estimate(choices)):
                    break
            self._trials[identity] = trial
        return self._trials[identity]

    def record(self, choices: Choices, trial: Trial) -> None:
        self._trials[self.identity(choices)] = trial
