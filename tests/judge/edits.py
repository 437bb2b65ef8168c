"""The stack that every sequence starts from, the edits to it, and the oracle of whom an edit truly harms."""

import copy
from collections.abc import Callable
from dataclasses import dataclass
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
            or shape.needs > (pool["count"] if welcome else 0)
            or (edit.whole_cluster and shape.name in ("priority", "critical"))  # It may take the shop's room.
            or (shape.zonal and kind != "doks" and pool["count"] < ZONES)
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
