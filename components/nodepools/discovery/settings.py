"""Pools and clusters as flat maps of settings, so that config, state and cloud can be compared."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

from nodepools.clouds.definition import CloudDefinition
from nodepools.discovery.live import LivePool
from nodepools.run.report import WRITTEN_SIZE
from nodepools.spec import Cluster, Pool, PoolSpec
from nodepools.spec.fields import REFUSED, settings
from nodepools.spec.generation import is_release_of, plain
from nodepools.spec.karpenter import is_pattern
from nodepools.spec.resolved import HANDOVER_TAG

POOL_DEFAULTS = {item.key: plain(item.value) for item in settings(PoolSpec.model_construct())}
_EXACT = ("labels", "taints")


def pool_settings(pool: Pool) -> dict[str, Any]:
    """A pool's settings by config path. Defaults are left out, so that a new key changes no state."""
    flat = {item.key: plain(item.value) for item in settings(pool.spec) if not item.is_default}
    flat.pop("count", None)
    flat |= pool.cloud.inherited_settings(pool)
    if pool.is_karpenter and any(map(is_pattern, pool.spec.size)):
        flat[WRITTEN_SIZE] = list(pool.spec.size)
    version = pool.spec.version or pool.cluster.spec.version
    return flat | {
        "size": list(pool.sizes),
        "autoscale": pool.autoscales,
        "min": pool.min,
        "max": pool.max,
        "labels": pool.labels,
        "taints": [str(taint) for taint in pool.taints],
        "tags": pool.tags,
        **({"zones": sorted(set(pool.spec.zones))} if pool.spec.zones else {}),
        **({"version": version} if version else {}),
    }


def identity(cluster: Cluster) -> dict[str, Any]:
    """The cluster's settings that hold for its life."""
    fixed = {
        item.key: plain(item.value)
        for item in settings(cluster.spec)
        if cluster.cloud.cluster_edit(item) == REFUSED
        and not item.is_default
        and item.key not in cluster.cloud.changed_only_by_hand
    }
    return fixed | {"name": cluster.name, "owner": cluster.owner}


@dataclass(frozen=True)
class Difference:
    path: str
    wanted: Any
    live: Any

    def __str__(self) -> str:
        return f"{self.path} is {shown(self.live)}, not {shown(self.wanted)}"


def shown(value: Any) -> str:
    """A setting as a stack file would have it."""
    if isinstance(value, Mapping):
        return "{" + ", ".join(f"{key}: {shown(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(map(shown, value)) + "]"
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    return "unset" if value is None else str(value)


def folded(value: Any) -> Any:
    """Text in lower case, since clouds do not keep the case of an id."""
    if isinstance(value, list):
        return [folded(item) for item in value]
    return value.lower() if isinstance(value, str) else value


def unordered(value: Any, leaf: Callable[[Any], Any] = lambda value: value) -> Any:
    """A value with its lists as sets, and `leaf` applied to all that they and its maps hold."""
    if isinstance(value, Mapping):
        return frozenset((key, unordered(item, leaf)) for key, item in value.items())
    if isinstance(value, list):
        return frozenset(unordered(item, leaf) for item in value)
    return leaf(value)


def drift(
    wanted: Mapping[str, Any],
    deployed: Mapping[str, Any],
    live: Mapping[str, Any],
    same: Callable[[str, Any, Any], bool],
) -> list[Difference]:
    """What was changed by hand: each live setting that is neither as config wants it nor as it was deployed.

    One that the cloud has as last deployed is a pending edit. `same` takes a path, a value and the live one.
    """
    return [
        Difference(path, value, live[path])
        for path, value in wanted.items()
        if path in live and not (same(path, value, live[path]) or same(path, deployed.get(path), live[path]))
    ]


def agrees(cloud: CloudDefinition, path: str, value: Any, actual: Any) -> bool:
    """Whether the cloud has a setting as `value` gives it. One that is left to the cloud always agrees."""
    if value is None:
        return True
    if path == "tags":
        # Clouds and their policies add tags of their own.
        have = {key.lower(): tag for key, tag in actual.items() if key != HANDOVER_TAG}
        return all(folded(have.get(key.lower())) == folded(tag) for key, tag in value.items())
    if path == "version":
        return is_release_of(actual, value)
    if compare := cloud.comparisons.get(path):
        return compare(value, actual)
    return bool(value == actual if path in _EXACT else folded(value) == folded(actual))


def pool_drift(wanted: Mapping[str, Any], deployed: Mapping[str, Any], live: LivePool) -> list[Difference]:
    """`drift` for `pool_settings`, which leave out their defaults."""
    in_full = {path: wanted.get(path, POOL_DEFAULTS.get(path)) for path in live.settings}
    return drift(in_full, {**POOL_DEFAULTS, **deployed}, live.settings, partial(agrees, live.cloud))


def differences(wanted: Mapping[str, Any], live: LivePool) -> list[Difference]:
    """Where a live pool is not as `wanted` says, whether by hand or by a pending edit."""
    return pool_drift(wanted, wanted, live)
