"""Has the real API server check each pod, and fill it in as the user's cluster would."""

import json
import re
from collections.abc import Iterator
from contextlib import contextmanager

from nodepools.scheduling.pods import Pod
from nodepools.spec import UserError
from nodepools_cli.fit.documents import Object
from nodepools_cli.fit.workloads import Workloads, WorkloadSpec
from nodepools_sandbox.control_plane import Api, ApiError, ignoring


@contextmanager
def _as_user_error(source: str, what: str) -> Iterator[None]:
    """Report an object that the API server refuses as a mistake at its place in the manifests."""
    try:
        yield
    except ApiError as error:
        if error.status not in (400, 403, 404, 405, 413, 422):
            raise
        detail = re.sub(r'^(\w+ in version .* as a \w+: |[\w.]+ "[^"]*" is \w+: )', "", str(error))
        raise UserError(
            f"{source}: Kubernetes would refuse {what}: {detail}; correct the manifest"
        ) from error


class Admission:
    def __init__(self, api: Api, workloads: Workloads) -> None:
        self._api = api
        self._admitted: dict[str, Pod] = {}
        self._add_context(workloads)

    def namespaces(self) -> list[Object]:
        return self._api.items("/api/v1/namespaces")

    def admit(self, owner: WorkloadSpec, spec: Object) -> Pod:
        """The spec with its defaults, and what limit ranges, runtime classes and admission plugins add."""
        # Labels change the spec only through matchLabelKeys. Leaving them out lets pods share an answer.
        labels = owner.labels if "LabelKeys" in json.dumps(spec) else {}
        pod = {"metadata": {"name": "pod", "labels": labels}, "spec": spec}
        key = json.dumps([owner.namespace, pod])
        if key not in self._admitted:
            path = f"/api/v1/namespaces/{owner.namespace}/pods?dryRun=All&fieldValidation=Strict"
            with _as_user_error(owner.source, f"the pods of {owner.kind} {owner.name}"):
                self._admitted[key] = Pod(self._api.create(path, pod)["spec"])
            for resource, amount in self._admitted[key].requests.items():
                if amount >= 2**63:  # The scheduler's sums would wrap around, and the pod would seem small.
                    raise UserError(
                        f"{owner.source}: the pods of {owner.kind} {owner.name} request more {resource} than "
                        "Kubernetes can count; write a quantity such as 500m, 2 or 4Gi"
                    )
        return self._admitted[key]

    def _add_context(self, workloads: Workloads) -> None:
        namespaces: dict[str, tuple[str, Object]] = {}
        for workload in workloads.items:
            namespaces.setdefault(workload.namespace, (workload.source, {}))
        for document in workloads.context:
            if document.kind == "Namespace" and document.name in namespaces:
                labels = document.get("metadata.labels", Object())
                # Pod Security admission would refuse the pods, because their security settings are not sent.
                labels = {key: text for key, text in labels.items() if not key.startswith("pod-security.")}
                namespaces[document.name] = (document.source, labels)
        for name, (source, labels) in namespaces.items():
            with _as_user_error(source, f"the namespace {name}"):
                with ignoring(409):
                    self._api.create("/api/v1/namespaces", {"metadata": {"name": name}})
                self._api.patch(f"/api/v1/namespaces/{name}", {"metadata": {"labels": labels}})
        for document in workloads.context:
            if document.kind == "RuntimeClass":
                path, keys = "/apis/node.k8s.io/v1/runtimeclasses", ["handler", "overhead", "scheduling"]
            elif document.kind == "LimitRange" and document.namespace in namespaces:
                path, keys = f"/api/v1/namespaces/{document.namespace}/limitranges", ["spec"]
            else:
                continue
            body = {key: document.data.get(key) for key in keys}
            with _as_user_error(document.source, f"{document.kind} {document.name}"):
                self._api.create(path, {"metadata": {"name": document.name}, **body})
