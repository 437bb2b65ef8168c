"""`nodepools prices`: which prices each region has, and getting today's."""

import argparse
import json
import re
import sys
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path

from nodepools.spec import UserError, policy_config, prices, stackfile
from nodepools.spec.catalog import SizeCatalog
from nodepools_cli.commands import common
from nodepools_cli.project_files import stack_files


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--refresh", action="store_true", help=f"download the clouds' public price lists into {prices.FILE}"
    )
    common.add_cloud_argument(parser, "only this cloud")
    parser.add_argument(
        "--region", action="append", default=[], help="with --cloud; default, those of the project's clusters"
    )
    parser.add_argument("--url", help="with --cloud, a mirror of its price server")
    parser.add_argument("--format", choices=("text", "json"), default="text")


def _regions_in_use() -> Iterator[tuple[str, str]]:
    for path in stack_files(Path.cwd()).values():
        stack = stackfile.load(path)
        stack.raise_errors(policy_config.ERROR_CODE)
        yield from ((item.spec.cloud, item.spec.region) for item in stack.clusters.values())


def _regions(args: argparse.Namespace) -> list[tuple[str, str]]:
    found = [(args.cloud, region) for region in args.region] or _regions_in_use()
    wanted = sorted(
        {(cloud, prices.region_key(name)) for cloud, name in found if args.cloud in (None, cloud)}
    )
    if not wanted:
        raise UserError("no stack has such a cluster; name a region with --cloud and --region")
    for _, region in wanted:
        if not re.fullmatch(r"[a-z0-9-]+", region):
            raise UserError(f"{region!r} is not a region's name; write it as in a stack file")
    return wanted


def run(args: argparse.Namespace) -> int:
    if (args.region or args.url) and not args.cloud:
        args.usage_error("--region and --url need --cloud")
    if args.url and not args.refresh:
        args.usage_error("--url needs --refresh")
    regions = _regions(args)
    if args.refresh:
        from nodepools.spec.price_lists import download

        catalog = SizeCatalog()
        prices.saved(catalog)  # A malformed file stops it before the downloads, which can take minutes.
        lists = {}
        for cloud, region in regions:
            print(f"Downloading the prices of {cloud} {region} ...", file=sys.stderr)
            lists[cloud, region] = download(cloud, region, args.url)
        print(f"Wrote {prices.save(catalog, lists)}. Commit it, so that every plan uses it.", file=sys.stderr)
    sources = {(cloud, region): prices.RegionalPrices(cloud, region).source for cloud, region in regions}
    if args.format == "json":
        rows = [{"cloud": key[0], "region": key[1], "prices": asdict(item)} for key, item in sources.items()]
        print(json.dumps({"regions": rows}, indent=2))
    else:
        for (cloud, region), item in sources.items():
            if item.source == "unknown":
                print(f"{cloud} {region}: unknown; run `{prices.REFRESH}`")
            else:
                print(f"{cloud} {region}: {item.source}, {item.dated}")
    return 0
