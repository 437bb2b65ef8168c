"""The rules that can be checked from config alone, without the cloud."""

from collections.abc import Iterable
from dataclasses import replace

from nodepools.spec.findings import Finding, KeyPath
from nodepools.spec.resolved import Cluster, Pool
from nodepools.spec.rules import clusters, karpenter, kubernetes, pools, system, tags
from nodepools.spec.rules.reporter import Reporter, RuleResult
from nodepools.spec.rules.system import SYSTEM_TAINT_CODE

__all__ = ["SYSTEM_TAINT_CODE", "check", "clashes", "evaluate", "evaluate_pool", "identity_settings"]


def check(cluster: Cluster) -> list[Finding]:
    """Every finding about a cluster and its pools."""
    return [replace(v.finding, path=(cluster.key, *v.finding.path)) for v in evaluate(cluster)]


def evaluate(cluster: Cluster, cloud_known: bool = True) -> list[RuleResult]:
    report = Reporter()
    clusters.check_any_cloud(cluster, report)
    if cloud_known:
        clusters.check(cluster, report)
        tags.check(cluster.cloud, cluster.spec.tags, report)
        cluster.cloud.rules().check_cluster(cluster, report)
    for pool in cluster.pools.values():
        report.results.extend(evaluate_pool(pool, cloud_known))
    return report.results


def evaluate_pool(pool: Pool, cloud_known: bool = True) -> list[RuleResult]:
    report = Reporter(("pools", pool.key))
    pools.check_any_cloud(pool, report)
    kubernetes.check_syntax(pool, report)
    system.check_any_cloud(pool, report)
    if cloud_known:
        pools.check(pool, report)
        if pool.spec.provisioner == "karpenter":
            karpenter.check(pool, report)
        kubernetes.check_cloud(pool, report)
        system.check(pool, report)
        tags.check(pool.cloud, pool.spec.tags, report, len(pool.tags))
        pool.cloud.rules().check_pool(pool, report)
    return karpenter.without_repeats(pool, report.results) if pool.is_karpenter else report.results


def identity_settings(cluster: Cluster) -> list[KeyPath]:
    """The settings that `clashes` reads."""
    shared = [(key,) for key in ("cloud", "region", "name", "owner", "existing")]
    return [*shared, *cluster.cloud.identity_settings]


def clashes(stack: Iterable[Cluster]) -> list[Finding]:
    """Findings for entries of one stack that have the same owner, or name the same cluster."""
    findings, owners, names = [], dict[str, Cluster](), dict[object, Cluster]()
    for cluster in stack:
        if (first := owners.setdefault(cluster.owner, cluster)) is not cluster:
            message = f"{cluster.owner} is also the owner of {first.key}; give each entry its own"
            findings.append(Finding("error", "clash", (cluster.key, "owner"), message))
        identity = (cluster.spec.cloud, *cluster.cloud.identity(cluster))
        if (first := names.setdefault(identity, cluster)) is not cluster:
            message = f"{cluster.name} is also the cluster of {first.key}; rename one, or join their pools"
            shared = first.spec.existing and cluster.spec.existing
            findings.append(
                Finding("warning" if shared else "error", "clash", (cluster.key, "name"), message)
            )
    return findings
