"""What shared code knows of DOKS."""

from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any, ClassVar

from nodepools.clouds.definition import (
    BootstrapPool,
    CloudDefinition,
    CloudRules,
    PoolKind,
    Syntax,
    TagSyntax,
)
from nodepools.clouds.doks import profiles
from nodepools.clouds.doks.settings import BOOTSTRAP_NAME, BOOTSTRAP_SIZE
from nodepools.clouds.ranges import same_ranges
from nodepools.spec.catalog import Machine
from nodepools.spec.fields import UPDATE
from nodepools.spec.grants import ANY_ADDRESS, API_SERVER, Declared, Grant, at, each, ranges
from nodepools.spec.pool import PoolSpec
from nodepools.spec.resolved import Cluster, Pool
from nodepools.spec.rules.versions import MINOR
from nodepools.spec.taints import Taint

if TYPE_CHECKING:
    from nodepools.component import NodePoolComponent
    from nodepools.discovery.updates import Updates
    from nodepools.scheduling.prediction import NodeModel
    from nodepools.spec.price_lists import PriceReader

_HA_USD_A_MONTH = 40.0
_REGIONS = """
    fra1 ams3 atl1 blr1 lon1 nyc1 nyc2 nyc3 ric1 sfo2 sfo3 sgp1 syd1 tor1
"""
_NOT_OFFERED = (
    "os",
    "zones",
    "spot",
    "diskGb",
    "maxPods",
    "version",
    "upgrade.maxSurge",
    "upgrade.maxUnavailable",
)


class Doks(CloudDefinition):
    name, title, aliases = "digitalocean", "DOKS", ("do",)
    kinds = (
        PoolKind(
            "doks",
            "DOKS",
            "digitalocean:index/kubernetesNodePool:KubernetesNodePool",
            count_input="nodeCount",
            deletes_twice=False,
            edits=dict.fromkeys(_NOT_OFFERED),
            name_label="doks.digitalocean.com/node-pool",
            id_label="doks.digitalocean.com/node-pool-id",  # Renaming a pool does not reach its nodes.
            label_domains=("doks.digitalocean.com",),
        ),
    )
    bootstrap_pool = BootstrapPool(BOOTSTRAP_NAME, BOOTSTRAP_SIZE)

    cluster_edits: ClassVar = {"name": UPDATE, "autoscaler.balanceSimilarPools": None}
    watched_settings = (
        "autoscaler.expander",
        "autoscaler.scaleDownUnneededMinutes",
        "autoscaler.scaleDownUtilization",
        "digitalocean.patchUpgrades",
        profiles.RANGES,
        profiles.REGISTRY,
        profiles.WINDOW,
    )
    comparisons: ClassVar = {profiles.RANGES: same_ranges, profiles.WINDOW: profiles.same_window}
    irreversible_settings = ("digitalocean.ha",)
    other_key_names: ClassVar = {
        "DigitalOceanCluster": {
            "vpcId": "vpc_uuid",
            "authorizedIpRanges": "control_plane_firewall",
            "maintenance": "maintenance_policy",
            "patchUpgrades": "auto_upgrade",
            "registryIntegration": "registry registry_enabled",
        },
    }
    regions = tuple(_REGIONS.split())
    region_pattern = r"[a-z]{3}\d"
    cluster_name_syntax = Syntax(r"[a-zA-Z0-9][\w.-]{0,62}", "63 lower-case letters, digits and -")
    pool_name_pattern = r"\S+"
    version_syntax = Syntax(rf"{MINOR}(\.\d{{1,3}}-do\.\d{{1,3}})?", '"1.36" or "1.36.1-do.0"')
    tag_syntax = TagSyntax(
        key=r"[A-Za-z0-9:_-]+",
        value=r"[A-Za-z0-9:_-]*",
        description="key:value has up to 255 letters, digits, :, - and _",
        reserved_prefixes="nodepools-|k8s|terraform(:|$)",
        max_length=255,
    )
    kubelet_sets_labels = False
    upgrades_itself = True

    example_size = "s-4vcpu-8gb"
    arm_size_pattern = "(?!)"  # It has no ARM sizes.
    has_cpu_credits = False
    prices_dated = "2026-08-15"

    component_type = "nodepools:index:DoksNodePoolComponent"
    cluster_type = "digitalocean:index/kubernetesCluster:KubernetesCluster"
    bookkeeping_inputs = ("kubeconfigExpireSeconds",)

    def rules(self) -> CloudRules:
        from nodepools.clouds.doks import rules

        return rules

    def node_model(self) -> "NodeModel":
        from nodepools.clouds.doks.nodes import DoksNodeModel

        return DoksNodeModel()

    def price_reader(self) -> "PriceReader":
        from nodepools.clouds.doks import prices

        return prices

    def updates(self) -> type["Updates"]:
        from nodepools.clouds.doks.updates import DoksUpdates

        return DoksUpdates

    def component(self) -> type["NodePoolComponent"]:
        from nodepools.clouds.doks.component import DoksNodePoolComponent

        return DoksNodePoolComponent

    def identity(self, cluster: Cluster) -> tuple[str | None, ...]:
        return (cluster.name.lower(),)

    def control_plane_usd(self, spec: Mapping[str, Any]) -> float | None:
        return _HA_USD_A_MONTH if spec.get("digitalocean", {}).get("ha") else 0.0

    def grants(self, cluster: Declared) -> Iterator[Grant]:
        """Single sign-on comes only from a transformation."""
        if not (inputs := cluster.inputs):
            return
        restricted = at(inputs, "controlPlaneFirewall.enabled")
        allowed = each(inputs, "controlPlaneFirewall.allowedAddresses") if restricted else [ANY_ADDRESS]
        yield from ranges(allowed, API_SERVER)
        for sso in each(inputs, "ssos"):
            if at(sso, "enabled"):
                yield Grant(f"every user of {at(sso, 'issuerUrl') or 'the OIDC issuer'}", "single sign-on")
        if inputs.get("registryIntegration"):
            yield Grant("every namespace", "credentials for the account's container registry")

    def node_usd(self, machine: Machine) -> float | None:
        """DigitalOcean bills a CPU node for at most 28 days a month, and quotes GPU nodes for 31."""
        hours = 744 if machine.gpus else 672
        return None if machine.usd_per_hour is None else round(machine.usd_per_hour * hours, 2)

    def operating_system(self, spec: PoolSpec) -> str:
        return "linux"

    def is_spot(self, spec: PoolSpec) -> bool:
        return any(size.lower().endswith("-spot") for size in spec.size)

    def autoscales(self, spec: PoolSpec) -> bool:
        """The API reads a maximum of 0 as none, so such a pool has a fixed size."""
        return bool(spec.autoscale and spec.autoscale.max)

    def automatic_taints(self, pool: Pool) -> tuple[Taint, ...]:
        return (Taint(key=f"{pool.gpu_vendor}.com/gpu", effect="NoSchedule"),) if pool.gpu_vendor else ()


CLOUD = Doks()
