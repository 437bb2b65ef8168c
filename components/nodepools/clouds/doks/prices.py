"""DigitalOcean's list of sizes. It needs a token, and gives each size one price for all of its regions."""

import os
from datetime import date
from itertools import count

from nodepools.spec.findings import UserError
from nodepools.spec.price_lists import Client
from nodepools.spec.prices import PriceList

URL = "https://api.digitalocean.com"


def read(client: Client, region: str) -> PriceList:
    if not (token := os.environ.get("DIGITALOCEAN_TOKEN") or os.environ.get("DIGITALOCEAN_ACCESS_TOKEN")):
        raise UserError(
            "DigitalOcean lists its prices only to a token with sizes:read; set DIGITALOCEAN_TOKEN"
        )
    headers = {"Authorization": f"Bearer {token.strip()}"}
    prices: dict[str, float] = {}
    # Pages are asked for by number, so that the token never follows a link to another host.
    for number in count(1):
        page = client.page(f"{client.url}/v2/sizes", {"per_page": "200", "page": str(number)}, headers)
        prices |= {
            size["slug"]: float(size["price_hourly"])
            for size in page["sizes"]
            if size["available"] and region in size["regions"] and size["price_hourly"]
        }
        if "next" not in page.get("links", {}).get("pages", {}):
            break
    return PriceList(dated=date.today(), usd_per_hour=prices)
