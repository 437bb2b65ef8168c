"""`nodepools drift`."""

import argparse

from nodepools_cli.commands import common, surveys

add_arguments = common.add_fleet_arguments


def run(args: argparse.Namespace) -> int:
    from nodepools_cli.api import Stack
    from nodepools_cli.render.surveys import drift

    return surveys.run(args, Stack.drift, "drift", drift, lambda found: True)
