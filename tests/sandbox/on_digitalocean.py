"""A DOKS cluster in the sandbox, and a way to add pools to it."""

from types import SimpleNamespace

CLUSTER, POOL = "index/kubernetesCluster:KubernetesCluster", "index/kubernetesNodePool:KubernetesNodePool"
VERSIONS = "index/getKubernetesVersions:getKubernetesVersions"
INLINE = {"name": "bootstrap", "size": "s-1vcpu-2gb", "nodeCount": 1}


def make_cluster(box):
    provider = box.provider("digitalocean")
    version = provider.invoke(VERSIONS, versionPrefix="1.35.")["latestVersion"]
    cluster = provider.create(CLUSTER, name="doks", region="fra1", version=version, nodePool=INLINE)

    def pool(**inputs):
        return provider.create(
            POOL, **{"clusterId": cluster.id, "name": "app", "size": "s-4vcpu-8gb"} | inputs
        )

    return SimpleNamespace(provider=provider, cluster=cluster, pool=pool)
