"""The command lines of a control plane, trimmed for a quick start and little idle work."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from nodepools_sandbox import tools
from nodepools_sandbox.control_plane.keeper import ETCD_SOCKET
from nodepools_sandbox.control_plane.pki import Pki

PACKAGES = ("kubernetes-server=1.34", "etcd")

# There is no node-lifecycle controller, so nodes need send no heartbeats.
_CONTROLLERS = (
    *("deployment", "replicaset", "replicationcontroller", "statefulset", "daemonset", "job", "cronjob"),
    *("disruption", "taint-eviction", "garbage-collector", "namespace", "ephemeral-volume", "resourcequota"),
    *("persistentvolume-binder", "persistentvolume-protection", "persistentvolumeclaim-protection"),
)
# These wait for controllers that do not run here, or would call webhooks whose pods run no code.
_SKIPPED_ADMISSION = (
    *("ServiceAccount", "TaintNodesByCondition"),
    *("MutatingAdmissionWebhook", "ValidatingAdmissionWebhook"),
)
_NO_LIMIT = 5000
# etcd maps its whole quota into memory, and 10 GB if it has none, which a limit on address space refuses.
_DRY_RUN_STORE_BYTES = 128 * 2**20


@dataclass(frozen=True)
class DryRun:
    """A control plane that only answers questions. It has no controllers, and preempts nothing."""

    scheduler_server: str  # where the scheduler finds its nodes and pods, in JSON
    admission: Sequence[str] = ()  # plugins to run beside the usual ones


def prepare(folder: Path, pki: Pki, port: int, dry_run: DryRun | None) -> dict[str, Any]:
    """Write the programs' config files into `folder`, and return the keeper's plan."""
    programs = tools.ensure(*PACKAGES) / "bin"
    _write_config(folder, pki, port, dry_run)
    clients = [[f"{programs}/kube-scheduler", "--config=scheduler.json", "--secure-port=0"]]
    if not dry_run:
        clients.append(
            [
                f"{programs}/kube-controller-manager",
                "--kubeconfig=kubeconfig.json",
                "--secure-port=0",
                "--leader-elect=false",
                f"--kube-api-qps={_NO_LIMIT}",
                f"--kube-api-burst={_NO_LIMIT}",
                "--feature-gates=WatchListClient=false",  # older etcd cannot serve it
                "--flex-volume-plugin-dir=plugins",
                f"--controllers={','.join(f'{name}-controller' for name in _CONTROLLERS)}",
            ]
        )
    admission = dry_run.admission if dry_run else ()
    skipped = [*_SKIPPED_ADMISSION, *(["ResourceQuota"] if dry_run else [])]
    # etcd listens on socket files in the folder: they need no port and let no other user in.
    etcd, peer = f"unix://{ETCD_SOCKET}", "unix://etcd:1"
    return {
        "port": port,
        "ca": str(pki.ca),
        "cert": str(pki.cert),
        "key": str(pki.key),
        "clients": clients,
        "etcd": [
            f"{programs}/etcd",
            "--data-dir=etcd",
            f"--listen-client-urls={etcd}",
            f"--advertise-client-urls={etcd}",
            f"--listen-peer-urls={peer}",
            f"--initial-advertise-peer-urls={peer}",
            f"--initial-cluster=default={peer}",
            "--heartbeat-interval=20",
            "--election-timeout=100",
            "--unsafe-no-fsync",
            "--logger=zap",
            "--log-level=error",
            *([f"--quota-backend-bytes={_DRY_RUN_STORE_BYTES}"] if dry_run else []),
        ],
        "server": [
            f"{programs}/kube-apiserver",
            f"--etcd-servers={etcd}",
            "--bind-address=127.0.0.1",
            "--advertise-address=127.0.0.1",
            f"--secure-port={port}",
            f"--tls-cert-file={pki.cert}",
            f"--tls-private-key-file={pki.key}",
            f"--client-ca-file={pki.ca}",
            "--anonymous-auth=false",
            f"--authorization-mode={'AlwaysAllow' if dry_run else 'RBAC'}",
            f"--service-account-key-file={pki.key}",
            f"--service-account-signing-key-file={pki.key}",
            "--service-account-issuer=sandbox",
            "--service-cluster-ip-range=10.96.0.0/16",
            "--endpoint-reconciler-type=none",
            "--allow-privileged",
            f"--disable-admission-plugins={','.join(skipped)}",
            "--enable-priority-and-fairness=false",
            "--profiling=false",
            *(f"--enable-admission-plugins={name}" for name in admission),
        ],
    }


def _write_config(folder: Path, pki: Pki, port: int, dry_run: DryRun | None) -> None:
    cluster = {"server": f"https://127.0.0.1:{port}", "certificate-authority": str(pki.ca)}
    user = {"client-certificate": str(pki.cert), "client-key": str(pki.key)}
    scheduler: dict[str, Any] = {
        "apiVersion": "kubescheduler.config.k8s.io/v1",
        "kind": "KubeSchedulerConfiguration",
        "clientConnection": {"kubeconfig": "kubeconfig.json", "qps": _NO_LIMIT, "burst": _NO_LIMIT},
        "leaderElection": {"leaderElect": False},
        "podMaxBackoffSeconds": 1,
        "parallelism": 1,
    }
    if dry_run:
        cluster, user = {"server": dry_run.scheduler_server}, {}
        scheduler["clientConnection"]["contentType"] = "application/json"
        scheduler["percentageOfNodesToScore"] = 1  # it still compares 100 nodes, and looks on until one fits
        scheduler["profiles"] = [{"plugins": {"postFilter": {"disabled": [{"name": "*"}]}}}]
    (folder / "kubeconfig.json").write_text(json.dumps(kubeconfig("local", cluster, user)))
    (folder / "scheduler.json").write_text(json.dumps(scheduler))


def kubeconfig(name: str, cluster: object, user: object) -> dict[str, Any]:
    """A kubeconfig with a single context."""
    return {
        "apiVersion": "v1",
        "kind": "Config",
        "clusters": [{"name": name, "cluster": cluster}],
        "users": [{"name": name, "user": user}],
        "contexts": [{"name": name, "context": {"cluster": name, "user": name}}],
        "current-context": name,
    }
