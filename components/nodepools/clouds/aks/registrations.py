"""Whether the subscription has the features that new pools need."""

from collections.abc import Callable, Iterator

from nodepools.clouds.aks import features
from nodepools.clouds.aks.karpenter import profile
from nodepools.clouds.aks.live import agent_pools
from nodepools.discovery.changes import Changes
from nodepools.discovery.lookups import Lookups
from nodepools.discovery.refusals import refuse, refuse_pool
from nodepools.spec import Finding, Pool, UserError


async def missing(changes: Changes, lookups: Lookups, warn: Callable[[str], None]) -> list[Finding]:
    """Refuse each new pool that lacks one. A live pool that uses a feature shows that Azure takes it."""
    in_use, wanted = set(), dict[features.Feature, list[Pool]]()
    for change in changes.pools.values():
        for feature in features.needed_by(change.pool):
            if change.live:
                in_use.add(feature)
            else:
                wanted.setdefault(feature, []).append(change.pool)
    refused = []
    for feature in (each for each in wanted if each not in in_use):
        if message := await _lack(feature, lookups, warn):
            refused += [refuse_pool(pool, feature.setting, message) for pool in wanted[feature]]
    beside = list(_beside_karpenter(changes))
    if beside and (message := await _lack(features.BOTH_AUTOSCALERS, lookups, warn)):
        refused += [refuse(changes.cluster, path, f"{message}. Or {fix}", key) for key, path, fix in beside]
    return refused


def _beside_karpenter(changes: Changes) -> Iterator[tuple[str, str, str]]:
    """Where this run first has both autoscalers: a pool's key, its setting, and a way round the feature.

    The cluster is updated before any pool, so one that this edit replaces or gives a count is among them.
    """
    pools, turns_on = changes.cluster.pools, profile.turns_on(changes)
    live = [pool.name for pool in agent_pools(changes.live) if pool.settings["autoscale"]]
    if turns_on and live:
        key = next(key for key, pool in pools.items() if pool.is_karpenter)
        yield key, "provisioner", f"first give {', '.join(live)} a fixed count, in a run of its own"
    elif turns_on or (profile.is_on(changes) and not live):
        fix = "give it a count" + ("" if changes.cluster.has_karpenter else f"; {profile.HOW_TO_TURN_OFF}")
        for key, pool in pools.items():
            if pool.autoscales and not pool.is_karpenter:
                yield key, "autoscale", fix


async def _lack(feature: features.Feature, lookups: Lookups, warn: Callable[[str], None]) -> str | None:
    """What to say if the subscription is known to lack the feature."""
    try:
        state = await _state(feature, lookups)
    except UserError as error:  # A role on a resource group gives nothing on the subscription.
        warn(f"whether the subscription has the feature {feature.name} is not known: {error}")
        return None
    if state in (None, "Registered"):
        return None
    return (
        f"{feature.purpose} needs the feature {feature.name}, which is {state} in this subscription; "
        f"run {feature.how_to_register}, and wait until `az feature show` says Registered"
    )


async def _state(feature: features.Feature, lookups: Lookups) -> str | None:
    """None in a preview that cannot ask yet."""
    args = {"providerNamespace": feature.namespace, "featureName": feature.name}
    found = await lookups.find("features:getSubscriptionFeatureRegistration", args, ["Status=404"])
    if found:
        return str(found["properties"]["state"])
    return None if lookups.skipped else "NotRegistered"
