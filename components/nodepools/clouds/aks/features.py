"""The pool settings that Azure refuses until the subscription has registered a feature."""

from collections.abc import Iterator
from dataclasses import dataclass

from nodepools.spec.resolved import Pool


@dataclass(frozen=True)
class Feature:
    namespace: str
    name: str
    setting: str
    """The path of the pool setting that needs it."""
    purpose: str

    @property
    def how_to_register(self) -> str:
        return f"`az feature register --namespace {self.namespace} --name {self.name}`"


_AKS = "Microsoft.ContainerService"
_HOST_ENCRYPTION = Feature("Microsoft.Compute", "EncryptionAtHost", "azure.hostEncryption", "host encryption")
_KUBELET_DISK = Feature(_AKS, "KubeletDisk", "azure.kubeletDiskType", "a temporary kubelet disk, a preview,")
_WINDOWS_GPU = Feature(_AKS, "WindowsGPUPreview", "size", "a GPU driver on Windows, a preview,")
_WINDOWS_POLICY = Feature(_AKS, "WindowsNetworkPolicyPreview", "os", "networkPolicy: azure on Windows")
BOTH_AUTOSCALERS = Feature(
    _AKS,
    "AllowClusterAutoscalerAndNAP",
    "autoscale",
    "an autoscaled agent pool beside node auto-provisioning",
)


def needed_by(pool: Pool) -> Iterator[Feature]:
    azure = pool.spec.azure
    if azure.host_encryption:
        yield _HOST_ENCRYPTION
    if azure.kubelet_disk_type == "temporary":
        yield _KUBELET_DISK
    if pool.is_windows and pool.gpu_vendor == "nvidia" and azure.gpu_driver:
        yield _WINDOWS_GPU
    if pool.is_windows and pool.cluster.spec.azure.network_policy == "azure":
        yield _WINDOWS_POLICY
