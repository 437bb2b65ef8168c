"""Cluster settings that only EKS has."""

from collections.abc import Collection
from typing import Annotated, Any, Literal, get_args

from pydantic import Field

from nodepools.spec.fields import (
    REFUSED,
    REPLACE,
    UPDATE,
    ChangeBehavior,
    Id,
    IdList,
    Model,
    SignsIn,
    StrictInt,
    StringList,
    TagMap,
    Text,
    TextMap,
    any_case,
)

IN_PLACE, FOR_LIFE = ChangeBehavior(eks=UPDATE), ChangeBehavior(eks=REFUSED)
LogType = Literal["api", "audit", "authenticator", "controllerManager", "scheduler"]
PrincipalType = Literal["standard", "linuxNodes", "windowsNodes", "hybridNodes", "fargate"]
ENTRY_TYPES = {
    "standard": "STANDARD",
    "linuxNodes": "EC2_LINUX",
    "windowsNodes": "EC2_WINDOWS",
    "hybridNodes": "HYBRID_LINUX",
    "fargate": "FARGATE_LINUX",
}
"""What EKS calls each type of access entry."""
_EC2, _SESSION = "system:node:{{EC2PrivateDNSName}}", "system:node:{{SessionName}}"
_NODES = {"system:bootstrappers", "system:nodes"}
_IN_AWS_AUTH = {
    "linuxNodes": (_EC2, _NODES),
    "windowsNodes": (_EC2, {*_NODES, "eks:kube-proxy-windows"}),
    "hybridNodes": (_SESSION, _NODES),
    "fargate": (_SESSION, {*_NODES, "system:node-proxier"}),
}


def mapped_type(username: str | None, groups: Collection[str]) -> str:
    """The type of entry that gives what this user name and these groups do in the aws-auth ConfigMap."""
    return next((key for key, form in _IN_AWS_AUTH.items() if form == (username, set(groups))), "standard")


class Network(Model):
    """A VPC to make, or your own."""

    cidr: Annotated[Text, FOR_LIFE] = "10.0.0.0/16"
    """The range of the VPC to make."""
    zones: Annotated[StringList, FOR_LIFE] = ()
    """Its zones, such as `us-east-1a`. Left out, the first three that EKS supports, or one per subnet."""
    private_subnets: Annotated[StringList, FOR_LIFE] = ()
    """A range for each zone's private subnet. Left out, with `publicSubnets`, `cidr` is divided up."""
    public_subnets: Annotated[StringList, FOR_LIFE] = ()
    """A range for each zone's public subnet."""
    nat: Annotated[Literal["single", "perZone"], any_case("single", "perZone"), IN_PLACE] = "single"
    """One NAT gateway, or one in each zone."""
    private_subnet_tags: Annotated[TagMap, IN_PLACE] = Field(default_factory=dict)
    """Tags for the private subnets that are made, beside those that load balancers need."""
    public_subnet_tags: Annotated[TagMap, IN_PLACE] = Field(default_factory=dict)
    """Tags for the public subnets that are made."""
    vpc_id: Annotated[Id | None, FOR_LIFE] = None
    """Your own VPC, which is never changed."""
    private_subnet_ids: Annotated[IdList, FOR_LIFE] = ()
    """Its private subnets. On an existing cluster they are looked up when left out."""
    public_subnet_ids: Annotated[IdList, FOR_LIFE] = ()
    """Its public subnets."""
    service_cidr: Annotated[Text | None, FOR_LIFE] = None
    """The range for Services, outside the VPC's. Left out, EKS chooses."""


class Ingress(Model):
    """Traffic to let in."""

    port: StrictInt
    """The port, or the first of a range."""
    to_port: StrictInt | None = None
    """The last port of the range."""
    protocol: Annotated[Literal["tcp", "udp"], any_case("tcp", "udp")] = "tcp"
    """The protocol."""
    cidrs: StringList = ()
    """The ranges that it may come from."""
    source_security_groups: IdList = ()
    """The security groups that it may come from: names from `securityGroups`, this one's too, or ids."""


class SecurityGroup(Model):
    """A security group that pools can name."""

    ingress: tuple[Ingress, ...] = ()
    """What it lets in."""


class Endpoint(Model):
    """Who can reach the API server."""

    public: Annotated[bool, IN_PLACE] = True
    """Reachable from the internet."""
    private: Annotated[bool, IN_PLACE] = True
    """Reachable from inside the VPC."""
    public_cidrs: Annotated[StringList, IN_PLACE] = ()
    """The ranges that may use the public endpoint. Left out, all may."""
    private_cidrs: Annotated[StringList, IN_PLACE] = ()
    """Ranges that may use the private endpoint besides the nodes, such as a VPN's."""


class Principal(Model):
    """An IAM role or user, and who it is in Kubernetes."""

    arn: Id
    """Its ARN."""
    type: Annotated[PrincipalType, any_case(*get_args(PrincipalType))] = "standard"
    """For the role of nodes from outside the stack, such as your own Karpenter's. It takes no other key."""
    username: Text | None = None
    """Its Kubernetes user name."""
    groups: StringList = ()
    """Its Kubernetes groups. `system:masters` becomes the cluster-admin access policy."""
    policies: StringList = ()
    """EKS access policies, such as `AmazonEKSViewPolicy`."""
    namespaces: StringList = ()
    """The namespaces that those policies hold in; a last `*` matches. Left out, the whole cluster."""

    @property
    def entry_type(self) -> str:
        """As EKS calls it. A node role may also be written as it is in aws-auth."""
        return ENTRY_TYPES[mapped_type(self.username, self.groups) if self.type == "standard" else self.type]

    @property
    def is_for_nodes(self) -> bool:
        return self.entry_type != "STANDARD"


class Access(Model):
    """Who may use the cluster, besides its creator."""

    roles: Annotated[tuple[Principal, ...], IN_PLACE] = ()
    """IAM roles."""
    users: Annotated[tuple[Principal, ...], IN_PLACE] = ()
    """IAM users."""
    accounts: Annotated[IdList, IN_PLACE] = ()
    """Whole accounts, as quoted 12-digit ids. The cluster must be made with some, or with `configMap`."""
    config_map: Annotated[bool, IN_PLACE] = False
    """Make the cluster with the aws-auth ConfigMap in use, so that `accounts` can be added later."""

    @property
    def admits_linux_nodes(self) -> bool:
        """Whether ordinary pods may have nodes that are in no pool of the stack."""
        return any(role.is_for_nodes and role.entry_type != "EC2_WINDOWS" for role in self.roles)


class Selector(Model):
    """Pods that run on Fargate."""

    namespace: Text
    """Their namespace; `*` and `?` match."""
    labels: TextMap = Field(default_factory=dict)
    """Labels that they must all have."""


class FargateProfile(Model):
    """A Fargate profile."""

    selectors: tuple[Selector, ...]
    """One to five selectors. Changing them restarts the profile's pods."""
    tags: TagMap = Field(default_factory=dict)
    """Tags, over the cluster's."""


class PodRole(Model):
    """The IAM role that pods get through EKS Pod Identity."""

    iam_policies: IdList = ()
    """ARNs of policies. A role is made with them."""
    role_arn: Id | None = None
    """Your own role instead, which is never changed. It must trust `pods.eks.amazonaws.com`."""

    @property
    def has_role(self) -> bool:
        return bool(self.iam_policies or self.role_arn)


class PodIdentity(PodRole):
    """AWS credentials for the pods of one service account."""

    namespace: Text
    """The service account's namespace."""
    service_account: Text
    """Its name. The service account itself is yours to make."""


class EksAddon(PodRole):
    """An add-on that EKS manages."""

    version: Text | None = None
    """Its version, such as `v1.19.2-eksbuild.1`. Left out, EKS's default for the cluster's version."""
    values: dict[str, Any] = Field(default_factory=dict)
    """Its configuration, as `aws eks describe-addon-configuration` describes it."""
    service_account: Text | None = None
    """The add-on's service account that gets the role."""


class AwsCluster(Model):
    """Cluster settings for EKS."""

    assume_role_arn: Annotated[Id | None, IN_PLACE, SignsIn()] = None
    """A role to assume for every resource, look-up and kubeconfig, after any in `aws:assumeRoles`."""
    profile: Annotated[Text | None, IN_PLACE] = None
    """A profile of the AWS config files, for the same. It takes the place of `aws:profile`."""
    network: Network = Network.model_construct()
    """The VPC."""
    security_groups: Annotated[dict[str, SecurityGroup], IN_PLACE] = Field(default_factory=dict)
    """Security groups to make, by name."""
    endpoint: Endpoint = Endpoint.model_construct()
    """Who can reach the API server."""
    logs: Annotated[tuple[LogType, ...], IN_PLACE] = ()
    """Control-plane logs to send to CloudWatch."""
    log_retention_days: Annotated[StrictInt | None, IN_PLACE] = None
    """How long CloudWatch keeps them. Left out, none is set; removing it keeps them for ever."""
    secrets_kms_key_arn: Annotated[Id | None, IN_PLACE] = None
    """Your KMS key for Kubernetes Secrets. Once set it cannot be changed or removed."""
    permissions_boundary_arn: Annotated[Id | None, IN_PLACE] = None
    """A policy to set as the permissions boundary of every role that is made."""
    cluster_role_policies: Annotated[IdList, IN_PLACE] = ()
    """ARNs of extra policies for the control plane's role. EKS's own are attached as needed."""
    support_type: Annotated[
        Literal["standard", "extended"] | None, any_case("standard", "extended"), IN_PLACE
    ] = None
    """When standard support ends, EKS upgrades a `standard` cluster. `extended`, its default, costs more."""
    prefix_delegation: Annotated[bool, ChangeBehavior(eks=REPLACE)] = False
    """Give Linux nodes addresses in /28 blocks, so that they hold more pods. An edit replaces those pools."""
    oidc_provider: Annotated[bool, IN_PLACE] = False
    """Register the cluster's OIDC issuer in IAM, for roles for service accounts."""
    access: Access = Access.model_construct()
    """Who may use the cluster."""
    fargate: Annotated[dict[str, FargateProfile], IN_PLACE] = Field(default_factory=dict)
    """Fargate profiles, by name."""
    addon_versions: Annotated[dict[Literal["vpc-cni", "kube-proxy", "coredns"], Text], IN_PLACE] = Field(
        default_factory=dict
    )
    """Versions of the core add-ons. Left out, each starts at EKS's default, and follows a `version` edit."""
    addons: Annotated[dict[str, EksAddon], IN_PLACE] = Field(default_factory=dict)
    """EKS add-ons, by their names in EKS. One that is installed anyway may be named, to set it up."""
    pod_identities: Annotated[dict[str, PodIdentity], IN_PLACE] = Field(default_factory=dict)
    """AWS credentials for your own pods, by a key of your choice."""

    def pinned_version(self, addon: str) -> str | None:
        short_form: dict[Any, str] = self.addon_versions
        return short_form.get(addon) or (self.addons[addon].version if addon in self.addons else None)
