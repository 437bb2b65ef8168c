"""Engine events and program reports for the cluster `main`, whose pool `app` is live as `app-old`."""

from nodepools.problem import Problem
from nodepools.run.report import ClusterReport, PoolStatus, WorkloadProblem

CLUSTER = "nodepools:index:DoksNodePoolComponent"
POOL = "digitalocean:index/kubernetesNodePool:KubernetesNodePool"


def urn(type_, name):
    return f"urn:pulumi:dev::nodepools::{type_}::{name}"


def _step(op, type_, name, old, new, parent=""):
    state = {"parent": parent, "custom": not type_.startswith("nodepools:")}
    metadata = {"op": op, "urn": urn(type_, name), "type": type_, "provider": ""}
    metadata |= {side: state | {"inputs": inputs} for side, inputs in (("old", old), ("new", new)) if inputs}
    return {"resourcePreEvent": {"metadata": metadata}}


def cluster(**spec):
    inputs = {"key": "main", "owner": "me", "spec": {"cloud": "digitalocean", **spec}}
    return [_step("same", CLUSTER, "main", inputs, inputs)]


def control_plane(type_, old, new):
    """An update of the cloud's own resource for the cluster."""
    return [_step("update", type_, "cluster-me", old, new, urn(CLUSTER, "main"))]


def pool(op, name="app-old", count=3, **settings):
    def inputs(nodes):
        values = {"size": ["s-2vcpu-4gb"], "min": nodes, "max": nodes, **settings}
        return {"key": "app", "cloudName": name, "settings": values}

    component, logical = "nodepools:index:Pool", f"{name}-me"
    return [
        _step(op, component, logical, inputs(3), inputs(count), urn(CLUSTER, "main")),
        _step(op, POOL, logical, {"nodeCount": 3}, {"nodeCount": count}, urn(component, logical)),
    ]


def says(severity, message):
    return [{"diagnosticEvent": {"severity": severity, "message": message, "color": "never"}}]


def report(labels=None, **fields):
    settings = {"size": ["s-2vcpu-4gb"], "taints": [], "labels": labels or {}}
    live = PoolStatus(
        name="app", cloud_name="app-old", in_config=True, role="user", nodes=3, status="ok", settings=settings
    )
    fields = {"pools": [live], "id": "1", "version": "1.35"} | fields
    return ClusterReport(key="main", cloud="digitalocean", name="main", owner="me", **fields).model_dump()


def problem(workload, reason, fix="", *, code="any", pool="app", **fields):
    """A blocker or a warning."""
    return WorkloadProblem(
        workload=workload, pool=pool, problems=[Problem(code, workload, reason, fix)], **fields
    )


BUDGET = problem("shop/web", "its budget allows no eviction", "loosen it")
BUDGET_JSON = {"workload": "shop/web", "pool": "app", "reason": "its budget allows no eviction; loosen it"}
NO_ROOM = problem("shop/api", "no node has room", "keep the count", overridable=True)
REPLACEMENT = [*cluster(), *pool("create", "app-new"), *pool("delete")]
SHRINK = [*cluster(), *pool("update", count=1)]


STACK = """
config:
  nodepools:clusters:
    main: {cloud: digitalocean, region: fra1, version: "1.35", pools: {app: {size: s-2vcpu-4gb}}}
"""
