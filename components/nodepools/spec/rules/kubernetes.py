"""Rules for labels and taints."""

import re
from collections.abc import Container

from nodepools.spec.findings import KeyPath
from nodepools.spec.hints import show
from nodepools.spec.resolved import CLOSED_TAINT, Pool
from nodepools.spec.rules.reporter import Reporter
from nodepools.spec.taints import Taint

NAME = r"[A-Za-z0-9]([A-Za-z0-9._-]{0,61}[A-Za-z0-9])?"
NAME_FORM = "use up to 63 letters, digits, -, _ and ., with a letter or digit at each end"
_PART = r"[a-z0-9]([a-z0-9-]*[a-z0-9])?"
KEY = rf"((?=[^/]{{1,253}}/){_PART}(\.{_PART})*/)?{NAME}"
_KEY_FORM = f"{NAME_FORM}, after an optional lower-case prefix such as example.com/"

SET_BY_KUBELET = {
    *(f"kubernetes.io/{name}" for name in ("hostname", "os", "arch")),
    *(f"beta.kubernetes.io/{name}" for name in ("os", "arch", "instance-type")),
    *(
        f"{domain}.kubernetes.io/{name}"
        for domain in ("topology", "failure-domain.beta")
        for name in ("zone", "region")
    ),
    "node.kubernetes.io/instance-type",
}


def _under(key: str, *domains: str) -> bool:
    prefix = key.rpartition("/")[0]
    return any(prefix == domain or prefix.endswith(f".{domain}") for domain in domains)


def check_syntax(pool: Pool, report: Reporter) -> None:
    for at, key, value in pool.cloud.written_labels(pool.spec):
        report.matches(at, key, KEY, f"a label's key; {_KEY_FORM}", "bad-label")
        report.matches(at, value or None, NAME, f"a label's value; {NAME_FORM}", "bad-label")
        if key.startswith("nodepools/"):
            report.error("reserved-label", at, f"{show(key)} has the prefix of our own labels; use another")
        if pool.spec.labels.get(key, value) != value:
            report.error("duplicate", at, f"labels gives {show(key)} another value; keep one", "labels")
    seen: dict[tuple[str, str], Taint] = {}
    for at, taint in pool.cloud.written_taints(pool.spec):
        report.matches(at, taint.key, KEY, f"a taint's key; {_KEY_FORM}", "bad-taint")
        report.matches(at, taint.value or None, NAME, f"a taint's value; {NAME_FORM}", "bad-taint")
        if taint.key == CLOSED_TAINT:
            report.error("reserved-taint", at, f"{taint.key} marks a pool that is being deleted; use another")
        elif _under(taint.key, "node.kubernetes.io") and not taint.is_startup:
            message = f"Kubernetes sets and lifts taints such as {show(taint.key)} by itself; use another key"
            report.warning("reserved-taint", at, message)
        if first := seen.get((taint.key, taint.effect)):
            message = f"{show(str(taint))} has the key and effect of {show(str(first))}; keep one"
            depends_on = "" if at[0] == "taints" else "taints"
            report.add("warning" if first == taint else "error", "duplicate", at, message, depends_on)
        seen.setdefault((taint.key, taint.effect), taint)


def check_cloud(pool: Pool, report: Reporter) -> None:
    if not pool.spec.adopt:  # The cloud has taken its labels. A run checks those that the live pool lacks.
        check_reserved_labels(pool, report.depends_on("adopt"))
    for at, taint in pool.cloud.written_taints(pool.spec):
        if any(
            (taint.key, taint.effect) == (own.key, own.effect) for own in pool.cloud.automatic_taints(pool)
        ):
            message = f"{pool.cloud.title} adds {taint.key} to these nodes by itself; remove it"
            report.warning("duplicate", at, message, "size")
        if taint.is_startup and pool.cloud.enforces_pool_taints and not pool.is_karpenter:
            message = (
                f"{pool.cloud.title} lets no agent lift a pool's taint, so {show(taint.key)} would stay on "
                "these nodes for good; remove it"
            )
            report.warning("startup-taint", at, message)


def check_reserved_labels(pool: Pool, report: Reporter, taken: Container[str] = ()) -> None:
    for at, key, value in pool.cloud.written_labels(pool.spec):
        if key not in taken:
            _reserved(pool, report, at, key, value)


def _refused_by_karpenter(pool: Pool, key: str) -> bool:
    """Its CRD goes by how a key's first part ends, be that a subdomain or not."""
    node_class = pool.kind_definition.node_class
    return node_class is not None and key.partition("/")[0].endswith(("karpenter.sh", node_class.group))


def _reserved(pool: Pool, report: Reporter, at: KeyPath, key: str, value: str) -> None:
    cloud, kind, code = pool.cloud, pool.kind_definition, "reserved-label"
    fix = f"use a key of your own, such as {show('example.com/' + key.rpartition('/')[2])}"
    by_kind = cloud.kind_setting
    if (key, value) == cloud.spot_label:
        if not pool.is_spot:
            message = f"{key} is {cloud.title}'s label for spot pools; set spot: true instead"
            report.error(code, at, message, "spot")
    elif _under(key, *kind.label_domains) or _refused_by_karpenter(pool, key):
        report.error(code, at, f"{show(key)} has a prefix that the cloud keeps for itself; {fix}", by_kind)
    elif key in kind.refused_labels:
        report.error(code, at, f"{show(key)} is set on each node by the cloud; {fix}", by_kind)
    elif key in SET_BY_KUBELET:
        report.warning(code, at, f"{show(key)} is set on each node already; {fix}", by_kind)
    elif _under(key, "kubernetes.io", "k8s.io") and not _under(
        key, "kubelet.kubernetes.io", "node.kubernetes.io"
    ):
        if not cloud.kubelet_sets_labels:
            report.warning(code, at, f"{show(key)} has a prefix that Kubernetes keeps for itself; {fix}")
        elif re.fullmatch(KEY, key):
            report.error(code, at, f"a kubelet may not set {show(key)}, so no node would join; {fix}")
