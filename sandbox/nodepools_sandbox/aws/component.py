"""The eks package: `eks.Cluster`, as it is when it makes a control plane and no nodes."""

import json
from typing import Any

import grpc  # type: ignore[import-untyped]
from pulumi.runtime.proto import provider_pb2 as pb
from pulumi.runtime.proto import resource_pb2, resource_pb2_grpc

from nodepools_sandbox import props
from nodepools_sandbox.aws.base import refuse
from nodepools_sandbox.errors import CloudError
from nodepools_sandbox.faults import Target
from nodepools_sandbox.kind import Table
from nodepools_sandbox.plugins.host import sdk_version
from nodepools_sandbox.plugins.provider import Provider, decode, encode
from nodepools_sandbox.props import UNKNOWN, Props
from nodepools_sandbox.world import Call, World

_REFERENCE = "5cf8f73096256a8f31e491e813e4eb8e"
# The other inputs would add children that the sandbox does not make.
_PLAYED = (
    "name version vpcId subnetIds publicSubnetIds privateSubnetIds serviceRole skipDefaultNodeGroup "
    "skipDefaultSecurityGroups createInstanceRole authenticationMode useDefaultVpcCni kubeProxyAddonOptions "
    "corednsAddonOptions providerCredentialOpts endpointPrivateAccess endpointPublicAccess publicAccessCidrs "
    "kubernetesServiceIpAddressRange ipFamily deletionProtection createOidcProvider enabledClusterLogTypes "
    "encryptionConfigKeyArn tags clusterTags upgradePolicy bootstrapSelfManagedAddons enableConfigMapMutable"
)
_MADE_FROM = {"clusterTags": "tags"} | dict.fromkeys(
    ("subnetIds", "publicSubnetIds", "privateSubnetIds", "publicAccessCidrs"), "vpcConfig"
)


def _check(args: Props) -> None:
    refuse(
        "subnetIds" in args and props.pick(args, "publicSubnetIds privateSubnetIds"),
        "subnetIds, and the use of publicSubnetIds and/or privateSubnetIds are mutually exclusive.",
    )
    refuse(
        args.get("publicAccessCidrs") and args.get("endpointPublicAccess") is False,
        "publicAccessCidrs can only be set when endpointPublicAccess is true.",
    )
    refuse(
        not all(map(args.get, ("serviceRole", "skipDefaultNodeGroup", "skipDefaultSecurityGroups"))),
        "The sandbox's eks.Cluster needs serviceRole, skipDefaultNodeGroup and skipDefaultSecurityGroups.",
    )
    for key, value in props.omit(args, _PLAYED).items():
        refuse(value, f"The sandbox does not play eks.Cluster's {key}.")


def _kubeconfig(cluster: Props, options: Props) -> Any:
    """A kubeconfig that calls the aws CLI, with the role and profile of `options`."""
    name, server, authority = (
        props.get(cluster, path, UNKNOWN) for path in ("name", "endpoint", "certificateAuthority.data")
    )
    if UNKNOWN in (name, server, authority, *options.values()):
        return UNKNOWN
    api = "client.authentication.k8s.io/v1beta1"
    role = ["--role", options["roleArn"]] if "roleArn" in options else []
    profile = ["--profile", options["profileName"]] if "profileName" in options else []
    env = {"KUBERNETES_EXEC_INFO": json.dumps({"apiVersion": api})}
    plugin = {
        "apiVersion": api,
        "command": "aws",
        "args": ["eks", "get-token", "--cluster-name", name, "--output", "json", *role, *profile],
        "env": [{"name": key, "value": value} for key, value in env.items()],
    }
    return {
        "apiVersion": "v1",
        "kind": "Config",
        "clusters": [
            {"name": "kubernetes", "cluster": {"server": server, "certificate-authority-data": authority}}
        ],
        "contexts": [{"name": "aws", "context": {"cluster": "kubernetes", "user": "aws"}}],
        "current-context": "aws",
        "users": [{"name": "aws", "user": {"exec": plugin}}],
    }


def _json(value: Any) -> str:
    return UNKNOWN if value == UNKNOWN else json.dumps(value)


class _Construction:
    """One `eks.Cluster`, registered with the engine along with its children."""

    def __init__(
        self, world: World, request: pb.ConstructRequest, channel: grpc.Channel, profile: str | None
    ) -> None:
        self.profile = profile
        self.world, self.request = world, request
        self.monitor = resource_pb2_grpc.ResourceMonitorStub(channel)
        given = decode(request.inputs)
        self.args: Props = props.reveal(given)
        self.secret_args = {key for key, value in given.items() if value != self.args[key]}
        _check(self.args)
        self.urn = self.monitor.RegisterResource(
            resource_pb2.RegisterResourceRequest(
                type=request.type,
                name=request.name,
                parent=request.parent,
                protect=request.protect,
                dependencies=request.dependencies,
                providers=request.providers,
            )
        ).urn

    def child(self, type_: str, suffix: str, inputs: Props, after: list[str], provider: str = "") -> Any:
        package = type_.removeprefix("pulumi:providers:").partition(":")[0]
        is_provider = type_.startswith("pulumi:")
        return self.monitor.RegisterResource(
            resource_pb2.RegisterResourceRequest(
                type=type_,
                name=f"{self.request.name}-{suffix}",
                parent=self.urn,
                custom=True,
                object=encode(inputs),
                protect=self.request.protect,
                retainOnDelete=self.request.retainOnDelete,
                dependencies=after,
                provider="" if is_provider else provider or self.request.providers.get(package, ""),
                version=sdk_version(package),
                acceptSecrets=True,
                acceptResources=True,
                supportsPartialValues=True,
            )
        )

    def control_plane(self) -> Props:
        args = self.args
        lookup = resource_pb2.ResourceInvokeRequest(
            tok="pulumi:pulumi:getResource", args=encode(props.pick(args["serviceRole"], "urn"))
        )
        role = props.reveal(decode(getattr(self.monitor.Invoke(lookup), "return")))
        lists = props.pick(args, "subnetIds publicSubnetIds privateSubnetIds").values()
        network = props.pick(args, "endpointPrivateAccess endpointPublicAccess publicAccessCidrs")
        network["subnetIds"] = UNKNOWN if UNKNOWN in lists else [id_ for ids in lists for id_ in ids]
        inputs = props.pick(
            args,
            "name version deletionProtection enabledClusterLogTypes upgradePolicy bootstrapSelfManagedAddons",
        )
        tags = props.pick(args, "clusterTags tags").values()
        inputs |= {"roleArn": props.get(role, "state.arn", UNKNOWN), "vpcConfig": network, "tags": UNKNOWN}
        if UNKNOWN not in tags:
            given = {key: value for each in tags for key, value in each.items()}
            inputs["tags"] = {"Name": f"{self.request.name}-eksCluster"} | given
        paths = {
            "authenticationMode": "accessConfig.authenticationMode",
            "kubernetesServiceIpAddressRange": "kubernetesNetworkConfig.serviceIpv4Cidr",
            "ipFamily": "kubernetesNetworkConfig.ipFamily",
            "encryptionConfigKeyArn": "encryptionConfig.provider.keyArn",
        }
        for key in paths.keys() & args.keys():
            props.put(inputs, paths[key], args[key])
        if "accessConfig" in inputs:
            inputs["accessConfig"]["bootstrapClusterCreatorAdminPermissions"] = True
        if "encryptionConfig" in inputs:
            inputs["encryptionConfig"]["resources"] = ["secrets"]
        # An input that is made from a secret argument is a secret as a whole.
        secret = {_MADE_FROM.get(key) or paths.get(key, key).partition(".")[0] for key in self.secret_args}
        return {key: props.secret(value) if key in secret else value for key, value in inputs.items()}

    def poll_health(self) -> None:
        """Told that the endpoint is public, pulumi-eks polls /healthz for up to 300 seconds on every update.

        The sandbox takes the deployer to be outside any narrower range than all addresses. It journals the
        wait, and makes it a hundred times shorter.
        """
        if self.request.dryRun or not self.args.get("endpointPublicAccess"):
            return
        seconds = 0 if "0.0.0.0/0" in self.args.get("publicAccessCidrs", ["0.0.0.0/0"]) else 300
        Call(self.world, "aws").note("read", Target("healthz", self.args.get("name", "")), seconds=seconds)
        self.world.closing.wait(seconds / 100)

    def run(self) -> pb.ConstructResponse:
        args, sources = self.args, self.request.inputDependencies.values()
        after = sorted({self.args["serviceRole"]["urn"], *(urn for source in sources for urn in source.urns)})
        made = self.child("aws:eks/cluster:Cluster", "eksCluster", self.control_plane(), after)
        cluster, after = props.reveal(decode(made.object)), [made.urn]
        self.poll_health()
        from_shell = {"profileName": self.profile} if self.profile else {}
        options = args.get("providerCredentialOpts", from_shell)
        kubernetes = self.child(
            "pulumi:providers:kubernetes",
            "eks-k8s",
            {"kubeconfig": _json(_kubeconfig(cluster, options))},
            after,
        )
        if args.get("authenticationMode") != "API":
            auth = {
                "apiVersion": "v1",
                "kind": "ConfigMap",
                "metadata": {"name": "aws-auth", "namespace": "kube-system"},
                "data": {"mapRoles": "[]\n"},
            }
            self.child(
                "kubernetes:core/v1:ConfigMap",
                "nodeAccess",
                auth,
                after,
                f"{kubernetes.urn}::{kubernetes.id or UNKNOWN}",
            )
        addons = {
            "vpc-cni": not args.get("useDefaultVpcCni"),
            "kube-proxy": props.get(args, "kubeProxyAddonOptions.enabled", True),
        }
        for addon in filter(addons.get, addons):
            self.child(
                "aws:eks/addon:Addon",
                addon,
                {"clusterName": cluster.get("name", UNKNOWN), "addonName": addon},
                after,
            )
        exported = _kubeconfig(cluster, props.pick(options, "roleArn"))
        group = props.get(cluster, "vpcConfig.clusterSecurityGroupId", UNKNOWN)
        state = {
            "eksCluster": {props.SIGNATURE: _REFERENCE, "urn": made.urn, "id": made.id},
            "core": {"provider": {props.SIGNATURE: _REFERENCE, "urn": kubernetes.urn, "id": kubernetes.id}},
            "clusterSecurityGroupId": group,
            "nodeSecurityGroupId": group,
            "kubeconfig": exported,
            "kubeconfigJson": _json(exported),
            **dict.fromkeys(("oidcProviderArn", "oidcProviderUrl", "oidcIssuer"), ""),
        }
        depends = dict.fromkeys(state, after)
        if args.get("createOidcProvider"):
            url = cluster["identities"][0]["oidcs"][0]["issuer"] if "identities" in cluster else UNKNOWN
            inputs = {"url": url, "clientIdLists": ["sts.amazonaws.com"]}
            oidc = self.child(
                "aws:iam/openIdConnectProvider:OpenIdConnectProvider", "oidcProvider", inputs, after
            )
            state |= {
                "oidcProviderArn": oidc.id or UNKNOWN,
                "oidcProviderUrl": url,
                "oidcIssuer": url.removeprefix("https://"),
            }
            depends["oidcProviderArn"] = [oidc.urn]
        self.monitor.RegisterResourceOutputs(
            resource_pb2.RegisterResourceOutputsRequest(urn=self.urn, outputs=encode(state))
        )
        dependencies = {
            key: pb.ConstructResponse.PropertyDependencies(urns=urns) for key, urns in depends.items()
        }
        return pb.ConstructResponse(urn=self.urn, state=encode(state), stateDependencies=dependencies)


class EksProvider(Provider):
    def Configure(self, request: pb.ConfigureRequest, context: Any) -> pb.ConfigureResponse:
        return pb.ConfigureResponse(acceptSecrets=True, acceptResources=True, supportsPreview=True)

    def Construct(self, request: pb.ConstructRequest, context: Any) -> pb.ConstructResponse:
        if request.type != "eks:index:Cluster":
            return super().Construct(request, context)
        try:
            with grpc.insecure_channel(request.monitorEndpoint, [("grpc.enable_http_proxy", 0)]) as channel:
                profile = self.process.environment.get("AWS_PROFILE")
                return _Construction(self.world, request, channel, profile).run()
        except CloudError as error:
            context.abort(grpc.StatusCode.UNKNOWN, error.message)
        except grpc.RpcError as error:
            context.abort(error.code(), error.details())
        raise AssertionError


TABLE, PROVIDER = Table(cloud="aws"), EksProvider
