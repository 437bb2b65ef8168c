"""Registers a Karpenter pool: its node class, and then its NodePool."""

from typing import Any

from pulumi import CustomTimeouts, Output, ResourceOptions

from nodepools.discovery.changes import PoolChange
from nodepools.karpenter import node_pools
from nodepools.karpenter.client import KarpenterClient
from nodepools.resource_options import BuiltPool, pool_options

# A handover edits the limit, so an update must be able to take that field back.
_TAKE_OVER = {"pulumi.com/patchForce": "true"}
_MINUTES_TO_END_MACHINES = 20


def make(
    change: PoolChange,
    class_spec: dict[str, Any],
    karpenter: KarpenterClient,
    opts: ResourceOptions,
) -> BuiltPool:
    """`opts` has the Kubernetes provider, and depends on all that Karpenter needs to make and end a node.

    The provider deletes in the foreground, so the NodePool is gone only once its machines are.
    """
    from pulumi_kubernetes.apiextensions import CustomResource

    pool, name = change.pool, change.pool.cloud_name
    node_class = pool.kind_definition.node_class
    assert node_class
    minutes = round(pool.spec.karpenter.termination_grace_minutes) + _MINUTES_TO_END_MACHINES
    opts = ResourceOptions.merge(opts, ResourceOptions(custom_timeouts=CustomTimeouts(delete=f"{minutes}m")))

    of_class = karpenter.class_change(change)
    made_class: Any = CustomResource(
        change.name,
        api_version=node_class.api_version,
        kind=node_class.kind,
        metadata={"name": name, "annotations": _TAKE_OVER | _remade(of_class)},
        spec=class_spec,
        opts=pool_options(of_class, opts, ["*"], [], [], []),
    )
    opts = ResourceOptions.merge(opts, ResourceOptions(depends_on=[made_class]))
    annotations = _TAKE_OVER | {"pulumi.com/waitFor": "condition=Ready"} | _remade(change)
    made: Any = CustomResource(
        change.name,
        api_version="karpenter.sh/v1",
        kind="NodePool",
        metadata={"name": name, "annotations": annotations},
        spec=node_pools.spec(pool),
        opts=pool_options(change, opts, ["*"], [], [], []),
    )
    deployed = Output.all(made_class.spec, made.metadata).apply(
        lambda each: node_pools.to_record(pool, each[0])
    )
    return BuiltPool(made, made.metadata, after=[made_class], record={node_pools.RECORD: deployed})


def _remade(change: PoolChange) -> dict[str, str]:
    """The engine replaces a resource only if some input differs from state."""
    if not change.remade:
        return {}
    return {"nodepools/remade": (change.recorded or {}).get("metadata", {}).get("uid", "")}
