"""An EKS cluster in the sandbox, and a way to add pools to it."""

from types import SimpleNamespace

GROUP, TEMPLATE = "eks/nodeGroup:NodeGroup", "ec2/launchTemplate:LaunchTemplate"
SUBNETS = ["subnet-aaa1", "subnet-aaa2"]
ROLE = "arn:aws:iam::123456789012:role/own"


def scaling(low, count, high):
    return {"minSize": low, "desiredSize": count, "maxSize": high}


def make_cluster(box):
    provider = box.provider("aws", region="us-west-2")
    access = {"authenticationMode": "API", "bootstrapClusterCreatorAdminPermissions": True}
    cluster = provider.create(
        "eks/cluster:Cluster",
        name="eks",
        version="1.34",
        roleArn=ROLE,
        vpcConfig={"subnetIds": SUBNETS},
        accessConfig=access,
    )

    def group(template=None, **inputs):
        base = {"clusterName": "eks", "nodeGroupName": "app", "nodeRoleArn": ROLE, "subnetIds": SUBNETS}
        if template is not None:
            base["launchTemplate"] = {"id": provider.create(TEMPLATE, **template).id, "version": "1"}
        return provider.create(GROUP, **base | {"scalingConfig": scaling(1, 1, 5)} | inputs)

    return SimpleNamespace(provider=provider, cluster=cluster, group=group)
