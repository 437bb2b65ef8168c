"""Which of an edit's replacements are staged, which take an edit back, and where each one stands."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from nodepools.discovery.changes import Changes, PoolChange
from nodepools.discovery.live import LivePool
from nodepools.discovery.waves import WaveMark, waves_back
from nodepools.handover.pools import in_pools
from nodepools.handover.rollout import command, state
from nodepools.handover.rollout.state import RolloutState, Stage
from nodepools.kube import objects
from nodepools.kube.client import Kube, Object
from nodepools.run.report import Preflight
from nodepools.spec import Finding, Pool, Rollout


@dataclass
class StagedPool:
    """A pool in config, and those that it takes over from. Pools go by their cloud names."""

    pool: Pool
    old: list[LivePool]
    new: LivePool | None
    origin: str
    """The pool that ran the pods before the edit. After a revert, that is the pool in config."""
    latest: RolloutState | None
    serial: int

    @property
    def settings(self) -> Rollout:
        return self.pool.spec.rollout

    @property
    def target(self) -> str:
        return self.pool.cloud_name

    @property
    def reverts(self) -> bool:
        return self.origin == self.target

    @property
    def staged(self) -> bool:
        """Whether it goes by stages. A revert never does: a failure would send pods to the bad pool."""
        return self.settings.staged and not self.reverts

    @property
    def stage(self) -> Stage | None:
        """None until a run has begun to move pods to this pool."""
        return self.latest.stage if self.latest and self.latest.target == self.target else None

    @property
    def abandoned(self) -> bool:
        """Whether a run stopped while it had pods on a new pool that is no longer in config."""
        return self.stage is None and self.latest is not None and self.latest.stage in state.UNFINISHED

    @property
    def lost_nodes(self) -> bool:
        """Whether the waves of an earlier run have left the origin short of nodes."""
        return waves_back([*self.old, self.new] if self.new else self.old) is not None

    @property
    def in_waves(self) -> bool:
        return self.settings.max_surge is not None or self.lost_nodes

    def is_fresh(self, changes: Changes) -> bool:
        """Whether the pool in config has run no pods of its own, as one under another key may have."""
        is_made_now = changes.pools[self.pool.key].live is None
        return is_made_now or all(pool.had_key(self.pool.key) for pool in self.old)

    def is_old(self, node: Object) -> bool:
        return in_pools(self.old)(node)

    def is_new(self, node: Object) -> bool:
        return self.new is not None and in_pools([self.new])(node)

    def has(self, node: Object) -> bool:
        return self.is_old(node) or self.is_new(node)

    def is_origin(self, node: Object) -> bool:
        return in_pools(pool for pool in (*self.old, self.new) if pool and pool.name == self.origin)(node)

    def describe(self) -> str:
        """What the next `up` does, for a plan."""
        settings = self.settings
        if self.stage == "rolling-back":
            return f"staged: a stage has failed, so `up` moves the pods back to {self.origin} and stops"
        if self.stage == "passed":
            return "staged: every stage has passed"
        after = []
        if settings.soak_minutes:
            after.append(f"soak {settings.soak_minutes:g} min")
        if settings.check:
            after.append("check")
        if not settings.canary_nodes:
            return f"staged: {', '.join(['all nodes', *after])}"
        rest = ", ".join(["the rest", *after])
        if self.stage == "rest":
            return f"staged: the canary has passed; {rest}"
        canary = f"{settings.canary_nodes} canary node{'s' if settings.canary_nodes > 1 else ''}"
        return f"staged: {', '.join([canary, *after])}; then {rest}"


def any_staged(changes: Changes) -> bool:
    """Whether the edit may have a staged replacement. Only the nodes can tell if it is a revert."""
    return any(change.predecessor and change.pool.spec.rollout.staged for change in changes.pools.values())


def find(changes: Changes, live: Mapping[str, LivePool], nodes: list[Object]) -> Iterator[StagedPool]:
    """`changes` is from the start of the run, and `live` has the pools that the cloud has now."""
    for change in changes.pools.values():
        if change.replaces:
            yield _replacement(change, list(change.replaces), live.get(change.pool.cloud_name), nodes)


def _replacement(
    change: PoolChange, old: list[LivePool], new: LivePool | None, nodes: list[Object]
) -> StagedPool:
    # A pool that this run makes cannot be the one that the pods came from.
    candidates = {pool.name: pool for pool in (*old, change.live) if pool}
    members = [node for node in nodes if in_pools([*old, new] if new else old)(node)]
    latest = state.read(members, change.pool.cluster.owner)
    serial = latest.serial if latest else 0
    if latest is None or latest.origin not in candidates:
        origin = min(candidates, key=lambda name: _seniority(candidates[name], members))
        return StagedPool(change.pool, old, new, origin, None, serial)
    origin = latest.origin
    passed_on = latest.stage == "passed" and latest.target in candidates
    if passed_on and change.pool.cloud_name not in (latest.origin, latest.target):
        origin = latest.target
    return StagedPool(change.pool, old, new, origin, latest, serial)


def _seniority(pool: LivePool, nodes: list[Object]) -> tuple[bool, float]:
    """The lowest ran the pods first: the pool that waves have marked, or else that with the oldest node."""
    joined = (objects.created(node) for node in nodes if in_pools([pool])(node))
    return WaveMark.of(pool) is None, min(joined, default=math.inf)


async def annotate(found: Preflight, changes: Changes, kube: Kube | None) -> None:
    """Adds the stages to the result of the check. `kube` is None if the cluster cannot be reached."""
    if any_staged(changes) and changes.live:
        nodes = await kube.list("nodes") if kube else []
        staged = [item for item in find(changes, changes.live.pools, nodes) if item.staged]
        found.staged = {item.pool.key: item.describe() for item in staged}
        found.checks_due = [item.pool.key for item in staged if item.stage not in ("passed", "rolling-back")]
        # The blockers are of the way forward, which the next run does not take.
        if any(item.stage == "rolling-back" for item in staged):
            found.blockers = []


def check_findings(changes: Changes, found: Preflight | None) -> Iterator[Finding]:
    """A check that cannot start is an error if this edit would run it, and otherwise a warning."""
    for key, pool in changes.cluster.pools.items():
        check = pool.spec.rollout.check
        if check and (reason := command.why_cannot_start(check[0])):
            path = (changes.cluster.key, "pools", key, "rollout", "check")
            if found and key in found.checks_due:
                yield Finding("error", "refused", path, f"the check cannot start: {reason}")
            else:
                yield Finding(
                    "warning", "refused", path, f"the check could not start if it were due: {reason}"
                )
