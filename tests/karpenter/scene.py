"""The EKS cluster of `tests.support.rig`, with its pool `app` on Karpenter."""

from tests.support.rig import budget, cluster, deployment
from tests.support.waiting import eventually

APP = {"provisioner": "karpenter", "autoscale": {"min": 0, "max": 6}, "labels": {"tier": "app"}}


def app(rig):
    return rig.clusters["eks"]["pools"]["app"]


def on_karpenter(rig, **settings):
    rig.clusters["eks"]["pools"]["app"] = APP | settings


def serve_on_karpenter(rig, **settings):
    """Six replicas of `web` with a budget of five, which take two nodes."""
    rig.clusters = rig.clusters or {"eks": cluster("eks", app=APP | settings)}
    rig.up()
    container = {"name": "app", "image": "app", "resources": {"requests": {"cpu": "500m"}}}
    rig.apply("eks", deployment(containers=[container]), budget(5))
    eventually(lambda: len(rig.ready("eks")) == 6)
    rig.journal()


def hosts(rig):
    return {pod["spec"]["nodeName"] for pod in rig.ready("eks")}


def node_pools(rig):
    return {item["metadata"]["name"]: item for item in rig.get("eks", "/apis/karpenter.sh/v1/nodepools")}


def claims(rig):
    return rig.get("eks", "/apis/karpenter.sh/v1/nodeclaims")


def classes(rig):
    return rig.get("eks", "/apis/karpenter.k8s.aws/v1/ec2nodeclasses")


def leftovers(rig):
    """What the cloud has that only Karpenter needs."""
    kinds = ("NodePool", "Instance", "Release", "Queue", "EventRule", "InstanceProfile")
    return [(kind, item.name) for kind in kinds for item in rig.cloud.resources(kind)]
