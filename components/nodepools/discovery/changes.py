"""What a run means for each pool: which are new, which go, and which takes over from which."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

from nodepools.discovery import names
from nodepools.discovery.cluster_settings import ClusterSettings
from nodepools.discovery.live import LiveCluster, LivePool, tag_map
from nodepools.discovery.replacement import ReplaceProgress
from nodepools.discovery.settings import Difference, differences, pool_drift, pool_settings
from nodepools.discovery.state import Outputs, State
from nodepools.discovery.successors import Successors, waves_from
from nodepools.discovery.unread import Unread
from nodepools.discovery.updates import Selectors
from nodepools.discovery.waves import Waves
from nodepools.spec import Cluster, Pool
from nodepools.spec.generation import short_hash
from nodepools.spec.grants import at
from nodepools.spec.resolved import ADOPTED_TAG, HANDOVER_TAG, RETAIN_TAG


class Size(NamedTuple):
    min: int
    max: int
    nodes: int


@dataclass
class PoolChange:
    """One wanted pool, beside what state and the cloud hold of it."""

    pool: Pool
    live: LivePool | None
    recorded: Outputs | None
    """The provider resource's outputs in state."""
    deployed: dict[str, Any] | None
    """The settings of its last successful deployment."""
    predecessor: LivePool | None = None
    replaces: Sequence[LivePool] = ()
    """More than its predecessor, if an earlier replacement stopped and the pool was then edited again."""
    waves: Waves | None = None
    """Set while the pool has yet to get its nodes by waves."""
    waves_from: Sequence[str] = ()
    """If the provider was last sent the size of a wave: the cloud names of the pools that were to shrink."""
    rolls: bool = False
    """Whether this run has the cloud renew the live nodes, as for a new version or launch template."""
    is_sent: bool = True
    """Whether this run sends the pool's labels and taints. If not, those changed by hand stay."""
    remade: bool = False
    """Whether a run that stopped has deleted it and left it in state, so that it must be made again."""
    removed_labels: dict[str, str] = field(default_factory=dict)
    """The labels that this run takes off its nodes itself, since the cloud would leave them."""
    resource_drift: list[Difference] = field(default_factory=list)
    """What was done by hand to the resources beside the pool's own, such as its launch template."""

    @property
    def name(self) -> str:
        return names.logical(self.pool.cloud_name, self.pool.cluster.owner)

    @cached_property
    def settings(self) -> dict[str, Any]:
        return pool_settings(self.pool)

    @property
    def was_leaving(self) -> bool:
        """Whether an earlier run began to drain the live pool, and so may have capped or emptied it."""
        return (
            self.live is not None and HANDOVER_TAG in self.live.tags and ReplaceProgress.of(self.live) is None
        )

    @property
    def nodes(self) -> int:
        """The node count to end with: the live one, or the predecessor's, within this pool's bounds."""
        if self.waves:
            return self.waves.size
        # Karpenter takes away the nodes that a run which stopped has left empty.
        if self.live and self.predecessor and (self.was_leaving or self.pool.is_karpenter):
            return self.pool.clamp(max(self.live.nodes, self.predecessor.nodes))
        source = self.live or self.predecessor
        return self.pool.clamp(source.nodes) if source else self.pool.count

    @property
    def size(self) -> Size:
        """What the provider is sent. For a pool in waves that is the size it has, or its first wave."""
        pool, live, waves = self.pool, self.live, self.waves
        if waves is None:
            return Size(pool.min, pool.max, self.nodes)
        if live is None:
            fewest = 1 if pool.is_system and pool.cloud.requires_system_pool else 0
            nodes = max(waves.room(waves.old_nodes), fewest)
            return Size(nodes, waves.maximum(nodes, waves.old_nodes), nodes)
        if pool.autoscales:
            return Size(min(live.settings["min"], live.nodes), max(live.settings["max"], 1), live.nodes)
        return Size(live.nodes, live.nodes, live.nodes)

    @property
    def size_lags(self) -> bool:
        """Whether state has the size from before waves, which resize a pool through the cloud's SDK."""
        return bool(self.waves_from)

    @property
    def excess_nodes(self) -> int:
        """How many of its live nodes this edit takes away."""
        return max(self.live.nodes - self.pool.max, 0) if self.live else 0

    @property
    def is_new(self) -> bool:
        """Whether this run makes it, or a run that made it for waves died before it could record that."""
        spec = self.pool.spec
        in_waves = spec.rollout.max_surge is not None and not spec.adopt
        return self.live is None or (in_waves and self.deployed is None)

    @property
    def importing(self) -> bool:
        """It is being adopted, or a run made it and died before recording it."""
        return self.live is not None and self.recorded is None

    @property
    def drift(self) -> list[Difference]:
        """What was changed by hand. The bounds that our own drain has lowered do not count."""
        if self.live is None or self.recorded is None:
            return []
        found = pool_drift(self.settings, self.deployed or self.settings, self.live)
        if self.waves or (self.predecessor and self.predecessor.name in self.waves_from):
            found = [item for item in found if item.path not in ("min", "max")]
        elif self.was_leaving:
            found = [item for item in found if not (item.path in ("min", "max") and item.live < item.wanted)]
        if self.deployed is None and self.rolls:  # After a roll that failed, the version is a pending edit.
            found = [item for item in found if item.path != "version"]
        return [*found, *self.resource_drift]

    @property
    def steady(self) -> bool:
        """Config, state and cloud agree, so nothing needs sending."""
        return (
            self.live is not None
            and self.deployed == self.settings
            and not differences(self.settings, self.live)
        )

    @property
    def tags(self) -> dict[str, str]:
        """The tags to send. An adopted pool keeps those that config never gave it."""
        if self.remade:
            # The engine replaces a resource only if some input differs from state.
            before = tag_map((self.recorded or {}).get("tags")).get(HANDOVER_TAG, "")
            return self.pool.tags | {HANDOVER_TAG: f"remade-{short_hash(before, 8)}"}
        if not (self.pool.spec.adopt and self.live):
            # Only the handover may remove its tag, once it has lifted its cordons.
            mark = self.live.tags.get(HANDOVER_TAG) if self.live else None
            would_be_sent = (
                self.is_sent
                or self.deployed != self.settings
                or HANDOVER_TAG in tag_map((self.recorded or {}).get("tags"))
            )
            return self.pool.tags | ({HANDOVER_TAG: mark} if mark and would_be_sent else {})
        ours = (self.deployed or {}).get("tags", {})
        return {key: tag for key, tag in self.live.tags.items() if key not in ours} | self.pool.tags


def _is_retained(state: State, pool: LivePool, name: str, recorded: Outputs) -> bool:
    """Whether the engine will leave this pool running. In doubt it will not, so that the pool is drained."""
    if state.retained_on_delete is not None:
        return (names.POOL_TYPES[pool.kind], name) in state.retained_on_delete
    # State never gets an adopted pool's tags.
    deployed = state.pool_settings(name) or {}
    adopted_and_retained = bool(deployed.get("adopt") and deployed.get("retain"))
    return adopted_and_retained or RETAIN_TAG in tag_map(recorded.get("tags"))


class RemovedLabels:
    """Records the labels that pools have lost, on a cloud that leaves them on the nodes.

    Once a pool is updated, only state knows which it had.
    A component's outputs can be saved once a run, so there are two. `due` lists the labels before any pool
    is updated, and `done` takes the same serial number once the nodes have lost them.
    """

    def __init__(self, cluster: Cluster, state: State) -> None:
        self._cluster = cluster
        self.due_name = names.logical("labels-due", cluster.owner)
        self.done_name = names.logical("labels-done", cluster.owner)
        due = state.get(names.REMOVED_LABELS, self.due_name)
        self.in_state = due is not None
        self.serial = int((state.get(names.REMOVED_LABELS, self.done_name) or {}).get("serial", 0))
        """That of the last removal which was finished."""
        self._unfinished = due.get("pools", {}) if due and due.get("serial", 0) > self.serial else {}

    def of(self, change: PoolChange) -> dict[str, str]:
        """Those that we gave the pool and that it will not have after this run, with their values."""
        if change.live is None or not self._cluster.cloud.node_model().keeps_removed_labels:
            return {}
        kept = change.pool.labels if change.is_sent else change.live.labels | change.pool.labels
        # A failed run may leave no settings on record. An adopted pool's state has others' labels too.
        deployed = change.deployed or (None if change.pool.spec.adopt else change.recorded) or {}
        ours = self._unfinished.get(change.pool.cloud_name, {}) | (deployed.get("labels") or {})
        return {key: change.live.labels.get(key, value) for key, value in ours.items() if key not in kept}


class Changes:
    """One cluster's config against its state and its cloud."""

    def __init__(self, cluster: Cluster, state: State, live: LiveCluster | None) -> None:
        self.cluster, self.state, self.live, self.run = cluster, state, live, state.run
        self.settings = ClusterSettings(cluster, state)
        self.removed_labels = RemovedLabels(cluster, state)
        self.last_run = state.last_run(cluster.owner)
        live_pools = live.pools if live else {}
        self.pools = {key: self._change(pool, live_pools) for key, pool in cluster.pools.items()}
        wanted = {pool.cloud_name for pool in cluster.pools.values()}
        self.to_delete: list[LivePool] = []
        """Pools that the engine deletes once the program has ended, and the `unrecorded` ones."""
        self.unrecorded: list[LivePool] = []
        """Pools that a killed run left out of state, which the program deletes itself."""
        self.retained: list[LivePool] = []
        """Pools that leave the state and stay in the cloud."""
        self.others: list[LivePool] = []
        self.resource_drift: list[Difference] = []
        """What was done by hand to the resources beside the cluster and its pools, such as add-ons."""
        self.unread = Unread()
        """What the cloud's component could not compare with the cloud."""
        self.serverless_removed: dict[str, Selectors] = {}
        """By name, the Fargate profiles that this run deletes, each with its namespaces and labels."""
        self.also_rolled: list[LivePool] = []
        """The pools that are not in config, and whose nodes the cloud renews in this run all the same."""
        for pool in live_pools.values():
            if pool.name in wanted:
                continue
            name = names.logical(pool.name, cluster.owner)
            if (recorded := state.get(names.POOL_TYPES[pool.kind], name)) is None:
                fate = self.unrecorded if self._was_left_behind(pool, name) else self.others
            else:
                fate = self.retained if _is_retained(state, pool, name, recorded) else self.to_delete
            fate.append(pool)
        self.to_delete += self.unrecorded
        Successors(cluster, state, self.pools, self.to_delete).assign()
        self.predict_updates()

    def _was_left_behind(self, pool: LivePool, name: str) -> bool:
        """Whether this stack began to make or to delete a pool. One taken out of state by hand stays."""
        component = self.state.get(names.POOL_COMPONENT, name)
        if component is None or pool.owner != self.cluster.owner or RETAIN_TAG in pool.tags:
            return False
        never_finished = not component.get("poolId") and ADOPTED_TAG not in pool.tags
        return never_finished or pool.name in self.last_run.get("leaving", ())

    def predict_updates(self) -> None:
        """Work out what is sent and what rolls. A roll that this run has since carried out still counts."""
        if self.live is None:
            return
        first = self.state.first_seen.setdefault(self.cluster.owner, self.live)
        updates = self.cluster.cloud.updates()(self.cluster, self.state, first)
        self.serverless_removed = updates.serverless_removed()
        every_pool = updates.rolls_every_pool()
        for change in self.pools.values():
            if change.live is None or (before := first.pools.get(change.live.name)) is None:
                continue
            if change.pool.is_karpenter:  # Nothing renews its nodes in place.
                by_hand = self.run.refreshes and differences(change.settings, change.live)
                change.is_sent = change.deployed != change.settings or bool(by_hand)
            elif change.recorded is None:  # An import takes the pool as it is.
                change.rolls, change.is_sent = every_pool, False
            else:
                change.rolls = every_pool or updates.rolls(change, before, change.recorded)
                change.is_sent = updates.is_sent(change, change.live, change.recorded)
                change.removed_labels = self.removed_labels.of(change)
        not_in_config = (*self.to_delete, *self.retained, *self.others) if every_pool else ()
        self.also_rolled = [pool for pool in not_in_config if not pool.is_karpenter]

    def settings_to_record(self, change: PoolChange) -> dict[str, Any]:
        """The next run's `PoolChange.deployed`. The engine saves it even if --target skips the pool."""
        if self.run.is_targeted and change.deployed:
            return change.deployed
        return change.settings

    def run_to_record(self, spec: dict[str, Any]) -> dict[str, Any]:
        """The next run's `last_run`. It is saved once the pools are made, before any is deleted."""
        if self.run.is_targeted or not self.run.is_update:
            return {key: value for key, value in self.last_run.items() if key == "leaving"}
        remade = [change.pool.cloud_name for change in self.pools.values() if change.remade]
        return {"spec": spec, "leaving": [*(pool.name for pool in self.to_delete), *remade]}

    def was_set(self, path: str) -> bool:
        """Whether config has had this setting of the cluster, so that the cloud may still have it from us."""
        specs = (self.last_run.get("spec"), self.state.last_tried.get(self.cluster.owner))
        return path in self.settings.wanted or any(at(spec, path) is not None for spec in specs)

    @property
    def was_deployed(self) -> bool:
        """Whether state has the cluster, or its credentials, which a refresh leaves when it has gone."""
        cluster = self.cluster
        credentials = self.state.get(names.CREDENTIALS, names.logical("credentials", cluster.owner))
        return bool(credentials or self.state.cluster(cluster.spec.cloud, cluster.owner))

    @property
    def is_first_run(self) -> bool:
        """Whether this run makes a cluster that the stack has never had."""
        return self.live is None and not (self.was_deployed or self.cluster.spec.existing)

    @property
    def is_gone(self) -> bool:
        """Whether the cloud says that it does not have a cluster that was deployed."""
        return self.was_deployed and self.live is None and not self.unread

    @property
    def shrinking(self) -> list[PoolChange]:
        """The pools that we drain before they get smaller: those that are too big, or could become so."""
        if not self.cluster.spec.drain.enabled:
            return []
        return [
            change
            for change in self.pools.values()
            if change.live
            and not change.waves
            and (change.excess_nodes or change.pool.max < change.live.settings["max"])
        ]

    @property
    def updated_after_drain(self) -> list[str]:
        """The keys of the pools whose update must wait until nodes have been drained and removed."""
        keys = {change.pool.key for change in self.shrinking}
        # A cloud may refuse to lose its last system pool, so no pool stops being one before another starts.
        if any(change.pool.is_system for change in self.shrinking):
            keys |= {
                key
                for key, change in self.pools.items()
                if change.live
                and change.live.role == "system"
                and not (change.pool.is_system or change.waves)
            }
        # Karpenter's pools depend on the system pools, so that a destroy leaves those until last.
        if any(self.pools[key].pool.is_system for key in keys):
            keys.update(key for key, change in self.pools.items() if change.pool.is_karpenter)
        return [key for key in self.pools if key in keys]

    def _change(self, pool: Pool, live_pools: dict[str, LivePool]) -> PoolChange:
        name = names.logical(pool.cloud_name, self.cluster.owner)
        live = live_pools.get(pool.cloud_name)
        change = PoolChange(
            pool,
            live=None if live and live.deleting else live,  # An update waits until it has gone.
            recorded=self.state.get(names.POOL_TYPES[pool.kind], name),
            deployed=self.state.pool_settings(name),
            waves_from=waves_from(self.state, pool.cloud_name, self.cluster.owner),
        )
        if self.live and change.recorded is not None and change.live is None:
            dropped_by_refresh = self.state.run.refreshes and live is None
            change.remade = not dropped_by_refresh and pool.cloud_name in self.last_run.get("leaving", ())
        return change
