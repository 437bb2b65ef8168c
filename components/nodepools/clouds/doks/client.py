"""DigitalOcean's API, for what the provider cannot do: list pools and upgrades, tag a pool, delete a node.

Importing pydo, the official SDK, costs time and memory, so only the deletion of nodes uses it.
"""

import asyncio
import os
import threading
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any
from urllib.parse import urljoin

import requests
from requests.adapters import HTTPAdapter, Retry

from nodepools.clouds.doks import profiles, sign_in
from nodepools.clouds.doks.settings import DigitalOceanPool
from nodepools.discovery import names
from nodepools.discovery.client import CloudClient
from nodepools.discovery.cluster_settings import ClusterSettings
from nodepools.discovery.live import CLOSED, LiveCluster, LivePool, is_closed, tag_map, taint_list
from nodepools.discovery.lookups import Lookups
from nodepools.discovery.state import State
from nodepools.kube.deadline import Deadline, Transient, seconds
from nodepools.spec import Cluster, UserError
from nodepools.spec.fields import api_values
from nodepools.spec.resolved import OWNER_TAG

INLINE_TAG = "terraform:default-node-pool"
_NODE_ID_LABEL = "doks.digitalocean.com/node-id"
_BEING_REMOVED = ("draining", "deleting")
_UPDATE_FIELDS = ("name", "count", "labels", "taints", "auto_scale", "min_nodes", "max_nodes")
_RETRIED = (408, 429, 500, 502, 503, 504)
_API, _ACCOUNTS = "https://api.digitalocean.com", "https://cloud.digitalocean.com"
_NUMBERS = {
    "httpRetryMax": ("DIGITALOCEAN_HTTP_RETRY_MAX", 4),
    "httpRetryWaitMin": ("DIGITALOCEAN_HTTP_RETRY_WAIT_MIN", 1),
    "httpRetryWaitMax": ("DIGITALOCEAN_HTTP_RETRY_WAIT_MAX", 30),
    "requestsPerSecond": ("DIGITALOCEAN_REQUESTS_PER_SECOND", 0),
}
"""The provider's settings for retries and its rate, each with its variable and its default."""


def tag_list(tags: dict[str, str]) -> list[str]:
    return sorted(f"{key}:{value}" if value else key for key, value in tags.items())


def _own_tags(tags: list[str] | None) -> list[str]:
    """A resource's tags, without those that DigitalOcean adds."""
    return [tag for tag in tags or () if tag.partition(":")[0] != "k8s"]


class _NotFound(UserError):
    """DigitalOcean has no such resource."""


def _failure(status: int, request: str, body: str, retry_after: str | None) -> UserError:
    problem = f"DigitalOcean answered {status} to {request}: {body[:300]}"
    if status in (*_RETRIED, 409):
        return Transient(problem, seconds(retry_after))
    if status == 404:
        return _NotFound(problem)
    return UserError(problem + ("; check the token and its scopes" if status in (401, 403) else ""))


def _number(settings: Mapping[str, Any], key: str) -> float:
    variable, default = _NUMBERS[key]
    try:
        return float(settings.get(key) or os.environ.get(variable) or default)
    except ValueError:
        raise UserError(f"`digitalocean:{key}`, or else {variable}, must be a number") from None


class DoksClient(CloudClient):
    """DOKS lets clusters and pools be renamed, so ours are found by owner tag and by id."""

    def __init__(self, cluster: Cluster, lookups: Lookups, state: State) -> None:
        self._cluster, self._lookups, self._state = cluster, lookups, state
        self._names = {
            outputs.get("poolId"): name.removesuffix(f"-{cluster.owner}")
            for name, outputs in state.all(names.POOL_COMPONENT).items()
            if name.endswith(f"-{cluster.owner}")
        }
        self._id: str | None = None
        self.token = ""
        self.token_in_environment = False
        """False if it is a setting of the provider, from the stack's config or from the program."""
        self._url, self._retry = "", Retry(0)
        self._interval = self._next_turn = 0.0
        self._turns = threading.Lock()

    async def _sign_in(self) -> None:
        """Take the provider's settings, in its order."""
        settings, env = await self._lookups.settings("token", "apiEndpoint", *_NUMBERS), os.environ
        # The provider's paths are absolute, so one in the endpoint has no effect.
        endpoint = settings.get("apiEndpoint") or env.get("DIGITALOCEAN_API_URL") or _API
        self._url = urljoin(endpoint, "/").rstrip("/")
        self._retry = Retry(
            int(_number(settings, "httpRetryMax")),
            backoff_factor=_number(settings, "httpRetryWaitMin") / 2,
            backoff_max=_number(settings, "httpRetryWaitMax"),
            status_forcelist=_RETRIED,
            raise_on_status=False,
        )
        rate = _number(settings, "requestsPerSecond")
        self._interval = 1 / rate if rate > 0 else 0
        token = settings.get("token") or env.get("DIGITALOCEAN_TOKEN") or env.get("DIGITALOCEAN_ACCESS_TOKEN")
        self.token, self.token_in_environment = (token or "").strip(), "token" not in settings
        if not self.token:
            raise UserError(sign_in.NO_TOKEN)

    async def _call(self, method: str, path: str, **options: Any) -> Any:
        if not self.token:
            await self._sign_in()
        path = urljoin("/v2/kubernetes/", path)
        return await asyncio.to_thread(self._send, method, self._url, path, self._retry, options)

    async def scopes(self) -> list[str]:
        """The token's scopes, from where doctl reads them. The API's reference lacks that, so it may fail."""
        host = _ACCOUNTS if self._url == _API else self._url
        with suppress(UserError):
            found = await asyncio.to_thread(self._send, "GET", host, "/v1/oauth/token/info", Retry(0), {})
            return list(found.get("scopes") or ())
        return []

    def _wait_for_turn(self) -> None:
        with self._turns:
            time.sleep(max(self._next_turn - time.monotonic(), 0))
            self._next_turn = time.monotonic() + self._interval

    def _send(self, method: str, host: str, path: str, retry: Retry, options: dict[str, Any]) -> Any:
        self._wait_for_turn()
        with requests.Session() as session:
            session.mount(host, HTTPAdapter(max_retries=retry))
            headers = {"Authorization": f"Bearer {self.token}"}
            try:
                response = session.request(method, host + path, headers=headers, timeout=30, **options)
                if response.ok:
                    return None if response.status_code == 204 else response.json()
            except requests.RequestException as error:
                raise self._unreachable(error) from None
        raise _failure(
            response.status_code, f"{method} {path}", response.text, response.headers.get("Retry-After")
        )

    def _unreachable(self, error: Exception) -> Transient:
        return Transient(f"DigitalOcean's API at {self._url} did not answer ({type(error).__name__})")

    async def get_cluster(self) -> LiveCluster | None:
        found: list[dict[str, Any]] = []
        for page in range(1, 1000):
            answer = await self._call("GET", "clusters", params={"page": page, "per_page": 200})
            found += answer.get("kubernetes_clusters") or ()
            if not ((answer.get("links") or {}).get("pages") or {}).get("next"):
                break
        clusters = [_cluster(item, self._names) for item in found]
        ours = [item for item in clusters if item.tags.get(OWNER_TAG) == self._cluster.owner]
        named = [item for item in clusters if item.raw["name"] == self._cluster.name]
        here = [item for item in named if item.region == self._cluster.spec.region]
        matches = (here or named) if self._cluster.spec.existing else (ours or here)
        if len(matches) > 1:
            raise UserError(
                f"{len(matches)} clusters have this one's name or owner tag; change that on all but one"
            )
        self._id = matches[0].id if matches else None
        return matches[0] if matches else None

    async def certificate_authority(self) -> str:
        """The API returns it only with credentials, so this asks for ones that expire after a second."""
        found = await self._call("GET", f"clusters/{self._id}/credentials", params={"expiry_seconds": 1})
        return str(found["certificate_authority_data"])

    async def available_upgrades(self) -> list[str]:
        """The version slugs that the cluster can be upgraded to now."""
        found = await self._call("GET", f"clusters/{self._id}/upgrades")
        return [item["slug"] for item in found.get("available_upgrade_versions") or ()]

    async def offered_versions(self) -> list[str]:
        """The version slugs that a new cluster can have."""
        return [item["slug"] for item in (await self._call("GET", "options"))["options"]["versions"]]

    def bootstrap_pool(self, live: LiveCluster | None) -> LivePool | None:
        pools = live.pools.values() if live else ()
        return next((pool for pool in pools if INLINE_TAG in (pool.raw.get("tags") or ())), None)

    async def _get_pool(self, pool: LivePool) -> dict[str, Any]:
        return dict((await self._call("GET", f"clusters/{self._id}/node_pools/{pool.id}"))["node_pool"])

    async def _find_pool(self, pool: LivePool) -> dict[str, Any] | None:
        try:
            return await self._get_pool(pool)
        except _NotFound:
            return None

    async def _update_pool(self, now: dict[str, Any], **edits: Any) -> None:
        """The API wants the name and count with every update, so all but `edits` is sent as it is `now`."""
        body = {key: now[key] for key in _UPDATE_FIELDS if now.get(key) is not None}
        body["tags"] = _own_tags(now.get("tags"))
        await self._call("PUT", f"clusters/{self._id}/node_pools/{now['id']}", json=body | edits)

    async def tag(self, pool: LivePool, tags: dict[str, str | None]) -> None:
        now = await self._get_pool(pool)
        kept = [tag for tag in _own_tags(now.get("tags")) if tag.partition(":")[0] not in tags]
        added = tag_list({key: value for key, value in tags.items() if value is not None})
        await self._update_pool(now, tags=kept + added)

    async def edit_pool(self, pool: LivePool, edits: dict[str, Any]) -> None:
        await self._update_pool(await self._get_pool(pool), **edits)

    async def has_registry(self) -> bool:
        try:
            return bool((await self._call("GET", "/v2/registries")).get("registries"))
        except _NotFound:
            return False
        except UserError as error:
            raise UserError(f"`{profiles.REGISTRY}` needs the scope registry:read. {error}") from None

    async def finish(self, live: LiveCluster | None, deadline: Deadline) -> None:
        """With --refresh, undo a change by hand to the registry integration. The provider never reads it."""
        if live is None or not self._state.run.refreshes:
            return
        for item in ClusterSettings(self._cluster, self._state).drift(live):
            if item.path == profiles.REGISTRY:
                method, body = "POST" if item.wanted else "DELETE", {"cluster_uuids": [live.id]}
                await deadline.retry(partial(self._call, method, "registry", json=body))

    async def remove_nodes(self, pool: LivePool, nodes: Sequence[Mapping[str, Any]]) -> None:
        now = await self._get_pool(pool)
        chosen = _chosen(now, nodes)
        to_delete = [id_ for id_, state in chosen.items() if state not in _BEING_REMOVED]
        target = now["count"] - len(to_delete)
        # The count may still include nodes that an earlier call has begun to delete.
        lowest = min(target, len(now.get("nodes") or ()) - len(chosen))
        if to_delete and now.get("auto_scale") and now.get("min_nodes", 0) > lowest:
            await self._update_pool(now, min_nodes=lowest)
        if to_delete:
            await asyncio.to_thread(self._delete_nodes, pool, to_delete)
        deadline = Deadline(2, lambda _: None)
        while True:
            now = await self._get_pool(pool)
            left = _chosen(now, nodes)
            if not left or now["count"] <= len(now["nodes"]) - len(left):
                break
            if deadline.over:
                raise Transient(f"DigitalOcean is still deleting {len(left)} nodes of {pool.name}")
            await deadline.pause()
        if now["count"] > target:
            # Sending the lower count now would make DigitalOcean delete a node that was not drained.
            raise UserError(
                f"{pool.name} has {now['count']} nodes, not {target}: it grew while nodes were being "
                "removed; run `up` again"
            )

    async def set_bounds(self, pool: LivePool, minimum: int, maximum: int) -> bool:
        now = await self._get_pool(pool)
        if now["count"] > maximum:
            return False
        sizes = {"count": max(now["count"], minimum)}
        if now.get("auto_scale"):
            sizes |= {"min_nodes": minimum, "max_nodes": max(maximum, 1)}
        if any(now.get(key, 0) != size for key, size in sizes.items()):
            await self._update_pool(now, **sizes)
        return True

    async def cap(self, pool: LivePool) -> None:
        now = await self._find_pool(pool)
        if now is None or not now.get("auto_scale"):
            return
        maximum = max(now["count"], 1)  # A maximum of 0 reads as none.
        if maximum < now["max_nodes"]:
            await self._update_pool(now, min_nodes=min(now.get("min_nodes", 0), maximum), max_nodes=maximum)

    async def empty(self, pool: LivePool) -> None:
        now = await self._get_pool(pool)
        await self._update_pool(now, count=0, **({"min_nodes": 0} if now.get("auto_scale") else {}))

    async def set_closed(self, pool: LivePool, closed: bool) -> None:
        now = await self._find_pool(pool)
        if now is None or is_closed(now.get("taints")) == closed:
            return
        others = [taint for taint in now.get("taints") or () if not is_closed([taint])]
        await self._update_pool(now, taints=[*others, CLOSED.model_dump()] if closed else others)

    async def delete_pool(self, pool: LivePool) -> None:
        with suppress(_NotFound):
            await self._call("DELETE", f"clusters/{self._id}/node_pools/{pool.id}")

    def _delete_nodes(self, pool: LivePool, node_ids: list[str]) -> None:
        import pydo
        from azure.core.exceptions import AzureError, HttpResponseError

        with pydo.Client(self.token, endpoint=self._url, retry_total=0) as client:
            for node_id in node_ids:
                self._wait_for_turn()
                try:
                    # Like the provider, this takes an `apiEndpoint` without TLS. A 404 is no error to pydo.
                    client.kubernetes.delete_node(
                        self._id or "", pool.id, node_id, skip_drain=1, enforce_https=False, read_timeout=30
                    )
                except AzureError as error:
                    answer: Any = error.response if isinstance(error, HttpResponseError) else None
                    if answer is None:
                        raise self._unreachable(error) from None
                    request, wait = f"the deletion of node {node_id}", answer.headers.get("Retry-After")
                    raise _failure(answer.status_code, request, answer.text(), wait) from None


def _chosen(pool: dict[str, Any], nodes: Sequence[Mapping[str, Any]]) -> dict[str, str]:
    """Those of these Kubernetes nodes that the pool still lists: the state of each, by DigitalOcean's id."""
    keys = {
        (node["metadata"].get("labels") or {}).get(_NODE_ID_LABEL) or node["metadata"]["name"]
        for node in nodes
    }
    return {
        node["id"]: node["status"]["state"]
        for node in pool.get("nodes") or ()
        if keys & {node["id"], node["name"]}
    }


def _cluster(found: dict[str, Any], deployed_as: dict[Any, str]) -> LiveCluster:
    items = found.get("node_pools") or []
    listed = [
        _pool(item, deployed_as.get(item["id"], item["name"]), _fewest_nodes(item, items)) for item in items
    ]
    pools = {pool.name: pool for pool in listed}
    settings = profiles.live_settings(found)
    tags = tag_map(_own_tags(found.get("tags")))
    return LiveCluster(found["id"], found["region"], found["version"], tags, pools, found, settings)


def _fewest_nodes(pool: dict[str, Any], pools: list[dict[str, Any]]) -> int:
    """A pool may be empty only while another, of fixed size, has a node. One such pool is held to that."""
    fixed = [item for item in pools if item.get("count") and not item.get("auto_scale")]
    inline = [item for item in fixed if INLINE_TAG in (item.get("tags") or ())]
    return 0 if fixed and pool is not (inline or fixed)[-1] else 1


def _pool(found: dict[str, Any], name: str, fewest_nodes: int) -> LivePool:
    nodes, scales = int(found.get("count") or 0), bool(found.get("auto_scale"))
    settings = {
        "size": [found["size"]],
        "autoscale": scales,
        "min": found.get("min_nodes", 0) if scales else nodes,
        "max": found.get("max_nodes", 0) if scales else nodes,
        "labels": found.get("labels") or {},
        "taints": taint_list(found.get("taints")),
        "tags": tag_map(_own_tags(found.get("tags"))),
        **api_values(DigitalOceanPool, "digitalocean", found),
    }
    states = {node["status"]["state"] for node in found.get("nodes") or ()}
    status = "provisioning" if "provisioning" in states else "running"
    closed = is_closed(found.get("taints"))
    return LivePool("doks", name, found["id"], nodes, status, settings, found, closed, fewest_nodes)
