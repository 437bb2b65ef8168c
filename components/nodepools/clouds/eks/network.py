"""The VPC: made, given, or that of an existing cluster."""

import asyncio
from dataclasses import dataclass, field
from ipaddress import IPv4Network
from itertools import islice
from typing import Any

import pulumi
import pulumi_aws as aws

from nodepools.clouds.eks.context import EksBuildContext
from nodepools.clouds.eks.definition import deployed_zones
from nodepools.discovery.live import LiveCluster
from nodepools.discovery.lookups import Lookups
from nodepools.discovery.names import logical
from nodepools.discovery.state import State
from nodepools.spec import Cluster, Pool, UserError
from nodepools.spec.outputs import is_unknown

_NO_CONTROL_PLANE = ["use1-az3", "usw1-az2", "cac1-az3"]


@dataclass(frozen=True)
class Subnet:
    id: pulumi.Input[str]
    zone: str | None
    """None for a user's subnet whose zone no pool asks about."""
    public: bool


@dataclass
class ClusterNetwork:
    vpc_id: pulumi.Input[str]
    subnets: list[Subnet]
    named: dict[str, Subnet] = field(default_factory=dict)
    """Subnets that a pool names by id."""
    routes: list[pulumi.Resource] = field(default_factory=list)
    """Nodes cannot join before these exist."""

    def ids(self, public: bool) -> list[pulumi.Input[str]]:
        return [subnet.id for subnet in self.subnets if subnet.public == public]

    def for_pool(self, pool: Pool) -> list[pulumi.Input[str]]:
        asked, zones = pool.spec.aws.subnets, set(pool.spec.zones)
        if asked in (("private",), ("public",)):
            found = [subnet for subnet in self.subnets if subnet.public == (asked == ("public",))]
        else:
            found = [self.named.get(id_, Subnet(id_, None, False)) for id_ in asked]
        if is_unknown([subnet.id for subnet in found]):
            return [subnet.id for subnet in found]  # Their zones are checked once they are known.
        if missing := zones - {subnet.zone for subnet in found}:
            have = ", ".join(sorted({subnet.zone or "" for subnet in found}))
            raise UserError(
                f"pool {pool.key}: none of its subnets is in {', '.join(sorted(missing))}; choose `zones` "
                f"from {have}"
            )
        if not found:
            raise UserError(
                f"pool {pool.key}: the cluster has no {asked[0]} subnet; set the pool's `aws.subnets`"
            )
        return [subnet.id for subnet in found if not zones or subnet.zone in zones]


def is_made(cluster: Cluster) -> bool:
    return not (cluster.spec.existing or cluster.spec.aws.network.vpc_id)


async def find(cluster: Cluster, state: State, lookups: Lookups, live: LiveCluster | None) -> ClusterNetwork:
    """The network before anything is made. In a VPC still to be made, a subnet's `id` holds its range."""
    given = cluster.spec.aws.network
    if is_made(cluster):
        zones = await _zones(cluster, state, lookups)
        private, public = given.private_subnets, given.public_subnets
        if not private:
            *halves, rest = islice(IPv4Network(given.cidr).subnets(len(zones).bit_length()), len(zones) + 1)
            private = tuple(map(str, halves))
            public = tuple(map(str, islice(rest.subnets(len(zones).bit_length()), len(zones))))
        subnets = [
            Subnet(cidr, zone, kind is public)
            for kind in (private, public)
            for cidr, zone in zip(kind, zones, strict=False)
        ]
        return ClusterNetwork("", subnets)

    config = live.raw["vpcConfig"] if live else {}
    kinds = dict.fromkeys(given.private_subnet_ids, False) | dict.fromkeys(given.public_subnet_ids, True)
    ids = list(kinds) or sorted(config.get("subnetIds", ()))
    zoned = [pool for pool in cluster.pools.values() if pool.spec.zones]
    needed = {id_ for pool in zoned for id_ in pool.spec.aws.subnets if id_.startswith("subnet-")}
    if zoned or not kinds:
        needed |= {id_ for id_ in ids if not is_unknown(id_)}
    answers = await asyncio.gather(
        *(lookups.find("ec2/getSubnet:getSubnet", {"id": id_}) for id_ in sorted(needed))
    )
    known = {
        id_: Subnet(id_, found["availabilityZone"], kinds.get(id_, bool(found.get("mapPublicIpOnLaunch"))))
        for id_, found in zip(sorted(needed), answers, strict=True)
    }
    subnets = [known.get(id_) or Subnet(id_, None, kinds[id_]) for id_ in ids]
    return ClusterNetwork(given.vpc_id or config["vpcId"], subnets, known)


async def _zones(cluster: Cluster, state: State, lookups: Lookups) -> list[str]:
    """The zones of the VPC to make. A deployed one keeps its zones when the region gains another."""
    given = cluster.spec.aws.network
    made = deployed_zones(lambda type_, stem: state.get(type_, logical(stem, cluster.owner)))
    if written := [zone.lower() for zone in given.zones]:
        return made if sorted(made) == sorted(written) else written
    count = max(len(given.private_subnets), len(given.public_subnets))
    if made and state.cluster("aws", cluster.owner):
        return made
    ordinary = [{"name": "opt-in-status", "values": ["opt-in-not-required"]}]
    query = {"state": "available", "filters": ordinary, "excludeZoneIds": _NO_CONTROL_PLANE}
    names = sorted((await lookups.find("index/getAvailabilityZones:getAvailabilityZones", query))["names"])
    if len(names) < max(count, 2):
        raise UserError(f"EKS can use only {', '.join(names)} in this region; give one subnet range for each")
    return names[: count or 3]


def make(context: EksBuildContext, planned: ClusterNetwork) -> ClusterNetwork:
    cluster, given = context.cluster, context.cluster.spec.aws.network

    def named(stem: str, tags: dict[str, str] | None = None, **options: Any) -> dict[str, Any]:
        """The arguments that each tagged resource of the VPC takes."""
        return {
            "resource_name": context.name(stem),
            "tags": cluster.tags | {"Name": f"{cluster.name}-{stem}"} | (tags or {}),
            "opts": context.options(**options),
        }

    vpc = aws.ec2.Vpc(
        **named("vpc"), cidr_block=given.cidr, enable_dns_hostnames=True, enable_dns_support=True
    )
    gateway = aws.ec2.InternetGateway(**named("internet"), vpc_id=vpc.id)
    network = ClusterNetwork(vpc.id, [])

    def table(stem: str, **target: pulumi.Input[str]) -> aws.ec2.RouteTable:
        made = aws.ec2.RouteTable(**named(stem), vpc_id=vpc.id)
        network.routes.append(
            aws.ec2.Route(
                context.name(stem),
                route_table_id=made.id,
                destination_cidr_block="0.0.0.0/0",
                **target,
                opts=context.options(),
            )
        )
        return made

    def subnet(stem: str, plan: Subnet, routes: aws.ec2.RouteTable) -> aws.ec2.Subnet:
        role, extra = (
            ("elb", given.public_subnet_tags) if plan.public else ("internal-elb", given.private_subnet_tags)
        )
        tags = {f"kubernetes.io/role/{role}": "1", f"kubernetes.io/cluster/{cluster.name}": "shared"}
        made = aws.ec2.Subnet(
            **named(stem, tags | extra),
            vpc_id=vpc.id,
            cidr_block=plan.id,
            availability_zone=plan.zone,
            map_public_ip_on_launch=plan.public,
        )
        network.routes.append(
            aws.ec2.RouteTableAssociation(
                context.name(stem), subnet_id=made.id, route_table_id=routes.id, opts=context.options()
            )
        )
        network.subnets.append(Subnet(made.id, plan.zone, plan.public))
        return made

    outward = table("public", gateway_id=gateway.id)
    nats = []
    for index, plan in enumerate(item for item in planned.subnets if item.public):
        public = subnet(f"public-{index}", plan, outward)
        if index == 0 or given.nat == "perZone":
            stem = f"nat-{index}"
            address = aws.ec2.Eip(**named(stem, depends_on=[gateway]), domain="vpc")
            nats.append(aws.ec2.NatGateway(**named(stem), subnet_id=public.id, allocation_id=address.id))
    for index, plan in enumerate(item for item in planned.subnets if not item.public):
        subnet(f"private-{index}", plan, table(f"private-{index}", nat_gateway_id=nats[index % len(nats)].id))
    return network
