"""Sorts Kubernetes objects into workloads, what bears on their pods, and what cannot be counted."""

import re
from collections import Counter
from collections.abc import Container, Iterable, Iterator
from dataclasses import replace
from pathlib import Path

from nodepools.problem import Problem
from nodepools_cli.fit import autoscalers, kinds, limits, operators
from nodepools_cli.fit.documents import TEMPLATE, Key, Manifest, Object, read_documents
from nodepools_cli.fit.report import Unchecked
from nodepools_cli.fit.templates import SPEC_PATHS, WorkloadBuilder, spec_path
from nodepools_cli.fit.workloads import Workloads, WorkloadSpec

_CLUSTER_WIDE = (
    "Namespace",
    "PriorityClass",
    "RuntimeClass",
    "PersistentVolume",
    "StorageClass",
    "CSIDriver",
)
_CONTEXT = (*_CLUSTER_WIDE, "LimitRange", "ResourceQuota", "PersistentVolumeClaim", *autoscalers.KINDS)
_SPELLINGS = {kind.lower(): kind for kind in (*SPEC_PATHS, *_CONTEXT, *operators.PROMETHEUS_KINDS)}
_FLUX_LABELS = {"HelmRelease": "helm.toolkit.fluxcd.io", "Kustomization": "kustomize.toolkit.fluxcd.io"}


def read_workloads(paths: Iterable[str | Path]) -> Workloads:
    """Read files, directories and `-` (standard input). Raises UserError, with file and line."""
    return workloads_in(read_documents(paths))


def workloads_in(documents: Iterable[Manifest]) -> Workloads:
    inventory = _ObjectSorter()
    for number, document in enumerate(documents):
        inventory.add(document, number)
    return inventory.finish()


class _ObjectSorter:
    """Objects come one at a time and in any order, and only what bears on pods is kept of them."""

    def __init__(self) -> None:
        self._budget = limits.Budget()
        self._index: dict[Key, Manifest] = {}
        self._replaced: dict[Key, Manifest] = {}
        self._unknown: dict[Key, Unchecked] = {}
        self._skipped = Counter[str]()
        self._gateways: list[tuple[Key, str, str]] = []
        self._gateway_controllers: dict[str, str] = {}
        self._makers: set[Key] = set()

    def add(self, document: Manifest, number: int) -> None:
        kind, source = document.kind, document.source
        if kind == TEMPLATE:
            self._unknown[kind, "", source] = Unchecked(name=source, kind=kind, source=source)
        elif (spelling := _SPELLINGS.get(kind.lower(), kind)) != kind:
            raise document.error(f"Kubernetes has no kind {kind}; write {spelling}")
        elif _is_context(document) or _is_workload(document):
            self._keep(document, number)
        else:
            self._add_other(document)

    def finish(self) -> Workloads:
        self._sort_gateways()
        autoscalers.join_targets(self._index)
        context = {key: document for key, document in self._index.items() if document.kind in _CONTEXT}
        builder, listed = WorkloadBuilder(context), self._listed()
        workloads = _with_shared_claims(self._workloads(builder, listed))
        for each in context.values():
            if each.kind in autoscalers.KINDS:
                target = autoscalers.target(each)
                if target not in listed and target not in self._unknown:
                    self._cannot_count(target, each.source)
        unchecked = []
        for (kind, namespace, name), unknown in self._unknown.items():
            if self._makers & {(kind, namespace, name), (kind, "", name)}:
                self._skipped[kind] += 1  # What an operator has made stands for its resource.
            else:
                unchecked.append(unknown)
        return Workloads(workloads, list(context.values()), dict(sorted(self._skipped.items())), unchecked)

    def _keep(self, document: Manifest, number: int) -> None:
        document = replace(document, data=self._budget.keep(limits.trimmed(document.data), document.source))
        _check_quantities(document)
        if not document.name:
            raise document.error(f"this {document.kind} has no name; add metadata.name")
        namespace = "" if document.kind in _CLUSTER_WIDE else document.namespace
        key = (document.kind, namespace, document.get("metadata.name", "") or f"generated {number}")
        if key in self._index and self._index[key].data.get("spec") != document.data.get("spec"):
            self._replaced[key] = self._index[key]
        self._index[key] = document

    def _add_other(self, document: Manifest) -> None:
        """An object that has no pod template may still make pods."""
        kind = document.kind or "(no kind)"
        if (document.group, kind) == (kinds.GATEWAYS, "GatewayClass"):
            self._gateway_controllers[document.name] = document.get("spec.controllerName", "")
        if (document.group, kind) == (kinds.GATEWAYS, "Gateway"):
            self._gateways.append((document.key, document.source, document.get("spec.gatewayClassName", "")))
        elif kinds.may_make_pods(document):
            self._cannot_count((kind, document.namespace, document.name), document.source, document.group)
        else:
            self._skipped[kind] += 1

    def _cannot_count(self, key: Key, source: str, group: str = "") -> None:
        kind, namespace, name, group = self._budget.keep([*key, group], source)
        full_name = f"{namespace}/{name}".lstrip("/")
        self._unknown[kind, namespace, name] = Unchecked(
            name=full_name, kind=kind, source=source, group=group
        )

    def _sort_gateways(self) -> None:
        """Whether a Gateway makes pods depends on its class, which may come later in the input."""
        for key, source, name in self._gateways:
            if kinds.runs_proxies(self._gateway_controllers.get(name, name)):
                self._cannot_count(key, source, kinds.GATEWAYS)
            else:
                self._skipped["Gateway"] += 1

    def _listed(self) -> set[Key]:
        """The objects of the input, and those that the Prometheus operator would make of them."""
        return self._index.keys() | {
            (kind, each.namespace, operators.stateful_set_name(each))
            for each in self._index.values()
            if operators.is_prometheus_kind(each)
            for kind in ("StatefulSet", "DaemonSet")
        }

    def _workloads(self, builder: WorkloadBuilder, listed: Container[Key]) -> list[WorkloadSpec]:
        found: dict[Key, WorkloadSpec] = {}
        for key, document in self._index.items():
            if document.kind in _CONTEXT or is_finished(document) or _has_listed_owner(document, listed):
                self._skipped[document.kind] += 1
                continue
            if operators.refers_to_template(document):
                if not (referred := self._index.get(document.reference("spec.workloadRef"))):
                    self._cannot_count(key, document.source, document.group)
                    continue
                document = operators.with_template_of(document, referred)
            kind, name = _controller(document)
            self._makers.update(_makers(document))
            if kind == "DaemonSet":  # The DaemonSet is not in the input, so one of its pods stands for it.
                key = (kind, document.namespace, name)
            else:
                kind, name = document.kind, document.name
            found[key] = builder.build(document, kind, name, self._replaced.get(key))
        return list(found.values())


def _with_shared_claims(workloads: list[WorkloadSpec]) -> list[WorkloadSpec]:
    """Doubts those that need one disk on different nodes. Jobs alone can take turns with it."""
    users = Counter(doubt for each in workloads for doubt in set(each.if_shared))
    held = {doubt for each in workloads if not each.kind.endswith("Job") for doubt in each.if_shared}

    def doubts(workload: WorkloadSpec) -> list[Problem]:
        shared = (doubt for doubt in workload.if_shared if users[doubt] > 1 and doubt in held)
        return list(dict.fromkeys([*workload.doubts, *shared]))

    return [replace(each, doubts=doubts(each)) for each in workloads]


def _check_quantities(document: Manifest) -> None:
    if document.kind == "RuntimeClass":
        document.part("overhead").check_quantities("podFixed")
    elif document.kind == "ResourceQuota":
        document.part("spec").check_quantities("hard")
    elif document.kind == "LimitRange":
        for limit in document.parts("spec.limits"):
            limit.check_quantities("min", "max", "default", "defaultRequest", "maxLimitRequestRatio")


def _is_context(document: Manifest) -> bool:
    """Whether it bears on pods. A custom kind that has the name of a built-in one does not."""
    built_in = "." not in document.group or document.group.endswith(".k8s.io")
    return document.kind in _CONTEXT and (built_in or document.kind == "ScaledObject")


def _is_workload(document: Manifest) -> bool:
    return bool(
        spec_path(document)
        or operators.is_prometheus_kind(document)
        or operators.refers_to_template(document)
    )


def _controller(document: Manifest) -> tuple[str, str]:
    """The kind and name of its controller, which are empty if it has none."""
    for owner in document.parts("metadata.ownerReferences"):
        if owner.data.get("controller"):
            return owner.get("kind", ""), owner.get("name", "")
    return "", ""


def _has_listed_owner(document: Manifest, index: Container[Key]) -> bool:
    """Whether the object is made by a workload that is in the input too, whose pods count for it."""
    kind, name = _controller(document)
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


def _makers(document: Manifest) -> Iterator[Key]:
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
