"""NodePools and node classes, as pulumi-kubernetes treats custom resources. The cluster alone holds them."""

from collections.abc import Sequence
from typing import Any

from nodepools_sandbox import props
from nodepools_sandbox.control_plane.api import Api, ApiError, Object
from nodepools_sandbox.errors import CloudError
from nodepools_sandbox.karpenter import inventory
from nodepools_sandbox.karpenter.live import Live, refusals
from nodepools_sandbox.karpenter.resources import POOLS, holds, lookup
from nodepools_sandbox.kind import Diff
from nodepools_sandbox.props import Props
from nodepools_sandbox.store import Record
from nodepools_sandbox.world import Call, LateFailure

_TIMEOUT_SECONDS = 600
_APPLY = "?fieldManager=pulumi-kubernetes&fieldValidation=Strict"


class CustomResource(Live):
    def __init__(self, path: str, kind: str) -> None:
        self._path, self._kind = path, kind
        self._version = "/".join(path.split("/")[2:4])
        super().__init__(f"kubernetes:{self._version}:{kind}")
        self.role = "pool" if path == POOLS else ""

    def diff(self, olds: Props, old_inputs: Props, news: Props, ignored: Sequence[str]) -> Diff:
        return self.compare(old_inputs, self.plan(old_inputs, news, ignored))

    def find(self, call: Call, id_: str) -> Record | None:
        try:
            api = self.api(call)
        except CloudError:
            if call.config.get("deleteUnreachable") in (True, "true"):
                return None
            raise
        with refusals():
            live = lookup(api, f"{self._path}/{id_}")
        return Record(self.type, id_, id_, live) if live else None

    def inputs_after_read(self, olds: Props, old_inputs: Props, state: Props) -> Props:
        if old_inputs:
            return dict(_prune(state, old_inputs))
        metadata = props.pick(state["metadata"], "name labels annotations")
        return props.omit(state, "status") | {"metadata": metadata}

    def create(self, call: Call, inputs: Props) -> Record:
        name = self.name(inputs)
        if self.find(call, name) and call.config.get("upsertExistingObjects") not in (True, "true"):
            raise CloudError(0, "AlreadyExists", f'{self._kind} "{name}" already exists')
        return self._apply(call, "create", inputs)

    def update(self, call: Call, id_: str, sent: Props, inputs: Props | None = None) -> Record:
        """A field whose changes are ignored keeps its live value."""
        live = self.find(call, id_)
        body = self.plan(live.state if live else {}, inputs or sent, call.memo["ignored"])
        return self._apply(call, "update", body)

    def delete(self, call: Call, id_: str) -> None:
        if (record := self.find(call, id_)) is None:
            return
        path, uid = f"{self._path}/{id_}", record.state["metadata"]["uid"]
        policy = _option(record.state, "deletionPropagationPolicy").capitalize() or "Foreground"

        def remaining(api: Api) -> str:
            metadata = (lookup(api, path) or {}).get("metadata", {})
            finalizers = ", ".join(metadata.get("finalizers", ()))
            return f'the deletion of "{id_}", held by: {finalizers}' if metadata.get("uid") == uid else ""

        with self.writing(call, "delete", id_, {}), refusals():
            if not self._fails_late(call, "delete", record):
                self.api(call).delete(path, propagationPolicy=policy)
            if _option(record.state, "skipAwait") != "true":
                call.afterwards.append(lambda: self.wait(call, _timeout(call, record.state), remaining))
        self._copy(call)

    def _apply(self, call: Call, operation: str, body: Props) -> Record:
        name, api = self.name(body), self.api(call)
        force = "&force=true" if _option(body, "patchForce") == "true" else ""
        body = {"apiVersion": self._version, "kind": self._kind} | body
        with self.writing(call, operation, name, body), refusals():
            if lookup(api, self._path) is None:
                raise ApiError(404, f'no matches for kind "{self._kind}" in version "{self._version}"')
            record = Record(
                self.type, name, name, api.patch(f"{self._path}/{name}{_APPLY}{force}", body, "apply")
            )
            self._copy(call)
            self._fails_late(call, operation, record)
        wanted = _option(body, "waitFor")
        if wanted.startswith("condition=") and _option(body, "skipAwait") != "true":
            self._await(call, record, *wanted.split("=")[1:3])
        return record

    def _await(self, call: Call, record: Record, condition: str, status: str = "True") -> None:
        def missing(api: Api) -> str:
            live = record.state = api.get(f"{self._path}/{record.id}")
            found = [each for each in props.get(live, "status.conditions", ()) if each["type"] == condition]
            current = all(each.get("observedGeneration") == live["metadata"]["generation"] for each in found)
            said = "".join(f": {each.get('message')}" for each in found)
            return "" if current and holds(live, condition, status) else f"the condition {condition}{said}"

        try:
            self.wait(call, _timeout(call, record.state), missing)
        except CloudError as error:
            raise LateFailure(record, error) from error

    def _copy(self, call: Call) -> None:
        with refusals():
            inventory.copy_pools(call.world, self.scope(call), self.api(call))


def _option(item: Object, name: str) -> str:
    return str(props.get(item, f'metadata.annotations["pulumi.com/{name}"]', ""))


def _timeout(call: Call, item: Object) -> float:
    annotated = _option(item, "timeoutSeconds")
    return float(call.memo["timeout"] or (annotated if annotated.isdigit() else _TIMEOUT_SECONDS))


def _prune(live: Any, like: Any) -> Any:
    """The live values of the fields that the program sets. A list keeps the items that it has gained."""
    if isinstance(live, dict) and isinstance(like, dict):
        return {key: _prune(live[key], value) for key, value in like.items() if key in live}
    if isinstance(live, list) and isinstance(like, list):
        return [*map(_prune, live, like), *live[len(like) :]]
    return live


KINDS = (
    CustomResource(POOLS, "NodePool"),
    *(CustomResource(flavor.classes, flavor.kind) for flavor in inventory.FLAVORS.values()),
)
