"""EKS: our component, and the resources of pulumi-aws and pulumi-eks."""

from collections.abc import Mapping
from typing import ClassVar

from nodepools.spec.outputs import is_unknown
from nodepools_policy.readers.component import ConfiguredCluster, ConfiguredPool
from nodepools_policy.readers.eks import provider, pulumi_eks
from nodepools_policy.subjects import covers_login, is_everyone


class ConfiguredEksPool(ConfiguredPool):
    fixes: ClassVar[Mapping[str, str]] = {**ConfiguredPool.fixes, "ssh": "narrow `aws.ssh.cidrs`"}

    def zone_count(self) -> int | None:
        if self.spec.zones:
            return len(set(self.spec.zones))
        network, subnets = self.pool.cluster.spec.aws.network, self.spec.aws.subnets
        if subnets == ("private",):
            subnets = network.zones or network.private_subnets or network.private_subnet_ids
        elif subnets == ("public",):
            subnets = network.zones or network.public_subnets or network.public_subnet_ids
        if is_unknown(subnets):
            return None  # One Output may be a whole list. The update counts it, before anything is made.
        return len(set(subnets)) or (None if self.pool.cluster.spec.existing else 3)

    def public_ip(self) -> bool:
        aws = self.spec.aws
        return aws.subnets == ("public",) if aws.public_ip is None else aws.public_ip

    def open_ssh(self) -> bool:
        return self.spec.aws.ssh is not None and is_everyone(self.spec.aws.ssh.cidrs)


class ConfiguredEksCluster(ConfiguredCluster):
    pool_class = ConfiguredEksPool
    fixes: ClassVar[Mapping[str, str]] = {
        **ConfiguredCluster.fixes,
        "ssh": "narrow the `cidrs` in `aws.securityGroups`",
        "endpoint": "set `aws.endpoint.publicCidrs`, or `aws.endpoint.public: false`",
    }

    def open_endpoint(self) -> bool:
        endpoint = self.spec.aws.endpoint
        return (
            not self.spec.existing and endpoint.public and is_everyone(endpoint.public_cidrs or ["0.0.0.0/0"])
        )

    def open_ssh(self) -> bool:
        return any(
            rule.protocol == "tcp"
            and covers_login(rule.port, rule.to_port or rule.port)
            and is_everyone(rule.cidrs)
            for group in self.spec.aws.security_groups.values()
            for rule in group.ingress
        )


CONFIGURED = ConfiguredEksCluster
READERS = provider.READERS | pulumi_eks.READERS
