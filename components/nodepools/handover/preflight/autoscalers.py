"""The nodes that autoscalers outside this stack may add."""

import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from nodepools.discovery.changes import Changes
from nodepools.discovery.live import LivePool
from nodepools.handover.preflight.snapshot import Snapshot
from nodepools.karpenter.node_pools import requirements
from nodepools.kube import objects
from nodepools.kube.client import Object
from nodepools.scheduling.nodes import HOSTNAME, ZONE, Node
from nodepools.scheduling.prediction import unpredictable_labels
from nodepools.spec import Cluster, Pool
from nodepools.spec.karpenter import POOL_LABEL

_NO_LIMIT = sys.maxsize


@dataclass(frozen=True, eq=False)
class Growth:
    """Up to `limit` nodes that an autoscaler may add, each like one of `templates`."""

    source: str
    templates: Sequence[Node]
    limit: int
    cloud_picks_zone: bool = False


def of_others(snapshot: Snapshot, changes: Changes, nodes: Mapping[str, Node]) -> Iterator[Growth]:
    """How others' autoscalers may grow the cluster. `nodes` are those outside our pools, by name."""
    cluster, unlisted = changes.cluster, dict(nodes)
    for pool in (*changes.others, *changes.retained):
        names = map(objects.name, snapshot.nodes_of(pool))
        own = [unlisted.pop(name) for name in names if name in unlisted]
        most = pool.settings.get("max") or 0
        if most > pool.nodes and pool.settings.get("autoscale", pool.settings.get("min") != most):
            templates = _copies(own) or [pool_template(cluster, pool)]
            yield Growth(f"the autoscaler of {pool.name}", templates, most - pool.nodes)

    ours = changes.live.pools if changes.live else {}
    node_pools = (pool for pool in snapshot.all("NodePool") if objects.name(pool) not in ours)
    templates = [_karpenter_template(cluster, pool) for pool in node_pools]
    if not templates:  # We may not be allowed to list them. Karpenter picks a size to suit the pods.
        made = _copies(node for node in unlisted.values() if POOL_LABEL in node.labels)
        templates = [replace(node, allocatable={}) for node in made]
    if templates:
        yield Growth("Karpenter", templates, _NO_LIMIT)

    # The cloud does not list every group that Cluster Autoscaler can grow, such as plain Auto Scaling groups.
    templates = _copies(node for node in unlisted.values() if POOL_LABEL not in node.labels)
    if templates and any("cluster-autoscaler" in objects.name(each) for each in snapshot.all("Deployment")):
        yield Growth("Cluster Autoscaler", templates, _NO_LIMIT)


def pool_template(cluster: Cluster, pool: LivePool) -> Node:
    """A node of a live pool, as far as the pool's labels and taints tell."""
    taints = [taint.model_dump() for taint in pool.taints if not taint.is_startup]
    return _any_node(cluster, pool.name, pool.labels | pool.node_labels, taints)


def as_karpenter_sees(node: Node, pool: Pool) -> Node:
    """A new node of our pool, without the labels that an agent may add. Karpenter makes none for those."""
    absent = {key: values for key, values in node.possible_labels.items() if not any(values)}
    known = (*pool.cloud.node_model().label_domains, ZONE)
    return replace(node, possible_labels=absent, unknown_labels=known)


def _karpenter_template(cluster: Cluster, pool: Object) -> Node:
    template, name = pool["spec"].get("template") or {}, objects.name(pool)
    spec = template.get("spec") or {}
    labels = {**(template.get("metadata", {}).get("labels") or {}), POOL_LABEL: name}
    node = _any_node(cluster, name, labels, spec.get("taints") or [])
    rules = spec.get("requirements") or ()
    return replace(
        node,
        possible_labels={**node.possible_labels, **requirements(pool)},
        unknown_labels=(*node.unknown_labels, "karpenter.sh", *(rule["key"] for rule in rules)),
    )


def _any_node(cluster: Cluster, name: str, labels: Mapping[str, str], taints: Sequence[Object]) -> Node:
    """A node of any size and zone. Unless `labels` say so, it belongs to none of the cloud's pools."""
    pool_labels = (key for kind in cluster.cloud.kinds for key in (kind.name_label, kind.id_label) if key)
    return Node(
        name,
        {**labels, HOSTNAME: name},
        taints,
        {},
        predicted=True,
        possible_labels=dict.fromkeys(pool_labels, (None,)),
        unknown_labels=unpredictable_labels(cluster),
    )


def _copies(nodes: Iterable[Node]) -> list[Node]:
    """A new node like each kind of these, without the labels that name the original."""
    copies = {}
    for node in nodes:
        own_names = (node.name, node.labels.get(HOSTNAME))
        labels = {key: value for key, value in node.labels.items() if value not in own_names}
        kind = frozenset(labels.items()), str(node.taints)
        copies[kind] = replace(node, labels=labels, predicted=True).named(f"like {node.name}")
    return list(copies.values())
