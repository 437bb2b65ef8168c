"""The AWS Price List's file for EC2 in one region. It is public and very large, so it is read as a stream."""

import csv
from datetime import date
from itertools import islice

from nodepools.spec.files import TooLarge
from nodepools.spec.price_lists import Client
from nodepools.spec.prices import PriceList

URL = "https://pricing.us-east-1.amazonaws.com"
_LINES_BEFORE_THE_HEADINGS = 5
_MAX_CANDIDATES = 200_000
_RESERVED = b'"Reserved"'
_ON_DEMAND = {
    "TermType": "OnDemand",
    "MarketOption": "OnDemand",
    "Unit": "Hrs",
    "Currency": "USD",
    "Location Type": "AWS Region",
    "Tenancy": "Shared",
    "Pre Installed S/W": "NA",
    "CapacityStatus": "Used",
    "License Model": "No License required",  # With Windows, that means that the licence is included.
}


def read(client: Client, region: str) -> PriceList:
    lines = client.lines(f"{client.url}/offers/v1.0/aws/AmazonEC2/current/{region}/index.csv")
    about = {row[0]: row[1] for row in map(_cells, islice(lines, _LINES_BEFORE_THE_HEADINGS))}
    dated = date.fromisoformat(about["Publication Date"][:10])
    headings = _cells(next(lines, b""))
    by_system: dict[str, dict[str, float]] = {"Linux": {}, "Windows": {}}
    # Parsing takes far longer than this look at the bytes, which leaves a few rows in a hundred.
    candidates = (line for line in lines if b"Shared" in line and b"Used" in line and _RESERVED not in line)
    for number, line in enumerate(candidates):
        if number == _MAX_CANDIDATES:
            raise TooLarge(_MAX_CANDIDATES, "rows of on-demand prices")
        row = dict(zip(headings, _cells(line), strict=False))
        prices = by_system.get(row["Operating System"])
        wanted = all(row[column] == value for column, value in _ON_DEMAND.items())
        if prices is not None and wanted and (usd := float(row["PricePerUnit"])):
            prices[row["Instance Type"][:101]] = usd  # `PriceList` refuses a name that long.
    return PriceList(dated=dated, usd_per_hour=by_system["Linux"], windows_usd_per_hour=by_system["Windows"])


def _cells(line: bytes) -> list[str]:
    return next(csv.reader([line.decode()]), [])
