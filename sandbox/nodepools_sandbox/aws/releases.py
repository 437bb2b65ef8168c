"""What EKS offers: Kubernetes versions and add-on versions, and a cluster's upgrade insights."""

from datetime import UTC, date, datetime, time

from nodepools_sandbox.pools import minor
from nodepools_sandbox.props import Props
from nodepools_sandbox.world import Call

_STANDARD_SUPPORT_ENDS = {
    31: date(2025, 11, 26),
    32: date(2026, 3, 23),
    33: date(2026, 7, 29),
    34: date(2026, 12, 2),
    35: date(2027, 3, 27),
    36: date(2027, 8, 2),
}


def cluster_versions(call: Call) -> list[Props]:
    """Newest first. A minor that the sandbox has published is supported for a year more than the last."""
    ends, last = dict(_STANDARD_SUPPORT_ENDS), max(_STANDARD_SUPPORT_ENDS)
    for step in range(1, 1 + call.store.setting("minors", 0)):
        ends[last + step] = ends[last].replace(year=ends[last].year + step)
    return [_cluster_version(number, day) for number, day in sorted(ends.items(), reverse=True)]


def _cluster_version(number: int, day: date) -> Props:
    standard = datetime.combine(day, time(), UTC)
    extended, now = standard.replace(year=standard.year + 1), datetime.now(UTC)
    ends = {"STANDARD_SUPPORT": standard, "EXTENDED_SUPPORT": extended}
    status = next((phase for phase, end in ends.items() if now < end), "UNSUPPORTED")
    return {
        "clusterVersion": f"1.{number}",
        "clusterType": "eks",
        "endOfStandardSupportDate": standard.timestamp(),
        "endOfExtendedSupportDate": extended.timestamp(),
        "versionStatus": status,
    }


def _addon_minor(name: str, kubernetes: int) -> int:
    """The numbers are made up. kube-proxy follows Kubernetes, and the CNI moves twice as fast."""
    return max({"kube-proxy": kubernetes, "vpc-cni": 2 * kubernetes - 49}.get(name, kubernetes - 22), 0)


def default_addon_version(call: Call, name: str, kubernetes: str) -> str:
    return f"v1.{_addon_minor(name, minor(kubernetes))}.{call.store.setting('addon-patches', 0)}-eksbuild.1"


def addon_versions(call: Call, name: str, kubernetes: str) -> list[Props]:
    """Those that suit a Kubernetes version, newest first. As on EKS, the newest is not the default."""
    default = default_addon_version(call, name, kubernetes)
    oldest, newest = (_addon_minor(name, minor(kubernetes) - back) for back in (1, 0))
    versions = [
        f"v1.{number}.{patch}-eksbuild.1"
        for number in range(oldest, newest + 1)
        for patch in range(call.store.setting("addon-patches", 0) + 2)
    ]
    return [
        {
            "addonVersion": version,
            "compatibilities": [{"clusterVersion": kubernetes, "defaultVersion": version == default}],
        }
        for version in reversed(versions)
    ]
