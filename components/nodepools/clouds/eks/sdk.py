"""Calls to AWS through boto3, for what pulumi-aws cannot look up or do."""

import asyncio
import threading
from typing import Any

from nodepools.clouds.eks import identity
from nodepools.kube.deadline import Transient
from nodepools.spec import UserError

_TRANSIENT_CODES = (
    "Throttl",
    "TooManyRequests",
    "RequestLimitExceeded",
    "ResourceContention",
    "ResourceInUse",
    "ScalingActivityInProgress",
)


class Sdk:
    """Signs in as the provider does. Make one for each task, since an assumed role lasts only an hour.

    With `attempts=1` boto3 repeats no request, which suits calls that must not take effect twice.
    """

    def __init__(self, settings: identity.Settings, region: str, attempts: int = 3) -> None:
        self._settings, self._region, self._attempts = settings, region, attempts
        self._session: Any = None
        self._clients: dict[str, Any] = {}
        self._lock = threading.Lock()  # boto3's clients are safe across threads, and its sessions are not.

    async def call(self, service: str, operation: str, **request: Any) -> dict[str, Any]:
        """AWS's answer. Raises `Transient` if the call is worth repeating, and UserError if not."""
        return await asyncio.to_thread(self._call, service, operation, request)

    async def list_all(self, service: str, operation: str, key: str, **request: Any) -> list[Any]:
        """The items under `key` from every page of an operation that takes a `nextToken`."""
        items: list[Any] = []
        while True:
            page = await self.call(service, operation, **request)
            items += page.get(key, ())
            if not page.get("nextToken"):
                return items
            request["nextToken"] = page["nextToken"]

    def _call(self, service: str, operation: str, request: dict[str, Any]) -> dict[str, Any]:
        from botocore.exceptions import BotoCoreError, ClientError, ConnectionError, HTTPClientError

        try:
            return dict(getattr(self._client(service), operation)(**request))
        except ClientError as error:
            status = error.response.get("ResponseMetadata", {}).get("HTTPStatusCode", 0)
            code = error.response.get("Error", {}).get("Code", "")
            if status in (409, 429) or status >= 500 or code.startswith(_TRANSIENT_CODES):
                raise Transient(str(error)) from None
            raise UserError(str(error)) from None
        except (ConnectionError, HTTPClientError) as error:
            raise Transient(f"calling AWS ({service}): {error}") from None
        except (BotoCoreError, OSError) as error:
            raise UserError(f"calling AWS ({service}): {error}") from None

    def _client(self, service: str) -> Any:
        from botocore.config import Config

        with self._lock:
            if service not in self._clients:
                self._session = self._session or identity.session(self._settings, self._region)
                config = Config(
                    connect_timeout=10, retries={"mode": "standard", "total_max_attempts": self._attempts}
                )
                self._clients[service] = self._session.client(service, config=config)
            return self._clients[service]
