"""What the cluster itself brings: pods, drivers and storage classes."""

import pytest
import yaml

from nodepools.spec import Cluster, ClusterSpec
from nodepools_cli.fit import fit
from nodepools_cli.fit.report import in_words
from nodepools_cli.fit.system import volume_doubts, with_system_pods
from nodepools_cli.render.fit import fit_text
from tests.support.manifests import pod_spec, read, thing, with_claim, workload

EKS = "cloud: aws\nregion: us-east-1\npools: {app: {size: t3.small, count: 1}}\n"
AKS = "cloud: azure\nregion: westeurope\npools: {app: {size: Standard_D4s_v5}}\n"
DISKS = EKS + "addons: {blockStorage: true}"


def cluster(config):
    spec = ClusterSpec.model_validate({"version": "1.35", **yaml.safe_load(config)})
    return Cluster("test", spec, "nodepools", "dev")


def test_add_ons_bring_their_pods_unless_the_input_has_them(tmp_path):
    listed = [
        workload("aws-node", kind="DaemonSet", namespace="kube-system"),
        thing("Pod", "coredns-5d78c9869d-abcde", "kube-system", spec=pod_spec()),
    ]
    eks = cluster(DISKS + "\naws: {addons: {adot: {}, coredns: {values: {replicaCount: 9}}}}")
    found = with_system_pods(eks, read(tmp_path, listed))
    added = {each.name for each in found.items if each.system}
    assert added == {"kube-proxy", "ebs-csi-node", "ebs-csi-controller", "eks-pod-identity-agent"}
    assert {each.name for each in found.unchecked} == {"adot", "coredns"}
    assert with_system_pods(eks, found) == found


@pytest.mark.parametrize(
    ("config", "objects", "note"),
    [
        (
            EKS,
            [with_claim("a")],
            "default storage class, which its volume needs. Fix: set addons.blockStorage",
        ),
        (EKS, [with_claim("a", storageClassName="gp2")], "driver ebs.csi.aws.com"),
        (EKS, [with_claim("a", storageClassName="gp2"), thing("CSIDriver", "ebs.csi.aws.com")], None),
        (EKS, [with_claim("a", storageClassName="")], None),
        (DISKS, [with_claim("a")], None),
        (DISKS, [with_claim("a", storageClassName="fast")], "storage class fast"),
        (
            DISKS,
            [
                with_claim("a", storageClassName="s"),
                thing("StorageClass", "s", provisioner="efs.csi.aws.com"),
            ],
            "aws.addons.aws-efs-csi-driver",
        ),
        (
            DISKS + "\naws: {fargate: {f: {selectors: [{namespace: default}]}}}",
            [with_claim("a")],
            "fargate/f",
        ),
        (AKS, [with_claim("a")], None),
        (AKS, [workload("a", volumes=[{"csi": {"driver": "secrets-store.csi.k8s.io"}}])], "keyVaultSecrets"),
    ],
)
def test_a_volume_that_the_cluster_cannot_provide_is_noted(tmp_path, config, objects, note):
    (notes,) = volume_doubts(cluster(config), read(tmp_path, objects)).values()
    assert [note in in_words(each) for each in notes] == ([True] if note else [])


@pytest.mark.engine
def test_system_pods_take_room_and_the_headline_names_what_is_in_doubt(tmp_path):
    kafka = {**thing("Kafka", "bus", spec={"kafka": {"replicas": 3}}), "apiVersion": "kafka.strimzi.io/v1"}
    prometheus = thing("Prometheus", "p", spec={"resources": {"requests": {"memory": "64Gi"}}})
    objects = [
        workload("web", 11),
        with_claim("a"),
        with_claim("b"),
        kafka,
        {**prometheus, "apiVersion": "monitoring.coreos.com/v1"},
    ]
    report = fit(cluster(EKS), read(tmp_path, objects))
    assert [each.placed for each in report.workloads] == [5, 1, 1, 0]
    assert report.summary == (
        "0 of 4 workloads fit on test. "
        "May get no volume: default/a, default/b. Not checked: Kafka default/bus."
    )
    assert fit_text(report).count("default storage class") == 1
    (pool,) = report.to_json()["pools"]
    assert (pool["requested"]["cpu"], pool["requested"]["pods"], pool["allocatable"]["pods"]) == (
        0.35,
        11,
        11,
    )


@pytest.mark.engine
def test_nothing_fits_where_a_system_pod_has_no_room(tmp_path):
    report = fit(
        cluster(DISKS.replace("t3.small", "t3.small, maxPods: 3")), read(tmp_path, [workload("a", 0)])
    )
    assert not report.fits
    assert "System pods with no room: " in report.summary
    assert "give app a larger size or a higher maxPods" in fit_text(report)
