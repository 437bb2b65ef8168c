"""An AKS cluster in the sandbox, and a way to add pools to it."""

from types import SimpleNamespace

CLUSTER, POOL = "containerservice:ManagedCluster", "containerservice:AgentPool"
PLACE = {"resourceGroupName": "rg", "resourceName": "aks"}
DEFAULT = {"name": "default", "mode": "System", "count": 1, "vmSize": "Standard_D4s_v5"}
SETTINGS = {"location": "westeurope", "dnsPrefix": "aks", "identity": {"type": "SystemAssigned"}}


def make_cluster(box):
    provider = box.provider("azure-native")
    cluster = provider.create(
        CLUSTER, **PLACE, **SETTINGS, kubernetesVersion="1.34", agentPoolProfiles=[DEFAULT]
    )

    def pool(name="app", **inputs):
        return provider.create(POOL, name, **PLACE | {"count": 1, "vmSize": "Standard_D4s_v5"} | inputs)

    return SimpleNamespace(provider=provider, cluster=cluster, pool=pool)
