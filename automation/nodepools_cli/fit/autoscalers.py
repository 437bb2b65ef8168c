"""The fewest and the most pods that autoscalers give a workload."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import replace

from nodepools_cli.fit import limits
from nodepools_cli.fit.documents import Key, Manifest, Object

KINDS = ("HorizontalPodAutoscaler", "ScaledObject")
_KEDA_MAXIMUM = 100
_KNATIVE_MINIMUM = ("autoscaling.knative.dev/min-scale", "autoscaling.knative.dev/minScale")
_KNATIVE_MAXIMUM = ("autoscaling.knative.dev/max-scale", "autoscaling.knative.dev/maxScale")


def target(autoscaler: Manifest) -> Key:
    return autoscaler.reference("spec.scaleTargetRef")


def join_targets(index: dict[Key, Manifest]) -> None:
    """Moves each autoscaler to its target's namespace, where one of the two names none."""
    by_name = defaultdict(list)
    for (kind, _, name), each in index.items():
        by_name[kind, name].append(each)
    for key, each in list(index.items()):
        if each.kind in KINDS and target(each) not in index:
            kind, _, name = target(each)
            if found := each.neighbour(by_name[kind, name]):
                metadata = each.get("metadata", Object()) | {"namespace": found.namespace}
                index[key] = replace(each, data=each.data | {"metadata": metadata})


class Minimums:
    """What the autoscalers among some objects keep running."""

    def __init__(self, context: Iterable[Manifest]) -> None:
        self._hpa, self._keda = Counter[Key](), Counter[Key]()
        for each in context:
            if each.kind == "HorizontalPodAutoscaler":
                key = target(each)
                self._hpa[key] = max(self._hpa[key], each.get("spec.minReplicas", 1))
            elif each.kind == "ScaledObject":
                paused = _annotated_count(each, "autoscaling.keda.sh/paused-replicas")
                key = target(each)
                self._keda[key] = max(self._keda[key], each.get("spec.minReplicaCount", 0), paused)

    def scales_from_zero(self, workload: Manifest) -> bool:
        return workload.key in self._keda

    def of(self, workload: Manifest, *, at_zero: bool = False) -> int:
        """Its fewest pods. A HorizontalPodAutoscaler leaves a workload at zero alone, and KEDA does not."""
        return max(0 if at_zero else self._hpa[workload.key], self._keda[workload.key])


def knative_minimum(template: Manifest) -> int:
    return _annotated_count(template, *_KNATIVE_MINIMUM)


def maximums(context: Iterable[Manifest]) -> Counter[Key]:
    """The most pods that the autoscalers among some objects give each workload."""
    found = Counter[Key]()
    for each in context:
        if each.kind == "HorizontalPodAutoscaler":
            found[target(each)] = max(found[target(each)], each.get("spec.maxReplicas", 0))
        elif each.kind == "ScaledObject":
            found[target(each)] = max(found[target(each)], each.get("spec.maxReplicaCount", _KEDA_MAXIMUM))
    return found


def own_maximum(document: Manifest) -> int:
    """For a kind that scales itself, how far."""
    if document.kind == "ScaledJob":
        jobs = document.get("spec.maxReplicaCount", _KEDA_MAXIMUM)
        return jobs * document.get("spec.jobTargetRef.parallelism", 1)
    if document.group == "serving.knative.dev":  # By default it has no ceiling.
        return _annotated_count(document.part("spec.template"), *_KNATIVE_MAXIMUM) or limits.PODS
    return 0


def _annotated_count(document: Manifest, *keys: str) -> int:
    """The number of pods in whichever of these annotations it has, or 0."""
    annotations = document.get("metadata.annotations", Object())
    for key in filter(annotations.__contains__, keys):
        if not (isinstance(text := annotations[key], str) and re.fullmatch(r"[0-9]{1,10}", text)):
            raise document.error(f"the annotation {key} must be a whole number, in quotes")
        return int(text)
    return 0
