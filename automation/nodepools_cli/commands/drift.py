"""`nodepools drift`."""

import argparse

from nodepools_cli.commands import common, surveys

add_arguments = common.add_fleet_arguments


def run(args: argparse.Namespace) -> int:
    from nodepools.spec.hints import printable
    from nodepools_cli.api import Stack
    from nodepools_cli.render.surveys import not_deployed

    outcomes = surveys.take(args, Stack.drift)
    if args.format == "json":
        surveys.print_json(outcomes, "drift")
    else:
        for item in outcomes:
            lines = [*map(str, item.value or ()), *not_deployed(item)]
            for line in lines if lines or item.error else ["no drift"]:
                print(printable(f"{item.stack}: {line}"))
    if common.print_errors(outcomes):
        return 1
    return 3 if any(item.value for item in outcomes) else 0
