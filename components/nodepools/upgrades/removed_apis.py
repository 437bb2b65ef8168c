"""Requests to Kubernetes APIs that a later minor removes, from the API server's own metrics."""

import asyncio
import re
from collections.abc import Iterator

from nodepools.kube.connection import ClientConnection
from nodepools.run.upgrade_report import UpgradeBlocker
from nodepools.spec.generation import minor

_SECONDS = 10
_SAMPLE = re.compile(r"^apiserver_requested_deprecated_apis\{(.*)\} ", re.MULTILINE)


async def requested(kubeconfig: str, next_minor: str) -> list[UpgradeBlocker]:
    """The APIs in use that `next_minor` lacks. Raises UserError if the metrics cannot be read."""
    connection = await asyncio.to_thread(ClientConnection, kubeconfig, _SECONDS)
    try:
        return list(in_metrics(await connection.text("/metrics"), next_minor))
    finally:
        connection.close()


def in_metrics(metrics: str, next_minor: str) -> Iterator[UpgradeBlocker]:
    """The same, from the metrics' text. The labels hold only API names, so none has a quote in it."""
    removals = {}
    for sample in _SAMPLE.findall(metrics):
        labels = dict(re.findall(r'(\w+)="([^"]*)"', sample))
        removed_in = minor(labels.get("removed_release", ""))
        if removed_in and removed_in <= minor(next_minor):
            api = "/".join(filter(None, map(labels.get, ("group", "version", "resource"))))
            removals[api] = labels["removed_release"]
    for api, release in sorted(removals.items()):
        reason = (
            f"something has requested this API, which Kubernetes {release} removes; find the client in the "
            "audit log, by the annotation k8s.io/removed-release, and update it"
        )
        yield UpgradeBlocker(kind="removed-api", name=api, reason=reason)
