"""Rules for an EKS pool's image, and the sizes that it runs on."""

import re
from dataclasses import replace

from nodepools.clouds.eks import images
from nodepools.spec.findings import UserError
from nodepools.spec.generation import minor
from nodepools.spec.hints import did_you_mean, show
from nodepools.spec.resolved import Pool
from nodepools.spec.rules.reporter import Reporter

LAST_AL2, FIRST_WINDOWS_2025 = (1, 32), (1, 35)


def check(pool: Pool, report: Reporter) -> None:
    aws = pool.spec.aws
    version = pool.spec.version or pool.cluster.spec.version or ""
    report.matches("aws.amiId", aws.ami_id, "ami-[0-9a-z]+", "an image's id, such as ami-0123456789abcdef0")
    if images.family(pool) == "al2" and minor(version) > LAST_AL2:
        message = f"AL2 ends at Kubernetes 1.32, and this pool runs {version}; use AL2023, the default"
        report.error("image", "os" if pool.spec.os == "al2" else "aws.amiType", message, "version /version")
    alike = _alike(pool, report)
    if aws.ami_id:
        unused = {"aws.amiType": aws.ami_type, "aws.releaseVersion": aws.release_version}
        for key, value in (unused | ({} if aws.self_managed else {"version": pool.spec.version})).items():
            if value:
                report.no_effect(
                    key, "aws.amiId decides the image; remove one of the two", "aws.amiId aws.selfManaged"
                )
    elif aws.ami_type is None or _ami_type(pool, report, aws.ami_type, version, alike):
        _release(pool, report.depends_on("os aws.amiType aws.amiId aws.selfManaged"), version)


def _alike(pool: Pool, report: Reporter) -> bool:
    """Whether one image can run on all of the pool's sizes."""
    if len(pool.sizes) < 2 or pool.is_karpenter:  # Karpenter's own rules see to that.
        return True
    singles = [replace(pool, spec=pool.spec.model_copy(update={"size": (size,)})) for size in pool.sizes]
    by_arch = {single.arch: single.sizes[0] for single in singles}
    if len(by_arch) > 1:
        message = f"{show(by_arch['amd64'])} is x86 and {show(by_arch['arm64'])} is ARM; make a pool for each"
        report.error("architecture", "size", message)
    elif len({images.accelerator(single) for single in singles}) > 1:
        report.warning("mixed-sizes", "size", "these sizes need different drivers; make a pool for each kind")
    elif len({(machine.vcpus, machine.memory_gib) for machine in pool.machines if machine}) > 1:
        message = (
            "these sizes differ in vCPUs or memory, which misleads the autoscaler; list sizes that match"
        )
        report.warning("mixed-sizes", "size", message)
    return len(by_arch) == 1


def _ami_type(pool: Pool, report: Reporter, name: str, version: str, alike: bool) -> bool:
    at = "aws.amiType"
    if not (image := images.image(name)):
        fix = "set aws.amiId instead" if name.upper() == "CUSTOM" else did_you_mean(name, images.IMAGES)
        report.error("bad-choice", at, f"{show(name)} is not an image type; {fix}")
        return False
    if image.family != images.family(pool):
        report.error(
            "image", at, f"{name} is not an image of os: {pool.spec.os}; remove one of the two", "os"
        )
    elif "2025" in name and minor(version) and minor(version) < FIRST_WINDOWS_2025:
        report.error("image", at, f"{name} needs Kubernetes 1.35 or later; use 2022", "version /version")
    if not (pool.sizes and alike):
        return True
    size, wanted = show(pool.sizes[0]), images.accelerator(pool)
    if image.arch != pool.arch:
        message = f"{name} is for {image.arch}, and {size} is {pool.arch}; remove it, and it follows the size"
        report.error("architecture", at, message, "size")
    elif not image.suits(wanted):
        problem = (
            f"lacks the {wanted} drivers for {size}" if wanted else f"has drivers for a GPU that {size} lacks"
        )
        report.warning("image", at, f"{name} {problem}; remove it, and it follows the size", "size")
    return True


def _release(pool: Pool, report: Reporter, version: str) -> None:
    if (release := pool.spec.aws.release_version) is None:
        return
    at, family = "aws.releaseVersion", images.family(pool)
    if family != "windows" or pool.spec.aws.self_managed:
        try:
            images.image_parameter(images.ami_type(pool), version or "1.36", release)
        except UserError as error:
            report.error("bad-version", at, str(error))
            return
    if pool.kind == "eks" and not re.fullmatch(r"\d+\.\d+(\.\d+)?-[\w.]+", release):
        message = f"{show(release)} is not a whole release; write it as EKS lists it, such as 1.35.2-20260715"
        report.error("bad-version", at, message)
    elif family != "bottlerocket" and minor(release) and minor(version) not in ((), minor(release)):
        message = (
            f"{show(release)} is not a release of Kubernetes {version}; use one of that version, or remove it"
        )
        report.error("version-skew", at, message, "version /version")
