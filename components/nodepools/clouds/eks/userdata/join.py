"""What a node needs in order to join its cluster, whatever its operating system."""

from dataclasses import dataclass
from ipaddress import ip_network

from nodepools.clouds.eks import addresses
from nodepools.clouds.eks.userdata import kubelet
from nodepools.spec.resolved import Pool


@dataclass(frozen=True)
class JoinInfo:
    """The cluster to join. `certificate_authority` is in base64, as EKS gives it."""

    name: str
    endpoint: str
    certificate_authority: str
    service_cidr: str

    @property
    def dns_address(self) -> str:
        """EKS gives cluster DNS the tenth address of the service range."""
        return str(ip_network(self.service_cidr, strict=False)[10])


def joins_itself(pool: Pool) -> bool:
    """Whether the user data must join the cluster. Karpenter does that, and EKS does on its own image."""
    return not pool.is_karpenter and (pool.spec.aws.self_managed or bool(pool.spec.aws.ami_id))


def max_pods(pool: Pool) -> int | None:
    """The limit to give the kubelet. An image knows nothing of prefix delegation, unless EKS starts it."""
    if pool.spec.max_pods is None and (pool.is_karpenter or joins_itself(pool)):
        return addresses.default_max_pods(pool)
    return pool.spec.max_pods


def kubelet_flags(pool: Pool, *, with_settings: bool) -> list[str]:
    """Labels and taints are left out where EKS sets them, so that editing them replaces no node.

    `with_settings` adds the pod limit and `aws.kubelet`, for an image that takes no config file from us.
    """
    flags = []
    if joins_itself(pool) and pool.labels:
        flags.append("--node-labels=" + ",".join(f"{key}={value}" for key, value in pool.labels.items()))
    if joins_itself(pool) and pool.taints:
        flags.append("--register-with-taints=" + ",".join(map(str, pool.taints)))
    if with_settings:
        flags += [] if (limit := max_pods(pool)) is None else [f"--max-pods={limit}"]
        flags += [f"--{name}={value}" for name, value in kubelet.flag_values(pool).items()]
    return [*flags, *pool.spec.aws.parsed_kubelet_args.rest]
