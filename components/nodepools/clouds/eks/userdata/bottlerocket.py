"""Bottlerocket reads its settings as TOML."""

from collections.abc import Mapping
from typing import Any

import tomli_w

from nodepools.clouds.eks.userdata import kubelet
from nodepools.clouds.eks.userdata.join import JoinInfo, max_pods
from nodepools.spec.resolved import Pool

_STORAGE = ["apiclient", "ephemeral-storage"]
_TEXT_TO_KARPENTER = ("image-gc-high-threshold-percent", "image-gc-low-threshold-percent")
"""Bottlerocket takes these as numbers or as text, and Karpenter's parser fails on a number."""
_RAID = {
    "commands": [
        [*_STORAGE, "init"],
        [*_STORAGE, "bind", "--dirs", "/var/lib/containerd", "/var/lib/kubelet", "/var/log/pods"],
    ],
    "essential": True,
    "mode": "always",
}


def render(pool: Pool, join: JoinInfo | None) -> str | None:
    settings = _merge(_own_settings(pool, join), pool.spec.aws.bottlerocket)
    kubernetes = settings.get("kubernetes")
    if pool.is_karpenter and isinstance(kubernetes, dict):
        kubernetes |= {key: str(kubernetes[key]) for key in _TEXT_TO_KARPENTER if key in kubernetes}
    return tomli_w.dumps({"settings": settings}) if settings else None


def _own_settings(pool: Pool, join: JoinInfo | None) -> dict[str, Any]:
    kubernetes: dict[str, Any] = {"max-pods": max_pods(pool), **kubelet.bottlerocket_settings(pool)}
    if join:
        taints: dict[str, list[str]] = {}
        for taint in pool.taints:
            taints.setdefault(taint.key, []).append(f"{taint.value}:{taint.effect}")
        kubernetes |= {
            "cluster-name": join.name,
            "api-server": join.endpoint,
            "cluster-certificate": join.certificate_authority,
            "cluster-dns-ip": join.dns_address,
            "node-labels": pool.labels,
            "node-taints": taints,
        }
    settings: dict[str, Any] = {"kubernetes": kubernetes}
    if pool.spec.aws.local_disks == "raid0":
        settings["bootstrap-commands"] = {"000-local-disks": _RAID}
    if pool.spec.aws.ssh:
        settings["host-containers"] = {"admin": {"enabled": True}}  # It runs the SSH server.
    return settings


def _merge(under: Any, over: Any) -> Any:
    """Merge two tables, with `over` winning. Keys are sorted, and nulls and empty tables dropped."""
    top = under if over is None else over
    if isinstance(top, list | tuple):
        return [_merge(None, item) for item in top if item is not None]
    if not isinstance(top, Mapping):
        return top
    low, high = (
        {str(key): value for key, value in table.items()} if isinstance(table, Mapping) else {}
        for table in (under, over)
    )
    merged = {key: _merge(low.get(key), high.get(key)) for key in sorted(low | high)}
    return {key: value for key, value in merged.items() if value is not None and value != {}}
