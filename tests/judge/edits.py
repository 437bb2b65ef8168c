"""The stack that every sequence starts from, the edits to it, and the oracle of whom an edit truly harms."""

import copy
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

from tests.judge import picture as kube
from tests.judge.judge import POOL, matches
from tests.judge.shapes import DRAIN, ROLL

# Each kind of cluster: its settings, a size of 4 CPUs and one of 8.
KINDS = {
    "aks": ({"cloud": "azure", "region": "westeurope"}, "Standard_D4s_v5", "Standard_D8s_v5"),
    "eks": ({"cloud": "aws", "region": "us-east-1"}, "m6i.xlarge", "m6i.2xlarge"),
    "asg": ({"cloud": "aws", "region": "eu-west-1"}, "m6i.xlarge", "m6i.2xlarge"),
    "doks": ({"cloud": "digitalocean", "region": "fra1"}, "s-4vcpu-8gb", "s-8vcpu-16gb"),
}
_EVICTING = {"key": "team", "value": "data", "effect": "NoExecute"}
ZONES = 3  # of `app`, on all but DOKS


def first_config(kind):
    settings, size, _ = KINDS[kind]
    config = settings | {"name": kind, "version": "1.34", "protect": False, "defaults": {"size": size}}
    config["pools"] = {
        "system": {"role": "system", "count": 2, "taints": ["CriticalAddonsOnly=true:NoSchedule"]},
        "app": {"count": 3, "labels": {"tier": "app", "work": "any"}},
        "spare": {"count": 2, "labels": {"tier": "spare", "work": "any"}},
    }
    if kind == "aks":
        config["defaults"]["zones"] = ["1", "2", "3"]
    if settings["cloud"] == "aws":
        subnets = [f"subnet-0aaaaaaaaaaaaaaa{number}" for number in (1, 2, 3)]
        config["aws"] = {"network": {"vpcId": "vpc-0aaaaaaaaaaaaaaa0", "privateSubnetIds": subnets}}
        config["addons"] = {"clusterAutoscaler": False}
    if kind == "asg":
        config["defaults"]["aws"] = {"selfManaged": True}
    return config


def app_key(config):
    return next((key for key in config["pools"] if key not in ("system", "spare")), None)


def _app(config):
    return config["pools"][app_key(config)]


def _bigger(config, **more):
    _app(config).update(size=KINDS[config["name"]][2], **more)


def _taint(effect):
    return lambda config: _app(config).setdefault("taints", []).append(f"team=data:{effect}")


def _rename(config):
    config["pools"]["main"] = config["pools"].pop("app")


@dataclass(frozen=True)
class Edit:
    name: str
    change: Callable
    leave: str = ""  # how pods leave the nodes of `app`
    on_asg: str = DRAIN  # the same on self-managed groups, where most edits make a new group
    whole_cluster: bool = False
    kinds: tuple = tuple(KINDS)
    extra_nodes: int | None = None  # all that the quota has room for

    def way(self, kind):
        return self.on_asg if kind == "asg" else self.leave

    def applied_to(self, config):
        config = copy.deepcopy(config)
        self.change(config)
        return config


EDITS = {
    edit.name: edit
    for edit in (
        Edit("resize", _bigger, DRAIN),
        Edit("revision", lambda config: _app(config).update(revision="2"), DRAIN),
        Edit("rename", _rename, DRAIN),
        Edit("fewer-bigger", lambda config: _bigger(config, count=2), DRAIN),
        Edit("remove", lambda config: config["pools"].pop(app_key(config)), DRAIN),
        Edit("shrink", lambda config: _app(config).update(count=2), DRAIN),
        Edit("replace-node", lambda config: None, DRAIN),
        Edit("upgrade", lambda config: config.update(version="1.35"), ROLL, whole_cluster=True),
        Edit("disk", lambda config: _app(config).update(diskGb=80), ROLL, kinds=("eks",)),
        Edit("tag", lambda config: config.update(tags={"team": "shop"}), on_asg=""),
        Edit("add-label", lambda config: _app(config)["labels"].update(cost="shop")),
        Edit("relabel", lambda config: _app(config)["labels"].update(tier="web")),
        Edit("taint", _taint("NoSchedule")),
        Edit("evicting-taint", _taint("NoExecute")),
    )
}
IN_WAVES = {
    name: Edit(name, partial(_bigger, rollout=rollout), DRAIN, extra_nodes=rollout["maxSurge"])
    for name, rollout in {
        "waves": {"maxSurge": 1},
        "canary-waves": {"maxSurge": 1, "canaryNodes": 1},
        "waves-of-0": {"maxSurge": 0},
    }.items()
}


MOST, FEWER = 4, 2  # a Karpenter pool's `max`, at first and when it is lowered
_PATTERNS = {"eks": ["m6i.*xlarge", "m7i.*"], "aks": ["Standard_D[248]s_v5"]}
_TWO_ZONES = {"eks": ["us-east-1a", "us-east-1b"], "aks": ["1", "2"]}
_HASTY = {"consolidateAfterMinutes": 0.05}


def is_karpenter(pool):
    return pool.get("provisioner") == "karpenter"


def most_nodes(pool):
    return pool["autoscale"]["max"] if is_karpenter(pool) else pool["count"]


def karpenter_pools(config):
    """By key, what the judge holds each such pool to."""
    found = {}
    for key, own in config["pools"].items():
        if is_karpenter(pool := config["defaults"] | own):
            found[key] = {
                "max": most_nodes(pool),
                "sizes": pool["size"] if isinstance(pool["size"], list) else [pool["size"]],
                "labels": pool["labels"],
                "taints": pool.get("taints", []),
                "spot": pool.get("spot", False),
                "zones": pool.get("zones", []),
                "version": config["version"],
            }
    return found


def _to_karpenter(config, **settings):
    del _app(config)["count"]
    settings["terminationGraceMinutes"] = 0.25
    _app(config).update(provisioner="karpenter", autoscale={"min": 0, "max": MOST}, karpenter=settings)


def _to_group(config):
    config["pools"]["app"] = first_config(config["name"])["pools"]["app"]


def _set(key, value):
    return lambda config: _app(config).update({key: value})


def _by_kind(key, values):
    return lambda config: _app(config).update({key: values[config["name"]]})


ENTRIES = ("to-karpenter", "to-hasty-karpenter")
# All but the entries are edits to a Karpenter pool, where labels and taints make new nodes too.
ON_KARPENTER = {
    edit.name: edit
    for edit in (
        Edit("to-karpenter", _to_karpenter, DRAIN),
        Edit("to-hasty-karpenter", partial(_to_karpenter, **_HASTY), DRAIN),
        Edit("to-group", _to_group, DRAIN),
        *(replace(EDITS[name], leave=DRAIN) for name in ("add-label", "relabel", "taint")),
        *(EDITS[name] for name in ("resize", "revision", "remove", "replace-node", "upgrade")),
        Edit("canary", partial(_bigger, rollout={"canaryNodes": 1}), DRAIN),
        Edit("pattern", _by_kind("size", _PATTERNS), DRAIN),
        Edit("zones", _by_kind("zones", _TWO_ZONES), DRAIN),
        Edit("spot", _set("spot", value=True), DRAIN),
        Edit("max-up", _set("autoscale", {"min": 0, "max": MOST + 2})),
        Edit("max-down", _set("autoscale", {"min": 0, "max": FEWER}), DRAIN),
        Edit("hasten", lambda config: _app(config)["karpenter"].update(_HASTY)),
        Edit("drift-by-hand", lambda config: None),
    )
}


def _as_node(pool):
    taints = [
        {"key": text.partition("=")[0], "effect": text.partition(":")[2]} for text in pool.get("taints", ())
    ]
    return {"metadata": {"labels": pool["labels"]}, "spec": {"taints": taints}}


def harmed(shapes, edit, after, now, node=None):
    """The shapes that this edit would harm, or that it could not move. Any other blocker is false.

    `now` is the cluster's picture before the edit, and `node` the one that `replace-node` takes.
    """
    kind, way = after["name"], edit.way(after["name"])
    pool = _app(after) if app_key(after) else {"count": 0, "labels": {}}
    count = most_nodes(pool)
    leaving = {
        each["metadata"]["name"]
        for each in now.all("Node")
        if edit.whole_cluster or kube.labels(each).get(POOL) not in (None, "system", "spare", "bootstrap")
    }
    leaving = {node} if node else leaving
    evicts = edit.name == "evicting-taint" and not way
    found = []
    for shape in shapes:
        pods = [pod for pod in now.all("Pod") if matches(kube.name(pod), [shape.pattern])]
        touched = [pod for pod in pods if pod["spec"].get("nodeName") in leaving and not kube.finished(pod)]
        specs = [kube.pod_spec(each) for each in now.workloads() if matches(kube.name(each), [shape.pattern])]
        welcome = any(kube.accepts(_as_node(pool), spec) for spec in specs)
        if (
            (touched and way in shape.held)
            or (evicts and not all(kube.tolerates(pod["spec"], _EVICTING) for pod in touched))
            or (shape.switches_over and (kind, way) == ("eks", ROLL))  # EKS cordons a whole group at once.
            or shape.needs > (count if welcome else 0)
            or (edit.whole_cluster and shape.name in ("priority", "critical"))  # It may take the shop's room.
            or (shape.zonal and kind != "doks" and (count < ZONES or "zones" in pool))
            or (edit.extra_nodes == 0 and (shape.zonal or shape.heavy))  # A pod may wait for a later wave.
            or (shape.zonal and (kind, way) == ("aks", ROLL) and _wait_together(touched, now))
        ):
            found.append(shape)
    return found


def _wait_together(pods, now):
    """Whether a budget has two of these pods on one node. AKS's one extra node may be in another zone."""
    for budget in now.all("PodDisruptionBudget"):
        hosts = [pod["spec"]["nodeName"] for pod in now.covered(budget) if pod in pods]
        if len(set(hosts)) < len(hosts):
            return True
    return False
