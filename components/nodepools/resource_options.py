"""Pieces that each cloud's component builds with."""

import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import pulumi
from pulumi import Output, ResourceOptions

from nodepools.discovery.changes import PoolChange
from nodepools.run import engine
from nodepools.spec.fields import settings


@dataclass(frozen=True)
class BuiltPool:
    resource: pulumi.CustomResource
    name: Output[Any]
    """An output of the resource, which is unknown when its create or update failed."""
    after: Sequence[pulumi.Resource] = ()
    """Resources of the pool that are made after it."""
    record: Mapping[str, Any] = field(default_factory=dict)
    """Further outputs for the pool's component, which the next run reads from state."""


def created_resources(resources: Iterable[pulumi.Resource]) -> Output[list[pulumi.Resource]]:
    """For `depends_on`. Pulumi 3.125 corrupts its state if one of them is a create that --target skipped."""

    async def made(candidates: list[pulumi.Resource]) -> list[pulumi.Resource]:
        if engine.current_run().is_preview:
            return candidates
        return [
            item
            for item in candidates
            if not isinstance(item, pulumi.CustomResource) or await engine.is_known(item.id)
        ]

    found: Any = made(list(resources))
    return Output.from_input(found)


def pool_options(
    change: PoolChange,
    opts: ResourceOptions,
    inputs: Iterable[str],
    in_place: Iterable[str],
    ignore: Iterable[str],
    of_size: Iterable[str],
) -> ResourceOptions:
    """An import takes a pool as it is, and an adopted pool stays so except for the `in_place` inputs.

    After waves, the next update brings state's inputs `of_size` up to date. That changes nothing in the
    cloud, so a preview leaves it out. An update never ignores them, lest it send the first wave's size.
    """
    ignored = set(ignore)
    if change.size_lags and change.steady and engine.current_run().is_preview:
        ignored.update(of_size)
    # A setting that the cloud does not report may differ, so then it must be sent.
    kind = change.pool.kind_definition
    unread = (item for item in settings(change.pool.spec) if not (item.is_default or kind.reads_back(item)))
    settled = change.steady and not any(item.path[0] == change.pool.cloud.name for item in unread)
    if change.importing or (change.pool.spec.adopt and settled):
        ignored = set(inputs)
    elif change.pool.spec.adopt:
        ignored |= set(inputs) - set(in_place)
    own = ResourceOptions(
        # A replacement within one generation then fails on the name, unless the pool has gone.
        delete_before_replace=change.remade,
        replace_on_changes=["*"] if change.remade else None,
        import_=change.live.id if change.live and change.importing else None,
        ignore_changes=sorted(ignored),
    )
    return ResourceOptions.merge(opts, own)


def kubeconfig(name: str, server: str, certificate_authority: str, user: dict[str, Any]) -> str:
    return json.dumps(
        {
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [
                {
                    "name": name,
                    "cluster": {"server": server, "certificate-authority-data": certificate_authority},
                }
            ],
            "users": [{"name": name, "user": user}],
            "contexts": [{"name": name, "context": {"cluster": name, "user": name}}],
            "current-context": name,
        },
        indent=2,
    )
