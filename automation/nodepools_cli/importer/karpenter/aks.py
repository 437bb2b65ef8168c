"""AKS's node auto-provisioning: its AKSNodeClass, and its labels for sizes."""

import re

from nodepools.spec.catalog import Machine
from nodepools_cli.importer.block import Block
from nodepools_cli.importer.draft import Entry, unless
from nodepools_cli.importer.karpenter import Provider
from nodepools_cli.importer.karpenter.sizes import Labels

_AKS_FAMILIES = {"Ubuntu": None, "Ubuntu2204": None, "Ubuntu2404": None, "AzureLinux": "azurelinux"}


class AksProvider(Provider):
    class_kind, label_prefix = "AKSNodeClass", "karpenter.azure.com/sku-"
    usual_sizes, system_size = ("Standard_D[248]s_v5", "Standard_D16s_v5"), "Standard_D4s_v5"

    def read_class(self, spec: Block, cluster: Entry) -> Entry:
        return {
            "os": spec.choice("imageFamily", _AKS_FAMILIES),
            "diskGb": spec.whole("osDiskSizeGB"),
            "maxPods": spec.whole("maxPods"),
            "tags": spec.pairs("tags"),
            "azure": {"subnetId": unless(spec.text("vnetSubnetID"), cluster["azure"].get("subnetId"))},
        }

    def labels(self, machine: Machine) -> Labels:
        parts = re.fullmatch(r"[A-Za-z]+_([A-Z]+)[\d-]*([a-z]*).*?(_v(\d+))?", machine.size)
        return {
            "name": machine.size,
            "family": parts[1][0] if parts else None,
            "series": parts[1] + parts[2] + (parts[3] or "") if parts else None,
            "version": (parts[4] if parts else None) or "1",
        }

    def offers(self, machine: Machine) -> bool:
        """It passes over the smallest sizes, confidential ones, and those with constrained CPUs."""
        is_small = (machine.vcpus or 2) < 2 or (machine.memory_gib or 4) < 3.5
        return not (is_small or re.match(r"Standard_([DE]C|\w+-)", machine.size))


AKS = AksProvider()
