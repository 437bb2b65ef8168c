"""Which of a launch template's security groups a new pool gets, and the rules of those that it does not.

EKS's own group is tagged `kubernetes.io/cluster/NAME`, and so is the node group that terraform-aws-eks makes.
The load balancer controller refuses a node that has two such groups.
"""

from collections.abc import Iterator

from nodepools_cli.importer.block import Block
from nodepools_cli.importer.draft import Entry, free_key, pruned
from nodepools_cli.importer.terraform.inventory import Instance, Instances


def _made_by_eks(cluster: Instance | None) -> str | None:
    return cluster.block("vpc_config").peek("cluster_security_group_id") if cluster else None


def _tagged_for_a_cluster(inventory: Instances) -> set[str | None]:
    def tagged(group: Instance) -> bool:
        tags = group.data.get("tags")
        return isinstance(tags, dict) and any(key.startswith("kubernetes.io/cluster/") for key in tags)

    return {group.peek("id") for group in inventory.all("aws_security_group", None) if tagged(group)}


def _of_control_plane(cluster: Instance | None) -> set[str]:
    listed = cluster.block("vpc_config").data.get("security_group_ids") if cluster else None
    groups = [_made_by_eks(cluster), *(listed if isinstance(listed, list) else ())]
    return {group for group in groups if isinstance(group, str)}


def _blocks(inventory: Instances, group_id: str) -> Iterator[Block]:
    for group in inventory.all("aws_security_group"):
        if group.peek("id") == group_id:
            yield from group.blocks("ingress")
    for kind in ("aws_security_group_rule", "aws_vpc_security_group_ingress_rule"):
        for rule in inventory.all(kind):
            if rule.peek("security_group_id") == group_id and rule.peek("type") != "egress":
                yield rule


def _ingress(inventory: Instances, group_id: str) -> Iterator[tuple[Block, Entry]]:
    """A group's inbound rules, in any of the provider's three forms. A state may hold one in two of them."""
    for rule in _blocks(inventory, group_id):
        protocol, port = rule.text("protocol") or rule.text("ip_protocol") or "", rule.whole("from_port")
        cidrs = [*rule.texts("cidr_blocks"), *rule.texts("ipv6_cidr_blocks")]
        cidrs += filter(None, map(rule.text, ("cidr_ipv4", "cidr_ipv6")))
        groups = rule.texts("security_groups")
        groups += filter(None, map(rule.text, ("source_security_group_id", "referenced_security_group_id")))
        yield (
            rule,
            {
                "port": port,
                "toPort": last if (last := rule.whole("to_port")) != port else None,
                "protocol": {"6": "tcp", "17": "udp"}.get(protocol, protocol.lower()),
                "cidrs": cidrs,
                "sourceSecurityGroups": groups,
            },
        )


def endpoint_ranges(inventory: Instances, cluster: Instance) -> list[str]:
    """The ranges from which the control plane's groups let HTTPS in."""
    return sorted(
        {
            cidr
            for group in _of_control_plane(cluster)
            for _, rule in _ingress(inventory, group)
            if (rule["protocol"], rule["port"], rule["toPort"]) == ("tcp", 443, None)
            for cidr in rule["cidrs"]
        }
    )


def _from_outside(
    inventory: Instances, group_id: str, inside: set[str | None], same_vpc: bool
) -> list[Entry]:
    """One rule for each source. EKS's own group lets the nodes and the control plane reach each other."""
    rules: list[Entry] = []
    for block, rule in _ingress(inventory, group_id):
        groups = [each for each in rule.pop("sourceSecurityGroups") if each not in inside]
        sources = [{"cidrs": [cidr]} for cidr in rule.pop("cidrs")]
        sources += [{"sourceSecurityGroups": [each]} for each in groups if same_vpc]
        if groups and not same_vpc:
            block.remark("its source groups are left out, as the copy makes its own VPC")
        if rule["protocol"] in ("tcp", "udp"):
            ports = rule | {"protocol": "udp" if rule["protocol"] == "udp" else None}
            rules += [each for source in sources if (each := pruned(ports | source)) not in rules]
        elif sources:
            block.remark("is not carried over, as it is for neither TCP nor UDP alone")
    return rules


def _named(entry: Entry, name: str, ingress: list[Entry]) -> str:
    """The key of the cluster's group with these rules, which pools share."""
    named = entry.setdefault("aws", {}).setdefault("securityGroups", {})
    key = next((key for key, group in named.items() if group["ingress"] == ingress), free_key(name, named))
    named[key] = {"ingress": ingress}
    return key


def settings(
    inventory: Instances, entry: Entry, cluster: Instance | None, group: Instance, groups: list[str]
) -> Entry:
    """The pool's `aws` settings, given the groups that its template names."""
    own = _made_by_eks(cluster)
    if entry.get("existing") and own not in groups:
        return {"securityGroups": groups, "clusterSecurityGroup": False}
    if same_vpc := bool(entry.get("existing") or entry.get("aws", {}).get("network", {}).get("vpcId")):
        left_out, why = (
            {own, *_tagged_for_a_cluster(inventory)},
            "EKS's own group takes the place of those tagged for the cluster",
        )
    else:
        left_out, why = set(groups), "the copy makes its own VPC"
    if lost := [each for each in groups if each in left_out]:
        group.remark(f"the security groups {', '.join(lost)} are left out: {why}")
    kept, inside = [each for each in groups if each not in left_out], left_out | _of_control_plane(cluster)
    # On an existing cluster the pool joins EKS's own group, with the rules that it has.
    for each in (each for each in lost if not (each == own and entry.get("existing"))):
        if ingress := _from_outside(inventory, each, inside, same_vpc):
            kept.append(key := _named(entry, "nodes", ingress))
            group.remark(f"what {each} lets in from outside is in aws.securityGroups.{key}")
    return {"securityGroups": list(dict.fromkeys(kept))}


def note_for_successor(cluster: Instance | None, group: Instance, groups: list[str]) -> None:
    """For an adopted group. `--new` describes another cluster, so it does not write these settings."""
    if groups and _made_by_eks(cluster) not in groups:
        group.remark(
            "its nodes do not use EKS's own security group. To reach them, each new pool here needs "
            f"`aws: {{securityGroups: [{', '.join(groups)}], clusterSecurityGroup: false}}`"
        )
