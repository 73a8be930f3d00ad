"""Access control: a bearer token or, with none, only this machine's programs and no foreign web page."""

import hmac
from urllib.parse import urlsplit

from fastapi import HTTPException, Request

from .settings import Settings, is_loopback

# They reveal nothing of the gate or its base set.
_PUBLIC_PATHS = ("/", "/health", "/openapi.json")
SECURITY_HEADERS = {
    "Cache-Control": "no-store",
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


def check_access(request: Request, settings: Settings) -> None:
    """Refuse a request with 401 if it lacks the token or, if none is set, with 403 if its host or origin is foreign."""
    headers, is_public = request.headers, request.scope["path"] in _PUBLIC_PATHS
    if settings.token:
        scheme, _, token = headers.get("authorization", "").partition(" ")
        is_right = scheme.lower() == "bearer" and hmac.compare_digest(token.strip().encode(), settings.token.encode())
        if not is_right and not is_public:
            raise HTTPException(401, "Send the token as 'Authorization: Bearer TOKEN'.", {"WWW-Authenticate": "Bearer"})
        return
    host = headers.get("host", "localhost")
    # A page can point a name of its own at 127.0.0.1, and the browser then takes the server for that page's.
    if not is_loopback(_host_name(host)):
        raise HTTPException(403, "Without a token, the server answers only to localhost and 127.0.0.1.")
    is_foreign = headers.get("sec-fetch-site", "none") not in ("none", "same-origin")
    if (is_foreign and not is_public) or headers.get("origin", f"http://{host}") != f"http://{host}":
        raise HTTPException(403, "Requests from other web pages are refused.")


def _host_name(header: str) -> str:
    """Take the host name from a Host header, or "" if that is malformed."""
    try:
        return "" if "@" in header else urlsplit(f"//{header}").hostname or ""
    except ValueError:
        return ""
