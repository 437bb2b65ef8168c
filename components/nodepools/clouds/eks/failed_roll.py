"""Carrying out an update that EKS gave up, as after a PodEvictionFailure.

The provider saves all that it was asked for, though the group keeps its old version and is never sent the
rest. With no refresh it then sees nothing to do, so these updates go through the SDK.
"""

from functools import partial
from typing import Any

from nodepools.clouds.eks import live, shrink
from nodepools.clouds.eks.client import EksClient
from nodepools.discovery.changes import PoolChange
from nodepools.discovery.live import LivePool, taint_list
from nodepools.discovery.settings import differences
from nodepools.discovery.state import Outputs
from nodepools.kube.deadline import Deadline
from nodepools.spec import Taint, UserError
from nodepools.spec.generation import minor
from nodepools.upgrades.releases import order

_RETRY_MINUTES = 5


def is_behind(change: PoolChange, pool: LivePool, recorded: Outputs) -> bool:
    """Whether state has a version, release or launch template version that the group never reached."""
    used = live.launch_template(pool.raw)
    group = pool.raw | {"launchTemplate": {"id": used[0], "version": used[1]} if used else {}}
    return bool(_missing_versions(change, group, recorded))


def unsent_settings(change: PoolChange, pool: LivePool, recorded: Outputs) -> set[str]:
    """The paths of the edits that state has already, and the group has not."""
    scaling, limits = recorded.get("scalingConfig") or {}, recorded.get("updateConfig") or {}
    wanted = change.pool
    in_state = {
        "labels": (recorded.get("labels") or {}) == wanted.labels,
        "taints": taint_list(recorded.get("taints")) == taint_list(wanted.taints),
        "min": scaling.get("minSize") == wanted.min,
        "max": scaling.get("maxSize") == max(wanted.max, 1),
        "upgrade.maxUnavailable": update_limit(change).items() <= limits.items(),
    }
    # A run that fails while it edits a pool leaves no record of what was deployed before.
    deployed = change.deployed
    edited = {
        path for path in in_state if deployed is None or deployed.get(path) != change.settings.get(path)
    }
    return {
        item.path
        for item in differences(change.settings, pool)
        if item.path in edited and in_state[item.path]
    }


def update_limit(change: PoolChange) -> dict[str, int]:
    """How many nodes a roll takes at once, as EKS's API has it."""
    limit = change.pool.spec.upgrade.max_unavailable or "1"
    return {"maxUnavailablePercentage" if limit.endswith("%") else "maxUnavailable": int(limit.rstrip("%"))}


def _missing_versions(change: PoolChange, group: Outputs, recorded: Outputs) -> dict[str, Any]:
    """What to ask of UpdateNodegroupVersion. Whatever someone has moved further by hand is left alone."""
    missing: dict[str, Any] = {}
    version, release = change.settings.get("version"), change.pool.spec.aws.release_version
    if group.get("amiType") != "CUSTOM":
        if version and version == recorded.get("version") and minor(group["version"]) < minor(version):
            missing["version"] = version
        have = group.get("releaseVersion")
        if release and release == recorded.get("releaseVersion") and release != have:
            was_going_back = change.deployed is None and change.pool.os == "bottlerocket"  # No other can.
            if was_going_back or order(have or release) < order(release):
                missing["releaseVersion"] = release
    template = recorded.get("launchTemplate")
    used = group.get("launchTemplate") or {}
    if template and not change.pool.spec.adopt and used.get("id") == template.get("id"):
        numbers = str(used.get("version")), str(template.get("version"))
        if all(map(str.isdigit, numbers)) and int(numbers[0]) < int(numbers[1]):
            missing["launchTemplate"] = {"id": template["id"], "version": numbers[1]}
    return missing


async def carry_out(
    client: EksClient, change: PoolChange, template: Outputs | None, deadline: Deadline
) -> None:
    """Send what the group lacks, just before the provider's update. `template` is that update's input."""
    pool, wanted = change.live, change.pool
    assert pool and change.recorded is not None
    cluster = pool.raw["clusterName"]

    async def call(operation: str, **request: Any) -> dict[str, Any]:
        """A roll can outlast an assumed role's session, so each call signs in anew."""
        send = partial(
            (await client.sdk(attempts=1)).call, "eks", operation, nodegroupName=pool.name, **request
        )
        return await deadline.retry(send, _RETRY_MINUTES)

    group = (await call("describe_nodegroup", clusterName=cluster))["nodegroup"]
    request = _missing_versions(change, group, change.recorded)
    if "launchTemplate" in request and request["launchTemplate"] != template:
        del request["launchTemplate"]  # The template has been edited since, so the provider sends it.
    if request:
        if group.get("amiType") != "CUSTOM":
            # Left out, these would be the cluster's version and its newest release.
            if wanted.spec.aws.release_version and "version" not in request:
                request.setdefault("releaseVersion", group["releaseVersion"])
            request.setdefault("version", group["version"])
        deadline.say(f"rolling {pool.name}, which an earlier run could not finish")
        update = (await call("update_nodegroup_version", clusterName=cluster, **request))["update"]
        while update["status"] == "InProgress":
            if deadline.over:
                raise UserError(f"EKS is still rolling it after {deadline.minutes:g} minutes")
            await deadline.pause(1)
            update = (await call("describe_update", name=cluster, updateId=update["id"]))["update"]
        if update["status"] != "Successful":
            errors = (f"{item['errorCode']}: {item['errorMessage']}" for item in update.get("errors", ()))
            raise UserError(f"EKS could not roll it: {'; '.join(errors).rstrip('.') or update['status']}")

    unsent, sdk = unsent_settings(change, pool, change.recorded), await client.sdk(attempts=1)
    if edit := _config_edit(change, group, unsent):
        await deadline.retry(partial(shrink.update_config, sdk, pool, "settings", **edit), _RETRY_MINUTES)
    if unsent & {"min", "max"}:
        bounds = partial(shrink.impose_bounds, sdk, pool, wanted.min, max(wanted.max, 1))
        await deadline.retry(bounds, _RETRY_MINUTES)


def _config_edit(change: PoolChange, group: Outputs, unsent: set[str]) -> dict[str, Any]:
    """What to ask of UpdateNodegroupConfig."""
    wanted = change.pool
    edit: dict[str, Any] = {}
    if "labels" in unsent:
        dropped = (group.get("labels") or {}).keys() - wanted.labels.keys()
        edit["labels"] = _without_empty(addOrUpdateLabels=wanted.labels, removeLabels=sorted(dropped))
    if "taints" in unsent:
        kept = {(taint.key, taint.effect) for taint in wanted.taints}
        have = map(Taint.model_validate, taint_list(group.get("taints")))
        gone = [taint for taint in have if (taint.key, taint.effect) not in kept]
        edit["taints"] = _without_empty(
            addOrUpdateTaints=list(map(_api_taint, wanted.taints)), removeTaints=list(map(_api_taint, gone))
        )
    if "upgrade.maxUnavailable" in unsent:
        strategy = (group.get("updateConfig") or {}).get("updateStrategy")
        edit["updateConfig"] = update_limit(change) | _without_empty(updateStrategy=strategy)
    return _without_empty(**edit)


def _api_taint(taint: Taint) -> dict[str, Any]:
    return _without_empty(key=taint.key, value=taint.value, effect=taint.eks_effect)


def _without_empty(**values: Any) -> dict[str, Any]:
    return {key: value for key, value in values.items() if value}
