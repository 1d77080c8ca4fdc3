"""Authenticate a request before any of its body is read."""

from collections.abc import Collection
from functools import partial
from ipaddress import ip_address
from urllib.parse import urlsplit

from sqlalchemy import Connection
from starlette.datastructures import Headers
from starlette.types import ASGIApp, Receive, Scope, Send

from countwise_service.batch_loader import BatchLoader
from countwise_service.problems import ForbiddenError, UnauthorizedError
from countwise_store.database.async_reader import AsyncReader
from countwise_store.database.owners import FIRST_OWNER_ID, find_owner_ids, has_ever_had_keys

_PROXY_HEADER_PREFIXES = ("forwarded", "x-forwarded-", "x-real-ip", "via")


class AuthenticationMiddleware:
    """Sets `request.state.owner_id`.

    Until the first API key is created, only direct requests from the user who runs the service are accepted, and they
    belong to the first owner. After that, `/v1/` and `/metrics` require a key, and all other paths are public.
    """

    def __init__(self, app: ASGIApp, reader: AsyncReader) -> None:
        self._app = app
        self._owner_id_loader = BatchLoader(partial(reader.run_query, self._find_owner_ids))
        self._requires_keys = False  # never reverts to False, even if all keys are revoked

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "http":
            headers = Headers(scope=scope)
            is_protected = scope["path"].startswith(("/v1/", "/metrics"))
            if is_protected or not (self._requires_keys or _is_from_service_user(scope, headers)):
                scope["state"]["owner_id"] = await self._authenticate(scope, headers, is_protected)
        await self._app(scope, receive, send)

    def _find_owner_ids(self, connection: Connection, keys: Collection[str]) -> dict[str, int]:
        self._requires_keys = self._requires_keys or has_ever_had_keys(connection)
        return find_owner_ids(connection, keys) if self._requires_keys else {}

    async def _authenticate(self, scope: Scope, headers: Headers, is_protected: bool) -> int | None:
        scheme, _, key = headers.get("authorization", "").partition(" ")
        owner_id = await self._owner_id_loader.load(key.strip())  # also refreshes `_requires_keys`
        if not self._requires_keys:
            if not _is_from_service_user(scope, headers):
                raise ForbiddenError(
                    "not_local",
                    "Without API keys, the service accepts only HTTP/1.1 requests from the user who started it, on its "
                    "own machine and not through a proxy. Run `countwise keys create NAME`.",
                )
            if is_protected and scheme.lower() == "bearer" and key.strip():
                raise UnauthorizedError(
                    "no_keys",
                    "This service has no keys, so this key was created in another data directory. Run "
                    "`countwise keys create NAME` with the service's --data-dir, or send no key.",
                )
            return FIRST_OWNER_ID
        if not is_protected:
            return None
        if scheme.lower() != "bearer" or owner_id is None:
            raise UnauthorizedError("unauthorized", "Send a valid API key in the header Authorization: Bearer KEY.")
        return owner_id


def _is_from_service_user(scope: Scope, headers: Headers) -> bool:
    """Return whether the user who runs the service sent the request, from this machine.

    The owner of the client's socket is not sufficient: that user's browser also sends cross-site and DNS rebinding
    requests, and that user's reverse proxy forwards anyone's.
    """
    host = headers.get("host", "")
    try:
        hostname = urlsplit(f"//{host}").hostname
    except ValueError:
        return False
    return (
        _is_loopback(scope["client"][0])
        and _is_loopback(hostname)
        and headers.get("origin") in (None, f"http://{host}")
        and headers.get("sec-fetch-site") != "cross-site"
        and not any(name.startswith(_PROXY_HEADER_PREFIXES) for name in headers)
        and scope["http_version"] != "1.0"  # what a bare nginx `proxy_pass` sends
        and scope["state"]["peer"].is_service_user
    )


def _is_loopback(host: str | None) -> bool:
    try:
        return host == "localhost" or ip_address(host or "").is_loopback
    except ValueError:
        return False
