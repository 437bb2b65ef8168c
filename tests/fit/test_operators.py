"""Autoscalers, operators' resources and extreme quantities, as they are read."""

import pytest

from nodepools.scheduling import resources
from nodepools.spec import UserError
from nodepools_cli.fit import read_workloads
from tests.support.manifests import custom, owned_by, pod_spec, read, thing, workload

MONITORING = "monitoring.coreos.com/v1"


def scaled(name, metadata=None, **spec):
    return custom("keda.sh/v1alpha1", "ScaledObject", name, metadata, scaleTargetRef={"name": name}, **spec)


def counts(found):
    return {each.name: sum(replicas.count for replicas in each.replicas) for each in found.items}


def test_every_kind_of_minimum_counts(tmp_path):
    knative = workload("knative", kind="Service")
    knative["spec"]["template"]["metadata"]["annotations"] = {"autoscaling.knative.dev/min-scale": "3"}
    job = {"parallelism": 2, "template": {"spec": pod_spec()}}
    objects = [
        *(
            workload(name, count)
            for name, count in {"web": 1, "zero": 0, "above": 9, "paused": 1, "free": 2}.items()
        ),
        *(scaled(name, minReplicaCount=4) for name in ("web", "zero", "above")),
        thing("HorizontalPodAutoscaler", "h", spec={"scaleTargetRef": {"kind": "Deployment", "name": "web"}}),
        scaled("paused", {"annotations": {"autoscaling.keda.sh/paused-replicas": "5"}}),
        scaled("free"),
        custom("keda.sh/v1alpha1", "ScaledJob", "jobs", minReplicaCount=3, jobTargetRef=job),
        knative,
    ]
    assert counts(read(tmp_path, objects)) == {
        "web": 4,
        "zero": 4,
        "above": 9,
        "paused": 5,
        "free": 2,
        "jobs": 6,
        "knative": 3,
    }


def test_the_prometheus_operators_pods_have_all_their_containers(tmp_path):
    def asks(memory):
        return {"resources": {"requests": {"memory": memory}}}

    more = [{"name": "prometheus", **asks("1000Mi")}, {"name": "proxy", **asks("7Mi")}]
    objects = [
        custom(MONITORING, "Prometheus", "p", replicas=2, shards=3, thanos=asks("100Mi"), containers=more),
        custom(MONITORING, "Alertmanager", "a", nodeSelector={"tier": "x"}),
    ]
    found = read(tmp_path, objects)
    specs = [each.replicas[0].spec for each in found.items]
    assert counts(found) == {"p": 6, "a": 1}
    assert [resources.requests(spec)["memory"] // resources.MIB for spec in specs] == [1157, 250]
    assert specs[1]["nodeSelector"] == {"tier": "x"}


def test_a_rollout_takes_the_template_that_it_refers_to(tmp_path):
    reference = {"kind": "Deployment", "name": "base"}
    rollout = custom("argoproj.io/v1alpha1", "Rollout", "r", replicas=5, workloadRef=reference)
    assert counts(read(tmp_path, [rollout, workload("base", 0)])) == {"r": 5, "base": 0}
    assert [each.kind for each in read(tmp_path, [rollout]).unchecked] == ["Rollout"]


def test_only_what_looks_like_a_workload_and_has_no_pods_listed_is_unchecked(tmp_path):
    objects = [
        custom("postgresql.cnpg.io/v1", "Cluster", "db", instances=3),
        custom("example.com/v1", "Deep", "deep", parts=[{"resources": {"limits": {"cpu": 1}}}]),
        custom("helm.toolkit.fluxcd.io/v2", "HelmRelease", "chart"),
        scaled("absent"),
        custom(MONITORING, "ServiceMonitor", "m", selector={"matchLabels": {"image": "x"}}),
        custom("example.com/v1", "Live", "live", replicas=1),
        thing("Pod", "live-0", None, owned_by("Live", "live"), spec=pod_spec()),
        custom(MONITORING, "Prometheus", "p"),
        thing("Pod", "p-0", None, owned_by("StatefulSet", "prometheus-p-shard-1"), spec=pod_spec()),
    ]
    found = read(tmp_path, objects)
    assert [each.name for each in found.unchecked] == [
        f"default/{n}" for n in ("db", "deep", "chart", "absent")
    ]
    assert counts(found) == {"live-0": 1, "p": 1}


@pytest.mark.parametrize(
    "value", ["1e99999999", "1E-99999999", "1.0e+99999999", "9" * 5000, "0x" + "f" * 5000], ids=len
)
@pytest.mark.parametrize(
    "text",
    [
        "kind: Pod\nspec: {containers: [{resources: {requests: {cpu: %s}}}]}",
        "kind: Pod\nspec: {containers: [{}], resources: {limits: {cpu: %s}}}",
        "kind: LimitRange\nspec: {limits: [{max: {cpu: %s}}]}",
        "kind: RuntimeClass\noverhead: {podFixed: {cpu: %s}}",
        f"kind: Prometheus\napiVersion: {MONITORING}\nspec:\n resources:\n  limits:\n   cpu: %s",
    ],
)
def test_an_extreme_quantity_is_refused_with_its_place(tmp_path, text, value):
    (tmp_path / "a.yaml").write_text("metadata: {name: a}\n" + text % value)
    with pytest.raises(UserError, match=r"a.yaml:1: .*\.cpu: .* is out of range"):
        read_workloads([tmp_path])


def test_the_parser_for_live_objects_refuses_one_too():
    assert resources.quantity("1Ei") == 2**60 * resources.UNIT
    with pytest.raises(UserError, match="out of range"):
        resources.quantity("1e999990")


@pytest.mark.parametrize("kind", ["storageclass", "Scaledobject", "PROMETHEUS", "StorageClass.", None])
def test_a_misspelt_kind_that_bears_on_pods_is_not_skipped(tmp_path, kind):
    with pytest.raises(UserError, match=r"has no (valid `)?kind"):
        read(tmp_path, [workload("web"), thing(kind, "x")])
