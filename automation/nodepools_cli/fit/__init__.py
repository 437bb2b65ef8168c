"""Where would these workloads run? The real scheduler answers, on loopback, for the pools in config.

Call `fit(cluster, read_workloads(["manifests/"]))`.
"""

from nodepools_cli.fit.inventory import read_workloads
from nodepools_cli.fit.placement import fit
from nodepools_cli.fit.report import FitReport, Placement
from nodepools_cli.fit.workloads import Workloads

__all__ = ["FitReport", "Placement", "Workloads", "fit", "read_workloads"]
