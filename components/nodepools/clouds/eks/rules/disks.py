"""Rules for an EKS pool's EBS volumes and local disks."""

from nodepools.clouds.eks import images
from nodepools.clouds.eks.definition import default_disk_gb
from nodepools.clouds.eks.pool_settings import Disk
from nodepools.clouds.eks.rules.cluster import key_region
from nodepools.clouds.eks.userdata.amazon_linux import slot
from nodepools.spec.resolved import Pool
from nodepools.spec.rules.reporter import Reporter

_SIZES = {"gp3": (1, 65536), "gp2": (1, 16384), "io1": (4, 16384), "io2": (4, 65536)}
_IOPS = {"gp3": (3000, 80000), "io1": (100, 64000), "io2": (100, 256000)}
_HDD_SIZES = (125, 16384)
_IOPS_PER_GIB = {"gp3": 500, "io1": 50, "io2": 1000}
_GP3_BASELINE_IOPS = 3000  # A gp3 volume of any size may have these.


def _volume(pool: Pool, disk: Disk, size_gb: int, report: Reporter, size_key: str = "") -> None:
    """`size_key` is the setting beside the disk's others that gives `size_gb`, if there is one."""
    key_region(pool.cluster, report, "kmsKeyId", disk.kms_key_id)
    if disk.type in _IOPS:
        ratio = _IOPS_PER_GIB[disk.type]
        most = max(size_gb * ratio, _GP3_BASELINE_IOPS if disk.type == "gp3" else 0)
        in_range = report.within("iops", disk.iops, *_IOPS[disk.type], depends_on="type")
        if in_range and size_gb > 0 and (disk.iops or 0) > most:
            message = (
                f"{disk.type} gives {ratio} IOPS a GiB, so {size_gb} GiB allows {most}; lower it, or add size"
            )
            report.error("disk", "iops", message, f"type {size_key}")
        if disk.iops is None and disk.type != "gp3":
            report.error(
                "missing-key", "iops", f"{disk.type} needs iops; add such as iops: 3000", "iops type"
            )
    elif disk.iops is not None:
        report.no_effect("iops", f"{disk.type} has no set IOPS; remove it, or use gp3", "type")
    if disk.type != "gp3" and disk.throughput is not None:
        report.no_effect("throughput", f"{disk.type} has no set throughput; remove it, or use gp3", "type")
    elif report.within("throughput", disk.throughput, 125, 2000):
        needed = (disk.throughput or 0) * 4
        if needed > max(disk.iops or 0, _GP3_BASELINE_IOPS):
            report.error(
                "disk", "throughput", f"{disk.throughput} MiB/s needs {needed} IOPS; raise iops", "iops"
            )


def check(pool: Pool, report: Reporter) -> None:
    aws, size = pool.spec.aws, pool.spec.disk_gb
    least = default_disk_gb(pool)
    sized = report.depends_on("diskGb os aws.amiType")
    _volume(pool, aws.disk, least if size is None else size, sized.under("aws", "disk"))
    bottlerocket = images.family(pool) == "bottlerocket"
    if aws.disk.type not in _SIZES and not bottlerocket:
        report.error("disk", "aws.disk.type", f"a node cannot start from {aws.disk.type}; use gp3", "os")
    bounds = _SIZES.get(aws.disk.type, _HDD_SIZES if bottlerocket else _SIZES["gp3"])
    if size is None and least < bounds[0]:
        message = f"{aws.disk.type} volumes start at {bounds[0]} GiB; add diskGb: {bounds[0]} or more"
        sized.error("disk", "aws.disk.type", message)
    if report.within("diskGb", size, *bounds, "aws.disk.type") and size and size < least and not aws.ami_id:
        message = f"{size} is less than the {least} that EKS's image is made for; raise it"
        # EC2 refuses a volume smaller than the image's snapshot, whose size is known for the newest AL2023.
        add = sized.error if images.family(pool) == "al2023" and not aws.release_version else sized.warning
        add("small-disk", "diskGb", message, "aws.amiId aws.releaseVersion")
    taken = {
        "a": "the system disk",
        "a1": "the system disk",
        slot(images.data_device(pool)): "the data disk",
    }
    for index, volume in enumerate(aws.volumes):
        here = report.under("aws", "volumes", index)
        _volume(pool, volume, volume.size_gb, here, "sizeGb")
        here.within("sizeGb", volume.size_gb, *_SIZES.get(volume.type, _HDD_SIZES), depends_on="type")
        what = "a device; write one such as /dev/xvdf"
        if here.matches("device", volume.device, r"(/dev/)?(sd|xvd)[a-z]{1,2}1?", what, "disk"):
            if user := taken.get(slot(volume.device)):
                here.error("disk", "device", f"{volume.device} is taken by {user}; use another letter")
            taken[slot(volume.device)] = "another volume"
    bare = next((machine for machine in pool.machines if machine and machine.local_nvme_gb == 0), None)
    if aws.local_disks and bare:
        message = f"{bare.size} has no NVMe disk of its own; remove this, or use a size such as m6id.large"
        report.warning("disk", "aws.localDisks", message, "size")
