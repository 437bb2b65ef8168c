"""The part of a pod template that decides where it runs. The rest, secrets included, is dropped."""

from difflib import get_close_matches
from functools import lru_cache

from nodepools.scheduling.pods import REQUIRED
from nodepools_cli.fit.documents import Manifest, Object

_PLACEMENT = ("nodeSelector", "affinity", "tolerations", "topologySpreadConstraints")
_KEPT = (*_PLACEMENT, "hostNetwork", "resources", "runtimeClassName")
_KEPT_OF_CONTAINER = ("resources", "ports", "restartPolicy")
_READ = ("containers", "initContainers", "nodeName", "priorityClassName", "volumes")


def scheduling_part(spec: Manifest) -> Object:
    """A valid pod spec that the scheduler treats as it would `spec`, volumes and priority aside."""
    _refuse_typos(spec, (*_KEPT, *_READ))
    spec.part("resources").check_quantities("requests", "limits")
    kept = {key: spec.data[key] for key in _KEPT if spec.data.get(key) is not None}
    for group in ("containers", "initContainers"):
        kept[group] = []
        for number, container in enumerate(spec.parts(group)):
            _refuse_typos(container, _KEPT_OF_CONTAINER)
            refuse_misplaced(container, spec)
            container.part("resources").check_quantities("requests", "limits")
            own = {key: container.data[key] for key in _KEPT_OF_CONTAINER if key in container.data}
            kept[group].append({"name": f"{group.lower()}-{number}", "image": "unused", **own})
    if not kept["containers"]:
        raise spec.error(
            f"{spec.path}containers is missing. If this is a patch, render it first: "
            "kustomize build DIR | nodepools fit ... -"
        )
    node_terms(spec)  # Checks the affinity's types while an error can still give their path.
    return kept


def _refuse_typos(part: Manifest, known: tuple[str, ...]) -> None:
    """Refuse a key that is nearly a known one, as kubectl does. Skipping it would change the answer."""
    for key in part.data:
        if key not in known and (meant := _near(key[:100], known)):
            raise part.error(f"Kubernetes has no {part.path}{key}; write {meant}")


@lru_cache(1024)
def _near(key: str, known: tuple[str, ...]) -> str | None:
    by_lower_case = {each.lower(): each for each in known}
    return next(
        (by_lower_case[each] for each in get_close_matches(key.lower(), by_lower_case, 1, 0.88)), None
    )


def refuse_misplaced(part: Manifest, spec: Manifest) -> None:
    """Refuse a rule that is indented too far, or not far enough, which would be passed over."""
    for key in _PLACEMENT:
        if part.data.get(key):
            raise part.error(f"Kubernetes has no {part.path}{key}; move it under {spec.path.rstrip('.')}")


def node_terms(spec: Manifest) -> list[Manifest]:
    """The terms of the required node affinity, one of which a node must meet."""
    terms = spec.parts(f"affinity.nodeAffinity.{REQUIRED}.nodeSelectorTerms")
    for term in terms:
        term.parts("matchExpressions")
    return terms


def with_node_terms(spec: Object, terms: list[Object]) -> Object:
    """`spec` with these terms as its required node affinity."""
    affinity = spec.get("affinity", {})
    required = {"nodeSelectorTerms": terms} if terms else None
    nodes = {**(affinity.get("nodeAffinity") or {}), REQUIRED: required}
    return {**spec, "affinity": {**affinity, "nodeAffinity": nodes}}


def restricted(spec: Object, terms: list[Object]) -> Object:
    """`spec`, for nodes that also meet one of `terms`."""
    own = [term.data for term in node_terms(Manifest(spec, ""))] or [{}]
    both = [
        {key: [*(mine.get(key) or ()), *(other.get(key) or ())] for key in mine.keys() | other.keys()}
        for mine in own
        for other in terms
    ]
    return with_node_terms(spec, both)


def requesting(spec: Object, resource: str, amount: int) -> Object:
    """`spec`, with a limit on an extended resource, from which Kubernetes takes the request."""
    first, *rest = spec["containers"]
    own = first.get("resources") or {}
    limited = own | {"limits": (own.get("limits") or {}) | {resource: str(amount)}}
    return spec | {"containers": [first | {"resources": limited}, *rest]}


def off_its_node(spec: Manifest) -> Object:
    """A DaemonSet's pod, without the affinity that ties it to one node."""
    terms = [term.get("matchExpressions", list[Object]()) for term in node_terms(spec)]
    return with_node_terms(spec.data, [{"matchExpressions": term} for term in terms if term])


def on_node(name: str) -> list[Object]:
    return [{"matchFields": [{"key": "metadata.name", "operator": "In", "values": [name]}]}]
