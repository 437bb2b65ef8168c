"""What the stack's rules and policies allow a pool to become."""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from nodepools.spec import Cluster, Pool, PoolSpec, rules
from nodepools.spec.policy_config import PolicyConfig
from nodepools.spec.policy_options import matches
from nodepools.spec.rules.reporter import Reporter, RuleResult
from nodepools.spec.stackfile import StackFile
from nodepools_cli.rightsize.candidates import with_pools


class Minimum(NamedTuple):
    nodes: int
    kind: str
    reason: str


class Limits:
    """An edit may bring no new error, warning or advisory, and must meet each mandatory policy."""

    def __init__(self, cluster: Cluster, stack: StackFile | None) -> None:
        self._cluster = cluster
        self._policies = stack.policy_config if stack and stack.policy_config else PolicyConfig()
        others = [each for each in stack.clusters.values() if each.key != cluster.key] if stack else []
        self._nodes_elsewhere = sum(pool.max for each in others for pool in each.pools.values())
        self._known = {(f.severity, f.code, f.path[1:]) for f in rules.check(cluster)}
        self._pools = dict(cluster.pools)
        self._allowed_sizes = {k: self._policy("allowed-sizes", p) for k, p in self._pools.items()}
        self._pool_problems: dict[object, str | None] = {}
        self.kept_nodes: dict[str, int] = {}
        """By pool, the nodes that it keeps for pods whose needs are not known."""

    def accept(self, key: str, spec: PoolSpec) -> None:
        """Judge other pools' edits with this one made, as some limits are on all pools together."""
        self._pools[key] = Pool(key, spec, self._cluster)

    def minimum(self, pool: Pool, *, needed: bool, zonal: bool) -> Minimum:
        """The fewest nodes, whatever their size. `needed` says that some pods can run nowhere else.

        `zonal` says that some need a certain zone, which the cloud must then have no way to leave empty.
        """
        kept = Minimum(
            self.kept_nodes[pool.key], "requests", "it keeps its nodes for pods whose needs are not known"
        )
        if not (needed or pool.min):
            return kept if kept.nodes else Minimum(0, "minimum", "no pod needs this pool")
        found = [Minimum(1, "minimum", "a pool keeps at least one node")]
        if pool.spec.autoscale:
            found.append(Minimum(pool.min, "autoscale", f"autoscale.min is {pool.min}"))
        elif pool.is_system and (policy := self._policy("system-pool-size", pool)):
            mandatory, options = policy
            least = int(options["minNodes"] if mandatory else min(options["minNodes"], pool.min))
            found.append(Minimum(least, "policy", f"the policy system-pool-size asks for {least} nodes"))
        spanned = self._cluster.cloud.node_model().likely_zones(pool) if zonal else pool.spec.zones
        if zones := min(len(spanned), pool.max):
            found.append(Minimum(zones, "zones", f"it keeps a node in each of {zones} zones"))
        found.append(kept)
        if zonal:  # New nodes could otherwise miss the zone that a pod needs.
            found.append(Minimum(len(spanned), "zones", f"it needs a node in each of {len(spanned)} zones"))
        return max(found, key=lambda each: each.nodes)

    def allows_sizes(self, pool: Pool, sizes: tuple[str, ...]) -> bool:
        if not (policy := self._allowed_sizes[pool.key]):
            return True
        mandatory, options = policy
        return (
            not options["sizes"]
            or (sizes == pool.sizes and not mandatory)
            or all(matches(size, options["sizes"]) for size in sizes)
        )

    def problem(self, key: str, spec: PoolSpec) -> str | None:
        """Why the pool cannot have these settings, if it cannot."""
        cluster = with_pools(self._cluster, {k: pool.spec for k, pool in self._pools.items()} | {key: spec})
        pool = cluster.pools[key]
        if (edit := (key, spec.size, pool.count, pool.min, pool.max)) not in self._pool_problems:
            self._pool_problems[edit] = self._first_new(rules.evaluate_pool(pool))
        if problem := self._pool_problems[edit]:
            return problem
        cluster.cloud.rules().check_cluster(cluster, report := Reporter())
        return self._first_new(report.results) or self._over_ceiling(pool, cluster.pools)

    def _first_new(self, results: Iterable[RuleResult]) -> str | None:
        findings = (result.finding for result in results)
        return next((f.message for f in findings if (f.severity, f.code, f.path) not in self._known), None)

    def _over_ceiling(self, pool: Pool, pools: Mapping[str, Pool]) -> str | None:
        if not (policy := self._policy("node-ceiling", pool)):
            return None
        mandatory, options = policy
        grows = pool.max > self._cluster.pools[pool.key].max
        each, total = options["maxNodesPerPool"], options["maxNodes"]
        if each is not None and pool.max > each and (grows or mandatory):
            return f"the policy node-ceiling allows a pool {each} nodes"
        if total is not None and grows and self._nodes_elsewhere + sum(p.max for p in pools.values()) > total:
            return f"the policy node-ceiling allows the stack {total} nodes"
        return None

    def _policy(self, name: str, pool: Pool) -> tuple[bool, Mapping[str, Any]] | None:
        """Whether the policy is mandatory for the pool, and its options. None if it does not apply."""
        level = self._policies.level_for(name, f"{self._cluster.key}/{pool.key}", self._cluster)
        return None if level == "disabled" else (level != "advisory", self._policies.options(name))
