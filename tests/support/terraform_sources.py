"""Small Terraform documents, and the command as a user runs it."""

import base64
import contextlib
import io
import json
from dataclasses import dataclass

from nodepools.spec import parse_clusters, yaml_tree
from nodepools_cli.main import main

AKS_ID = "/subscriptions/0/resourceGroups/shop-rg/providers/Microsoft.ContainerService/managedClusters/shop"
SUBNET = (
    "/subscriptions/0/resourceGroups/net/providers/Microsoft.Network/virtualNetworks/hub/subnets/aks".replace(
        "/0/", "/00000000-0000-0000-0000-000000000000/"
    )
)
SUBNETS = ["subnet-0aaaaaaaaaaaaaaa1", "subnet-0aaaaaaaaaaaaaaa2"]
SYSTEM_TAINT = "CriticalAddonsOnly=true:NoSchedule"
SECRET = "hunter2-do-not-copy"


@dataclass
class Result:
    status: int
    stack: str
    stderr: str
    raw: dict | None = None

    @property
    def notes(self):
        return " ".join(self.stderr.split())

    @property
    def errors(self):
        return [found for found in parse_clusters(self.raw, "p", "dev")[1] if found.severity == "error"]

    @property
    def cluster(self):
        [cluster] = parse_clusters(self.raw, "p", "dev")[0].values()
        return cluster


def _plain(node):
    if isinstance(node.value, dict):
        return {key: _plain(item) for key, item in node.value.items()}
    return [_plain(item) for item in node.value] if isinstance(node.value, list) else node.value


def run_import(folder, source, *flags, name="source"):
    """The printed file is read back as Pulumi would read it."""
    path = folder / name
    data = json.dumps(source) if isinstance(source, dict) else source
    path.write_bytes(data.encode() if isinstance(data, str) else data)
    out, err = io.TextIOWrapper(io.BytesIO(), encoding="utf-8"), io.StringIO()
    with contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):
        status = main(["import", *flags, str(path)])
    result = Result(status, out.buffer.getvalue().decode(), err.getvalue())
    if status == 0:
        (folder / "Pulumi.dev.yaml").write_text(result.stack, encoding="utf-8")
        result.raw = _plain(yaml_tree.read(folder / "Pulumi.dev.yaml").root)["config"]["nodepools:clusters"]
    return result


def resource(kind, label="this", /, **values):
    return {"mode": "managed", "type": kind, "name": label, "instances": [{"attributes": values}]}


def state(*resources):
    return {"version": 4, "serial": 1, "resources": list(resources)}


def shown(*resources, module=""):
    """A module as `show -json` has it."""
    prefix = f"{module}." if module else ""
    listed = [
        {
            "address": f"{prefix}{item['type']}.{item['name']}",
            "mode": item["mode"],
            "type": item["type"],
            "values": item["instances"][0]["attributes"],
        }
        for item in resources
    ]
    return {"resources": listed, **({"address": module} if module else {})}


def encoded(text):
    return base64.b64encode(text.encode() if isinstance(text, str) else text).decode()


def aks_cluster(default=None, **values):
    pool = {
        "name": "default",
        "vm_size": "Standard_D4s_v5",
        "node_count": 3,
        "only_critical_addons_enabled": True,
    }
    base = {"id": AKS_ID, "name": "shop", "location": "westeurope", "resource_group_name": "shop-rg"}
    base |= {
        "kubernetes_version": "1.35",
        "kube_config_raw": SECRET,
        "default_node_pool": [pool | (default or {})],
    }
    return resource("azurerm_kubernetes_cluster", **base | values)


def aks_pool(name, **values):
    base = {"name": name, "kubernetes_cluster_id": AKS_ID, "vm_size": "Standard_D4s_v5", "mode": "User"}
    return resource("azurerm_kubernetes_cluster_node_pool", name, **base | values)


def eks_cluster(**values):
    vpc = {"vpc_id": "vpc-0123456789abcdef0", "subnet_ids": SUBNETS, "endpoint_private_access": True}
    base = {"name": "shop", "arn": "arn:aws:eks:us-east-1:111122223333:cluster/shop", "version": "1.35"}
    return resource("aws_eks_cluster", **base | {"vpc_config": [vpc]} | values)


def node_group(name, **values):
    base = {
        "cluster_name": "shop",
        "node_group_name": name,
        "version": "1.35",
        "ami_type": "AL2023_x86_64_STANDARD",
        "instance_types": ["m6i.large"],
        "subnet_ids": SUBNETS,
        "scaling_config": [{"min_size": 2, "max_size": 2, "desired_size": 2}],
    }
    return resource("aws_eks_node_group", name, **base | values)


def doks_cluster(**values):
    pool = {"name": "first", "size": "s-2vcpu-4gb", "node_count": 2}
    base = {"id": "c-1", "name": "shop", "region": "fra1", "version": "1.35.1-do.3", "node_pool": [pool]}
    return resource("digitalocean_kubernetes_cluster", **base | {"kube_config": [{"token": SECRET}]} | values)


def doks_pool(name, **values):
    base = {"cluster_id": "c-1", "name": name, "size": "s-4vcpu-8gb"}
    return resource("digitalocean_kubernetes_node_pool", name, **base | values)
