"""Regional prices, and refreshing them from a local server that answers as the clouds' price lists do."""

import csv
import gzip
import io
import itertools
import json
import subprocess
import sys
import threading
from contextlib import suppress
from datetime import date
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, urlsplit

import pytest

from nodepools.spec import UserError
from nodepools.spec.prices import FILE, PriceSource, RegionalPrices
from nodepools_cli.api import ClusterPlan, Plan, PoolPlan
from nodepools_cli.api.cost import Cost, base_cost, pool_cost
from nodepools_cli.main import main
from nodepools_cli.render import headline, markdown
from nodepools_cli.render.plan import layout

STACK = """config:
  nodepools:clusters:
    shop: {cloud: aws, region: eu-west-1, version: "1.35", pools: {app: {size: m5.large}}}
"""
LINUX = {
    "TermType": "OnDemand",
    "Unit": "Hrs",
    "PricePerUnit": "0.1070000000",
    "Currency": "USD",
    "Location Type": "AWS Region",
    "Instance Type": "m5.large",
    "Tenancy": "Shared",
    "Operating System": "Linux",
    "CapacityStatus": "Used",
    "MarketOption": "OnDemand",
    "Pre Installed S/W": "NA",
    "License Model": "No License required",
}
NOT_OURS = [
    {"TermType": "Reserved"},
    {"Tenancy": "Dedicated"},
    {"Operating System": "RHEL"},
    {"Operating System": "Windows", "PricePerUnit": "0.199"},
    {"Operating System": "Windows", "License Model": "Bring your own license"},
    {"Pre Installed S/W": "SQL Web"},
    {"CapacityStatus": "UnusedCapacityReservation"},
    {"MarketOption": "CapacityBlock"},
    {"Location Type": "AWS Outposts"},
]


def aws_list():
    text = io.StringIO()
    about = ["FormatVersion", "Disclaimer", "Publication Date", "Version", "OfferCode"]
    rows = [LINUX, *(LINUX | {"PricePerUnit": "9"} | other for other in NOT_OURS)]
    csv.writer(text, quoting=csv.QUOTE_ALL).writerows(
        [*([name, "2026-11-30T01:02:03Z"] for name in about), LINUX, *(row.values() for row in rows)]
    )
    return text.getvalue()


def azure_item(usd, **fields):
    return {
        "armSkuName": "Standard_D2as_v5",
        "retailPrice": usd,
        "type": "Consumption",
        "unitOfMeasure": "1 Hour",
        "productName": "Virtual Machines Dasv5 Series",
        "skuName": "Standard_D2as_v5",
        "effectiveStartDate": "2024-01-01T00:00:00Z",
    } | fields


AZURE_PAGES = [
    [azure_item(0.5, armSkuName="Standard_D4s_v5"), azure_item(9, effectiveStartDate="2999-01-01T00:00:00Z")],
    [
        azure_item(0.2),
        azure_item(9, effectiveStartDate="2021-11-01T00:00:00Z"),
        azure_item(0.3, productName="Virtual Machines Dasv5 Series Windows"),
        azure_item(9, productName="Virtual Machines Dasv5 Series Windows", skuName="D2as v5 Spot"),
        azure_item(9, productName="Dasv5 Series Cloud Services"),
        azure_item(9, skuName="Standard_D2as_v5 Spot"),
        azure_item(9, skuName="Standard_D2as_v5 Low Priority"),
    ],
]


class Handler(BaseHTTPRequestHandler):
    """Each entry of the server's `faults` spoils one answer; None lets it through."""

    def do_GET(self):
        url = urlsplit(self.path)
        query = {key: value for key, (value,) in parse_qs(url.query).items()}
        if self.server.endless:
            self.never_end(*self.server.endless)
            return
        status, body = self.answer(url.path, query)
        fault = self.server.faults.pop(0) if self.server.faults else None
        if isinstance(fault, int):
            status, body = fault, "{}"
        data = ("<html>Sign in</html>" if fault == "html" else body).encode()
        self.send_response(status)
        self.send_header("Content-Length", str(len(data)))
        self.send_header("Retry-After", "0")
        self.end_headers()
        self.wfile.write(data[:-40] if fault == "cut" else data)

    def never_end(self, status, headers, first, again):
        self.send_response(status)
        for header in headers.items():
            self.send_header(*header)
        self.end_headers()
        with suppress(OSError):
            for part in itertools.chain([first], itertools.repeat(again) if again else ()):
                self.wfile.write(part)

    def answer(self, path, query):
        if path == "/offers/v1.0/aws/AmazonEC2/current/eu-west-1/index.csv":
            return 200, aws_list()
        if path == "/api/retail/prices":
            page = int("$skip" in query)
            known = page or ("'Virtual Machines'" in query["$filter"] and "'westeurope'" in query["$filter"])
            link = f"{self.server.url}{path}?$skip=1000" if known and not page else None
            return 200, json.dumps({"Items": AZURE_PAGES[page] if known else [], "NextPageLink": link})
        if path != "/v2/sizes":
            return 404, "<Error><Code>NoSuchKey</Code></Error>"
        if self.headers["Authorization"] != "Bearer dummy":
            return 401, '{"id": "unauthorized"}'
        first = query["page"] == "1"
        size = {"slug": "s-2vcpu-4gb" if first else "s-4vcpu-8gb", "available": True, "price_hourly": 0.25}
        links = {"pages": {"next": "https://elsewhere.invalid/v2/sizes?page=2"} if first else {"prev": ""}}
        return 200, json.dumps({"sizes": [size | {"regions": ["nyc1" if first else "fra1"]}], "links": links})

    def log_message(self, *args):
        pass


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    (tmp_path / "Pulumi.yaml").write_text("name: shop\nruntime: python\n")
    (tmp_path / "Pulumi.dev.yaml").write_text(STACK)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("DIGITALOCEAN_TOKEN", "dummy")
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr("time.sleep", lambda seconds: None)
    return tmp_path


@pytest.fixture
def server():
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as made:
        made.faults, made.url = [], f"http://127.0.0.1:{made.server_port}"
        made.endless = None
        threading.Thread(target=made.serve_forever, args=(0.01,), daemon=True).start()
        yield made
        made.shutdown()


def refresh(server, cloud, *regions):
    flags = [f"--region={region}" for region in regions]
    return main(["prices", "--refresh", "--cloud", cloud, "--url", server.url, *flags])


def monthly(cloud, region, size):
    usd, source = RegionalPrices(cloud, region).monthly(size)
    return usd and round(usd, 2), source.source, source.region


def test_a_cost_is_for_its_region_or_is_unknown(project):
    assert monthly("azure", "West Europe", "standard_d4s_v5") == (167.9, "shipped", "westeurope")
    assert monthly("azure", "eastus", "Standard_D4s_v5") == (140.16, "shipped", "eastus")
    assert monthly("aws", "us-gov-west-1", "m5.large") == (88.33, "shipped", "us-gov-west-1")
    assert monthly("aws", "eu-west-1", "m5.large") == (None, "unknown", "eu-west-1")
    assert monthly("digitalocean", "fra1", "s-4vcpu-8gb") == (48, "shipped", "any region")
    settings = {"size": ["Standard_D4s_v5"], "min": 1, "max": 2}
    assert pool_cost("azure", settings, "westeurope")[0] == Cost(167.9, 335.8)
    (project / "nodepools.sizes.yaml").write_text("azure: {Standard_D4s_v5: {usdPerHour: 0.1}}")
    assert monthly("azure", "westeurope", "Standard_D4s_v5") == (73, "own", None)


def one_node(size, **settings):
    return {"size": [size], "min": 1, "max": 1, **settings}


def test_a_total_with_an_unknown_part_is_unknown_and_says_how_to_get_it():
    settings = one_node("g4dn.xlarge")
    unknown, sources = pool_cost("aws", settings, "eu-west-1")
    pools = [
        PoolPlan(
            name="app", action="update", cloud_name="app", monthly_usd=Cost(1, 1), monthly_usd_before=Cost()
        ),
        PoolPlan(
            name="gpu", action="create", cloud_name="gpu", monthly_usd=unknown, monthly_usd_before=Cost()
        ),
    ]
    pools[0].prices = [PriceSource("refreshed", "eu-west-1", "2026-11-30")]
    pools[1].prices = sources
    priced = ClusterPlan(
        name="other",
        cloud="azure",
        action="none",
        base_usd=Cost(73, 73),
        base_usd_before=Cost(73, 73),
        pools=[],
    )
    plan = Plan(
        stack="dev",
        clusters=[
            ClusterPlan(
                name="shop",
                cloud="aws",
                action="none",
                base_usd=Cost(73, 73),
                base_usd_before=Cost(73, 73),
                pools=pools,
            ),
            priced,
        ],
    )
    assert headline.headline(plan)[-1].text == (
        "Unknown, as shop/gpu has no price in eu-west-1. Run `nodepools prices --refresh`, or give your own "
        "in nodepools.sizes.yaml."
    )
    assert "Prices for shop: eu-west-1, 2026-11-30." in markdown.comment(layout([plan]))
    assert plan.clusters[0].to_json()["monthlyUsd"] == {"min": None, "max": None}
    assert pools[1].to_json()["prices"] == [{"source": "unknown", "region": "eu-west-1", "dated": None}]


def test_a_size_that_its_regions_list_lacks_is_unknown():
    assert pool_cost("azure", one_node("Standard_A1_v2"), "chilecentral")[0] == Cost(None, None)
    assert pool_cost("aws", one_node("c1.medium"), "us-gov-east-1")[0] == Cost(None, None)


def test_sizes_shows_no_price_of_another_region_but_keeps_their_order(capsys):
    asked = ["sizes", "--cloud=aws", "--cpus=4", "--memory=16", "--limit=2", "--region=sa-east-1"]
    assert main([*asked, "--format=json"]) == 0
    listed = json.loads(capsys.readouterr().out)
    assert [(each["size"], each["usdPerHour"]) for each in listed["sizes"]] == [
        ("t4g.xlarge", None),
        ("t3a.xlarge", None),
    ]
    assert listed["pricesDated"] is None
    assert main(asked) == 0
    out = capsys.readouterr().out
    assert "0.1344" not in out and "nodepools prices --refresh --cloud aws --region sa-east-1" in out


def test_a_spot_pool_costs_anything_up_to_the_on_demand_price():
    assert pool_cost("aws", one_node("m5.large", spot=True), "us-east-1")[0] == Cost(0, 70.08)


@pytest.mark.parametrize(
    ("cloud", "region", "settings", "usd"),
    [
        ("aws", "eu-west-1", one_node("m5.large", os="windows"), 145.27),
        ("aws", "eu-west-1", one_node("m5.large", **{"aws.amiType": "WINDOWS_CORE_2022_x86_64"}), 145.27),
        ("azure", "westeurope", one_node("Standard_D2as_v5", os="windows"), 219),
    ],
)
def test_a_windows_pool_costs_its_licence_too(server, cloud, region, settings, usd):
    assert pool_cost(cloud, settings, region)[0] == pool_cost(cloud, settings)[0] == Cost(None, None)
    assert refresh(server, cloud, region) == 0
    assert pool_cost(cloud, settings, region)[0] == Cost(usd, usd)


@pytest.mark.parametrize(
    ("spec", "usd"),
    [
        ({"cloud": "aws", "region": "sa-east-1"}, 73),
        ({"cloud": "aws", "region": "cn-north-1"}, None),
        ({"cloud": "aws", "region": "us-east-1", "version": "1.32"}, 438),
        ({"cloud": "aws", "region": "us-east-1", "version": "1.32", "aws": {"supportType": "standard"}}, 73),
        ({"cloud": "azure", "region": "West Europe", "azure": {"tier": "standard"}}, 73),
        ({"cloud": "azure", "region": "usgovvirginia", "azure": {"tier": "standard"}}, None),
        ({"cloud": "azure", "region": "usgovvirginia"}, 0),
    ],
)
def test_the_control_plane(spec, usd):
    assert base_cost(spec) == Cost(usd, usd)


def test_no_linux_price_is_the_windows_rate_that_its_source_mixes_in():
    """The Retail Prices API had 0.192 for Linux and 0.21 for Windows on 2026-08-01."""
    assert monthly("azure", "italynorth", "Standard_B4s_v2")[0] in (None, 140.16)


def test_a_refresh_reads_every_page_and_only_linux_on_demand(server, capsys):
    assert main(["prices"]) == 0
    assert capsys.readouterr().out == "aws eu-west-1: unknown; run `nodepools prices --refresh`\n"
    server.faults = [503, None, None, 429, None, None, 429, 500]
    assert refresh(server, "aws") == 0
    assert capsys.readouterr().out == "aws eu-west-1: refreshed, 2026-11-30\n"
    assert refresh(server, "azure", "West Europe") == refresh(server, "digitalocean", "fra1") == 0
    assert monthly("aws", "eu-west-1", "m5.large") == (78.11, "refreshed", "eu-west-1")
    assert monthly("aws", "eu-west-1", "t3.medium") == (None, "unknown", "eu-west-1")
    assert monthly("azure", "westeurope", "Standard_D4s_v5") == (365, "refreshed", "westeurope")
    assert monthly("azure", "westeurope", "Standard_D2as_v5") == (146, "refreshed", "westeurope")
    assert monthly("digitalocean", "fra1", "s-4vcpu-8gb") == (168, "refreshed", "fra1")
    assert monthly("digitalocean", "fra1", "s-2vcpu-4gb")[1] == "shipped"
    capsys.readouterr()
    assert main(["sizes", "D2as_v5", "--cloud=azure", "--region=westeurope", "--format=json"]) == 0
    listed = json.loads(capsys.readouterr().out)
    assert (listed["pricesDated"], listed["sizes"][0]["usdPerHour"]) == (str(date.today()), 0.2)


@pytest.mark.parametrize(
    ("cloud", "regions", "faults", "words"),
    [
        ("aws", ["eu-west-1", "eu-west-9"], [], "answered 404; check the region's name"),
        ("aws", ["eu-west-1"], ["cut"], "the download failed"),
        ("aws", ["eu-west-1"], ["html"], "not a price list"),
        ("aws", ["../x"], [], "not a region's name"),
        ("azure", ["westeurop"], [], "lists none for that region"),
        ("azure", ["westeurope"], [None, *[429] * 5], "answered 429; try again later"),
        ("azure", ["westeurope"], [None, "html"], "not a price list"),
        ("azure", ["westeurope"], [200], "not a price list"),
        ("digitalocean", ["fra1"], [None, 401], "answered 401; check the token"),
    ],
)
def test_a_failed_refresh_leaves_the_file_as_it_was(server, project, capsys, cloud, regions, faults, words):
    assert refresh(server, "digitalocean", "nyc1") == 0
    before, server.faults = (project / FILE).read_bytes(), list(faults)
    assert refresh(server, cloud, *regions) == 1
    assert words in capsys.readouterr().err and (project / FILE).read_bytes() == before


def test_a_token_is_needed_and_never_shown(server, monkeypatch, capsys):
    monkeypatch.setenv("DIGITALOCEAN_TOKEN", "very\nsecret")
    assert refresh(server, "digitalocean", "fra1") == 1
    assert "secret" not in capsys.readouterr().err
    for name in ("DIGITALOCEAN_TOKEN", "DIGITALOCEAN_ACCESS_TOKEN"):
        monkeypatch.delenv(name, raising=False)
    assert refresh(server, "digitalocean", "fra1") == 1
    assert "set DIGITALOCEAN_TOKEN" in capsys.readouterr().err


def test_the_saved_file_reads_alike_from_windows_and_names_its_faults(server, project):
    assert refresh(server, "aws") == 0
    text = (project / FILE).read_text()
    for encoding in ("utf-8-sig", "utf-16"):
        (project / FILE).write_bytes(text.replace("\n", "\r\n").encode(encoding))
        assert monthly("aws", "eu-west-1", "m5.large")[0] == 78.11
    for broken, words in [
        (text.replace("m5", "\xe95").encode("latin-1"), "not UTF-8"),
        (text.replace("0.107", "-1").encode(), "m5.large: .*greater than 0"),
        (f"<<<<<<< HEAD\n{text}".encode(), "Invalid JSON"),
    ]:
        (project / FILE).write_bytes(broken)
        with pytest.raises(UserError, match=f"{FILE}: .*{words}"):
            RegionalPrices("aws", "eu-west-1")


def capped(*arguments):
    """What the command says as it refuses, with 2 GB of memory."""
    command = [sys.executable, "-c", "import sys; from nodepools_cli.main import main; sys.exit(main())"]
    limited = ["sh", "-c", 'ulimit -v 2000000; exec "$@"', "sh", *command, *arguments]
    done = subprocess.run(limited, capture_output=True, text=True, timeout=120, check=False)
    assert done.returncode == 1 and "Traceback" not in done.stderr, done.stderr[-500:]
    return done.stderr


def one_list(prices, region="eu-west-1"):
    return f'{{"aws": {{"{region}": {{"dated": "2026-01-01", "usdPerHour": {{{prices}}}}}}}}}'


BAD_FILES = {
    "nested": (lambda: "[" * 200_000, "nested too deeply"),
    "many": (lambda: "[" + "{}," * 5_000_000 + "{}]", "more than 500,000"),
    "all wrong": (lambda: one_list(",".join(f'"{n}":0' for n in range(400_000)), "r" * 10**6), "20,000"),
    "twice": (lambda: one_list('"m5.large": 1, "M5.large": 2'), "twice"),
}


@pytest.mark.slow
@pytest.mark.parametrize("case", [*BAD_FILES, "endless"])
def test_a_saved_file_past_a_limit_is_refused(project, case):
    if case == "endless":
        (project / FILE).symlink_to("/dev/zero")
        assert "larger than 16,777,216 bytes" in capped("prices")
    else:
        text, words = BAD_FILES[case]
        (project / FILE).write_text(text())
        said = capped("prices")
        assert words in said and len(said) < 1000


ZIPPED = {"Content-Encoding": "gzip"}
BAD_ANSWERS = {
    "one line": ("aws", lambda url: (200, {}, b"", b"x" * 2**16), "a line"),
    "empty lines": ("aws", lambda url: (200, {}, aws_list().encode(), b"\n" * 2**16), "lines"),
    "rows": (
        "aws",
        lambda url: (200, {}, aws_list().encode(), aws_list().splitlines(True)[6].encode() * 500),
        "rows",
    ),
    "zipped line": ("aws", lambda url: (200, ZIPPED, b"", gzip.compress(b"x" * 2**26)), "a line"),
    "page": ("azure", lambda url: (200, {}, b"[", b"0," * 2**16), "larger than"),
    "zipped page": (
        "digitalocean",
        lambda url: (200, ZIPPED, b"", gzip.compress(b" " * 2**26)),
        "larger than",
    ),
    "nested": ("azure", lambda url: (200, {}, b"[" * 200_000, b""), "not a price list"),
    "pages": (
        "azure",
        lambda url: (200, {}, json.dumps({"Items": [], "NextPageLink": url}).encode(), b""),
        "pages",
    ),
    "numbered pages": (
        "digitalocean",
        lambda url: (200, {}, b'{"sizes":[],"links":{"pages":{"next":"x"}}}', b""),
        "pages",
    ),
    "redirect": ("azure", lambda url: (302, {"Location": url}, b"", b"x" * 2**16), "TooManyRedirects"),
    "error": ("azure", lambda url: (503, {"Retry-After": "0"}, b"", b"x" * 2**16), "answered 503"),
}


@pytest.mark.slow
@pytest.mark.parametrize("case", BAD_ANSWERS)
def test_a_download_past_a_limit_is_refused(server, project, case):
    cloud, answer, words = BAD_ANSWERS[case]
    server.endless = answer(server.url)
    assert words in capped("prices", "--refresh", f"--cloud={cloud}", "--region=r1", f"--url={server.url}")
    assert not (project / FILE).exists()
