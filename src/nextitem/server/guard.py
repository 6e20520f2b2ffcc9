"""What every request passes through: who may call, how much they may send, and what is noted of it."""

import asyncio
import hmac
import itertools
import re
import secrets
import time
from functools import lru_cache
from typing import Any

from pydantic_core import to_json
from starlette.responses import Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from nextitem.core.errors import NextItemError
from nextitem.server import journal, metrics
from nextitem.server.options import MAX_BODY_BYTES, is_loopback
from nextitem.server.refusal import RefusalError, overloaded
from nextitem.server.service import Call, Service

_BODY_SECONDS = 10
_OWN_ID = re.compile(rb"[\w.:-]{1,64}")
_OPEN_PATHS = re.compile(r"/(|docs|openapi\.json|healthz|pages/[\w.]+)")  # they hold nothing of the shop's
_SAFETY_HEADERS = [
    (b"x-content-type-options", b"nosniff"),
    (b"cross-origin-resource-policy", b"same-origin"),
    (b"cache-control", b"no-store"),
]
_EXTRA_HEADERS = {401: {"www-authenticate": "Bearer"}, 503: {"retry-after": "1"}}


def stamped(call: Call, content: dict[str, Any], status: int = 200, headers: Any = None) -> Response:
    body = to_json(content | {"model_version": call.served.version, "request_id": call.id}, inf_nan_mode="null")
    return Response(body, status, headers, "application/json")


class Guard:
    def __init__(self, app: ASGIApp, service: Service, paths: set[str]) -> None:
        self._app, self._service, self._paths, options = app, service, paths, service.options
        self._key = options.api_key.strip().encode() if options.api_key else None
        self._hosts = {name.strip().lower() for name in (options.allow_hosts or "").split(",")} - {""}
        self._checks_hosts = bool(self._hosts) or (self._key is None and is_loopback(options.host))
        self._prefix, self._numbers = secrets.token_hex(6), itertools.count(1)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        started, headers, status = time.perf_counter(), dict(scope["headers"]), 0
        own_id = headers.get(b"x-request-id", b"")
        request_id = own_id.decode() if _OWN_ID.fullmatch(own_id) else f"{self._prefix}-{next(self._numbers):x}"
        call = scope["call"] = Call(self._service.served, request_id)

        async def send_stamped(message: Message) -> None:
            nonlocal status
            if message["type"] == "http.response.start":
                stamps = (b"x-request-id", request_id.encode()), (b"x-model-version", call.served.version.encode())
                status, message["headers"] = message["status"], [*message["headers"], *stamps, *_SAFETY_HEADERS]
            await send(message)

        try:
            self._admit(scope["path"], headers)
            if scope["method"] == "POST":
                scope["body"] = await _body(headers, receive)
                if self._service.is_full:
                    raise overloaded()
            await self._app(scope, receive, send_stamped)
        except Exception as error:
            refusal = _as_refusal(error, request_id)
            if not status:
                answer = stamped(call, {"error": str(refusal)}, refusal.status, _EXTRA_HEADERS.get(refusal.status))
                await answer(scope, receive, send_stamped)
        scope["call"] = scope["body"] = None  # an idle connection keeps its scope, and must not keep an old model
        path, seconds = scope["path"] if scope["path"] in self._paths else "other", time.perf_counter() - started
        requests, latency = _meters(path, status)
        requests.inc()
        latency.observe(seconds)
        if self._service.options.access_log:
            journal.info("request", path=path, status=status, ms=round(seconds * 1000, 2), request_id=request_id)

    def _admit(self, path: str, headers: dict[bytes, bytes]) -> None:
        host = headers.get(b"host", b"").lower()
        # Another site can point its own name at this machine, and its pages then count as ours.
        if self._checks_hosts and not ((name := _host_name(host)) is None or name in self._hosts):
            raise RefusalError(403, f"This server is not called {name[:100]!r}. Start it with that in --allow-hosts.")
        if (origin := headers.get(b"origin")) is not None and origin.lower().partition(b"://")[2] != host:
            raise RefusalError(403, "Pages of other origins may not call this server. Call it from your backend.")
        if self._key is not None and not _OPEN_PATHS.fullmatch(path):
            given = headers.get(b"x-api-key") or headers.get(b"authorization", b"").partition(b" ")[2].strip()
            if not hmac.compare_digest(given, self._key):
                raise RefusalError(401, "The API key is missing or wrong. Send it as 'Authorization: Bearer KEY'.")


@lru_cache(64)
def _host_name(header: bytes) -> str | None:
    """None for loopback."""
    name = re.sub(r":\d*$", "", header.decode("latin-1")).strip("[]")
    return None if not name or is_loopback(name) else name


@lru_cache(512)
def _meters(path: str, status: int) -> tuple[Any, Any]:
    return metrics.REQUESTS.labels(path, status), metrics.LATENCY.labels(path)


async def _body(headers: dict[bytes, bytes], receive: Receive) -> bytes:
    size, parts = int(headers.get(b"content-length", 0)), []
    if size <= MAX_BODY_BYTES:
        size, more = 0, True
        try:
            async with asyncio.timeout(_BODY_SECONDS):
                while more and size <= MAX_BODY_BYTES:
                    message = await receive()
                    parts.append(message.get("body", b""))
                    size, more = size + len(parts[-1]), message.get("more_body", False)
        except TimeoutError:
            raise RefusalError(408, f"The body took over {_BODY_SECONDS} s to arrive. Send it again.") from None
    if size > MAX_BODY_BYTES:
        raise RefusalError(413, f"The body is over {MAX_BODY_BYTES:,} bytes. Send fewer ids, or use where.")
    # A form on another site can post plain text without asking first, but not JSON.
    if headers.get(b"content-type", b"").partition(b";")[0].strip().lower() != b"application/json":
        raise RefusalError(415, "The body must be JSON. Send it with 'Content-Type: application/json'.")
    return b"".join(parts)


def _as_refusal(error: Exception, request_id: str) -> RefusalError:
    if isinstance(error, RefusalError):
        return error
    if isinstance(error, NextItemError):
        return RefusalError(422, str(error))
    journal.error("A request failed.", traceback=True, request_id=request_id)
    return RefusalError(500, "The server failed. Its log has the cause under this request_id.")
