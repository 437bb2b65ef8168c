"""A Karpenter pool beside a managed group on EKS: a plan, and a replacement under a workload."""

import itertools
import json
import subprocess
from collections.abc import Iterator
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

import yaml

from benchmarks.measure import NODEPOOLS, Run, Settings, alternate, finished, median
from benchmarks.projects import PREVIEW, UP, Project, cluster, project
from benchmarks.report import at_most, timing

_PLAN = (NODEPOOLS, "plan", "--stack", "bench", "--sandbox")


class _Stack:
    """A group of this many full nodes, which then takes the settings `pool`."""

    def __init__(self, stack: ExitStack, folder: Path, settings: Settings, nodes: int, pool: Any) -> None:
        self._entry = cluster("eks", 2) | {"name": "bench", "drain": {"settleSeconds": 0}}
        self._entry["addons"] = {"clusterAutoscaler": False}
        self._folder, self._revisions = folder, itertools.count()
        self._entry["pools"]["pool1"]["count"] = nodes
        self._made: Project = stack.enter_context(project(folder, settings, {"eks": self._entry}))
        finished(self._made.run(*UP))
        self._serve(nodes * 3)
        self._entry["pools"]["pool1"] |= pool
        self.replace()

    def _serve(self, replicas: int) -> None:
        sandbox, labels = self._made.sandbox, {"app": "web"}
        container = {"name": "web", "image": "web", "resources": {"requests": {"cpu": "400m"}}}
        template = {"metadata": {"labels": labels}, "spec": {"containers": [container]}}
        spec = {"replicas": replicas, "selector": {"matchLabels": labels}, "template": template}
        web = {"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": "web"}, "spec": spec}
        (config := self._folder / "kubeconfig").write_text(json.dumps(sandbox.cloud.kubeconfig("bench")))
        kubectl = [str(sandbox.ensure_kubectl()), f"--kubeconfig={config}", f"--cache-dir={config}.cache"]
        run = partial(subprocess.run, env=sandbox.env, check=True, capture_output=True, text=True)
        run([*kubectl, "apply", "--validate=false", "-f", "-"], input=json.dumps(web))
        run([*kubectl, "rollout", "status", "deployment/web", "--timeout=5m"])

    def _edit(self) -> None:
        self._entry["pools"]["pool1"]["revision"] = str(next(self._revisions))
        text = yaml.safe_dump({"config": {"nodepools:clusters": {"eks": self._entry}}})
        (self._folder / "Pulumi.bench.yaml").write_text(text)
        self._made.sandbox.workspace(self._folder, "bench")

    def preview(self) -> Run:
        return self._made.run(*PREVIEW)

    def plan(self) -> Run:
        self._edit()
        return Project(self._made.sandbox, self._folder, self._made.settings).run(*_PLAN)

    def replace(self) -> Run:
        self._edit()
        return finished(self._made.run(*UP))


def run(scratch: Path, settings: Settings) -> Iterator[str]:
    for nodes, size in [(2, "m6i.large")] if settings.quick else [(3, "m6i.large"), (30, "[cmr][67][ai].*")]:
        karpenter = {"provisioner": "karpenter", "size": size, "count": None}
        karpenter |= {"autoscale": {"min": 0, "max": nodes * 2}}
        with ExitStack() as stack:
            group = _Stack(stack, scratch / f"group-{nodes}", settings, nodes, {})
            pool = _Stack(stack, scratch / f"karpenter-{nodes}", settings, nodes, karpenter)
            for what, step in (
                ("preview with no change", _Stack.preview),
                ("plan of a replacement", _Stack.plan),
                ("replacement", _Stack.replace),
            ):
                theirs, ours = alternate(settings, partial(step, group), partial(step, pool))
                yield timing(f"{nodes} nodes, {what}: group", theirs)
                yield timing(f"{nodes} nodes, {what}: Karpenter", ours)
                yield at_most(f"{what}, over the group's", median(ours) / median(theirs), 1.5)
