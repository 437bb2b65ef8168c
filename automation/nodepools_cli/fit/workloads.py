"""Finds the workloads among Kubernetes objects: what pods each wants, and how many."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from nodepools.problem import Problem
from nodepools.scheduling import selectors
from nodepools.scheduling.nodes import OS
from nodepools.scheduling.prediction import node_model
from nodepools.spec import Cluster
from nodepools_cli.fit import kinds, limits, operators, pod_spec, quantities
from nodepools_cli.fit.claims import Claims, Volume
from nodepools_cli.fit.documents import TEMPLATE, Document, Object, read_documents
from nodepools_cli.fit.doubts import Doubt, Unchecked
from nodepools_cli.fit.trimming import trimmed

_TEMPLATES = {
    "Pod": "spec",
    "CronJob": "spec.jobTemplate.spec.template.spec",
    **dict.fromkeys(
        ("Deployment", "ReplicaSet", "ReplicationController", "StatefulSet", "DaemonSet", "Job"),
        "spec.template.spec",
    ),
}
# Custom kinds count too when they have containers in a usual place: Argo's Rollout, KEDA's ScaledJob.
_USUAL_PATHS = (*dict.fromkeys(list(_TEMPLATES.values())[1:]), "spec.jobTargetRef.template.spec")
_CLUSTER_WIDE = (
    "Namespace",
    "PriorityClass",
    "RuntimeClass",
    "PersistentVolume",
    "StorageClass",
    "CSIDriver",
)
_AUTOSCALERS = ("HorizontalPodAutoscaler", "ScaledObject")
_CONTEXT = (*_CLUSTER_WIDE, "LimitRange", "ResourceQuota", "PersistentVolumeClaim", *_AUTOSCALERS)
_SPELLINGS = {kind.lower(): kind for kind in (*_TEMPLATES, *_CONTEXT, *operators.PROMETHEUS_KINDS)}
_SCHEDULERS = ("", "default-scheduler", "fargate-scheduler")
_FLUX_LABELS = {"HelmRelease": "helm.toolkit.fluxcd.io", "Kustomization": "kustomize.toolkit.fluxcd.io"}
_KEDA_MAXIMUM = 100
_KNATIVE_MINIMUM = ("autoscaling.knative.dev/min-scale", "autoscaling.knative.dev/minScale")
_KNATIVE_MAXIMUM = ("autoscaling.knative.dev/max-scale", "autoscaling.knative.dev/maxScale")
SYSTEM_PRIORITIES = {"system-cluster-critical": 2_000_000_000, "system-node-critical": 2_000_001_000}

_Key = tuple[str, str, str]
Index = Mapping[_Key, Document]
"""Objects by kind, namespace (empty for cluster-wide kinds) and name."""


@dataclass(frozen=True)
class Replicas:
    """Pods with the same spec. `volumes` are the claims whose node affinity has been merged into `spec`."""

    spec: Object
    count: int
    volumes: tuple[str, ...] = ()


@dataclass(frozen=True, eq=False)
class Workload:
    kind: str
    namespace: str
    name: str
    source: str
    labels: Object
    priority: int
    replicas: Sequence[Replicas]
    notes: Sequence[Problem]
    volumes: Sequence[Volume] = ()
    system: bool = False
    """The cloud or an add-on runs it, and it is not in the input."""
    doubts: Sequence[Problem] = ()
    scales_from_zero: bool = False
    most_pods: int = 0
    """For a kind that scales itself, how far."""
    priority_class: str = ""
    has_deadline: bool = False
    if_shared: Sequence[Problem] = ()
    """One for each of its claims that no other workload could mount too. A live workload has none."""
    running: bool = False
    """Its pods were seen to run on this very cluster, which therefore has all that they need."""

    @property
    def full_name(self) -> str:
        return f"{self.namespace}/{self.name}"

    @property
    def id(self) -> str:
        return f"{self.kind}/{self.namespace}/{self.name}"

    @property
    def pods(self) -> int:
        return sum(each.count for each in self.replicas)

    @property
    def wants_pods(self) -> bool:
        return self.scales_from_zero or self.pods > 0

    @property
    def per_node(self) -> bool:
        return self.kind == "DaemonSet"

    def serverless_target(self, cluster: Cluster) -> str | None:
        """What runs its pods without a node of any pool, if anything does."""
        if self.per_node:
            return None
        return node_model(cluster).serverless_target(cluster, self.namespace, self.labels)


@dataclass(frozen=True)
class Workloads:
    """What `read_workloads` found. It can be fitted to any number of clusters."""

    items: Sequence[Workload]
    context: Sequence[Document] = ()
    """Namespaces, limit ranges and the like, which bear on the pods."""
    skipped: Mapping[str, int] = field(default_factory=dict)
    """How many objects of each kind make no pods of their own."""
    unchecked: Sequence[Unchecked] = ()
    accepted: Sequence[str] = ()
    """The patterns given to `accepting`."""
    live_on: str = ""
    """The owner of the cluster that these were read from, if they were."""
    zones: Mapping[str, Mapping[str, Sequence[str]]] = field(default_factory=dict)
    """What is known of the zones that the cloud has chosen, by a cluster's owner and then by pool."""

    def accepting(self, *patterns: str) -> "Workloads":
        """The same, but what is unknown about these kinds or objects fails nothing. See `--accept`."""
        return replace(self, accepted=(*self.accepted, *patterns))

    @property
    def maximum_replicas(self) -> dict[str, int]:
        """The most pods that an autoscaler gives each workload, by its `id`."""
        found = Counter({each.id: each.most_pods for each in self.items if each.most_pods})
        for each in self.context:
            if each.kind in _AUTOSCALERS:
                keda = each.kind == "ScaledObject"
                most = (
                    each.get("spec.maxReplicaCount", _KEDA_MAXIMUM)
                    if keda
                    else each.get("spec.maxReplicas", 0)
                )
                target = "/".join(_target(each))
                found[target] = max(found[target], most)
        return found


def read_workloads(paths: Iterable[str | Path]) -> Workloads:
    """Read files, directories and `-` (standard input). Raises UserError, with file and line."""
    return workloads_in(read_documents(paths))


def workloads_in(documents: Iterable[Document]) -> Workloads:
    index: dict[_Key, Document] = {}
    unknown: dict[_Key, Unchecked] = {}
    owners: set[_Key] = set()
    skipped: Counter[str] = Counter()
    replaced: dict[_Key, Document] = {}
    gateways: list[tuple[_Key, str, str]] = []
    controllers: dict[str, str] = {}
    budget = limits.Budget()

    def cannot_count(key: _Key, source: str, group: str = "") -> None:
        kind, namespace, name, group = budget.keep([*key, group], source)
        unknown[kind, namespace, name] = Unchecked(
            name=f"{namespace}/{name}".lstrip("/"), kind=kind, source=source, group=group
        )

    for number, document in enumerate(documents):
        if document.kind == TEMPLATE:
            unknown[TEMPLATE, "", document.source] = Unchecked(
                name=document.source, kind=TEMPLATE, source=document.source
            )
            continue
        if (kind := _SPELLINGS.get(document.kind.lower(), document.kind)) != document.kind:
            raise document.error(f"Kubernetes has no kind {document.kind}; write {kind}")
        if not (_is_context(document) or _is_workload(document)):
            kind = kind or "(no kind)"
            if (document.group, kind) == (kinds.GATEWAYS, "GatewayClass"):
                controllers[document.name] = document.get("spec.controllerName", "")
            if (document.group, kind) == (kinds.GATEWAYS, "Gateway"):
                key = (kind, document.namespace, document.name)
                gateways.append((key, document.source, document.get("spec.gatewayClassName", "")))
            elif kinds.may_make_pods(document):
                cannot_count((kind, document.namespace, document.name), document.source, document.group)
            else:
                skipped[kind] += 1
            continue
        document = replace(document, data=budget.keep(trimmed(document.data), document.source))
        quantities.check_context(document)
        if not document.name:
            raise document.error(f"this {document.kind} has no name; add metadata.name")
        namespace = "" if document.kind in _CLUSTER_WIDE else document.namespace
        key = (document.kind, namespace, document.get("metadata.name", "") or f"generated {number}")
        if key in index and index[key].data.get("spec") != document.data.get("spec"):
            replaced[key] = index[key]
        index[key] = document

    for key, source, name in gateways:
        if kinds.runs_proxies(controllers.get(name, name)):
            cannot_count(key, source, kinds.GATEWAYS)
        else:
            skipped["Gateway"] += 1
    _join_autoscalers(index)
    context = {key: document for key, document in index.items() if document.kind in _CONTEXT}
    items: dict[_Key, Workload] = {}
    reader = _Reader(context)
    listed = index.keys() | {
        (kind, each.namespace, operators.stateful_set_name(each))
        for each in index.values()
        if operators.is_prometheus_kind(each)
        for kind in ("StatefulSet", "DaemonSet")
    }
    for key, document in index.items():
        if key in context or is_finished(document) or _has_listed_owner(document, listed):
            skipped[document.kind] += 1
            continue
        if operators.refers_to_template(document):
            if not (referred := index.get(_target(document, "spec.workloadRef"))):
                cannot_count(key, document.source, document.group)
                continue
            document = operators.with_template_of(document, referred)
        kind, name = _owner(document)
        owners.update(_makers(document))
        if kind == "DaemonSet":  # The DaemonSet itself is not in the input, so one of its pods stands for it.
            key = (kind, document.namespace, name)
        else:
            kind, name = document.kind, document.name
        items[key] = reader.workload(document, kind, name, replaced.get(key))
    for document in context.values():
        if (
            document.kind in _AUTOSCALERS
            and _target(document) not in listed
            and _target(document) not in unknown
        ):
            cannot_count(_target(document), document.source)
    # What an operator has made stands for its resource.
    counted = {key for key in unknown if key in owners or (key[0], "", key[2]) in owners}
    skipped.update(kind for kind, _, _ in counted)
    unchecked = [each for key, each in unknown.items() if key not in counted]
    workloads = _with_shared_claims(list(items.values()))
    return Workloads(workloads, list(context.values()), dict(sorted(skipped.items())), unchecked)


def _with_shared_claims(workloads: list[Workload]) -> list[Workload]:
    """Doubts those that need one disk on different nodes. Jobs alone can take turns with it."""
    users = Counter(doubt for each in workloads for doubt in set(each.if_shared))
    held = {doubt for each in workloads if not each.kind.endswith("Job") for doubt in each.if_shared}

    def doubts(workload: Workload) -> list[Problem]:
        shared = (doubt for doubt in workload.if_shared if users[doubt] > 1 and doubt in held)
        return list(dict.fromkeys([*workload.doubts, *shared]))

    return [replace(each, doubts=doubts(each)) for each in workloads]


def _join_autoscalers(index: dict[_Key, Document]) -> None:
    """Moves each autoscaler to its target's namespace, where one of the two names none."""
    by_name = defaultdict(list)
    for (kind, _, name), each in index.items():
        by_name[kind, name].append(each)
    for key, each in list(index.items()):
        if each.kind in _AUTOSCALERS and _target(each) not in index:
            kind, _, name = _target(each)
            if target := each.neighbour(by_name[kind, name]):
                metadata = each.get("metadata", Object()) | {"namespace": target.namespace}
                index[key] = replace(each, data=each.data | {"metadata": metadata})


def _is_context(document: Document) -> bool:
    """A custom kind may share the name of a built-in one."""
    built_in = "." not in document.group or document.group.endswith(".k8s.io")
    return document.kind in _CONTEXT and (built_in or document.kind == "ScaledObject")


def _makers(document: Document) -> Iterator[_Key]:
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


def _is_workload(document: Document) -> bool:
    return bool(
        _template(document)
        or operators.is_prometheus_kind(document)
        or operators.refers_to_template(document)
    )


def _target(document: Document, path: str = "spec.scaleTargetRef") -> _Key:
    target = document.part(path)
    return target.get("kind", "Deployment"), document.namespace, target.get("name", "")


def _annotated_count(document: Document, *keys: str) -> int:
    """The number of pods in whichever of these annotations it has, or 0."""
    annotations = document.get("metadata.annotations", Object())
    for key in filter(annotations.__contains__, keys):
        if not (isinstance(text := annotations[key], str) and re.fullmatch(r"[0-9]{1,10}", text)):
            raise document.error(f"the annotation {key} must be a whole number, in quotes")
        return int(text)
    return 0


def _most_pods(document: Document) -> int:
    if document.kind == "ScaledJob":
        jobs = document.get("spec.maxReplicaCount", _KEDA_MAXIMUM)
        return jobs * document.get("spec.jobTargetRef.parallelism", 1)
    if document.group == "serving.knative.dev":  # By default it has no ceiling.
        return _annotated_count(document.part("spec.template"), *_KNATIVE_MAXIMUM) or limits.PODS
    return 0


def _template(document: Document) -> str | None:
    """The path of the pod spec. A custom kind may share a built-in one's name, as Volcano's Job does."""
    if document.kind in _TEMPLATES and "." not in document.group:
        return _TEMPLATES[document.kind]
    for path in _USUAL_PATHS if document.kind else ():
        value: Any = document.data
        for key in (*path.split("."), "containers"):
            value = value.get(key) if isinstance(value, dict) else None
        if value:
            return path if kinds.can_be_counted(document, path) else None
    return None


def _owner(document: Document) -> tuple[str, str]:
    for owner in document.parts("metadata.ownerReferences"):
        if owner.data.get("controller"):
            return owner.get("kind", ""), owner.get("name", "")
    return "", ""


def _has_listed_owner(document: Document, index: Container[_Key]) -> bool:
    """Whether the object is made by a workload that is in the input too."""
    kind, name = _owner(document)
    owners = [(kind, name)]
    if kind == "ReplicaSet":  # `kubectl get deployments,pods` leaves out the link between the two
        owners += [(each, name.rpartition("-")[0]) for each in ("Deployment", "Rollout")]
    elif kind == "StatefulSet":  # The Prometheus operator makes one for each shard.
        owners.append((kind, re.sub(r"-shard-\d+$", "", name)))
    elif kind == "Job" and name.rpartition("-")[2].isdigit():
        owners.append(("CronJob", name.rpartition("-")[0]))
    return kind == "Node" or any((kind, document.namespace, name) in index for kind, name in owners)


def is_finished(document: Document) -> bool:
    if document.kind == "Pod":
        leaving = document.get("metadata.deletionTimestamp", "")
        return bool(leaving) or document.get("status.phase", "") in ("Succeeded", "Failed")
    return document.kind == "Job" and any(
        each.get("type", "") in ("Complete", "Failed") and str(each.data.get("status")) == "True"
        for each in document.parts("status.conditions")
    )


class _Reader:
    def __init__(self, context: Index) -> None:
        self._context, self._claims = context, Claims(context)
        self._priorities, self._min_replicas = dict(SYSTEM_PRIORITIES), Counter[_Key]()
        self._from_zero = Counter[_Key]()
        """The minimum of each workload that KEDA scales."""
        for (kind, _, name), each in context.items():
            if kind == "PriorityClass":
                names = (name, "") if each.data.get("globalDefault") else (name,)
                self._priorities |= dict.fromkeys(names, each.get("value", 0))
            elif kind == "HorizontalPodAutoscaler":
                key = _target(each)
                self._min_replicas[key] = max(self._min_replicas[key], each.get("spec.minReplicas", 1))
            elif kind == "ScaledObject":
                paused = _annotated_count(each, "autoscaling.keda.sh/paused-replicas")
                key = _target(each)
                self._from_zero[key] = max(self._from_zero[key], each.get("spec.minReplicaCount", 0), paused)

    def workload(self, document: Document, kind: str, name: str, replaced: Document | None) -> Workload:
        notes, doubts = [], []
        if replaced and replaced.given == document.given and replaced.file != document.file:
            reason = f"It is also defined at {replaced.source}, and only the later one counts"
            doubts.append(Problem(Doubt.DEFINED_TWICE, "", reason, "give one of them"))
        elif replaced:
            notes.append(
                Problem("redefined", name, f"Also defined at {replaced.source}; the later one counts.")
            )
        scales_from_zero = (document.kind, document.namespace, document.name) in self._from_zero
        if operators.is_prometheus_kind(document):
            key = (document.kind, document.namespace, document.name)
            minimum = max(self._min_replicas[key], self._from_zero[key])
            document = operators.made_by_prometheus_operator(document, minimum)
            kind = "DaemonSet" if document.kind == "DaemonSet" else kind
        path = _template(document) or ""
        template = document.part(path)
        spec = pod_spec.scheduling_part(template)
        if path == _TEMPLATES.get(document.kind) != "spec":
            for outer in ("spec", path.removesuffix(".spec")):
                pod_spec.refuse_misplaced(document.part(outer), template)
        if document.kind == "Pod" and kind == "DaemonSet":
            spec = pod_spec.off_its_node(Document(spec, document.source))
        live_pod = document.kind == "Pod" and document.get("status.phase", "")
        if (node := template.get("nodeName", "")) and not live_pod:
            spec = pod_spec.restricted(spec, pod_spec.on_node(node))
        if template.get("os.name", "") == "windows":  # A Linux node's kubelet would turn it away.
            spec = pod_spec.restricted(spec, [{"matchExpressions": selectors.equalities({OS: "windows"})}])

        if ("RuntimeClass", "", template.get("runtimeClassName", "")) not in self._context:
            spec.pop("runtimeClassName", None)
        priority = template.get("priority", self._priorities.get(template.get("priorityClassName", ""), 0))
        count = 1 if kind == "DaemonSet" else self._count(document, path)
        doubts += [*self._missing(document, template), *self._claims.doubts(document, template, count)]
        exclusive = list(self._claims.exclusive(document, template)) if count else []
        if count > 1 or kind == "DaemonSet":
            doubts += exclusive
        replicas = []
        for volumes, pods in self._claims.groups(document, template, count):
            own_terms = max(len(pod_spec.node_terms(template)), 1)
            if own_terms * math.prod(map(len, volumes.values())) > limits.NODE_TERMS:
                raise document.error(
                    f"its node affinity and its volumes' combine into more than {limits.NODE_TERMS:,} terms, "
                    "which is the limit; use fewer"
                )
            bound = spec
            for terms_of_volume in volumes.values():
                bound = pod_spec.restricted(bound, terms_of_volume)
            replicas.append(Replicas(bound, pods, tuple(volumes)))
        labels = document.get(f"{path.removesuffix('spec')}metadata.labels", Object())
        labels = {key: "" if text is None else text for key, text in labels.items()}
        for label, text in labels.items():
            if not isinstance(text, str):
                raise document.error(f"the value of the pod label {label} must be text; put it in quotes")
        needs = self._claims.volumes(document, template, count)
        return Workload(
            kind,
            document.namespace,
            name,
            document.source,
            labels,
            priority,
            replicas,
            notes,
            needs,
            doubts=list(dict.fromkeys(doubts)),
            scales_from_zero=scales_from_zero,
            most_pods=_most_pods(document),
            priority_class=template.get("priorityClassName", ""),
            if_shared=() if document.get("metadata.uid", "") else exclusive,
            has_deadline=template.data.get("activeDeadlineSeconds") is not None,
        )

    def _missing(self, document: Document, template: Document) -> Iterator[Problem]:
        """What the pods name, and cannot start without."""
        runtime = template.get("runtimeClassName", "")
        if runtime and ("RuntimeClass", "", runtime) not in self._context:
            reason = f"RuntimeClass {runtime} is not in the input, so its rules and overhead are not known"
            yield Problem(Doubt.MISSING, f"RuntimeClass/{runtime}", reason, "add it")
        priority = template.get("priorityClassName", "")
        if priority and priority not in self._priorities and not document.get("metadata.uid", ""):
            reason = f"PriorityClass {priority} is not in the input, and without it no pod is made"
            yield Problem(Doubt.MISSING, f"PriorityClass/{priority}", reason, "add it")
        if (scheduler := template.get("schedulerName", "")) not in _SCHEDULERS:
            reason = f"It names the scheduler {scheduler}, and only the default one was asked"
            yield Problem(Doubt.MISSING, f"scheduler/{scheduler}", reason, "make sure that it runs")
        if template.parts("schedulingGates") and not document.get("metadata.uid", ""):
            reason = "It has schedulingGates, and waits until they are removed"
            yield Problem(Doubt.MISSING, "", reason, "make sure that a controller removes them")
        if template.parts("resourceClaims"):
            yield Problem(Doubt.MISSING, "", "Its resourceClaims are not checked", "make sure of the devices")

    def _count(self, document: Document, path: str) -> int:
        """How many pods run at once."""
        if document.kind == "Pod":
            return 1
        spec = document.part(path.removesuffix(".template.spec"))
        parallel = spec.get("parallelism", 1)
        count = spec.get("replicas", min(parallel, spec.get("completions", parallel)))
        if count < 0:
            raise document.error(f"{document.name} asks for {count} pods; write 0 or more")
        if document.kind == "ScaledJob":
            return count * max(document.get("spec.minReplicaCount", 0), 1)
        key = (document.kind, document.namespace, document.name)
        knative = _annotated_count(spec.part("template"), *_KNATIVE_MINIMUM)
        # A HorizontalPodAutoscaler leaves a workload at zero alone. KEDA does not.
        return max(count, self._min_replicas[key] if count else 0, self._from_zero[key], knative)
