"""What AKS refuses only for some sizes, operating systems or regions."""

import re
from pathlib import Path

from nodepools_sandbox import props
from nodepools_sandbox.azure.rules import refuse
from nodepools_sandbox.machines import catalog_rows, managed_disk_gb
from nodepools_sandbox.props import Props

DEFAULT_DISK_GB = 128
_WINDOWS_KUBELET = "imageGcHighThreshold imageGcLowThreshold containerLogMaxSizeMB containerLogMaxFiles"


def _size(catalog: Path, pool: Props) -> dict[str, str]:
    return catalog_rows(catalog / "azure.csv").get(pool.get("vmSize", "").lower(), {})


def _is_diskless(name: str) -> bool:
    """Newer general-purpose and memory sizes have a local disk only if their features include `d`."""
    found = re.fullmatch(r"standard_[de][\d-]+([a-z]*)_v(\d)", name.lower())
    return found is not None and "d" not in found[1] and int(found[2]) >= (5 if "a" in found[1] else 4)


def default_disk(catalog: Path, sent: Props, vcpus: int) -> Props:
    """AKS takes an ephemeral OS disk wherever one fits, and then gives it all the room."""
    room = int(_size(catalog, sent).get("ephemeral_disk_gb") or 0)
    fits = room >= (sent.get("osDiskSizeGB") or DEFAULT_DISK_GB)
    if sent.get("osDiskType", "Ephemeral" if fits else "Managed") == "Ephemeral":
        return {"osDiskType": "Ephemeral", "osDiskSizeGB": min(max(room, DEFAULT_DISK_GB), 2040)}
    return {"osDiskType": "Managed", "osDiskSizeGB": managed_disk_gb(vcpus)}


def check_pool(catalog: Path, pool: Props, cluster: Props) -> None:
    """Judge a pool as it would be after a PUT."""
    size, name = _size(catalog, pool), pool["vmSize"]
    if pool["osDiskType"] == "Ephemeral":
        room = size.get("ephemeral_disk_gb")
        refuse(room == "0", f"{name} does not support Ephemeral OS disk.", "VMSizeDoesNotSupportEphemeralOS")
        refuse(
            room and int(room) < pool["osDiskSizeGB"],
            f"{name} has {room} GiB of cache or temporary disk; the OS disk needs {pool['osDiskSizeGB']}.",
            "VMCannotFitEphemeralOSDisk",
        )
    refuse(
        pool.get("enableEncryptionAtHost") and size.get("host_encryption") == "false",
        f"{name} does not support encryption at host.",
    )
    kubelet_disk = pool["kubeletDiskType"]
    refuse(kubelet_disk not in ("OS", "Temporary"), f"kubeletDiskType '{kubelet_disk}' is invalid.")
    refuse(kubelet_disk == "Temporary" and _is_diskless(name), f"{name} has no temporary disk.")
    zones, region = pool.get("availabilityZones"), cluster["location"]
    zonal = catalog_rows(catalog / "azure-regions.csv").get(region, {}).get("has_zones")
    refuse(zones and zonal == "false", f"{region} has no availability zones.", "AvailabilityZoneNotSupported")
    refuse(
        pool.get("enableUltraSSD") and not zones and zonal == "true",
        "Availability zone is required for UltraSSD setting.",
        "ErrorCodeEnableUltraSSD",
    )
    if size.get("arch") == "arm64":
        refuse(pool["osType"] == "Windows", "Windows agent pools cannot use an Arm64 size.")
        refuse(pool["enableFIPS"] and pool["osSKU"] == "Ubuntu", "FIPS on Arm64 needs Azure Linux.")
    if pool["osType"] == "Windows":
        for key in props.omit(pool.get("kubeletConfig", {}), _WINDOWS_KUBELET):
            refuse(True, f"Windows takes no {key}.")
    refuse(
        pool.get("capacityReservationGroupID") and props.get(cluster, "identity.type") == "SystemAssigned",
        "A capacity reservation group needs a cluster with a user-assigned identity.",
    )
