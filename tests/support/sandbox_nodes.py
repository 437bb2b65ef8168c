"""The nodes that the sandbox, with its own model of each cloud, gives a pool."""

from nodepools.spec import catalog
from nodepools_sandbox import machines


def sandbox_node(pool, number):
    spec = pool.cluster.spec
    template = machines.NodeTemplate(
        cloud=spec.cloud,
        region=spec.region,
        pool=pool.cloud_name,
        pool_id=pool.generation,
        sizes=pool.sizes,
        zones=pool.spec.zones,
        os=pool.os,
        spot=pool.is_spot,
        system=pool.is_system,
        managed=not pool.spec.aws.self_managed,
        max_pods=pool.spec.max_pods,
        disk_gb=pool.spec.disk_gb,
        labels=pool.labels,
        taints=[machines.Taint(taint.key, taint.value, taint.effect) for taint in pool.taints],
    )
    return machines.make_node(catalog.DATA, template, number)
