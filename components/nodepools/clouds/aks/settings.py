"""Settings that only AKS has."""

from typing import Annotated, Literal, get_args

from pydantic import BeforeValidator

from nodepools.spec.fields import (
    REFUSED,
    REPLACE,
    UPDATE,
    Api,
    ChangeBehavior,
    Id,
    IdList,
    Model,
    Number,
    SignsIn,
    StrictInt,
    StringList,
    Text,
    any_case,
    as_text,
)

IN_PLACE, FIXED, FOR_LIFE = (
    ChangeBehavior(aks=UPDATE),
    ChangeBehavior(aks=REPLACE),
    ChangeBehavior(aks=REFUSED),
)
NodeOsUpgrades = Literal["nodeImage", "securityPatch", "unmanaged", "none"]
OutboundType = Literal["loadBalancer", "managedNatGateway", "userAssignedNatGateway", "userDefinedRouting"]
NetworkPolicy = Literal["none", "azure", "calico", "cilium"]
Disposal = Annotated[Literal["delete", "deallocate"], any_case("delete", "deallocate")]
Day = Literal["monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday"]


class EntraId(Model):
    """Sign-in through Microsoft Entra ID."""

    admin_group_ids: IdList = ()
    """Object ids of the groups that administer the cluster."""
    azure_rbac: bool = False
    """Authorise Kubernetes calls with Azure role assignments."""
    disable_local_accounts: bool = False
    """Turn off the cluster's static admin credential."""


class AzureMaintenance(Model):
    """A weekly window."""

    day: Annotated[Day, any_case(*get_args(Day))]
    """The day of the week."""
    start_time: Text = "00:00"
    """When it starts, as a quoted `HH:MM` in UTC."""
    hours: StrictInt = 4
    """How long it lasts, from 4 to 24."""


class AzureCluster(Model):
    """Cluster settings for AKS."""

    subscription_id: Annotated[Id | None, FOR_LIFE, SignsIn()] = None
    """The cluster's subscription. Left out, the provider's. Added later, it must be the provider's."""
    resource_group: Annotated[Id | None, FOR_LIFE] = None
    """Your own resource group, which is never deleted. Left out, `<name>-rg` is made."""
    node_resource_group: Annotated[Text | None, FOR_LIFE] = None
    """The name of the resource group that AKS makes for the nodes. It must not exist yet."""
    tier: Annotated[
        Literal["free", "standard", "premium"], any_case("free", "standard", "premium"), IN_PLACE
    ] = "free"
    """The control plane's pricing tier."""
    subnet_id: Annotated[Id | None, FIXED] = None
    """Your own subnet, for every pool that names none. Left out, AKS makes a network."""
    identity_id: Annotated[Id | None, IN_PLACE] = None
    """A user-assigned identity for the control plane. Left out, AKS makes one."""
    pod_cidr: Annotated[Text, FOR_LIFE] = "10.244.0.0/16"
    """The overlay range for pods; each node takes a /24."""
    service_cidr: Annotated[Text, FOR_LIFE] = "10.0.0.0/16"
    """The range for Services. It must not overlap your network."""
    network_dataplane: Annotated[Literal["azure", "cilium"], any_case("azure", "cilium"), FOR_LIFE] = "azure"
    """What routes pods' traffic. `cilium` rules out Windows pools."""
    network_policy: Annotated[NetworkPolicy | None, any_case(*get_args(NetworkPolicy)), FOR_LIFE] = None
    """What enforces NetworkPolicies. Left out, `cilium` on that dataplane, and otherwise `none`."""
    outbound_type: Annotated[OutboundType, any_case(*get_args(OutboundType)), FOR_LIFE] = "loadBalancer"
    """How traffic leaves the cluster. The two that start with `user` need `azure.subnetId`."""
    outbound_ip_ids: Annotated[IdList, IN_PLACE] = ()
    """Your own public IP addresses, for the load balancer's egress. Left out, AKS makes one."""
    outbound_ip_prefix_ids: Annotated[IdList, IN_PLACE] = ()
    """Your own public IP prefixes, in place of `azure.outboundIpIds`."""
    private_cluster: Annotated[bool, FOR_LIFE] = False
    """Give the API server a private address only."""
    private_dns_zone_id: Annotated[Id, any_case("system", "none"), FOR_LIFE] = "system"
    """A private cluster's DNS zone: `system` for one that AKS makes, `none` for public DNS, or an id."""
    authorized_ip_ranges: Annotated[StringList, IN_PLACE] = ()
    """The ranges that may reach a public API server. Left out, all may."""
    entra_id: Annotated[EntraId | None, IN_PLACE] = None
    """Sign in through Entra ID, with `kubelogin`. It cannot be turned off again."""
    workload_identity: Annotated[bool, IN_PLACE] = False
    """Let pods use Entra identities. The OIDC issuer that this needs is always on."""
    node_os_upgrades: Annotated[NodeOsUpgrades | None, any_case(*get_args(NodeOsUpgrades)), IN_PLACE] = None
    """How AKS patches nodes. Left out, none is sent, and a new cluster gets `nodeImage`: a weekly reimage."""
    patch_upgrades: Annotated[bool, IN_PLACE] = False
    """Let AKS take new patches of `version` by itself, for the control plane and every pool."""
    maintenance: Annotated[AzureMaintenance | None, IN_PLACE] = None
    """When AKS may take patches and node OS upgrades. Left out, at any time."""
    disk_encryption_set_id: Annotated[Id | None, FOR_LIFE] = None
    """Encrypt the nodes' OS disks with your own key, through this disk encryption set."""
    registry_ids: Annotated[IdList, IN_PLACE] = ()
    """Container registries that the nodes may pull from. Each gets an `AcrPull` role assignment."""
    log_analytics_workspace_id: Annotated[Id | None, IN_PLACE] = None
    """Turn on Container Insights, which sends logs to this workspace."""
    log_analytics_region: Annotated[Text | None, IN_PLACE] = None
    """That workspace's region. Left out, the cluster's."""
    key_vault_secrets: Annotated[bool, IN_PLACE] = False
    """Install the Key Vault provider for the Secrets Store CSI driver."""
    azure_policy: Annotated[bool, IN_PLACE] = False
    """Install the Azure Policy add-on."""


class AzureKubelet(Model):
    """Kubelet settings that AKS lets a pool choose."""

    cpu_manager_policy: Literal["none", "static"] | None = None
    """`static` gives Guaranteed pods their own cores."""
    cpu_cfs_quota: bool | None = None
    """Enforce CPU limits."""
    cpu_cfs_quota_period: Text | None = None
    """The period of that enforcement, such as `100ms`."""
    topology_manager_policy: Literal["none", "best-effort", "restricted", "single-numa-node"] | None = None
    """How strictly a pod's resources share a NUMA node."""
    image_gc_high_threshold: StrictInt | None = None
    """The percentage of disk use at which unused images are removed."""
    image_gc_low_threshold: StrictInt | None = None
    """The percentage of disk use at which that stops."""
    allowed_unsafe_sysctls: StringList | None = None
    """Sysctls, or patterns ending in `*`, that pods may set."""
    container_log_max_size_mb: StrictInt | None = None
    """The size at which a container's log is rotated."""
    container_log_max_files: StrictInt | None = None
    """How many log files a container keeps."""
    pod_max_pids: StrictInt | None = None
    """The most processes that a pod may run."""


class AzurePool(Model):
    """Pool settings for AKS."""

    disk_type: Annotated[Literal["managed", "ephemeral"] | None, any_case("managed", "ephemeral"), FIXED] = (
        None
    )
    """The OS disk's kind. Left out, `ephemeral` where the size has room, unless nodes are deallocated."""
    kubelet_disk_type: Annotated[Literal["os", "temporary"] | None, any_case("os", "temporary"), FIXED] = None
    """The disk for images, logs and `emptyDir` volumes. Left out, `os`. `temporary` is a preview."""
    subnet_id: Annotated[Id | None, FIXED] = None
    """This pool's subnet, in the cluster's virtual network."""
    pod_subnet_id: Annotated[Id | None, FIXED, Api("podSubnetID")] = None
    """The pods' subnet, on an existing cluster that uses them."""
    spot_max_price: Annotated[Number, FIXED] = -1
    """The most to pay for a spot node, in USD an hour; -1 is the on-demand price."""
    eviction_policy: Annotated[Disposal, FIXED] = "delete"
    """What becomes of an evicted spot node."""
    host_encryption: Annotated[bool, FIXED, Api("enableEncryptionAtHost")] = False
    """Encrypt temporary disks and caches on the host. It needs the feature `EncryptionAtHost`."""
    windows_release: Annotated[Literal["2022", "2025"] | None, BeforeValidator(as_text), FIXED] = None
    """Windows Server's release; 2025 turns FIPS on. Left out, that of the pool it replaces, or by version."""
    fips: Annotated[bool, FIXED, Api("enableFIPS")] = False
    """Use a FIPS 140 image. On ARM it needs `os: azurelinux`."""
    ultra_ssd: Annotated[bool, FIXED, Api("enableUltraSSD")] = False
    """Let pods attach Ultra disks. It needs `zones`."""
    public_ip: Annotated[bool, FIXED, Api("enableNodePublicIP")] = False
    """Give each node a public address."""
    gpu_driver: Annotated[bool, FIXED] = True
    """Let AKS install the GPU driver. Turn it off for the NVIDIA GPU operator."""
    gpu_instance_profile: Annotated[
        Literal["MIG1g", "MIG2g", "MIG3g", "MIG4g", "MIG7g"] | None, FIXED, Api("gpuInstanceProfile")
    ] = None
    """Split each GPU into instances of this profile."""
    proximity_placement_group_id: Annotated[Id | None, FIXED, Api("proximityPlacementGroupID")] = None
    """Place the nodes in this proximity placement group."""
    capacity_reservation_group_id: Annotated[Id | None, FIXED, Api("capacityReservationGroupID")] = None
    """Take the nodes from this capacity reservation group. It needs `azure.identityId`."""
    kubelet: Annotated[AzureKubelet, FIXED] = AzureKubelet.model_construct()
    """Kubelet settings. Windows takes only those for images and logs."""
    scale_down_mode: Annotated[Disposal, IN_PLACE] = "delete"
    """What becomes of a node when the pool shrinks."""
    drain_timeout_minutes: Annotated[StrictInt, IN_PLACE] = 30
    """How long AKS waits on one node's drain during an upgrade."""
    soak_minutes: Annotated[StrictInt, IN_PLACE] = 0
    """How long AKS waits between nodes during an upgrade."""
