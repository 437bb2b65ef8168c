"""`nodepools sizes`: look up machines, the cheapest first."""

import argparse
import json
import math
from dataclasses import asdict
from fnmatch import fnmatchcase

from pydantic.alias_generators import to_camel

from nodepools.spec.catalog import Machine, SizeCatalog
from nodepools.spec.karpenter import is_pattern
from nodepools.spec.prices import REFRESH, PriceSource, RegionalPrices
from nodepools_cli.commands import common


def _amount(text: str) -> float:
    try:
        number = float(text)
    except ValueError:
        number = -1
    if not 0 <= number < math.inf:
        raise argparse.ArgumentTypeError(f"{text!r} is not a number of 0 or more")
    return number


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "name",
        nargs="?",
        default="",
        help="only sizes whose names contain this, or match a pattern like m7i.*",
    )
    common.add_cloud_argument(parser, "the cloud", required=True)
    parser.add_argument("--region", help="give this region's prices, or ? where they are not known")
    parser.add_argument("--cpus", type=_amount, default=0, help="at least this many vCPUs")
    parser.add_argument("--memory", type=_amount, default=0, metavar="GIB", help="at least this much memory")
    parser.add_argument("--gpus", type=_amount, default=0, help="at least this many GPUs")
    parser.add_argument("--arch", type=str.lower, choices=("amd64", "arm64"))
    parser.add_argument("--limit", type=_amount, default=20, help="how many to list; 0 for all (default 20)")
    parser.add_argument("--format", choices=("text", "json"), default="text")


def _matches(machine: Machine, args: argparse.Namespace) -> bool:
    figures = (machine.vcpus, args.cpus), (machine.memory_gib, args.memory), (machine.gpus, args.gpus)
    pattern = args.name if is_pattern(args.name) else f"*{args.name}*"
    return (
        fnmatchcase(machine.size.lower(), pattern.lower())
        and args.arch in (None, machine.arch)
        and all((has or 0) >= wanted for has, wanted in figures)
    )


def _row(machine: Machine, source: PriceSource, usual: PriceSource) -> list[str]:
    def figure(number: float | None) -> str:
        return "?" if number is None else f"{number:g}"

    remarks = ["burstable"] if machine.burstable else []
    if source != usual:
        remarks.append(str(source))
    return [
        machine.size,
        figure(machine.vcpus),
        figure(machine.memory_gib),
        machine.arch or "?",
        f"{figure(machine.gpus)} {machine.gpu_vendor or ''}".strip(),
        "?" if machine.usd_per_hour is None else f"{machine.usd_per_hour:.4f}",
        "; ".join(remarks),
    ]


def _rank(machine: Machine, prices: RegionalPrices) -> tuple[bool, float, str]:
    """Sizes with no price in the region come last, in the order that they have in the reference region."""
    usd = prices.priced(machine)[0].usd_per_hour
    if usd is None:
        return True, machine.usd_per_hour or math.inf, machine.size
    return False, usd, machine.size


def run(args: argparse.Namespace) -> int:
    prices = RegionalPrices(args.cloud, args.region)
    matching = [item for item in SizeCatalog().machines(args.cloud).values() if _matches(item, args)]
    matching.sort(key=lambda item: _rank(item, prices))
    found = list(map(prices.priced, matching))
    shown = found[: int(args.limit) or None]
    if args.format == "json":
        sizes = [
            {to_camel(key): value for key, value in asdict(machine).items()} | {"prices": asdict(source)}
            for machine, source in shown
        ]
        result = {"pricesDated": prices.source.dated, "matches": len(found), "sizes": sizes}
        print(json.dumps(result, indent=2))
    elif not found:
        print("No size matches; ask for less.")
    else:
        from nodepools_cli.render.document import Table

        rows = [_row(*item, prices.source) for item in shown]
        common.show(args, [Table(("Size", "vCPUs", "GiB", "Arch", "GPUs", "USD/hour", ""), rows)])
        about = f"List prices: {prices.source}"
        if prices.source.source == "unknown":
            about = f"For prices, run `{REFRESH} --cloud {args.cloud} --region {prices.region}`"
        print(f"{len(shown)} of {len(found)}. {about}.")
    return 0
