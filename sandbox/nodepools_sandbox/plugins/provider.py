"""One resource provider for every package. What differs between them is in each cloud's `Table`."""

import os
from collections.abc import Callable
from itertools import count
from typing import Any, NoReturn, TypeVar

import grpc  # type: ignore[import-untyped]
from google.protobuf import empty_pb2, json_format, struct_pb2  # type: ignore[import-untyped]
from google.rpc import status_pb2  # type: ignore[import-untyped]
from pulumi.runtime.proto import plugin_pb2, provider_pb2_grpc, resource_pb2, resource_pb2_grpc
from pulumi.runtime.proto import provider_pb2 as pb

from nodepools_sandbox import props
from nodepools_sandbox.errors import CloudError
from nodepools_sandbox.exec_plugins import PluginProcess
from nodepools_sandbox.faults import Target
from nodepools_sandbox.kind import Diff, Kind, Table
from nodepools_sandbox.props import Props
from nodepools_sandbox.store import Record
from nodepools_sandbox.unchecked import Unchecked, notice
from nodepools_sandbox.world import Call, LateFailure, World

T = TypeVar("T")
_AUTO = "__defaults"  # the inputs that the provider chose


def decode(struct: struct_pb2.Struct) -> Props:
    def tidy(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: tidy(item) for key, item in value.items() if item is not None}
        if isinstance(value, list):
            return [tidy(item) for item in value]
        return int(value) if isinstance(value, float) and value.is_integer() else value

    return dict(tidy(json_format.MessageToDict(struct)))


def encode(values: Props) -> struct_pb2.Struct:
    struct = struct_pb2.Struct()
    struct.update(values)
    return struct


def _plain(struct: struct_pb2.Struct) -> Props:
    return props.omit(props.reveal(decode(struct)), _AUTO)


def _diff_response(diff: Diff) -> pb.DiffResponse:
    forced = [tuple(path.split(".")) for path in diff.replaces]
    detail = {}
    for path, change in diff.changes.items():
        replaces = any(path[: len(other)] == other[: len(path)] for other in forced)
        kind = pb.PropertyDiff.Kind.Value(f"{change}_REPLACE" if replaces else change)
        detail[props.spell(path)] = pb.PropertyDiff(kind=kind)
    return pb.DiffResponse(
        changes=pb.DiffResponse.DIFF_SOME if detail else pb.DiffResponse.DIFF_NONE,
        diffs=sorted({path[0] for path in diff.changes}),
        replaces=sorted({path[0] for path in forced}),
        deleteBeforeReplace=bool(forced) and diff.delete_first,
        detailedDiff=detail,
        hasDetailedDiff=True,
    )


class Provider(provider_pb2_grpc.ResourceProviderServicer):
    def __init__(self, world: World, table: Table, version: str, warn: Callable[[str], None]) -> None:
        self.world, self.table, self.version, self._warn = world, table, version, warn
        self.config: Props = {}
        self.process = PluginProcess()

    def Handshake(self, request: Any, context: Any) -> NoReturn:
        """Current engines ask, and then fall back to `Configure`. The base class would log a traceback."""
        context.abort(grpc.StatusCode.UNIMPLEMENTED, "The sandbox's providers have no handshake.")
        raise AssertionError

    def GetPluginInfo(self, request: Any, context: Any) -> plugin_pb2.PluginInfo:
        return plugin_pb2.PluginInfo(version=self.version)

    def Cancel(self, request: Any, context: Any) -> empty_pb2.Empty:
        return empty_pb2.Empty()

    def CheckConfig(self, request: pb.CheckRequest, context: Any) -> pb.CheckResponse:
        return pb.CheckResponse(inputs=request.news)

    def DiffConfig(self, request: pb.DiffRequest, context: Any) -> pb.DiffResponse:
        old, new = (props.omit(_plain(side), "__internal") for side in (request.olds, request.news))
        return _diff_response(Diff(dict(props.changes(old, new)), self.table.config_replaces(old, new)))

    def Configure(self, request: pb.ConfigureRequest, context: Any) -> pb.ConfigureResponse:
        self.config = _plain(request.args)
        return pb.ConfigureResponse(acceptSecrets=True, supportsPreview=True)

    def Check(self, request: pb.CheckRequest, context: Any) -> pb.CheckResponse:
        kind, olds, news = self._kind(request.urn), decode(request.olds), decode(request.news)
        field = kind.name_field
        is_named = props.get(props.reveal(news), field) is not None or f"{field}Prefix" in news
        if field and kind.auto_named and not is_named:
            fresh = kind.auto_name(request.urn.split("::", 3)[3], request.randomSeed or os.urandom(8))
            props.put(news, field, props.get(olds, field) if field in olds.get(_AUTO, ()) else fresh)
            news[_AUTO] = [field]
        plain = props.reveal(news)
        problems = [
            (key, f"Missing required property '{key}'") for key in kind.required.split() if key not in news
        ]
        problems = problems or list(kind.check(props.known(plain)))
        failures = [pb.CheckFailure(property=key, reason=reason) for key, reason in problems]
        return pb.CheckResponse(inputs=encode(news), failures=failures)

    def Diff(self, request: pb.DiffRequest, context: Any) -> pb.DiffResponse:
        kind = self._kind(request.urn)
        sides = (_plain(request.olds), _plain(request.old_inputs), _plain(request.news))
        diff = kind.diff(*sides, list(request.ignoreChanges))
        diff.delete_first &= _AUTO not in request.news.fields or kind.auto_name("", b"") == ""
        return _diff_response(diff)

    def Create(self, request: pb.CreateRequest, context: Any) -> pb.CreateResponse:
        kind, inputs = self._kind(request.urn), _plain(request.properties)
        if request.preview:
            return pb.CreateResponse(
                properties=_outputs(kind, kind.preview({}, kind.plan({}, inputs)), request.properties)
            )

        def create(call: Call) -> pb.CreateResponse:
            call.memo["timeout"] = request.timeout
            record = kind.create(call, inputs)
            return pb.CreateResponse(
                id=record.id, properties=_outputs(kind, kind.show(call, record), request.properties)
            )

        return self._call(context, create, inputs, (kind, request.properties))

    def Update(self, request: pb.UpdateRequest, context: Any) -> pb.UpdateResponse:
        kind, olds, news = self._kind(request.urn), _plain(request.olds), _plain(request.news)
        planned = kind.plan(olds, news, list(request.ignoreChanges))
        if request.preview:
            return pb.UpdateResponse(properties=_outputs(kind, kind.preview(olds, planned), request.news))

        def update(call: Call) -> pb.UpdateResponse:
            call.memo["timeout"] = request.timeout  # seconds from customTimeouts, or 0
            call.memo["ignored"] = list(request.ignoreChanges)
            record = kind.update(call, request.id, kind.sent(olds, planned), news)
            return pb.UpdateResponse(properties=_outputs(kind, kind.show(call, record), request.news))

        return self._call(context, update, planned, (kind, request.news))

    def Read(self, request: pb.ReadRequest, context: Any) -> pb.ReadResponse:
        kind, olds = self._kind(request.urn), _plain(request.properties)

        def read(call: Call) -> pb.ReadResponse:
            before = kind.find(call, request.id)
            with call.operation("read", kind.target(before.name if before else request.id)):
                record = kind.read(call, request.id, importing=not olds)
                if record is None:
                    return pb.ReadResponse()
                state = kind.show(call, record)
            inputs = kind.inputs_after_read(olds, _plain(request.inputs), state)
            inputs |= props.pick(decode(request.inputs), _AUTO)
            return pb.ReadResponse(
                id=record.id,
                properties=_outputs(kind, state, request.properties),
                inputs=encode(props.conceal(inputs, decode(request.inputs))),
            )

        return self._call(context, read, olds)

    def Delete(self, request: pb.DeleteRequest, context: Any) -> empty_pb2.Empty:
        kind = self._kind(request.urn)

        def delete(call: Call) -> None:
            call.memo["timeout"] = request.timeout
            kind.delete(call, request.id)

        self._call(context, delete, _plain(request.properties))
        return empty_pb2.Empty()

    def Invoke(self, request: pb.InvokeRequest, context: Any) -> pb.InvokeResponse:
        invoke, args = self.table.invokes.get(request.tok), _plain(request.args)
        if invoke is None:
            message = f"The sandbox has no stand-in for the look-up {request.tok}, and cannot answer it."
            context.abort(grpc.StatusCode.UNKNOWN, message)
            raise AssertionError
        names = props.pick(args, "agentPoolName nodeGroupName name resourceName clusterName id").values()

        def look_up(call: Call) -> Props:
            with call.operation("read", Target(request.tok, next(iter(names), ""))):
                return invoke(call, args)

        return pb.InvokeResponse(**{"return": encode(self._call(context, look_up, args))})

    def Construct(self, request: pb.ConstructRequest, context: Any) -> pb.ConstructResponse:
        """A packaged component that has no stand-in is registered with no children and no outputs."""
        self._warn(notice(request.type))
        component = resource_pb2.RegisterResourceRequest(
            type=request.type, name=request.name, parent=request.parent
        )
        with grpc.insecure_channel(request.monitorEndpoint, [("grpc.enable_http_proxy", 0)]) as channel:
            made = resource_pb2_grpc.ResourceMonitorStub(channel).RegisterResource(component)
        return pb.ConstructResponse(urn=made.urn)

    def _kind(self, urn: str) -> Kind:
        _, _, types, name = urn.split("::", 3)
        token = types.rpartition("$")[2]
        for kind in self.table.kinds:
            if kind.type == token:
                return kind
        if self.table.other_kind:
            return self.table.other_kind(token)
        self._warn(notice(token))
        return Unchecked(token, name)

    def _call(
        self,
        context: Any,
        work: Callable[[Call], T],
        subject: Props,
        partial: tuple[Kind, struct_pb2.Struct] | None = None,
    ) -> T:
        """Do `work` as the configured caller, with the real provider's retries and wording."""
        call = Call(
            self.world, self.table.cloud, config=self.config, waiting=context.is_active, process=self.process
        )
        call.region = subject.get("region", "")
        for attempt in count():
            try:
                self.table.sign_in(call)
                return work(call)
            except CloudError as error:
                if error.status in (429, 500) and attempt < self.table.retries:
                    continue
                message = self.table.spell_error(error) if error.status else error.message
                if isinstance(error, LateFailure) and partial and error.record.type == partial[0].type:
                    _keep_in_state(context, call, error.record, message, *partial)
                context.abort(grpc.StatusCode.UNKNOWN, message)
        raise AssertionError


def _outputs(kind: Kind, state: Props, sent: struct_pb2.Struct) -> struct_pb2.Struct:
    """An output is secret if the input of the same name is."""
    like = decode(sent)
    always = {key: props.secret(True) for key in kind.secret_outputs.split()}
    return encode(props.conceal(state, like | always))


def _keep_in_state(
    context: Any, call: Call, record: Record, message: str, kind: Kind, inputs: struct_pb2.Struct
) -> None:
    """Tell the engine that the resource exists although the operation failed."""
    status = status_pb2.Status(code=grpc.StatusCode.UNKNOWN.value[0], message=message)
    outputs = _outputs(kind, kind.show(call, record), inputs)
    status.details.add().Pack(
        pb.ErrorResourceInitFailed(id=record.id, properties=outputs, reasons=[message], inputs=inputs)
    )
    context.set_trailing_metadata([("grpc-status-details-bin", status.SerializeToString())])
