"""Runs the real program under Pulumi's mocks, as a first deployment, and records what it sends."""

import asyncio
import base64
import contextvars
import json
from dataclasses import dataclass
from pathlib import Path
from unittest import mock

import pulumi
import yaml
from google.protobuf import struct_pb2
from pulumi.runtime import config, mocks, rpc, settings, stack

import nodepools
from nodepools_sandbox import props

ROOT = Path(__file__).parents[2]
EXAMPLES = sorted((ROOT / "examples").glob("*.yaml"))
ACCOUNT = "111122223333"
AZURE_GUID = "00000000-0000-4000-8000-00000000000a"
AZURE_GROUP = f"/subscriptions/{AZURE_GUID}/resourceGroups/g"


@dataclass
class Sent:
    """One resource. Unknown ids and ARNs in `inputs` are made up, in the right form."""

    type: str
    name: str
    inputs: dict
    id: str | None


def clusters_of(path):
    return yaml.safe_load(Path(path).read_text())["config"]["nodepools:clusters"]


_ID_PREFIXES = {
    "Vpc": "vpc",
    "Subnet": "subnet",
    "SecurityGroup": "sg",
    "LaunchTemplate": "lt",
    "InternetGateway": "igw",
    "NatGateway": "nat",
    "RouteTable": "rtb",
    "Eip": "eipalloc",
}


class Monitor(mocks.MockMonitor):
    """Gives mocks the URN of a resource that is an input.

    Mocks run in worker threads. A Resource that is made there can leave the program waiting for ever.
    """

    def RegisterResource(self, request):
        for key, value in list(request.object.items()):
            if isinstance(value, struct_pb2.Struct) and rpc._special_resource_sig in value.values():
                request.object[key] = value["urn"]
        return super().RegisterResource(request)

    def reference_to(self, urn, id_, outputs):
        """Hold a resource that a packaged component would register, and refer to it in wire format."""
        self.resources[urn] = self.ResourceRegistration(urn, id_, outputs)
        return {rpc._special_sig_key: rpc._special_resource_sig, "urn": urn, "id": id_}

    def run(self, program, project, stack_config, preview):
        """Run `program` for the stack `dev`, and leave none of Pulumi's settings behind."""

        async def run():
            settings.reset_options()
            pulumi.runtime.set_mocks(self.mocks, project, "dev", preview, monitor=self)
            config.set_all_config(stack_config)
            await asyncio.wait_for(stack.run_pulumi_func(program), 300)

        contextvars.copy_context().run(asyncio.run, run())


class Clouds(pulumi.runtime.Mocks):
    """Clouds that hold nothing yet."""

    def __init__(self, region):
        self.sent, self.region, self.monitor = [], region, Monitor(self)

    def new_resource(self, args):
        from nodepools.spec.generation import short_hash

        kind, inputs = args.typ.rpartition(":")[2], props.reveal(dict(args.inputs))
        digits = f"{int(short_hash([args.typ, args.name], 12), 36):017x}"
        id_ = f"{_ID_PREFIXES[kind]}-{digits}" if kind in _ID_PREFIXES else args.name
        outputs = {
            "name": inputs.get("resourceName") or inputs.get("resourceGroupName") or args.name,
            **args.inputs,
        }
        if kind in ("Role", "InstanceProfile"):
            outputs["arn"] = (
                f"arn:aws:iam::{ACCOUNT}:{'role' if kind == 'Role' else 'instance-profile'}/{args.name}"
            )
        elif kind == "ManagedCluster":
            del outputs["identity"]  # Its shape as an output is another.
            outputs["identityProfile"] = {"kubeletidentity": {"objectId": AZURE_GUID}}
            id_ = f"{AZURE_GROUP}/providers/Microsoft.ContainerService/managedClusters/{args.name}"
        elif kind == "DataCollectionRule":
            id_ = f"{AZURE_GROUP}/providers/Microsoft.Insights/dataCollectionRules/{args.name}"
        elif kind == "Queue":
            outputs["arn"] = f"arn:aws:sqs:{self.region}:{ACCOUNT}:{args.name}"
            outputs["url"] = f"https://sqs.{self.region}.amazonaws.com/{ACCOUNT}/{args.name}"
        elif kind == "LaunchTemplate":
            outputs["latestVersion"] = 1
        elif kind == "NodeGroup":
            outputs["resources"] = [{"autoscalingGroups": [{"name": f"eks-{args.name}"}]}]
        elif kind == "KubernetesCluster":
            id_ = "00000000-0000-4000-8000-000000000000"
            outputs.setdefault("vpcUuid", "")
            outputs |= {"endpoint": "https://127.0.0.1:1", "kubeConfigs": [{"clusterCaCertificate": "Q0E="}]}
        elif args.typ == "eks:index:Cluster":
            outputs |= {
                "eksCluster": self._inner_cluster(inputs),
                "clusterSecurityGroupId": "sg-0123456789abcdef0",
            }
        self.sent.append(Sent(args.typ, args.name, inputs, id_ if args.custom else None))
        return id_, outputs

    def _inner_cluster(self, inputs):
        """pulumi-eks returns a reference to a resource that it registered."""
        urn = f"urn:pulumi:dev::nodepools::aws:eks/cluster:Cluster::{inputs['name']}"
        state = {
            "name": inputs["name"],
            "version": inputs["version"],
            "endpoint": f"https://ABC.gr7.{self.region}.eks.amazonaws.com",
            "certificateAuthority": {"data": "Q0E="},
            "kubernetesNetworkConfig": {"serviceIpv4Cidr": "172.20.0.0/16"},
        }
        return self.monitor.reference_to(urn, inputs["name"], state)

    def _subscription(self, provider):
        own = (each for each in self.sent if each.type == "pulumi:providers:azure-native")
        return next((each.inputs["subscriptionId"] for each in own if each.name in provider), AZURE_GUID)

    def call(self, args):
        caller = f"arn:aws:iam::{ACCOUNT}:role/deployer"
        kubeconfig = base64.b64encode(b"apiVersion: v1").decode()
        return {
            "getCallerIdentity": lambda: {"arn": caller},
            "getClientConfig": lambda: {"subscriptionId": self._subscription(args.provider)},
            "getSessionContext": lambda: {"issuerArn": caller},
            "getAvailabilityZones": lambda: {"names": [self.region + zone for zone in "abcd"]},
            "getSubnet": lambda: {"availabilityZone": self.region + "abc"[int(args.args["id"][-1], 16) % 3]},
            "getParameter": lambda: {"value": f"ami-{sum(args.args['name'].encode()):017x}"},
            "getKubernetesVersions": lambda: {"latestVersion": args.args["versionPrefix"] + "1-do.0"},
            "listManagedClusterUserCredentials": lambda: {
                "kubeconfigs": [{"name": "user", "value": kubeconfig}]
            },
        }.get(args.token.rpartition(":")[2], dict)()


def run_program(clusters, program=nodepools.deploy, preview=True, extends=None):
    """The resources that `program` registers for this value of `nodepools:clusters`."""
    regions = [entry.get("region") for entry in (clusters or {}).values() if entry.get("cloud") == "aws"]
    clouds = Clouds(regions[0] if regions else "us-east-1")
    stack_config = {"nodepools:clusters": json.dumps(clusters), "digitalocean:token": "dummy"}
    if extends:
        stack_config["nodepools:extends"] = json.dumps(extends)
    answer = mock.Mock(ok=True, json=lambda: {"registries": [{"name": "images"}]})
    no_clusters = mock.patch("requests.Session.request", return_value=answer)
    with no_clusters:
        clouds.monitor.run(program, "nodepools", stack_config, preview)
    return clouds.sent
