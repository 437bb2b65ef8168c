"""Shapes of workload, each after a real chart or operator, with what Kubernetes' rules let it survive.

The cluster has three nodes in the pool `app` and two in `spare`, each of 4 CPUs. All shapes start on `app`.
A pinned one selects that pool; the others may also run on `spare`.
"""

from dataclasses import dataclass

from tests.judge.operators import GATED
from tests.judge.picture import SAFE_TO_EVICT

HOST, ZONE = "kubernetes.io/hostname", "topology.kubernetes.io/zone"
PINNED = {"nodeSelector": {"tier": "app"}}
ON_SPARE = {"nodeSelector": {"tier": "spare"}}
TOLERANT = {"tolerations": [{"operator": "Exists"}]}
SCRATCH = {"volumes": [{"name": "tmp", "emptyDir": {}}]}
EVICTABLE = {SAFE_TO_EVICT: "true"}
# The ways in which a pod leaves a node: by our drain, or by the cloud's.
DRAIN, ROLL = "drain", "roll"
ANY = (DRAIN, ROLL)


@dataclass(frozen=True)
class Shape:
    """Its objects go in a namespace of its name, unless it is `system`: then their names start with it."""

    name: str
    after: str
    objects: list
    held: tuple = ()  # the ways of leaving a node that harm its pods, or cannot finish
    needs: int = 0  # the nodes of `app` that must accept it, beside those of `spare`
    zonal: bool = False  # it needs `app` to keep every zone
    heavy: bool = False  # it asks for so much CPU that a sequence has one such shape at most
    system: bool = False
    switches_over: bool = False  # it needs another instance on a node that is not cordoned
    rolls: bool = True  # whether a cloud's roll has an outcome that the cluster's objects can tell
    unready: int = 0  # its pods that never become ready

    @property
    def namespace(self):
        return "kube-system" if self.system else self.name

    @property
    def pattern(self):
        return f"kube-system/{self.name}*" if self.system else f"{self.name}/*"


def _object(kind, name, **spec):
    return {"kind": kind, "metadata": {"name": name}, "spec": spec}


def _selector(name):
    return {"matchLabels": {"app": name}}


def template(name, cpu="20m", labels=None, marks=None, port=None, mount=None, mounts=None, **spec):
    container = {"name": "main", "image": name, "resources": {"requests": {"cpu": cpu}}}
    if port:
        container["ports"] = [{"containerPort": port, "hostPort": port}]
    if mounts := {mount: "/data"} if mount else mounts:
        container["volumeMounts"] = [{"name": each, "mountPath": path} for each, path in mounts.items()]
    return {
        "metadata": {"labels": {"app": name, **(labels or {})}, "annotations": marks or {}},
        "spec": {"containers": [container], "nodeSelector": {"work": "any"}, **spec},
    }


def _controller(kind):
    def make(name, replicas, own=None, **pod):
        spec = {"replicas": replicas, "selector": _selector(name), "template": template(name, **pod)}
        return _object(kind, name, **spec | (own or {}))

    return make


deployment, stateful_set, replica_set = map(_controller, ("Deployment", "StatefulSet", "ReplicaSet"))
pod_set, database = map(_controller, ("PodSet", "Database"))


def on_host(**folders):
    """Part of a pod's spec. Each volume has its path on the node, and its path in the container."""
    return {
        "volumes": [{"name": name, "hostPath": {"path": path}} for name, (path, _) in folders.items()],
        "mounts": {name: path for name, (_, path) in folders.items()},
    }


def ceph(name, own=None, **folders):
    logs = on_host(
        sockets=("/var/lib/rook/exporter", "/run/ceph"),
        log=("/var/lib/rook/rook-ceph/log", "/var/log/ceph"),
        crash=("/var/lib/rook/rook-ceph/crash", "/var/lib/ceph/crash"),
    )
    own = {"collector": template("collector", **logs), **(own or {})}
    more = on_host(**folders)
    pod = {"volumes": logs["volumes"] + more["volumes"], "mounts": logs["mounts"] | more["mounts"]}
    return _controller("CephStore")(name, 3, own, marks=delay(start=1), **pod, **PINNED)


def per_node(kind, name, **pod):
    return _object(kind, name, selector=_selector(name), template=template(name, **TOLERANT, **pod))


def job(name, pods, own=None, restart="Never", **pod):
    spec = {"parallelism": pods, "completions": 500, "template": template(name, restartPolicy=restart, **pod)}
    return _object("Job", name, **spec | (own or {}))


def workflow(name, **pod):
    return _object("Workflow", name, template=template(name, restartPolicy="Never", **pod))


def bare(name, **pod):
    made = template(name, **pod)
    return {"kind": "Pod", "metadata": made["metadata"] | {"name": name}, "spec": made["spec"]}


def budget(name, select=None, **spec):
    selector = {"matchLabels": select} if select else _selector(name)
    return _object("PodDisruptionBudget", name, selector=selector, **spec)


def priority(name, value):
    return {"kind": "PriorityClass", "metadata": {"name": name}, "value": value}


def claim(name):
    request = {"requests": {"storage": "1Gi"}}
    return _object("PersistentVolumeClaim", name, accessModes=["ReadWriteOnce"], resources=request)


def apart(name):
    term = {"labelSelector": _selector(name), "topologyKey": HOST}
    return {"affinity": {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}}


def spread(name, key, otherwise, **more):
    rule = {
        "maxSkew": 1,
        "topologyKey": key,
        "whenUnsatisfiable": otherwise,
        "labelSelector": _selector(name),
    }
    return {"topologySpreadConstraints": [rule | more]}


def delay(**seconds):
    return {f"sandbox.nodepools/{what}-seconds": str(value) for what, value in seconds.items()}


def gated(never=""):
    return {GATED: never, "sandbox.nodepools/never-ready": "true"}


def rolling(surge, unavailable):
    update = {"maxSurge": surge, "maxUnavailable": unavailable}
    return {"strategy": {"type": "RollingUpdate", "rollingUpdate": update}}


DISKS = {"volumeClaimTemplates": [claim("data")]}
PARALLEL = {"podManagementPolicy": "Parallel"}
RECREATE = {"strategy": {"type": "Recreate"}}
_DISRUPTED = {"action": "Ignore", "onPodConditions": [{"type": "DisruptionTarget"}]}
_LOCAL_SERVICE = {"type": "LoadBalancer", "externalTrafficPolicy": "Local", "ports": [{"port": 443}]}
_CRITICAL = {"priorityClassName": "system-cluster-critical"}
_SHOP = [
    deployment("shop", 2, cpu="2500m", **ON_SPARE),
    budget("shop", minAvailable=1),
]

# fmt: off
SHAPES = [
    # Services.
    Shape("ingress", "ingress-nginx, behind a Service that keeps traffic local", [
        deployment("controller", 2, {"minReadySeconds": 2}, marks=delay(stop=2)),
        budget("controller", minAvailable=1),
        _object("Service", "controller", selector={"app": "controller"}, **_LOCAL_SERVICE)]),
    Shape("dns", "CoreDNS", [
        deployment("dns", 2, **_CRITICAL, **spread("dns", HOST, "ScheduleAnyway")),
        budget("dns", maxUnavailable=1)], system=True),
    Shape("metrics", "metrics-server", [
        deployment("metrics", 1, rolling(1, 0), **SCRATCH, **_CRITICAL)], system=True),
    Shape("scaler", "Cluster Autoscaler, which marks itself as not safe to evict", [
        deployment("scaler", 1, marks={SAFE_TO_EVICT: "false"})], system=True),
    Shape("istio", "istiod, with the chart's one replica and its budget of one", [
        deployment("istiod", 1, rolling("100%", "25%"), **SCRATCH),
        budget("istiod", minAvailable=1)], held=(ROLL,)),
    Shape("certs", "cert-manager's three single replicas", [
        deployment(each, 1) for each in ("controller", "webhook", "cainjector")]),
    Shape("argocd", "Argo CD", [
        stateful_set("controller", 1), deployment("repo", 2, **SCRATCH), deployment("server", 2)]),
    Shape("external-dns", "ExternalDNS, which never runs twice", [deployment("dns", 1, RECREATE)]),
    Shape("flux", "Flux's source-controller, beside a chart with no surge", [
        deployment("source", 1, RECREATE, **SCRATCH), deployment("bot", 1, rolling(0, 1))]),
    Shape("keda", "a worker that KEDA has scaled to zero", [deployment("worker", 0, **PINNED)], needs=1),
    Shape("web", "a plain web service with no budget", [deployment("web", 4, **PINNED)], needs=1),
    Shape("percent", "a Helm starter chart with a budget in percent", [
        deployment("api", 5), budget("api", maxUnavailable="25%")]),
    Shape("loose", "a chart whose budget would let every pod go", [
        deployment("api", 2, marks=delay(start=1)), budget("api", maxUnavailable="100%")]),
    Shape("jvm", "a Spring Boot service that starts slowly", [
        deployment("orders", 3, {"minReadySeconds": 3}, marks=delay(start=2)),
        budget("orders", maxUnavailable=2)]),
    Shape("envoy", "Envoy Gateway, which drains its connections slowly", [
        deployment("proxy", 2, marks=delay(stop=5), terminationGracePeriodSeconds=360)]),
    Shape("traefik", "Traefik on a host port", [deployment("traefik", 2, port=8443, **PINNED)], needs=2),
    Shape("kyverno", "Kyverno, with one replica to a node", [
        deployment("admission", 3, **apart("admission"), **PINNED),
        budget("admission", minAvailable=1)], needs=3),
    Shape("gatekeeper", "Gatekeeper, spread by host among the nodes that it may use", [
        deployment("audit", 3, **spread("audit", HOST, "DoNotSchedule", nodeTaintsPolicy="Honor"))]),
    Shape("zoned", "a service that prefers to spread over zones", [
        deployment("front", 3, **spread("front", ZONE, "ScheduleAnyway")), budget("front", minAvailable=2)]),
    Shape("shared", "an umbrella chart with one budget for all its services", [
        *(deployment(each, 2, labels={"release": "shop"}) for each in ("cart", "pay", "mail")),
        budget("shop", {"release": "shop"}, maxUnavailable=2)]),
    Shape("legacy", "the guestbook's ReplicationController", [
        _object("ReplicationController", "front", replicas=2, template=template("front"))]),
    Shape("spinnaker", "a ReplicaSet with no Deployment, as Spinnaker makes", [replica_set("app-v003", 2)]),
    Shape("paused", "a Deployment that is paused between releases", [
        deployment("app", 2), {"kind": "Deployment", "metadata": {"name": "app"}, "spec": {"paused": True}}]),
    Shape("broken", "a release that never became ready", [
        deployment("app", 1, marks={"sandbox.nodepools/never-ready": "true"})], unready=1),
    # Pods that tolerate the cordon.
    Shape("tigera", "the Tigera operator, which tolerates everything", [
        deployment("operator", 1, **TOLERANT)]),
    Shape("typha", "Calico's Typha: tolerant, safe to evict, and with a budget", [
        deployment("typha", 3, marks=EVICTABLE, **TOLERANT, **PINNED),
        budget("typha", maxUnavailable=1)], held=(ROLL,), needs=1),
    Shape("cilium", "the Cilium operator", [
        deployment("cilium", 2, port=9963, **TOLERANT, **_CRITICAL)], system=True),
    # Data.
    Shape("prometheus", "the Prometheus operator's StatefulSet", [
        stateful_set("prometheus", 2, DISKS | PARALLEL, marks=delay(stop=1), **PINNED)], needs=1, zonal=True),
    Shape("grafana", "Grafana, with one ReadWriteOnce volume", [
        claim("data"),
        deployment("grafana", 1, volumes=[{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}],
                   marks=delay(detach=2), **PINNED)], needs=1, zonal=True),
    Shape("redis", "Bitnami's Redis", [
        stateful_set("master", 1), stateful_set("replica", 3), budget("replica", maxUnavailable=1)]),
    Shape("elastic", "Elasticsearch: one to a node, each with a zonal disk", [
        stateful_set("es", 3, DISKS | PARALLEL, **apart("es"), **PINNED),
        budget("es", maxUnavailable=1)], needs=3, zonal=True),
    Shape("zookeeper", "ZooKeeper, in order and with a quorum", [
        stateful_set("zk", 3, {"minReadySeconds": 1}), budget("zk", minAvailable=2)]),
    Shape("vault", "Vault, whose first pod is sealed, so that no later one is made again", [
        stateful_set("vault", 3, marks=gated()), budget("vault", minAvailable=1),
        {"kind": "Pod", "metadata": {"name": "vault-0", "annotations": {GATED: "vault-0"}},
         "status": {"conditions": [{"type": "Ready", "status": "False"}]}}], held=ANY),
    Shape("kafka", "Strimzi's StrimziPodSet", [pod_set("broker", 3), budget("broker", minAvailable=2)]),
    Shape("rook", "an operator's pods with no budget, as Rook's gateways", [pod_set("gateway", 2)]),
    Shape("postgres", "CloudNativePG, whose primary's budget allows nothing until it has switched over", [
        database("pg", 3, labels={"role": "replica"}),
        budget("primary", {"role": "primary"}, minAvailable=1),
        budget("replicas", {"role": "replica"}, minAvailable=1)], switches_over=True),
    Shape("minio", "MinIO on a hostPath", [
        deployment("minio", 1, RECREATE, mount="data",
                   volumes=[{"name": "data", "hostPath": {"path": "/mnt/data"}}])], held=ANY),
    # Pods that belong to their node.
    Shape("fluent-bit", "Fluent Bit", [
        per_node("DaemonSet", "logs", mount="logs",
                 volumes=[{"name": "logs", "hostPath": {"path": "/var/log"}}])]),
    Shape("longhorn", "Longhorn's instance managers, one to a node", [per_node("NodeAgent", "manager")]),
    # Work that ends.
    Shape("batch", "a parallel Job with the default retries", [job("crunch", 4)], held=(ROLL,)),
    Shape("queue", "a work queue with many retries", [job("consume", 2, {"backoffLimit": 20})]),
    Shape("migrate", "a Helm hook with no retries", [job("migrate", 1, {"backoffLimit": 0})], held=(ROLL,)),
    Shape("indexed", "an Indexed Job, as Kueue runs", [
        job("train", 2, {"completionMode": "Indexed", "backoffLimitPerIndex": 1})], held=(ROLL,)),
    Shape("spot-job", "a Job whose failure policy ignores evictions", [
        job("render", 2, {"backoffLimit": 0, "podFailurePolicy": {"rules": [_DISRUPTED]}})]),
    Shape("backup", "a nightly CronJob, with no pod just now", [
        _object("CronJob", "backup", schedule="0 0 29 2 *", jobTemplate={
            "spec": {"template": template("backup", restartPolicy="OnFailure", **PINNED)}})], needs=1),
    Shape("argo", "a step of Argo Workflows", [workflow("etl")], held=(ROLL,)),
    Shape("runners", "the Actions Runner Controller's busy runners", [
        workflow(each, marks={SAFE_TO_EVICT: "false"}) for each in ("runner-a", "runner-b")], held=(ROLL,)),
    Shape("gitlab", "a GitLab runner's build pod, which has no owner", [
        bare("build", restartPolicy="Never")], held=(ROLL,)),
    # Pods that may not be evicted, and one that may be lost.
    Shape("notebook", "a JupyterHub user's server", [bare("jupyter-ada")], held=ANY),
    Shape("debug", "a debugging pod that is marked as safe to evict", [bare("shell", marks=EVICTABLE)]),
    Shape("frozen", "a budget that allows no eviction", [
        deployment("ledger", 2), budget("ledger", maxUnavailable=0)], held=ANY),
    Shape("doubled", "a chart's budget and a platform team's, on the same pods", [
        deployment("api", 3), budget("api", minAvailable=1), budget("all", {"app": "api"}, minAvailable=1)],
        held=ANY),
    Shape("game", "a game server that is marked as not safe to evict", [
        deployment("match", 2, marks={SAFE_TO_EVICT: "false"})], held=ANY),
    # Priorities.
    Shape("headroom", "cluster-overprovisioner's placeholders", [
        priority("placeholder", -1),
        deployment("pause", 2, cpu="1", priorityClassName="placeholder", terminationGracePeriodSeconds=0)],
        heavy=True),
    Shape("priority", "an API of high priority, beside a shop that fills the other pool", [
        priority("high", 1000), *_SHOP, deployment("api", 2, cpu="2", priorityClassName="high")],
        needs=2, heavy=True),
    Shape("critical", "a large add-on that is cluster-critical, beside the same shop", [
        *_SHOP, deployment("addon", 3, cpu="2", **_CRITICAL)], needs=3, heavy=True),
]
# Each with an operator that does what its source does. Seeds from 100 on have one beside the others.
OPERATED = [
    Shape("ceph", "Rook on cloud disks, with a crash collector for each node and budgets that it swaps", [
        *(claim(f"store-{index}") for index in range(3)), ceph("store")], needs=1, zonal=True),
    Shape("ceph-hosts", "Rook on the nodes' own disks", [
        ceph("store", {"onHosts": True}, data=("/var/lib/rook/mon/data", "/var/lib/ceph/mon"))], held=ANY),
    Shape("replicas", "Longhorn under its default drain policy, with all of a volume's replicas on `app`", [
        _object("ReplicaStore", "manager", template=template(
            "manager", restartPolicy="Never", **on_host(root=("/", "/host")), **TOLERANT))], rolls=False),
    Shape("postgres-alone", "CloudNativePG with one instance, which nothing can take over from", [
        database("pg", 1, labels={"role": "replica"}),
        budget("primary", {"role": "primary"}, minAvailable=1)], held=ANY),
    Shape("kafka-cleaned", "Strimzi with Drain Cleaner, and a budget that allows no eviction", [
        pod_set("broker", 3, {"cleaned": True}), budget("broker", minAvailable=3)]),
]
# Seeds from 300 on have these beside the others.
SURGED = [
    Shape("storefront", "a service that is scaled or released in the middle of a drain", [
        deployment("app", 6, marks=delay(start=2), **PINNED)], needs=1),
    Shape("strict", "a budget that keeps every replica", [
        deployment("api", 4, marks=delay(start=1)), budget("api", minAvailable=4)], held=(ROLL,)),
    Shape("tenant", "two services under a quota with room for one more pod", [
        _object("ResourceQuota", "pods", hard={"pods": "5"}), deployment("a", 2), deployment("b", 2)]),
    Shape("capped", "a service that fills its quota", [
        _object("ResourceQuota", "pods", hard={"pods": "2"}), deployment("app", 2)]),
    Shape("balanced", "a service that must spread over zones", [
        deployment("front", 3, **spread("front", ZONE, "DoNotSchedule"), **PINNED)], needs=1, zonal=True),
]
# fmt: on

# Only in sequences with the fault `new-pods-fail`.
FRAGILE = Shape(
    "fragile", "a service whose image has left its registry", [deployment("app", 2, marks=gated())]
)
BY_NAME = {shape.name: shape for shape in (*SHAPES, *OPERATED, *SURGED, FRAGILE)}
