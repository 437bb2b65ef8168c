"""The command line's grammar and help. A subcommand's module loads only when it is asked for."""

import argparse
import importlib
from collections.abc import Sequence
from typing import Any, NoReturn

COMMANDS = {
    "validate": "check stack files, offline",
    "plan": "show what `up` would do to pools, cost and workloads",
    "up": "preview under the policy pack, then deploy",
    "status": "list the live pools",
    "nodes": "list the nodes, or replace a bad one",
    "drift": "find pools changed, added or deleted by hand",
    "outdated": "find newer versions, node images and add-ons, and the edits that take them",
    "destroy": "delete a stack's clusters and pools",
    "recover": "unlock a stack and settle what a killed run left pending",
    "kubeconfig": "print or save a cluster's credentials",
    "fit": "say where workloads would run",
    "rightsize": "find the cheapest size and count for each pool",
    "sizes": "look up machine sizes and prices",
    "prices": "show which prices each region has, or download today's",
    "stacks": "list the project's stacks, also as a CI matrix",
    "import": "print a stack file made from Terraform or eksctl",
    "init": "start a project, or add a stack to one",
    "sandbox": "run a command against the local stand-in clouds",
    "completion": "print the script that completes these commands in a shell",
}
_MODULES = {
    **dict.fromkeys(("up", "destroy"), "changes"),
    **dict.fromkeys(("status", "drift", "outdated"), "surveys"),
    "import": "import_",
}
"""For the commands whose module is not named after them."""
_EXAMPLES = {
    "": ["init clusters --cloud eks", "up --stack dev --sandbox", "plan --help"],
    "validate": ["validate", "validate Pulumi.prod.yaml --strict"],
    "plan": ["plan --stack prod", "plan --all --format markdown"],
    "up": ["up --stack dev --sandbox", "up --all --parallel 2 --yes"],
    "status": ["status --stack prod"],
    "nodes": ["nodes --stack prod --cluster main"],
    "nodes replace": ["nodes replace ip-10-0-1-23.ec2.internal --stack prod"],
    "drift": ["drift --all --format json"],
    "outdated": ["outdated --stack prod", "outdated --all --fail-on support"],
    "destroy": ["destroy --stack dev --sandbox"],
    "recover": ["recover --stack prod"],
    "kubeconfig": ["kubeconfig --stack prod --cluster main --output kubeconfig"],
    "fit": ["fit manifests/ --stack prod --cluster main"],
    "rightsize": ["rightsize --stack prod --cluster main", "rightsize manifests/ --headroom 20"],
    "sizes": ["sizes --cloud eks --cpus 4 --memory 16 --region us-east-1"],
    "prices": ["prices", "prices --refresh --cloud aks --region westeurope"],
    "stacks": ["stacks", "stacks --production --format json"],
    "import": ["import cluster.yaml"],
    "init": ["init clusters --cloud aks", "init . --stack prod-eu --extends shared.yaml"],
    "sandbox": ["sandbox exec --stack dev -- kubectl get nodes"],
    "sandbox exec": ["sandbox exec --stack dev -- kubectl get nodes", "sandbox exec -- pulumi preview"],
    "sandbox fault": ["sandbox fault delay --resource pool --seconds 10", "sandbox fault clear"],
    "sandbox publish": ["sandbox publish image"],
    "sandbox account": ["sandbox account KubeletDisk on"],
    "sandbox limit": ["sandbox limit g6.xlarge 8"],
    "sandbox edit": ["sandbox edit my-cluster app --count 5"],
    "completion": ["completion bash"],
}
# What Pulumi, Terraform and eksctl call the same thing.
_OTHER_NAMES = {"preview": "plan", "diff": "plan", "apply": "up", "deploy": "up", "delete": "destroy"}


class _ParserWithExamples(argparse.ArgumentParser):
    """Ends its help with examples. argparse makes every subcommand's parser of this class too."""

    def __init__(self, *, prog: str, epilog: str = "", **options: Any) -> None:
        examples = "".join(f"\n  nodepools {line}" for line in _EXAMPLES[prog.partition(" ")[2]])
        super().__init__(
            prog=prog,
            epilog=f"examples:{examples}\n\n{epilog}",
            formatter_class=argparse.RawDescriptionHelpFormatter,
            **options,
        )


class _Version(argparse.Action):
    """argparse's own action would look the version up on every run."""

    def __call__(self, parser: argparse.ArgumentParser, *_: Any, **__: Any) -> NoReturn:
        from importlib import metadata

        print(f"nodepools {metadata.version('nodepools')}")
        parser.exit()


def build_parser(commands: Sequence[str]) -> argparse.ArgumentParser:
    """The parser, with the flags of `commands`. Each module has `add_arguments(parser)` and `run(args)`."""
    parser = _ParserWithExamples(
        prog="nodepools",
        description="Kubernetes clusters with purpose-built node pools on AKS, EKS and DOKS.",
        epilog="exit status:\n  0 fine, 1 findings or failure, 2 wrong usage, 3 drift or outdated,\n"
        "  130 or 143 interrupted",
    )
    parser.add_argument("--version", action=_Version, nargs=0, help="show the version and exit")
    subparsers = parser.add_subparsers(dest="subcommand", required=True, metavar="COMMAND")
    for name, summary in COMMANDS.items():
        subparser = subparsers.add_parser(name, help=summary, description=summary[0].upper() + summary[1:])
        if name in commands:
            module = importlib.import_module(f"nodepools_cli.commands.{_MODULES.get(name, name)}")
            subparser.set_defaults(subcommand=name, run=module.run, usage_error=subparser.error)
            module.add_arguments(subparser)
    return parser


def parse(argv: Sequence[str]) -> argparse.Namespace:
    parser = build_parser(argv[:1])
    if argv and (word := argv[0]) not in COMMANDS and not word.startswith("-"):
        from difflib import get_close_matches

        close = [_OTHER_NAMES[word]] if word in _OTHER_NAMES else get_close_matches(word.lower(), COMMANDS)
        fix = f"did you mean {close[0]}?" if close else "`nodepools --help` lists them"
        parser.error(f"there is no command {word!r}; {fix}")
    return parser.parse_args(argv)
