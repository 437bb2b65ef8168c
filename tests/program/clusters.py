"""Clusters with one autoscaled pool."""

from nodepools.spec import Cluster, ClusterSpec

AKS = {"cloud": "azure", "region": "westeurope", "version": "1.34"}
DOKS = {"cloud": "digitalocean", "region": "fra1", "version": "1.34"}
SIZES = {"azure": "Standard_D4s_v5", "digitalocean": "s-4vcpu-8gb"}


def config(entry, **app):
    pool = {"size": SIZES[entry["cloud"]], "autoscale": {"min": 1, "max": 5}} | app
    return Cluster("c", ClusterSpec.model_validate(entry | {"pools": {"app": pool}}), "test", "dev")
