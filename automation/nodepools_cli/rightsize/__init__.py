"""The cheapest size and count for each pool that still runs the workloads, as the real scheduler confirms.

Call `rightsize(cluster, read_workloads(["manifests/"]))`.
"""

from nodepools_cli.rightsize.advise import DEFAULT_HEADROOM, rightsize
from nodepools_cli.rightsize.report import CannotAdvise, RightsizeReport

__all__ = ["DEFAULT_HEADROOM", "CannotAdvise", "RightsizeReport", "rightsize"]
