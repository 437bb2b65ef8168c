"""Settling the operations that a killed run left pending."""

from typing import Any

from nodepools import clouds
from nodepools.discovery import names
from nodepools.run.report import ClusterReport
from nodepools_cli.api.events import resource_name, short_name

Deployment = dict[str, Any]

_CLOUDS = clouds.all_clouds()
_IDS = {type_: template for cloud in _CLOUDS for type_, template in cloud.predictable_ids.items()}
# Karpenter's objects are recorded too, as a destroy that did not know them would leave their machines.
_IDS |= {
    type_: "{metadata[name]}"
    for kind in clouds.all_kinds()
    if kind.node_class
    for type_ in (kind.resource_type, kind.node_class.resource_type)
}
_REPEATABLE = (
    "pulumi:providers:",
    "kubernetes:",
    *(type_ for cloud in _CLOUDS for type_ in cloud.repeatable_types),
)
_REWRITTEN_BY_REFRESH = tuple(
    f"{cloud.cluster_type.partition(':')[0]}:" for cloud in _CLOUDS if cloud.refresh_rewrites_inputs
)


def settle(deployment: Deployment, reports: list[ClusterReport]) -> list[str]:
    """Record in `deployment` what the cloud went on to create, and say what became of each operation.

    A refresh must follow: it fills in those resources, and drops any that do not exist after all.
    """
    live: dict[tuple[bool, str], str | None] = {}
    for report in reports:
        live[False, names.cluster_resource(report.cloud, report.owner)] = report.id
        live |= {(True, names.logical(pool.cloud_name, report.owner)): pool.id for pool in report.pools}
    resources = deployment.setdefault("resources", [])
    known = {resource["urn"] for resource in resources}
    messages = []
    for operation in deployment.pop("pending_operations", None) or ():
        resource = operation["resource"]
        urn, type_ = resource["urn"], resource["type"]
        what = short_name(urn)
        is_repeatable = type_.startswith(_REPEATABLE) and type_ not in _IDS
        if operation["type"] != "creating" or urn in known or is_repeatable:
            messages.append(f"{what}: was {operation['type']}; the next `up` finishes that")
            continue
        is_pool = type_ in names.POOL_TYPES.values()
        listed = is_pool or type_ in names.CLUSTER_TYPES.values()
        id_ = live.get((is_pool, resource_name(urn))) if listed else None
        if type_ in _IDS:
            id_ = _IDS[type_].format_map(resource["inputs"])
        # The program reads no cluster whose entry has left the config.
        looked = any(f"-{report.owner}" in resource_name(urn) for report in reports)
        if id_:
            made = {"id": id_, "outputs": resource.get("inputs", {})}
            resources.append(_among(resource, resources) | made)
            messages.append(f"{what}: recorded as {id_}")
        elif listed and looked:
            messages.append(f"{what}: the cloud never made it")
        else:
            messages.append(
                f"{what}: may exist in the cloud outside this stack; look for it there, and delete it"
            )
    return messages


def _among(resource: dict[str, Any], resources: list[dict[str, Any]]) -> dict[str, Any]:
    """The resource without its ties to those that have left the state, as after a revert by plain Pulumi."""
    known = {each["urn"] for each in resources}
    found = {
        key: value
        for key, value in resource.items()
        if key not in ("parent", "deletedWith") or value in known
    }
    by_input = resource.get("propertyDependencies") or {}
    return found | {
        "dependencies": [urn for urn in resource.get("dependencies") or () if urn in known],
        "propertyDependencies": {
            key: [urn for urn in urns or () if urn in known] for key, urns in by_input.items()
        },
    }


def restore_inputs(deployment: Deployment, killed: Deployment) -> bool:
    """Put back the inputs of the creates that were pending in `killed`. Returns whether there was any.

    Some providers' refresh copies new outputs into the inputs. For a resource that `settle` recorded, that is
    every default, and the next `up` would replace the cluster to remove them.
    """
    pending = [
        operation["resource"]
        for operation in killed.get("pending_operations") or ()
        if operation["type"] == "creating"
    ]
    sent = {
        resource["urn"]: resource["inputs"]
        for resource in pending
        if resource["type"].startswith(_REWRITTEN_BY_REFRESH)
    }
    found = [resource for resource in deployment.get("resources") or () if resource["urn"] in sent]
    for resource in found:
        resource["inputs"] = sent[resource["urn"]]
    return bool(found)
