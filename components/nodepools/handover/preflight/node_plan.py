"""The cluster's nodes after an edit: which leave, change or arrive, and which an autoscaler may add."""

from collections.abc import Collection
from copy import copy
from dataclasses import replace
from itertools import chain, islice, product

from nodepools.discovery.changes import Changes, PoolChange
from nodepools.discovery.live import LivePool
from nodepools.handover.marks import CORDONED_BY
from nodepools.handover.pools import takes_pods
from nodepools.handover.preflight import autoscalers
from nodepools.handover.preflight.autoscalers import Growth
from nodepools.handover.preflight.edits import (
    edits_labels_or_taints,
    pool_key,
    reaches_nodes,
    restricts_pods,
    rolled_pools,
)
from nodepools.handover.preflight.new_nodes import NewNodes, spread_over
from nodepools.handover.preflight.snapshot import Snapshot
from nodepools.karpenter import claims
from nodepools.kube import objects
from nodepools.kube.client import Object
from nodepools.scheduling.nodes import INSTANCE_TYPE, ZONE, Node
from nodepools.scheduling.taints import CORDON
from nodepools.spec import Pool
from nodepools.spec.resolved import CLOSED_TAINT
from nodepools.spec.taints import is_startup_key

_NOT_READY = {"key": "node.kubernetes.io/not-ready", "effect": "NoSchedule"}
_BEING_DELETED = ("ToBeDeletedByClusterAutoscaler", "karpenter.sh/disrupted")
_MOST_OUTCOMES = 27


class NodePlan:
    """The nodes before and after an edit, in the scheduling model's terms.

    `chosen` are the names of the nodes that shrinking pools give up.
    With `before_roll`, the nodes that the cloud renews are still the old ones.
    With `any_zone`, a new node is taken to be in whichever zone a pod needs.
    With `during_drain`, the pools that are updated only after the drain keep their labels and taints.
    """

    def __init__(
        self,
        snapshot: Snapshot,
        changes: Changes,
        chosen: Collection[str],
        *,
        before_roll: bool = False,
        any_zone: bool = False,
        during_drain: bool = False,
    ) -> None:
        self.snapshot, self.changes = snapshot, changes
        self.cluster, self.drain, self._any_zone = changes.cluster, changes.cluster.spec.drain, any_zone
        self._not_yet_updated = changes.updated_after_drain if during_drain else []
        self.new_nodes = NewNodes(snapshot, changes)
        live = {objects.name(node): node for node in sorted(snapshot.all("Node"), key=objects.name)}
        ours = [*changes.to_delete, *(change.live for change in changes.pools.values())]
        self._ours = {objects.name(node) for pool in ours for node in snapshot.nodes_of(pool)}
        self.before = {name: self._without_transient_taints(node) for name, node in live.items()}
        """The live nodes as they are now, without their cordons and transient taints."""
        self.after = dict(self.before)
        """The same nodes after the edit. Those that we drain are here too, cordoned."""
        self.pool_of: dict[str, str] = {}
        """For the nodes of our own pools and of others that roll, the pool's key."""
        self.deleted: set[str] = set()
        """The nodes of the pools that are deleted whole."""
        self.drained = set(chosen)
        self.edited: dict[str, Node] = {}
        """The nodes that stay with other labels or taints, likewise without cordons and transient taints."""
        self.arriving: list[Node] = []
        """New nodes. Where the cloud has a choice of zones for one, its zone is left open."""
        self._choices: list[list[list[Node]]] = []
        """For each pool that gets nodes, the ways in which they may be spread over its zones."""
        self.uneven: list[str] = []
        """Words for each pool that has more than one such way."""
        self.opened: set[str] = set()
        """The names of the nodes and templates that may take pods which they do not take today."""
        self.rolled: set[str] = set()
        """The nodes that the cloud drains and renews."""
        self.renewed: dict[str, Node] = {}
        """By the name of such a node, the one that takes its place."""
        self.growth: list[Growth] = []
        self.karpenter: dict[str, list[Node]] = {}
        """By the key of a Karpenter pool that gets nodes or has room for more, those that it can make."""
        self.awaited: list[Pool] = []
        """The pools whose nodes must all take pods before a drain begins."""

        for pool in changes.to_delete:
            names = list(map(objects.name, snapshot.nodes_of(pool)))
            self.pool_of |= dict.fromkeys(names, pool_key(changes, pool))
            self.deleted.update(names)
            if changes.cluster.spec.drain.enabled and not pool.deleting:
                self.drained.update(names)
        self.leaving = self.deleted | self.drained
        by_waves = (pool for change in changes.pools.values() if change.waves for pool in change.waves.old)
        self.in_waves = {objects.name(node) for pool in by_waves for node in snapshot.nodes_of(pool)}
        """The leaving nodes that go a few at a time, and so are not all there when the last pod moves."""
        self.resumes = any(change.live and change.predecessor for change in changes.pools.values())
        """Whether the pool that takes over is there already, as in the revert of a run that stopped."""
        unschedulable = {
            name: taint for name, node in live.items() if (taint := self._unschedulable_taint(node))
        }
        for change in changes.pools.values():
            self._add_pool(change, unschedulable)
        # A Node that is not ready may have outlived its machine, and its pool.
        not_ours = {
            name: node
            for name, node in self.before.items()
            if name not in self.pool_of and objects.ready(live[name])
        }
        self.growth += autoscalers.of_others(snapshot, changes, not_ours)
        for pool in rolled_pools(changes):
            self._roll(pool, renew=not before_roll)
        for name, node in self.after.items():
            if name in unschedulable:
                self.after[name] = replace(node, taints=[*node.taints, unschedulable[name]])
            elif (stuck := objects.startup_taints(live[name])) and not snapshot.is_starting(live[name]):
                self.after[name] = replace(node, taints=[*node.taints, *stuck])
        self.usable = [node for name, node in self.after.items() if name not in unschedulable]
        """The nodes that will take pods, apart from `arriving` and those that an autoscaler may add."""
        self.usable += self.renewed.values()
        self.templates = [node for each in self.growth for node in each.templates]
        self.candidates = [*self.usable, *self.arriving, *self.templates]
        """Every node that may take pods, with one of each kind that an autoscaler may add."""
        self.outcomes = [list(chain(*ways)) for ways in islice(product(*self._choices), _MOST_OUTCOMES)]
        """Each form that `arriving` may take, once the cloud has chosen the zones."""

    def without(self, names: Collection[str], *, emptied: bool = True) -> "NodePlan":
        """The same plan, while these nodes are being drained too, or else are only cordoned."""
        plan = copy(self)
        if emptied:
            plan.leaving = self.leaving | set(names)
        plan.after = self.after | {
            name: replace(self.after[name], taints=[*self.after[name].taints, CORDON]) for name in names
        }
        plan.usable = [node for node in self.usable if node.name not in names]
        plan.candidates = [*plan.usable, *self.arriving, *self.templates]
        return plan

    def _roll(self, pool: LivePool, *, renew: bool) -> None:
        key = pool_key(self.changes, pool)
        change = self.changes.pools.get(key)
        wanted = change.pool if change and change.live is pool and change.is_sent else None
        for name in map(objects.name, self.snapshot.nodes_of(pool)):
            # A pool that shrinks is updated once its drained nodes are gone. An upgrade of all comes first.
            if name in self.after and (self.changes.also_rolled or name not in self.drained):
                self.pool_of.setdefault(name, key)
                self.rolled.add(name)
                if renew and name not in self.leaving:
                    self.renewed[name] = self.new_nodes.renewal(self.after.pop(name), pool, wanted)
                    self.edited.pop(name, None)

    def _without_transient_taints(self, node: Object) -> Node:
        found = Node.from_object(node)
        transient = ("node.kubernetes.io/", "node.cloudprovider.kubernetes.io/")
        taints = [
            taint
            for taint in found.taints
            if not (taint["key"].startswith(transient) or is_startup_key(taint["key"]))
            and not (taint["key"] == CLOSED_TAINT and found.name in self._ours)
        ]
        return self.new_nodes.with_zone_keys(replace(found, taints=taints))

    def _unschedulable_taint(self, node: Object) -> Object | None:
        """The taint that will keep pods off a live node, if it is not going to take any."""
        cordoned_by_others = (
            objects.cordoned(node) and objects.annotation(node, CORDONED_BY) != self.changes.cluster.owner
        )
        doomed = any(taint["key"] in _BEING_DELETED for taint in node["spec"].get("taints") or ())
        if objects.name(node) in self.leaving or cordoned_by_others or doomed or objects.terminating(node):
            return CORDON
        return None if objects.ready(node) else _NOT_READY

    def _add_pool(self, change: PoolChange, unschedulable: dict[str, Object]) -> None:
        """Edit the nodes that a pool in config keeps, and add those that it gets or may grow by."""
        pool, live = change.pool, change.live
        nodes = self.snapshot.nodes_of(live)
        self.pool_of |= dict.fromkeys(map(objects.name, nodes), pool.key)
        staying = [node for node in nodes if objects.name(node) not in self.leaving]
        updated = change.is_sent and pool.key not in self._not_yet_updated
        if live and pool.key not in self._not_yet_updated:
            self._edit_in_place(change, live, staying)

        is_new = live is None or change.predecessor is not None or change.deployed is None
        grown = change.deployed is not None and pool.min > change.deployed.get("min", pool.min)
        edited = updated and edits_labels_or_taints(change)
        self.opened.update(
            objects.name(node) for node in staying if is_new or grown or edited or objects.cordoned(node)
        )
        expected = max(change.nodes - live.nodes, 0) if live else 0
        if is_new or grown:
            if live:
                self._drop_starting(staying, live, unschedulable)
            staying = [node for node in staying if objects.name(node) in self.after]
            expected = max(change.nodes - len(staying), 0)
        if is_new or grown or expected:
            self.awaited.append(pool)
        spare = pool.max - len(staying) - expected if pool.spec.autoscale else 0
        if not expected and spare <= 0:
            return
        by_zone = self.new_nodes.predictions(change)
        if pool.is_karpenter:
            self._add_karpenter_pool(change, by_zone, len(staying), expected, is_opened=is_new or updated)
            return
        if live and not updated:
            by_zone = [[_edited(node, pool, live) for node in sizes] for sizes in by_zone]
        self._add_arrivals(pool, [Node.any_of(sizes) for sizes in by_zone], staying, expected)
        if spare > 0:
            templates = [node for sizes in by_zone for node in sizes]
            source = f"the autoscaler of pool {pool.key}"
            self.growth.append(Growth(source, templates, spare, cloud_picks_zone=not self._any_zone))
            if is_new or edited or (live and pool.max > live.settings["max"]):
                self.opened.add(pool.cloud_name)

    def _add_karpenter_pool(
        self, change: PoolChange, by_zone: list[list[Node]], staying: int, expected: int, *, is_opened: bool
    ) -> None:
        """Its nodes are those that we claim. Beyond them, Karpenter makes the smallest that a pod fits."""
        pool, snapshot = change.pool, self.snapshot
        place = {size: number for number, size in enumerate(claims.smallest_first(pool))}
        templates = sorted(chain(*by_zone), key=lambda node: place[node.labels[INSTANCE_TYPE]])
        zones = [zone for node, *_ in by_zone if (zone := node.labels.get(ZONE))]
        of_pools = (node for old in (*change.replaces, change.live) for node in snapshot.nodes_of(old))
        leaving = snapshot.with_their_pods(node for node in of_pools if objects.name(node) in self.leaving)
        due = claims.in_place_of(pool, leaving, zones)
        arriving = []
        for number, claim in enumerate(due[:expected]):
            possible = [
                node
                for node in templates
                if node.labels[INSTANCE_TYPE] in claim.sizes and claim.zone in (None, node.labels.get(ZONE))
            ]
            arriving.append(Node.any_of(possible).named(f"{pool.cloud_name} (new node {number})"))
        self.arriving += arriving
        self._choices.append([arriving])
        self.opened.update(node.name for node in arriving)
        self.karpenter[pool.key] = known = [autoscalers.as_karpenter_sees(node, pool) for node in templates]
        if (spare := pool.max - staying - len(arriving)) > 0:
            self.growth.append(Growth(f"the autoscaler of pool {pool.key}", known, spare))
            if is_opened:
                self.opened.add(pool.cloud_name)

    def _edit_in_place(self, change: PoolChange, live: LivePool, nodes: list[Object]) -> None:
        """Give live nodes the labels and taints that this run leaves them with."""
        sent = reaches_nodes(change)
        if not (sent or change.removed_labels):
            return
        for name in map(objects.name, nodes):
            node = _edited(self.before[name], live, change.pool) if sent else self.before[name]
            self.after[name] = replace(node, labels=dict(node.labels.items() - change.removed_labels.items()))
            if restricts_pods(change):
                self.edited[name] = self.after[name]

    def _drop_starting(self, nodes: list[Object], live: LivePool, unschedulable: dict[str, Object]) -> None:
        """Forget the nodes that are still starting, which then count among those that have yet to arrive."""
        for node in nodes:
            name = objects.name(node)
            if unschedulable.get(name) != CORDON and not takes_pods(node, self.cluster, live):
                del self.after[name]
                unschedulable.pop(name, None)
                self.edited.pop(name, None)

    def _add_arrivals(self, pool: Pool, in_zones: list[Node], staying: list[Object], count: int) -> None:
        """Add `count` new nodes. `in_zones` has a new node of the pool for each of its zones."""
        by_zone = {node.labels.get(ZONE, ""): node for node in in_zones}
        present = [objects.labels(node).get(ZONE, "") for node in staying]
        ways = spread_over(list(by_zone), present, count)
        names = [f"{pool.cloud_name} (new node {number})" for number in range(count)]
        arriving = []
        for number, name in enumerate(names):
            possible = by_zone if self._any_zone else dict.fromkeys(way[number] for way in ways)
            nodes = [by_zone[zone] for zone in possible]
            arriving.append((Node.any_of(nodes) if len(nodes) > 1 else nodes[0]).named(name))
        self.arriving += arriving
        self.opened.update(names)
        if self._any_zone or len(ways) == 1:
            self._choices.append([arriving])
            return
        self._choices.append(
            [[by_zone[zone].named(name) for zone, name in zip(way, names, strict=True)] for way in ways]
        )
        self.uneven.append(f"pool {pool.key} ({len(staying) + count} nodes for {len(by_zone)} zones)")


def _edited(node: Node, old: Pool | LivePool, new: Pool | LivePool) -> Node:
    """The node once its pool has gone from the labels and taints of `old` to those of `new`.

    A start-up taint stays on a node that is running already, since its agent may look only as it starts.
    """
    removed = old.labels.keys() - new.labels.keys()
    labels = {key: value for key, value in node.labels.items() if key not in removed}
    labels |= dict(new.labels.items() - old.labels.items())
    edits = set(old.taints) ^ set(new.taints)
    replaced = {(taint.key, taint.effect) for taint in edits}
    taints = [taint for taint in node.taints if (taint["key"], taint["effect"]) not in replaced]
    added = [taint for taint in new.taints if taint in edits and taint.key != CLOSED_TAINT]
    taints += [taint.model_dump() for taint in added if not (node.predicted and taint.is_startup)]
    return replace(node, labels=labels, taints=taints)
