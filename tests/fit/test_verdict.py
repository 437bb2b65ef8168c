"""Whatever could not be counted, or may not start, keeps `fit` from saying yes. Nothing else does."""

import json
from pathlib import Path

import pytest
import yaml

from nodepools.spec import stackfile
from nodepools_cli.fit import fit, read_workloads
from nodepools_cli.main import main
from tests.support.manifests import (
    ZONE,
    custom,
    on,
    read,
    thing,
    tolerate,
    with_claim,
    workload,
    write_project,
)

HELM = custom("helm.toolkit.fluxcd.io/v2", "HelmRelease", "chart")
TEMPLATE = workload("a")["spec"]["template"]
POOLS = {"app": {"size": "m5.large", "count": 3}}


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_project(tmp_path, POOLS)


def run(capsys, objects, *flags):
    Path("app.yaml").write_text(yaml.safe_dump_all(objects))
    status = main(["fit", "--format", "json", "app.yaml", *flags])
    return status, json.loads(capsys.readouterr().out)


@pytest.mark.parametrize("flags", [[], ["--strict"]])
@pytest.mark.parametrize(("item", "reason"), [(HELM, "HelmRelease"), (thing("Service", "s"), "No workloads")])
def test_an_input_with_nothing_to_place_fails(capsys, item, reason, flags):
    status, report = run(capsys, [item], *flags)
    assert status == 1 and not report["fits"] and reason in " ".join(report["caveats"])
    assert fit(stackfile.load("Pulumi.dev.yaml").clusters["c"], read_workloads(["app.yaml"])).fits is False


@pytest.mark.parametrize(
    "item",
    [
        HELM,
        custom("argoproj.io/v1alpha1", "Application", "a"),
        custom("kustomize.toolkit.fluxcd.io/v1", "Kustomization", "a"),
        custom("kustomize.config.k8s.io/v1beta1", "Kustomization", "a"),
        custom("example.com/v1", "Database", "a", tier="large"),
        custom("sparkoperator.k8s.io/v1beta2", "SparkApplication", "a", executor={"cores": 4}),
        custom("nvidia.com/v1", "ClusterPolicy", "a", driver={"image": "driver"}),
        custom("tekton.dev/v1", "PipelineRun", "a", pipelineRef={"name": "build"}),
        custom("gateway.networking.k8s.io/v1", "Gateway", "a", gatewayClassName="istio"),
        custom("template.openshift.io/v1", "Template", "a") | {"objects": [workload("inner")]},
        {"spec": workload("a")["spec"]},
        custom("flinkoperator.k8s.io/v1beta1", "FlinkCluster", "a"),
        custom("approuting.kubernetes.azure.com/v1alpha1", "NginxIngressController", "a"),
        custom("sagemaker.amazonaws.com/v1", "HyperPodPyTorchJob", "a"),
        custom("emrcontainers.services.k8s.aws/v1alpha1", "JobRun", "a"),
        custom("operator.tekton.dev/v1alpha1", "TektonConfig", "a"),
        custom("operator.gatekeeper.sh/v1alpha1", "Gatekeeper", "a"),
        custom("metallb.io/v1beta1", "MetalLB", "a"),
        custom("http.keda.sh/v1alpha1", "HTTPScaledObject", "a", replicas={"min": 50}),
        custom("actions.github.com/v1alpha1", "AutoscalingRunnerSet", "a", minRunners=500, template=TEMPLATE),
        custom("example.com/v1", "Farm", "a", replicas=1, template=TEMPLATE, workers=[TEMPLATE]),
    ],
    ids=lambda item: item.get("kind"),
)
def test_a_kind_that_may_make_pods_is_unchecked(tmp_path, item):
    assert len(read(tmp_path, [workload("web"), item]).unchecked) == 1


def test_kinds_that_make_no_pods_are_skipped(tmp_path):
    kinds = [
        "v1/Service",
        "v1/ConfigMap",
        "v1/Secret",
        "v1/ServiceAccount",
        "policy/v1/PodDisruptionBudget",
        "networking.k8s.io/v1/Ingress",
        "rbac.authorization.k8s.io/v1/Role",
        "cert-manager.io/v1/Certificate",
        "apiextensions.k8s.io/v1/CustomResourceDefinition",
        "monitoring.coreos.com/v1/ServiceMonitor",
        "monitoring.coreos.com/v1/Probe",
        "external-secrets.io/v1/ExternalSecret",
        "bitnami.com/v1/SealedSecret",
        "networking.istio.io/v1/VirtualService",
        "traefik.io/v1/Middleware",
        "argoproj.io/v1/AppProject",
        "source.toolkit.fluxcd.io/v1/GitRepository",
        "kafka.strimzi.io/v1/KafkaTopic",
        "velero.io/v1/Schedule",
        "operator.victoriametrics.com/v1beta1/VMServiceScrape",
        "app.k8s.io/v1beta1/Application",
        "gateway.networking.k8s.io/v1/Gateway",
        "elbv2.k8s.aws/v1/TargetGroupBinding",
        "rds.aws.upbound.io/v1/Cluster",
        "example.com/v1/BackupPolicy",
        "secrets-store.csi.x-k8s.io/v1/SecretProviderClass",
    ]
    objects = [custom(*each.rsplit("/", 1), "a", target="web") for each in kinds]
    scaler = {"resourcePolicy": {"containerPolicies": []}, "replicas": 1}
    objects.append(custom("autoscaling.k8s.io/v1", "VerticalPodAutoscaler", "a", **scaler))
    found = read(tmp_path, objects)
    assert (found.unchecked, sum(found.skipped.values())) == ([], len(objects))


@pytest.mark.parametrize(
    ("controller", "unchecked"),
    [("gateway.envoyproxy.io/gatewayclass-controller", ["Gateway"]), ("gateway.k8s.aws/alb", [])],
)
def test_a_gateway_goes_by_the_controller_of_its_class(tmp_path, controller, unchecked):
    objects = [
        custom("gateway.networking.k8s.io/v1", "Gateway", "a", gatewayClassName="public"),
        custom("gateway.networking.k8s.io/v1", "GatewayClass", "public", controllerName=controller),
    ]
    assert [each.kind for each in read(tmp_path, objects).unchecked] == unchecked


def test_a_release_is_counted_by_the_live_workloads_that_it_made(tmp_path):
    made = workload("made")
    made["metadata"]["labels"] = {
        "helm.toolkit.fluxcd.io/name": "chart",
        "helm.toolkit.fluxcd.io/namespace": "default",
    }
    other = custom("helm.toolkit.fluxcd.io/v2", "HelmRelease", "other")
    assert [each.name for each in read(tmp_path, [HELM, other, made]).unchecked] == ["default/other"]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("Chart.yaml", "apiVersion: v2\nname: shop\ndependencies: [{name: redis}]"),
        ("kustomization.yaml", "resources: [web.yaml]\nreplicas: [{name: web, count: 900}]"),
        ("kustomization.yaml", "resources: [web.yaml, ../base]"),
        ("kustomization.yaml", "resources: ['https://example.com/more.yaml']"),
        ("helmfile.yaml", "releases: [{name: redis}]"),
        ("db.yaml.j2", "kind: {{ kind }}"),
        ("main.jsonnet", "{}"),
        ("ytt.yaml", '#@ load("@ytt:data", "data")\n---\nkind: ConfigMap'),
    ],
)
def test_a_template_in_a_folder_is_unchecked(tmp_path, name, text):
    (folder := tmp_path / "manifests").mkdir()
    (folder / "web.yaml").write_text(yaml.safe_dump(workload("web")))
    (folder / name).write_text(text)
    assert [Path(each.name).name for each in read_workloads([folder]).unchecked] == [name]


def test_a_kustomization_that_only_lists_its_folders_files_needs_no_rendering(tmp_path):
    (folder := tmp_path / "manifests").mkdir()
    (folder / "web.yaml").write_text(yaml.safe_dump(workload("web")))
    text = "apiVersion: kustomize.config.k8s.io/v1beta1\nkind: Kustomization\nresources: [./web.yaml]"
    (folder / "kustomization.yaml").write_text(f"{text}\nimages: [{{name: main, newTag: v2}}]")
    found = read_workloads([folder])
    assert (found.unchecked, len(found.items)) == ([], 1)


def claim(name, **spec):
    return thing("PersistentVolumeClaim", name, spec=spec)


def mounts(name):
    return [{"name": "v", "persistentVolumeClaim": {"claimName": name}}]


@pytest.mark.engine
def test_a_pod_that_may_not_start_fails_until_it_is_accepted(capsys, tmp_path):
    windows = {"size": "m5.large", "os": "windows", "taints": ["windows:NoSchedule"]}
    write_project(tmp_path, POOLS | {"win": windows}, addons={"blockStorage": True})
    target = {"scaleTargetRef": {"name": "asleep"}}
    cpu = {"requests": {"cpu": "100m"}}
    doubtful = [
        with_claim("no-class", storageClassName="fast"),
        with_claim("by-hand", storageClassName=""),
        workload("no-claim", volumes=mounts("absent")),
        workload("one-disk", 2, volumes=mounts("disk")),
        workload("no-runtime", runtimeClassName="gvisor"),
        workload("no-priority", priorityClassName="high"),
        workload("no-scheduler", schedulerName="volcano"),
        workload("devices", resourceClaims=[{"name": "gpu"}]),
        workload("any-os", tolerations=tolerate("windows")),
        workload("asleep", 0, requests={"cpu": 64}),
        workload("zonal", nodeSelector={ZONE: "us-east-1c"}),
        workload("over-quota", 3, namespace="small", **cpu),
        workload("unbounded", namespace="strict"),
    ]
    rest = [
        workload("plain", nodeSelector=on("app")),
        with_claim("disk"),
        workload("off", 0, requests={"cpu": 64}, runtimeClassName="gvisor"),
        workload("in-quota", 2, namespace="enough", **cpu),
        claim("disk", accessModes=["ReadWriteOnce"]),
        custom("keda.sh/v1alpha1", "ScaledObject", "asleep", **target),
        *(
            thing("ResourceQuota", "q", name, spec={"hard": {"requests.cpu": "200m"}})
            for name in ("small", "strict", "enough")
        ),
        HELM,
    ]
    status, report = run(capsys, doubtful + rest)
    failing = [each["name"].partition("/")[2] for each in report["workloads"] if not each["fits"]]
    assert (status, failing) == (1, [each["metadata"]["name"] for each in doubtful])

    accepted = ["HelmRelease", "StorageClass/fast", "RuntimeClass/gvisor", "Deployment/default/any-*"]
    objects = [doubtful[0], doubtful[4], doubtful[8], HELM]
    status, report = run(capsys, objects, *(f"--accept={each}" for each in accepted))
    assert (status, report["fits"], report["caveats"], len(report["accepted"])) == (0, True, [], 4)


@pytest.mark.engine
def test_volumes_quotas_and_gates_are_judged_as_the_cluster_would(capsys, tmp_path):
    write_project(tmp_path, POOLS, region="us-east-2", addons={"blockStorage": True})

    def volume(name, **spec):
        return thing("PersistentVolume", name, spec={"storageClassName": name, **spec})

    def quota(namespace, **spec):
        return thing("ResourceQuota", "q", namespace, spec={"hard": {"pods": 1}, **spec})

    nowhere = {"matchExpressions": [{"key": ZONE, "operator": "In", "values": ["eu-west-1a"]}]}
    of_class = {"scopeName": "PriorityClass", "operator": "In", "values": ["high"]}
    three = with_claim("too-few", storageClassName="local")
    three["spec"]["replicas"] = 3
    failing = [
        three,
        with_claim("elsewhere", storageClassName="far"),
        with_claim("no-driver", storageClassName="efs"),
        with_claim("shared-disk", accessModes=["ReadWriteMany"]),
        workload("agent", kind="DaemonSet", volumes=mounts("disk")),
        workload("gated", schedulingGates=[{"name": "example.com/wait"}]),
        workload("windows", os={"name": "windows"}),
        workload("lasting", 2, namespace="scoped"),
        workload("high", 2, namespace="classed", priorityClassName="high"),
    ]
    rest = [
        workload("manual", volumes=mounts("manual")),
        with_claim("raw", accessModes=["ReadWriteMany"], volumeMode="Block"),
        workload("brief", 2, namespace="scoped", activeDeadlineSeconds=60),
        workload("low", 2, namespace="classed"),
        claim("manual", storageClassName="manual"),
        claim("disk", accessModes=["ReadWriteOnce"]),
        volume("manual", nfs={}),
        volume("local"),
        volume("far", nodeAffinity={"required": {"nodeSelectorTerms": [nowhere]}}),
        volume("efs", csi={"driver": "efs.csi.aws.com"}),
        *(
            thing("StorageClass", name, provisioner="kubernetes.io/no-provisioner")
            for name in ("local", "far", "efs")
        ),
        thing("PriorityClass", "high", value=5),
        quota("scoped", scopes=["NotTerminating"]),
        quota("classed", scopeSelector={"matchExpressions": [of_class]}),
    ]
    found = run(capsys, failing + rest)[1]["workloads"]
    names = [each["name"].partition("/")[2] for each in found if not each["fits"]]
    assert names == [each["metadata"]["name"] for each in failing]


@pytest.mark.parametrize(("own", "others"), [("shop", None), (None, "shop")])
def test_a_chart_may_leave_the_namespace_off_some_of_its_objects(tmp_path, own, others):
    scaler = {"scaleTargetRef": {"kind": "Deployment", "name": "web"}, "minReplicas": 3}
    objects = [
        workload("web", namespace=own, volumes=mounts("data")),
        thing("PersistentVolumeClaim", "data", others, spec={}),
        thing("HorizontalPodAutoscaler", "web", others, spec=scaler),
    ]
    found = read(tmp_path, objects)
    assert (found.unchecked, found.items[0].doubts, found.items[0].replicas[0].count) == ([], [], 3)


@pytest.mark.engine
def test_two_overlays_in_one_folder_are_no_yes(capsys):
    for name, replicas in (("prod", 900), ("staging", 1)):
        Path("overlays", name).mkdir(parents=True)
        Path("overlays", name, "web.yaml").write_text(yaml.safe_dump(workload("web", replicas)))
    assert main(["fit", "overlays"]) == 1
    assert "overlays/prod/web.yaml:1" in capsys.readouterr().out


@pytest.mark.engine
def test_offline_a_pool_has_the_zones_that_its_region_has(capsys, tmp_path):
    write_project(tmp_path, POOLS, region="ap-northeast-1")
    objects = [workload(letter, nodeSelector={ZONE: f"ap-northeast-1{letter}"}) for letter in "bd"]
    assert [each["fits"] for each in run(capsys, objects)[1]["workloads"]] == [False, True]


@pytest.mark.parametrize("command", ["fit", "rightsize"])
def test_a_stack_may_have_its_organisation_in_front(capsys, command):
    assert main([command, "--stack", "acme/dev", "absent.yaml"]) == 1
    assert "absent.yaml: No such file" in capsys.readouterr().err


BESIDE = {"podAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [{"topologyKey": "host"}]}}


@pytest.mark.parametrize(
    ("users", "storage_class", "doubted"),
    [
        ([{}, {}], "gp3", ["0", "1"]),
        ([{}, {"kind": "Job"}], "gp3", ["0", "1"]),
        ([{}, {"affinity": BESIDE}], "gp3", []),
        ([{}, {"replicas": 0}], "gp3", []),
        ([{"kind": "Job"}, {"kind": "Job"}], "gp3", []),
        ([{}, {"replicas": 2}], "azurefile-csi", []),
    ],
)
def test_a_disk_serves_one_node_whichever_workloads_mount_it(tmp_path, users, storage_class, doubted):
    objects = [workload(str(index), volumes=mounts("data"), **each) for index, each in enumerate(users)]
    objects.append(claim("data", accessModes=["ReadWriteOnce"], storageClassName=storage_class))
    assert [each.name for each in read(tmp_path, objects).items if each.doubts] == doubted
