"""Who may ask: the holder of the token or, with none, this machine's programs but no foreign web page."""

import hmac
from urllib.parse import urlsplit

from fastapi import HTTPException, Request

from .settings import Settings, is_loopback

# They reveal nothing of the gate or its base set.
_OPEN_PATHS = ("/", "/health", "/openapi.json")
HEADERS = {
    "Cache-Control": "no-store",
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


def check_access(request: Request, settings: Settings) -> None:
    headers, is_open = request.headers, request.scope["path"] in _OPEN_PATHS
    if settings.token:
        scheme, _, token = headers.get("authorization", "").partition(" ")
        is_right = scheme.lower() == "bearer" and hmac.compare_digest(token.strip().encode(), settings.token.encode())
        if not is_right and not is_open:
            raise HTTPException(401, "Send the token as 'Authorization: Bearer TOKEN'.", {"WWW-Authenticate": "Bearer"})
        return
    host = headers.get("host", "localhost")
    # A page can point a name of its own at 127.0.0.1, and the browser then takes the server for that page's.
    if not is_loopback(_host_name(host)):
        raise HTTPException(403, "Without a token, the server answers only to localhost and 127.0.0.1.")
    is_foreign = headers.get("sec-fetch-site", "none") not in ("none", "same-origin")
    if (is_foreign and not is_open) or headers.get("origin", f"http://{host}") != f"http://{host}":
        raise HTTPException(403, "Requests from other web pages are refused.")


def _host_name(header: str) -> str:
    try:
        return "" if "@" in header else urlsplit(f"//{header}").hostname or ""
    except ValueError:
        return ""
