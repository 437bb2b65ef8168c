"""What a pod keeps on its node's own disk, and so loses with the node."""

from nodepools.kube import objects
from nodepools.kube.client import Object

_EXPENDABLE_VOLUMES = f"{objects.SAFE_TO_EVICT}-local-volumes"
_SYSTEM_PATHS = (
    *("/dev", "/proc", "/sys", "/run", "/var/run", "/boot"),
    *("/etc/localtime", "/etc/timezone", "/usr/share/zoneinfo"),
    *("/etc/ssl", "/etc/pki", "/etc/ca-certificates", "/usr/share/ca-certificates"),
    *("/etc/hosts", "/etc/hostname", "/etc/resolv.conf", "/etc/machine-id", "/etc/os-release"),
    *("/etc/passwd", "/etc/group", "/bin", "/sbin", "/lib", "/lib64"),
    *("/usr/bin", "/usr/sbin", "/usr/lib", "/usr/lib64", "/usr/src"),
)
"""What every node has of its own. Pods often mount these without `readOnly`, and keep no data in them."""


def empty_dirs(pod: Object) -> list[str]:
    """The names of its emptyDir volumes on disk that it has not marked as safe to lose."""
    return [
        volume["name"]
        for volume in _volumes_to_keep(pod)
        if "emptyDir" in volume and (volume["emptyDir"] or {}).get("medium") != "Memory"
    ]


def host_path(pod: Object) -> str | None:
    """A folder of the node that the pod can write to, and has not marked as safe to lose."""
    mounts = [mount for container in pod["spec"]["containers"] for mount in container.get("volumeMounts", ())]
    written = {mount["name"] for mount in mounts if not mount.get("readOnly")}
    for volume in _volumes_to_keep(pod):
        host = volume.get("hostPath")
        holds_data = host and not (
            host.get("type") in ("Socket", "CharDevice", "BlockDevice")
            or host["path"].endswith(".sock")
            or any(f"{host['path']}/".startswith(f"{path}/") for path in _SYSTEM_PATHS)
        )
        if host and holds_data and volume["name"] in written:
            return str(host["path"])
    return None


def _volumes_to_keep(pod: Object) -> list[Object]:
    expendable = (objects.annotation(pod, _EXPENDABLE_VOLUMES) or "").split(",")
    volumes = () if objects.expendable(pod) else pod["spec"].get("volumes") or ()
    return [volume for volume in volumes if volume["name"] not in expendable]
