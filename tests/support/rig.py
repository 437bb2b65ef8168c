"""A project in a sandbox of its own, driven as a user would drive it."""

import contextlib
import io
import json
import shutil
import subprocess
import threading
from dataclasses import dataclass

import pytest
import yaml

from nodepools.spec import catalog
from nodepools_cli.main import main
from nodepools_sandbox import Sandbox
from nodepools_sandbox.kube.nodes import DELETE_AT
from tests.support.mocks import ROOT
from tests.support.processes import kill_family
from tests.support.waiting import eventually

SYSTEM_TAINT = "CriticalAddonsOnly=true:NoSchedule"
# Each kind of cluster: its settings, and three sizes.
KINDS = {
    "aks": (
        {"cloud": "azure", "region": "westeurope"},
        ["Standard_D4s_v5", "Standard_D8s_v5", "Standard_E4s_v5"],
    ),
    "eks": ({"cloud": "aws", "region": "us-east-1"}, ["m6i.large", "m6i.xlarge", "r6i.large"]),
    "asg": ({"cloud": "aws", "region": "eu-west-1"}, ["m6i.large", "m6i.xlarge", "r6i.large"]),
    "doks": ({"cloud": "digitalocean", "region": "fra1"}, ["s-4vcpu-8gb", "s-8vcpu-16gb", "g-2vcpu-8gb"]),
}
CLOUDS = ("aks", "eks", "doks")


def size(kind, index):
    return KINDS[kind][1][index]


def cluster(kind, **pools):
    """A small cluster named after its kind, with a system pool and `pools`."""
    entry = {
        **KINDS[kind][0],
        "name": kind,
        "version": "1.34",
        "protect": False,
        "drain": {"settleSeconds": 1},
        "defaults": {"size": size(kind, 0)},
    }
    if entry["cloud"] == "aws":
        # Fewer resources than a VPC and an autoscaler of our own, which the examples cover.
        subnets = ["subnet-0aaaaaaaaaaaaaaa1", "subnet-0aaaaaaaaaaaaaaa2"]
        entry["aws"] = {"network": {"vpcId": "vpc-0aaaaaaaaaaaaaaa0", "privateSubnetIds": subnets}}
        entry["addons"] = {"clusterAutoscaler": False}
    if kind == "asg":
        entry["defaults"]["aws"] = {"selfManaged": True}
    system = {"role": "system", "count": 2, "taints": [SYSTEM_TAINT]}
    return entry | {"pools": json.loads(json.dumps({"system": system, **pools}))}


@dataclass
class Run:
    status: int
    out: str
    err: str

    @property
    def text(self):
        return self.out + self.err

    @property
    def stack(self):
        return json.loads(self.out)["stacks"][0]

    @property
    def words(self):
        """The text on one line, however Pulumi wrapped it."""
        return " ".join(self.text.split())

    def actions(self):
        """Each pool that a JSON plan would touch, as `cluster/pool`."""
        return {
            f"{entry['name']}/{pool['name']}": pool["action"]
            for entry in self.stack["clusters"]
            for pool in entry["pools"]
            if pool["action"] != "none"
        }


class Rig:
    """Edit `clusters`; each command writes it to the stack file first."""

    def __init__(self, folder, monkeypatch):
        self.folder, self.clusters, self._seen = folder / "a project", {}, 0
        self._processes = []
        self.folder.mkdir()
        for name in ("Pulumi.yaml", "__main__.py"):
            shutil.copy(ROOT / name, self.folder)
        shutil.copytree(
            ROOT / "policies", self.folder / "policies", ignore=shutil.ignore_patterns("nodepools_policy")
        )
        monkeypatch.chdir(self.folder)
        monkeypatch.delenv("NODEPOOLS_SANDBOX_DIR", raising=False)
        self.sandbox = Sandbox(self.folder / ".sandbox", catalog.DATA)

    @property
    def cloud(self):
        return self.sandbox.cloud

    def write(self, stack="dev", clusters=None):
        if (clusters := self.clusters if clusters is None else clusters) is not None:
            text = yaml.safe_dump({"config": {"nodepools:clusters": clusters}}, sort_keys=False)
            (self.folder / f"Pulumi.{stack}.yaml").write_text(text)

    def _checked(self, run, expect):
        if (start := run.text.find("Traceback")) >= 0:
            pytest.fail(f"the output has a traceback:\n{run.text[start : start + 4000]}", pytrace=False)
        if run.status != expect:
            errors = "\n".join(line for line in run.text.splitlines() if "error:" in line)[:2000]
            message = f"exit status {run.status}, not {expect}:\n{errors}\n...\n{run.text[-4000:]}"
            pytest.fail(message, pytrace=False)
        return run

    def nodepools(self, command, *flags, expect=0):
        self.write()
        which = [] if {"--stack", "--all"} & set(flags) else ["--stack", "dev"]
        asks = ["--yes"] if command in ("up", "destroy", "recover") else []
        detail = ["--verbose"] if command in ("up", "destroy") or "replace" in flags else []
        out, err = io.StringIO(), io.StringIO()
        with contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):
            status = main([command, *which, "--sandbox", *asks, *flags, *detail])
        return self._checked(Run(status, out.getvalue(), err.getvalue()), expect)

    def start(self, *args, stack="dev"):
        """Plain pulumi, in a process group of its own."""
        self.write()
        return self.spawn(
            ["pulumi", "--non-interactive", *args],
            cwd=self.sandbox.workspace(self.folder, stack),
            env=self.sandbox.env,
            start_new_session=True,
        )

    def spawn(self, command, **options):
        """Start a process that ends with the test at the latest."""
        process = subprocess.Popen(
            command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, **options
        )
        self._processes.append(process)
        return process

    def kill_leftovers(self):
        """End what a failed or interrupted test left running. Ctrl-C does not reach another session."""
        for process in self._processes:
            kill_family(process)

    def pulumi(self, *args, expect=0, stack="dev"):
        """`expect` is 0 for success, and 1 for any failure."""
        process = self.start(*args, stack=stack)
        text = process.communicate()[0]
        return self._checked(Run(int(process.returncode != 0), text, ""), expect)

    def up(self, *flags, **options):
        """With no preview to catch anything first."""
        return self.pulumi("up", "--yes", "--skip-preview", *flags, **options)

    def kill(self, process):
        """As when its machine dies: the engine and all that it started."""
        kill_family(process)
        process.communicate()

    def state(self):
        return json.loads(self.pulumi("stack", "export").out)["deployment"].get("resources") or []

    def journal(self):
        """What the clouds did since the last call, reads and hand edits aside."""
        entries = self.cloud.journal(self._seen)
        self._seen = entries[-1].id if entries else self._seen
        return [entry for entry in entries if entry.operation != "read" and entry.via != "hand"]

    def pools(self, name):
        """A cluster's live pools by config key; those that are not ours, by name."""
        pools = self.cloud.cluster(name).pools
        found = {pool.labels.get("nodepools/pool", pool.name): pool for pool in pools}
        assert len(found) == len(pools), f"two generations of one pool: {[pool.name for pool in pools]}"
        return found

    def assert_matches_config(self):
        for entry in self.clusters.values():
            live = self.pools(entry["name"])
            assert live.keys() - {"bootstrap"} == entry["pools"].keys()
            for key, pool in entry["pools"].items():
                wanted = entry["defaults"] | pool
                bounds = wanted.get("autoscale") or dict.fromkeys(("min", "max"), wanted.get("count", 1))
                assert (live[key].size, live[key].status) == (wanted["size"], "ready")
                assert bounds["min"] <= live[key].count <= bounds["max"]
                assert sorted(live[key].taints) == sorted(wanted.get("taints", []))
                assert {k: v for k, v in live[key].labels.items() if "/" not in k} == wanted.get("labels", {})
                assert "nodepools-handover" not in live[key].tags

    def kubectl(self, name, *args, stdin=None):
        config = self.folder.parent / f"{name}.kubeconfig"
        if not config.exists():
            config.write_text(json.dumps(self.cloud.kubeconfig(name)))
        command = [
            self.sandbox.ensure_kubectl(),
            "--kubeconfig",
            config,
            "--cache-dir",
            self.folder.parent / "kube",
        ]
        done = subprocess.run(
            [*command, *args], env=self.sandbox.env, input=stdin, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stderr
        return done.stdout

    def apply(self, name, *objects):
        self.kubectl(name, "apply", "--validate=false", "-f", "-", stdin=yaml.safe_dump_all(objects))

    def get(self, name, path):
        """Of the nodes, only those whose machines exist: a Node outlives its machine for a while."""
        items = json.loads(self.kubectl(name, "get", "--raw", path))["items"]
        return [item for item in items if DELETE_AT not in item["metadata"].get("annotations", {})]

    def ready(self, name, app="web"):
        pods = self.get(name, f"/api/v1/namespaces/default/pods?labelSelector=app%3D{app}")
        return [pod for pod in pods if is_serving(pod)]

    def marked_nodes(self, name):
        """Nodes that are cordoned, or held against the autoscaler."""
        return [
            node["metadata"]["name"]
            for node in self.get(name, "/api/v1/nodes")
            if node["spec"].get("unschedulable")
            or any(
                key.startswith(("nodepools/", "cluster-autoscaler", "karpenter.sh/do-not-disrupt"))
                for key in node["metadata"].get("annotations", {})
            )
        ]

    @contextlib.contextmanager
    def watching(self, names):
        """Follows every change to the pods of `web`. Yields the fewest that were serving, per cluster."""
        fewest, watchers = {}, []

        def follow(name, process, serving):
            for line in process.stdout:
                event = json.loads(line)
                pod = event["object"]
                up = event["type"] != "DELETED" and is_serving(pod)
                (serving.add if up else serving.discard)(pod["metadata"]["uid"])
                fewest[name] = min(fewest[name], len(serving))

        for name in names:
            path = "/api/v1/namespaces/default/pods?labelSelector=app%3Dweb"
            listed = json.loads(self.kubectl(name, "get", "--raw", path))
            serving = {pod["metadata"]["uid"] for pod in listed["items"] if is_serving(pod)}
            fewest[name] = len(serving)
            config = self.folder.parent / f"{name}.kubeconfig"
            watch = f"{path}&watch=true&resourceVersion={listed['metadata']['resourceVersion']}"
            command = [self.sandbox.ensure_kubectl(), "--kubeconfig", config, "get", "--raw", watch]
            process = subprocess.Popen(command, env=self.sandbox.env, stdout=subprocess.PIPE, text=True)
            thread = threading.Thread(target=follow, args=(name, process, serving))
            thread.start()
            watchers.append((process, thread))
        try:
            yield fewest
            assert all(process.poll() is None for process, _ in watchers), "a watch ended early"
        finally:
            for process, thread in watchers:
                process.terminate()
                thread.join()
                process.wait()


def is_serving(pod):
    conditions = pod.get("status", {}).get("conditions", [])
    ready = any(item["type"] == "Ready" and item["status"] == "True" for item in conditions)
    return ready and "deletionTimestamp" not in pod["metadata"]


def deployment(name="web", replicas=6, tier="app", annotations=None, **pod):
    spec = {"nodeSelector": {"tier": tier}, "containers": [{"name": "app", "image": "app"}], **pod}
    template = {"metadata": {"labels": {"app": name}, "annotations": annotations or {}}, "spec": spec}
    return {
        "apiVersion": "apps/v1",
        "kind": "Deployment",
        "metadata": {"name": name},
        "spec": {"replicas": replicas, "selector": {"matchLabels": {"app": name}}, "template": template},
    }


def budget(available, name="web", app="web"):
    return {
        "apiVersion": "policy/v1",
        "kind": "PodDisruptionBudget",
        "metadata": {"name": name},
        "spec": {"minAvailable": available, "selector": {"matchLabels": {"app": app}}},
    }


def use_up_budget(rig, kind):
    """Until `budget(5)` is applied again, no pod of `web` may be evicted.

    The budget has an owner, as one that an operator relaxes in its own time, so it is no blocker.
    """
    (owner,) = rig.get(kind, "/api/v1/namespaces?fieldSelector=metadata.name%3Ddefault")
    held = budget("100%")
    held["metadata"]["ownerReferences"] = [
        {"apiVersion": "v1", "kind": "Namespace", "name": "default", "uid": owner["metadata"]["uid"]}
    ]
    rig.apply(kind, held)
    path = "/apis/policy/v1/namespaces/default/poddisruptionbudgets"
    eventually(lambda: rig.get(kind, path)[0].get("status", {}).get("desiredHealthy") == 6)


def serve(rig, kinds, count=2):
    """Deploy clusters that each run six replicas of `web` on the pool `app`, with a budget of five."""
    rig.clusters = {kind: cluster(kind, app={"count": count, "labels": {"tier": "app"}}) for kind in kinds}
    rig.up()
    for kind in kinds:
        rig.apply(kind, deployment(), budget(5))
    for kind in kinds:
        eventually(lambda kind=kind: len(rig.ready(kind)) == 6)
    rig.journal()


def resize(rig, index, pool="app"):
    for kind, entry in rig.clusters.items():
        entry["pools"][pool]["size"] = size(kind, index)


def lost_pods(journal):
    """Pods of `web` that were on a node when the cloud deleted it."""
    return [
        pod
        for entry in journal
        if entry.operation == "delete-node"
        for pod in entry.detail["pods"]
        if "/web" in pod
    ]


def volume(name, zone=None, node=None):
    """A PersistentVolume in a zone or on a node, and the claim that is bound to it."""
    key, value = ("topology.kubernetes.io/zone", zone) if zone else ("kubernetes.io/hostname", node)
    disk = {"csi": {"driver": "disk.example.com", "volumeHandle": name}}
    shared = {"accessModes": ["ReadWriteOnce"], "storageClassName": ""}
    terms = [{"matchExpressions": [{"key": key, "operator": "In", "values": [value]}]}]
    own = {"capacity": {"storage": "1Gi"}, "nodeAffinity": {"required": {"nodeSelectorTerms": terms}}}
    specs = {
        "PersistentVolume": (disk if zone else {"local": {"path": "/data"}}) | own,
        "PersistentVolumeClaim": {"volumeName": name, "resources": {"requests": {"storage": "1Gi"}}},
    }
    return [
        {"apiVersion": "v1", "kind": kind, "metadata": {"name": name}, "spec": shared | spec}
        for kind, spec in specs.items()
    ]


def bare_pod(name, tier="app"):
    template = deployment(name, tier=tier)["spec"]["template"]
    return {"apiVersion": "v1", "kind": "Pod", **template, "metadata": template["metadata"] | {"name": name}}


def daemon_set(name, tier="app"):
    made = deployment(name, tier=tier)
    del made["spec"]["replicas"]
    return made | {"kind": "DaemonSet"}


def job(name, tier="app", **spec):
    template = deployment(name, tier=tier, restartPolicy="Never")["spec"]["template"]
    return {
        "apiVersion": "batch/v1",
        "kind": "Job",
        "metadata": {"name": name},
        "spec": {"template": template, **spec},
    }
