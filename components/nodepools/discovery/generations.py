"""Keeping a deployed pool when one of its settings goes from a plain value to an Output, or back.

A generation hashes a mark in place of an Output's value, so the two spellings of one value hash differently.
"""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from nodepools.discovery import names
from nodepools.discovery.settings import pool_settings
from nodepools.discovery.state import State
from nodepools.spec import Cluster, Pool
from nodepools.spec.fields import UPDATE, settings
from nodepools.spec.resolved import GENERATION_LABEL, OWNER_LABEL, POOL_LABEL

RECORD = "keptGenerations"
"""The output of the cluster's component that holds `Cluster.kept_generations`."""


def with_deployed_generations(cluster: Cluster, state: State) -> Cluster:
    """The cluster, in which each pool that is deployed under another generation has that one."""
    component = state.get(names.CLUSTER_COMPONENTS[cluster.spec.cloud], cluster.key) or {}
    # A run that fails can leave a pool with no record of its settings, so the choice is recorded too.
    recorded = component.get(RECORD, {})
    deployed = defaultdict(list)
    for outputs in state.all(names.POOL_COMPONENT).values():
        labels = (outputs.get("settings") or {}).get("labels", {})
        if labels.get(OWNER_LABEL) == cluster.owner:
            deployed[labels.get(POOL_LABEL)].append(outputs["settings"])

    kept = {}
    for key, pool in cluster.pools.items():
        if _is_in_state(pool, state):
            continue
        candidates = [recorded[pool.hashed_as]] if pool.hashed_as in recorded else []
        for was in deployed[key]:
            generation = was["labels"][GENERATION_LABEL]
            if _lasting(pool, was) == _lasting(pool, pool_settings(_named(pool, generation))):
                candidates.append(generation)
        for generation in candidates:
            if _is_in_state(_named(pool, generation), state):
                kept[pool.hashed_as] = generation
                break
    return replace(cluster, kept_generations=kept) if kept else cluster


def _named(pool: Pool, generation: str) -> Pool:
    return replace(pool, cluster=replace(pool.cluster, kept_generations={pool.hashed_as: generation}))


def _is_in_state(pool: Pool, state: State) -> bool:
    name = names.logical(pool.cloud_name, pool.cluster.owner)
    return state.get(names.POOL_TYPES[pool.kind], name) is not None


def _lasting(pool: Pool, values: Mapping[str, Any]) -> dict[str, Any]:
    """The settings that an update cannot simply change."""
    in_place = {item.key for item in settings(pool.spec) if pool.kind_definition.edit(item) == UPDATE}
    in_place |= {"autoscale", "min", "max"}
    return {path: value for path, value in values.items() if path not in in_place}
