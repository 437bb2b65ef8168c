"""A run's stack: a stack file's one cluster under the run's own name, with two pools for the edits."""

from pathlib import Path

import yaml

from tests.live.ready import Refusal

SMALL = Path(__file__).with_name("stacks")
CLUSTERS = "nodepools:clusters"
TAG = "live-run"  # its value is the run's name
EDITED, SPARE = "edited", "spare"  # the pool that the edits are made to, and the one that outlasts it
BURST, BURST_NODES = "burst", 2  # the Karpenter pool, which comes once the edited one has gone, and its `max`
LABEL = "live-check"  # of these pools' nodes; its value is the pool's key
MAX_PODS = 25  # on EKS, where it is not what EKS would choose
# A size of 2 CPUs, and one of 4 that counts against the same quota.
SIZES = {
    "aws": ("m6i.large", "m6i.xlarge"),
    "azure": ("Standard_D2s_v5", "Standard_D4s_v5"),
    "digitalocean": ("s-2vcpu-4gb", "s-4vcpu-8gb"),
}
# With any of these, the run would touch what it did not make, leave something, or sign in as another.
_REFUSED = {
    "existing": "the run makes a cluster of its own",
    "adopt": "the run touches no pool that it did not make",
    "retain": "the run destroys all that it makes",
    "aws.profile": "set AWS_PROFILE instead",
    "aws.assumeRoleArn": "set AWS_PROFILE to a profile with that role instead",
}


def setting(block, path):
    """The value at a dotted path, or None."""
    for key in path.split("."):
        block = block.get(key) if isinstance(block, dict) else None
    return block


def cluster_of(config):
    (cluster,) = config[CLUSTERS].values()
    return cluster


def _has_secret(value):
    if isinstance(value, dict):
        return "secure" in value or any(map(_has_secret, value.values()))
    return isinstance(value, list) and any(map(_has_secret, value))


def _objections(document, cloud):
    config = setting(document, "config")
    clusters = setting(config, CLUSTERS)
    if not (isinstance(clusters, dict) and len(clusters) == 1 and isinstance(cluster_of(config), dict)):
        yield f"it must have exactly one cluster under `{CLUSTERS}`"
        return
    cluster = cluster_of(config)
    if cluster.get("cloud") != cloud:
        yield f"its cluster is on {cluster.get('cloud')}, and CLOUD is {cloud}"
    others = [key for key in config if key not in (CLUSTERS, "nodepools:policyConfig")]
    for key in [*others, *document.keys() & {"environment"}]:
        yield f"remove `{key}`: the run reads no other file, and signs in from its environment"
    if _has_secret(config):
        yield "remove its `secure:` values, which only their own stack can decrypt"
    for key in ("pools", "tags", "drain", cloud):
        if not isinstance(cluster.get(key) or {}, dict):
            yield f"`{key}` must be a map"
            return
    pools = cluster.get("pools") or {}
    for key in pools.keys() & {EDITED, SPARE}:
        yield f"rename the pool `{key}`: the run adds one of that name"
    for path, reason in _REFUSED.items():
        if any(setting(block, path) for block in (cluster, cluster.get("defaults"), *pools.values())):
            yield f"remove `{path}`: {reason}"


def read(cloud, path=None):
    """The `config` of a stack file, or of the small stack. Raises Refusal."""
    path = Path(path or SMALL / f"{cloud}.yaml")
    try:
        document = yaml.safe_load(path.read_bytes())
        objections = list(_objections(document, cloud))
    except (OSError, ValueError, RecursionError, yaml.YAMLError) as error:
        raise Refusal(f"{path} cannot be read: {error}") from None
    if objections:
        raise Refusal("\n".join(f"{path}: {each}." for each in objections))
    return document["config"]


def _pool(cluster, key, **size):
    cloud, unwanted = cluster["cloud"], ("count", "autoscale", "taints", "spot", "os", "rollout", "role")
    pool = {name: None for name in unwanted if setting(cluster, f"defaults.{name}")}  # A null clears it.
    pool |= {"size": SIZES[cloud][0], "labels": {LABEL: key}, **size}
    return pool | ({"maxPods": MAX_PODS} if cloud == "aws" else {})


def karpenter_pool(cluster, grace_minutes):
    return _pool(cluster, BURST, provisioner="karpenter", autoscale={"min": 0, "max": BURST_NODES}) | {
        "karpenter": {"terminationGraceMinutes": grace_minutes}
    }


def make_own(config, name, region=""):
    """Give the cluster the run's name, owner, tag and pools."""
    cluster = cluster_of(config)
    cluster |= {"name": name, "owner": name, "region": region or cluster.get("region"), "protect": True}
    cluster["tags"] = (cluster.get("tags") or {}) | {TAG: name}
    if setting(cluster, "azure.nodeResourceGroup"):
        cluster["azure"]["nodeResourceGroup"] = f"{name}-nodes"
    # The minimum is always the size that is wanted, so an autoscaler has nothing to take away.
    cluster["pools"] = (cluster.get("pools") or {}) | {
        EDITED: _pool(cluster, EDITED, autoscale={"min": 2, "max": 3}),
        SPARE: _pool(cluster, SPARE, count=1),
    }
