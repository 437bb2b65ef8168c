"""Input past a limit is refused with that limit, and input within them is read, in 2 GB of address space."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from nodepools.spec import UserError
from nodepools_cli.fit import limits, read_workloads
from tests.support.manifests import fit_all, pod_spec, read, thing, workload, write_project

COMMAND = Path(sys.executable).with_name("nodepools")


@pytest.fixture
def capped(tmp_path):
    """Runs a shell command, in which $0 is `nodepools`."""
    write_project(tmp_path, {"app": {"size": "m5.large", "count": 3}})

    def run(command):
        script = ["bash", "-c", f"ulimit -v 2000000; {command}", COMMAND]
        return subprocess.run(script, cwd=tmp_path, capture_output=True, text=True, timeout=300, check=False)

    return run


@pytest.mark.slow
@pytest.mark.parametrize(
    ("command", "reason"),
    [
        ("$0 fit /dev/zero", "256 MiB"),
        ("yes | $0 rightsize -", "256 MiB"),
        ("$0 plan --workloads <(yes)", "256 MiB"),
        ("mkdir d; truncate -s 200M d/a.yaml d/b.yaml; $0 fit d", "256 MiB"),
        ("{ echo 'data:'; seq -f '  k%.0f: v' 6000000; } | $0 fit -", "500,000 values"),
        ("{ printf 'a: '; head -c 200M /dev/zero | tr '\\0' x; } | $0 fit -", "16 MiB"),
        ("""{ printf '{"a": ['; yes '[],' | head -c 200M; } | $0 fit -""", "16 MiB"),
        ("yes -- --- | head -c 200M | $0 fit -", "200,000 objects"),
        ("$0 fit - <&-", "standard input is closed"),
    ],
)
def test_too_much_is_refused_without_a_traceback(capped, command, reason):
    done = capped(command)
    assert done.returncode == 1 and reason in done.stderr and "Traceback" not in done.stderr


@pytest.mark.engine
def test_any_number_of_replicas_gets_its_answer(capped, tmp_path):
    (tmp_path / "a.yaml").write_text(yaml.safe_dump(workload("a", 2_000_000_000, requests={"cpu": 1})))
    assert "3/2000000000" in capped("$0 fit a.yaml").stdout
    (tmp_path / "b.yaml").write_text(yaml.safe_dump(workload("b", 2_000_000_000)))
    pool = {"size": "m5.24xlarge", "autoscale": {"min": 1, "max": 1000}, "aws": {"selfManaged": True}}
    write_project(tmp_path, {"app": pool})
    done = capped("$0 fit b.yaml")
    assert done.returncode == 1 and "the limit is 30,000 pods" in done.stderr
    assert "the limit is 30,000" in capped("$0 rightsize a.yaml").stderr


@pytest.mark.parametrize("dump", [json.dumps, yaml.safe_dump])
def test_a_list_may_be_larger_than_any_one_object(tmp_path, monkeypatch, dump):
    monkeypatch.setattr(limits, "OBJECT_BYTES", 2000)
    monkeypatch.setattr(limits, "OBJECT_VALUES", 200)
    pods = [thing("Pod", f"p{n}", spec=pod_spec(), note="\xe9" * 200) for n in range(400)]
    (tmp_path / "all.yaml").write_text(dump({"apiVersion": "v1", "items": pods, "kind": "List"}))
    assert [each.name for each in read_workloads([tmp_path]).items] == [f"p{n}" for n in range(400)]


@pytest.mark.parametrize(
    ("limit", "reason"),
    [("OBJECTS", "objects"), ("YAML_VALUES", "values"), ("KEPT_VALUES", "values"), ("FILES", "files")],
)
def test_the_limits_hold_for_all_files_together(tmp_path, monkeypatch, limit, reason):
    monkeypatch.setattr(limits, limit, 50)
    for number in range(60):
        (tmp_path / f"{number}.yaml").write_text(yaml.safe_dump(workload(f"a{number}")))
    with pytest.raises(UserError, match=f" 50 {reason}"):
        read_workloads([tmp_path])


def test_a_folders_links_are_followed_once_and_its_pipes_are_not_opened(tmp_path):
    for name in ("in", "shared"):
        (tmp_path / name).mkdir()
        (tmp_path / name / "a.yaml").write_text(yaml.safe_dump(workload(name)))
    (tmp_path / "in/shared").symlink_to("../shared")
    (tmp_path / "in/loop").symlink_to(".")
    assert [each.name for each in read_workloads([tmp_path / "in"]).items] == ["in", "shared"]
    os.mkfifo(tmp_path / "in/pipe.yaml")
    with pytest.raises(UserError, match="not a regular file"):
        read_workloads([tmp_path / "in"])


def test_volumes_cannot_multiply_a_pods_terms_without_end(tmp_path):
    terms = [{"matchExpressions": [{"key": key, "operator": "Exists"}]} for key in "ab"]
    names = [f"v{n}" for n in range(12)]
    objects = [workload("a", volumes=[{"persistentVolumeClaim": {"claimName": name}} for name in names])]
    for name in names:
        objects.append(thing("PersistentVolumeClaim", name, spec={"volumeName": name}))
        affinity = {"required": {"nodeSelectorTerms": terms}}
        objects.append(thing("PersistentVolume", name, spec={"nodeAffinity": affinity}))
    with pytest.raises(UserError, match="1,000 terms"):
        read(tmp_path, objects)


def test_anchors_and_merges_are_read_as_the_yaml_library_reads_them(tmp_path):
    text = """
        kind: Pod
        metadata: {name: a, labels: &labels {a: "1", b: !!str 2, "<<": c}}
        spec:
          <<: [{nodeSelector: *labels, hostNetwork: no}, {hostNetwork: yes, tolerations: []}]
          containers: [{resources: {requests: {cpu: 1.5, memory: 0x10, <<: {cpu: 9}}}}]
    """
    (tmp_path / "a.yaml").write_text(text)
    spec, expected = read_workloads([tmp_path]).items[0].replicas[0].spec, yaml.safe_load(text)["spec"]
    assert spec["containers"][0]["resources"] == expected.pop("containers")[0]["resources"]
    assert expected.items() <= spec.items()


@pytest.mark.engine
def test_a_large_maximum_passes_a_limit_only_if_the_pods_need_it(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "PODS", 100)
    config = "{cloud: aws, region: us-east-2, pools: {app: {size: m5.large, autoscale: {min: 1, max: 400}}}}"
    agents = [workload(f"agent-{n}", kind="DaemonSet") for n in range(5)]
    assert fit_all(tmp_path, config, [*agents, workload("web", 50)])["web"].fits
    with pytest.raises(UserError, match="the limit is 100 pods"):
        fit_all(tmp_path, config, [*agents, workload("web", 50, requests={"cpu": 1})])
