"""Karpenter's provider for Azure, which AKS runs as node auto-provisioning."""

import re

from nodepools_sandbox.karpenter.flavor import Flavor, Selection
from nodepools_sandbox.machines import NodeTemplate, Shape, catalog_rows
from nodepools_sandbox.props import Props
from nodepools_sandbox.store import Record
from nodepools_sandbox.world import Call


class Azure(Flavor):
    group, version, kind = "karpenter.azure.com", "v1beta1", "AKSNodeClass"
    disk_zone_label = "topology.disk.csi.azure.com/zone"
    size_labels = tuple(
        f"karpenter.azure.com/sku-{name}"
        for name in ("name", "family", "version", "cpu", "memory", "gpu-count", "gpu-manufacturer")
    )

    def select(self, call: Call, cluster: Record, spec: Props) -> Selection:
        region, network = cluster.state["location"], cluster.state["networkProfile"]
        zonal = catalog_rows(call.world.catalog / "azure-regions.csv").get(region, {}).get("has_zones")
        in_subnet = network["networkPlugin"] == "azure" and network.get("networkPluginMode") != "overlay"
        template = NodeTemplate(
            cloud="azure",
            region=region,
            pool="",
            pool_id="",
            sizes=(),
            zones=[""] if zonal == "false" else ["1", "2", "3"],
            version=cluster.state["currentKubernetesVersion"],
            os="azurelinux" if spec["imageFamily"] == "AzureLinux" else "linux",
            managed=False,
            max_pods=spec.get("maxPods", 30 if in_subnet else 250),
            disk_gb=spec["osDiskSizeGB"],
        )
        return Selection(
            dict.fromkeys(("amd64", "arm64"), template),
            status={"kubernetesVersion": template.version},
            conditions=dict.fromkeys(("ImagesReady", "KubernetesVersionReady", "SubnetsReady"), ""),
        )

    def labels(self, size: str, hardware: Shape) -> dict[str, str]:
        version = re.search(r"_v(\d+)", size)
        values = (
            *(size, size.partition("_")[2][:1], version[1] if version else 1),
            *(hardware.vcpus, hardware.memory_mib, hardware.gpus, hardware.gpu_vendor),
        )
        return {key: str(value) for key, value in zip(self.size_labels, values, strict=True) if value}

    def zones(self, call: Call, size: str, template: NodeTemplate) -> dict[str, str]:
        return {f"{template.region}-{zone}" if zone else "0": zone for zone in template.zones}
