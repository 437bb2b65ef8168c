"""Rules for who can reach the API server, which the nodes must, and often the run too."""

from collections.abc import Iterator
from ipaddress import IPv4Network

from nodepools.clouds.eks.wanted_addons import installs_autoscaler
from nodepools.spec.resolved import Cluster
from nodepools.spec.rules.reporter import FOR_EXAMPLES, RESERVED, Reporter, is_private

_WIDE_PREFIX = 16  # A range this wide may be one of those that AWS takes Elastic IPs from.


def check(cluster: Cluster, report: Reporter) -> None:
    """`report` is at `aws.endpoint`."""
    endpoint = cluster.spec.aws.endpoint
    if not (endpoint.public or endpoint.private):
        report.error("locked-out", "", "nothing could reach the API server; turn on public or private")
    elif endpoint.public_cidrs and not endpoint.public:
        report.no_effect("publicCidrs", "the public endpoint is off; remove it, or set public: true")
    elif endpoint.public_cidrs and not endpoint.private and not _shuts_out_new_nodes(cluster):
        message = "nodes cannot join unless publicCidrs covers their addresses; set private: true"
        report.warning("locked-out", "private", message)
    else:
        first_run(cluster, report)
    report.at_most("publicCidrs", len(endpoint.public_cidrs), 40, "ranges")
    for at, text in report.distinct("publicCidrs", endpoint.public_cidrs):
        if (network := report.cidr(at, text)) and (is_private(network) or _lies_in(text, RESERVED)):
            message = (
                f"EKS refuses the reserved {text} here; list the public addresses that clients come from"
            )
            report.error("bad-cidr", at, message)
    if endpoint.public:
        placeholders(cluster, report)
    if endpoint.private_cidrs and not endpoint.private:
        report.no_effect("privateCidrs", "the private endpoint is off; remove it, or set private: true")
    for at, text in report.distinct("privateCidrs", endpoint.private_cidrs):
        if report.cidr(at, text) and text.endswith("/0"):
            message = (
                f"{text} also lets anyone reach port 443 of a node with a public address; list your ranges"
            )
            report.warning("network", at, message)


def placeholders(cluster: Cluster, report: Reporter) -> None:
    """Warn of a range that was copied from an example. A run that would send it is refused."""
    for index, text in enumerate(cluster.spec.aws.endpoint.public_cidrs):
        if _lies_in(text, FOR_EXAMPLES):
            message = (
                f"{text} is reserved for examples, and EKS refuses it; list your own ranges, with that of "
                "the machine that deploys"
            )
            report.warning("locked-out", ("publicCidrs", index), message)


def first_run(cluster: Cluster, report: Reporter) -> None:
    """Warn of what cannot work in the run that makes the VPC. That run is refused, and later ones are not."""
    aws = cluster.spec.aws
    report = report.depends_on("public private publicCidrs /aws.network.vpcId")
    if not (aws.endpoint.public or aws.network.vpc_id) and (needs := ", ".join(_made_through_it(cluster))):
        message = (
            f"nothing is connected to a VPC that is yet to be made, so the first run cannot install {needs}; "
            "start with public: true and publicCidrs, or give your own VPC in aws.network.vpcId"
        )
        report.warning("locked-out", "public", message, "/addons /aws.access /pools.*.autoscale")
    elif _shuts_out_new_nodes(cluster):
        message = (
            "nodes cannot join a new cluster, as publicCidrs cannot yet list the addresses that its VPC "
            "will get; set private: true"
        )
        report.warning("locked-out", "private", message)


def _shuts_out_new_nodes(cluster: Cluster) -> bool:
    aws = cluster.spec.aws
    if aws.endpoint.private or aws.network.vpc_id or not (cluster.pools or aws.fargate):
        return False
    ranges = [network for text in aws.endpoint.public_cidrs if (network := _network(text))]
    return bool(ranges) and all(network.prefixlen > _WIDE_PREFIX for network in ranges)


def _made_through_it(cluster: Cluster) -> Iterator[str]:
    spec = cluster.spec
    if installs_autoscaler(cluster):
        yield "the autoscaler"
    if cluster.has_karpenter:
        yield "Karpenter"
    if spec.addons.block_storage:
        yield "the storage class"
    if spec.addons.metrics_server:
        yield "metrics-server"
    if any(pool.gpu_vendor == "nvidia" for pool in cluster.gpu_plugin_pools):
        yield "the GPU plugin"
    if spec.aws.access.accounts or spec.aws.access.config_map:
        yield "aws-auth"


def _network(text: str) -> IPv4Network | None:
    try:
        return IPv4Network(text)
    except ValueError:
        return None


def _lies_in(text: str, blocks: tuple[str, ...]) -> bool:
    network = _network(text)
    return network is not None and any(network.subnet_of(IPv4Network(block)) for block in blocks)
