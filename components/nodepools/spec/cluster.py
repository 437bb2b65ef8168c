"""The settings of one cluster."""

import re
from collections.abc import Mapping
from typing import Annotated, Any, Literal, get_args

from pydantic import AfterValidator, BaseModel, Field, model_validator

from nodepools.clouds import CloudName
from nodepools.clouds.aks.settings import AzureCluster
from nodepools.clouds.doks.settings import DigitalOceanCluster
from nodepools.clouds.eks.cluster_settings import AwsCluster
from nodepools.spec.drain import Drain
from nodepools.spec.fields import (
    REFUSED,
    ROLL,
    UPDATE,
    ChangeBehavior,
    Model,
    Number,
    StrictInt,
    TagMap,
    Text,
    Version,
    any_case,
)
from nodepools.spec.pool import PoolSpec

Expander = Literal["random", "least-waste", "most-pods", "priority"]
Region = Annotated[Text, AfterValidator(lambda region: region.lower().replace(" ", ""))]


class Addons(Model):
    """What runs in the cluster. Each is installed only where the cloud brings none."""

    metrics_server: Annotated[bool | None, ChangeBehavior(UPDATE)] = None
    """metrics-server. AKS always has its own; elsewhere it is off unless asked for."""
    cluster_autoscaler: Annotated[bool | None, ChangeBehavior(UPDATE)] = None
    """Cluster Autoscaler; on when a pool autoscales. AKS and DOKS always run their own."""
    gpu_plugin: Annotated[bool | None, ChangeBehavior(UPDATE)] = None
    """The GPU device plugin; on when a pool has GPUs. On an existing cluster all three default to off."""
    block_storage: Annotated[bool | None, ChangeBehavior(UPDATE)] = None
    """A disk driver and a default storage class. AKS and DOKS always have their own; on EKS, ask for it."""


class Autoscaler(Model):
    """Cluster Autoscaler's settings. One that is left out keeps the default of that cloud's autoscaler."""

    expander: Annotated[Expander | None, any_case(*get_args(Expander)), ChangeBehavior(UPDATE)] = None
    """How it chooses the pool to grow. `priority` reads a ConfigMap of your own."""
    scale_down_unneeded_minutes: Annotated[StrictInt | None, ChangeBehavior(UPDATE)] = None
    """How long a node must be unneeded before it is removed."""
    scale_down_utilization: Annotated[Number | None, ChangeBehavior(UPDATE)] = None
    """A node may be removed while its pods request less than this share of it, such as 0.5."""
    balance_similar_pools: Annotated[bool | None, ChangeBehavior(UPDATE)] = None
    """Keep pools of the same size and labels equally large."""


def minutes(duration: str | None) -> float | None:
    """A duration as the autoscaler writes it, such as `1m30s`, in minutes. None if it is not one."""
    found = re.fullmatch(r"(?:(\d+)h)?(?:(\d+)m)?(?:(\d+)s)?", duration) if duration else None
    if not found:
        return None
    hours, whole, seconds = map(int, found.groups("0"))
    return hours * 60 + whole + seconds / 60


def _as_data(value: Any) -> Any:
    """A model as the keys that were set on it, so that it merges as a stack file's map does."""
    if not isinstance(value, BaseModel):
        return value
    return {name: _as_data(getattr(value, name)) for name in value.model_fields_set}


def overlay(base: Any, over: Any) -> Any:
    """`over` laid on `base`: maps merge, all else is overridden, and null clears."""
    base, over = _as_data(base), _as_data(over)
    if not (isinstance(base, Mapping) and isinstance(over, Mapping)):
        return over
    return {**base, **{key: overlay(base.get(key), value) for key, value in over.items()}}


class ClusterSpec(Model):
    """A cluster and its pools."""

    cloud: Annotated[CloudName, any_case(*get_args(CloudName)), ChangeBehavior(REFUSED)]
    """The cloud."""
    region: Annotated[Region, ChangeBehavior(REFUSED)]
    """Its region."""
    version: Annotated[Version | None, ChangeBehavior(ROLL)] = None
    """A quoted minor such as `"1.36"`, or the cloud's full form. Only an existing cluster needs none."""
    name: Annotated[Text | None, ChangeBehavior(REFUSED)] = None
    """The cluster's name in the cloud; `<key>-<stack>` if left out."""
    owner: Annotated[Text | None, ChangeBehavior(REFUSED)] = None
    """Tells this entry's pools from others'. Left out, a hash of project, stack and cluster key."""
    existing: Annotated[bool, ChangeBehavior(REFUSED)] = False
    """Add pools to the cluster of that `name`, and never change or delete it or its other pools."""
    protect: Annotated[bool, ChangeBehavior(UPDATE)] = True
    """`destroy`, or removing this entry, deletes neither the cluster nor its pools."""
    tags: Annotated[TagMap, ChangeBehavior(UPDATE)] = Field(default_factory=dict)
    """Cloud tags for the cluster and all that is made for it."""
    defaults: PoolSpec | dict[str, Any] | None = None
    """Pool settings that lie under every pool: maps merge, all else is overridden, and null clears."""
    pools: dict[str, PoolSpec] = Field(default_factory=dict)
    """The pools, by a key of your choice."""
    addons: Addons = Addons.model_construct()
    """What runs in the cluster."""
    autoscaler: Autoscaler = Autoscaler.model_construct()
    """How Cluster Autoscaler decides."""
    drain: Drain = Drain.model_construct()
    """How workloads leave an old pool."""
    azure: AzureCluster = AzureCluster.model_construct()
    """What only AKS has."""
    aws: AwsCluster = AwsCluster.model_construct()
    """What only EKS has."""
    digitalocean: DigitalOceanCluster = DigitalOceanCluster.model_construct()
    """What only DOKS has."""

    @model_validator(mode="before")
    @classmethod
    def _apply_defaults(cls, data: Any) -> Any:
        if not isinstance(data, Mapping) or not isinstance(data.get("pools"), Mapping):
            return data
        defaults = data.get("defaults") or {}
        pools = {key: overlay(defaults, {} if pool is None else pool) for key, pool in data["pools"].items()}
        return {**data, "pools": pools}
