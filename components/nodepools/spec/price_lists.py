"""Downloading a cloud's public price list. Each cloud's `prices` module reads its own format."""

import csv
import json
import time
from collections.abc import Iterator, Mapping
from typing import Any, Protocol

import requests
from requests.adapters import HTTPAdapter, Retry

from nodepools import clouds
from nodepools.spec.files import TooLarge
from nodepools.spec.findings import UserError
from nodepools.spec.prices import PriceList

_SECONDS = 60
_ATTEMPTS = 5
_PASSING = (429, 500, 502, 503, 504)
# The real lists are at most a few dozen pages of about 1 MB, or one file of a few hundred MB.
_MAX_PAGES = 500
_MAX_PAGE_BYTES = 8 * 2**20
_MAX_BYTES_OF_PAGES = 128 * 2**20
_MAX_FILE_BYTES = 2 * 2**30
_MAX_LINES = 5_000_000
_MAX_LINE_BYTES = 2**16


class Client:
    """Downloads one list, within limits that count bytes as they are once unpacked."""

    def __init__(self, url: str) -> None:
        self.url, self._session = url.rstrip("/"), requests.Session()
        self._pages = self._bytes = 0
        # urllib3 and requests would each read the whole of an answer that they do not return.
        retry = Retry(_ATTEMPTS - 1, backoff_factor=0.25, respect_retry_after_header=False)
        for scheme in ("https://", "http://"):
            self._session.mount(scheme, HTTPAdapter(max_retries=retry))
        self._session.hooks["response"].append(_close_redirect)

    def page(
        self, url: str, query: Mapping[str, str] | None = None, headers: Mapping[str, str] | None = None
    ) -> Any:
        """One JSON document of a list that has many."""
        self._pages += 1
        if self._pages > _MAX_PAGES:
            raise TooLarge(_MAX_PAGES, "pages")
        with self._get(url, query, headers) as response:
            data = b"".join(_chunks(response, _MAX_PAGE_BYTES, "bytes a page"))
        self._bytes += len(data)
        if self._bytes > _MAX_BYTES_OF_PAGES:
            raise TooLarge(_MAX_BYTES_OF_PAGES, "bytes")
        return json.loads(data)

    def lines(self, url: str) -> Iterator[bytes]:
        """The lines of a very large file, but for the empty ones."""
        rest, count = b"", 0
        with self._get(url) as response:
            for chunk in _chunks(response, _MAX_FILE_BYTES, "bytes"):
                *lines, rest = (rest + chunk).split(b"\n")
                if len(rest) > _MAX_LINE_BYTES or (lines and len(lines[0]) > _MAX_LINE_BYTES):
                    raise TooLarge(_MAX_LINE_BYTES, "bytes a line")
                if (count := count + len(lines)) > _MAX_LINES:
                    raise TooLarge(_MAX_LINES, "lines")
                yield from filter(bytes.strip, lines)
        yield from filter(bytes.strip, [rest])

    def _get(
        self, url: str, query: Mapping[str, str] | None = None, headers: Mapping[str, str] | None = None
    ) -> requests.Response:
        """Repeats a request that was throttled or met a server error, and honours `Retry-After`."""
        for attempt in range(1, _ATTEMPTS + 1):
            response = self._session.get(url, params=query, headers=headers, stream=True, timeout=_SECONDS)
            if response.status_code not in _PASSING or attempt == _ATTEMPTS:
                break
            response.close()
            asked = response.headers.get("Retry-After", "")
            time.sleep(min(int(asked), _SECONDS) if asked.isdecimal() else 0.25 * 2**attempt)
        response.raise_for_status()
        return response


class PriceReader(Protocol):
    """A cloud's `prices` module."""

    URL: str

    def read(self, client: Client, region: str) -> PriceList: ...


def _close_redirect(response: requests.Response, **_: object) -> None:
    if response.is_redirect:
        response.close()


def _chunks(response: requests.Response, limit: int, things: str) -> Iterator[bytes]:
    size = 0
    for chunk in response.iter_content(_MAX_LINE_BYTES):
        if (size := size + len(chunk)) > limit:
            raise TooLarge(limit, things)
        yield chunk


def download(cloud: str, region: str, url: str | None = None) -> PriceList:
    """`url` replaces the address of the cloud's server. Raises UserError unless the whole list arrives."""
    reader = clouds.get(cloud).price_reader()
    client = Client(url or reader.URL)
    try:
        found = reader.read(client, region)
    except requests.HTTPError as error:
        status = error.response.status_code
        advice = {401: "check the token", 403: "check the region's name", 404: "check the region's name"}
        why = f"it answered {status}; {advice.get(status, 'try again later')}"
    except TooLarge as error:
        why = f"its answer is {error}; check the address and any proxy"
    except (json.JSONDecodeError, RecursionError, csv.Error, LookupError, TypeError, AttributeError):
        why = "its answer is not a price list; check the address and any proxy"
    except requests.RequestException as error:
        # Their text can quote a header, and so a token.
        why = f"the download failed ({type(error).__name__}); check the address and the network"
    except ValueError:
        why = "it holds too many prices, or a price or a date that cannot be read; try again later"
    else:
        if found.usd_per_hour:
            return found
        why = "it lists none for that region; check the region's name"
    raise UserError(f"cannot get the prices of {cloud} {region} from {client.url}: {why}")
