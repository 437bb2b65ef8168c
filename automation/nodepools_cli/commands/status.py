"""`nodepools status`."""

import argparse

from nodepools_cli.commands import common, surveys

add_arguments = common.add_fleet_arguments


def run(args: argparse.Namespace) -> int:
    from nodepools_cli.api import Stack
    from nodepools_cli.render import terminal
    from nodepools_cli.render.surveys import absences

    outcomes = surveys.take(args, Stack.status)
    if args.format == "json":
        surveys.print_json(outcomes, "clusters")
    else:
        for item in outcomes:
            for sentence in absences(item):
                print(sentence)
            if item.value:
                terminal.show_status(terminal.console(), item.stack, item.value)
    return int(common.print_errors(outcomes))
