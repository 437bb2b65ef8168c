"""AWS credentials: one provider, and the same identity for boto3 and for the kubeconfig."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import pulumi
import pulumi_aws as aws
from pydantic.alias_generators import to_camel

from nodepools.discovery.lookups import provider_arguments
from nodepools.spec import Cluster

if TYPE_CHECKING:
    import boto3

KEYS = ("region", "profile", "accessKey", "secretKey", "token", "assumeRoles", "assumeRoleWithWebIdentity")
Settings = dict[str, Any]


def make_provider(name: str, cluster: Cluster, opts: pulumi.ResourceOptions) -> aws.Provider:
    """A provider for the cluster's region, profile and role."""
    own = cluster.spec.aws
    settings: Settings = {"region": cluster.spec.region}
    if own.profile:
        settings["profile"] = own.profile
    if own.assume_role_arn:
        settings["assumeRoles"] = [{"roleArn": own.assume_role_arn, "sessionName": "nodepools"}]
    return aws.Provider(name, **provider_arguments("aws", aws.ProviderArgs, settings), opts=opts)


def _field(block: Settings, name: str) -> Any:
    return block.get(to_camel(name), block.get(name))


def role_arn(settings: Settings) -> str | None:
    roles = settings.get("assumeRoles")
    return _field(roles[-1], "role_arn") if roles else None


def beyond_kubeconfig(settings: Settings) -> bool:
    """Whether the identity needs more than the profile and one role that `aws eks get-token` takes."""
    roles = settings.get("assumeRoles") or ()
    chained = len(roles) > 1 or any(_field(role, "external_id") for role in roles)
    return chained or "accessKey" in settings or "assumeRoleWithWebIdentity" in settings


def kubeconfig_user(cluster: Cluster, settings: Settings, *, profile_in_env: bool = False) -> Settings:
    """A token that the aws CLI makes afresh each time.

    Keys in the environment win over AWS_PROFILE, but not over --profile. `profile_in_env` is only for a
    kubeconfig that was deployed with the variable.
    """
    role, profile = role_arn(settings), settings.get("profile")
    args = [
        "eks",
        "get-token",
        "--cluster-name",
        cluster.name,
        "--region",
        cluster.spec.region,
        "--output",
        "json",
    ]
    if role:
        args += ["--role-arn", role]
    if profile and not profile_in_env:
        args += ["--profile", profile]
    plugin = {
        "apiVersion": "client.authentication.k8s.io/v1beta1",
        "command": "aws",
        "args": args,
    }
    if profile and profile_in_env:
        return {"exec": plugin | {"env": [{"name": "AWS_PROFILE", "value": profile}]}}
    return {"exec": plugin}


def session(settings: Settings, region: str) -> "boto3.Session":
    import boto3

    def from_answer(answer: Any) -> boto3.Session:
        keys = answer["Credentials"]
        return boto3.Session(keys["AccessKeyId"], keys["SecretAccessKey"], keys["SessionToken"], region)

    get = settings.get
    current = boto3.Session(
        get("accessKey"), get("secretKey"), get("token"), region, profile_name=get("profile")
    )
    if web := get("assumeRoleWithWebIdentity"):
        token = _field(web, "web_identity_token") or Path(_field(web, "web_identity_token_file")).read_text()
        current = from_answer(
            current.client("sts").assume_role_with_web_identity(
                RoleArn=_field(web, "role_arn"), RoleSessionName="nodepools", WebIdentityToken=token
            )
        )
    for role in get("assumeRoles") or ():
        request = {
            "RoleArn": _field(role, "role_arn"),
            "RoleSessionName": _field(role, "session_name") or "nodepools",
        }
        if external_id := _field(role, "external_id"):
            request["ExternalId"] = external_id
        current = from_answer(current.client("sts").assume_role(**request))
    return current
