"""A pool as a NodePool, and a live NodePool as a pool."""

import json
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from nodepools.clouds.definition import PoolKind
from nodepools.discovery.changes import PoolChange
from nodepools.discovery.live import LivePool, taint_list
from nodepools.discovery.settings import Difference, drift
from nodepools.kube import objects
from nodepools.kube.client import Object
from nodepools.scheduling.nodes import INSTANCE_TYPE, OS, ZONE
from nodepools.scheduling.prediction import zone_labels
from nodepools.scheduling.resources import UNIT, amounts
from nodepools.spec import Pool, Taint
from nodepools.spec.generation import short_hash
from nodepools.spec.grants import at
from nodepools.spec.karpenter import CAPACITY_LABEL, Budget
from nodepools.spec.resolved import HANDOVER_TAG

HANDOVER = "nodepools/handover"
"""The NodePool's annotation that stands for the `HANDOVER_TAG`. A tag on the node class would drift nodes."""
RECORD = "karpenter"
"""The output of a pool's component that has `to_record`."""
_NO_DRIFT = {"nodes": "0", "reasons": ["Drifted"]}
"""With this budget, no new image, controller or edit by hand has Karpenter replace a node."""
_NO_LIMIT = 100_000
_POLICIES = {"whenEmpty": "WhenEmpty", "whenUnderutilized": "WhenEmptyOrUnderutilized"}
_COMPARED = {
    "karpenter.consolidation": "disruption.consolidationPolicy",
    "karpenter.consolidateAfterMinutes": "disruption.consolidateAfter",
    "karpenter.budgets": "disruption.budgets",
    "karpenter.expireAfterDays": "template.spec.expireAfter",
    "karpenter.terminationGraceMinutes": "template.spec.terminationGracePeriod",
}


def spec(pool: Pool) -> Object:
    """The NodePool's spec. Its node class has the same name."""
    own, node_class = pool.spec.karpenter, pool.kind_definition.node_class
    assert node_class
    taints = {
        "taints": [_taint(taint) for taint in pool.taints if not taint.is_startup],
        "startupTaints": list(map(_taint, pool.startup_taints)),
    }
    return {
        "template": {
            "metadata": {"labels": pool.labels},
            "spec": {
                "nodeClassRef": {"group": node_class.group, "kind": node_class.kind, "name": pool.cloud_name},
                "requirements": [one_of(key, values) for key, values in _choices(pool).items() if values],
                **{key: found for key, found in taints.items() if found},
                "expireAfter": _duration(own.expire_after_days * 24 * 60)
                if own.expire_after_days
                else "Never",
                "terminationGracePeriod": _duration(own.termination_grace_minutes),
            },
        },
        "limits": _limits(pool),
        "disruption": {
            "consolidationPolicy": _POLICIES[own.consolidation],
            "consolidateAfter": _duration(own.consolidate_after_minutes),
            "budgets": [_NO_DRIFT, *map(_budget, own.budgets or [Budget(nodes="10%")])],
        },
    }


def one_of(key: str, values: Sequence[str]) -> Object:
    return {"key": key, "operator": "In", "values": list(values)}


def _choices(pool: Pool) -> dict[str, Sequence[str]]:
    return {
        INSTANCE_TYPE: sorted(pool.sizes),
        CAPACITY_LABEL: ["spot" if pool.is_spot else "on-demand"],
        ZONE: zone_labels(pool, sorted(set(pool.spec.zones))),
        "kubernetes.io/arch": [pool.arch],
        OS: ["linux"],
    }


def _limits(pool: Pool) -> dict[str, str]:
    """Karpenter counts nodes only between two batches of pods, and vCPUs within one too."""
    vcpus = [machine.vcpus if machine else None for machine in pool.machines]
    cpu = {"cpu": str(round(pool.max * max(filter(None, vcpus))))} if vcpus and all(vcpus) else {}
    return {"nodes": str(pool.max), **cpu}


def _taint(taint: Taint) -> Object:
    return {key: value for key, value in taint.model_dump().items() if value}


def _duration(minutes: float) -> str:
    return f"{round(minutes * 60)}s" if minutes % 1 else f"{minutes:.0f}m"


def _budget(budget: Budget) -> Object:
    when = {"schedule": budget.schedule, "duration": f"{budget.duration_minutes}m"} if budget.schedule else {}
    return {"nodes": budget.nodes, **when}


def live_pool(kind: PoolKind, node_pool: Object, node_class: Object | None, claims: list[Object]) -> LivePool:
    """`claims` are the pool's NodeClaims. One that is being deleted is no longer among its nodes."""
    name, template = objects.name(node_pool), node_pool["spec"]["template"]
    mark = objects.annotation(node_pool, HANDOVER)
    choices = requirements(node_pool)
    settings = {
        "min": 0,
        "max": _node_limit(node_pool),
        "labels": at(template, "metadata.labels") or {},
        "taints": taint_list(
            [*template["spec"].get("taints", ()), *template["spec"].get("startupTaints", ())]
        ),
        "tags": (at(node_class, "spec.tags") or {}) | ({HANDOVER_TAG: mark} if mark else {}),
        "spot": "spot" in choices.get(CAPACITY_LABEL, ()),
    }
    status = "Ready" if objects.condition(node_pool, "Ready").get("status") == "True" else "NotReady"
    staying = [claim for claim in claims if not objects.terminating(claim)]
    subnets = at(node_class, "status.subnets") or ()
    raw = {
        "nodePool": node_pool,
        "nodeClass": node_class,
        "claims": staying,
        "availabilityZones": choices.get(ZONE) or sorted({subnet["zone"] for subnet in subnets}),
    }
    status = "Deleting" if objects.terminating(node_pool) else status
    return LivePool(kind.name, name, name, len(staying), status, settings, raw)


def requirements(node_pool: Object) -> dict[str, list[str]]:
    """By label, the values that the NodePool chooses among."""
    rules = at(node_pool, "spec.template.spec.requirements") or ()
    return {rule["key"]: rule["values"] for rule in rules if rule["operator"] == "In"}


def _node_limit(node_pool: Object) -> int:
    return amounts(node_pool["spec"].get("limits")).get("nodes", _NO_LIMIT * UNIT) // UNIT


def consolidates(pool: LivePool) -> bool:
    """Whether Karpenter takes away nodes of this pool that are not empty."""
    return bool(at(pool.raw["nodePool"], "spec.disruption.consolidationPolicy") != _POLICIES["whenEmpty"])


def drifted(claims: Iterable[Object]) -> list[str]:
    """The names of the nodes that Karpenter would replace, but for our budget."""
    marked = (each for each in claims if objects.condition(each, "Drifted").get("status") == "True")
    return sorted(at(claim, "status.nodeName") or objects.name(claim) for claim in marked)


def to_record(pool: Pool, class_spec: Object | None) -> Object:
    """What was deployed, for `changed_by_hand`. A refresh rewrites the objects' own state, and not this."""
    return {"nodePool": _compared({"spec": spec(pool)}), "nodeClass": _digests(class_spec)}


def changed_by_hand(change: PoolChange, deployed: Object | None) -> list[Difference]:
    """What `LivePool.settings` lacks of the NodePool and its node class, where that was edited."""
    assert change.live
    live = change.live.raw
    if live["nodeClass"] is None:
        return [Difference("its node class", "as deployed", "deleted")]
    if deployed is None:
        return []
    wanted = _compared({"spec": spec(change.pool)})
    found = drift(wanted, deployed["nodePool"], _compared(live["nodePool"]), lambda _, a, b: bool(a == b))
    edited = {key for key, _ in deployed["nodeClass"].items() ^ _digests(live["nodeClass"]["spec"]).items()}
    return found + [Difference(f"{key} of its node class", "as deployed", "edited") for key in sorted(edited)]


def _digests(class_spec: Object | None) -> dict[str, str]:
    """The values stay out, as user data may hold a secret. Pulumi turns each number into a float."""
    settings = json.loads(json.dumps(class_spec or {}), parse_int=float)
    return {key: short_hash(value) for key, value in settings.items() if key != "tags"}


def _compared(node_pool: Mapping[str, Any]) -> dict[str, Any]:
    choices = requirements(dict(node_pool))
    return {
        **{key: at(node_pool.get("spec"), path) for key, path in _COMPARED.items()},
        "size": sorted(choices.get(INSTANCE_TYPE, ())),
        "zones": sorted(choices.get(ZONE, ())),
    }
