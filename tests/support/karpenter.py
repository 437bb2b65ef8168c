"""Karpenter in a cluster of the sandbox, set up through the stand-in providers."""

import json

from nodepools_sandbox.karpenter.resources import CLAIMS, POOLS, holds

CHARTS = "oci://charts.invalid/karpenter"
NODE_POOL = "karpenter.sh/v1:NodePool"
EC2_CLASS, AKS_CLASS = "karpenter.k8s.aws/v1:EC2NodeClass", "karpenter.azure.com/v1beta1:AKSNodeClass"
SIZE, ZONE = "node.kubernetes.io/instance-type", "topology.kubernetes.io/zone"


def among(key, *values):
    return {"key": key, "operator": "In", "values": list(values)}


class Karpenter:
    def __init__(self, box, cluster):
        self.box, self.cluster = box, cluster
        self.provider = box.provider("kubernetes", kubeconfig=json.dumps(box.cloud.kubeconfig(cluster)))

    @property
    def api(self):
        return self.box.cloud._world.kube.api(self.box.cloud.cluster(self.cluster).uid)

    def release(self, chart, **inputs):
        place = {"name": chart, "namespace": "kube-system", "chart": f"{CHARTS}/{chart}", "version": "1.14.1"}
        return self.provider.create("helm.sh/v3:Release", **place | inputs)

    def controller(self, **values):
        values = {"settings": {"clusterName": self.cluster}} | values
        return self.release("karpenter", skipCrds=True, values=values)

    def apply(self, token, name, spec, **options):
        annotations = {
            f"pulumi.com/{key}": value for key, value in ({"patchForce": "true"} | options).items()
        }
        return self.provider.create(token, metadata={"name": name, "annotations": annotations}, spec=spec)

    def pool(self, name, node_class, *sizes, **template):
        """A NodePool that leaves its nodes alone."""
        group = node_class["apiVersion"].partition("/")[0]
        spec = {
            "nodeClassRef": {"group": group, "kind": node_class["kind"], "name": node_class.id},
            "requirements": [among(SIZE, *sizes), among("karpenter.sh/capacity-type", "on-demand")],
            "expireAfter": "Never",
        }
        whole = {
            "template": {"metadata": {"labels": {"pool": name}}, "spec": spec | template},
            "limits": {"nodes": "3"},
            "disruption": {"consolidateAfter": "Never"},
        }
        return self.apply(NODE_POOL, name, whole, waitFor="condition=Ready")

    def claim(self, pool, *requirements):
        """Ask for a node with no pod that needs it. Returns the claim's path."""
        live = self.api.get(f"{POOLS}/{pool}")
        template = live["spec"]["template"]
        owner = {key: live[key] for key in ("apiVersion", "kind")} | {
            "name": pool,
            "blockOwnerDeletion": True,
        }
        metadata = {
            "generateName": f"{pool}-",
            "labels": template["metadata"]["labels"] | {"karpenter.sh/nodepool": pool},
            "ownerReferences": [owner | {"uid": live["metadata"]["uid"]}],
        }
        spec = template["spec"] | {"requirements": [*template["spec"]["requirements"], *requirements]}
        body = {"apiVersion": live["apiVersion"], "kind": "NodeClaim", "metadata": metadata, "spec": spec}
        return f"{CLAIMS}/{self.api.create(CLAIMS, body)['metadata']['name']}"

    def has(self, path, condition):
        return holds(self.api.get(path), condition)

    def pod(self, name, selector, **spec):
        """Returns its path."""
        pods = "/api/v1/namespaces/default/pods"
        container = {"name": "app", "image": "app", "resources": {"requests": {"cpu": "1"}}}
        spec = {"nodeSelector": selector, "containers": [container]} | spec
        self.api.create(pods, {"metadata": {"name": name}, "spec": spec})
        return f"{pods}/{name}"

    def listed(self, name):
        return self.box.cloud.cluster(self.cluster).pool(name)
