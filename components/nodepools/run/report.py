"""What the program tells the `nodepools` command about its clusters. It imports no Pulumi."""

import json
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, Literal, cast

from pydantic import Field, computed_field

from nodepools.problem import Problem
from nodepools.record import Record, SharedRecord
from nodepools.run.upgrade_report import Change, ClusterUpgrade, Outdated
from nodepools.spec.drain import Drain
from nodepools.spec.prices import Cost

PROJECT_DIR = "NODEPOOLS_PROJECT_DIR"
"""For a kubeconfig's plugin that reads the stack's config, and is not run from the project's folder."""
Fate = Literal["moves", "finishes", "goes with its node", "may be lost"]
_FINDINGS_FILE = "findings"
_MOST_NAMED = 10
WRITTEN_SIZE = "sizeAsWritten"
"""Among the settings of a pool whose `size` has a pattern. There, `size` itself has what that matches."""


def written_sizes(settings: Mapping[str, Any]) -> list[str]:
    return list(settings.get(WRITTEN_SIZE) or settings.get("size") or ())


class KarpenterStatus(Record):
    """The nodes that Karpenter has made for a pool. The command adds the costs."""

    nodes_by_size: dict[str, int]
    drifted: list[str]
    """The nodes that Karpenter would replace, but for our budget."""
    monthly_usd: Cost | None = None
    """From no node to `max` of the dearest size."""
    monthly_usd_now: Cost | None = None


class PoolStatus(SharedRecord):
    """A live pool. `name` is its config key, or for a pool that is not ours its cloud name."""

    INTERNAL = ("id", "settings", "zones")

    name: str
    cloud_name: str
    role: str
    nodes: int
    in_config: bool
    status: str
    version: str | None = None
    image: str | None = None
    """It and `version` are None if the cloud does not say, as for an Auto Scaling group that is not ours."""
    id: str = ""
    settings: dict[str, Any]
    zones: list[str] = Field(default_factory=list)
    """Those that its nodes may be in. Empty if the cloud does not say."""
    karpenter: KarpenterStatus | None = None

    @property
    def sizes(self) -> list[str]:
        """With patterns as config has them."""
        return written_sizes(self.settings)

    @computed_field
    @property
    def size(self) -> str:
        return ",".join(self.sizes)

    @computed_field
    @property
    def taints(self) -> list[str]:
        return list(self.settings.get("taints", ()))

    @computed_field
    @property
    def labels(self) -> dict[str, str]:
        return dict(self.settings.get("labels", {}))

    @computed_field
    @property
    def min(self) -> int:
        return cast(int, self.settings.get("min", self.nodes))

    @computed_field
    @property
    def max(self) -> int:
        return cast(int, self.settings.get("max", self.nodes))


class Disruption(Record):
    """An edit in place that evicts pods without asking their PodDisruptionBudgets."""

    pool: str
    reason: str


class Drift(Record):
    """Something that was done by hand, or left behind by a run that stopped."""

    cluster: str
    pool: str
    """Empty where the cluster's own settings were changed."""
    cloud_name: str
    kind: Literal["changed", "added", "deleted", "leftover", "unfinished"]
    """AKS's `default` pool may be a `leftover`, and a handover `unfinished`."""
    differences: list[str] = Field(default_factory=list)

    @property
    def remedy(self) -> str:
        """A sentence on what a refresh would undo. Empty if it would undo nothing."""
        if self.kind not in ("changed", "deleted"):
            return ""
        return f"A run with --refresh puts {'it back' if self.pool else 'back what can change in place'}."

    def __str__(self) -> str:
        what = {
            "leftover": "was not deleted after the first deployment; run `nodepools up`",
            "unfinished": "is part-way through a handover, and may be cordoned; run `nodepools up`",
        }.get(self.kind, f"was {self.kind} by hand")
        where = f"{self.cluster}/{self.pool}" if self.pool else self.cluster
        return "; ".join([f"{where} {what}", *self.differences])


class WorkloadProblem(SharedRecord):
    """A blocker or a warning: the problems that an edit means for one workload, or for the whole cluster."""

    INTERNAL = ("problems", "wholeCluster", "overridable", "consentLifts")

    workload: str
    """`namespace/name` of the top controller, or `cluster/<key>`."""
    pool: str = ""
    problems: list[Problem]
    whole_cluster: bool = False
    overridable: bool = False
    """True for a blocker of an edit in place (labels, taints, a shrink, a roll), which the flag lifts."""
    consent_lifts: bool = False
    """True for a blocker that naming the workload in `drain.allowDisruption` would lift."""

    @classmethod
    def of_cluster(cls, *problems: Problem, pool: str = "", overridable: bool = False) -> "WorkloadProblem":
        """For problems whose subject is a cluster's key."""
        return cls(
            workload=f"cluster/{problems[0].subject}",
            pool=pool,
            problems=list(problems),
            whole_cluster=True,
            overridable=overridable,
        )

    @computed_field
    @property
    def reason(self) -> str:
        """The words that follow the workload's name."""
        text = ". It also ".join(problem.sentence for problem in self.problems)
        if self.consent_lifts:
            text += ". Or, if it may be lost, name it in `drain.allowDisruption`"
        return text

    def __str__(self) -> str:
        where = f" on pool {self.pool}" if self.pool else ""
        return f"{self.workload}{where}: {self.reason}"


class _WorkloadPods(Record):
    """The pods of one workload that leave one pool's nodes."""

    workload: str
    pool: str
    pods: int


class WorkloadMove(_WorkloadPods):
    """How our drain moves such pods."""

    extra_pods: int = 0
    """How many new pods start at once before the old ones go. With 0, each is evicted first."""
    reason: str = ""
    """Why they are evicted first."""


def ways(moves: Iterable[WorkloadMove]) -> Iterator[str]:
    """For a plan: a line for the workloads that start a new pod first, and one for each reason not to."""
    by_reason: dict[str, list[str]] = {}
    for move in sorted(moves, key=lambda move: (move.reason, move.workload)):
        by_reason.setdefault(move.reason, []).append(move.workload)
    for reason, workloads in by_reason.items():
        names = list(dict.fromkeys(workloads))
        if len(names) > _MOST_NAMED + 1:
            names[_MOST_NAMED:] = [f"and {len(names) - _MOST_NAMED} more"]
        lead = f"evicted first, as {reason}" if reason else "new pod first"
        yield f"{lead}: {', '.join(names)}"


class WorkloadFate(_WorkloadPods):
    """What becomes of such pods."""

    fate: Fate


class Preflight(Record):
    """What the live cluster says of an edit, before anything is made."""

    blockers: list[WorkloadProblem] = Field(default_factory=list)
    warnings: list[WorkloadProblem] = Field(default_factory=list)
    allowed: list[WorkloadProblem] = Field(default_factory=list)
    """What would be a blocker or a warning, if `drain.allowDisruption` did not name the workload."""
    moves: list[WorkloadMove] = Field(default_factory=list)
    fates: list[WorkloadFate] = Field(default_factory=list)
    """Every running pod on a node that leaves or is renewed is counted in exactly one."""
    disruptions: list[Disruption] = Field(default_factory=list)
    """The edits in place that would evict some running pod outside its budget."""
    peak_nodes: int | None = None
    """The most nodes that the cluster will have at once."""
    nodes_to_remove: dict[str, list[str]] = Field(default_factory=dict)
    """For each pool that shrinks, by key, the nodes to drain and remove."""
    staged: dict[str, str] = Field(default_factory=dict)
    """For each pool whose replacement is staged, by key, the stages that are left."""
    checks_due: list[str] = Field(default_factory=list)
    """The keys of those pools whose `rollout.check`, if they have one, has yet to run."""
    abandoned: dict[str, list[str]] = Field(default_factory=dict)
    """By the key of a pool that shrinks or rolls, the workloads that `--allow-disruption` gives up."""
    unchecked: str | None = None
    """Why the cluster could not be read. That is among the `blockers` too."""

    def blockers_in_force(self, *, allow_disruption: bool) -> list[WorkloadProblem]:
        """The verdict: `up` goes on exactly if this is empty."""
        return [item for item in self.blockers if not (item.overridable and allow_disruption)]

    def abandoned_workloads(self, *, allow_disruption: bool) -> set[str]:
        """The names of the workloads that a run with or without that flag gives up."""
        return set().union(*self.abandoned.values()) if allow_disruption else set()


class ReplacedPool(Record):
    """One pool's part in `nodes replace`."""

    name: str
    nodes: list[str]
    """The named nodes that it still had when the run began."""
    resumed: bool
    volume_zones: list[str]
    """The zones in which volumes need a new node."""
    added: list[str] = Field(default_factory=list)
    """Afterwards: the nodes that joined during the run, and stay."""


class NodeReplacement(Record):
    pools: list[ReplacedPool]
    done: bool = False
    unready: dict[str, str] = Field(default_factory=dict)
    """Afterwards: the workloads that were short of pods before the drain and still are, with the cause."""
    degraded: list[str] = Field(default_factory=list)
    """Afterwards: what is wrong with each workload that has fewer ready pods than it had."""


class LastLook(Record):
    """What the command checks at the very end of an update."""

    expected: dict[str, tuple[int, int]]
    """The ready and the wanted pods that each workload had, by its key."""
    drain: Drain
    abandoned: list[str]
    """The workloads that this run's `--allow-disruption` gave up."""


class PoolWaves(Record):
    """A replacement in waves."""

    words: str
    first_nodes: int
    """How many nodes the new pool has before any old one goes."""
    removed_nodes: int
    """How many old ones have gone by the time that it has all of its own."""


class ClusterReport(Record):
    """`id` and `version` are None until the cloud has the cluster."""

    key: str
    cloud: str
    name: str
    owner: str = ""
    region: str | None = None
    id: str | None = None
    version: str | None = None
    pools: list[PoolStatus] = Field(default_factory=list)
    predecessors: dict[str, str] = Field(default_factory=dict)
    """The pool that each new one takes over from, both by cloud name."""
    node_counts: dict[str, int] = Field(default_factory=dict)
    """How many nodes each pool in config is asked to have, by cloud name."""
    waves: dict[str, PoolWaves] = Field(default_factory=dict)
    """By the cloud name of each pool that gets its nodes in waves."""
    to_drain: list[str] = Field(default_factory=list)
    """The cloud names of the pools that the program drains before the engine deletes them."""
    retained: list[str] = Field(default_factory=list)
    """The cloud names of the pools that leave the stack and keep running."""
    rolled: list[str] = Field(default_factory=list)
    """The cloud names of the pools in config whose nodes the cloud renews."""
    remade: list[str] = Field(default_factory=list)
    """The cloud names of the pools that a stopped run deleted, and that are made again."""
    disruptions: list[Disruption] = Field(default_factory=list)
    drift: list[Drift] = Field(default_factory=list)
    unread: list[str] = Field(default_factory=list)
    """What could not be read, and why. `drift` is complete only if this is empty."""
    gone: bool = False
    """Whether the stack has deployed the cluster, and the cloud does not have it."""
    never_deployed: bool = False
    """Whether the stack has yet to deploy this entry."""
    preflight: Preflight | None = None
    """None when the edit moves no pod, so that there was nothing to check."""
    replacement: NodeReplacement | None = None
    """Only for the cluster of a `nodes replace`."""
    upgrade: ClusterUpgrade | None = None
    images: dict[str, Change] = Field(default_factory=dict)
    """For each edited pool whose nodes would boot another image if they were renewed, by key."""
    outdated: Outdated | None = None
    """Only for `nodepools outdated`."""
    last_look: LastLook | None = None
    """Set once a handover or a roll has ended."""
    nodes_marked: bool = False
    """True from just before this run cordons or annotates a node, until it has undone that."""
    removing_nodes: list[str] = Field(default_factory=list)
    """The drained nodes that the cloud has been asked to delete. They must stay cordoned."""

    def warnings(self) -> Iterator[Problem]:
        """What the program warns of in Pulumi's log, where each reason stands alone."""
        for item in self.disruptions:
            reason = f"{item.pool}: this evicts pods outside their disruption budgets: {item.reason}"
            yield Problem("disruption", item.pool, reason)
        for found in self.drift:
            if found.remedy:
                what = f"pool {found.pool}" if found.pool else "the cluster"
                reason = "; ".join([f"{what} was {found.kind} by hand", *found.differences])
                yield Problem("drift", found.cloud_name, f"{reason}. {found.remedy}")
        for what in self.unread:
            reason = f"some settings were not compared with the cloud. Could not read {what}"
            yield Problem("unread", self.key, reason)
        for name in self.remade:
            yield Problem("remade", name, f"{name} was deleted by a run that stopped, and is made again")
        for name in self.retained:
            reason = f"{name} was deployed with `retain`: it leaves this stack, and keeps running"
            yield Problem("retained", name, reason)

    def save(self, folder: str) -> None:
        """Write it in one step, since the run may be killed at any moment."""
        partial = Path(folder, f"{self.owner}.partial")
        partial.write_text(self.model_dump_json(), encoding="utf-8")
        partial.replace(partial.with_suffix(".json"))


def load_reports(folder: Path) -> list[ClusterReport]:
    reports = (ClusterReport.model_validate_json(path.read_bytes()) for path in folder.glob("*.json"))
    return sorted(reports, key=lambda report: report.key)


def save_findings(folder: str, error: str, findings: list[str]) -> None:
    """Hand the command the mistakes for which the program refuses a config."""
    Path(folder, _FINDINGS_FILE).write_text(json.dumps({error: findings}), encoding="utf-8")


def load_findings(folder: Path) -> dict[str, list[str]]:
    """The findings, by the text of the error that lists them.

    They stand in for that very text only, so they never show what the engine has blanked out of its log.
    """
    file = folder / _FINDINGS_FILE
    return dict(json.loads(file.read_bytes())) if file.exists() else {}
