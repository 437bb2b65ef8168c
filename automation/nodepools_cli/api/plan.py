"""What a preview means for pools, cost and workloads."""

from dataclasses import dataclass
from typing import Annotated, Any, Literal

from pydantic import Field, SerializerFunctionWrapHandler, computed_field, model_serializer

from nodepools.problem import Problem
from nodepools.record import Record
from nodepools.run.report import Disruption, Drift, Preflight, WorkloadFate, WorkloadMove, WorkloadProblem
from nodepools.run.upgrade_report import Change, ClusterUpgrade
from nodepools.spec.grants import Grant
from nodepools.spec.located import FileError
from nodepools.spec.policy_options import POLICIES
from nodepools.spec.prices import PriceSource
from nodepools_cli.api.cost import Cost, total
from nodepools_cli.api.quota import Quota

Action = Literal["none", "create", "update", "roll", "replace", "delete"]


@dataclass(frozen=True)
class Cause:
    """A setting that differs, with both values as a stack file would have them."""

    setting: str
    before: str
    after: str

    def __str__(self) -> str:
        return f"{self.setting}: {self.before} -> {self.after}"


@dataclass(frozen=True)
class Step:
    """A change to a resource that no pool's action accounts for."""

    op: str
    resource: str
    properties: tuple[str, ...] = ()
    kind: Annotated[str, Field(exclude=True)] = ""
    """The last part of its type, such as `Subnet`."""
    of_karpenter: Annotated[bool, Field(exclude=True)] = False
    """Whether it is a part of Karpenter's controller."""

    def __str__(self) -> str:
        return f"{self.op} {self.resource}" + (f" ({', '.join(self.properties)})" if self.properties else "")


@dataclass(frozen=True)
class Violation:
    policy: str
    level: str
    resource: str
    message: str

    @property
    def blocks(self) -> bool:
        """A policy that could not run blocks too, although the engine reports it as advisory."""
        return self.level != "advisory" or "can't run policy" in self.message

    @property
    def finding(self) -> str:
        """The message with what was found first. CrossGuard starts it with the policy's description."""
        description, _, found = self.message.partition("\n")
        if found and self.policy in POLICIES:  # Our own findings are whole without the description.
            return found
        return f"{found} ({description})" if found else description

    def __str__(self) -> str:
        return f"{self.policy}: {self.finding}"


class KarpenterPlan(Record):
    """What Karpenter may make for a pool."""

    sizes: list[str]
    """With patterns as config has them."""
    max_nodes: int
    node_monthly_usd: Cost
    """One node, from the cheapest size to the dearest."""
    unpriced_sizes: list[str]
    """Those that a pattern matches and the costs leave out, as the region has no price for them."""


class PoolPlan(Record):
    """What becomes of the pool under one key, in all of its generations."""

    name: str
    action: Action
    cloud_name: str
    monthly_usd: Cost
    monthly_usd_before: Cost
    nodes: int = 0
    """The live nodes that the action touches; for `create`, the new ones."""
    causes: list[Cause] = Field(default_factory=list)
    notes: list[str] = Field(default_factory=list)
    evicts_outside_budgets: bool = False
    steps: list[Step] = Field(default_factory=list)
    nodes_to_remove: list[str] = Field(default_factory=list)
    """The nodes that a shrink drains and removes."""
    image: Change | None = None
    """The node image before and after, if the nodes are renewed with another that the cloud can name."""
    prices: list[PriceSource] = Field(default_factory=list)
    """The region and date of the prices behind its costs."""
    renewed_by: list[str] = Field(default_factory=list)
    """The settings whose edit rolls or replaces it. Others may change along with them."""
    karpenter: KarpenterPlan | None = None
    """Set if Karpenter makes its nodes after the edit."""
    monthly_usd_now: Cost | None = None
    """What its live nodes cost, if Karpenter made any of them."""
    already_gone: bool = Field(default=False, exclude=True)
    """The pool that it deletes is in the state alone."""
    retained: list[str] = Field(default_factory=list, exclude=True)
    """The cloud names of its generations that leave the stack and keep running."""


class ClusterPlan(Record):
    """What becomes of one cluster. `action` is that of its own resources, apart from its pools."""

    name: str
    cloud: str
    action: Action
    base_usd: Cost = Field(exclude=True)
    """The control plane, and any bootstrap node."""
    base_usd_before: Cost = Field(exclude=True)
    pools: list[PoolPlan] = Field(default_factory=list)
    causes: list[Cause] = Field(default_factory=list)
    steps: list[Step] = Field(default_factory=list)
    disrupted: list[Disruption] = Field(default_factory=list, exclude=True)
    """Edits in place that evict pods without asking their PodDisruptionBudgets. Only `blockers` refuse."""
    workloads: list[dict[str, Any]] | None = None
    """As `nodepools fit` gives them, if workloads were given."""
    blockers: list[WorkloadProblem] = Field(default_factory=list)
    """What the program refuses the edit for, and what it would refuse it for but for `--allow-disruption`."""
    warnings: list[WorkloadProblem] = Field(default_factory=list)
    moves: list[WorkloadMove] = Field(default_factory=list)
    peak_nodes: int | None = None
    unchecked: str | None = None
    """Why the live workloads could not be read."""
    upgrade: ClusterUpgrade | None = None
    quota: Quota | None = None
    access: list[Grant] = Field(default_factory=list)
    """The access that is gained. What is lost or narrowed is not listed."""
    irreversible: list[str] = Field(default_factory=list)
    """A sentence for each change that no later edit can undo."""
    allowed: list[WorkloadProblem] = Field(default_factory=list)
    """The blockers and warnings that `drain.allowDisruption` lifts."""
    fates: list[WorkloadFate] = Field(default_factory=list)
    """What becomes of every running pod on a node that leaves or is renewed."""
    workload_caveats: list[str] = Field(default_factory=list)
    """What `nodepools fit` could not count among the given workloads."""

    def blockers_in_force(self, *, allow_disruption: bool) -> list[WorkloadProblem]:
        return Preflight(blockers=self.blockers).blockers_in_force(allow_disruption=allow_disruption)

    @computed_field
    @property
    def disruptions(self) -> list[str]:
        return [f"{item.pool}: {item.reason}" for item in self.disrupted]

    @property
    def changes(self) -> bool:
        return self.action != "none" or any(pool.action != "none" for pool in self.pools)

    @computed_field
    @property
    def monthly_usd(self) -> Cost:
        return self.base_usd + total(pool.monthly_usd for pool in self.pools)

    @computed_field
    @property
    def monthly_usd_before(self) -> Cost:
        return self.base_usd_before + total(pool.monthly_usd_before for pool in self.pools)

    @property
    def misfits(self) -> list[dict[str, Any]]:
        """The given workloads that have no room, or may not start."""
        return [workload for workload in self.workloads or () if not workload["fits"]]

    @property
    def workload_problems(self) -> list[str]:
        """Why the given workloads fail the plan, each with its fix."""
        found = [
            f"{item['name']} has nowhere to run on {self.name}: {item['reason']}"
            if item["reason"]
            else f"{item['name']} may not start on {self.name}: {' '.join(item['notes'])}"
            for item in self.misfits
        ]
        return found + [f"on {self.name}: {caveat}" for caveat in self.workload_caveats]

    @model_serializer(mode="wrap")
    def _serialize(self, everything: SerializerFunctionWrapHandler) -> Any:
        """The keys about given workloads are there only if some were given."""
        fields = everything(self)
        if self.workloads is None:
            del fields["workloads"], fields["workloadCaveats"]
        return fields


def describe(cluster: str, *alike: WorkloadProblem) -> str:
    """One line for problems that differ only in their workloads."""
    first = alike[0]
    where = f"{cluster}/{first.pool}" if first.pool else cluster
    if first.whole_cluster:
        return f"{'pool' if first.pool else 'cluster'} {where}: {first.reason}"
    *others, last = (item.workload for item in alike)
    who = f"each of {', '.join(others)} and {last}" if others else last
    return f"{who} on {where}: {first.reason}"


class Plan(Record):
    """One stack's plan. It is partial if the preview stopped on `errors` or a blocking violation."""

    stack: str
    clusters: list[ClusterPlan] = Field(default_factory=list)
    steps: list[Step] = Field(default_factory=list)
    """Changes outside every cluster."""
    violations: list[Violation] = Field(default_factory=list)
    drift: list[Drift] = Field(default_factory=list)
    warnings: list[str] = Field(default_factory=list)
    errors: list[str] = Field(default_factory=list)
    policies_ran: bool = Field(default=False, exclude=True)
    policy_config: str | None = None
    """The policy file, such as `policies/prod.json`. With none, each policy has its default level."""
    allow_disruption: bool = False
    """Whether it was made for an `up` with that flag."""
    refresh: bool = False
    """Whether it counts on reading the clouds first."""
    locked: bool = False
    """A run that may be alive holds the stack, so there was no preview. `errors` has the way out."""
    reported: dict[str, Problem] = Field(default_factory=dict, exclude=True)
    """The problem behind each of `warnings` that the program's reports hold too."""
    findings: dict[str, list[str]] = Field(default_factory=dict, exclude=True)
    """What to show in place of one of `errors`: the mistakes that it lists, and no violation."""
    _files_digest: str = ""
    """Of the project as the command read it before the preview. It is private: config may hold secrets."""
    _config_digest: str = ""
    """Of the clusters that the engine gave the program."""

    @classmethod
    def failed(cls, stack: str, error: str, cause: Exception | None) -> "Plan":
        """The plan of a stack that could not be previewed."""
        findings = {error: list(map(str, cause.findings))} if isinstance(cause, FileError) else {}
        return cls(stack=stack, errors=[error], findings=findings)

    @computed_field
    @property
    def preview_ok(self) -> bool:
        """The preview ran to its end and the policies pass, so the plan is whole."""
        return not self.errors and not any(violation.blocks for violation in self.violations)

    @computed_field
    @property
    def ok(self) -> bool:
        """Whether `up` with the same flags would go on, and any workloads fit. If not, `refusal` says why."""
        return self.refusal() is None

    @computed_field
    @property
    def changes(self) -> bool:
        return bool(self.steps) or any(cluster.changes for cluster in self.clusters)

    def blockers(self, *, allow_disruption: bool | None = None) -> list[str]:
        """Those in force, with the plan's own flag unless another is given."""
        allowed = self.allow_disruption if allow_disruption is None else allow_disruption
        return [
            describe(cluster.name, item)
            for cluster in self.clusters
            for item in cluster.blockers_in_force(allow_disruption=allowed)
        ]

    def refusal(self, *, allow_disruption: bool | None = None) -> str | None:
        """Why `up` would refuse this plan, or None if it would go on."""
        if self.locked:
            return "\n".join(self.errors)
        if not self.preview_ok:
            violations = [str(item) for item in self.violations if item.blocks]
            return "\n".join(["the preview failed, and nothing was changed:", *self.errors, *violations])
        if lasting := self.blockers(allow_disruption=True):
            return "\n  - ".join(["nothing was changed, as the edit is blocked:", *lasting])
        if problems := [problem for cluster in self.clusters for problem in cluster.workload_problems]:
            return "\n  - ".join(["nothing was changed, as the workloads are not known to fit:", *problems])
        if disruptive := self.blockers(allow_disruption=allow_disruption):
            heading = "nothing was changed, as this may disrupt workloads; pass --allow-disruption to go on:"
            return "\n  - ".join([heading, *disruptive])
        return None

    def to_json(self) -> dict[str, Any]:
        """The verdict comes before the clusters, for whoever reads the top of a long plan."""
        fields = super().to_json()
        clusters = fields.pop("clusters")
        return fields | {"refusal": self.refusal(), "clusters": clusters}
