"""An AKS cluster's config, and its comparison with a live cluster."""

from nodepools.clouds.aks.live import live_cluster
from nodepools.discovery.changes import Changes
from nodepools.discovery.state import State
from nodepools.spec import parse_clusters
from tests.support.stacks import cluster

EXISTING = "existing: true, azure.resourceGroup: g"


def parsed(edit):
    return parse_clusters({"c": cluster("azure", edit)}, "nodepools", "dev")[0]["c"]


def changes(edit, app=None, **properties):
    """The pool `app` is live if `app` is given, with three nodes and those properties."""
    wanted = parsed(edit)
    usual = {"vmSize": "Standard_D4s_v5", "count": 3, "currentOrchestratorVersion": "1.99.4"}
    pools = [usual | {"name": wanted.pools["sys"].cloud_name}]
    if app is not None:
        pools.append(usual | {"name": wanted.pools["app"].cloud_name} | app)
    found = {"id": "/c", "location": "westeurope", "kubernetesVersion": "1.99", "agentPoolProfiles": pools}
    return Changes(wanted, State({}), live_cluster(found | properties))
