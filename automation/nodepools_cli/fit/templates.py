"""Makes a workload of an object that has a pod template: what its pods are like, and how many."""

import math
from collections.abc import Iterator, Mapping
from typing import Any

from nodepools.problem import Problem
from nodepools.scheduling import selectors
from nodepools.scheduling.nodes import OS
from nodepools_cli.fit import autoscalers, kinds, limits, operators, pod_spec
from nodepools_cli.fit.claims import Claims, ClaimSets
from nodepools_cli.fit.documents import Key, Manifest, Object
from nodepools_cli.fit.report import Doubt
from nodepools_cli.fit.workloads import SYSTEM_PRIORITIES, Replicas, WorkloadSpec

SPEC_PATHS = {
    "Pod": "spec",
    "CronJob": "spec.jobTemplate.spec.template.spec",
    **dict.fromkeys(
        ("Deployment", "ReplicaSet", "ReplicationController", "StatefulSet", "DaemonSet", "Job"),
        "spec.template.spec",
    ),
}
# Custom kinds count too when they have containers in a usual place: Argo's Rollout, KEDA's ScaledJob.
_USUAL_PATHS = (*dict.fromkeys(list(SPEC_PATHS.values())[1:]), "spec.jobTargetRef.template.spec")
_SCHEDULERS = ("", "default-scheduler", "fargate-scheduler")


def spec_path(document: Manifest) -> str | None:
    """The path of the pod spec. A custom kind may share a built-in one's name, as Volcano's Job does."""
    if document.kind in SPEC_PATHS and "." not in document.group:
        return SPEC_PATHS[document.kind]
    if not document.kind:
        return None
    for path in _USUAL_PATHS:
        value: Any = document.data
        for key in (*path.split("."), "containers"):
            value = value.get(key) if isinstance(value, dict) else None
        if value:
            return path if kinds.can_be_counted(document, path) else None
    return None


class WorkloadBuilder:
    def __init__(self, context: Mapping[Key, Manifest]) -> None:
        """`context` has the objects that bear on pods. A cluster-wide one's namespace is empty."""
        self._context, self._claims = context, Claims(context)
        self._minimums = autoscalers.Minimums(context.values())
        self._priorities = dict(SYSTEM_PRIORITIES)
        for (kind, _, name), each in context.items():
            if kind == "PriorityClass":
                names = (name, "") if each.data.get("globalDefault") else (name,)
                self._priorities |= dict.fromkeys(names, each.get("value", 0))

    def build(self, document: Manifest, kind: str, name: str, replaced: Manifest | None) -> WorkloadSpec:
        """`replaced` is an earlier object of the same name with another spec."""
        notes, doubts = [], []
        if replaced and replaced.given == document.given and replaced.file != document.file:
            reason = f"It is also defined at {replaced.source}, and only the later one counts"
            doubts.append(Problem(Doubt.DEFINED_TWICE, "", reason, "give one of them"))
        elif replaced:
            notes.append(
                Problem("redefined", name, f"Also defined at {replaced.source}; the later one counts.")
            )
        scales_from_zero = self._minimums.scales_from_zero(document)
        if operators.is_prometheus_kind(document):
            document = operators.made_by_prometheus_operator(document, self._minimums.of(document))
            kind = "DaemonSet" if document.kind == "DaemonSet" else kind
        path = spec_path(document) or ""
        template = document.part(path)
        spec = self._spec(document, path, per_node=kind == "DaemonSet")
        priority = template.get("priority", self._priorities.get(template.get("priorityClassName", ""), 0))
        count = 1 if kind == "DaemonSet" else self._count(document, path)
        claims = self._claims.sets(document, template, count)
        doubts += [*self._missing(document, template), *self._claims.doubts(document, claims)]
        exclusive = list(self._claims.exclusive(document, template)) if count else []
        if count > 1 or kind == "DaemonSet":
            doubts += exclusive
        return WorkloadSpec(
            kind,
            document.namespace,
            name,
            document.source,
            replicas=list(self._replicas(document, template, spec, claims)),
            labels=_pod_labels(document, path),
            priority=priority,
            notes=notes,
            volumes=self._claims.volumes(template, claims),
            doubts=list(dict.fromkeys(doubts)),
            scales_from_zero=scales_from_zero,
            most_pods=autoscalers.own_maximum(document),
            priority_class=template.get("priorityClassName", ""),
            if_shared=() if document.get("metadata.uid", "") else exclusive,
            has_deadline=template.data.get("activeDeadlineSeconds") is not None,
        )

    def _spec(self, document: Manifest, path: str, *, per_node: bool) -> Object:
        """What the scheduler needs of the pod spec, with all that ties it to nodes written as affinity."""
        template = document.part(path)
        spec = pod_spec.scheduling_part(template)
        if path != "spec" and path == SPEC_PATHS.get(document.kind):
            for outer in ("spec", path.removesuffix(".spec")):
                pod_spec.refuse_misplaced(document.part(outer), template)
        if document.kind == "Pod" and per_node:
            spec = pod_spec.off_its_node(Manifest(spec, document.source))
        live_pod = document.kind == "Pod" and document.get("status.phase", "")
        if (node := template.get("nodeName", "")) and not live_pod:
            spec = pod_spec.restricted(spec, pod_spec.on_node(node))
        if template.get("os.name", "") == "windows":  # A Linux node's kubelet would turn it away.
            spec = pod_spec.restricted(spec, [{"matchExpressions": selectors.equalities({OS: "windows"})}])

        if ("RuntimeClass", "", template.get("runtimeClassName", "")) not in self._context:
            spec.pop("runtimeClassName", None)
        return spec

    def _replicas(
        self, document: Manifest, template: Manifest, spec: Object, sets: ClaimSets
    ) -> Iterator[Replicas]:
        """Its pods, split by where their volumes let them run."""
        for claims, pods in sets:
            volumes = self._claims.affinity(claims, pods)
            own_terms = max(len(pod_spec.node_terms(template)), 1)
            if own_terms * math.prod(map(len, volumes.values())) > limits.NODE_TERMS:
                raise document.error(
                    f"its node affinity and its volumes' combine into more than {limits.NODE_TERMS:,} terms, "
                    "which is the limit; use fewer"
                )
            bound = spec
            for terms_of_volume in volumes.values():
                bound = pod_spec.restricted(bound, terms_of_volume)
            yield Replicas(bound, pods, tuple(volumes))

    def _missing(self, document: Manifest, template: Manifest) -> Iterator[Problem]:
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

    def _count(self, document: Manifest, path: str) -> int:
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
        knative = autoscalers.knative_minimum(spec.part("template"))
        return max(count, self._minimums.of(document, at_zero=not count), knative)


def _pod_labels(document: Manifest, path: str) -> Object:
    labels = document.get(f"{path.removesuffix('spec')}metadata.labels", Object())
    labels = {key: "" if text is None else text for key, text in labels.items()}
    for label, text in labels.items():
        if not isinstance(text, str):
            raise document.error(f"the value of the pod label {label} must be text; put it in quotes")
    return labels
