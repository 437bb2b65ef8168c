"""Clusters and pools from a Terraform or OpenTofu state, or from `show -json` of a state or a plan.

Each cloud has a module here, named like its package in `nodepools.clouds`, with a function `read(inventory)`.
"""

from collections import Counter
from importlib import import_module
from itertools import islice
from typing import Any

from nodepools import clouds
from nodepools.spec import UserError
from nodepools.spec.parse import MAX_POOLS
from nodepools_cli.importer.draft import Draft
from nodepools_cli.importer.terraform.documents import resources
from nodepools_cli.importer.terraform.inventory import Instances

MAX_RESOURCES = 200_000
SPLIT = "move the clusters that you want to a state of their own, with `terraform state mv` on a copy"
_CLUSTER_OR_POOL = ("_eks_cluster", "_kubernetes_cluster", "_node_group", "_node_pool", "_autoscaling_group")


def _convert(document: dict[str, Any], live: bool, adopt: bool) -> Draft:
    draft = Draft(adopt)
    found = list(islice(resources(document, live), MAX_RESOURCES + 1))
    if len(found) > MAX_RESOURCES:
        raise UserError(f"has more than {MAX_RESOURCES:,} resources; {SPLIT}")
    if sum(resource.type.endswith(_CLUSTER_OR_POOL) for resource in found) > MAX_POOLS:
        raise UserError(f"has more than {MAX_POOLS:,} clusters and pools; {SPLIT}")
    inventory = Instances(found, draft)
    for cloud in clouds.all_clouds():
        import_module(f"{__name__}.{cloud.package}").read(inventory)
    if rest := Counter(resource.type for resource in inventory.unused):
        listed = ", ".join(f"{kind} ({count})" for kind, count in sorted(rest.items()))
        draft.note("other resources", f"{'stay with Terraform' if adopt else 'not carried over'}: {listed}")
    return draft


def read(document: dict[str, Any], adopt: bool | None) -> Draft:
    """To adopt from a plan, its prior state counts: adoption must match what is live."""
    is_plan = "planned_values" in document
    draft = _convert(document, live=True, adopt=True) if adopt is not False else Draft(False)
    if is_plan and draft.clusters:
        draft.note("plan", "the values are those before its changes. --new gives a copy of what it plans")
    elif adopt is False or (is_plan and not adopt):
        draft = _convert(document, live=not is_plan, adopt=False)
    if not draft.clusters:
        *others, last = (cloud.title for cloud in clouds.all_clouds())
        raise UserError(
            f"holds no {'live ' if adopt else ''}{', '.join(others)} or {last} cluster or node pool. "
            "Check that it is of the right Terraform folder and workspace"
        )
    return draft
