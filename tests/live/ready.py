"""The options, and what can be checked with no install and no network.

make runs it before `.venv` exists, so it imports only the standard library.
"""

import argparse
import json
import os
import re
import shutil
import sys
from pathlib import Path

CLOUDS = ("aws", "azure", "digitalocean")
_TOOLS = {
    "pulumi": "https://www.pulumi.com/docs/install/",
    "aws": "https://aws.amazon.com/cli/",
    "az": "https://aka.ms/azure-cli",
    "doctl": "https://docs.digitalocean.com/reference/doctl/",
    "kubelogin": "https://azure.github.io/kubelogin/",
}
_AWS_VARIABLES = (
    "AWS_ACCESS_KEY_ID",
    "AWS_WEB_IDENTITY_TOKEN_FILE",
    "AWS_CONTAINER_CREDENTIALS_RELATIVE_URI",
    "AWS_CONTAINER_CREDENTIALS_FULL_URI",
)
_AWS_KEYS = rb"(?i)aws_access_key_id|sso_|role_arn|credential_process|login_session"
_SIGN_IN = {
    "aws": "Run `aws configure` or `aws login`, or set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY. To use "
    "an EC2 instance's role, set AWS_EC2_METADATA_DISABLED=false.",
    "azure": "Run `az login`, or set ARM_SUBSCRIPTION_ID, ARM_TENANT_ID, ARM_CLIENT_ID and its credential.",
    "digitalocean": "Set DIGITALOCEAN_TOKEN.",
}


class Refusal(Exception):
    """A reason not to begin."""


def options(words=None):
    parser = argparse.ArgumentParser(prog="python -m tests.live", description="See docs/first-run.md.")
    parser.add_argument("--cloud", default="", help=" or ".join(CLOUDS))
    parser.add_argument("--region", default="", help="in place of the stack file's")
    parser.add_argument("--stack-file", type=os.path.expanduser, help="in place of the small stack")
    parser.add_argument("--yes", action="store_true", help="spend the money without asking")
    parser.add_argument("--clean", action="store_true", help="only destroy what earlier runs left")
    parser.add_argument("--sandbox", action="store_true", help="use the sandbox in place of a real cloud")
    parser.add_argument(
        "--karpenter", action="store_true", help="in the sandbox too, try Karpenter; needs Go"
    )
    # Says that the environment is that of an open sandbox already.
    parser.add_argument("--in-sandbox", action="store_true", help=argparse.SUPPRESS)
    return parser.parse_args(words)


def tries_karpenter(args):
    """A user's own stack may rule it out, and the sandbox must build its controller."""
    is_offered = args.cloud != "digitalocean" and not args.stack_file
    return is_offered and (args.karpenter or not (args.sandbox or args.in_sandbox))


def digitalocean_token():
    return (os.environ.get("DIGITALOCEAN_TOKEN") or os.environ.get("DIGITALOCEAN_ACCESS_TOKEN", "")).strip()


def _file(variable, default):
    return Path(os.environ.get(variable) or default).expanduser()


def _has_aws_credentials():
    files = (
        _file("AWS_SHARED_CREDENTIALS_FILE", "~/.aws/credentials"),
        _file("AWS_CONFIG_FILE", "~/.aws/config"),
    )
    return (
        any(map(os.environ.get, _AWS_VARIABLES))
        or any(path.is_file() and re.search(_AWS_KEYS, path.read_bytes()) for path in files)
        or os.environ.get("AWS_EC2_METADATA_DISABLED", "").lower() == "false"
    )


def _has_azure_login():
    try:
        profile = (_file("AZURE_CONFIG_DIR", "~/.azure") / "azureProfile.json").read_bytes()
        return bool(json.loads(profile).get("subscriptions"))
    except (OSError, ValueError):
        return False


def _signs_in(cloud):
    """Whether anything looks like a credential, and the programs that this way of signing in needs."""
    if cloud == "aws":
        return _has_aws_credentials(), ["aws"]
    if cloud == "digitalocean":
        return bool(digitalocean_token()), ["doctl"]
    if any(map(os.environ.get, ("ARM_CLIENT_ID", "AZURE_CLIENT_ID", "ARM_USE_MSI"))):
        return True, []
    return _has_azure_login(), ["az"]


def missing_tools(names):
    return [
        f"`{name}` is not on PATH. Install it: {_TOOLS[name]}" for name in names if not shutil.which(name)
    ]


def check(args):
    """Raises Refusal, with all that is missing."""
    if args.cloud not in CLOUDS:
        given = f"CLOUD is {args.cloud!r}" if args.cloud else "CLOUD is not set"
        raise Refusal(f"{given}. Give CLOUD=aws, CLOUD=azure or CLOUD=digitalocean.")
    if args.stack_file and not os.path.isfile(args.stack_file):  # noqa: PTH113 (Path raises on a long name)
        raise Refusal(f"STACK_FILE is {args.stack_file}, which is not a file.")
    if args.karpenter and not tries_karpenter(args):
        raise Refusal("--karpenter goes only with the small stack on aws or azure.")
    if args.sandbox or args.in_sandbox:
        return
    signs_in, tools = _signs_in(args.cloud)
    problems = [] if signs_in else [f"There are no credentials for {args.cloud}. {_SIGN_IN[args.cloud]}"]
    if problems := problems + missing_tools(["pulumi", *tools]):
        raise Refusal("\n".join([*problems, "To try it with no account, add SANDBOX=1."]))


def refuse(refusal, args):
    outcome = (
        "Nothing was destroyed, so what is left still costs money." if args.clean else "Nothing was made."
    )
    print(f"error: {refusal}\n{outcome}", file=sys.stderr)
    return 2


if __name__ == "__main__":
    given = options()
    try:
        check(given)
    except Refusal as refusal:
        sys.exit(refuse(refusal, given))
