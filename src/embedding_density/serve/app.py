"""What both servers share: an app behind the access check, and its kinds of response."""

from collections.abc import Iterable
from typing import Any

from fastapi import Depends, FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import HTMLResponse, JSONResponse
from fastapi.security import HTTPBearer
from pydantic_core import to_json

from .. import __version__
from ..errors import InputError
from ..report.glossary import TERMS
from ..report.html import render
from .auth import SECURITY_HEADERS, check_access
from .settings import Settings


def make_app(settings: Settings) -> FastAPI:
    """Make an app with no routes yet, which checks the access to each."""

    async def allowed(request: Request) -> None:
        check_access(request, settings)

    bearer = [Depends(HTTPBearer(auto_error=False))] if settings.token else []  # for OpenAPI only
    return FastAPI(
        title="embedding-density",
        version=__version__,
        dependencies=[Depends(allowed), *bearer],
        # Those pages load their scripts from the internet.
        docs_url=None,
        redoc_url=None,
        telemetry={"tracing": False, "metrics": False, "logs": False, "auto_configure": False},
        exception_handlers={InputError: _unprocessable, RequestValidationError: _bad_parameter},
    )


def json_response(content: Any, status: int = 200) -> Response:
    return Response(to_json(content, inf_nan_mode="null"), status, SECURITY_HEADERS, "application/json")


def page_response(name: str, terms: Iterable[str]) -> Response:
    """Render a page that defines these terms. It needs no token, and so holds nothing of the gate."""
    page = render(name, is_served=True, terms={term: TERMS[term] for term in terms})
    return HTMLResponse(page, headers=SECURITY_HEADERS | {"Content-Security-Policy": "frame-ancestors 'none'"})


async def _unprocessable(request: Request, error: Exception) -> Response:
    """Answer an `InputError` with 422 and its message."""
    return JSONResponse({"detail": str(error).encode(errors="replace").decode()}, 422)


async def _bad_parameter(request: Request, error: Any) -> Response:
    """Answer FastAPI's own validation error, of a query's parameter."""
    first = error.errors()[0]
    return JSONResponse({"detail": f"The parameter {first['loc'][-1]!r} is wrong: {first['msg']}."}, 422)
