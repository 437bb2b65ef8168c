"""One pool, and the node that is predicted for it."""

from nodepools.scheduling.prediction import predict_node
from nodepools.spec import Cluster, ClusterSpec

REGIONS = {"azure": "westeurope", "aws": "us-east-1", "digitalocean": "fra1"}


def make_pool(cloud, **pool):
    spec = {"cloud": cloud, "region": REGIONS[cloud], "version": "1.35", "pools": {"app": pool}}
    return Cluster("main", ClusterSpec.model_validate(spec), "project", "dev").pools["app"]


def predict(pool):
    return predict_node(pool, pool.sizes[0], next(iter(pool.spec.zones), None))
