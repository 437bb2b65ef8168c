"""Talks to a stand-in provider as the engine does, without the engine's start-up time."""

import subprocess
from pathlib import Path

import grpc
import pytest
from google.protobuf import json_format, struct_pb2
from pulumi.runtime.proto import provider_pb2 as pb
from pulumi.runtime.proto import provider_pb2_grpc

CATALOG = Path(__file__).parents[2] / "components" / "nodepools" / "spec" / "data"


def struct(values):
    result = struct_pb2.Struct()
    result.update({key: value for key, value in values.items() if value is not None})
    return result


def refused(text):
    return pytest.raises(grpc.RpcError, match=text)


class Provider:
    def __init__(self, box, stack, package, config):
        (plugin,) = Path(box.env["PULUMI_HOME"]).glob(f"plugins/*/pulumi-resource-{package}")
        self.process = stack.enter_context(subprocess.Popen([plugin], env=box.env, stdout=subprocess.PIPE))
        stack.callback(self.process.kill)
        address = f"127.0.0.1:{int(self.process.stdout.readline())}"
        channel = stack.enter_context(grpc.insecure_channel(address, [("grpc.enable_http_proxy", 0)]))
        self.package, self.stub = package, provider_pb2_grpc.ResourceProviderStub(channel)
        self.stub.Configure(pb.ConfigureRequest(args=struct(config)))

    def invoke(self, token, **args):
        answer = self.stub.Invoke(pb.InvokeRequest(tok=f"{self.package}:{token}", args=struct(args)))
        return json_format.MessageToDict(getattr(answer, "return"))

    def create(self, token, logical="thing", /, **inputs):
        resource = Resource(self.stub, f"urn:pulumi:dev::test::{self.package}:{token}::{logical}")
        resource.inputs = resource.check(inputs)
        made = self.stub.Create(pb.CreateRequest(urn=resource.urn, properties=struct(resource.inputs)))
        resource.id, resource.outputs = made.id, json_format.MessageToDict(made.properties)
        return resource

    def adopt(self, token, id_):
        resource = Resource(self.stub, f"urn:pulumi:dev::test::{self.package}:{token}::thing")
        resource.id = id_
        return resource.refresh()


class Resource:
    """One entry of a stack's state. An edit of None drops that input."""

    def __init__(self, stub, urn):
        self.stub, self.urn, self.id, self.inputs, self.outputs = stub, urn, "", {}, {}

    def __getitem__(self, key):
        return self.outputs[key]

    def check(self, inputs):
        answer = self.stub.Check(pb.CheckRequest(urn=self.urn, olds=struct(self.inputs), news=struct(inputs)))
        if answer.failures:
            raise grpc.RpcError(answer.failures[0].reason)
        return json_format.MessageToDict(answer.inputs)

    def _request(self, ignore, edits):
        sides = {"olds": self.outputs, "old_inputs": self.inputs, "news": self.check(self.inputs | edits)}
        return {"urn": self.urn, "id": self.id, "ignoreChanges": ignore} | {
            k: struct(v) for k, v in sides.items()
        }

    def plan(self, ignore=(), **edits):
        diff = self.stub.Diff(pb.DiffRequest(**self._request(ignore, edits)))
        if diff.replaces:
            return "delete first" if diff.deleteBeforeReplace else "create first"
        return "update" if diff.changes == diff.DIFF_SOME else "same"

    def update(self, ignore=(), **edits):
        request = pb.UpdateRequest(**self._request(ignore, edits))
        self.outputs = json_format.MessageToDict(self.stub.Update(request).properties)
        self.inputs = json_format.MessageToDict(request.news)

    def refresh(self):
        state = {"properties": struct(self.outputs), "inputs": struct(self.inputs)}
        answer = self.stub.Read(pb.ReadRequest(urn=self.urn, id=self.id, **state))
        self.id = answer.id
        self.inputs, self.outputs = map(json_format.MessageToDict, (answer.inputs, answer.properties))
        return self

    def delete(self):
        self.stub.Delete(pb.DeleteRequest(urn=self.urn, id=self.id, properties=struct(self.outputs)))
