"""What a run will make and what that costs, to be read before agreeing to it."""

from nodepools.clouds.definition import HOURS_A_MONTH
from nodepools.spec import parse_clusters
from nodepools.spec.prices import RegionalPrices
from nodepools_cli.api.cost import bootstrap_size
from tests.live import stack
from tests.live.project import STACK

_KARPENTER = "Last, Karpenter makes up to {} x {}. They cost less than the nodes that have gone by then."


class _Bill:
    """Adds up list prices. Where the region has none, that of the cloud's reference region stands in."""

    def __init__(self, cluster):
        self._cluster, self.lines, self.unknown = cluster, [], []
        self._prices = RegionalPrices(cluster.spec.cloud, cluster.spec.region, fall_back=True)
        self.at_first = self.fully_grown = 0

    def add(self, what, usd, count=1, most=1):
        if usd is None:
            self.unknown.append(what)
            self.lines.append(f"  {what}: no price is known")
            return
        self.at_first += usd * count
        self.fully_grown += usd * most
        self.lines.append(f"  {what}: {_hourly(usd * count, usd * most)}")

    def add_nodes(self, name, sizes, count, most):
        """Of several sizes, the dearest counts."""
        priced = [self._prices.priced(machine) for machine in map(self._cluster.machine, sizes) if machine]
        prices = [machine.usd_per_hour for machine, _ in priced if machine.usd_per_hour]
        usd = max(prices) if len(prices) == len(sizes) else None
        self.add(f"{name}, {count} x {' or '.join(sizes)}", usd, count, most)
        if elsewhere := [source.region for _, source in priced if source.source == "fallback"]:
            self.lines[-1] += f" (the price in {elsewhere[0]}; yours may be higher)"


def _hourly(at_first, fully_grown):
    grown = f", or ${fully_grown:.2f} if fully grown" if fully_grown > at_first else ""
    return f"${at_first:.2f} an hour{grown}"


def text(record, who, warnings):
    """For a config whose plan has passed."""
    (cluster,) = parse_clusters(record.config[stack.CLUSTERS], record.name, STACK)[0].values()
    bill = _Bill(cluster)
    plane = cluster.cloud.control_plane_usd(cluster.spec.model_dump(by_alias=True))
    bill.add("the control plane", None if plane is None else plane / HOURS_A_MONTH)
    if bootstrap := bootstrap_size(record.cloud):
        bill.add_nodes("the pool bootstrap", [bootstrap], 1, 1)
    for pool in cluster.pools.values():
        bill.add_nodes(f"the pool {pool.key}", pool.sizes, pool.count, pool.max)
    bill.add_nodes("for a part of the run", [stack.SIZES[record.cloud][1]], 4, 4)
    hours = "four" if record.karpenter else "three"
    lines = [
        f"\nSigned in to {who}" + (", in the sandbox." if record.sandbox else "."),
        f"The run makes the cluster {record.name} in {cluster.spec.region}:",
        *bill.lines,
        f"Together these cost {_hourly(bill.at_first, bill.fully_grown)}.",
        *([_KARPENTER.format(2 * stack.BURST_NODES, stack.SIZES[record.cloud][0])] * record.karpenter),
        *(f"That leaves out {what}. Look up its price before you agree." for what in bill.unknown),
        "Prices are on-demand list prices for Linux, without disks, NAT, load balancers, logs and traffic.",
        *(f"warning: {warning}" for warning in warnings),
        f"Allow {hours} hours. Your sign-in must last that long, and this machine must stay awake.",
        "All of it is destroyed at the end, also after a failure or Ctrl-C.",
    ]
    return "\n".join(lines)
