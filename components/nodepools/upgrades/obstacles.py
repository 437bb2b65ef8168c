"""What is in the way of a cluster's next minor. `outdated` lists it, and an upgrade is refused for it."""

from collections.abc import Awaitable, Callable

from nodepools.discovery.live import LivePool
from nodepools.discovery.unread import Unread
from nodepools.run.upgrade_report import UpgradeBlocker
from nodepools.spec.generation import minor
from nodepools.spec.rules.versions import MAX_SKEW
from nodepools.upgrades import removed_apis
from nodepools.upgrades.releases import Releases, minor_text

Kubeconfig = Callable[[], Awaitable[str]]


async def look_up(releases: Releases, kubeconfig: Kubeconfig) -> tuple[list[UpgradeBlocker], Unread]:
    """What the cloud and the API server know of, and what could not be looked at."""
    next_minor = minor_text(releases.live.version, 1)
    found: list[UpgradeBlocker] = []
    unread = Unread()
    with unread.noting(f"what the cloud knows to be in the way of {next_minor}"):
        found += await releases.blockers(next_minor)
    with unread.noting(f"requests to APIs that {next_minor} removes"):
        found += await removed_apis.requested(await kubeconfig(), next_minor)
    return found, unread


def minors_behind(releases: Releases, pool: LivePool) -> int:
    """How far the pool is behind the control plane. 0 if its version is not known."""
    version = releases.pool_version(pool)
    return minor(releases.live.version)[1] - minor(version)[1] if version else 0


def held_back(releases: Releases, pool: LivePool) -> str | None:
    """Why the control plane may not move on while this pool has its present version, if it may not."""
    behind = minors_behind(releases, pool)
    if behind >= MAX_SKEW:
        why = f"nodes may be at most {MAX_SKEW} minors behind the control plane"
    elif behind > 0 and releases.must_match_control_plane(pool):
        why = f"{releases.cluster.cloud.title} wants it at the control plane's version before that moves"
    else:
        return None
    return f"it runs {releases.pool_version(pool)}, and {why}"
