"""What `make demo` runs: a blocker foreseen, a pool replaced and a canary rolled back, in the sandbox.

It works on a temporary copy of examples/canary, and asks Kubernetes whether each of the three happened.
"""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import chdir, contextmanager
from pathlib import Path
from typing import Any

import yaml

from nodepools_cli.api import Project
from nodepools_cli.main import main
from nodepools_cli.render import terminal
from nodepools_cli.render.plan import layout

EXAMPLES = Path(__file__).resolve().parent
STACK_FILE = Path("Pulumi.dev.yaml")
REPLICAS = 6
BIGGER, TOO_SMALL = "s-8vcpu-16gb", "s-2vcpu-2gb"
SIZE_LABEL = "node.kubernetes.io/instance-type"


def heading(text: str) -> None:
    print(f"\n=== {text}\n", flush=True)


def expect(happened: object, what: str) -> None:
    if not happened:
        sys.exit(f"error: the demo expected {what}")


def up() -> int:
    arguments = ["up", "--sandbox", "--yes"]
    print("$ nodepools", *arguments, flush=True)
    status = main(arguments)
    sys.stdout.flush()
    return status


def edit_pool(**settings: object) -> dict[str, Any]:
    """Returns the pool as it was. A setting of None is removed."""
    stack = yaml.safe_load(STACK_FILE.read_text())
    pools = stack["config"]["nodepools:clusters"]["shop"]["pools"]
    before: dict[str, Any] = pools["app"]
    pools["app"] = {key: value for key, value in (before | settings).items() if value is not None}
    STACK_FILE.write_text(yaml.safe_dump(stack))
    return before


class Cluster:
    """The cluster as kubectl sees it."""

    def __init__(self, project: Project, scratch: Path) -> None:
        assert project.sandbox
        kubeconfig = scratch / "kubeconfig"
        kubeconfig.write_text(project.sandbox.as_administrator(project.stack("dev").kubeconfig()))
        program = project.sandbox.ensure_kubectl()
        self._kubectl = [str(program), f"--kubeconfig={kubeconfig}", f"--cache-dir={scratch / 'cache'}"]
        self._env = project.sandbox.env

    def kubectl(self, *arguments: str) -> str:
        return subprocess.check_output([*self._kubectl, *arguments], env=self._env, text=True)

    def items(self, *query: str) -> Any:
        return json.loads(self.kubectl("get", *query, "--output=json"))["items"]

    def set_budget(self, available: int | str) -> None:
        self.kubectl("patch", "pdb/web", "--patch", json.dumps({"spec": {"minAvailable": available}}))

    def nodes(self, size: str) -> dict[str, Any]:
        return {node["metadata"]["name"]: node for node in self.items("nodes", f"-l{SIZE_LABEL}={size}")}

    def replicas_on(self, size: str) -> set[str]:
        nodes = self.nodes(size)
        pods = self.items("pods", "-lapp=web")
        return {pod["metadata"]["name"] for pod in pods if pod["spec"].get("nodeName") in nodes}

    @contextmanager
    def none_missing(self) -> Iterator[None]:
        """Watches how many pods serve, for as long as the block runs."""
        ready = '{.status.conditions[?(@.type=="Ready")].status}'
        columns = "{.metadata.name} " + ready + '{.metadata.deletionTimestamp}{"\\n"}'
        query = ["get", "pods", "-lapp=web", "--watch", f"-o=jsonpath={columns}"]
        with subprocess.Popen(
            [*self._kubectl, *query], env=self._env, stdout=subprocess.PIPE, text=True
        ) as watch:
            assert watch.stdout
            try:
                states = dict(watch.stdout.readline().split() for _ in range(REPLICAS))
                yield
                expect(watch.poll() is None, "its watch of the replicas to last")
            finally:
                watch.terminate()
            fewest = REPLICAS
            for line in watch.stdout:
                name, _, state = line.strip().partition(" ")
                states[name] = state
                fewest = min(fewest, list(states.values()).count("True"))
        expect(fewest >= REPLICAS, f"{REPLICAS} ready replicas throughout, but saw {fewest}")


def foresee_a_blocker(project: Project, cluster: Cluster) -> None:
    heading("1. Plan a bigger size, while the budget allows no eviction at all")
    cluster.set_budget("100%")
    edit_pool(size=BIGGER)
    plan = project.stack("dev").plan()
    terminal.show(layout([plan]))
    expect(any("web" in blocker for blocker in plan.blockers()), "the plan to name web as a blocker")


def replace_the_pool(cluster: Cluster, old_size: str) -> float:
    """Returns the seconds that it took."""
    heading(f"2. Have the budget ask for {REPLICAS} available replicas, and replace the pool")
    cluster.set_budget(REPLICAS)
    began = time.monotonic()
    expect(up() == 0, "the replacement to succeed")
    seconds = time.monotonic() - began
    expect(len(cluster.replicas_on(BIGGER)) == REPLICAS, f"every replica on {BIGGER}")
    # A Node outlives its machine for a moment.
    cluster.kubectl("wait", "--for=delete", "nodes", f"-l{SIZE_LABEL}={old_size}", "--timeout=1m")
    expect(not cluster.nodes(old_size), "the old nodes to be gone")
    return seconds


def roll_back_a_canary(project: Project, cluster: Cluster, rollout: object) -> None:
    heading(f"3. Try {TOO_SMALL}, where the pods run out of memory, on a canary. This run should fail")
    assert project.sandbox
    project.sandbox.cloud.add_fault("pods-crash", resource=TOO_SMALL)
    before = cluster.replicas_on(BIGGER)
    edit_pool(size=TOO_SMALL, rollout=rollout)
    expect(up() == 1, "the canary to fail")
    marks = [node["metadata"].get("annotations", {}) for node in cluster.nodes(TOO_SMALL).values()]
    expect(marks and all("nodepools/rolled-back-by" in mark for mark in marks), "a rollback")
    cluster.kubectl("rollout", "status", "deployment/web", "--timeout=10s")
    after = cluster.replicas_on(BIGGER)
    expect(len(after) == REPLICAS, f"every replica back on {BIGGER}")
    expect(after == before, "the old pods to have served throughout")


def demo(scratch: Path) -> None:
    heading(f"Deploy a DOKS cluster to the sandbox, and run {REPLICAS} replicas on its pool `app`")
    original = edit_pool(rollout=None)
    expect(up() == 0, "the cluster to deploy")
    with Project(sandbox=True) as project:
        cluster = Cluster(project, scratch)
        cluster.kubectl("apply", "--validate=false", "-f", str(EXAMPLES / "workloads" / "web.yaml"))
        cluster.kubectl("rollout", "status", "deployment/web", "--timeout=5m")
        with cluster.none_missing():
            foresee_a_blocker(project, cluster)
            seconds = replace_the_pool(cluster, original["size"])
            roll_back_a_canary(project, cluster, original["rollout"])
    heading("What happened")
    print("1. The plan named the budget that would have stopped the drain, before anything changed.")
    print(f"2. One edit moved all {REPLICAS} replicas to a new pool, in {seconds:.0f} s with the plan.")
    print("3. The canary caught a bad size and was rolled back, before any old pod had gone.")
    print("No replica was ever missing. To try it yourself, see docs/tutorial.md.")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        os.environ["NODEPOOLS_SANDBOX_DIR"] = str(Path(name, "sandbox"))
        os.environ.pop("NODEPOOLS_SANDBOX_BACKEND", None)
        with chdir(shutil.copytree(EXAMPLES / "canary", Path(name, "canary"))):
            demo(Path(name))
