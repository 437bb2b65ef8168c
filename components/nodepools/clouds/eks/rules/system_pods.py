"""Rules for CoreDNS and the add-ons that we install, which tolerate the same taints: each needs a place."""

from nodepools.clouds.eks import addresses
from nodepools.clouds.eks.coredns import coredns_on_fargate, coredns_pools, profiles_for
from nodepools.clouds.eks.karpenter import release
from nodepools.clouds.eks.wanted_addons import (
    POD_IDENTITY_AGENT,
    installs_autoscaler,
    lifters,
    scaled_pools,
    wanted,
)
from nodepools.spec.findings import Severity
from nodepools.spec.resolved import Cluster, Pool
from nodepools.spec.rules.reporter import Reporter

_NAMESPACE = "kube-system"
_AUTOSCALER = {"app.kubernetes.io/name": "cluster-autoscaler"}
_METRICS_SERVER = {"app.kubernetes.io/name": "metrics-server"}
_POOL_SETTINGS = ("os", "taints", "count", "autoscale", "aws.amiType", "aws.kubeletArgs")
_NEEDED_POOL = "a Linux pool that starts with a node, and has no hard taint but CriticalAddonsOnly"


def check(cluster: Cluster, report: Reporter) -> None:
    report = report.depends_on("existing addons aws.fargate pools.*.autoscale pools.*.provisioner")
    # With no autoscaled pool, an autoscaler that cannot work does no harm.
    severity: Severity = "error" if scaled_pools(cluster) else "warning"
    if installs_autoscaler(cluster) and profiles_for(cluster, _NAMESPACE, _AUTOSCALER):
        message = (
            "a profile takes the autoscaler's pod, which gets no AWS credentials on Fargate; narrow its "
            "kube-system selector, as with labels: {k8s-app: kube-dns}"
        )
        report.add(severity, "fargate", "aws.fargate", message)
    if cluster.spec.existing or not (cluster.pools or cluster.spec.aws.fargate):
        return
    report = report.depends_on(" ".join(f"pools.*.{key}" for key in _POOL_SETTINGS))
    if pools := coredns_pools(cluster):
        _pod_slots(cluster, pools, report.depends_on("pools.*.size pools.*.maxPods"))
        _agents(cluster, pools, report.depends_on("aws.addons"))
    elif coredns_on_fargate(cluster):
        _without_nodes(cluster, report, severity)
    elif cluster.pools and all(pool.is_windows for pool in cluster.pools.values()):
        report.error(
            "no-linux-pool", "pools", "CoreDNS needs Linux, and every pool runs Windows; add a Linux pool"
        )
    else:
        message = (
            f"CoreDNS has nowhere to run, so the deployment would time out; it needs {_NEEDED_POOL} (on an "
            "autoscaled pool, count: 1 will do), or a Fargate profile that selects it"
        )
        report.error("unschedulable-addon", "pools", message)


def _agents(cluster: Cluster, pools: list[Pool], report: Reporter) -> None:
    """Warn if CoreDNS needs an agent that config does not install, to lift a start-up taint."""
    lifted = lifters(cluster)
    waiting = [[t.key for t in pool.startup_taints if t.hard and t.key not in lifted] for pool in pools]
    if all(waiting) and not coredns_on_fargate(cluster):
        message = (
            f"CoreDNS cannot start until an agent lifts {waiting[0][0]}, and nothing in config installs one; "
            "add its add-on or a system pool, or install it while the first `up` waits for CoreDNS"
        )
        report.warning("startup-taint", "pools", message)


def _without_nodes(cluster: Cluster, report: Reporter, severity: Severity) -> None:
    if installs_autoscaler(cluster) and not profiles_for(cluster, _NAMESPACE, _AUTOSCALER):
        message = f"the autoscaler has nowhere to run, so no pool would ever grow; it needs {_NEEDED_POOL}"
        report.add(severity, "unschedulable-addon", "pools", message)
    if cluster.spec.addons.metrics_server and not profiles_for(cluster, _NAMESPACE, _METRICS_SERVER):
        message = (
            f"metrics-server has nowhere to run; it needs {_NEEDED_POOL}, or a Fargate selector for "
            "kube-system with labels: {app.kubernetes.io/name: metrics-server}"
        )
        report.warning("unschedulable-addon", "addons.metricsServer", message)


def _pod_slots(cluster: Cluster, pools: list[Pool], report: Reporter) -> None:
    """Warn if the system's pods do not fit. The smallest sizes hold four, and DaemonSets take most."""
    addons, daemon_sets = cluster.spec.addons, addresses.HOST_NETWORK_PODS
    needed = 0 if coredns_on_fargate(cluster) else 2
    if installs_autoscaler(cluster):
        needed += 1
    if cluster.has_karpenter:
        needed += release.pods(cluster).replicas or 0
    if addons.metrics_server:
        needed += 1
    if addons.block_storage:  # A DaemonSet, and a controller with two replicas.
        daemon_sets, needed = daemon_sets + 1, needed + 2
    if POD_IDENTITY_AGENT in wanted(cluster):
        daemon_sets += 1
    free = 0
    for pool in pools:
        given = pool.spec.max_pods or addresses.default_max_pods(pool)
        limits = [given or (machine.max_pods if machine else None) for machine in pool.machines]
        if not (limits and all(limits)):
            return
        free += pool.count * max(int(min(filter(None, limits))) - daemon_sets, 0)
    if free < needed:
        message = (
            f"CoreDNS and the add-ons need {needed} pods, and beside their DaemonSets the first nodes have "
            f"room for {free}; use a larger size, or more nodes"
        )
        report.warning("unschedulable-addon", "pools", message)
