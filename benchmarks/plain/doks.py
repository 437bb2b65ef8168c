"""What our program deploys for a cluster of DOKS pools, with no config, checks or components."""

import os

import pulumi
import pulumi_digitalocean as digitalocean
import pulumi_kubernetes as kubernetes
import requests

TAGS = ["owner:bench"]


def deploy(key, count):
    answer = requests.get(
        f"{os.environ['DIGITALOCEAN_API_URL']}/v2/kubernetes/clusters",
        headers={"Authorization": f"Bearer {os.environ['DIGITALOCEAN_TOKEN']}"},
        timeout=30,
    )
    if live := answer.json().get("kubernetes_clusters"):
        version = live[0]["version"]
    else:
        version = digitalocean.get_kubernetes_versions(version_prefix="1.35.").latest_version

    cluster = digitalocean.KubernetesCluster(
        key,
        name=key,
        region="fra1",
        version=version,
        auto_upgrade=False,
        surge_upgrade=True,
        kubeconfig_expire_seconds=1,
        ha=False,
        nvidia_gpu_device_plugin={"enabled": False},
        amd_gpu_device_plugin={"enabled": False},
        node_pool={"name": "bootstrap", "size": "s-1vcpu-2gb", "node_count": 1},
        tags=TAGS,
    )
    all_taints = [{"CriticalAddonsOnly": "true"}, {}, *({"team": f"t{n}"} for n in range(2, count))]
    pools = [
        digitalocean.KubernetesNodePool(
            f"{key}-pool{index}",
            cluster_id=cluster.id,
            name=f"pool{index}",
            size="s-4vcpu-8gb",
            node_count=2,
            auto_scale=False,
            labels={"team": f"t{index}"},
            taints=[{"key": name, "value": value, "effect": "NoSchedule"} for name, value in taints.items()],
            tags=TAGS,
        )
        for index, taints in enumerate(all_taints)
    ]

    kubeconfig = pulumi.Output.secret(cluster.kube_configs.apply(lambda found: found[0]["raw_config"]))
    kubernetes.Provider(
        key,
        kubeconfig=kubeconfig,
        cluster_identifier=key,
        opts=pulumi.ResourceOptions(depends_on=pools),
    )
    pulumi.export(key, kubeconfig)
