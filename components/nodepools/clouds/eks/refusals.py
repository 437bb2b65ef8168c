"""Edits that a live EKS cluster rules out."""

from collections.abc import Iterator

from nodepools.clouds.eks import autoscaler_tags, images, instance_tags, launch_template
from nodepools.clouds.eks.definition import MAX_TAGS, TAGS_FROM_EKS
from nodepools.discovery.changes import Changes, PoolChange
from nodepools.discovery.names import logical
from nodepools.discovery.refusals import refuse
from nodepools.spec import Finding
from nodepools.spec.generation import minor


def refusals(changes: Changes) -> Iterator[Finding]:
    cluster, live, own = changes.cluster, changes.live, changes.cluster.spec.aws
    version = (
        minor(cluster.spec.version or "") if not cluster.spec.existing or not live else minor(live.version)
    )
    for key, change in changes.pools.items():
        asked = minor(change.settings.get("version", ""))
        if (
            change.pool.kind == "eks"
            and not (change.live or change.pool.spec.aws.ami_id)
            and asked
            and asked != version
        ):
            wanted = ".".join(map(str, version))
            yield refuse(
                cluster,
                "version",
                "EKS makes a new group only at the cluster's version; "
                f'set "{wanted}", or use a self-managed pool',
                key,
            )
        if change.pool.spec.adopt and change.live:
            yield from _adoption(change)
        elif change.pool.kind == "eks" and not change.pool.spec.aws.ami_id:
            yield from _unwanted_upgrade(change, version)
        yield from _too_many_tags(change, changes)
        yield from _kept_throughput(change, changes)
    if live is None:
        return
    mode = live.raw["accessConfigs"][0]["authenticationMode"]
    if mode == "API" and (own.access.accounts or own.access.config_map):
        yield refuse(
            cluster,
            "aws.access.accounts",
            "this cluster takes access entries alone, and EKS cannot add aws-auth back; list the "
            "accounts' roles instead",
        )
    entries = (
        own.fargate
        or own.access.roles
        or own.access.users
        or not all(pool.spec.adopt for pool in cluster.pools.values())
    )
    if mode == "CONFIG_MAP" and entries:
        yield refuse(
            cluster,
            "existing",
            "new pools need access entries, which this cluster has off; run `aws eks "
            "update-cluster-config --name "
            f"{cluster.name} --access-config authenticationMode=API_AND_CONFIG_MAP`",
        )
    oidc = changes.state.get(
        "aws:iam/openIdConnectProvider:OpenIdConnectProvider",
        logical("cluster", cluster.owner) + "-oidcProvider",
    )
    if oidc and cluster.spec.protect and not own.oidc_provider:
        yield refuse(
            cluster,
            "aws.oidcProvider",
            "it is protected with the cluster; deploy `protect: false` first, then turn it off",
        )
    key_arn = (
        ((changes.state.cluster("aws", cluster.owner) or {}).get("encryptionConfig") or {})
        .get("provider", {})
        .get("keyArn")
    )
    if key_arn and key_arn != own.secrets_kms_key_arn:
        yield refuse(
            cluster,
            "aws.secretsKmsKeyArn",
            f"changing or removing the key would replace the cluster; set it to {key_arn}",
        )


def _unwanted_upgrade(change: PoolChange, cluster_version: tuple[int, ...]) -> Iterator[Finding]:
    """The provider sends a version or a release only when it changes, and EKS fills in what is left out.

    So any other roll takes the group to the cluster's version and to the newest image, and it cannot go back.
    """
    pool, live = change.pool, change.live
    if live is None or change.deployed is None or not change.rolls:
        return
    edits = launch_template.edited_settings(change)
    running = minor(live.settings["version"])
    asked = minor(change.settings.get("version", ""))
    pinned = pool.spec.aws.release_version
    if edits and asked == running < cluster_version:
        yield refuse(
            pool.cluster,
            edits[0],
            f"this edit rolls the pool, and EKS would upgrade it from {live.settings['version']} to the "
            "cluster's version on the way; raise the pool's `version` in the same edit, or undo the edit",
            pool.key,
        )
    elif pinned and pinned == (change.recorded or {}).get("releaseVersion") and (edits or asked > running):
        yield refuse(
            pool.cluster,
            edits[0] if edits else "version",
            f"this edit rolls the pool, and EKS would take its newest image instead of {pinned}; change "
            "`revision` too, to get a new pool at that release, or set a newer `aws.releaseVersion`",
            pool.key,
        )


def _too_many_tags(change: PoolChange, changes: Changes) -> Iterator[Finding]:
    pool, edited = change.pool, instance_tags.missing_from_template(change, changes.state)
    room = MAX_TAGS - TAGS_FROM_EKS - (len(autoscaler_tags.node_template(pool)) if pool.spec.autoscale else 0)
    if len(edited) > room:
        yield refuse(
            pool.cluster,
            "tags",
            f"{len(edited)} edited tags would reach new instances through the pool's Auto Scaling group, "
            f"which has room for {room}; change `revision` too, to get a new pool with all of them",
            pool.key,
        )


def _kept_throughput(change: PoolChange, changes: Changes) -> Iterator[Finding]:
    pool = change.pool
    for item in launch_template.due_resets(change, changes.state):
        if item.reset is None:
            yield refuse(
                pool.cluster,
                "aws.disk" if item.device == images.data_device(pool) else "aws.volumes",
                f"{item.device} would keep a throughput of {item.value}, which only gp3 takes and the "
                "provider cannot clear; change `revision` too, to get a new pool",
                pool.key,
            )


def _adoption(change: PoolChange) -> Iterator[Finding]:
    pool, live = change.pool, change.live
    if live is None:
        return
    if live.kind != "eks":
        yield refuse(
            pool.cluster,
            "adopt",
            f"{live.name} is self-managed, and only managed groups can be adopted",
            pool.key,
        )
    elif (image := images.image(live.settings["aws.amiType"])) and image.family != images.family(pool):
        yield refuse(
            pool.cluster,
            "os",
            f"the adopted group {live.name} runs {image.ami_type}; set `aws.amiType` to that",
            pool.key,
        )
