"""Manifests are read as helm, kustomize and kubectl print them, and bad ones are refused with a place."""

import io
import json
import sys

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from nodepools.spec import UserError
from nodepools_cli.fit import read_workloads
from tests.support.manifests import owned_by, pod_spec, read, thing, workload

API, SERVICE = workload("api", 3, namespace="shop"), thing("Service", "api")
TEXT = yaml.safe_dump_all([API, SERVICE])


def counts(workloads):
    return {f"{each.kind} {each.name}": sum(part.count for part in each.replicas) for each in workloads.items}


@pytest.mark.parametrize(
    "content",
    [
        TEXT.encode(),
        TEXT.replace("\n", "\r\n").encode("utf-16"),
        TEXT.encode("utf-8-sig"),
        TEXT.replace("replicas: 3", "replicas: 3.0").encode(),
        f"# caf\xe9\n---\n# Source: empty.yaml\n---\n{TEXT}...\n---\n".encode("latin-1"),
        TEXT.replace("kind: Service", "kind: Service\nodd: [=, 2026-13-45, 12:30, 0x_]").encode(),
        yaml.safe_dump({"kind": "List", "items": [API, {"kind": "List", "items": [SERVICE]}]}).encode(),
        json.dumps([API, SERVICE], indent="\t").encode(),
        f"{json.dumps(API)}\n{json.dumps(SERVICE)}".encode(),
        json.dumps(
            [
                {"kind": "DeploymentList", "items": [{"metadata": API["metadata"], "spec": API["spec"]}]},
                SERVICE,
            ]
        ).encode(),
    ],
    ids=lambda content: str(len(content)),
)
def test_every_form_gives_the_same_workloads(monkeypatch, content):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(content)))
    found = read_workloads(["-"])
    assert (counts(found), found.items[0].namespace, found.skipped) == (
        {"Deployment api": 3},
        "shop",
        {"Service": 1},
    )


def test_a_directory_is_searched_for_manifests(tmp_path):
    files = {"a/b/api.YML": TEXT, ".git/x.yaml": "{", "README.md": "{", "values.yaml": "replicas: 2"}
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    found = read_workloads([tmp_path])
    assert (counts(found), found.skipped) == ({"Deployment api": 3}, {"(no kind)": 1, "Service": 1})
    assert found.items[0].source == f"{tmp_path}/a/b/api.YML:1"


def test_each_kind_gives_its_number_of_pods(tmp_path):
    job = workload("job", kind="Job", outer={"parallelism": 5, "completions": 4})
    floor = {"minReplicas": 6, "scaleTargetRef": {"kind": "Deployment", "name": "scaled"}}
    objects = [
        *(
            workload("a", 2, kind=kind)
            for kind in ("StatefulSet", "ReplicaSet", "ReplicationController", "Rollout")
        ),
        job,
        thing("CronJob", "cron", spec={"jobTemplate": {"spec": job["spec"]}}),
        thing("Pod", "pod", spec=pod_spec()),
        workload("scaled"),
        thing("HorizontalPodAutoscaler", "scaled", spec=floor),
        workload("off", 0),
        thing("Job", "batch", spec={"tasks": []}) | {"apiVersion": "batch.volcano.sh/v1alpha1"},
    ]
    assert counts(read(tmp_path, objects)) == {
        **dict.fromkeys(("StatefulSet a", "ReplicaSet a", "ReplicationController a", "Rollout a"), 2),
        **{"Job job": 4, "CronJob cron": 4, "Pod pod": 1, "Deployment scaled": 6, "Deployment off": 0},
    }


@pytest.mark.parametrize("with_replica_set", [True, False])
def test_a_live_listing_counts_each_pod_once(tmp_path, with_replica_set):
    def pod(name, kind, owner, phase="Running"):
        return thing(
            "Pod", name, None, owned_by(kind, owner), spec=pod_spec(nodeName="n1"), status={"phase": phase}
        )

    replica_set = workload("api-7d9", 2, kind="ReplicaSet")
    replica_set["metadata"] |= owned_by("Deployment", "api")
    objects = [
        pod("api-7d9-a", "ReplicaSet", "api-7d9"),
        workload("api", 2),
        *[replica_set] * with_replica_set,
        pod("db-0", "StatefulSet", "db"),
        pod("logs-a", "DaemonSet", "logs"),
        pod("logs-b", "DaemonSet", "logs"),
        pod("done", "Job", "done", "Succeeded"),
        pod("mirror", "Node", "n1"),
        workload("over", kind="Job") | {"status": {"conditions": [{"type": "Complete", "status": "True"}]}},
    ]
    assert counts(read(tmp_path, objects)) == {"Deployment api": 2, "Pod db-0": 1, "DaemonSet logs": 1}


def test_the_later_of_two_definitions_counts_and_says_so(tmp_path):
    found = read(tmp_path, [workload("api", 1), workload("api", 2)])
    assert counts(found) == {"Deployment api": 2}
    assert "all.yaml:1" in found.items[0].notes[0].reason


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("", "all.yaml: no Kubernetes objects"),
        ("Error: chart not found\n", "all.yaml: no Kubernetes objects"),
        ("kind: Service\n---\nsome words\n", "all.yaml:3: this is plain text"),
        ("kind: Secret\ndata:\n  a: hunter2\n b: hunter2\n", "all.yaml:4: .*indentation"),
        ("kind: Service\nmetadata:\n  name: {{ .Release.Name }}\n", "all.yaml:3: .*helm template"),
        ("kind: Service\nspec: {}\nkind: Deployment\n", "all.yaml:3: .*--- between objects"),
        ("kind: Service\nspec: \0\n", "all.yaml:2: "),
        ("kind: Service\nspec: !Ref x\n", "all.yaml:2: "),
        ("kind: Service\nspec: !!bool x\n", "all.yaml:2: "),
        ("kind: Service\nspec: &a [*a]\n", "all.yaml:2: "),
        ("a: " + "[" * 300, "all.yaml:1: nested too deeply"),
        ("a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(60)), "aliases"),
        ("apiVersion: v1\nmetadata: {}\nspec: {}\n", "all.yaml:1: this object has no valid `kind`"),
        ("apiVersion: v1\nkind: Pod.\nspec: {}\n", "all.yaml:1: this object has no valid `kind`"),
        ("kind: Pod\nspec:\n\ta: b\n", "all.yaml:3: .*not tabs"),
        (json.dumps({"kind": "List", "items": [SERVICE, {"kind": "Pod"}]}), "all.yaml:1, item 2: this Pod"),
        (yaml.safe_dump(workload("a", labels={"version": 1})), "label version must be text"),
        ("kind: deployment\nmetadata: {name: a}\nspec: {}\n", "all.yaml:1: .*write Deployment"),
        ("\nkind: Deployment\n", "all.yaml:2: this Deployment has no name"),
        ("kind: Deployment\nmetadata: {name: a}\n", "spec.template.spec.containers is missing.*kustomize"),
        (yaml.safe_dump(workload("a", "3")), "spec.replicas must be a whole number"),
        (yaml.safe_dump(workload("a", -1)), "write 0 or more"),
        (
            yaml.safe_dump(workload("a", nodeselector={})),
            "spec.template.spec.nodeselector; write nodeSelector",
        ),
        (
            yaml.safe_dump(workload("a", container={"resource": {}})),
            r"containers\[0\].resource; write resources",
        ),
        (
            yaml.safe_dump(workload("a", outer={"nodeSelector": {"a": "b"}})),
            "move it under spec.template.spec",
        ),
        (yaml.safe_dump(workload("a", container={"tolerations": [{}]})), "move it under spec.template.spec"),
    ],
    ids=lambda value: repr(value[:20]),
)
def test_bad_input_is_refused_with_its_place(tmp_path, text, expected):
    (tmp_path / "all.yaml").write_text(text)
    with pytest.raises(UserError, match=expected) as refusal:
        read_workloads([tmp_path / "all.yaml"])
    assert "hunter2" not in str(refusal.value)


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(UserError, match=r"absent\.yaml: No such file"):
        read_workloads([tmp_path / "absent.yaml"])


def places(value):
    for key, child in value.items() if isinstance(value, dict) else enumerate(value):
        yield value, key
        if isinstance(child, dict | list):
            yield from places(child)


@settings(max_examples=250, derandomize=True, database=None, deadline=None)
@given(st.data(), st.sampled_from([None, True, -1, 1.5, "x", [], [None], ["x"], {}, {"x": "y"}, [{"x": []}]]))
def test_any_one_wrong_value_is_read_or_refused_but_never_crashes(tmp_path_factory, data, junk):
    term = {"matchExpressions": [{"key": "a", "operator": "Exists"}]}
    claims = [{"metadata": {"name": "data"}, "spec": {"storageClassName": "fast"}}]
    affinity = {
        "nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [term]}}
    }
    volumes = [{"name": "v", "persistentVolumeClaim": {"claimName": "data-db-0"}}]
    objects = json.loads(
        json.dumps(
            [
                workload(
                    "db",
                    2,
                    kind="StatefulSet",
                    affinity=affinity,
                    volumes=volumes,
                    outer={"volumeClaimTemplates": claims},
                ),
                thing(
                    "PersistentVolumeClaim",
                    "data-db-0",
                    None,
                    owned_by("StatefulSet", "db"),
                    spec={"volumeName": "pv"},
                ),
                thing(
                    "PersistentVolume",
                    "pv",
                    spec={"nodeAffinity": {"required": {"nodeSelectorTerms": [term]}}},
                ),
                thing(
                    "StorageClass",
                    "fast",
                    allowedTopologies=[{"matchLabelExpressions": [{"key": "a", "values": ["b"]}]}],
                ),
            ]
        )
    )
    parent, key = data.draw(
        st.sampled_from(range(len(found := list(places(objects))))).map(found.__getitem__)
    )
    parent[key] = junk
    file = tmp_path_factory.getbasetemp() / "junk.json"
    file.write_text(json.dumps(objects))
    try:
        outcome = counts(read_workloads([file]))
    except UserError as error:
        assert str(error).startswith(f"{file}:1, item ")
    else:
        assert sum(outcome.values()) <= 2


def test_a_comment_above_json_gets_its_cause(tmp_path):
    (tmp_path / "a.json").write_text(f"// exported\n{json.dumps(API, indent=2)}")
    with pytest.raises(UserError, match=r"a\.json:1: neither JSON nor YAML has // comments"):
        read_workloads([tmp_path / "a.json"])
