"""Rules for pool settings that hold only for some size, operating system, region or kind of pool.

A finding is an error only where Azure is sure to refuse the pool. A figure that the catalog lacks is not
judged.
"""

import re

from nodepools.clouds.aks import features, windows
from nodepools.spec import catalog
from nodepools.spec.catalog import Machine
from nodepools.spec.findings import Severity
from nodepools.spec.resolved import Pool
from nodepools.spec.rules.reporter import Reporter

_WINDOWS_KUBELET = (
    "imageGcHighThreshold",
    "imageGcLowThreshold",
    "containerLogMaxSizeMb",
    "containerLogMaxFiles",
)
_DEFAULT_EPHEMERAL_GB = (100, 128)
"""The least that AKS gives an ephemeral disk of no stated size. Microsoft's docs have both figures."""
_MIG_SIZES = r"(?i).*_(A100|H100|H200)_.*|Standard_ND96asr_v4"
_CONFIDENTIAL_SIZES = r"(?i)Standard_[DE]C\d+i?ad?s_v\d"
_TDX_SIZES = r"(?i)Standard_[DE]C\d+i?ed?s_v\d"
_NO_TEMPORARY_DISK = r"(?i)Standard_[DE]\d+(-\d+)?([a-ce-z]*_v[5-9]|i?s?_v4)"
"""From version 4 on, a `d` marks the sizes with a local disk. AMD's version 4 sizes all have one."""
_NVV4_SIZES = r"(?i)Standard_NV\d+as_v4"
_AMD_GPUS = r"(?i).*_(MI\d{3}X|V\d{3})_.*"
_NO_MIG = r"(?i)Standard_N([VG].*|.*_(T4|A10|MI\d{3}X)_.*|[CD]\d+r?s_v[23])"
_NO_PREMIUM_DISKS = r"(?i)Standard_[ADE][\d-]+[a-rt-z]*_v\d"


def check_pool(pool: Pool, report: Reporter) -> None:
    if pool.spec.adopt:  # Azure has already taken it, perhaps with settings that config leaves out.
        return
    report = report.depends_on("adopt")
    _zones(pool, report)
    _operating_system(pool, report)
    _windows_release(pool, report)
    _capacity_reservation(pool, report)
    if pool.is_spot and (region := pool.cluster.spec.region).startswith("china"):
        message = f"Azure in China, which has {region}, offers no spot machines; remove spot"
        report.warning("unsupported", "spot", message, "/region")
    for machine in filter(None, pool.machines):
        by_size = report.depends_on("size")
        _ephemeral_disk(pool, machine, by_size)
        _features(pool, machine, by_size)
        _gpu(pool, machine, by_size)
    refused = {result.finding.path for result in report.results if result.finding.severity == "error"}
    for feature in features.needed_by(pool):
        if (*report.base, *feature.setting.split(".")) not in refused:
            message = (
                f"{feature.purpose} needs a feature, and a plan refuses a new pool until the subscription "
                f"has it; run {feature.how_to_register} once"
            )
            report.warning(
                "needs-feature", feature.setting, message, "os azure.gpuDriver /azure.networkPolicy"
            )


def _zones(pool: Pool, report: Reporter) -> None:
    zones, azure, region = pool.spec.zones, pool.spec.azure, pool.cluster.spec.region
    if azure.proximity_placement_group_id and len(zones) > 1:
        message = "a proximity placement group lies in one zone; list only one"
        report.error("bad-zone", "zones", message, "azure.proximityPlacementGroupId")
    if not (zones or azure.ultra_ssd):
        return
    has_zones = catalog.has_zones("azure", region)
    if zones and has_zones is False:
        # Only a warning, since Azure adds zones to regions.
        message = f"{region} has no availability zones, so AKS would refuse the pool; remove zones"
        report.warning("bad-zone", "zones", message, "/region")
    elif not zones:
        severity: Severity = "error" if has_zones else "warning"
        fix = "set zones" if has_zones else f"check that {region} offers them without one"
        message = f"AKS needs an availability zone for Ultra disks; {fix}"
        report.add(severity, "bad-zone", "azure.ultraSsd", message, "zones /region")


def _operating_system(pool: Pool, report: Reporter) -> None:
    azure = pool.spec.azure
    if azure.fips and pool.arch == "arm64" and pool.os == "linux":
        message = f"AKS has no FIPS image of Ubuntu for the ARM size {pool.sizes[0]}; set os: azurelinux"
        report.error("architecture", "azure.fips", message, "os size")
    if not pool.is_windows:
        return
    if pool.cluster.spec.azure.network_dataplane == "cilium":
        message = "Cilium runs only on Linux; use networkDataplane: azure, or another cluster for Windows"
        report.error("unsupported", "os", message, "/azure.networkDataplane")
    elif pool.cluster.spec.azure.network_policy == "azure":
        message = "Azure's network policy manager is being retired on Windows; use networkPolicy: calico"
        report.warning("unsupported", "os", message, "/azure.networkPolicy")
    for key in azure.kubelet.model_dump(by_alias=True, exclude_none=True):
        if key not in _WINDOWS_KUBELET:
            message = f"Windows pools take only {', '.join(_WINDOWS_KUBELET)}; remove {key}"
            report.error("unsupported", f"azure.kubelet.{key}", message, "os")
    if pool.cluster.spec.azure.node_os_upgrades in ("securityPatch", "unmanaged"):
        message = (
            f"nodeOsUpgrades: {pool.cluster.spec.azure.node_os_upgrades} patches no Windows node; "
            "use nodeImage, or change this pool's revision to take new images"
        )
        report.warning("unsupported", "os", message, "/azure.nodeOsUpgrades")


def _windows_release(pool: Pool, report: Reporter) -> None:
    azure, report = pool.spec.azure, report.depends_on("os")
    if not azure.windows_release:
        return
    if not pool.is_windows:
        report.no_effect(windows.RELEASE, "this is not a Windows pool; set os: windows, or remove it")
    elif problem := windows.not_offered(azure.windows_release, windows.version(pool)):
        report.error("unsupported", windows.RELEASE, problem, "version /version")
    elif azure.windows_release == "2025" and not azure.fips and "fips" in azure.model_fields_set:
        why = "Windows Server 2025 has only a FIPS image; remove it, or use 2022"
        report.no_effect("azure.fips", why, windows.RELEASE)


def _capacity_reservation(pool: Pool, report: Reporter) -> None:
    azure, cluster, at = pool.spec.azure, pool.cluster.spec, "azure.capacityReservationGroupId"
    if not azure.capacity_reservation_group_id:
        return
    if not (cluster.existing or cluster.azure.identity_id):
        message = (
            "a reservation needs a user-assigned identity; set the cluster's azure.identityId to one that "
            "is Contributor on the reservation's resource group"
        )
        report.error("missing-key", at, message, "/existing /azure.identityId")
    for key, used in (
        ("spot", pool.is_spot),
        ("azure.ultraSsd", azure.ultra_ssd),
        ("azure.proximityPlacementGroupId", azure.proximity_placement_group_id),
    ):
        if used:
            message = f"AKS refuses a capacity reservation with {key}; remove one of the two"
            report.error("unsupported", at, message, key)


def _ephemeral_disk(pool: Pool, machine: Machine, report: Reporter) -> None:
    room, wanted = machine.ephemeral_disk_gb, pool.spec.disk_gb
    if pool.spec.azure.disk_type != "ephemeral" or room is None:
        return
    if room == 0:
        message = (
            f"{machine.size} cannot have an ephemeral OS disk; use diskType: managed, or a size with a local "
            "disk, such as Standard_D4ds_v5"
        )
        report.error("disk", "azure.diskType", message)
        return
    has = f"{machine.size} has {room:g} GiB for an ephemeral OS disk"
    fix = f"set diskGb to {room:g} or less, or use a larger size or diskType: managed"
    if wanted and room < wanted:
        report.error("disk", "diskGb", f"{has}, not {wanted}; {fix}", "azure.diskType")
    elif not wanted and room < max(_DEFAULT_EPHEMERAL_GB):
        severity: Severity = "error" if room < min(_DEFAULT_EPHEMERAL_GB) else "warning"
        report.add(severity, "disk", "azure.diskType", f"{has}, less than AKS's default; {fix}", "diskGb")


def _features(pool: Pool, machine: Machine, report: Reporter) -> None:
    size, azure = machine.size, pool.spec.azure
    if azure.host_encryption and machine.host_encryption is False:
        message = f"{size} has no encryption at host; use a size that has, such as Standard_D4s_v5"
        report.error("unsupported", "azure.hostEncryption", message)
    if azure.kubelet_disk_type == "temporary" and re.fullmatch(_NO_TEMPORARY_DISK, size):
        message = f"{size} has no temporary disk; use a size that has, such as Standard_D4ds_v5"
        report.error("disk", "azure.kubeletDiskType", message)
    if azure.ultra_ssd and re.fullmatch(_NO_PREMIUM_DISKS, size):
        message = f"{size} takes no Ultra disks; use a size with premium storage, such as Standard_D4s_v5"
        report.error("unsupported", "azure.ultraSsd", message)
    if pool.is_spot and machine.spot is False:
        # Only a warning, since this differs between regions and offers.
        report.warning("unsupported", "spot", f"Azure lists no spot machines of {size}; use another size")
    if re.fullmatch(_TDX_SIZES, size):
        message = f"AKS does not support the Intel TDX size {size}; use one such as Standard_DC4as_v5"
        report.warning("unsupported", "size", message)
    elif re.fullmatch(_CONFIDENTIAL_SIZES, size):
        for key, used in (("os", pool.is_windows), ("azure.fips", azure.fips)):
            if used:
                message = (
                    f"AKS has no Windows or FIPS image for the confidential size {size}; use another size"
                )
                report.warning("unsupported", key, message)
    elif pool.is_windows and machine.generation1 is False and pool.arch != "arm64":
        message = (
            f"{size} is a Generation 2 size, and AKS's Windows Server 2022 image is Generation 1; "
            f"set {windows.RELEASE}: 2025, or use a size such as Standard_D4s_v5"
        )
        if windows.release(pool) == "2022":
            report.warning(
                "unsupported", "size", message, f"os {windows.RELEASE} azure.fips version /version"
            )


def _gpu(pool: Pool, machine: Machine, report: Reporter) -> None:
    size, azure = machine.size, pool.spec.azure
    if machine.gpus == 0:
        for key, used in (
            ("gpuDriver", not azure.gpu_driver),
            ("gpuInstanceProfile", azure.gpu_instance_profile),
        ):
            if used:
                report.no_effect(f"azure.{key}", f"{size} has no GPU; remove it")
        return
    if pool.is_karpenter:  # Its own rules refuse the sizes that it cannot run.
        return
    if azure.gpu_instance_profile and not re.fullmatch(_MIG_SIZES, size):
        message = (
            f"AKS splits only A100, H100 and H200 GPUs, which {size} lacks; remove it, or use such a size"
        )
        # AKS may have learnt to split a newer GPU.
        severity: Severity = "error" if re.fullmatch(_NO_MIG, size) else "warning"
        report.add(severity, "unsupported", "azure.gpuInstanceProfile", message)
    is_amd = machine.gpu_vendor == "amd" or re.fullmatch(_AMD_GPUS, size)
    if re.fullmatch(_NVV4_SIZES, size):
        report.warning("unsupported", "size", f"AKS does not support the GPU of {size}; use another size")
    elif is_amd and pool.os != "linux":
        report.warning(
            "unsupported", "os", f"AKS supports the AMD GPU of {size} only on Ubuntu; use os: linux"
        )
    elif azure.gpu_driver and (is_amd or (machine.gpu_vendor and pool.arch == "arm64")):
        message = (
            f"AKS installs no driver for the GPU of {size}, so its nodes would offer none; set "
            "azure.gpuDriver: false, and install the vendor's GPU operator"
        )
        report.warning("image", "size", message, "azure.gpuDriver")
