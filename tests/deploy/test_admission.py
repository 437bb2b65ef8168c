"""Edits under real RBAC and admission, with only the documented rights."""

import pytest

from tests.support.rig import budget, deployment, lost_pods, resize, serve
from tests.support.waiting import eventually

pytestmark = pytest.mark.engine
POD_SECURITY = "pod-security.kubernetes.io/enforce"


def _denying(resource, operation):
    rule = {"apiGroups": ["*"], "apiVersions": ["*"], "operations": [operation], "resources": [resource]}
    specs = {
        "ValidatingAdmissionPolicy": {
            "matchConstraints": {"resourceRules": [rule]},
            "validations": [{"expression": "!request.name.startsWith('web')", "message": "web stays"}],
        },
        "ValidatingAdmissionPolicyBinding": {"policyName": "ours", "validationActions": ["Deny"]},
    }
    shared = {"apiVersion": "admissionregistration.k8s.io/v1", "metadata": {"name": "ours"}}
    return [shared | {"kind": kind, "spec": spec} for kind, spec in specs.items()]


def _versions(rig, kind):
    found = [*rig.get(kind, "/api/v1/namespaces/default/pods"), *rig.get(kind, "/api/v1/nodes")]
    fences = rig.get(kind, "/api/v1/pods?labelSelector=nodepools%2Ffence")
    return {item["metadata"]["name"]: item["metadata"]["resourceVersion"] for item in (*found, *fences)}


@pytest.mark.exhaustive
def test_a_pool_is_replaced_under_deployment_safeguards(rig, monkeypatch, tmp_path):
    serve(rig, ["aks"])
    rig.cloud.add_fault("node-edits-denied")
    clingy = deployment("clingy", 2, tolerations=[{"operator": "Exists"}])
    rig.apply("aks", deployment("one", 1), clingy, deployment("held", 2), budget(2, "held", "held"))
    eventually(lambda: [len(rig.ready("aks", app)) for app in ("one", "clingy", "held")] == [1, 2, 2])
    rig.kubectl("aks", "label", "namespace", "kube-system", f"{POD_SECURITY}=restricted")
    rig.apply("aks", *_denying("pods/eviction", "CREATE"))
    resize(rig, 1)
    rig.clusters["aks"]["drain"]["allowDisruption"] = ["default/held"]
    check = ["kubectl", "--cache-dir", str(tmp_path / "cache"), "rollout", "status", "deployment/web"]
    rig.clusters["aks"]["pools"]["app"]["rollout"] = {"canaryNodes": 1, "soakMinutes": 0, "check": check}
    before = _versions(rig, "aks")

    with monkeypatch.context() as patch:
        patch.setenv("NODEPOOLS_SANDBOX_ROLE", "reviewer")
        assert "did not try to patch nodes" in rig.nodepools("plan").words
    refused = rig.up(expect=1).words
    assert "default/web" in refused and "web stays" in refused and "clingy on pool" not in refused
    assert rig.journal() == [] and _versions(rig, "aks") == before

    rig.kubectl("aks", "label", "namespace", "kube-system", f"{POD_SECURITY}-")
    rig.kubectl("aks", "delete", "validatingadmissionpolicybinding", "ours")
    with rig.watching(["aks"]) as fewest:
        assert "stay in the load balancers" in rig.nodepools("up").words
    assert fewest["aks"] >= 5 and not lost_pods(rig.journal()) and not rig.marked_nodes("aks")
    rig.assert_matches_config()


@pytest.mark.exhaustive
def test_doks_keeps_a_label_that_its_nodes_may_not_lose_and_replaces_a_node(rig):
    serve(rig, ["doks"])
    pool = rig.clusters["doks"]["pools"]["app"]
    pool["labels"] = {"tier": "app", "extra": "x"}
    rig.up()
    rig.cloud.add_fault("node-edits-denied")
    rig.journal()
    del pool["labels"]["extra"]
    assert "remove the label extra" in rig.nodepools("up", expect=1).words and rig.journal() == []

    pool["labels"]["extra"] = "x"
    node = rig.ready("doks")[0]["spec"]["nodeName"]
    rig.nodepools("nodes", "replace", node, "--yes")
    assert not lost_pods(rig.journal()) and not rig.marked_nodes("doks")
