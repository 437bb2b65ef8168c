"""Asks the API server what our identity may do."""

from collections.abc import Collection, Hashable, Iterable
from typing import NamedTuple

from nodepools.kube import objects, tasks
from nodepools.kube.client import Kube, Object

_REVIEWS = "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews"
_ORDINALS = ("/pod-name", "/pod-index", "/job-completion-index")
"""How the labels end by which Kubernetes numbers a controller's pods."""


class Right(NamedTuple):
    verb: str
    resource: str
    group: str = ""
    subresource: str = ""
    namespace: str = ""

    def __str__(self) -> str:
        resource = "/".join(filter(None, (self.resource, self.subresource)))
        return f"{self.verb} {resource}" + (f" in {self.namespace}" if self.namespace else "")

    def within(self, namespaces: Iterable[str]) -> list["Right"]:
        return [self._replace(namespace=namespace) for namespace in sorted(set(namespaces))]

    def on(self, pod: Object) -> "Write":
        """Its use on this pod. Admission judges those alike that have one controller and the same labels."""
        controller = (objects.controller(pod) or pod["metadata"])["uid"]
        labels = frozenset(item for item in objects.labels(pod).items() if not item[0].endswith(_ORDINALS))
        return Write(self._replace(namespace=objects.namespace(pod)), alike=(controller, labels))


class Write(NamedTuple):
    """A request that is tried once, for all that are `alike`."""

    right: Right
    purpose: str = ""
    alike: Hashable = None

    def __str__(self) -> str:
        return self.purpose or str(self.right)


READS = ("get", "list", "watch")
MARK_NODES = Right("patch", "nodes")
EVICT = Right("create", "pods", subresource="eviction")
DELETE_PODS = Right("delete", "pods")
GET_JOBS = Right("get", "jobs", "batch")
SET_ASIDE = Right("patch", "pods")
LIST_QUOTAS = Right("list", "resourcequotas")
FENCE = [Right(verb, "pods", namespace="kube-system") for verb in ("create", "delete")]
KARPENTER = [
    Right("patch", "nodepools", "karpenter.sh"),
    *(Right(verb, "nodeclaims", "karpenter.sh") for verb in ("create", "delete")),
]
PUT_UP_FENCE = Write(FENCE[0])


def listed(rights: Iterable[Right]) -> str:
    return ", ".join(map(str, rights))


def to_follow(paths: Iterable[str]) -> list[Right]:
    """The rights to list and watch the kinds at these paths."""
    return [
        Right(verb, path.split("/")[-1], path.split("/")[2] if path.startswith("/apis/") else "")
        for path in paths
        for verb in ("list", "watch")
    ]


async def denied(kube: Kube, rights: Collection[Right]) -> list[Right]:
    """Those that we lack. The widest grant is asked about first, since it usually answers for the rest."""
    if not rights or await _allowed(kube, Right("*", "*", "*")):
        return []
    lacking = await _denied(kube, {right._replace(namespace="") for right in rights})
    lacking |= await _denied(
        kube, {right for right in rights if right.namespace and right._replace(namespace="") in lacking}
    )
    return [right for right in dict.fromkeys(rights) if right in lacking]


async def only_reads(kube: Kube, namespaces: Collection[str]) -> bool:
    """Whether we have none of the rights by which a run writes, as a reviewer of a pull request has none."""
    if await _allowed(kube, MARK_NODES):
        return False
    writes = set(FENCE)
    for right in (EVICT, DELETE_PODS, SET_ASIDE):
        writes.update([right, *right.within(namespaces)])
    return len(await denied(kube, writes)) == len(writes)


async def _denied(kube: Kube, rights: Collection[Right]) -> set[Right]:
    answers = await tasks.gather(_allowed(kube, right) for right in rights)
    return {right for right, allowed in zip(rights, answers, strict=True) if not allowed}


async def _allowed(kube: Kube, right: Right) -> bool:
    review = {
        "apiVersion": "authorization.k8s.io/v1",
        "kind": "SelfSubjectAccessReview",
        "spec": {"resourceAttributes": right._asdict()},
    }
    status = (await kube.create(_REVIEWS, review))["status"]
    # An authorizer that failed has not said no.
    return bool(status["allowed"] or status.get("evaluationError"))
