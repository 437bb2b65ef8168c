"""Who is calling AWS: the sandbox's user, under any profile, or a role that it has assumed."""

import hashlib
import re
import shlex
from itertools import pairwise
from pathlib import Path

from nodepools_sandbox import credentials
from nodepools_sandbox.errors import CloudError
from nodepools_sandbox.files import write
from nodepools_sandbox.props import Props
from nodepools_sandbox.world import Call, World

USER = f"arn:aws:iam::{credentials.AWS_ACCOUNT}:user/sandbox"

PROFILE_USER = "profile"

# A token names its cluster and role in clear, where a real one holds a signed request. With --profile and no
# role it names PROFILE_USER. AWS_PROFILE has no such effect: it loses to the keys in the environment.
AWS_CLI = f"""#!/bin/sh
case " $* " in
*" --version "*) echo "aws-cli/2.99.0 nodepools-sandbox"; exit ;;
*" eks get-token "*) ;;
*) echo "The sandbox's aws knows only --version and eks get-token." >&2; exit 252 ;;
esac
cluster= role=
while [ $# -gt 0 ]; do
  case $1 in --cluster-name) cluster=$2 ;; --role | --role-arn) role=$2 ;; esac
  case $1 in --profile) role=${{role:-{PROFILE_USER}}} ;; esac
  shift
done
version=client.authentication.k8s.io/v1beta1
case ${{KUBERNETES_EXEC_INFO-}} in *'k8s.io/v1"'*) version=client.authentication.k8s.io/v1 ;; esac
printf '{{"kind": "ExecCredential", "apiVersion": "%s", "spec": {{}}, "status": {{"token": "%s"}}}}\\n' \\
  "$version" "{credentials.EKS_TOKEN_PREFIX}$cluster.$role"
"""


def exec_token(plugin: Props) -> str:
    """The token that a kubeconfig's `exec` entry would fetch."""
    args = plugin.get("args", [])
    after = dict(pairwise(args))
    if "get-token" not in args:
        return ""
    role = after.get("--role-arn", after.get("--role", PROFILE_USER if "--profile" in after else ""))
    return f"{credentials.EKS_TOKEN_PREFIX}{after.get('--cluster-name')}.{role}"


def partition(region: str) -> str:
    if region.startswith("cn-"):
        return "aws-cn"
    return "aws-us-gov" if region.startswith("us-gov-") else "aws"


def arn(call: Call, service: str, resource: str) -> str:
    region = "" if service == "iam" else call.region
    return f"arn:{partition(call.region)}:{service}:{region}:{call.account}:{resource}"


def issue_key(world: World, **caller: str) -> str:
    """An access key that stands for this profile and role."""
    key = "SANDBOX" + hashlib.sha256(repr(sorted(caller.items())).encode()).hexdigest()[:13].upper()
    world.store.set(f"aws-key/{key}", caller)
    return key


def config_file(world: World) -> Path:
    return world.root / "aws-config"


def add_profile(world: World, name: str) -> None:
    """Make a profile known to the AWS SDKs, once something has named it."""
    with world.store.transaction():
        profiles = world.store.setting("aws-profiles", {})
        if name not in profiles and name.isprintable():
            profiles[name] = issue_key(world, profile=name, role="")
            world.store.set("aws-profiles", profiles)
            secret = f"aws_secret_access_key = {credentials.AWS_SECRET}"
            sections = (
                f"[profile {shlex.quote(each)}]\naws_access_key_id = {key}\n{secret}\n"
                for each, key in profiles.items()
            )
            write(config_file(world), "".join(sections))


def become(call: Call, profile: str, role: str) -> None:
    if role and not re.fullmatch(r"arn:aws[-\w]*:iam::\d{12}:role/\S+", role):
        raise CloudError(400, "ValidationError", f"{role} is not a role's ARN.")
    call.profile, call.identity = profile, role or USER
    call.account = call.identity.split(":")[4]


def sign_in_with_key(call: Call, signature: str) -> None:
    """Read the caller and the region from a signed request's credential scope."""
    found = re.search(r"Credential=([^/]+)/\d+/([^/]+)/", signature)
    if not found:
        raise CloudError(403, "MissingAuthenticationToken", "The request is not signed.")
    become(call, **call.store.setting(f"aws-key/{found[1]}", {"profile": "", "role": ""}))
    call.region = found[2]


def caller_arn(call: Call) -> str:
    """The caller as STS names it: a session of the role, without the role's path."""
    if call.identity == USER:
        return USER
    name = call.identity.rpartition("/")[2]
    return f"arn:{call.identity.split(':')[1]}:sts::{call.account}:assumed-role/{name}/sandbox"
