"""Short ways to write the objects that the tests feed to `fit`."""

import yaml

from nodepools.spec import Cluster, ClusterSpec
from nodepools_cli.fit import fit, read_workloads

REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
ZONE, HOST = "topology.kubernetes.io/zone", "kubernetes.io/hostname"


def thing(kind, name, namespace=None, metadata=None, **rest):
    metadata = {"name": name, "namespace": namespace, **(metadata or {})}
    return {"apiVersion": "v1", "kind": kind, "metadata": metadata, **rest}


def pod_spec(requests=None, container=None, **spec):
    own = {"name": "main", "image": "main", "resources": {"requests": requests}, **(container or {})}
    return {"containers": [own], **spec}


def workload(name, replicas=None, *, kind="Deployment", namespace=None, labels=None, outer=None, **spec):
    template = {"metadata": {"labels": labels or {"app": name}}, "spec": pod_spec(**spec)}
    return thing(kind, name, namespace, spec={"replicas": replicas, "template": template, **(outer or {})})


def custom(version, kind, name, metadata=None, **spec):
    return {**thing(kind, name, None, metadata, spec=spec), "apiVersion": version}


def with_claim(name, **claim):
    return workload(name, kind="StatefulSet", outer={"volumeClaimTemplates": [thing("", "data", spec=claim)]})


def owned_by(kind, name):
    return {"ownerReferences": [{"kind": kind, "name": name, "controller": True}]}


def tolerate(*keys):
    return [{"key": key, "operator": "Exists"} for key in keys]


def on(pool):
    return {"nodepools/pool": pool}


def read(folder, objects):
    (folder / "all.yaml").write_text(yaml.safe_dump_all(objects))
    return read_workloads([folder / "all.yaml"])


def write_project(folder, pools, cloud="aws", region="us-east-1", **rest):
    """A project whose stack `dev` has the one cluster `c`."""
    entry = {"cloud": cloud, "region": region, "version": "1.35", "pools": pools, **rest}
    (folder / "Pulumi.yaml").write_text("name: nodepools\nruntime: python\n")
    (folder / "Pulumi.dev.yaml").write_text(yaml.safe_dump({"config": {"nodepools:clusters": {"c": entry}}}))


def fit_all(folder, config, objects):
    """Each workload's result, by its name without the namespace."""
    spec = ClusterSpec.model_validate({"version": "1.35", **yaml.safe_load(config)})
    report = fit(Cluster("test", spec, "nodepools", "dev"), read(folder, objects))
    return {each.name.partition("/")[2]: each for each in report.workloads}
