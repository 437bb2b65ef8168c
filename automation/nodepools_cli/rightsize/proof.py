"""Puts a set of nodes and workloads to the real scheduler, as `fit` does."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace

from nodepools.spec import Cluster, UserError
from nodepools_cli.fit.admission import Admission
from nodepools_cli.fit.nodes import NodeGroup
from nodepools_cli.fit.placement import Simulation, simulator
from nodepools_cli.fit.report import Placement, PoolUsage
from nodepools_cli.fit.verdict import PodsOutcome
from nodepools_cli.fit.workloads import Workloads, WorkloadSpec
from nodepools_cli.rightsize.api_server import ReusableApiServer
from nodepools_cli.rightsize.estimate import AdmittedPods

Outcomes = dict[WorkloadSpec, list[PodsOutcome]]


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
        self._cluster, self._admission, self._api_server = cluster, admission, api_server

    def pods(self, workloads: Sequence[WorkloadSpec]) -> list[AdmittedPods]:
        """The pods that need a node, as the API server would complete them."""
        namespaces = {each["metadata"]["name"]: each["metadata"] for each in self._admission.namespaces()}
        found = []
        for owner in workloads:
            if not owner.serverless_target(self._cluster):
                for each in owner.replicas:
                    pod = replace(
                        self._admission.admit(owner, each.spec),
                        namespace=owner.namespace,
                        labels=owner.labels,
                        namespace_labels=namespaces[owner.namespace].get("labels", {}),
                    )
                    found.append(AdmittedPods(owner, pod, each.count))
        return found

    def run(self, groups: Sequence[NodeGroup], workloads: Sequence[WorkloadSpec]) -> Trial:
        simulation = Simulation(self._cluster, self._admission, self._api_server, groups, may_grow=False)
        refused = {workload: found for workload, found in simulation.run(workloads).items() if not found.fits}
        return Trial(refused, {pool.name: pool for pool in simulation.usage()}, simulation.outcomes)

    def sample(self, groups: Sequence[NodeGroup], workloads: Sequence[WorkloadSpec]) -> Outcomes:
        """Where each workload can run, as one pod of each kind shows. Placing them all takes far longer."""
        small = {
            whole: replace(
                whole, replicas=[replace(each, count=min(each.count, 1)) for each in whole.replicas]
            )
            for whole in workloads
        }
        found = self.run(groups, list(small.values())).outcomes
        return {
            whole: [
                outcome if whole.per_node else outcome._replace(pods=each.count)
                for outcome, each in zip(found[small[whole]], whole.replicas, strict=True)
            ]
            for whole in workloads
        }


@contextmanager
def proving(cluster: Cluster, workloads: Workloads) -> Iterator[Prover]:
    api_server = ReusableApiServer()
    with simulator(cluster, workloads, api_server) as admission:
        yield Prover(cluster, admission, api_server)
