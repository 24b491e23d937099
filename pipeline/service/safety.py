"""Who may use the service, and how much they may send."""

import hashlib
import ipaddress
import secrets
from urllib.parse import unquote, urlsplit

from starlette.datastructures import MutableHeaders
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import HTMLResponse, JSONResponse, RedirectResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

MAX_UPLOAD_BYTES, MAX_JSON_BYTES, MAX_IMAGES = 2**29, 2**23, 500  # A request.
_LOCKED = """<!doctype html><html lang="en"><meta name="viewport" content="width=device-width"><title>pcoc</title>
<h1>This review needs its token</h1><p>The token is missing or wrong. Add <code>/?token=TOKEN</code> to the address,
with the value of <code>PCOC_TOKEN</code> that the service was started with."""
_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; frame-ancestors 'none'; base-uri 'none'; form-action 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


def is_loopback(host: str | None) -> bool:
    try:
        return host == "localhost" or ipaddress.ip_address(host or "").is_loopback
    except ValueError:
        return False


def _refusal(status: int, detail: str) -> Response:
    return JSONResponse({"detail": detail}, status)


class Safety:
    """Without a token, only requests addressed to loopback are served, which also defeats DNS rebinding."""

    def __init__(self, app: ASGIApp, token: str | None) -> None:
        self.app = app
        self.token = token
        self._pass = hashlib.sha256(f"cookie {token}".encode()).hexdigest()
        self._cookie = f"pcoc_{hashlib.sha256(self._pass.encode()).hexdigest()[:8]}"  # Ports share their cookies.

    def _is_token(self, given: str) -> bool:
        return bool(self.token) and secrets.compare_digest(given.encode(), (self.token or "").encode())

    def _turned_away(self, request: Request) -> Response | None:
        headers = request.headers
        host = request.headers.get("host", "")
        site = request.headers.get("sec-fetch-site")
        opens_page = request.method == "GET" and request.url.path == "/"
        if not self.token and not is_loopback(urlsplit(f"//{host}").hostname):
            return _refusal(403, "Without a token, this service answers only at localhost.")
        has_token = self._is_token(headers.get("authorization", "").removeprefix("Bearer "))
        foreign = site in ("cross-site", "same-site") and not (
            opens_page and headers.get("sec-fetch-mode") == "navigate"
        )
        # A proxy may put its own Host. The browser's word, or the token, then stands for the comparison.
        elsewhere = "origin" in headers and urlsplit(headers["origin"]).netloc != host
        if foreign or (elsewhere and not (self.token and (site == "same-origin" or has_token))):
            return _refusal(403, "Another site's page may not use this service.")
        if not self.token or has_token or request.url.path == "/health":
            return None
        in_address = request.query_params.get("token", ""), unquote(request.url.query.removeprefix("token="))
        if opens_page and any(map(self._is_token, in_address)):
            response = RedirectResponse("/", 303)
            response.set_cookie(self._cookie, self._pass, httponly=True, samesite="lax")
            return response
        if secrets.compare_digest(request.cookies.get(self._cookie, "").encode(), self._pass.encode()):
            return None
        if opens_page:
            return HTMLResponse(_LOCKED, 401)
        return _refusal(401, "Send `Authorization: Bearer TOKEN`, or open /?token=TOKEN.")

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self.app(scope, receive, send)
        request = Request(scope)
        received = 0
        limit = MAX_UPLOAD_BYTES if request.headers.get("content-type", "").startswith("multipart/") else MAX_JSON_BYTES
        too_large = f"This request is over the limit of {limit // 2**20} MiB. Send less at a time."
        try:
            answer = self._turned_away(request)
            if answer is None and int(request.headers.get("content-length", 0)) > limit:
                answer = _refusal(413, too_large)
        except ValueError:
            answer = _refusal(400, "The request's Host, Origin or Content-Length cannot be read.")

        async def counted() -> Message:  # For a body that does not state its length.
            nonlocal received
            message = await receive()
            received = received + len(message.get("body", b""))
            if received > limit:
                raise HTTPException(413, too_large)
            return message

        async def guarded(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_HEADERS)
            await send(message)

        await (answer or self.app)(scope, counted, guarded)
