"""Azure's Retail Prices API, which needs no sign-in."""

from datetime import date
from typing import Any

from nodepools.spec.price_lists import Client
from nodepools.spec.prices import PriceList

URL = "https://prices.azure.com"
_CLOUD_SERVICES = ("Cloud Services", "CloudServices")
"""These share their `armSkuName` with the virtual machine."""


def _is_on_demand(item: dict[str, Any]) -> bool:
    return (
        (item["type"], item["unitOfMeasure"]) == ("Consumption", "1 Hour")
        and not any(name in item["productName"] for name in _CLOUD_SERVICES)
        and not item["skuName"].endswith((" Spot", " Low Priority"))
        and bool(item["armSkuName"] and item["retailPrice"])
    )


def read(client: Client, region: str) -> PriceList:
    # The filter's values are case-sensitive.
    wanted = (
        f"serviceName eq 'Virtual Machines' and priceType eq 'Consumption' and armRegionName eq '{region}'"
    )
    today = date.today()
    linux: dict[str, tuple[str, float]] = {}
    windows: dict[str, tuple[str, float]] = {}
    page = client.page(f"{client.url}/api/retail/prices", {"$filter": wanted})
    while True:
        for item in filter(_is_on_demand, page["Items"]):
            prices = windows if "Windows" in item["productName"] else linux
            # A meter is listed once for each of its prices, past and announced. The latest begun wins.
            size, begins = item["armSkuName"].lower(), item["effectiveStartDate"][:10]
            if prices.get(size, ("",))[0] <= begins <= str(today):
                prices[size] = begins, float(item["retailPrice"])
        if not page.get("NextPageLink"):
            break
        page = client.page(page["NextPageLink"])
    return PriceList(
        dated=today,
        usd_per_hour={size: usd for size, (_, usd) in linux.items()},
        windows_usd_per_hour={size: usd for size, (_, usd) in windows.items()},
    )
