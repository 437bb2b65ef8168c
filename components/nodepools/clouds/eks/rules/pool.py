"""Rules that only EKS pools have."""

import re

from nodepools.clouds.eks import autoscaler_tags, images
from nodepools.clouds.eks.definition import MAX_TAGS, TAGS_FROM_EKS
from nodepools.clouds.eks.rules import bottlerocket, disks, iam, karpenter, kubelet, reservations, sizes
from nodepools.clouds.eks.rules import image as eks_image
from nodepools.clouds.eks.rules import network as eks_network
from nodepools.clouds.eks.userdata import checks as user_data_checks
from nodepools.clouds.eks.wanted_addons import installs_autoscaler
from nodepools.spec.fields import settings
from nodepools.spec.generation import minor
from nodepools.spec.hints import show
from nodepools.spec.resolved import Pool
from nodepools.spec.rules.reporter import Reporter, amount
from nodepools.spec.rules.versions import MAX_SKEW

MAX_NODES = 100_000
_LONGEST_KEY = 128 - len("k8s.io/cluster-autoscaler/node-template/label/")
_KEPT_WHEN_ADOPTED = {"selfManaged", "subnets", "amiType", "amiId", "nodeRepair"}
_COMPUTE_TYPE = "eks.amazonaws.com/compute-type"
_ZONE_LABELS = ("topology.ebs.csi.aws.com/zone", "topology.k8s.aws/zone-id")
_MAX_GROUPS = 5  # AWS's default quota for a network interface


def check(pool: Pool, report: Reporter) -> None:
    spec, aws = pool.spec, pool.spec.aws
    if pool.max > MAX_NODES:
        report.within("autoscale.max" if spec.autoscale else "count", pool.max, 0, MAX_NODES)
    eks_network.check_pool(pool, report)
    eks_image.check(pool, report)
    _node_labels(pool, report)
    check_kind = {"eks": _managed, "eks_self": _self_managed, "eks_karpenter": karpenter.check}[pool.kind]
    check_kind(pool, report.depends_on(pool.cloud.kind_setting))
    if spec.adopt and not aws.self_managed:
        _adopted(pool, report.depends_on("adopt"))
        return
    disks.check(pool, report)
    _access(pool, report.under("aws"))
    _own_role(pool, report.under("aws"))
    sizes.check(pool, report)
    problems = user_data_checks.problems(pool)
    for problem in problems:
        depends_on = "os aws.amiType aws.amiId aws.selfManaged"
        report.add(problem.severity, problem.code, problem.path, problem.message, depends_on)
    refused = {problem.path for problem in problems}
    if aws.kubelet_args and ("aws", "kubeletArgs") not in refused:
        kubelet.check(pool, report)
    if ("aws", "kubelet") not in refused:
        kubelet.check_settings(pool, report)
    if not refused and not pool.is_windows:
        reservations.check(pool, report)
    if aws.bottlerocket and ("aws", "bottlerocket") not in refused:
        bottlerocket.check(pool, report)
    if images.family(pool) == "al2" and re.search(r"--container-runtime\s+dockerd", aws.bootstrap_args):
        message = "bootstrap.sh stops on any runtime but containerd; remove --container-runtime"
        report.error("bad-arguments", "aws.bootstrapArgs", message, "os aws.amiType")


def _managed(pool: Pool, report: Reporter) -> None:
    spec = pool.spec
    if pool.max == 0 and not installs_autoscaler(pool.cluster):  # Ours is denied such a group.
        message = (
            "a managed group's maximum is at least 1, so an autoscaler of your own may add a node for a "
            "Pending pod; only a self-managed group is sure to stay empty"
        )
        key = "autoscale.max" if spec.autoscale else "count"
        report.warning("zero-count", key, message, "/existing /addons /pools.*.autoscale")
    held, control = minor(spec.version or ""), minor(pool.cluster.spec.version or "")
    if held and control and 0 < control[1] - held[1] <= MAX_SKEW and not (spec.adopt or spec.aws.ami_id):
        message = (
            f"{spec.version} only holds a group that is live already; EKS makes new ones at the cluster's "
            f"{pool.cluster.spec.version}"
        )
        report.warning("version-skew", "version", message, "/version adopt aws.amiId")
    report.at_most("size", len(spec.size), 20, "sizes")
    report.at_most("taints", len(pool.taints), 50, "taints")
    _max_unavailable(pool, report)
    too_long = "is over a managed group's 63 characters, prefix included; shorten it"
    for at, key, value in pool.cloud.written_labels(pool.spec):
        if not value:
            report.error(
                "bad-label", at, f'a managed group refuses the empty {show(key)}; use such as "true"'
            )
        if len(key) > 63 and "/" in key:
            report.error("bad-label", at, f"{show(key)} {too_long}")
    for at, taint in pool.cloud.written_taints(pool.spec):
        if len(taint.key) > 63 and "/" in taint.key:
            report.error("bad-taint", at, f"{show(taint.key)} {too_long}")
        elif taint.key.startswith("kubernetes.io/"):
            message = f"EKS may refuse the prefix of {show(taint.key)} on a managed group; use another key"
            report.warning("reserved-taint", at, message)
    if spec.autoscale and not spec.adopt:
        _mirrored(pool, report.depends_on("autoscale adopt"), TAGS_FROM_EKS)


def _max_unavailable(pool: Pool, report: Reporter) -> None:
    at, text, nodes = "upgrade.maxUnavailable", pool.spec.upgrade.max_unavailable, max(pool.max, 1)
    if (at_once := amount(report, at, text)) is None or not report.within(at, at_once, 1, 100):
        return
    if at_once > nodes and not str(text).endswith("%"):
        message = f"EKS takes no more than the pool's most nodes, {nodes}; lower it, or use a percentage"
        report.error("out-of-range", at, message, "count autoscale")


def _node_labels(pool: Pool, report: Reporter) -> None:
    """Those that EKS's own parts set or read."""
    for at, key, value in pool.cloud.written_labels(pool.spec):
        if key == _COMPUTE_TYPE and value in ("fargate", "hybrid", "auto") and pool.spec.aws.self_managed:
            message = f"the VPC CNI keeps off nodes with {key}={value}, so none would turn ready; remove it"
            report.error("reserved-label", at, message)
        elif key in _ZONE_LABELS and pool.spec.zones != (value,):
            message = f"{show(key)} is set on each node from its zone; remove it"
            report.warning("reserved-label", at, message, "zones")


def _self_managed(pool: Pool, report: Reporter) -> None:
    report.at_most("size", len(pool.spec.size), 40, "sizes")
    if len(pool.tags) <= MAX_TAGS:
        # One tag names the cluster, and two more let the autoscaler find the group.
        _mirrored(pool, report, len(pool.tags) + (3 if pool.spec.autoscale else 1))


def _mirrored(pool: Pool, report: Reporter, other_tags: int) -> None:
    """Each label and taint, and the disk's size, is a tag on the Auto Scaling group for the autoscaler."""
    keys = [("bad-label", at, key) for at, key, _ in pool.cloud.written_labels(pool.spec)]
    effects: dict[str, str] = {}
    for at, taint in pool.cloud.written_taints(pool.spec):
        keys.append(("bad-taint", at, taint.key))
        if effects.setdefault(taint.key, taint.effect) != taint.effect:
            message = f"the autoscaler's tag for {show(taint.key)} holds one effect only; use two keys"
            report.warning("duplicate", at, message)
    for code, at, key in keys:
        if len(key) > _LONGEST_KEY and pool.kind == "eks_self":
            report.error(
                code, at, f"{show(key)} is too long for a tag; use at most {_LONGEST_KEY} characters"
            )
    total = other_tags + len(autoscaler_tags.node_template(pool))
    report.at_most("", total, MAX_TAGS, "tags on the group, with one for each label and taint,")


def _adopted(pool: Pool, report: Reporter) -> None:
    why = "an adopted group keeps its own image, launch template and role; remove it, or make a new pool"
    for setting in settings(pool.spec.aws):
        if setting.path[0] not in _KEPT_WHEN_ADOPTED and not setting.is_default:
            report.no_effect(("aws", *setting.path), why)
    if pool.spec.max_pods is not None:
        report.no_effect("maxPods", why)
    report.within("diskGb", pool.spec.disk_gb, 1)


def _access(pool: Pool, report: Reporter) -> None:
    aws = pool.spec.aws
    lists = {"securityGroups": aws.security_groups}
    if not aws.cluster_security_group and not any(group.startswith("sg-") for group in aws.security_groups):
        message = (
            "without EKS's group the nodes need one that reaches the control plane; add its sg- id to "
            "aws.securityGroups, or remove this"
        )
        report.error("network", "clusterSecurityGroup", message, "securityGroups")
    report.within("imdsHopLimit", aws.imds_hop_limit, 1, 64)
    iam.policies(report, aws.iam_policies, ours=3)
    attached = len(aws.security_groups) + sum((aws.cluster_security_group, bool(aws.ssh), aws.efa))
    if attached > _MAX_GROUPS:
        message = f"with ours these are {attached}, and AWS's default quota is {_MAX_GROUPS}; merge some"
        report.warning("too-many", "securityGroups", f"{message}, or raise it", "ssh")
    what = "a reservation's id, such as cr-0123456789abcdef0"
    report.matches("capacityReservationId", aws.capacity_reservation_id, "cr-[0-9a-z]+", what)
    if aws.ssh:
        lists["ssh.sourceSecurityGroups"] = aws.ssh.source_security_groups
        report.matches("ssh.keyName", aws.ssh.key_name, "[ -~]{1,255}", "a key pair's name", "bad-name")
        for at, text in report.distinct("ssh.cidrs", aws.ssh.cidrs):
            if eks_network.source(report, at, text) and text.endswith("/0"):
                report.warning("open-ssh", at, f"{text} lets anyone connect; list your own ranges")
    for key, groups in lists.items():
        eks_network.check_groups(pool.cluster.spec.aws, report, key, groups)


def _own_role(pool: Pool, report: Reporter) -> None:
    """A role has one access entry, and that is of one type."""
    arn, access = pool.spec.aws.node_role_arn, pool.cluster.spec.aws.access
    if not iam.principal(report, "nodeRoleArn", arn):
        return
    if pool.spec.aws.iam_policies:
        why = "nodeRoleArn names a role that is never changed; attach them to it yourself"
        report.no_effect("iamPolicies", why, "nodeRoleArn")
    sharing = (other for other in pool.cluster.pools.values() if other.spec.aws.node_role_arn == arn)
    if pool.is_windows and (linux := next((other for other in sharing if not other.is_windows), None)):
        message = (
            f"the Linux pool {linux.key} has this role too, and Windows nodes need another; use two roles"
        )
        report.error("access", "nodeRoleArn", message, "/pools.*.os /pools.*.aws.amiType")
    if arn in (pool.cluster.spec.aws.assume_role_arn, *(r.arn for r in access.roles if not r.is_for_nodes)):
        message = "this role also signs in to the cluster, and EKS lets no node use such a role; use another"
        report.error("access", "nodeRoleArn", message)
