"""What has made an object, so that no pod is counted both by itself and as its owner's."""

import re
from collections.abc import Container, Iterator

from nodepools_cli.fit.documents import Key, Manifest, Object

_FLUX_LABELS = {"HelmRelease": "helm.toolkit.fluxcd.io", "Kustomization": "kustomize.toolkit.fluxcd.io"}


def controller(document: Manifest) -> tuple[str, str]:
    """The kind and name of its controller, which are empty if it has none."""
    for owner in document.parts("metadata.ownerReferences"):
        if owner.data.get("controller"):
            return owner.get("kind", ""), owner.get("name", "")
    return "", ""


def has_listed_owner(document: Manifest, index: Container[Key]) -> bool:
    """Whether the object is made by a workload that is in the input too."""
    kind, name = controller(document)
    owners = [(kind, name)]
    if kind == "ReplicaSet":  # `kubectl get deployments,pods` leaves out the link between the two
        owners += [(each, name.rpartition("-")[0]) for each in ("Deployment", "Rollout")]
    elif kind == "StatefulSet":  # The Prometheus operator makes one for each shard.
        owners.append((kind, re.sub(r"-shard-\d+$", "", name)))
    elif kind == "Job" and name.rpartition("-")[2].isdigit():
        owners.append(("CronJob", name.rpartition("-")[0]))
    return kind == "Node" or any((kind, document.namespace, name) in index for kind, name in owners)


def is_finished(document: Manifest) -> bool:
    if document.kind == "Pod":
        leaving = document.get("metadata.deletionTimestamp", "")
        return bool(leaving) or document.get("status.phase", "") in ("Succeeded", "Failed")
    return document.kind == "Job" and any(
        each.get("type", "") in ("Complete", "Failed") and str(each.data.get("status")) == "True"
        for each in document.parts("status.conditions")
    )


def makers(document: Manifest) -> Iterator[Key]:
    """Its owners, and the release that has applied it. The namespace is empty where it is not known."""
    for owner in document.parts("metadata.ownerReferences"):
        yield owner.get("kind", ""), document.namespace, owner.get("name", "")
        if document.namespace != "default":  # An object that has no namespace is read as being in this one.
            yield owner.get("kind", ""), "default", owner.get("name", "")
    labels = document.get("metadata.labels", Object())
    for kind, domain in _FLUX_LABELS.items():
        if name := labels.get(f"{domain}/name"):
            yield kind, str(labels.get(f"{domain}/namespace")), str(name)
    if tracked := document.get("metadata.annotations", Object()).get("argocd.argoproj.io/tracking-id"):
        namespace, _, name = str(tracked).partition(":")[0].rpartition("_")
        yield "Application", namespace, name
