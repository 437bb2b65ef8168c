"""The ways in which an AKS cluster grants access."""

from collections.abc import Iterator

from nodepools.spec.grants import ANY_ADDRESS, API_SERVER, CLUSTER_ADMIN, Declared, Grant, at, each, ranges


def grants(cluster: Declared) -> Iterator[Grant]:
    if inputs := cluster.inputs:
        for group in each(inputs, "aadProfile.adminGroupObjectIDs"):
            yield Grant(f"Entra group {group}", CLUSTER_ADMIN)
        if at(inputs, "aadProfile.enableAzureRBAC"):
            yield Grant("whoever has an AKS RBAC role in Azure", "that role's rights in the cluster")
        if not inputs.get("disableLocalAccounts"):
            yield Grant("whoever can fetch the local admin credential", CLUSTER_ADMIN)
        if at(inputs, "apiServerAccessProfile.enablePrivateCluster") is not True:
            allowed = each(inputs, "apiServerAccessProfile.authorizedIPRanges")
            yield from ranges(allowed or [ANY_ADDRESS], API_SERVER)
    for registry in each(cluster.spec, "azure.registryIds"):
        yield Grant("every node", f"AcrPull on the registry {registry.rpartition('/')[2].lower()}")
    for key, pool in cluster.pools.items():
        if pool.get("azure.publicIp"):
            yield Grant(f"pool {key}", "public addresses")
